"""A block of cells on the device, sparse or dense, and its normalisation there.

On the CPU, SciPy and NumPy select, sum and repeat the values of sparse rows, in a third of torch's time.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from sctree._input.blocks import Block, row_sums
from sctree._input.normalization import LINEAR, FaultyCellsError, Normalization

Tensor = torch.Tensor  # for the annotations of modules that load no torch
VECTOR_WIDTH = 16  # a sparse product is a third quicker for a multiple of this many columns


@dataclass(frozen=True)
class Rows:
    """Cells × columns in float32: `values` itself, or the stored values of a CSR matrix."""

    values: torch.Tensor
    shape: tuple[int, int]
    indices: torch.Tensor | None = None
    indptr: torch.Tensor | None = None

    @classmethod
    def load(
        cls,
        block: Block,
        normalization: Normalization | None = None,
        columns: np.ndarray | None = None,
        numbers: np.ndarray | None = None,
        *,
        device: str = "cpu",
    ) -> Rows:
        """Some `columns` of a block, or all, after the `normalization` of whole cells. The block is not changed.

        A cell without counts stays at zero or, given the rows' `numbers`, is an error that names its own.
        """
        if sparse.issparse(block):
            indices, indptr = (
                torch.as_tensor(part, dtype=torch.int32, device=device) for part in (block.indices, block.indptr)
            )
            rows = cls(torch.as_tensor(block.data, device=device), block.shape, indices, indptr)
        else:
            rows = cls(torch.as_tensor(block, device=device), block.shape)
        if normalization is None:
            return rows.select(columns)
        if normalization.source_base != LINEAR:
            rows = replace(rows, values=(rows.values.double() * math.log(normalization.source_base)).expm1_())
        totals = rows.select(normalization.shared).row_sums()
        if numbers is not None and not totals.all():
            raise FaultyCellsError(numbers[(totals == 0).cpu().numpy()])
        rows = rows.select(columns)
        factors = (totals.new_tensor(normalization.total) / totals).float().nan_to_num_(posinf=0)
        logs = (rows.values * rows._for_values(factors)).log1p_().float()
        if normalization.target_base != math.e:
            logs /= math.log(normalization.target_base)
        return replace(rows, values=logs)

    def __len__(self) -> int:
        return self.shape[0]

    def select(self, columns: np.ndarray | None) -> Rows:
        """The same cells in these `columns`; None stands for all."""
        if columns is None or np.array_equal(columns, np.arange(self.shape[1])):
            return self
        shape = (len(self), len(columns))
        wanted = torch.tensor(columns, device=self.values.device)
        position = np.full(self.shape[1], -1, dtype=np.int32)
        position[columns] = np.arange(len(columns))
        has_repeats = (position >= 0).sum() < len(columns)
        if self.indices is None or self.indptr is None or has_repeats:
            return Rows(self.dense().index_select(1, wanted), shape)
        if self.values.device.type == "cpu":
            return self.load(self.as_scipy()[:, columns])
        indices = torch.as_tensor(position, device=wanted.device).index_select(0, self.indices)
        kept = (indices >= 0).nonzero()[:, 0]
        indptr = torch.searchsorted(kept, self.indptr.long(), out_int32=True)
        return Rows(self.values.index_select(0, kept), shape, indices.index_select(0, kept), indptr)

    def as_scipy(self) -> sparse.csr_array:
        """The values on the host, which share the memory of sparse rows that are there already."""
        parts = [part.cpu().numpy() for part in (self.values, self.indices, self.indptr) if part is not None]
        return sparse.csr_array(tuple(parts), self.shape) if len(parts) > 1 else sparse.csr_array(parts[0])

    def dense(self) -> torch.Tensor:
        """A copy of all values."""
        if self.indices is None:
            return self.values.clone()
        if self.values.device.type == "cpu":
            return torch.from_numpy(self.as_scipy().toarray())
        starts = torch.arange(len(self), device=self.values.device) * self.shape[1]
        positions = self._for_values(starts).add_(self.indices)
        return self.values.new_zeros(math.prod(self.shape)).scatter_(0, positions, self.values).view(self.shape)

    def row_sums(self) -> torch.Tensor:
        """In float64, so that dense and sparse storage agree."""
        if self.indptr is None:
            return self.values.sum(1, dtype=torch.float64)
        if self.values.device.type == "cpu":
            return torch.from_numpy(row_sums(self.as_scipy()))
        return torch.segment_reduce(self.values.double(), "sum", offsets=self.indptr, initial=0, unsafe=True)

    def times(self, weights: torch.Tensor) -> torch.Tensor:
        """The product with `weights`. Each cell's terms are added in the order of its columns, on any device.

        So its rounding depends neither on the other cells nor on whether its zeros are stored.
        """
        padded = functional.pad(weights.float(), (0, -weights.shape[1] % VECTOR_WIDTH)).contiguous()
        product = partial(functional.embedding_bag, weight=padded, mode="sum", per_sample_weights=self.values)
        if self.indices is None:
            scores = product(torch.arange(self.shape[1], dtype=torch.int32, device=weights.device).expand(self.shape))
        else:
            scores = product(self.indices, offsets=self.indptr, include_last_offset=True)
        return scores[:, : weights.shape[1]]

    def _for_values(self, of_rows: torch.Tensor) -> torch.Tensor:
        """For each of `values`, its row's."""
        if self.indptr is None:
            return of_rows[:, None]
        if self.values.device.type == "cpu":
            return torch.from_numpy(of_rows.numpy().repeat(self.indptr.diff().numpy()))
        return of_rows.repeat_interleave(self.indptr.diff(), output_size=len(self.values))
