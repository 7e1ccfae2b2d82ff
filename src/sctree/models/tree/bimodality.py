"""Tests whether two groups of cells are one population, by looking for a dip in the density between them."""

import numpy as np
from scipy.special import ndtr, ndtri

from sctree._stats import reduced, stratified_folds
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.topology import Tree

FEWEST_CELLS = 5
GAP_LEVEL = 0.05  # a dip with at most this p-value is a gap
_FOLDS = 5
# The windows: their centres and widths as shares of the distance between the groups, and how far off their flanks lie.
_CENTRE, _WIDTH, _FLANK = np.meshgrid(np.linspace(0.2, 0.8, 9), [0.08, 0.125, 0.18, 0.25, 0.35, 0.5], [1, 2])


def dip_score(position: np.ndarray, config: HDTreeConfig) -> float:
    """The strongest evidence, as a z-score, that the density of `position` dips between 0 and 1.

    One population, round, elongated or flat, has a log-concave density along any line: no window holds fewer cells
    than the geometric mean of two windows at equal distances on either side. A long tail is not log-concave either,
    so some window must also hold fewer cells than each of its two flanks, unless the groups are too far apart for a
    tail. A density above `max_dip_ratio` of that mean is no dip, however many cells show it.
    """
    position = np.sort(position)

    def count(at: np.ndarray) -> np.ndarray:
        return np.searchsorted(position, at + _WIDTH / 2) - np.searchsorted(position, at - _WIDTH / 2) + 3 / 8

    left = count(_CENTRE - _FLANK * _WIDTH)
    right = count(_CENTRE + _FLANK * _WIDTH)
    middle = count(_CENTRE)
    expected = config.max_dip_ratio * np.sqrt(left * right)
    # Twice the square root of a Poisson count has a variance of 1.
    error = np.sqrt(1 + expected * (1 / left + 1 / right) / 4)
    score = (2 * (np.sqrt(expected) - np.sqrt(middle)) / error).max()
    valley = (np.sqrt(2 * np.minimum(left, right)) - np.sqrt(2 * middle)).max()
    larger_side = max(np.split(position, [position.searchsorted(1 / 2)]), key=len)
    may_be_tail = ndtr(-valley) > GAP_LEVEL and config.max_tail * larger_side.std() > 1
    return float(min(score, valley) if may_be_tail else score)


def separation_of(values: np.ndarray, is_second: np.ndarray) -> np.ndarray:
    """The difference of two groups' means in pooled standard deviations (Cohen's d)."""
    first, second = values[~is_second], values[is_second]
    return (second.mean(0) - first.mean(0)) / np.sqrt((first.var(0) + second.var(0)) / 2 + 1e-30)


def replicated_share(
    position: np.ndarray, is_second: np.ndarray, batch: np.ndarray, n_sd: float, floor: float
) -> float:
    """The share of two groups' distance that the batches with both show: the mean less `n_sd` standard deviations."""
    pair = 2 * batch.astype(np.int64) + is_second
    sizes, sums = (np.bincount(pair, own, 2 * int(batch.max()) + 2).reshape(-1, 2) for own in (None, position))
    has_both = sizes.min(1) >= FEWEST_CELLS
    if has_both.sum() < 2:  # a type may be one batch's own
        return 1.0
    gaps = np.diff(sums[has_both] / sizes[has_both]).ravel()
    weight = 1 / (1 / sizes[has_both]).sum(1)
    spread = np.sqrt(np.cov(gaps, aweights=weight, ddof=0) * len(gaps) / (len(gaps) - 1))
    shown = max(np.average(gaps, weights=weight) - n_sd * spread, floor * gaps.min())  # a clear split in each stands
    return shown / (position[is_second].mean() - position[~is_second].mean())


def normal_separation(share: float) -> float:
    """The distance in pooled standard deviations between a tail with this `share` of a normal cloud and the rest."""
    border = ndtri(share)
    means = np.exp(-(border**2) / 2) / np.sqrt(2 * np.pi) / np.array([-share, 1 - share])
    return float((means[1] - means[0]) / np.sqrt((1 + border * means - means**2).mean()))


def p_values(scores: np.ndarray | float) -> np.ndarray:
    """From `dip_score`, with Bonferroni's correction for the windows that were tried."""
    return np.minimum(_CENTRE.size * ndtr(-scores), 1)


def adjusted_p_values(tree: Tree, scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each split, the least error rate over the whole tree at which it and all splits above it pass.

    A split is tested at its node's share of the error rate, as in Meinshausen (2008).
    """
    adjusted = np.minimum(p_values(scores) * sizes[0] / sizes[tree.splits].clip(1), 1)
    for split, node in enumerate(tree.splits[1:], 1):
        adjusted[split] = np.maximum(adjusted[split], adjusted[tree.split_of[tree.parent[node]]])
    return adjusted


def score_splits(
    tree: Tree, leaf: np.ndarray, points: np.ndarray, config: HDTreeConfig, seed: int, known: np.ndarray | None = None
) -> np.ndarray:
    """The `dip_score` of each split that has no `known` one, for cells at `points` and `leaf`; 0 if a side has few."""
    scores = np.full(len(tree.splits), np.nan) if known is None else np.array(known, dtype=np.float64)
    points = reduced(points)
    for split, (rows, is_first) in enumerate(tree.halves(leaf)):
        if np.isnan(scores[split]) and min(is_first.sum(), (~is_first).sum()) >= FEWEST_CELLS:
            position = held_out_positions(points[rows], ~is_first, np.random.default_rng(seed))
            scores[split] = dip_score(position, config)
    return np.where(np.isnan(scores), 0, scores)


def held_out_positions(points: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positions on Fisher's discriminant, on which the groups' means are 0 and 1.

    Each cell is projected on a line that was fitted without it, since a fitted line would separate any two groups.
    """
    fold = stratified_folds(second, _FOLDS, rng)
    centre = points.mean(0, dtype=np.float64)
    rows = [np.flatnonzero(fold == number) for number in range(_FOLDS)]
    parts = [points[own] - centre for own in rows]
    sides = [np.stack([~second[own], second[own]]).astype(np.float64) for own in rows]

    # Each fold's complement, from the totals less the fold's own.
    sizes = np.array([side.sum(1) for side in sides])
    sums = np.array([side @ part for side, part in zip(sides, parts, strict=True)])
    squares = np.array([part.T @ part for part in parts])
    sizes, sums, squares = (values.sum(0) - values for values in (sizes, sums, squares))
    means = sums / sizes[:, :, None]  # folds × sides × features
    n_known = sizes.sum(1)
    covariance = (squares - sums.transpose(0, 2, 1) @ means) / n_known[:, None, None]

    variances = covariance.diagonal(axis1=1, axis2=2)
    total = squares.trace(axis1=1, axis2=2) / n_known
    typical = np.median(variances, axis=1) + 1e-6 * variances.sum(1) + 1e-12 * total + 1e-30
    ridge = typical * (0.01 + points.shape[1] / n_known)
    gaps = means[:, 1] - means[:, 0]
    directions = np.linalg.solve(covariance + ridge[:, None, None] * np.eye(points.shape[1]), gaps[:, :, None])[:, :, 0]
    position = np.empty(len(points))
    for own, part, origin, gap, direction in zip(rows, parts, means[:, 0], gaps, directions, strict=True):
        position[own] = (part @ direction - origin @ direction) / (gap @ direction + 1e-300)
    return position
