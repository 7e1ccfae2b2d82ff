"""Regression of genes on pseudotime, and comparison of groups, from sums that one pass over the cells collects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from scipy.interpolate import CubicSpline

from sctree._stats import add_by_group
from sctree.models.lineage.forks import Segment, children_of
from sctree.models.lineage.options import GeneOptions

FEWEST_CELLS = 10
_N_BINS = 400
_RIDGE = 1e-3
_MAX_LEVERAGE = 0.9  # of a cell on its own fitted value; its residual is divided by the rest


@dataclass(frozen=True)
class Spline:
    """A natural cubic spline whose coefficients are its values at the knots. Without knots, a constant."""

    knots: Any = ()

    @classmethod
    def over(cls, time: np.ndarray, options: GeneOptions) -> Self:
        """Knots with equally many cells between them; fewer if there are few cells."""
        n_knots = min(options.n_knots, max(2, len(time) // options.cells_per_knot))
        return cls(np.unique(np.quantile(time, np.linspace(options.tail, 1 - options.tail, n_knots)).round(6)))

    def __call__(self, time: np.ndarray) -> np.ndarray:
        """Times × knots: the basis."""
        if len(self.knots) < 2:
            return np.ones((len(time), 1))
        return CubicSpline(self.knots, np.eye(len(self.knots)), bc_type="natural")(time.clip(*self.knots[[0, -1]]))


@dataclass
class Sums:
    """The sufficient statistics of least squares for a group of cells and a design whose rows sum to 1."""

    gram: np.ndarray
    moments: np.ndarray  # columns of the design × genes
    squares: np.ndarray
    expressing: np.ndarray

    def __add__(self, other: Self) -> Self:
        return type(self)(*(own + getattr(other, name) for name, own in vars(self).items()))

    @property
    def n_cells(self) -> int:
        """The size of the group."""
        return round(self.gram.sum())

    @property
    def mean(self) -> np.ndarray:
        """Each gene's mean."""
        return self.moments.sum(0) / self.n_cells

    @property
    def scatter(self) -> np.ndarray:
        """Each gene's sum of squared deviations from its mean; 0 where that is only rounding."""
        scatter = self.squares - self.n_cells * self.mean**2
        return np.where(scatter > 1e-10 * self.squares, scatter, 0)


def collect(
    blocks: Iterable[tuple[np.ndarray, Any]], time: np.ndarray, groups: Sequence[tuple[np.ndarray, Spline]]
) -> list[Sums]:
    """The sums of each group, given as a mask of cells and a spline, from blocks of rows that may be sparse."""
    totals: dict[int, Sums] = {}
    for rows, block in blocks:
        for number, (members, spline) in enumerate(groups):
            own = np.flatnonzero(members[rows])
            if len(own) or number not in totals:
                values = block[own].astype(np.float64)
                values = sparse.csr_array(values) if sparse.issparse(values) else values
                design = spline(time[rows[own]])
                sums = Sums(design.T @ design, (values.T @ design).T, (values**2).sum(0), (values != 0).sum(0))
                totals[number] = totals[number] + sums if number in totals else sums
    return list(totals.values())


def along(sums: Sums) -> dict[str, np.ndarray]:
    """Each gene's curve against a constant: Cohen's f, the change from first to last knot, and the F-test."""
    coefficients = np.linalg.pinv(sums.gram, hermitian=True) @ sums.moments
    n_free = int(np.linalg.matrix_rank(sums.gram, hermitian=True)) - 1
    scatter = sums.scatter
    explained = ((coefficients * sums.moments).sum(0) - sums.n_cells * sums.mean**2).clip(0, scatter)
    ratio = explained / np.maximum(scatter - explained, 1e-12 * scatter + 1e-300)
    n_left = sums.n_cells - n_free - 1
    return {
        "effect": np.sqrt(ratio),
        "change": coefficients[-1] - coefficients[0],
        "pval": _if_testable(special.fdtrc(n_free, n_left, ratio * n_left / max(n_free, 1)), sums),
    }


def between(side: Sums, rest: Sums) -> dict[str, np.ndarray]:
    """One group against another: Cohen's d, the difference of the means, and a t-test."""
    sizes = np.array([[side.n_cells], [rest.n_cells]])
    variances = np.array([side.scatter, rest.scatter]) / (sizes - 1)
    change = side.mean - rest.mean
    floor = 1e-12 * (side + rest).scatter / sizes.sum() + 1e-300
    # Welch's error alone is far too small for a gene that a small group happens not to express.
    pooled = (side.scatter + rest.scatter) / (sizes.sum() - 2) * (1 / sizes).sum()
    error = np.sqrt(np.maximum((variances / sizes).sum(0), pooled) + floor)
    change = np.where((side + rest).scatter > 0, change, 0)
    return {
        "effect": change / np.sqrt(variances.mean(0) + floor),
        "change": change,
        "pval": _if_testable(2 * special.stdtr(sizes.min() - 1, -np.abs(change) / error), side + rest),
    }


