"""Sums by group."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse


def add_by_group(totals: np.ndarray, group: np.ndarray, values: Any) -> None:
    """Add each row of `values`, dense or CSR, to the row `group` of `totals`. Rows of group -1 are left out.

    The work does not grow with the number of groups, so it suits a stream of row blocks.
    """
    rows = np.flatnonzero(group >= 0)
    present, local = np.unique(group[rows], return_inverse=True)
    ones = np.ones(len(rows), dtype=totals.dtype)
    members = sparse.csr_array((ones, (local, rows)), shape=(len(present), len(group)))
    sums = members @ values
    totals[present] += sums.toarray() if sparse.issparse(sums) else sums


def group_sums(group: np.ndarray, values: Any, n_groups: int) -> np.ndarray:
    """Groups × columns: the sum of each group's rows, in float64."""
    totals = np.zeros((n_groups, values.shape[1]))
    add_by_group(totals, group, values)
    return totals


def cross_counts(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """How many cells have each pair of a `first` and a `second` code."""
    pairs = first.astype(np.int64) * shape[1] + second
    return np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)
