"""Matches groups of one batch's cells to the clusters of others, and decides which differences are technical.

Lengths are squared distances. `variance` is the mean one between a cell and its cluster's centre, and the `spacing`
is the usual one between neighbouring centres. docs/batches.md gives the reasons for each rule.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from scipy.special import softmax

from sctree._arguments import Options, number
from sctree._input.blocks import spread_rows
from sctree._stats import group_means, kmeans, rows_by_group

_MOST_GROUPS = 100
_GROUPS_IN_ALL = 1500  # over all batches, so that their number does not set the time
_CELLS_PER_GROUP = 15
_FEWEST_GROUPS = 8
_CELLS_SAMPLED_PER_GROUP = 50
_OUTLYING = 3.0  # variances from the nearest centre; such cells get groups of their own
_N_NEIGHBORS = 5  # the centres whose mixtures describe the variation around a group
_N_ROUNDS = 10

Match = tuple[np.ndarray, np.ndarray]  # a batch's offsets at each centre, and groups × centres of weights


@dataclass(frozen=True)
class BatchOptions(Options):
    """The thresholds of the correction, which are among the options of each model that takes a `batch_key`."""

    batch_min_shared: float = number(0.065)  # of the diversity; a batch that shares less is left where it is
    batch_axis_weight: float = number(6.0)  # times the centres' variance along its shift is added to that diversity
    batch_max_spread: float = number(3.0, low=1)  # the diversity's limit, in that of the most diverse batch
    batch_gradient_weight: float = number(6.0)  # times the covariance within the two sides of the main axis is unshared
    batch_min_matched: float = number(0.25, high=1)  # of the later batches' cells; more show replicates
    batch_min_breadth: float = number(0.4)  # of the diversity, which an unmatched batch among those must span
    batch_min_shift: float = number(0.035)  # in variances; subsets of one experiment reach 0.025
    batch_chance: float = number(3.0, strict=True)  # times the shift of independent residuals, which it must exceed


class Groups(NamedTuple):
    """Cells divided by k-means."""

    group: np.ndarray
    means: np.ndarray
    sizes: np.ndarray
    squares: float  # the sum of the cells' squared distances from their centres


def divide(
    points: np.ndarray, seed: int, most: int = _MOST_GROUPS, size: int = _CELLS_PER_GROUP, fewest: int = _FEWEST_GROUPS
) -> Groups:
    """Up to `most` groups of about `size` cells from a sample, and as many again for rare types that it missed."""
    from sklearn.metrics import pairwise_distances_argmin_min

    n_groups = max(min(len(points) // size, most), fewest)
    n_sampled = n_groups * _CELLS_SAMPLED_PER_GROUP
    centres = kmeans(points[spread_rows(len(points), n_sampled)], n_groups, seed)[0]
    group, distance = pairwise_distances_argmin_min(points, centres)
    outlying = np.flatnonzero(distance**2 > _OUTLYING * np.mean(distance**2))
    if len(points) > n_sampled and len(outlying):
        rare = kmeans(points[outlying[spread_rows(len(outlying), n_sampled)]], min(len(outlying) // size, most), seed)
        group, distance = pairwise_distances_argmin_min(points, np.vstack([centres, rare[0]]))
    group = np.unique(group, return_inverse=True)[1]
    return Groups(group, group_means(group, points), np.bincount(group), float(distance @ distance))


def group_batches(
    points: np.ndarray, batch: np.ndarray, seed: int, most: int = _MOST_GROUPS, **limits: int
) -> dict[int, tuple[np.ndarray, Groups]]:
    """The rows of each batch, and its groups under the further `limits` of `divide`."""
    members = rows_by_group(batch)
    most = max(min(_GROUPS_IN_ALL // max(len(members), 1), most), 1)
    return {code: (rows, divide(points[rows], seed, most, **limits)) for code, rows in members.items()}


def similarity(first: np.ndarray, second: np.ndarray, variance: float) -> np.ndarray:
    """The Gaussian kernel over which offsets are smoothed."""
    return np.exp(-cdist(first, second, "sqeuclidean") / variance)


def spacing_of(centres: np.ndarray) -> float:
    """The median squared distance from a centre to the nearest other."""
    return float(np.median(np.sort(cdist(centres, centres, "sqeuclidean"))[:, :2].max(1))) + 1e-12


def match(
    groups: Groups, centres: np.ndarray, variance: float, options: BatchOptions, diversity: float
) -> Match | None:
    """A batch's offsets from the `centres`; None if it shares too little of the `diversity` with them."""
    spacing = spacing_of(centres)
    means = groups.means
    shift = np.zeros(means.shape[1])
    for _ in range(_N_ROUNDS):
        targets = _nearest_mixtures(means - shift, centres)
        mutual = _pair(means - shift, centres, spacing, spacing)[1] * groups.sizes
        residuals = means - targets
        # Short differences count most, since unrelated types are seldom close by chance, and so do those that agree.
        weight = mutual / (_squared(residuals) + spacing) / (_squared(residuals - shift) + variance)
        shift = weight @ residuals / weight.sum()

    # A shift along which the known types differ is more likely the difference of one more type.
    along_shift = np.var(centres @ shift) / (_squared(shift) + 1e-12)
    needed = options.batch_min_shared * (diversity + options.batch_axis_weight * along_shift)
    shared = _shared_variance(groups, targets, mutual / mutual.sum(), variance, options)
    if options.batch_min_shared and shared <= needed:
        return None
    return _with_local_offsets(groups, centres, shift, spacing, variance)


