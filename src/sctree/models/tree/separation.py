"""Merges small groups of cells until all that are left are separate types, and no two are parts of one gradient."""

from __future__ import annotations

import numpy as np

from sctree._stats import group_sums
from sctree.models.tree.bimodality import CLEAR_DIP, dip_score

# Neighbouring slices of a gradient lie up to √12 = 3.5 deviations apart. The rest is a margin for small groups.
MIN_SEPARATION = 4.0


def merge_until_separate(values: np.ndarray, group: np.ndarray, min_cells: float) -> np.ndarray:
    """Each group's type, numbered from 0, given each cell's `values` and `group`.

    Two types lie `MIN_SEPARATION` deviations apart along the difference of their means, with a dip in the density
    between them, and have `min_cells` each. A cell is left out of its own mean, which would otherwise draw it in.
    """
    n_groups = group.max() + 1
    products = values @ group_sums(group, values, n_groups).T.astype(np.float32)  # cells × groups
    squares = np.einsum("ij,ij->i", values, values)
    kind = np.arange(n_groups)
    is_apart = np.eye(n_groups, dtype=bool)
    while (pair := _closest_unseparated(products, squares, kind[group], is_apart, min_cells)) is not None:
        kept, gone = sorted(pair)
        products[:, kept] += products[:, gone]
        products = np.delete(products, gone, axis=1)
        is_apart[kept] = is_apart[:, kept] = np.arange(len(is_apart)) == kept
        is_apart = np.delete(np.delete(is_apart, gone, axis=0), gone, axis=1)
        kind[kind == gone] = kept
        kind[kind > gone] -= 1
    return kind


def _closest_unseparated(
    products: np.ndarray, squares: np.ndarray, group: np.ndarray, is_apart: np.ndarray, min_cells: float
) -> tuple[int, int] | None:
    """The pair to merge next, if any. Pairs that prove separate are marked in `is_apart`."""
    sizes = np.bincount(group)
    # lead[i, b] = x_i · (the mean of i's group without i - the mean of group b)
    own = (products[np.arange(len(group)), group] - squares) / np.maximum(sizes[group] - 1, 1)
    lead = own[:, None] - products / sizes
    mean = group_sums(group, lead, len(sizes)) / sizes[:, None]
    variance = (group_sums(group, lead**2, len(sizes)) / sizes[:, None] - mean**2).clip(0)
    gap = mean + mean.T
    separation = gap / np.sqrt((variance + variance.T) / 2 + 1e-30)

    first, second = np.nonzero(np.triu(~is_apart))
    for pair in np.argsort(separation[first, second], kind="stable"):
        a = first[pair]
        b = second[pair]
        if separation[a, b] < MIN_SEPARATION or min(sizes[a], sizes[b]) < min_cells:
            return a, b
        position = (np.concatenate([lead[group == a, b], -lead[group == b, a]]) + mean[b, a]) / gap[a, b]
        if dip_score(position) < CLEAR_DIP:
            return a, b
        is_apart[a, b] = is_apart[b, a] = True
    return None
