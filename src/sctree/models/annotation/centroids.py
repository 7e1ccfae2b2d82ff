"""A reference's types in its genes: the means of small groups of its cells, and detectors of types added later."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from sctree._input.blocks import Block, row_blocks
from sctree._stats import kmeans, rows_by_group
from sctree.models.tree.markers import group_moments

MIN_GROUP_SIZE = 3  # no smaller group's mean is stored, since it would reveal its cells
# Smaller than a query's groups, so that the far end of a gradient within a type has a centroid too.
_CELLS_PER_CENTROID = 15
_MAX_PER_TYPE = 50  # with fewer, a rare subtype within a large cluster has none, and its own cells look new
_MAX_CENTROIDS = 400  # unless there are more types
_N_SIMULATED = 5  # cells around each centroid


@dataclass(frozen=True)
class Centroids:
    """Centroids in the model's genes or, for a fit that has none, in its representation."""

    means: np.ndarray  # centroids × features
    sizes: np.ndarray
    variance: np.ndarray  # of each feature, among the cells of one centroid

    @classmethod
    def fit(cls, values: Block, points: np.ndarray, terms: np.ndarray, seed: int) -> Self:
        """Divide each type by the cells' `points`, and average their `values`."""
        most = int(np.clip(_MAX_CENTROIDS // len(np.unique(terms)), 1, _MAX_PER_TYPE))
        rows, groups = large_groups(split_types(points, terms, _CELLS_PER_CENTROID, most, seed))
        sizes, means, variances, _ = group_moments(row_blocks(values[rows]), groups, values.shape[1])
        return cls(means.astype(np.float32), sizes, (sizes - 1) @ variances / (sizes - 1).sum())

    def with_new(self, new: Self, measured: np.ndarray) -> Self:
        """These and those of `new` types, which take the mean of these in the features that are not `measured`."""
        means = np.tile(self.means.mean(0), (len(new.means), 1))
        means[:, measured] = new.means
        return type(self)(np.vstack([self.means, means]), np.append(self.sizes, new.sizes), self.variance)


def feature_weights(variance: np.ndarray, floor: float = 1) -> np.ndarray:
    """The inverse of each feature's spread, with a `floor` times the mean spread for rarely detected genes."""
    spread = np.sqrt(variance)
    return 1 / (spread + floor * (spread.mean() or 1))


def large_groups(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the groups whose mean may be stored, and their new numbers. If there is none, all cells are one."""
    rows = np.flatnonzero(np.bincount(groups)[groups] >= MIN_GROUP_SIZE)
    if not len(rows):
        return np.arange(len(groups)), np.zeros_like(groups)
    return rows, np.unique(groups[rows], return_inverse=True)[1]


def split_types(points: np.ndarray, terms: np.ndarray, size: int, most: int, seed: int) -> np.ndarray:
    """Up to `most` groups of about `size` cells within each type, by k-means, numbered from zero."""
    groups = terms.astype(np.int64) * most
    for rows in rows_by_group(terms).values():
        groups[rows] += kmeans(points[rows], min(len(rows) // size, most), seed)[1]
    return np.unique(groups, return_inverse=True)[1]


@dataclass
class Detectors:
    """For each added type, a logistic regression on the centroids' features, which the fit's components may miss."""

    mean: np.ndarray  # of each feature
    weights: np.ndarray  # features × types
    biases: np.ndarray
    targets: np.ndarray  # each type's term or node

    def add(self, values: np.ndarray, measured: np.ndarray, types: np.ndarray, known: Centroids, seed: int) -> None:
        """Learn more types from the `values` of the `measured` features. `types` are the cells' targets, or -1.

        Cells that are simulated around the `known` centroids stand for the reference's own.
        """
        from sklearn.linear_model import LogisticRegression

        spread = np.sqrt(known.variance[measured])
        simulated = np.random.default_rng(seed).normal(known.means[:, measured].repeat(_N_SIMULATED, 0), spread)
        scale = feature_weights(known.variance[measured])
        x = ((np.vstack([values, simulated]) - self.mean[measured]) * scale).astype(np.float32)
        for target in np.unique(types[types >= 0]):
            is_target = np.pad(types == target, (0, len(simulated)))
            model = LogisticRegression(max_iter=1000).fit(x, is_target)
            self.weights = np.pad(self.weights, [(0, 0), (0, 1)])
            self.weights[measured, -1] = model.coef_[0] * scale
            self.biases = np.append(self.biases, model.intercept_)
            self.targets = np.append(self.targets, target)

    def probabilities(self, values: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """Cells × types. A later type comes first, since the earlier detectors have not seen it."""
        chances = expit((values - self.mean[measured]) @ self.weights[measured] + self.biases)
        not_later = np.cumprod(1 - chances[:, :0:-1], axis=1)[:, ::-1]
        return chances * np.pad(not_later, [(0, 0), (0, 1)], constant_values=1)
