"""Local linear regression on pseudotime, from sums over narrow bins, so that no cells × genes array is needed."""

import numpy as np

from sctree._stats import add_by_group
from sctree.models.lineage.regression import TAIL

BANDWIDTH = 0.05
_N_BINS = 400
_NEAREST = 30  # cells that the window must cover
_RIDGE = 1e-3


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

    def add(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Add the dense `values` of these rows."""
        add_by_group(self.sums, self.bin[rows], values)
        add_by_group(self.squares, self.bin[rows], np.square(values, dtype=np.float64))

    def curves(self, grid: np.ndarray, bandwidth: float) -> tuple[np.ndarray, np.ndarray]:
        """Grid × genes: the fitted values, and standard errors that let the noise change with time."""
        at_bins = self._weights(self.time, self._widths(self.time, bandwidth), degree=1)
        fitted = at_bins @ self.sums
        leverage = at_bins.diagonal().clip(max=0.9)[:, None]
        residuals = (self.squares - 2 * fitted * self.sums + self.sizes[:, None] * fitted**2).clip(0)
        widths = self._widths(grid, bandwidth)
        line, parabola = (self._weights(grid, widths, degree) for degree in (1, 2))
        # Across a gap, a local line is biased where the curve bends. The error includes the bias from widening.
        bias = (1 - (bandwidth / widths) ** 2) * ((line - parabola) @ self.sums)
        return line @ self.sums, np.sqrt(line**2 @ (residuals / (1 - leverage) ** 2) + bias**2)

    def _widths(self, at: np.ndarray, bandwidth: float) -> np.ndarray:
        """Points × 1: the bandwidth or, where cells are scarce, the root mean square distance of the nearest ones."""
        distance = np.abs(self.time - at[:, None])
        nearest = distance.argsort(1)
        taken = np.diff(self.sizes[nearest].cumsum(1).clip(max=_NEAREST), axis=1, prepend=0)
        spread = np.sqrt(np.average(np.take_along_axis(distance, nearest, 1) ** 2, axis=1, weights=taken))
        return np.maximum(bandwidth, spread)[:, None]

    def _weights(self, at: np.ndarray, widths: np.ndarray, degree: int) -> np.ndarray:
        """Points × bins: what each cell of a bin adds to the local polynomial's value at a point."""
        offset = (self.time - at[:, None]) / widths
        kernel = np.exp(-(offset**2) / 2)
        kernel /= (kernel @ self.sizes)[:, None]
        exponents = np.arange(degree + 1)
        powers = offset[:, None] ** exponents[:, None]
        moments = (powers * (kernel * self.sizes)[:, None]) @ powers.transpose(0, 2, 1)
        return kernel * (np.linalg.inv(moments + np.diag(_RIDGE * (exponents > 0)))[:, :1] @ powers)[:, 0]
