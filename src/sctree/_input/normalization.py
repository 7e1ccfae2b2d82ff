"""Tells from values how they were normalised: the base of their logs, no logs at all, or scaling without centring."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sctree._input.blocks import Block, dense, row_blocks, row_sums, scale_rows, spread_rows, stored_values

ROUNDING = 1e-3  # totals, or deviations, this close are the same
LARGEST_TOTAL = 1e7  # ten times counts per million
LINEAR = 1.0  # stands for the base of values that were never logged
_BASES = (math.e, 2.0, 10.0)
_FEWEST_CELLS = 5  # with fewer, equal totals may be chance
_FEWEST_GENES = 5  # likewise, for deviations of 1
_CELLS_FOR_STEPS = 50
_STEPS = 4
_SKEWNESS_OF_COUNTS = 2.0  # the least, among non-zero values
_LOG2_RANGE_OF_TOTALS = 6.0
_RANGE_OF_EQUAL_TOTALS = 0.05  # over their median, once logs are undone
_GENES_AT_FIRST_STEP = 3  # at least, in a cell whose least value is to stand for one molecule
_STEP_ERROR = 0.02  # in molecules, under the right base
_NEAR_WHOLE = 0.15  # so 30% of logs are near a whole number by chance
_SHARE_NEAR_WHOLE = 0.6  # at least, of counts after a small correction
_LEAST_SCALED_VARIANCE = 0.25  # as a mean over the genes; scaling gives 1
_SHARE_UNCLIPPED = 0.2  # at least, of scaled genes


@dataclass(frozen=True)
class Normalization:
    """Undoes any logs, brings each cell to one total, and takes logs."""

    total: float
    source_base: float = LINEAR
    target_base: float = math.e
    shared: np.ndarray | None = None  # the columns that count towards the total, unless all do

    def apply(self, block: Block, rows: np.ndarray) -> Block:
        """The block of these `rows` after the normalisation, on the host. The block itself may be changed."""
        block = block if self.source_base == LINEAR else unlog(block, self.source_base)
        totals = row_sums(block if self.shared is None else block[:, self.shared])
        if not totals.all():
            raise FaultyCellsError(rows[totals == 0])
        scale_rows(block, self.total / totals)
        values = stored_values(block)
        np.log1p(values, out=values)
        values /= np.float32(np.log(self.target_base))
        return block


class FaultyCellsError(ValueError):
    """Some cells cannot be read. Its one argument is their rows; `Expression.naming_faults` words the message."""


def unlog(block: Block, base: float) -> Block:
    """``base ** block - 1``, in float64."""
    linear = block.astype(np.float64)
    if base != LINEAR:
        values = stored_values(linear)
        values *= np.log(base)
        np.expm1(values, out=values)
    return linear


def base_by_totals(block: Block) -> float:
    """The base under which all cells have the same total, or NaN."""
    for base in _BASES if block.shape[0] >= _FEWEST_CELLS else ():
        with np.errstate(over="ignore", invalid="ignore"):
            totals = row_sums(unlog(block, base))
            if np.ptp(totals) < _RANGE_OF_EQUAL_TOTALS * np.median(totals):
                return base
    return np.nan


def base_by_steps(block: Block) -> float:
    """The base under which a cell's least values stand for 1, 2, 3... molecules; `LINEAR` without logs; or NaN.

    Unlike totals, these steps outlast the removal of genes.
    """
    steps = []
    for cell in dense(block[spread_rows(block.shape[0], _CELLS_FOR_STEPS)]):
        values, repeats = np.unique(cell[cell > 0], return_counts=True)
        if len(values) >= _STEPS and repeats[0] >= _GENES_AT_FIRST_STEP:
            steps.append(values[:_STEPS])
    if len(steps) < min(block.shape[0], _CELLS_FOR_STEPS) / 2:
        return np.nan
    least = np.array(steps)  # cells × steps
    errors = {}
    for base in (*_BASES, LINEAR):
        with np.errstate(over="ignore", invalid="ignore"):
            linear = unlog(least, base)
            molecules = linear[:, 1:] / linear[:, :1]
            error = np.abs(molecules - np.maximum(molecules.round(), np.arange(2, _STEPS + 1))).mean(1)
        errors[base] = np.median(np.nan_to_num(error, nan=1))
    best, second = sorted(errors, key=errors.__getitem__)[:2]
    # Rounded values also come in even steps, but in the same ones in every cell.
    may_be_rounding = best == LINEAR and len(np.unique(least[:, 0])) < max(len(least) / 2, _FEWEST_CELLS)
    is_clear = errors[best] < _STEP_ERROR and errors[second] > 2 * errors[best] + ROUNDING
    return best if is_clear and not may_be_rounding else np.nan


def are_fractional_counts(block: Block) -> bool:
    """Whether values that are not whole numbers are counts all the same, as after the removal of ambient RNA."""
    from scipy.stats import skew

    values = stored_values(block)
    values = values[values > 0]
    if not len(values) or not np.ptp(values) or skew(values) < _SKEWNESS_OF_COUNTS or base_by_totals(block) > LINEAR:
        return False
    # Read as logs, the cells' highest counts would stand for totals that no normalisation leaves.
    highest = dense(block.max(axis=1)).ravel()
    low, high = np.percentile(highest, [10, 90])
    if high - low > _LOG2_RANGE_OF_TOTALS or high > np.log2(LARGEST_TOTAL):
        return True
    # Shallow counts have no high values, but a small correction leaves them near whole numbers.
    several = np.unique(values[values > 1.5])
    is_near_whole = np.abs(several - several.round()) < _NEAR_WHOLE
    return len(several) >= _CELLS_FOR_STEPS and bool(is_near_whole.mean() > _SHARE_NEAR_WHOLE)


def has_equal_totals(totals: np.ndarray) -> bool:
    """Whether these are the totals of cells that were normalised to one."""
    return len(totals) >= _FEWEST_CELLS and bool(np.ptp(totals) <= ROUNDING * np.median(totals))


def scaling_constants(var: pd.DataFrame) -> tuple[np.ndarray, np.ndarray] | None:
    """The means and standard deviations that `sc.pp.scale` left in ``var``."""
    if not all(column in var.columns and pd.api.types.is_float_dtype(var[column]) for column in ("mean", "std")):
        return None
    mean = var["mean"].to_numpy(np.float64, na_value=0)
    std = var["std"].to_numpy(np.float64, na_value=1)
    return mean, np.where(std > 0, std, 1)


def is_scaled_without_centring(values: Any, var: pd.DataFrame, sample: Block) -> bool:
    """Whether each gene of these values, none of which is negative, was divided by its standard deviation."""
    constants = scaling_constants(var)
    if constants is None and dense(sample[:_CELLS_FOR_STEPS]).var(0).mean() < _LEAST_SCALED_VARIANCE:
        return False  # which spares most logs the pass below
    n_cells = values.shape[0]
    sums = np.zeros((2, values.shape[1]))
    for _, block in row_blocks(values):
        sums += row_sums(block.T), row_sums((block * block).T)
    mean, square = sums / n_cells
    seen = mean > 0
    deviation = np.sqrt(np.maximum(square - mean**2, 0) * n_cells / max(n_cells - 1, 1))[seen]
    # Clipping lowers the deviation of rare genes, which may be most.
    if (np.abs(deviation - 1) < ROUNDING).sum() >= max(_SHARE_UNCLIPPED * seen.sum(), _FEWEST_GENES):
        return True
    if constants is None or not (seen := seen & (constants[0] > 0)).any():
        return False
    # A subset of the cells has other deviations, but its means are still about mean / std.
    expected = -np.median(np.log(constants[1][seen]))
    observed = np.median(np.log(mean[seen] / constants[0][seen]))
    return bool(abs(observed - expected) < min(abs(observed) / 2, 1))
