"""Fold changes of nodes, against the cells that changed least."""

import numpy as np

from sctree.models.comparison.design import Contrast
from sctree.models.comparison.options import ComparisonOptions


def find_baseline(
    counts: np.ndarray, total: np.ndarray, contrast: Contrast, options: ComparisonOptions
) -> np.ndarray | None:
    """Each sample's cells in those of some disjoint nodes (`counts`) whose fold changes are typical.

    A node's weight is its share of the reference, but less if the other side has lost it, so that the loss of a large
    type does not move the median. There is no baseline if it would hold few of either side's `total`.
    """
    shares = counts @ contrast.sides / (total @ contrast.sides)
    weights = np.minimum(shares[:, 0], options.baseline_weight_ratio * shares[:, 1])
    effects, _ = fold_changes(counts, total, contrast)
    distance = np.abs(effects - _median(effects, weights))
    is_typical = distance <= options.baseline_deviations * _median(distance, weights)
    return counts[is_typical].sum(0) if shares[is_typical].sum(0).min() >= options.min_baseline_share else None


def _median(values: np.ndarray, sizes: np.ndarray) -> float:
    order = np.argsort(values)
    return values[order[np.searchsorted(sizes[order].cumsum(), sizes.sum() / 2)]]


def fold_changes(inside: np.ndarray, outside: np.ndarray, contrast: Contrast) -> tuple[np.ndarray, np.ndarray]:
    """The log2 fold change of each node's cells per cell `outside` it, and its standard error."""
    values, counting = logits(inside, outside)
    return contrast.estimate(values / np.log(2), counting / np.log(2) ** 2)


def logits(inside: np.ndarray, outside: np.ndarray, pseudo_share: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """The logit of each node's share in each sample (nodes × samples), and its binomial variance.

    Half a cell of the median sample is added to each share, and so is `pseudo_share` times the node's mean share.
    """
    total = inside + outside + 1
    mean = (inside.sum(1, keepdims=True) + 0.5) / ((inside + outside).sum(1, keepdims=True) + 1)
    share = (inside + mean) / total  # a sample without any of these cells gets the mean
    pseudo = 0.5 / np.median(total, 1, keepdims=True) + pseudo_share * np.minimum(mean, 1 - mean)
    slope = 1 / (mean + pseudo) + 1 / (1 - mean + pseudo)
    return np.log((share + pseudo) / (1 - share + pseudo)), slope**2 * mean * (1 - mean) / total
