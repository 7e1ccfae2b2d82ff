"""Local linear regression on pseudotime, from sums over narrow bins, so that no cells × genes array is needed."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from .trends import TAIL

BANDWIDTH = 0.05
_N_BINS = 400
_NEAREST = 30


class Smoother:
    """The curves of some genes over the cells marked in `members`. `add` their values, then ask for `curves`."""

    def __init__(self, time: np.ndarray, members: np.ndarray, n_genes: int) -> None:
        self.span = np.quantile(time[members], [TAIL, 1 - TAIL])
        own = time[members] - time[members].min()
        bins = np.unique((own / (own.max() or 1) * _N_BINS).round(), return_inverse=True)[1]
        self.bin = np.full(len(time), -1)
        self.bin[members] = bins
        self.sizes = np.bincount(bins)
        self.time = np.bincount(bins, time[members]) / self.sizes
        self.sums, self.squares = np.zeros((2, len(self.sizes), n_genes))

    def add(self, rows: np.ndarray, values: Any) -> None:
        """Take in the dense `values` of these rows."""
        own = np.flatnonzero(self.bin[rows] >= 0)
        into = sparse.csr_array((np.ones(len(own)), (self.bin[rows[own]], own)), shape=(len(self.sizes), len(rows)))
        self.sums += into @ values
        self.squares += into @ np.square(values, dtype=np.float64)

    def curves(self, grid: np.ndarray, bandwidth: float) -> tuple[np.ndarray, np.ndarray]:
        """Grid × genes: the fitted values, and standard errors that let the noise change with time."""
        at_bins = self._weights(self.time, bandwidth)
        fitted, leverage = at_bins @ self.sums, at_bins.diagonal().clip(max=0.9)[:, None]
        residuals = (self.squares - 2 * fitted * self.sums + self.sizes[:, None] * fitted**2).clip(0)
        weights = self._weights(grid, bandwidth)
        return weights @ self.sums, np.sqrt(weights**2 @ (residuals / (1 - leverage) ** 2))

    def _weights(self, at: np.ndarray, bandwidth: float) -> np.ndarray:
        """Points × bins: what each cell of a bin adds to the fit at a point."""
        offset = self.time - at[:, None]
        # Where cells are scarce, the kernel widens to the root mean square distance of the nearest ones.
        nearest = np.abs(offset).argsort(1)
        taken = np.diff(self.sizes[nearest].cumsum(1).clip(max=_NEAREST), axis=1, prepend=0)
        spread = np.sqrt(np.average(np.take_along_axis(offset, nearest, 1) ** 2, axis=1, weights=taken))
        offset /= np.maximum(bandwidth, spread)[:, None]
        kernel = np.exp(-(offset**2) / 2)
        kernel /= (kernel @ self.sizes)[:, None]
        mean = ((kernel * offset) @ self.sizes)[:, None]
        variance = ((kernel * (offset - mean) ** 2) @ self.sizes)[:, None]
        return kernel * (1 - mean * (offset - mean) / (variance + 1e-3))
