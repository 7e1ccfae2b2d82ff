"""The samples of a study, and the linear model of a condition: one group against the reference, or a slope."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, stats

_LEVEL = 0.05  # the share of 95% intervals that miss the true effect
_TOLERANCE = 1e-8  # of a unit vector's length: shorter residuals are rounding


@dataclass(frozen=True)
class Contrast:
    """The model ``value ~ covariates + x`` on some samples."""

    rows: np.ndarray  # in the design
    x: np.ndarray  # 0 in the reference and 1 in the other condition, or any numbers for a slope
    all_covariates: np.ndarray
    weights: np.ndarray  # their mean is 1
    name: str = "the condition"

    def weighted(self, n_cells: np.ndarray, half_weight_cells: int) -> Self:
        """With weights that are nearly equal for samples of far more than `half_weight_cells`, and else small."""
        weights = n_cells / (n_cells + half_weight_cells)
        return replace(self, weights=weights / weights.mean())

    @cached_property
    def sides(self) -> np.ndarray:
        """Samples × 2: marks the reference and the other condition or, for a slope, the two sides of the mean."""
        return np.equal.outer(self.x * len(self.x) > self.x.sum(), [False, True])

    @cached_property
    def covariates(self) -> np.ndarray:
        """Samples × columns: the covariates, less those that the others imply on these samples."""
        lengths = np.linalg.norm(self.all_covariates, axis=0)
        unit = self.all_covariates / np.where(lengths > 0, lengths, 1)
        _, triangle, order = linalg.qr(unit, mode="economic", pivoting=True)
        rank = np.count_nonzero(np.abs(np.diag(triangle)) > _TOLERANCE)
        return self.all_covariates[:, np.sort(order[:rank])]

    @property
    def degrees_of_freedom(self) -> int:
        """The residual degrees of freedom."""
        return len(self.rows) - self.covariates.shape[1] - 1

    @property
    def is_confounded(self) -> bool:
        """Whether the covariates alone determine the condition."""
        return bool(np.linalg.norm(self.residuals(self.x / np.ptp(self.x))) < _TOLERANCE)

    @property
    def n_smaller(self) -> int:
        """The number of samples on the smaller side."""
        return int(self.sides.sum(0).min())

    @property
    def is_estimable(self) -> bool:
        """Whether there are replicates on both sides, and an effect apart from that of the covariates."""
        return self.n_smaller >= 2 and self.degrees_of_freedom >= 1 and not self.is_confounded

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Rows of `values` (… × samples), times √weights, without their projection on the covariates."""
        root = np.sqrt(self.weights)
        basis = np.linalg.qr(self.covariates * root[:, None])[0]
        scaled = values * root
        return scaled - (scaled @ basis) @ basis.T

    def estimate(self, values: np.ndarray, counting: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficient of `x` by weighted least squares, and its standard error, for each row of `values`.

        A value's variance is its own `counting` variance, from its number of cells, plus one that all samples share.
        """
        x = self.residuals(self.x)
        y = self.residuals(values)
        effect = y @ x / (x @ x)
        observed = np.square(y - np.multiply.outer(effect, x)).sum(-1) / self.degrees_of_freedom
        shared = np.maximum(observed - counting @ self.weights / len(x), 0)
        variances = self.weights * (counting + shared[..., None])
        return effect, np.maximum(np.sqrt(variances @ x**2) / (x @ x), np.finfo(float).eps)

    def pvalue(self, effect: Any, error: Any) -> Any:
        """That of the two-sided t-test."""
        return 2 * stats.t.sf(np.abs(effect) / error, self.degrees_of_freedom)

    def interval(self, effect: Any, error: Any, pvalue: Any) -> dict[str, Any]:
        """The effect with its 95% t interval. Where that and `pvalue` disagree about 0, the latter sets the width."""
        implied = np.abs(effect) / np.maximum(stats.t.isf(pvalue / 2, self.degrees_of_freedom), _TOLERANCE)
        agrees = (self.pvalue(effect, error) < _LEVEL) == (pvalue < _LEVEL)
        margin = stats.t.isf(_LEVEL / 2, self.degrees_of_freedom) * np.where(agrees, error, implied)
        return {"effect": effect, "ci_low": effect - margin, "ci_high": effect + margin, "pvalue": pvalue}

    @cached_property
    def strata(self) -> list[np.ndarray]:
        """The groups of samples that agree in all categorical covariates, such as the two of a pair."""
        is_indicator = [len(np.unique(column)) <= 2 for column in self.all_covariates.T]
        stratum = np.unique(self.all_covariates[:, is_indicator], axis=0, return_inverse=True)[1].ravel()
        return [np.flatnonzero(stratum == number) for number in range(stratum.max() + 1)]


@dataclass(frozen=True)
class Design:
    """A row for each sample."""

    samples: np.ndarray  # their names
    conditions: np.ndarray  # the names, with the reference first or, for a slope, in rising order
    condition: np.ndarray  # each sample's position in `conditions`
    covariates: np.ndarray  # samples × columns, with an intercept
    values: np.ndarray | None = None  # for a slope, the number that each condition stands for
    variable: str = ""  # what those numbers measure

    @property
    def tested(self) -> list[str]:
        """The name of each contrast. They are numbered from 1."""
        return list(self.conditions[1:]) if self.values is None else [self.variable]

    @property
    def against(self) -> str:
        """What an effect is relative to."""
        return f"vs {self.conditions[0]}" if self.values is None else "per unit"

    def contrast(self, number: int, usable: np.ndarray | bool = True) -> Contrast:
        """One of the `tested`, on those of its samples that are `usable`."""
        rows = np.flatnonzero((np.isin(self.condition, [0, number]) | (self.values is not None)) & usable)
        x = self.condition[rows] == number if self.values is None else self.values[self.condition[rows]]
        name = f"{self.tested[number - 1]!r} {self.against}"
        return Contrast(rows, x.astype(float), self.covariates[rows], np.ones(len(rows)), name)
