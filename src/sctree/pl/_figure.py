"""The figure that sctree draws on. Imported late, like matplotlib."""

from __future__ import annotations

from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure


class EditableFigure(Figure):
    """Saves PDF with TrueType text, since drawing programs cannot edit matplotlib's default Type 3."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """As :meth:`matplotlib.figure.Figure.savefig`."""
        with rc_context({"pdf.fonttype": 42}):
            super().savefig(*args, **kwargs)
