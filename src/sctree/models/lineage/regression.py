"""Regression of genes on pseudotime, and comparison of groups, from sums that one pass over the cells collects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from scipy.interpolate import CubicSpline

from sctree.models.lineage.forks import Segment, children_of

FEWEST_CELLS = 10
N_KNOTS = 5
_CELLS_PER_KNOT = 10
TAIL = 0.01  # the curve is flat beyond this share of the cells at either end, so that outliers do not bend it


@dataclass(frozen=True)
class Spline:
    """A natural cubic spline whose coefficients are its values at the knots. Without knots, a constant."""

    knots: Any = ()

    @classmethod
    def over(cls, time: np.ndarray, n_knots: int = N_KNOTS) -> Self:
        """Knots with equally many cells between them; fewer if there are few cells."""
        n_knots = min(n_knots, max(2, len(time) // _CELLS_PER_KNOT))
        return cls(np.unique(np.quantile(time, np.linspace(TAIL, 1 - TAIL, n_knots)).round(6)))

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
