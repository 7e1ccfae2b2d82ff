"""Estimates the genes that a query lacks from those that it has, by factor analysis.

The model is ``genes = mean + factors @ z + noise``, with standard normal ``z`` and independent noise for each gene.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import linalg

from sctree._input.blocks import Block, row_sums

_NOISE_FLOOR = 0.1  # of the mean variance; a gene that the reference hardly showed must not outweigh the others


def fit_factors(blocks: Iterable[Block], scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors (genes × components) and noise variances, by regression of row `blocks` on the same cells' `scores`."""
    n_cells = len(scores)
    basis, singular, _ = linalg.svd(scores - scores.mean(0, dtype=np.float64), full_matrices=False)
    z = basis[:, singular > 1e-6 * singular[0]] * np.sqrt(n_cells)  # white
    z = z.astype(np.float32)
    factors = mean = square = np.zeros(())
    start = 0
    for block in blocks:
        stop = start + block.shape[0]
        factors = factors + block.T @ z[start:stop] / n_cells
        mean = mean + row_sums(block.T) / n_cells
        square = square + row_sums((block * block).T) / n_cells
        start = stop
    variance = square - mean**2
    noise = np.maximum(variance - np.square(factors).sum(1), 0) + _NOISE_FLOOR * variance.mean() + 1e-12
    return factors.astype(np.float32), noise.astype(np.float32)


def assumed_factors(loadings: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stand-in for `fit_factors` where only a PCA's `loadings` and the `mean` of the logs were kept.

    Sampling noise grows with a gene's mean, and a component's variance falls with its rank.
    """
    noise = mean + _NOISE_FLOOR * mean.mean() + 1e-12
    rank = np.arange(1, loadings.shape[1] + 1)
    variance = 0.05 * noise.sum() / rank
    return loadings * np.sqrt(variance), noise


def posterior_weights(factors: np.ndarray, noise: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Measured genes × components: the map from centred genes to the posterior mean of ``z``."""
    known = factors[measured].astype(np.float64)
    weighted = known / noise[measured, None]
    precision = np.eye(factors.shape[1]) + known.T @ weighted
    return linalg.solve(precision, weighted.T, assume_a="pos").T
