"""Divides a query into small groups, and finds those that the reference's centroids do not explain.

One cell is too noisy to show that its type is new, but the mean of twenty is not. Each group's mean is fitted by a
mixture of the centroids and one shift that its whole batch shares.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, stats
from scipy.sparse.csgraph import connected_components

from sctree._input.blocks import spread_rows
from sctree._input.matching import group_batches
from sctree._stats import shuffled_ranks
from sctree.models.annotation.centroids import Centroids, feature_weights
from sctree.models.annotation.config import NovelTypeConfig
from sctree.models.annotation.profiles import MAX_DENSE_VALUES
from sctree.models.tree.markers import group_moments

Blocks = Iterable[tuple[np.ndarray, np.ndarray]]  # row numbers and their values
Reader = Callable[[np.ndarray | None], Blocks]  # one pass over some sorted rows, or over all

_MOST_GROUPS = 250  # in one batch
_N_COMPONENTS = 30


class Residuals(NamedTuple):
    """What the reference leaves of each group. From 1 on, `excess` or `marker_excess` makes it new."""

    values: np.ndarray  # groups × weighted features
    excess: np.ndarray  # the unexplained share of its expression, over the limit for that
    marker_excess: np.ndarray  # the score of its own markers and of its lack of a known type's, over the limit


class Mixtures:
    """Fits groups whose cells have this pooled `variance` by mixtures of the centroids, in weighted features.

    If zero means no expression (`has_zero`), a group may also be a multiple of a mixture, as at another depth.
    """

    def __init__(self, centroids: Centroids, variance: np.ndarray, config: NovelTypeConfig, *, has_zero: bool) -> None:
        self.config = config
        self.weights = feature_weights((variance + centroids.variance) / 2)
        self.means = centroids.means * self.weights
        self.total = centroids.sizes @ self.means
        self.variance = centroids.variance * self.weights**2
        self.sizes = centroids.sizes
        # A large constant feature makes each mixture's weights sum to one.
        self.constant = 0 if has_zero else 10 * np.linalg.norm(self.means, axis=1).max()
        self.basis, self.triangle = linalg.qr(self._padded(self.means).T, mode="economic")

    def test(self, sizes: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Residuals:
        """The residuals of one batch's groups, from their `group_moments`."""
        config = self.config
        means, variances = means * self.weights, variances * self.weights**2
        is_large = sizes >= min(config.min_cells, sizes.max())
        apart = means - np.outer(means @ self.total / max(self.total @ self.total, 1e-12), self.total)
        mixtures = self._fit(means)
        fitted = mixtures @ self.means
        breadth = sizes @ np.square(fitted - sizes @ fitted / sizes.sum()).sum(1) / sizes.sum()
        # In a sorted sample, a shift that all groups share may be what makes their type new.
        if has_shift := breadth > config.min_breadth * self.means.var(0).sum():
            # Each feature's quantile nearest to zero. A median would follow a new type that is half the batch.
            bounds = np.quantile((means - fitted)[is_large], [config.min_known, 1 - config.min_known], axis=0)
            means = means - np.clip(0, *bounds)
            mixtures = self._fit(means)
        residuals = means - mixtures @ self.means
        noise = variances / sizes[:, None] + np.outer(mixtures**2 @ (1 / self.sizes), self.variance)

        distance = np.square(apart).sum(1) + 1e-12
        share = (np.square(residuals) - noise).sum(1) / distance
        # Sampling noise leaves a residual, and so does k-means, which selects a group's cells along some direction.
        by_chance = config.min_z * np.sqrt(2 * np.square(noise).sum(1))
        by_chance += config.min_z**2 * np.square(variances).sum(1) / (variances.sum(1) + 1e-12)
        usual_share = max(np.quantile(np.repeat(share, sizes), config.min_known), 0)
        limit = config.min_unexplained + config.batch_factor * usual_share
        retained = self._retained(means)
        lacks_markers = retained < (config.min_retained if has_shift else config.min_retained_if_sorted)
        limits = np.where(lacks_markers, min(limit, config.max_unexplained), limit)
        excess = share / np.maximum(limits, by_chance / distance)

        # A gene is no marker if it varies with the batch in other groups too.
        spread = np.median(np.abs(residuals[is_large]), axis=0) / stats.halfnorm.median()
        marker_z = (residuals / np.sqrt(noise + spread**2 + 1e-12)).max(1)
        lost = 1 - retained / max(np.median(np.repeat(retained, sizes)), 1e-12)
        return Residuals(residuals, excess, (marker_z > config.min_z) * marker_z * lost / config.min_marker_score)

    def _fit(self, means: np.ndarray) -> np.ndarray:
        """Groups × centroids: the non-negative weights that fit each of the `means` best."""
        targets = self._padded(means) @ self.basis
        return np.stack([optimize.nnls(self.triangle, one, maxiter=30 * len(self.means))[0] for one in targets])

    def _retained(self, means: np.ndarray) -> np.ndarray:
        """The largest share of any one centroid's markers that each group shows at half their level or more.

        A centroid's markers stand high above a low quantile of the centroids, and are near zero in those.
        """
        base = np.quantile(self.means, self.config.background, axis=0)
        above = (self.means - base).clip(0) + 1e-9
        specificity = above**2 / (np.abs(self.means) + above.mean())
        markers = np.argsort(-specificity, kind="stable")[:, : self.config.n_markers]
        shown = ((means - base)[:, markers] / np.take_along_axis(above / 2, markers, 1)).clip(0, 1)
        specificity = np.take_along_axis(specificity, markers, 1)
        return ((shown * specificity).sum(2) / specificity.sum(1)).max(1)

    def _padded(self, values: np.ndarray) -> np.ndarray:
        return np.pad(values, [(0, 0), (0, 1)], constant_values=self.constant)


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
        points = _components(self.read, rows, config.profile_floor, has_zero=self.has_zero)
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
        is_sampled = shuffled_ranks(group, seed) < 3 * config.group_size
        blocks = self.read(np.flatnonzero(is_sampled))
        sampled = np.where(is_sampled, group, -1)
        sizes, means, variances, _ = group_moments(blocks, sampled, len(self.centroids.variance))
        mixtures = Mixtures(self.centroids, sizes @ variances / sizes.sum(), config, has_zero=self.has_zero)
        parts = map(mixtures.test, *(np.split(values, ends[1:-1]) for values in (sizes, means, variances)))
        return group, Residuals(*map(np.concatenate, zip(*parts, strict=True)))


def top_genes(blocks: Blocks, types: np.ndarray, n_columns: int, n_genes: int) -> np.ndarray:
    """New types × `n_genes`: the columns of the genes that are most up-regulated against all other cells."""
    sizes, means, variances, _ = group_moments(blocks, types + 1, n_columns)  # the known cells come first
    others = sizes * (1 - np.eye(len(sizes))[1:]) + 1e-12
    others /= others.sum(1, keepdims=True)
    mean = others @ means
    variance = (others @ (variances + means**2) - mean**2).clip(0)
    # Relative to the other cells' spread, so that a gene which they lack comes before one that is merely high.
    scores = (means[1:] - mean) * np.apply_along_axis(feature_weights, 1, variance)
    return np.argsort(-scores, kind="stable")[:, :n_genes]


def _components(read: Reader, rows: np.ndarray, floor: float, *, has_zero: bool) -> np.ndarray:
    """All cells on the principal components of the query's `rows`, to which a new type's genes contribute too."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    sample = np.concatenate([block for _, block in read(rows)])
    weights = feature_weights(sample.var(0, dtype=np.float64), floor).astype(np.float32)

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
