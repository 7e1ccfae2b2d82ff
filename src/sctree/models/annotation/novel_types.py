"""Divides a query into small groups, and finds those that the reference does not explain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from sctree._input.blocks import spread_rows
from sctree._input.matching import group_batches
from sctree.models.annotation.centroids import Centroids, feature_weights
from sctree.models.annotation.config import NovelTypeConfig
from sctree.models.annotation.labels import shuffled_ranks
from sctree.models.annotation.profiles import MAX_DENSE_VALUES, profile_weights
from sctree.models.annotation.residuals import Blocks, Mixtures, Residuals, group_moments

Reader = Callable[[np.ndarray | None], Blocks]  # one pass over some sorted rows, or over all

_MOST_GROUPS = 250  # in one batch
_N_COMPONENTS = 30


@dataclass
class NoveltyTest:
    """Tests the cells that `read` gives, as dense blocks of the centroids' features, group by group."""

    read: Reader
    centroids: Centroids
    config: NovelTypeConfig
    has_zero: bool  # whether a value of zero means no expression

    def unexplained(self, points: np.ndarray, batches: np.ndarray) -> np.ndarray:
        """Which cells are far from all of the reference's. They are grouped by their `points` in its space."""
        group, residuals = self._test(points, batches, 0)
        # A few outliers of a known type can form a group, so a small one must be further away.
        return (residuals.excess * np.minimum(np.bincount(group) / self.config.min_cells, 1) ** 2 > 1)[group]

    def novel_types(self, batches: np.ndarray, is_known: np.ndarray, rng: int = 0) -> np.ndarray:
        """Each cell's new type, numbered from the largest, or -1. Groups that are mostly `is_known` are in none."""
        config = self.config
        if len(batches) < config.min_cells:
            return np.full(len(batches), -1)
        rows = spread_rows(len(batches), MAX_DENSE_VALUES // len(self.centroids.variance))
        points = _components(self.read, rows, has_zero=self.has_zero)
        group, residuals = self._test(points, batches, rng)
        sizes = np.bincount(group)
        types = _join(residuals, sizes, np.bincount(group, is_known) < sizes / 2, config)[group]
        by_size = np.argsort(-np.bincount(types[types >= 0]), kind="stable")
        return np.append(np.argsort(by_size), -1)[types]

    def _test(self, points: np.ndarray, batches: np.ndarray, seed: int) -> tuple[np.ndarray, Residuals]:
        config = self.config
        batches = np.where(np.bincount(batches)[batches] < config.min_batch_size, 0, batches.astype(np.int64) + 1)
        group = np.zeros(len(points), dtype=np.int64)
        ends = [0]  # of each batch's groups
        for rows, own in group_batches(points, batches, seed, _MOST_GROUPS, size=config.group_size, fewest=1).values():
            group[rows] = ends[-1] + own.group
            ends.append(ends[-1] + len(own.sizes))
        is_sampled = shuffled_ranks(group, np.random.default_rng(seed)) < 3 * config.group_size
        blocks = self.read(np.flatnonzero(is_sampled))
        sizes, means, variances = group_moments(blocks, np.where(is_sampled, group, -1), len(self.centroids.variance))
        mixtures = Mixtures(self.centroids, sizes @ variances / sizes.sum(), config, has_zero=self.has_zero)
        parts = map(mixtures.test, *(np.split(values, ends[1:-1]) for values in (sizes, means, variances)))
        return group, Residuals(*map(np.concatenate, zip(*parts, strict=True)))


def top_genes(blocks: Blocks, types: np.ndarray, n_columns: int, n_genes: int) -> np.ndarray:
    """New types × `n_genes`: the columns of the genes that are most up-regulated against all other cells."""
    sizes, means, variances = group_moments(blocks, types + 1, n_columns)  # the known cells come first
    others = sizes * (1 - np.eye(len(sizes))[1:]) + 1e-12
    others /= others.sum(1, keepdims=True)
    mean = others @ means
    variance = (others @ (variances + means**2) - mean**2).clip(0)
    # Relative to the other cells' spread, so that a gene which they lack comes before one that is merely high.
    scores = (means[1:] - mean) * np.apply_along_axis(feature_weights, 1, variance)
    return np.argsort(-scores, kind="stable")[:, :n_genes]


def _components(read: Reader, rows: np.ndarray, *, has_zero: bool) -> np.ndarray:
    """All cells on the principal components of the query's `rows`, to which a new type's genes contribute too."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    sample = np.concatenate([block for _, block in read(rows)])
    weights = profile_weights(sample).astype(np.float32)

    def profiles(values: np.ndarray) -> np.ndarray:
        return normalize(values * weights) if has_zero else values  # at unit length, depth matters less

    sample = profiles(sample)
    axes = randomized_svd(sample - sample.mean(0), min(_N_COMPONENTS, *sample.shape), n_iter=3, random_state=0)[2]
    return np.concatenate([profiles(block) @ axes.T for _, block in read(None)])


def _join(residuals: Residuals, sizes: np.ndarray, may_be_new: np.ndarray, config: NovelTypeConfig) -> np.ndarray:
    """Each group's new type, or -1. Groups above the threshold define the types, and those near it may join."""
    excess = may_be_new * np.maximum(residuals.excess, residuals.marker_excess)
    seeds = np.flatnonzero((excess > 1) & (sizes >= config.min_cells))
    if not len(seeds):
        return np.full(len(sizes), -1)
    directions = residuals.values / (np.linalg.norm(residuals.values, axis=1, keepdims=True) + 1e-12)
    cosines = directions @ directions[seeds].T
    seed_types = connected_components(cosines[seeds] >= config.min_cosine)[1]
    joins = (excess > config.min_to_join) & (cosines.max(1) > config.min_cosine)
    return np.where(joins, seed_types[cosines.argmax(1)], -1)
