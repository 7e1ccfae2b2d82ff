"""Reads any matrix that an AnnData can hold, in memory, backed or lazy, in row blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from sctree._input.cache import RowCache
from sctree._stats import slices
from sctree._train.dask import active_client, map_on_workers
from sctree._train.runtime import SERIAL, Runtime

R = TypeVar("R")
Block = Any  # a float32 ndarray or csr_array that the caller may change
# The rows of one read; a matrix, a lazy one or a grid of chunks; their positions in it, or None if it is a private
# block of just those rows; and their parts of other arrays.
_Piece = tuple[np.ndarray, Any, np.ndarray | None, list[np.ndarray]]
_VALUES_PER_BLOCK = 2**22
_LARGE = 8  # times the usual block; sparse rows seldom fill an eighth of their genes
_PIECES_PER_GRAPH = 256  # their results wait on Dask's workers until they are fetched
_ROWS_PER_SEEK = 64  # reading one row of a file alone costs about as much as this many in a run


@dataclass(frozen=True)
class Derived:
    """A matrix that is computed from another as `row_blocks` reads it."""

    source: Any
    change: Callable[[Block], Block]
    shape: tuple[int, int]


def take_columns(columns: np.ndarray, block: Block) -> Block:
    """Some columns of a block, in C order if it is dense."""
    return block[:, columns] if sparse.issparse(block) else block.take(columns, axis=1)


def is_in_memory(matrix: Any) -> bool:
    """Whether a few rows can be had without a pass over all. A CSC matrix needs such a pass, as a file does."""
    source = _unwrapped(matrix)[0]
    return isinstance(source, np.ndarray) or (sparse.issparse(source) and source.format == "csr")


def client_for(matrix: Any) -> Any:
    """The active Dask client if the matrix is lazy, and else None."""
    return active_client() if hasattr(_unwrapped(matrix)[0], "dask") else None


def with_cached_rows(matrix: Any, rows: np.ndarray, runtime: Runtime = SERIAL) -> Any:
    """The same matrix, from which any of the sorted `rows` can be read without a further pass."""
    if is_in_memory(matrix) or isinstance(_unwrapped(matrix, rows)[0], RowCache):
        return matrix
    cache = RowCache(matrix)
    read = partial(map_blocks, label="Sampling", runtime=runtime, on_workers=True)
    for part, block in read(lambda _, values: sparse.csr_array(values), matrix, rows):
        cache.add(part, block)
    return cache


def row_blocks(matrix: Any, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Block]]:
    """Row numbers and a private copy of those rows, for all rows or for the sorted `rows`."""
    return map_blocks(lambda _, block: block, matrix, rows, label="Reading")


def map_blocks(
    function: Callable[..., R],
    matrix: Any,
    rows: np.ndarray | None,
    *per_row: np.ndarray,
    label: str,
    runtime: Runtime = SERIAL,
    on_workers: bool = False,
    large: bool = False,
) -> Iterator[tuple[np.ndarray, R]]:
    """For each of the `row_blocks`, its row numbers and ``function(row numbers, block, *its part of per_row)``.

    The blocks are tasks for threads or, with `on_workers`, for the workers of `client_for`, which then read them too.
    """
    source, changes = _unwrapped(matrix, rows)
    is_sparse = hasattr(getattr(source, "_meta", source), "format")
    step = max(1, _VALUES_PER_BLOCK // max(source.shape[1], 1)) * (_LARGE if large and is_sparse and not changes else 1)
    client = client_for(source) if on_workers else None
    pieces = _pieces(source, rows, step, per_row, delayed=client is not None)
    apply = partial(_apply, function, changes, step)
    if client is not None:
        tasks = map_on_workers(lambda piece: list(apply(piece)), pieces, client, "block", _PIECES_PER_GRAPH)
    else:  # without threads, the blocks of a large piece are made one at a time
        tasks = runtime.map(list if runtime.n_threads > 1 else iter, map(apply, pieces))  # type: ignore[arg-type]
    with runtime.bar(source.shape[0] if rows is None else len(rows), label) as bar:
        for part, result in chain.from_iterable(tasks):
            yield part, result
            bar.update(len(part))


def _apply(function: Callable[..., R], changes: list[Any], step: int, piece: _Piece) -> Iterator[tuple[np.ndarray, R]]:
    rows, values, positions, per_row = piece
    if hasattr(values, "compute"):  # by default, Dask would start a pool of threads for each of ours
        values = values.compute(scheduler=active_client() or "synchronous")
    if isinstance(values, list):
        values = sparse.bmat(values, "csr") if sparse.issparse(values[0][0]) else np.block(values)
    values = values.tocsr() if sparse.issparse(values) else values
    for own in slices(len(rows), 1, step):
        block = _as_block(values if positions is None else values[positions[own]])  # indexing makes the copy
        for change in changes:
            block = change(block)
        yield rows[own], function(rows[own], block, *(array[own] for array in per_row))


def _unwrapped(matrix: Any, rows: np.ndarray | None = None) -> tuple[Any, list[Callable[[Block], Block]]]:
    """The quickest source of these rows, and the changes that its blocks need, in order."""
    changes: list[Callable[[Block], Block]] = []
    while isinstance(matrix, Derived | RowCache):
        if isinstance(matrix, Derived):
            changes.insert(0, matrix.change)
        elif rows is not None and matrix.holds(rows):
            break
        matrix = matrix.source
    return matrix, changes


def _pieces(
    source: Any, rows: np.ndarray | None, step: int, per_row: tuple[np.ndarray, ...], *, delayed: bool = False
) -> Iterator[_Piece]:
    """Files are read here, by the caller's thread; the rest is left to the task."""
    source = source.tocsr() if sparse.issparse(source) else source  # each slice of a CSC matrix costs a full pass
    wanted = np.arange(source.shape[0]) if rows is None else rows
    is_lazy = hasattr(source, "dask")
    if isinstance(source, RowCache) or is_in_memory(source):
        borders = np.append(wanted[::step], source.shape[0])
    elif is_lazy:
        borders, read = _lazy_reader(source, step, delayed)
    else:
        borders = np.append(np.arange(0, source.shape[0], step), source.shape[0])
        read_runs = _file_reader(source)
    for (start, stop), (first, last) in zip(pairwise(borders), pairwise(wanted.searchsorted(borders)), strict=True):
        if not len(part := wanted[first:last]):
            continue
        if isinstance(source, RowCache):
            values, positions = source[part], None
        elif is_in_memory(source):
            values, positions = source, part
        elif is_lazy:
            values, positions = read(start, stop), part - start
        elif len(part) * _ROWS_PER_SEEK < part[-1] - part[0] and getattr(source, "format", "csr") == "csr":
            values, positions = read_runs(part, 1), None
        else:
            values = read_runs(part[:1], int(part[-1] - part[0]) + 1)
            positions = None if values.shape[0] == len(part) else part - part[0]
        yield part, values, positions, [array[first:last] for array in per_row]


