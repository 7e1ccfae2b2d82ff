"""What the labels say about where cells stop."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch

from sctree._train.neighbors import nearest_neighbors

_CELLS_FOR_POCKETS = 4000
_CHANCE_OF_POCKET = 1e-4
_NEIGHBORS = (10, 200)
_SMALLEST_POCKET = 10


class Labels(NamedTuple):
    """Each cell's label."""

    term: np.ndarray  # -1 if it has none
    is_exact: np.ndarray  # whether the cell stops at that term; true for leaves

    def take(self, rows: np.ndarray) -> Labels:
        """The labels of some cells."""
        return Labels(self.term[rows], self.is_exact[rows])

    def groups(self) -> np.ndarray:
        """A number from zero for each different label."""
        return np.unique(2 * self.term + self.is_exact, return_inverse=True)[1]

    def allowed(self, ancestors: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """For each cell, which of the terms `stops` its label allows."""
        return np.where(self.is_exact[:, None], self.term[:, None] == stops, ancestors[:, stops][self.term])


def find_unnamed_subtypes(
    points: np.ndarray, labels: Labels, ancestors: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Which coarsely labelled cells lie where, by more than chance, no cell has a finer label.

    They belong to a subtype that nobody named, and the likelihood alone would hand them to a named one.
    """
    in_pocket = np.zeros(len(points), dtype=bool)
    for term in np.unique(labels.term[~labels.is_exact]):
        rows = rng.permutation(np.flatnonzero(ancestors[term, labels.term]))[:_CELLS_FOR_POCKETS]
        is_coarse = (labels.term[rows] == term) & ~labels.is_exact[rows]
        if is_coarse.sum() < _SMALLEST_POCKET or is_coarse.all():
            continue
        k = max(math.ceil(math.log(_CHANCE_OF_POCKET) / math.log(is_coarse.mean())), _NEIGHBORS[0])
        if k > min(_NEIGHBORS[1], len(rows) - 1):
            continue
        coarse_neighbors = is_coarse[nearest_neighbors(torch.from_numpy(points[rows]), k)[1].numpy()]
        alone = is_coarse & coarse_neighbors.all(1)
        # If the two kinds of label never meet, they more likely come from two studies than from two types.
        mingle = coarse_neighbors[~is_coarse].any(1).mean() > 0.5
        has_choice = len(np.unique(labels.term[rows][labels.is_exact[rows]])) > 1
        if alone.sum() >= _SMALLEST_POCKET and (mingle or not has_choice):
            in_pocket[rows[alone]] = True
    return in_pocket
