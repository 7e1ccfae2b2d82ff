"""Undoes the scaling of genes, or finds the constants that it used."""

from dataclasses import replace
from functools import partial

import numpy as np

from sctree._input.blocks import Block, Derived, dense, row_blocks, spread_rows, stored_values
from sctree._input.expression import Expression, InputMismatchError, detect_scale
from sctree._input.normalization import scaling_constants
from sctree._input.survey import CELLS_FOR_CHECK, CELLS_FOR_MEANS

_TOLERANCE = 0.01
_SHARE_AT_FLOOR = 0.3  # at least; a gene that every cell of a sample expresses shows no floor
_CENTRED_Z = 0.35  # half the median of |N(0, 1)|


def unscaled(scaled: Expression) -> Expression | None:
    """The values before `sc.pp.scale`, if the constants in ``var`` lead back to some that are never negative."""
    constants = own_constants(scaled)
    if constants is None:
        return None
    matrix = scaled.matrix
    values = Derived(matrix.values, partial(unscale, *constants), matrix.values.shape)
    rows = spread_rows(len(matrix.cells), CELLS_FOR_MEANS)
    try:
        expression = detect_scale(replace(matrix, values=values), rows=rows)
    except InputMismatchError:  # a cell has none of these genes
        return None
    return None if expression.scale == "scaled" else expression


def own_constants(scaled: Expression) -> tuple[np.ndarray, np.ndarray] | None:
    """The shift and spread of each gene according to ``var``. The shift is 0 if the values were not centred."""
    constants = scaling_constants(scaled.matrix.var)
    if constants is None:
        return None
    mean, std = constants
    _, sample = next(row_blocks(scaled.matrix.values, spread_rows(len(scaled.matrix.cells), CELLS_FOR_CHECK)))
    is_centred = stored_values(sample).min(initial=0) < 0
    return mean if is_centred else np.zeros_like(mean), std


def unscale(shift: np.ndarray, spread: np.ndarray, block: Block) -> np.ndarray:
    """``block * spread + shift``, with zeros that are zeros again."""
    values = dense(block) * spread + shift
    values[np.abs(values) < _TOLERANCE * np.minimum(spread, 0.1)] = 0
    return values.astype(np.float32)


def fitted_constants(scaled: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shift and spread of each gene, by regression of its `logs` on its `scaled` values where those are unclipped.

    A rare gene that is only ever 0 or clipped leaves no line, and gets an estimate under which it still is.
    """
    low, high = clip_range(scaled)
    weight = (scaled > low) & (scaled < high)  # cells × genes
    count = np.maximum(weight.sum(0), 1)
    scaled_mean = (scaled * weight).sum(0, dtype=np.float64) / count
    logs_mean = (logs * weight).sum(0, dtype=np.float64) / count
    centred = (scaled - scaled_mean) * weight
    square = np.square(centred).sum(0)
    has_line = square > 1e-6
    slope = (centred * logs).sum(0) / np.where(has_line, square, 1)
    # Zeros lie at -mean / std, which for a gene at level L in a few cells is about -std / L.
    level = logs.sum(dtype=np.float64) / max(np.count_nonzero(logs), 1)
    least_clipped = logs.min(0, where=scaled >= high, initial=np.inf)
    guess = np.minimum(level * np.abs(scaled_mean), least_clipped / np.minimum(high - scaled_mean, 1e9))
    spread = np.where(has_line & (slope > 0), slope, np.where(guess > 0, guess, 1))
    return logs_mean - spread * scaled_mean, spread


def clip_range(scaled: np.ndarray) -> np.ndarray:
    """The range that scaling clipped to, which shows as a round extreme. Seurat and old scanpy leave the bottom."""
    low = scaled.min()
    high = scaled.max()
    round_extremes = [extreme for extreme in (high, -low) if extreme >= max(high, 2) and extreme == extreme.round(1)]
    limit = round_extremes[0] if round_extremes else np.inf
    return np.array([-limit if low >= -limit else -np.inf, limit])


def has_same_floor(scaled: np.ndarray, floor: np.ndarray) -> bool:
    """Whether most genes' least values are at `floor`, which is where a scaling has put each gene's zeros."""
    return bool(np.isclose(scaled.min(0), floor, rtol=1e-3, atol=1e-6).mean() > _SHARE_AT_FLOOR)


def is_centred(scaled: np.ndarray) -> bool:
    """Whether genes' means are closer to 0 than those of cells drawn from a larger centred set would be."""
    deviation = scaled.std(0)
    varies = deviation > 0
    if not varies.any():
        return False
    z = np.abs(scaled.mean(0))[varies] / deviation[varies] * np.sqrt(len(scaled))
    return bool(np.median(z) < _CENTRED_Z)
