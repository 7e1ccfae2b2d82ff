"""Fold changes of nodes, against the cells that changed least."""

from __future__ import annotations

import numpy as np

from sctree.models.comparison.contrast import Contrast
from sctree.models.tree.topology import Tree

_PIECE = 0.05  # of all cells: the baseline is put together from nodes of this size, whose effects are not too noisy
_LEAST_BASELINE = 0.2  # of each condition's cells; with less, the conditions have too little in common
_NORMAL_MARGIN = 1.96


def find_baseline(tree: Tree, totals: np.ndarray, contrast: Contrast, weights: np.ndarray) -> np.ndarray | None:
    """Marks the nodes of that half of the cells whose fold changes lie nearest to the median.

    `totals` is nodes × samples. There is no baseline if that half comes mostly from one condition.
    """
    sizes = totals.sum(1)
    half = sizes[0] / 2
    pieces = tree.cut_at(sizes[tree.splits] > _PIECE * sizes[0])
    effects, _ = fold_changes(totals[pieces], totals[0], contrast, weights)
    order = np.argsort(effects)
    median = effects[order[np.searchsorted(sizes[pieces[order]].cumsum(), half)]]
    nearest = pieces[np.argsort(np.abs(effects - median), kind="stable")]
    chosen = nearest[: np.searchsorted(sizes[nearest].cumsum(), half) + 1]
    for side in (contrast.treated, ~contrast.treated):
        if totals[chosen][:, side].sum() < _LEAST_BASELINE * totals[0, side].sum():
            return None
    return tree.path_totals(tree.mask(chosen))


def fold_changes(
    inside: np.ndarray, outside: np.ndarray, contrast: Contrast, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log2 fold change of each node's cells per cell `outside` it, and half the width of its interval."""
    total = inside + outside + 1
    pseudo = 0.5 * total / total.mean(1, keepdims=True)  # half a cell; scaled, so that a zero means the same everywhere
    effect, error = contrast.estimate(np.log2((inside + pseudo) / (outside + pseudo)), weights)
    # A few samples may agree by chance, but the error is never below that of counting the cells.
    counting = sum(1 / (inside[:, side].sum(1) + 0.5) for side in (contrast.treated, ~contrast.treated))
    return effect, np.maximum(contrast.margin(error), _NORMAL_MARGIN * np.sqrt(counting) / np.log(2))
