"""Reads any matrix that an AnnData can hold, in memory, backed or lazy, in row blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

Block = Any  # a float32 ndarray or csr_array that the caller may change
_VALUES_PER_BLOCK = 2**22


@dataclass(frozen=True)
class Derived:
    """A matrix that is computed from another as `row_blocks` reads it."""

    source: Any
    change: Callable[[Block], Block]
    shape: tuple[int, int]


def columns_of(matrix: Any, columns: np.ndarray) -> Derived:
    """Some columns of any matrix, without a copy."""
    return Derived(matrix, partial(_take_columns, columns), (matrix.shape[0], len(columns)))


def _take_columns(columns: np.ndarray, block: Block) -> Block:
    return block[:, columns] if sparse.issparse(block) else block.take(columns, axis=1)


def row_blocks(matrix: Any, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Block]]:
    """Row numbers and a private copy of those rows, for all rows or for the sorted `rows`."""
    if isinstance(matrix, Derived):
        for part, block in row_blocks(matrix.source, rows):
            yield part, matrix.change(block)
        return
    n_rows, n_columns = matrix.shape
    step = max(1, _VALUES_PER_BLOCK // max(n_columns, 1))
    if sparse.issparse(matrix) and matrix.format != "csr":
        matrix = sparse.csr_array(matrix)  # each row slice of a CSC matrix would cost a full pass
    wanted = np.arange(n_rows) if rows is None else rows
    if sparse.issparse(matrix) or isinstance(matrix, np.ndarray):
        for start in range(0, len(wanted), step):
            part = wanted[start : start + step]
            yield part, _as_block(matrix[start : start + step] if rows is None else matrix[part])
        return
    # On disk, one contiguous read is far quicker than many scattered ones.
    for part in np.split(wanted, np.flatnonzero(np.diff(wanted // step)) + 1):
        if len(part):
            block = _as_block(matrix[int(part[0]) : int(part[-1]) + 1])
            yield part, block if len(part) == block.shape[0] else block[part - part[0]]


def regrouped(blocks: Iterable[Block]) -> list[Block]:
    """The same rows in blocks of the usual size; a sample that is read from disk comes a few rows at a time."""
    groups: list[list[Block]] = []
    n_rows = 0
    for block in blocks:
        n_rows += block.shape[0]
        if not groups or n_rows * block.shape[1] > _VALUES_PER_BLOCK:
            groups.append([])
            n_rows = block.shape[0]
        groups[-1].append(block)
    return [_stacked(group) for group in groups]


def _stacked(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def _as_block(values: Any) -> Block:
    if hasattr(values, "compute"):
        values = values.compute()
    with np.errstate(over="ignore"):  # too large for float32 becomes inf, which the checks report
        if not sparse.issparse(values):
            return np.array(values, dtype=np.float32, order="C")
        block = sparse.csr_array(values, dtype=np.float32, copy=True)
    block.sum_duplicates()
    return block


def stored_values(block: Block) -> np.ndarray:
    """The block's values without its implicit zeros; changing them changes the block."""
    return block.data if sparse.issparse(block) else block


def dense(block: Block) -> np.ndarray:
    """The block as an ndarray."""
    return block.toarray() if sparse.issparse(block) else block


def row_sums(block: Block) -> np.ndarray:
    """Row sums in float64, so that dense and sparse storage agree."""
    if not sparse.issparse(block):
        return block.sum(axis=1, dtype=np.float64)
    if block.format == "csc":  # a block's transpose
        return np.bincount(block.indices, weights=block.data, minlength=block.shape[0])
    sums = np.zeros(block.shape[0])
    filled = np.diff(block.indptr) > 0
    sums[filled] = np.add.reduceat(block.data, block.indptr[:-1][filled], dtype=np.float64)
    return sums


def scale_rows(block: Block, factors: np.ndarray) -> None:
    """Multiply each row by its factor, in place."""
    factors = factors.astype(np.float32)
    if sparse.issparse(block):
        block.data *= np.repeat(factors, np.diff(block.indptr))
    else:
        block *= factors[:, None]


def spread_rows(n_rows: int, at_most: int) -> np.ndarray:
    """Sorted row numbers that cover the whole matrix evenly."""
    return np.linspace(0, n_rows - 1, min(n_rows, at_most)).round().astype(np.int64)