def at_forks(segments: list[Segment], sums: list[Sums]) -> tuple[dict[int, dict[str, np.ndarray]], set[int]]:
    """By segment, all cells from it onwards against the other sides of its fork; and the lineages with too few."""
    beyond = list(sums)
    for number, segment in reversed(list(enumerate(segments))):
        if segment.parent >= 0:
            beyond[segment.parent] += beyond[number]
    tests = {}
    too_small: set[int] = set()
    for parent in range(len(segments)):
        children = children_of(segments, parent)
        for child in children if len(children) > 1 else ():
            first, *others = (beyond[other] for other in children if other != child)
            rest = sum(others, first)
            if beyond[child].n_cells < FEWEST_CELLS:
                too_small.update(segments[child].lineages)
            elif rest.n_cells >= FEWEST_CELLS:
                tests[child] = between(beyond[child], rest)
    return tests, too_small


def _if_testable(pvals: np.ndarray, sums: Sums) -> np.ndarray:
    """NaN for genes that are constant, or seen in so few cells that the test's assumptions fail."""
    return np.where((sums.expressing >= FEWEST_CELLS) & (sums.scatter > 0), pvals, np.nan)


def committed_cells(time: np.ndarray, fates: np.ndarray, options: GeneOptions) -> np.ndarray:
    """For each cell, the lineage that it represents, or -1. Only the latest and most committed cells do.

    Their fate outweighs all others, and their fate × pseudotime is `min_progress` of the highest after `n_outliers`.
    """
    lineage = np.where(np.isfinite(time) & (fates.max(1) > 1 / 2), fates.argmax(1), -1)
    for number in np.unique(lineage[lineage >= 0]):
        own = lineage == number
        progress = fates[:, number] * time  # a common fate is already the most probable one before the fork
        lineage[own & (progress < options.min_progress * np.sort(progress[own])[-options.n_outliers - 1 :][0])] = -1
    return lineage


def against_each_other(groups: list[Sums], number: int) -> dict[str, np.ndarray]:
    """For each gene, Cohen's d of one group against the other group from which that gene distinguishes it least.

    A test against all others pooled would also reward a gene that only the largest of them lacks.
    """
    means = np.array([group.mean for group in groups])  # groups × genes
    variances = np.array([group.scatter / (group.n_cells - 1) for group in groups])
    # A gene that two small groups barely express must not rank first by its tiny variance.
    varies = variances.any(0)
    floor = np.median(variances.mean(0)[varies]) if varies.any() else 1.0
    mean = means[number]
    effects = (mean - means) / np.sqrt((variances[number] + variances) / 2 + floor)
    effects[number] = np.inf
    rival = effects.argmin(0)
    return {"effect": effects.min(0), "change": mean - means[rival, np.arange(len(mean))], "mean": mean, "rival": rival}


class Smoother:
    """The curves of some genes over the cells marked in `members`. `add` their values, then ask for `curves`."""

    def __init__(self, time: np.ndarray, members: np.ndarray, n_genes: int, options: GeneOptions) -> None:
        self.options = options
        self.span = np.quantile(time[members], [options.tail, 1 - options.tail])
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

    def curves(self, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Grid × genes: the fitted values, and standard errors that let the noise change with time."""
        at_bins = self._weights(self.time, self._widths(self.time), degree=1)
        fitted = at_bins @ self.sums
        leverage = at_bins.diagonal().clip(max=_MAX_LEVERAGE)[:, None]
        residuals = (self.squares - 2 * fitted * self.sums + self.sizes[:, None] * fitted**2).clip(0)
        widths = self._widths(grid)
        line, parabola = (self._weights(grid, widths, degree) for degree in (1, 2))
        # Across a gap, a local line is biased where the curve bends. The error includes the bias from widening.
        bias = (1 - (self.options.bandwidth / widths) ** 2) * ((line - parabola) @ self.sums)
        return line @ self.sums, np.sqrt(line**2 @ (residuals / (1 - leverage) ** 2) + bias**2)

    def _widths(self, at: np.ndarray) -> np.ndarray:
        """Points × 1: the bandwidth or, where cells are scarce, the root mean square distance of the nearest ones."""
        distance = np.abs(self.time - at[:, None])
        nearest = distance.argsort(1)
        taken = np.diff(self.sizes[nearest].cumsum(1).clip(max=self.options.n_nearest), axis=1, prepend=0)
        spread = np.sqrt(np.average(np.take_along_axis(distance, nearest, 1) ** 2, axis=1, weights=taken))
        return np.maximum(self.options.bandwidth, spread)[:, None]

    def _weights(self, at: np.ndarray, widths: np.ndarray, degree: int) -> np.ndarray:
        """Points × bins: what each cell of a bin adds to the local polynomial's value at a point."""
        offset = (self.time - at[:, None]) / widths
        kernel = np.exp(-(offset**2) / 2)
        kernel /= (kernel @ self.sizes)[:, None]
        exponents = np.arange(degree + 1)
        powers = offset[:, None] ** exponents[:, None]
        moments = (powers * (kernel * self.sizes)[:, None]) @ powers.transpose(0, 2, 1)
        return kernel * (np.linalg.inv(moments + np.diag(_RIDGE * (exponents > 0)))[:, :1] @ powers)[:, 0]
