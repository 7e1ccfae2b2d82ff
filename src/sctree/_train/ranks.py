"""Tells from the environment, without torch, whether torchrun started this process."""

from __future__ import annotations

import os


def launched_together() -> bool:
    """Whether torchrun started this process as one of several."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_first_rank() -> bool:
    """Whether this is the process that writes files and shows progress."""
    return not launched_together() or os.environ["RANK"] == "0"
