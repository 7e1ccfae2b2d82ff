"""How much sctree says while it works, and at what precision it trains."""

import logging
import sys
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path

from sctree._arguments import check_choice

logger = logging.getLogger("sctree")
_CHOICES = {"verbosity": ("warning", "info", "debug"), "progress": (True, False), "bfloat16": (True, False)}


class _FallbackHandler(logging.Handler):
    """Prints messages unless the application has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            print(record.getMessage(), file=sys.stdout if in_notebook() else sys.stderr)


@dataclass(slots=True)
class Settings:
    """Verbosity, progress bars and precision. Use the instance ``sctree.settings``.

    Attributes
    ----------
    verbosity
        ``"warning"``, ``"info"`` (the default: which input was used and what was written) or ``"debug"``, which adds
        each stage of training, with its steps, last losses and time.
    progress
        Whether a call shows its progress bar in terminals and notebooks.
    bfloat16
        Whether networks train in bfloat16, with float32 weights and losses. Off, since no GPU has measured it yet.
        GPUs below compute capability 8 stay in float32.
    """

    verbosity: str = "info"
    progress: bool = True
    bfloat16: bool = False

    def __setattr__(self, name: str, value: object) -> None:
        if name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
        object.__setattr__(self, name, value)
        if name == "verbosity":
            logger.setLevel(self.verbosity.upper())


def in_notebook() -> bool:
    """Whether this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def warn(message: str) -> None:
    """Issue a ``UserWarning`` that points at the user's own line."""
    package = Path(__file__).parent
    files = (Path(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((level for level, file in enumerate(files, 1) if not file.is_relative_to(package)), 1)
    warnings.warn(message, UserWarning, stacklevel=level)


logger.addHandler(_FallbackHandler())
settings = Settings()
