"""Principal components of a sample of cells."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import TypeVar

import numpy as np
import torch
from scipy import sparse

from sctree._input.blocks import dense, row_sums, stacked, stored_values
from sctree._input.expression import Expression
from sctree._input.tensors.rows import Rows
from sctree._train.runtime import Runtime

R = TypeVar("R")

_MOST_GENES_FOR_EXACT = 512
_VALUES_PER_BLOCK = 2**21
_SPARSE_BELOW = 1 / 3  # the share of non-zero values up to which sparse products are the quicker
_POWER_STEPS = 7


class GeneSample:
    """The sorted `rows` of the normalised genes `used`, for products with their centred values on the device.

    The values decide whether those products are sparse, so their storage does not change the rounding.
    """

    def __init__(self, expression: Expression, used: np.ndarray, rows: np.ndarray, runtime: Runtime) -> None:
        self.values = stacked([block[:, used] for _, block in expression.blocks(rows)])
        self.is_sparse = np.count_nonzero(stored_values(self.values)) < _SPARSE_BELOW * len(rows) * len(used)
        self.runtime = runtime
        step = max(1, _VALUES_PER_BLOCK // len(used))
        self.runs = [slice(start, start + step) for start in range(0, len(rows), step)]
        self.blocks, self.transposed, sums = zip(*runtime.map(self._load, self.runs), strict=True)
        mean, square = np.sum(sums, 0) / len(rows)
        self.mean = torch.tensor(mean, dtype=torch.float32, device=runtime.device)
        self.variance = square - mean**2

    def _load(self, run: slice) -> tuple[Rows, Rows | None, list[np.ndarray]]:
        device = self.runtime.device
        if not self.is_sparse:
            block = np.ascontiguousarray(dense(self.values[run]))
            return Rows.load(block, device=device), None, [row_sums(block.T), row_sums(block.T**2)]
        block = sparse.csr_array(self.values[run])
        by_gene = block.T.tocsr()
        sums = [row_sums(by_gene), row_sums(by_gene**2)]
        return Rows.load(block.sorted_indices(), device=device), Rows.load(by_gene, device=device), sums

    def take(self, rows: torch.Tensor) -> torch.Tensor:
        """The centred values of a few cells."""
        return self.mean.new_tensor(dense(self.values[rows.cpu().numpy()])) - self.mean

    def map(self, function: Callable[[slice, torch.Tensor], R]) -> Iterator[R]:
        """`function` of each run of rows and their centred, dense values."""
        pairs = zip(self.runs, self.blocks, strict=True)
        return self.runtime.map(lambda pair: function(pair[0], pair[1].dense().sub_(self.mean)), pairs)

    def times(self, basis: torch.Tensor) -> torch.Tensor:
        """``centred @ basis``."""
        if not self.is_sparse:
            return torch.cat(list(self.map(lambda _, block: block @ basis)))
        basis = basis.contiguous()
        return torch.cat(list(self.runtime.map(lambda block: block.times(basis), self.blocks))).sub_(self.mean @ basis)

    def transposed_times(self, scores: torch.Tensor) -> torch.Tensor:
        """``centred.T @ scores``, for `scores` that are centred too."""
        if not self.is_sparse:
            return _total(self.map(lambda run, block: block.T @ scores[run]))
        pairs = zip(self.runs, self.transposed, strict=True)
        return _total(self.runtime.map(lambda pair: pair[1].times(scores[pair[0]]), pairs))


def _total(parts: Iterator[torch.Tensor]) -> torch.Tensor:
    return reduce(torch.Tensor.add_, parts)


def principal_axes(sample: GeneSample, n_components: int) -> torch.Tensor:
    """Genes × components, each with its largest loading positive."""
    n_cells, n_genes = sample.values.shape
    count = max(1, min(n_components, n_genes, n_cells - 1))
    if n_genes <= _MOST_GENES_FOR_EXACT:
        _, axes = leading_eigenvectors(_total(sample.map(lambda _, block: block.T @ block)), count)
    else:
        start = sample.mean.new_tensor(np.random.default_rng(0).standard_normal((n_genes, 2 * count), np.float32))
        _, axes = subspace_iteration(lambda own: sample.transposed_times(sample.times(own)), start, count, _POWER_STEPS)
    return axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()


def leading_eigenvectors(matrix: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The `count` largest eigenvalues and their vectors in float32, of a small symmetric matrix."""
    values, vectors = torch.linalg.eigh(matrix.double())  # its features may have very unequal scales
    return values[-count:].flip(0).float(), vectors[:, -count:].flip(1).float()


def subspace_iteration(
    multiply: Callable[[torch.Tensor], torch.Tensor], basis: torch.Tensor, count: int, n_steps: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """As `leading_eigenvectors`, for a matrix that is known by its products, from a random `basis` (Halko et al.)."""
    for _ in range(n_steps):
        basis = torch.linalg.qr(multiply(basis))[0]
    values, vectors = leading_eigenvectors(basis.T @ multiply(basis), count)
    return values, basis @ vectors


def regress_on(sample: GeneSample, scores: np.ndarray) -> np.ndarray:
    """Each gene's regression on the sampled cells' whitened `scores`, genes × components."""
    centred = torch.tensor(scores, dtype=torch.float64, device=sample.mean.device)
    basis, singular, _ = torch.linalg.svd(centred - centred.mean(0), full_matrices=False)
    whitened = (basis[:, singular > 1e-6 * singular[0]] * len(scores) ** 0.5).float()
    return (sample.transposed_times(whitened) / len(scores)).cpu().numpy()
