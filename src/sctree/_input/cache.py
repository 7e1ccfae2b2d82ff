"""Caches some rows of a matrix on disk, so that reading them again does not cost a pass over all of it."""

import tempfile
import weakref
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

_BYTES_IN_MEMORY = 2**25
_RECORD = np.dtype([("column", np.int32), ("value", np.float32)])


class RowCache:
    """A matrix on disk, and rows of it that are added in rising order. Beyond 32 MB they lie in a temporary file."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.shape = source.shape
        self._rows = [np.zeros(0, dtype=np.int64)]
        self._lengths = [np.zeros(1, dtype=np.int64)]
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, rows: np.ndarray, block: sparse.csr_array) -> None:
        """Keep `block` as these `rows` of the matrix."""
        records = np.empty(block.nnz, dtype=_RECORD)
        records["column"] = block.indices
        records["value"] = block.data
        self._file.write(records.view(np.uint8).data)
        self._rows.append(rows)
        self._lengths.append(np.diff(block.indptr))

    def holds(self, rows: np.ndarray) -> bool:
        """Whether all these rows were added."""
        held, _ = self._index
        return 0 < len(rows) <= len(held) and np.array_equal(held.take(held.searchsorted(rows), mode="clip"), rows)

    def __getitem__(self, rows: np.ndarray) -> sparse.csr_array:
        held, starts = self._index
        position = held.searchsorted(rows)
        indptr = np.append(0, np.cumsum(starts[position + 1] - starts[position]))
        buffer = np.empty(indptr[-1] * _RECORD.itemsize, dtype=np.uint8)
        # One read for each run of rows that were added one after the other.
        runs = np.flatnonzero(np.diff(position, prepend=-2) != 1)
        offsets = (starts[position[runs]] * _RECORD.itemsize).tolist()
        ends = (indptr[np.append(runs, len(rows))] * _RECORD.itemsize).tolist()
        for offset, start, stop in zip(offsets, ends, ends[1:], strict=False):
            self._file.seek(offset)
            self._file.readinto(buffer.data[start:stop])
        records = buffer.view(_RECORD)
        parts = (records["value"].copy(), records["column"].copy(), indptr.astype(np.int32))
        return sparse.csr_array(parts, shape=(len(rows), self.shape[1]))

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and the record at which each starts."""
        return np.concatenate(self._rows), np.concatenate(self._lengths).cumsum()
