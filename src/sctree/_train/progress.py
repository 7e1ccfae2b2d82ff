"""A progress bar for terminals and notebooks."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any

from sctree._settings import in_notebook, settings
from sctree._train.ranks import is_first_rank


def progress_bar(total: int, label: str) -> Any:
    """A tqdm bar; hidden in log files and when ``settings.progress`` is off."""
    notebook = in_notebook()
    if notebook and importlib.util.find_spec("ipywidgets"):
        from tqdm.notebook import tqdm
    else:
        from tqdm import tqdm
    visible = settings.progress and is_first_rank() and (notebook or sys.stderr.isatty())
    return tqdm(total=total, desc=label, disable=not visible, leave=False, file=sys.stdout if notebook else None)
