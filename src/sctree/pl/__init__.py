"""Plots of stored results."""

from importlib import import_module
from pathlib import Path
from typing import Any


def __getattr__(name: str) -> Any:
    for path in sorted(Path(__file__).parent.glob("_[a-z]*.py")):
        if f"\ndef {name}(" in path.read_text():
            return getattr(import_module(f".{path.stem}", __name__), name)
    raise AttributeError(name)