def _shared_variance(
    groups: Groups, targets: np.ndarray, weight: np.ndarray, variance: float, options: BatchOptions
) -> float:
    """The covariance of the groups and their `targets`, times the squared mean cosine between their differences.

    A technical difference recurs in distant populations, whereas each type differs from its relative in its own way.
    So each pair of groups counts in that mean by its part of the covariance.
    """
    noise = variance / groups.sizes
    products = groups.means @ targets.T
    parts = np.outer(weight, weight) * (products.diagonal()[:, None] - products)
    # Through one more coordinate, differences that sampling explains agree with each other.
    differences = np.c_[groups.means - targets, np.sqrt(2 * noise)]  # that of two groups
    cosine = (parts * (1 - cdist(differences, differences, "cosine"))).sum() / (parts.sum() + 1e-12)
    covariance = parts.sum() - weight @ noise - _along_gradient(groups.means, targets, weight, options)
    return max(covariance, 0) * max(cosine, 0) ** 2


def _along_gradient(means: np.ndarray, targets: np.ndarray, weight: np.ndarray, options: BatchOptions) -> float:
    """The covariance along the main axis beyond that along the second, as far as it does not separate two populations.

    Unrelated types can share one gradient too, as of sequencing depth or maturation.
    """
    means, targets = means - weight @ means, targets - weight @ targets
    axes = np.linalg.svd((means + targets) * np.sqrt(weight)[:, None], full_matrices=False)[2][:2].T
    first, *second = weight @ ((means @ axes) * (targets @ axes))
    position = (means + targets) @ axes[:, 0]
    order = position.argsort()
    share, moment = np.cumsum([weight[order], (weight * position)[order]], axis=1)
    between = np.max(moment**2 / (share * (1 - share) + 1e-12))  # the variance between the sides of the best cut
    within = 1 - between / (weight @ position**2 + 1e-12)
    return max(min(first - sum(second), options.batch_gradient_weight * within * first), 0)


def is_displaced(groups: Groups, centres: np.ndarray, variance: float, options: BatchOptions) -> bool:
    """Whether the groups lie off the mixtures of the `centres` in one direction, as no subset of their cells does."""
    spacing = spacing_of(centres)
    residuals = groups.means - _nearest_mixtures(groups.means, centres)
    weight = groups.sizes / (_squared(residuals) + spacing)  # so that a new type cannot displace the whole batch
    weight /= weight.sum()
    by_chance = options.batch_chance * weight**2 @ _squared(residuals)  # their mean, if they are independent
    # A state that a few scattered cells share is too slight to have a centre of its own.
    unresolved = spacing * _CELLS_PER_GROUP / groups.sizes.sum()
    return bool(_squared(weight @ residuals) > by_chance + max(options.batch_min_shift * variance, unresolved))


def _with_local_offsets(
    groups: Groups, centres: np.ndarray, shift: np.ndarray, spacing: float, variance: float
) -> Match:
    """The batch's `shift`, and what its mutual neighbours show beyond it around each centre."""
    length = _squared(shift) + 1e-12
    noise = variance / groups.sizes
    moved = groups.means - shift
    for _ in range(_N_ROUNDS):
        # After a long shift, hard pairs would match only the facing edges of two clouds.
        pairing, mutual = _pair(moved, centres, length * variance / (length + variance), spacing)
        targets = pairing @ centres
        residuals = groups.means - targets
        # A type may show the shift several times over, and differ by as much again in other directions.
        own_shift = np.outer(np.maximum(residuals @ shift / length, 1), shift)
        limit = np.minimum(_squared(own_shift) + spacing, centres.var(0).sum()) + noise
        kernel = similarity(centres, targets, variance) * mutual * (_squared(residuals - own_shift) < limit)
        offsets = shift + kernel @ (residuals - shift) / (kernel.sum(1, keepdims=True) + noise.mean() / length)
        moved = groups.means - pairing @ offsets
    return offsets, pairing


def _pair(means: np.ndarray, centres: np.ndarray, softness: float, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Groups × centres: each group's soft nearest centres; and how far it is also their nearest group, from 0 to 1."""
    distances = cdist(means, centres, "sqeuclidean")
    pairing = softmax(-distances / softness, axis=1)
    return pairing, (pairing * np.exp((distances.min(0) - distances) / spacing)).sum(1) + 1e-12


def _nearest_mixtures(means: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each of the `means`, the nearest point in the convex hull of its nearest `centres`."""
    nearest = np.argsort(cdist(means, centres, "sqeuclidean"))[:, :_N_NEIGHBORS]
    mixtures = np.empty_like(means)
    for row, near in enumerate(centres[nearest]):
        apart = (near - means[row]).T
        # With a first equation that keeps them from zero, the weights are right once they are scaled to a sum of one.
        system = np.vstack([np.ones(len(near)), apart / (np.linalg.norm(apart) + 1e-12)])
        weights = nnls(system, np.eye(1, len(system))[0])[0]
        mixtures[row] = weights @ near / weights.sum()
    return mixtures


def _squared(vectors: np.ndarray) -> np.ndarray:
    return np.square(vectors).sum(-1)
