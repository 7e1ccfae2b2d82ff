"""Tests whether two groups of cells are one population, by looking for a valley in the density between them."""

from __future__ import annotations

import numpy as np
from scipy import linalg

FEWEST_CELLS = 5
_FOLDS = 5
_WIDTHS = np.array([0.08, 0.125, 0.18, 0.25, 0.35, 0.5])  # of a window, as shares of the way between the groups
_CENTRES = np.linspace(0.2, 0.8, 9)
_SHALLOWEST = 0.85  # a density above this share of its flanks is no valley, however many cells show it


def bimodality_score(points: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> float:
    """The strongest evidence, as a z-score, that the density dips between the cells marked `second` and the rest.

    One population, round, elongated or flat, has a log-concave density along any line: no window holds fewer cells
    than the geometric mean of two windows at equal distances on either side. Each cell is projected on a line that
    was fitted without it, and its own group is then ignored, since a fitted line would separate any two groups.
    """
    if min(second.sum(), (~second).sum()) < FEWEST_CELLS:
        return -np.inf
    position = np.sort(_held_out_positions(points.astype(np.float64), second, rng))
    centre, width, reach = np.meshgrid(_CENTRES, _WIDTHS, [1, 2], indexing="ij")

    def count(at: np.ndarray) -> np.ndarray:
        return np.searchsorted(position, at + width / 2) - np.searchsorted(position, at - width / 2) + 3 / 8

    left = count(centre - reach * width)
    middle = count(centre)
    right = count(centre + reach * width)
    expected = _SHALLOWEST * np.sqrt(left * right)
    # Twice the square root of a Poisson count has a variance of 1.
    return float((2 * (np.sqrt(expected) - np.sqrt(middle)) / np.sqrt(1 + expected * (1 / left + 1 / right) / 4)).max())


def _held_out_positions(points: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positions on Fisher's discriminant, on which the groups' means are 0 and 1."""
    fold = np.empty(len(points), dtype=int)
    fold[np.lexsort((rng.random(len(points)), second))] = np.arange(len(points)) % _FOLDS
    position = np.empty(len(points))
    for held_out in fold == np.arange(_FOLDS)[:, None]:
        known = points[~held_out]
        side = second[~held_out].astype(int)
        means = np.array([known[side == 0].mean(0), known[side == 1].mean(0)])
        residual = known - means[side]
        gap = means[1] - means[0]
        covariance = residual.T @ residual / len(known)
        typical = np.median(covariance.diagonal()) + 1e-6 * covariance.trace() + 1e-30
        ridge = typical * (0.01 + len(gap) / len(known))
        direction = linalg.solve(covariance + ridge * np.eye(len(gap)), gap, assume_a="pos")
        position[held_out] = (points[held_out] - means[0]) @ direction / (gap @ direction + 1e-300)
    return position