def _file_reader(source: Any) -> Callable[[np.ndarray, int], Block]:
    """What reads runs of rows, given their starts and their one length, and puts them one below the other."""
    if getattr(source, "format", None) != "csr":
        return lambda starts, length: stacked([source[start : start + length] for start in starts.tolist()])
    # Straight from the file's arrays, in a third of the time that anndata's indexing takes.
    data, indices = (source.group[name] for name in ("data", "indices"))
    indptr = source.group["indptr"][...]
    n_columns = source.shape[1]  # each look at the shape reads the file

    def read(starts: np.ndarray, length: int) -> sparse.csr_array:
        borders = indptr[starts[:, None] + np.arange(length + 1)]
        runs = [slice(first, last) for first, last in borders[:, [0, -1]].tolist()]
        values, columns = (stacked([array[run] for run in runs]) for array in (data, indices))
        parts = (values, columns.astype(np.int32, copy=False), np.append(0, np.diff(borders).cumsum()).astype(np.int32))
        return sparse.csr_array(parts, shape=(len(starts) * length, n_columns))

    return read


def _lazy_reader(source: Any, step: int, delayed: bool) -> tuple[np.ndarray, Callable[[int, int], Any]]:
    """Borders that cut no chunk, since each read of a part would compute all of it; and what gives the rows between."""
    if source.numblocks[1] > 1 and max(source.chunks[0]) > _LARGE * step:  # such a row of chunks may be all the cells
        source = source.rechunk({0: step})
    edges = np.cumsum([0, *source.chunks[0]])
    borders = np.union1d(edges[np.unique(edges // step, return_index=True)[1]], edges[-1])
    if not delayed:
        return borders, lambda start, stop: source[int(start) : int(stop)]
    chunks = source.to_delayed()
    return borders, lambda start, stop: chunks[edges.searchsorted(start) : edges.searchsorted(stop)].tolist()


def stacked(blocks: list[Block]) -> Block:
    """The rows of all `blocks` as one."""
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def _as_block(values: Any) -> Block:
    with np.errstate(over="ignore"):  # too large for float32 becomes inf, which the checks report
        if not sparse.issparse(values):
            return np.asarray(values, dtype=np.float32, order="C")
        block = sparse.csr_array(values, dtype=np.float32)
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
        return block @ np.ones(block.shape[1])
    sums = np.zeros(block.shape[0])
    filled = np.diff(block.indptr) > 0
    sums[filled] = np.add.reduceat(block.data.astype(np.float64), block.indptr[:-1][filled])  # `dtype=` holds the GIL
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
