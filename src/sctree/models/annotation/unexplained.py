"""Finds groups of query cells that no mixture of the reference's centroids explains.

One cell is too noisy to show that its type is new, but the mean of thirty is not. So the query is cut into small
groups, and each group's mean is fitted by the centroids and one shift that its whole batch shares.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.cluster import hierarchy

from sctree._input.blocks import spread_rows
from sctree._stats import add_by_group
from sctree.models.annotation.centroids import Centroids, feature_weights, split_types

Blocks = Callable[[], Iterable[np.ndarray]]  # one pass over the query, in dense row blocks

_CELLS_PER_GROUP = 30
_MOST_GROUPS = 200
_GROUPS_PER_BATCH = 30  # at least, if it has the cells
_SMALLEST_BATCH = 100  # smaller ones cannot show their shift, and are judged together
_SMALLEST_GROUP = 10
_N_COMPONENTS = 30
_VALUES_FOR_COMPONENTS = 2 * 10**7
_SHIFTED_SHARE = 0.75  # of a batch's groups must agree on a gene's shift
_NOISE_FLOOR = 0.2  # of one cell's variance: a group that differs less from the rest has little to explain
# A group is new if its unexplained share exceeds the least, plus a multiple of the batch's usual one.
_LEAST_SHARE = 0.08
_TIMES_USUAL = 3.0
_USUAL_QUANTILE = 0.2  # low, since most of a query may be new
_SAME_TYPE = 0.4  # the cosine between two groups' residuals


class _Groups(NamedTuple):
    """Small groups of query cells, in weighted features."""

    means: np.ndarray  # groups × features
    sizes: np.ndarray
    variance: np.ndarray  # of each group's cells, summed over the features


def find_new_groups(
    blocks: Blocks, measured: np.ndarray, batches: np.ndarray, centroids: Centroids, *, has_zero: bool, seed: int
) -> np.ndarray:
    """Each cell's new type, numbered from the largest, or -1.

    The `blocks` hold the centroids' features that are `measured`. If zero means no expression (`has_zero`), a group
    may also be a multiple of a mixture, as cells of another depth are.
    """
    if len(batches) < _SMALLEST_GROUP:
        return np.full(len(batches), -1)
    batches = np.where(np.bincount(batches)[batches] < _SMALLEST_BATCH, 0, batches + 1)
    n_batches = len(np.unique(batches))
    points = _components(blocks, len(batches), measured.sum(), has_zero=has_zero)
    group = split_types(points, batches, _CELLS_PER_GROUP, max(_MOST_GROUPS // n_batches, _GROUPS_PER_BATCH), seed)
    sizes = np.bincount(group)
    means, variances = _moments(blocks, group, sizes, measured.sum())

    weights = feature_weights((sizes @ variances / sizes.sum() + centroids.variance[measured]) / 2)
    reference = centroids.means[:, measured] * weights
    # The squared error of each centroid as an estimate of its type's mean.
    error = centroids.dispersion * (centroids.variance[measured] @ weights**2) / centroids.sizes
    means = means * weights
    if not has_zero:  # a large constant feature makes each mixture's weights sum to one
        constant = 10 * np.linalg.norm(reference, axis=1).max()
        reference = np.pad(reference, [(0, 0), (0, 1)], constant_values=constant)
        means = np.pad(means, [(0, 0), (0, 1)], constant_values=constant)

    batch_of = np.zeros(len(sizes), dtype=np.int64)
    batch_of[group] = batches
    residuals = np.zeros_like(means)
    excess = np.zeros(len(sizes))
    for batch in np.unique(batches):
        own = batch_of == batch
        groups = _Groups(means[own], sizes[own], variances[own] @ weights**2)
        residuals[own], share = _unexplained(groups, reference, error)
        usual = np.quantile(np.repeat(share, groups.sizes), _USUAL_QUANTILE)
        excess[own] = share / (_LEAST_SHARE + _TIMES_USUAL * max(usual, 0))
    return _by_size(_join(residuals, excess, sizes)[group])


def _components(blocks: Blocks, n_cells: int, n_features: int, *, has_zero: bool) -> np.ndarray:
    """The query's own principal components, which a new type's genes shape too."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    is_sampled = np.zeros(n_cells, dtype=bool)
    is_sampled[spread_rows(n_cells, _VALUES_FOR_COMPONENTS // n_features)] = True
    sample = np.concatenate([block[is_sampled[rows]] for rows, block in _with_rows(blocks)])
    spread = sample.std(0)
    weights = 1 / (spread + 0.3 * (spread.mean() or 1))

    def profiles(values: np.ndarray) -> np.ndarray:
        return normalize(values * weights) if has_zero else values  # at unit length, depth matters less

    sample = profiles(sample)
    axes = randomized_svd(sample - sample.mean(0), min(_N_COMPONENTS, *sample.shape), n_iter=3, random_state=0)[2]
    return np.concatenate([profiles(block) @ axes.T for block in blocks()])


def _with_rows(blocks: Blocks) -> Iterable[tuple[slice, np.ndarray]]:
    start = 0
    for block in blocks():
        yield slice(start, start + len(block)), block
        start += len(block)


def _moments(blocks: Blocks, group: np.ndarray, sizes: np.ndarray, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups × features: means, and unbiased variances."""
    sums = np.zeros((len(sizes), n_features))
    squares = np.zeros_like(sums)
    for rows, block in _with_rows(blocks):
        add_by_group(sums, group[rows], block)
        add_by_group(squares, group[rows], np.square(block, dtype=np.float64))
    means = sums / sizes[:, None]
    return means, (squares - sums * means).clip(0) / np.maximum(sizes - 1, 1)[:, None]


def _unexplained(groups: _Groups, reference: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For one batch: each group's residual, and its squared length as a share of what sets the group apart."""
    means, sizes, variance = groups
    residuals = means - _mixtures(means, reference) @ reference
    # What nearly all groups have in common is the batch. A median would follow a new type that is half the query.
    is_large = sizes >= min(_SMALLEST_GROUP, sizes.max())
    shift = np.clip(0, *np.quantile(residuals[is_large], [1 - _SHIFTED_SHARE, _SHIFTED_SHARE], axis=0))
    mixtures = _mixtures(means - shift, reference)
    residuals = means - shift - mixtures @ reference

    # Both squared lengths are taken less what sampling alone would give.
    noise = variance / sizes
    unexplained = np.square(residuals).sum(1) - noise - mixtures**2 @ error
    overall = sizes @ means / sizes.sum()
    apart = means - np.outer(means @ overall / max(overall @ overall, 1e-12), overall)
    distinct = (np.square(apart).sum(1) - noise).clip(0)
    return residuals, unexplained / (distinct + _NOISE_FLOOR * sizes @ variance / sizes.sum() + 1e-12)


def _mixtures(means: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Groups × centroids: the weights, none negative, of the least-squares fit to each mean."""
    basis, triangle = linalg.qr(reference.T, mode="economic")
    return np.stack([optimize.nnls(triangle, target, maxiter=30 * len(reference))[0] for target in means @ basis])


def _join(residuals: np.ndarray, excess: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each group's new type, or -1. Groups past the threshold found the types; those halfway there may join one."""
    types = np.full(len(sizes), -1)
    seeds = np.flatnonzero((excess > 1) & (sizes >= _SMALLEST_GROUP))
    if not len(seeds):
        return types
    directions = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-12)
    seed_types = np.zeros(1, dtype=np.int64)
    if len(seeds) > 1:
        linkage = hierarchy.linkage(directions[seeds], "single", metric="cosine")
        seed_types = hierarchy.fcluster(linkage.clip(0), 1 - _SAME_TYPE, "distance")
    likeness = directions @ directions[seeds].T
    joins = (excess > 0.5) & (likeness.max(1) > _SAME_TYPE)
    types[joins] = seed_types[likeness[joins].argmax(1)]
    return types


def _by_size(types: np.ndarray) -> np.ndarray:
    """The same types, numbered from the largest."""
    order = np.argsort(-np.bincount(types[types >= 0]), kind="stable")
    return np.append(np.argsort(order), -1)[types]
