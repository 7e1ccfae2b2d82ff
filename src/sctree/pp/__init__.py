"""Preprocessing."""

from ._scvi import scvi

__all__ = ["scvi"]
