"""Sums the counts of each sample's cells in each node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sctree._input.blocks import row_blocks
from sctree._stats import add_by_group


def sum_counts(matrix: Any, cells: Sequence[np.ndarray], sample: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Summed counts over all genes, with a row for each true entry of `kept` (groups × samples), in that order."""
    row_of = np.where(kept, kept.cumsum().reshape(kept.shape) - 1, -1)
    pairs = np.hstack([[members, row_of[group, sample[members]]] for group, members in enumerate(cells)])
    cell, row = pairs[:, np.argsort(pairs[0], kind="stable")]
    totals = np.zeros((kept.sum(), matrix.shape[1]))
    for part, block in row_blocks(matrix, np.unique(cell)):
        own = slice(*np.searchsorted(cell, [part[0], part[-1] + 1]))
        add_by_group(totals, row[own], block[np.searchsorted(part, cell[own])])
    return totals.astype(np.int64)
