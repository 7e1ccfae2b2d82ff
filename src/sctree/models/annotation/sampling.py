"""Stratified samples and folds."""

from __future__ import annotations

import numpy as np


def sample_every_group(groups: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rows of about `size` cells, thinning only the largest groups, and how many cells each stands for."""
    counts = np.bincount(groups)
    ranks = _shuffled_ranks(groups, rng)
    quota = max(1, int(np.searchsorted(np.bincount(ranks).cumsum(), size, side="right")))
    rows = np.flatnonzero(ranks < quota)
    return rows, np.maximum(counts / quota, 1)[groups[rows]]


def assign_folds(groups: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """A fold for each cell, with every group spread evenly over them."""
    counts = np.bincount(groups)
    return (_shuffled_ranks(groups, rng) + (counts.cumsum() - counts)[groups]) % n_folds


def _shuffled_ranks(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    order = np.lexsort((rng.random(len(groups)), groups))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
