"""Sums, means and samples by group, and the blocks in which large arrays are worked on."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

_VALUES_PER_BLOCK = 2**20
_MOST_DIMENSIONS = 100


def slices(length: int, width: int, n_values: int | None = None) -> list[slice]:
    """Consecutive slices of an axis, each for a block of about `n_values` if the other axis has this `width`."""
    step = max(1, (n_values or _VALUES_PER_BLOCK) // max(width, 1))
    return [slice(start, start + step) for start in range(0, length, step)]


def add_by_group(totals: np.ndarray, group: np.ndarray, values: Any) -> None:
    """Add each row of `values`, dense or sparse, to the row `group` of the C-ordered `totals`, unless that is -1.

    The work does not grow with the number of groups, so it suits a stream of row blocks.
    """
    rows = np.flatnonzero(group >= 0)
    if sparse.issparse(values):
        values = (values if len(rows) == len(group) else values[rows]).tocsr()
        place = np.repeat(group[rows].astype(int) * totals.shape[1], np.diff(values.indptr)) + values.indices
        np.add.at(totals.reshape(-1), place, values.data.astype(totals.dtype, copy=False))
    else:
        present, local = np.unique(group[rows], return_inverse=True)
        ones = np.ones(len(rows), dtype=totals.dtype)
        totals[present] += sparse.csr_array((ones, (local, rows)), shape=(len(present), len(group))) @ values


def group_sums(group: np.ndarray, values: Any, n_groups: int) -> np.ndarray:
    """Groups × columns: the sum of each group's rows, in float64."""
    totals = np.zeros((n_groups, values.shape[1]))
    for rows in slices(len(group), 2 * values.size // max(len(group), 1)):  # the product copies its rows as float64
        add_by_group(totals, group[rows], values[rows])
    return totals


def group_means(group: np.ndarray, values: Any) -> np.ndarray:
    """Groups × columns: the mean of each group's rows. Group -1 is ignored, and no other may be empty."""
    sizes = np.bincount(group[group >= 0])
    return group_sums(group, values, len(sizes)) / sizes[:, None]


def leading_axes(points: np.ndarray) -> np.ndarray:
    """A basis of few enough dimensions for a covariance matrix: the identity, or else principal axes."""
    from sklearn.utils.extmath import randomized_svd

    if points.shape[1] <= _MOST_DIMENSIONS:
        return np.eye(points.shape[1])
    return randomized_svd(points - points.mean(0), min(_MOST_DIMENSIONS, len(points)), random_state=0)[2].T


def reduced(points: np.ndarray) -> np.ndarray:
    """The points along their `leading_axes`, without a copy if those are their own."""
    return points if points.shape[1] <= _MOST_DIMENSIONS else points @ leading_axes(points)


def kmeans(points: np.ndarray, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `k` centres, and each point's centre. It repeats exactly on one thread, as within a `Runtime`."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # identical points give fewer groups
        model = KMeans(np.clip(k, 1, len(points)), n_init=1, max_iter=20, random_state=seed).fit(points)
    return model.cluster_centers_, model.labels_


def kmeans_centroids(points: np.ndarray, k: int, min_size: int) -> np.ndarray:
    """The means of those of `k` k-means clusters that hold at least `min_size` distinct points."""
    points = np.unique(points, axis=0)
    centres, group = kmeans(points, min(k, len(points) // min_size), 0)
    return centres[np.bincount(group, minlength=len(centres)) >= min_size]


def rows_by_group(group: np.ndarray) -> dict[int, np.ndarray]:
    """The sorted rows of each group, numbered from 0, that has any."""
    sizes = np.bincount(group)
    order = np.argsort(group.astype(np.min_scalar_type(len(sizes))), kind="stable")  # a radix sort, up to 16 bits
    ends = sizes.cumsum()
    return {number: order[ends[number] - sizes[number] : ends[number]] for number in np.flatnonzero(sizes).tolist()}


def shuffled_ranks(group: np.ndarray, rng: np.random.Generator | int) -> np.ndarray:
    """Each row's place, from zero, in a random order of its group."""
    order = pd.Series(np.random.default_rng(rng).random(len(group)))
    return order.groupby(group).rank(method="first").to_numpy(np.int64) - 1


def stratified_folds(group: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """A fold for each row, with every group spread evenly over the folds."""
    return np.lexsort((rng.random(len(group)), group)).argsort() % n_folds


def even_sample(group: np.ndarray, size: int, rng: np.random.Generator | int) -> np.ndarray:
    """About `size` sorted rows, with an equal quota for each group but -1, so that only the largest are thinned."""
    rows = np.flatnonzero(group >= 0)
    ranks = shuffled_ranks(group[rows], rng)
    quota = max(1, np.searchsorted(np.bincount(ranks).cumsum(), size, side="right"))
    return rows[ranks < quota]


def neighbor_matrix(values: np.ndarray, neighbors: np.ndarray) -> sparse.csr_matrix:
    """One value for each cell's neighbours, as cells × cells. Zeros stay stored."""
    n_cells, k = neighbors.shape
    starts = np.arange(0, n_cells * k + 1, k)
    return sparse.csr_matrix(
        (values.astype(np.float32).ravel(), neighbors.ravel(), starts), (n_cells, n_cells), copy=True
    )


def cross_counts(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """How many cells have each pair of a `first` and a `second` code."""
    pairs = first.astype(np.int64) * shape[1] + second
    return np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)
