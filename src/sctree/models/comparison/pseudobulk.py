"""Sums the counts of each sample's cells in each node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sctree._columns import as_list
from sctree._input.blocks import row_blocks
from sctree._input.expression import GeneMatrix, detect_scale, gene_matrix
from sctree._settings import logger
from sctree._stats import add_by_group
from sctree.models.tree.stored import StoredTree

if TYPE_CHECKING:
    from anndata import AnnData


def count_matrix(adata: AnnData, layer: str | None, use_raw: bool | None, gene_symbols: str | None) -> GeneMatrix:
    """The matrix that the arguments name or else the first of ``layers["counts"]``, ``X`` and ``.raw`` with counts."""
    choices = [(layer, bool(use_raw))]
    if layer is None and not use_raw:
        choices = [("counts", False)] * ("counts" in adata.layers) + choices
        choices += [(None, True)] * (use_raw is None and adata.raw is not None)
    sources = []
    for name, raw in choices:
        matrix = gene_matrix(adata, layer=name, use_raw=raw, gene_symbols=gene_symbols)
        expression = detect_scale(matrix)
        if expression.scale == "counts" and expression.whole_numbers:
            logger.info(f"Summing the counts in adata.{matrix.source}.")
            return matrix
        sources.append(f"adata.{matrix.source}")
    raise ValueError(
        f"Samples are compared on raw counts, but the values in {' and '.join(sources)} are not counts. "
        "Pass the `layer` with the counts, rounded if they are estimates."
    )


def node_groups(stored: StoredTree, nodes: str | int | Sequence[str | int] | None) -> list[np.ndarray]:
    """The nodes behind each name or number, by default each cluster's. A merged cluster has several."""
    wanted = stored.cut.categories if nodes is None else as_list(nodes)
    if not wanted:
        raise ValueError("`nodes` is an empty list.")
    groups = (stored.nodes_of(node) for node in wanted)
    return list({tuple(group): group for group in groups}.values())


def cells_of(stored: StoredTree, groups: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The rows of each group's cells. Groups may overlap, as a node does with its parent."""
    rank = stored.tree.rank
    order = np.argsort(rank[stored.leaf], kind="stable")  # now a node's cells lie side by side
    starts, ends = np.searchsorted(rank[stored.leaf[order]], [rank, rank + stored.tree.n_below])
    return [np.concatenate([order[starts[node] : ends[node]] for node in group]) for group in groups]


def sum_counts(matrix: GeneMatrix, cells: Sequence[np.ndarray], sample: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Summed counts over all genes, with a row for each true entry of `kept` (groups × samples), in that order."""
    row_of = np.where(kept, kept.cumsum().reshape(kept.shape) - 1, -1)
    cell = np.concatenate(cells)
    row = np.concatenate([row_of[group, sample[members]] for group, members in enumerate(cells)])
    order = np.argsort(cell, kind="stable")
    cell = cell[order]
    row = row[order]
    totals = np.zeros((kept.sum(), len(matrix.genes)))
    for part, block in row_blocks(matrix.values, np.unique(cell)):
        pairs = slice(*np.searchsorted(cell, [part[0], part[-1] + 1]))
        add_by_group(totals, row[pairs], block[np.searchsorted(part, cell[pairs])])
    return totals.astype(np.int64)
