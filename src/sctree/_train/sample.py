"""Chooses the cells that a model trains on when there are more than it needs."""

from __future__ import annotations

import numpy as np


def training_sample(points: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Sorted row numbers of at most `size` cells."""
    if len(points) <= size:
        return np.arange(len(points))
    return np.sort(np.random.default_rng(seed).choice(len(points), size, replace=False))
