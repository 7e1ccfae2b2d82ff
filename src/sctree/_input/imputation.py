"""Estimates the genes that a query lacks from those that it has, by factor analysis.

The model is ``genes = mean + factors @ z + noise``, with standard normal ``z`` and independent noise for each gene.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

if TYPE_CHECKING:
    from sctree._input.tensors.rows import Tensor

_NOISE_FLOOR = 0.1  # of the mean variance; a gene that the reference hardly showed must not outweigh the others


class Completion:
    """Gives the genes that are not `measured` their posterior mean or, without factors, the reference's `mean`."""

    def __init__(self, measured: np.ndarray, mean: np.ndarray, factors: Any, noise: Any) -> None:
        if factors is None or noise is None:
            factors, noise = np.zeros((len(mean), 1)), np.ones(len(mean))
        self.known = np.flatnonzero(measured)
        self.mean = mean
        self.factors = factors
        loadings = factors[measured].astype(np.float64)
        weighted = loadings / noise[measured, None]
        precision = np.eye(factors.shape[1]) + loadings.T @ weighted
        self.weights = linalg.solve(precision, weighted.T, assume_a="pos").T  # from centred genes to the mean of z

    def apply(self, values: "Tensor") -> "Tensor":
        """All genes, from the `values` of the measured ones."""
        centred = (values - values.new_tensor(self.mean[self.known])).double()
        z = centred @ centred.new_tensor(self.weights)
        completed = (z @ z.new_tensor(self.factors.T) + z.new_tensor(self.mean)).float()
        completed[:, self.known] = values
        return completed


def noise_variances(factors: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """What the `factors` leave of each gene's `variance`."""
    noise = np.maximum(variance - np.square(factors).sum(1), 0) + _NOISE_FLOOR * variance.mean() + 1e-12
    return noise.astype(np.float32)
