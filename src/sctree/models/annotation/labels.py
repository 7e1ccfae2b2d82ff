"""Exact and coarse labels, and samples and folds that are stratified by them."""

from typing import NamedTuple

import numpy as np

from sctree._stats import even_sample

SAMPLE_SIZE = 4000  # cells that suffice to estimate a few parameters
_MOST_NEIGHBORS = 200


class Labels(NamedTuple):
    """Each cell's label."""

    term: np.ndarray  # -1 if it has none
    is_exact: np.ndarray  # whether the cell stops at that term; true for leaves

    def take(self, rows: np.ndarray) -> "Labels":
        """The labels of some cells."""
        return Labels(self.term[rows], self.is_exact[rows])

    def groups(self) -> np.ndarray:
        """A number from zero for each different label."""
        return np.unique(2 * self.term + self.is_exact, return_inverse=True)[1]

    def allowed(self, ancestors: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """For each cell, which of the terms `stops` its label allows."""
        return np.where(self.is_exact[:, None], self.term[:, None] == stops, ancestors[:, stops][self.term])

    def sample(self, among: np.ndarray, size: int, rng: np.random.Generator | int) -> tuple[np.ndarray, np.ndarray]:
        """About `size` rows of the mask `among`, thinning only the commonest labels, and each row's sampling weight."""
        groups = self.take(among).groups()
        kept = even_sample(groups, size, rng)
        return np.flatnonzero(among)[kept], (np.bincount(groups) / np.bincount(groups[kept]))[groups[kept]]


def find_unnamed_subtypes(
    points: np.ndarray, labels: Labels, ancestors: np.ndarray, alpha: float, fewest: int, rng: np.random.Generator
) -> np.ndarray:
    """Which coarsely labelled cells have no neighbour with a finer label, where the chance of that is `alpha`.

    They belong to a subtype that nobody named, and the likelihood alone would assign them to a named one.
    """
    from sklearn.neighbors import NearestNeighbors

    is_unnamed = np.zeros(len(points), dtype=bool)
    for term in np.unique(labels.term[~labels.is_exact]):
        rows = rng.permutation(np.flatnonzero(ancestors[term, labels.term]))[:SAMPLE_SIZE]
        is_coarse = (labels.term[rows] == term) & ~labels.is_exact[rows]
        if is_coarse.all() or not is_coarse.any():
            continue
        k = max(int(np.ceil(np.log(alpha) / np.log(is_coarse.mean()))), fewest)
        if k > min(_MOST_NEIGHBORS, len(rows) - 1):
            continue
        coarse_neighbors = is_coarse[NearestNeighbors(n_neighbors=k).fit(points[rows]).kneighbors()[1]]
        is_isolated = is_coarse & coarse_neighbors.all(1)
        # If the two kinds of label never mix, they more likely come from two studies than from two types.
        labels_mix = coarse_neighbors[~is_coarse].any(1).mean() > 0.5
        n_subtypes = len(np.unique(labels.term[rows][labels.is_exact[rows]]))
        if is_isolated.sum() >= fewest and (labels_mix or n_subtypes <= 1):
            is_unnamed[rows[is_isolated]] = True
    return is_unnamed
