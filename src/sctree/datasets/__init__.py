"""Data with known truth."""

from ._simulate import simulate_tree

__all__ = ["simulate_tree"]
