"""Finds raw counts, and reads a model's genes from them without normalising."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from sctree._input.blocks import dense, row_blocks, row_sums
from sctree._input.expression import Expression, GeneMatrix, Scale, detect_scale, gene_matrix
from sctree._input.genes import GeneSpace
from sctree._settings import warn

if TYPE_CHECKING:
    from anndata import AnnData


def find_counts(
    adata: AnnData,
    *,
    layer: str | None,
    input_scale: Scale | None,
    use_raw: bool | None = False,
    gene_symbols: str | None = None,
    usual_layer: str | None = None,
) -> Expression:
    """The counts in the matrix that the arguments name; if they name none, in ``X``, a usual layer or ``.raw``."""
    candidates = [(layer, bool(use_raw))]
    if layer is None and not use_raw and input_scale is None:
        candidates += [
            (name, False) for name in dict.fromkeys([usual_layer, "counts"]) if name and name in adata.layers
        ]
        candidates += [(None, True)] * (use_raw is None and adata.raw is not None)
    seen = []
    for name, raw in candidates:
        seen.append(detect_scale(gene_matrix(adata, layer=name, use_raw=raw, gene_symbols=gene_symbols), input_scale))
        if seen[-1].scale == "counts" and (seen[-1].whole_numbers or input_scale):
            return seen[-1]
    for found in seen:
        if found.scale == "counts":
            warn(
                f"scVI models raw counts, but adata.{found.matrix.source} is not all whole numbers. "
                "If it was normalised, pass the `layer` with the counts."
            )
            return found
    raise ValueError(
        f"scVI needs raw counts, but adata.{seen[0].matrix.source} holds {seen[0].scale} values. Pass the `layer` with "
        "the counts. Without counts, use `batch_key` in `sctree.tl.hdtree` and the other tools instead of scVI."
    )


@dataclass(frozen=True)
class Counts:
    """A matrix of counts, seen as the genes of a model."""

    matrix: GeneMatrix
    genes: GeneSpace
    column: np.ndarray  # the matrix's column for each of the model's genes, or -1

    @classmethod
    def aligned(cls, matrix: GeneMatrix, genes: GeneSpace) -> Counts:
        """Match the matrix's genes to the model's."""
        return cls(matrix, genes, genes.align(matrix)[genes.used])

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Row numbers and dense counts. A missing gene gets its usual share of the cell's counts."""
        present = self.column >= 0
        share = self.genes.share[self.genes.used]
        for part, block in row_blocks(self.matrix.values, rows):
            values = known = dense(block[:, self.column[present]])
            if not present.all():
                values = np.outer(row_sums(known) / share[present].sum(), share).astype(np.float32)
                values[:, present] = known
            yield part, values

    def sample(self, rows: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """The counts of those `rows` that have any in the model's genes, and which rows those are."""
        counts = sparse.csr_array(sparse.vstack([sparse.csr_array(values) for _, values in self.blocks(rows)]))
        filled = np.diff(counts.indptr) > 0
        if not filled.any():
            raise ValueError(f"adata.{self.matrix.source} has no counts in any of the model's genes.")
        return (counts, rows) if filled.all() else (counts[filled], rows[filled])
