"""Principal components of a sample of cells, and the axes of types too rare to add variance to those."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import TypeVar

import numpy as np
import torch
from scipy import sparse

from sctree._input.blocks import dense, row_sums, stacked, stored_values
from sctree._input.expression import Expression
from sctree._input.options import InputOptions
from sctree._input.tensors.rows import VECTOR_WIDTH, Rows
from sctree._stats import slices
from sctree._train.runtime import Runtime

R = TypeVar("R")

_MOST_GENES_FOR_EXACT = 512
_VALUES_PER_BLOCK = 2**21
_SPARSE_BELOW = 1 / 3  # the share of non-zero values up to which sparse products are the quicker
_POWER_STEPS = 5
# The axes of rare types
CELLS_FOR_RARE_AXES = 20_000  # smaller data are not sampled, so the tree sees all their rare cells
_MOST_AXES = 10
_CANDIDATES = 64
_ROUNDS = 3
_GENES_PER_CHUNK = 128


class GeneSample:
    """The sorted `rows` of the normalised genes `used`, for products with their centred values on the device.

    The values decide whether those products are sparse, so their storage does not change the rounding.
    """

    def __init__(self, expression: Expression, used: np.ndarray, rows: np.ndarray, runtime: Runtime) -> None:
        self.values = stacked([block for _, block in expression.blocks(rows, used, runtime)])
        self.is_sparse = np.count_nonzero(stored_values(self.values)) < _SPARSE_BELOW * len(rows) * len(used)
        self.runtime = runtime
        self.runs = slices(len(rows), len(used), _VALUES_PER_BLOCK)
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
            return reduce(torch.add, self.map(lambda run, block: block.T @ scores[run]))
        pairs = zip(self.runs, self.transposed, strict=True)
        return reduce(torch.add, self.runtime.map(lambda pair: pair[1].times(scores[pair[0]]), pairs))


def principal_axes(sample: GeneSample, n_components: int) -> torch.Tensor:
    """Genes × components, each with its largest loading positive."""
    n_cells, n_genes = sample.values.shape
    count = max(1, min(n_components, n_genes, n_cells - 1))
    if n_genes <= _MOST_GENES_FOR_EXACT:
        _, axes = leading_eigenvectors(reduce(torch.add, sample.map(lambda _, block: block.T @ block)), count)
    else:
        shape = (n_genes, 2 * count - 2 * count % VECTOR_WIDTH)
        start = sample.mean.new_tensor(np.random.default_rng(0).standard_normal(shape, np.float32))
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


def rare_axes(sample: GeneSample, axes: torch.Tensor, options: InputOptions) -> np.ndarray:
    """`axes` (genes × components), followed by orthogonal ones along which a small group of cells stands apart.

    The cells in which a rare type's marker is highest are alike in its other markers too, so their mean is long.
    """
    size = options.rare_cells

    def residuals(centred: torch.Tensor) -> torch.Tensor:
        return centred.addmm_(centred @ axes, axes.T, alpha=-1)

    def means_of(members: torch.Tensor) -> torch.Tensor:
        return residuals(sample.take(members.flatten()).view(len(members), size, -1).mean(1))

    def highest(run: slice, block: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        values, rows = residuals(block).topk(min(size, len(block)), dim=0)
        return values, rows + run.start

    # Candidates: for each gene, the cells with its highest residuals.
    values, rows = (torch.cat(parts) for parts in zip(*sample.map(highest), strict=True))
    members = rows.gather(0, values.topk(size, dim=0)[1]).T
    lengths = torch.cat([means_of(chunk).norm(dim=1) for chunk in members.split(_GENES_PER_CHUNK)])
    members = members[lengths.argsort(descending=True, stable=True)]
    members = members[_distinct(members.tolist())[:_CANDIDATES]]

    # Refine: a group's mean gives a direction, and the direction gives a new group.
    for _ in range(_ROUNDS):
        directions = means_of(members)
        scores = sample.times(directions.T).T  # candidates × cells
        furthest = scores.topk(size + size // 2)[1]  # the further ones have no part in the direction, and test it
        members = furthest[:, :size]
    usual = scores.abs().topk(scores.shape[1] // 100)[0][:, -1]
    return _with_separate((axes, directions, scores, furthest[:, size:], usual), options)


def _with_separate(parts: Sequence[torch.Tensor], options: InputOptions) -> np.ndarray:
    """Test each direction on the next cells along it, and append those that no earlier one explains."""
    axes, directions, scores, held_out, usual = (part.cpu().numpy() for part in parts)
    most = axes.shape[1] + _MOST_AXES
    held_out_score = scores[np.arange(len(held_out)), held_out[:, -1]]
    separation = held_out_score / usual.clip(1e-3)
    explained = np.zeros(scores.shape[1], dtype=bool)
    for best in np.argsort(-separation, kind="stable")[: (separation > options.rare_separation).sum()]:
        new = directions[best] - axes @ (directions[best] @ axes)
        is_new = explained[held_out[best]].mean() < 0.5
        has_several_genes = np.square(new).max() < options.rare_gene_share * (new @ new)
        if is_new and has_several_genes:
            axes = np.c_[axes, new / np.linalg.norm(new)]
            explained |= scores[best] > held_out_score[best] / 2
    return axes[:, :most]


def _distinct(groups: list[list[int]]) -> list[int]:
    """The groups that are mostly new cells, so that one type's many markers do not crowd out another's."""
    seen: set[int] = set()
    kept = []
    for number, group in enumerate(groups):
        if len(seen.intersection(group)) < len(group) / 2:
            kept.append(number)
            seen.update(group)
    return kept
