"""The one pass that checks a gene matrix, sums its cells and keeps the rows that later steps will sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sctree._input.blocks import Block, is_in_memory, map_blocks, row_sums, spread_rows, stored_values
from sctree._input.cache import RowCache
from sctree._train.runtime import Runtime

# Each sample is the `spread_rows` of one of these sizes.
CELLS_FOR_CHECK = 500
CELLS_FOR_MEANS = 2000
CELLS_FOR_VARIANCE = 20_000
CELLS_FOR_PCA = 50_000


@dataclass(frozen=True)
class Survey:
    """What the values of a matrix, or of some of its rows, are like."""

    lowest: float
    highest: float
    whole_numbers: bool
    totals: np.ndarray  # of each row; not finite if one of its values is not


def sampled_rows(n_cells: int, largest: int = CELLS_FOR_PCA) -> np.ndarray:
    """The rows of all samples up to the `largest`."""
    sizes = (CELLS_FOR_CHECK, CELLS_FOR_MEANS, CELLS_FOR_VARIANCE, CELLS_FOR_PCA)
    return np.unique(np.concatenate([spread_rows(n_cells, size) for size in sizes if size <= largest]))


def survey(values: Any, rows: np.ndarray | None, runtime: Runtime, largest_kept: int) -> tuple[Survey, Any]:
    """The survey of all `values` or of some `rows`, and the matrix, which now caches those or a sample if on disk."""
    is_kept = np.zeros(values.shape[0], dtype=bool)
    is_kept[sampled_rows(len(is_kept), largest_kept) if rows is None else rows] = not is_in_memory(values)
    cache = RowCache(values)
    kept_among_rows = is_kept if rows is None else is_kept[rows]
    parts = []
    blocks = map_blocks(_summarize, values, rows, kept_among_rows, label="Checking", runtime=runtime, on_workers=True)
    for own, (part, kept) in blocks:
        parts.append(part)
        if kept is not None:
            cache.add(own[is_kept[own]], kept)
    found = Survey(
        lowest=min(part.lowest for part in parts),
        highest=max(part.highest for part in parts),
        whole_numbers=all(part.whole_numbers for part in parts),
        totals=np.concatenate([part.totals for part in parts]),
    )
    return found, cache if is_kept.any() else values


def _summarize(rows: np.ndarray, block: Block, is_kept: np.ndarray) -> tuple[Survey, sparse.csr_array | None]:
    values = stored_values(block)
    kept = sparse.csr_array(block[np.flatnonzero(is_kept)]) if is_kept.any() else None
    with np.errstate(invalid="ignore"):  # NaN and inf show in the totals
        whole = bool((values == np.rint(values)).all())
        return Survey(values.min(initial=0), values.max(initial=0), whole, row_sums(block)), kept
