"""How much sctree says while it works."""

from __future__ import annotations

import logging
import sys
import warnings
from pathlib import Path

from sctree._arguments import check_choice

logger = logging.getLogger("sctree")
_LEVELS = {"warning": logging.WARNING, "info": logging.INFO, "debug": logging.DEBUG}


class _FallbackHandler(logging.Handler):
    """Prints messages unless the application has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            print(record.getMessage(), file=sys.stdout if in_notebook() else sys.stderr)


class Settings:
    """Verbosity and progress bars. Use the instance ``sctree.settings``.

    Attributes
    ----------
    progress
        Whether training shows a progress bar in terminals and notebooks.
    """

    __slots__ = ("progress",)

    def __init__(self) -> None:
        self.progress = True
        self.verbosity = "info"

    @property
    def verbosity(self) -> str:
        """``"warning"``, ``"info"`` (the default: which input was used and what was written) or ``"debug"``.

        ``"debug"`` adds each stage of training, with its steps, last losses and time.
        """
        return logging.getLevelName(logger.level).lower()

    @verbosity.setter
    def verbosity(self, level: str) -> None:
        check_choice("verbosity", level, _LEVELS)
        logger.setLevel(_LEVELS[level])

    def __repr__(self) -> str:
        return f"Settings(verbosity={self.verbosity!r}, progress={self.progress})"


def in_notebook() -> bool:
    """Whether this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def warn(message: str) -> None:
    """Issue a ``UserWarning`` that points at the user's own line."""
    package = Path(__file__).parent
    frame = sys._getframe()
    level = 1
    while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(package):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


logger.addHandler(_FallbackHandler())
settings = Settings()
