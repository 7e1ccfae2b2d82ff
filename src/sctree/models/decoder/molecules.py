"""Recovers the counts behind log-normalised values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sctree._input.blocks import dense, row_blocks
from sctree._input.expression import Expression, gene_matrix

if TYPE_CHECKING:
    from anndata import AnnData


COUNTS_LAYER = "counts"
_CELLS_FOR_CHECK = 500
_LARGEST_CHECKED_COUNT = 100  # above it, logs in float32 may no longer tell whole numbers from others


@dataclass(frozen=True)
class Molecules:
    """What one molecule was normalised to in each cell, before the log."""

    unit: np.ndarray
    whole: bool  # whether the values are whole multiples of it
    from_counts: bool  # whether counts confirm it


def read_counts(adata: AnnData, expression: Expression, columns: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """The counts of some genes and cells: the matrix itself if it holds counts, else ``layers["counts"]``."""
    matrix = expression.matrix
    if expression.scale != "counts":
        if COUNTS_LAYER not in adata.layers:
            return None
        matrix = gene_matrix(adata, layer=COUNTS_LAYER)
        if len(matrix.genes) != len(expression.matrix.genes):  # .raw can have more genes than the layers
            return None
    return np.concatenate([dense(block[:, columns]) for _, block in row_blocks(matrix.values, rows)])


def find_molecules(values: np.ndarray, log_base: float, counts: np.ndarray | None) -> Molecules:
    """From log-normalised `values` and the `counts` that explain them; without those, from each cell's least value."""
    linear = np.expm1(values * np.float32(math.log(log_base)))
    probes = slice(None, None, len(values) // _CELLS_FOR_CHECK + 1)
    unit = _fill_with_median(linear.min(1, where=linear > 0, initial=np.inf))
    from_counts = False
    if counts is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = _fill_with_median(linear.sum(1) / counts.sum(1))
        from_counts = np.allclose(linear[probes], ratio[probes, None] * counts[probes], rtol=1e-2)
        unit = ratio if from_counts else unit
    multiples = (linear[probes] / unit[probes, None]).clip(max=_LARGEST_CHECKED_COUNT)
    is_whole = np.abs(multiples - multiples.round()).max(1) < 0.02
    return Molecules(unit, bool(is_whole.mean() > 0.95), from_counts)


def _fill_with_median(unit: np.ndarray) -> np.ndarray:
    """Cells that have none of the genes get the others' median."""
    known = np.isfinite(unit) & (unit > 0)
    return np.where(known, unit, np.median(unit[known]) if known.any() else 1).astype(np.float32)
