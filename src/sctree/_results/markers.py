"""Finds a tree's markers in an AnnData, and reads the stored ones."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import NotFoundError
from sctree._input.blocks import Block, row_sums, spread_rows
from sctree._input.expression import Expression, GeneMatrix, InputMismatchError, Scale, detect_scale, gene_matrix
from sctree._input.names import gene_columns
from sctree._train.runtime import start_runtime
from sctree.models.tree.markers import MarkerInput, is_unspecific, sibling_markers
from sctree.models.tree.stored import StoredTree

_RUNS_FOR_SCALE = 8
_CELLS_PER_RUN = 500


def read_expression(matrix: GeneMatrix, scale: Scale | None = None, stored: StoredTree | None = None) -> Expression:
    """The matrix with its scale, found in runs of the cells that were not dropped, so that little of a file is read."""
    cells = np.arange(len(matrix.cells))
    if stored is not None:
        stored.check_cells()
        cells = cells[~stored.is_dropped]
    length = min(len(cells), _CELLS_PER_RUN)
    rows = np.unique(spread_rows(len(cells) - length + 1, _RUNS_FOR_SCALE)[:, None] + np.arange(length))
    return detect_scale(matrix, scale, rows=cells[rows])


def check_block(expression: Expression, block: Block) -> None:
    """Raise the error that names the cell and the gene, if a row that `read_expression` did not see is faulty."""
    totals = row_sums(block)
    if not np.isfinite(totals).all() or (expression.scale != "scaled" and not totals.all()):
        detect_scale(expression.matrix, expression.scale)


def marker_input(expression: Expression, columns: np.ndarray | None = None) -> MarkerInput:
    """The log-normalised or scaled values of some or all genes."""

    def blocks() -> Iterator[tuple[np.ndarray, Block]]:
        with np.errstate(divide="ignore", invalid="ignore"):
            for rows, block in expression.blocks():
                check_block(expression, block)
                yield rows, block if columns is None else block[:, columns]

    matrix = expression.matrix
    log_base = {"counts": math.e, "log": matrix.log_base or math.e, "scaled": None}[expression.scale]
    return MarkerInput(blocks, matrix.symbols if columns is None else matrix.symbols[columns], log_base)


def find_markers(stored: StoredTree, values: MarkerInput, n_genes: int) -> dict[str, np.ndarray]:
    """The table of markers as it is stored."""
    with start_runtime():
        table = sibling_markers(stored.tree, stored.leaf, values, n_genes)
    return {name: column.to_numpy() for name, column in table.items()}


def read_markers(stored: StoredTree) -> Mapping[str, Any]:
    """The part of the tree's entry that ``tl.markers`` wrote."""
    if "markers" not in stored.entry:
        raise NotFoundError(f"adata.uns[{stored.key!r}] holds no markers. Call `sctree.tl.markers` first.")
    return stored.entry["markers"]


def matrix_arguments(adata: AnnData, params: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that name the matrix which a result was read from, as far as `adata` still has it."""
    layer = next((name for name in adata.layers if params["source"] == f"layers[{name!r}]"), None)
    use_raw = params["source"] == "raw.X" and adata.raw is not None
    has_symbols = params.get("gene_symbols") in (adata.raw if use_raw else adata).var.columns
    return {"layer": layer, "use_raw": use_raw, "gene_symbols": params["gene_symbols"] if has_symbols else None}


def stored_input(adata: AnnData, stored: StoredTree) -> MarkerInput:
    """The values that the stored markers were found in."""
    markers = read_markers(stored)
    matrix = gene_matrix(adata, **matrix_arguments(adata, markers["params"]))
    columns = np.flatnonzero(matrix.symbols.isin(markers["genes"])) if "genes" in markers else None
    if columns is not None and not len(columns):
        raise InputMismatchError(f"adata.{matrix.source} has none of the genes that `sctree.tl.markers` read.")
    return marker_input(read_expression(matrix, markers["params"].get("input_scale"), stored), columns)


def label_table(table: Mapping[str, np.ndarray], nodes: np.ndarray, n_genes: int) -> pd.DataFrame:
    """The rows of a stored `table` with the most specific genes of each of `nodes`, best first."""
    rows = pd.DataFrame(dict(table))
    rows = rows[rows["node"].isin(nodes)]
    order = np.lexsort([-rows["specificity"].to_numpy(), is_unspecific(rows["gene"])])
    return rows.iloc[order].groupby("node").head(n_genes)


def label_genes(
    adata: AnnData, stored: StoredTree, nodes: np.ndarray, n_genes: int, named: Mapping[str, Any] | None = None
) -> dict[int, list[str]]:
    """The symbols of each node's most specific genes, among the stored markers.

    Given the arguments that name a matrix, they are found in it instead if any is set, or if none are stored.
    """
    if named is not None and adata.n_obs and (any(named.values()) or "markers" not in stored.entry):
        table = find_markers(stored, marker_input(read_expression(gene_matrix(adata, **named), None, stored)), 1)
    else:
        table = read_markers(stored)["table"]
    best = label_table(table, nodes, n_genes)
    best["gene"] = gene_columns(adata, best["gene"])["gene"]
    return {int(node): genes.tolist() for node, genes in best.groupby("node")["gene"]}
