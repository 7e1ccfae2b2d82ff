"""Finds a gene matrix, checks it, tells its scale and reads it as log-normalised values."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from sctree._arguments import check_choice, check_present
from sctree._input.blocks import Block, dense, row_blocks, row_sums, scale_rows, stored_values
from sctree._settings import logger

if TYPE_CHECKING:
    from anndata import AnnData

Scale = Literal["counts", "log", "scaled"]
_LARGEST_LOG_VALUE = 50  # Ct values of qPCR reach 40; normalised counts and TPM go far beyond


@dataclass(frozen=True)
class GeneMatrix:
    """One of an AnnData's cells × genes matrices, as stored."""

    values: Any
    var: pd.DataFrame
    genes: pd.Index
    cells: pd.Index
    source: str  # "X", "raw.X" or "layers['name']"
    log_base: float | None  # None unless scanpy recorded that it took logs

    def positions(self, names: Sequence[str]) -> np.ndarray:
        """The column of each named gene; a name that is missing or ambiguous is an error."""
        columns = []
        for name in names:
            check_present(name, self.genes, f"the genes of adata.{self.source}")
            found = np.flatnonzero(self.genes == name)
            if len(found) > 1:
                raise ValueError(f"{len(found)} genes are called {name!r}. Call `adata.var_names_make_unique()` first.")
            columns.append(found[0])
        return np.array(columns, dtype=np.int64)

    def columns(self, names: Sequence[str]) -> np.ndarray:
        """The stored values of a few genes, cells × genes."""
        positions = self.positions(names)
        return np.concatenate([dense(block[:, positions]) for _, block in row_blocks(self.values)])


@dataclass(frozen=True)
class Expression:
    """A checked gene matrix of known scale. Counts are normalised and logged as they are read."""

    matrix: GeneMatrix
    scale: Scale
    target_sum: float  # the median total, to which counts are normalised
    whole_numbers: bool
    checksum: int  # of the values that were checked

    def blocks(self, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Block]]:
        """Row numbers and their values over all genes, sparse if stored so."""
        for part, block in row_blocks(self.matrix.values, rows):
            if self.scale == "counts":
                scale_rows(block, self.target_sum / row_sums(block))
                np.log1p(stored_values(block), out=stored_values(block))
            yield part, block

    def dense(self, columns: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """The values of some genes as one array."""
        return np.concatenate([dense(block[:, columns]) for _, block in self.blocks(rows)])


def gene_matrix(
    adata: AnnData, *, layer: str | None = None, use_raw: bool | None = False, gene_symbols: str | None = None
) -> GeneMatrix:
    """The matrix that the arguments name. As in scanpy, ``use_raw=None`` means ``.raw`` if there is one."""
    if use_raw and layer is not None:
        raise ValueError("Pass either `layer` or `use_raw=True`, not both.")
    if use_raw and adata.raw is None:
        raise ValueError("`use_raw=True`, but adata.raw is not set.")
    if layer is not None:
        check_present(layer, [name for name in adata.layers if name is not None], "adata.layers")
        values = adata.layers[layer]
        var = adata.var
        source = f"layers[{layer!r}]"
    elif adata.raw is not None and (use_raw or use_raw is None):
        values = adata.raw.X
        var = adata.raw.var
        source = "raw.X"
        if use_raw is None:
            logger.info("Reading genes from adata.raw; pass `use_raw=False` for adata.X.")
    else:
        values = adata.X
        var = adata.var
        source = "X"
    if values is None or values.shape[1] == 0:
        raise ValueError(f"adata.{source} holds no gene values.")
    if hasattr(var, "to_memory"):
        var = var.to_memory()
    if gene_symbols is not None:
        check_present(gene_symbols, var.columns, "adata.raw.var" if source == "raw.X" else "adata.var")
    genes = pd.Index(np.asarray(var.index if gene_symbols is None else var[gene_symbols], dtype=str), dtype=object)
    log_base = float(adata.uns["log1p"].get("base") or np.e) if "log1p" in adata.uns else None
    return GeneMatrix(values, var, genes, adata.obs_names, source, log_base)


def detect_scale(matrix: GeneMatrix, scale: Scale | None = None, rows: np.ndarray | None = None) -> Expression:
    """Check every value (of `rows`, if given) in one pass, and detect the scale unless it is given."""
    if scale is not None:
        check_choice("input_scale", scale, get_args(Scale))
    if len(matrix.cells) == 0:
        raise ValueError("adata has no cells.")
    lowest = 0.0
    highest = 0.0
    whole = True
    checksum = 0
    sums = []
    for part, block in row_blocks(matrix.values, rows):
        check_finite(block, matrix.cells[part], matrix.genes, f"adata.{matrix.source}")
        values = stored_values(block)
        lowest = min(lowest, values.min(initial=0))
        highest = max(highest, values.max(initial=0))
        whole = whole and bool((values == np.rint(values)).all())
        sums.append(row_sums(block))
        for array in (values, block.indices, block.indptr) if sparse.issparse(block) else (values,):
            checksum = zlib.crc32(array.data, checksum)
    if scale is None:
        scale = "scaled" if lowest < 0 else "counts" if whole or highest > _LARGEST_LOG_VALUE else "log"
    elif scale != "scaled" and lowest < 0:
        raise ValueError(f"`input_scale={scale!r}`, but adata.{matrix.source} has negative values. Pass 'scaled'.")
    totals = np.concatenate(sums)
    if scale != "scaled" and len(empty := np.flatnonzero(totals == 0)):
        first = matrix.cells[empty[0] if rows is None else rows[empty[0]]]
        raise ValueError(
            f"Cell {first!r} has no counts in adata.{matrix.source} ({len(empty)} such cells in all). "
            "Remove them with `sc.pp.filter_cells(adata, min_genes=1)`."
        )
    return Expression(matrix, scale, float(np.median(totals)), whole, checksum)


def check_finite(block: Block, cells: pd.Index, genes: pd.Index | None, where: str) -> None:
    """Raise an error that names the first cell and gene (or column) with NaN or inf."""
    if np.isfinite(stored_values(block)).all():
        return
    entries = sparse.coo_array(block)
    first = np.flatnonzero(~np.isfinite(entries.data))[0]
    row = entries.row[first]
    column = entries.col[first]
    feature = f"column {column}" if genes is None else f"gene {genes[column]!r}"
    raise ValueError(
        f"{where} has {'NaN' if np.isnan(entries.data[first]) else 'inf'} for cell {cells[row]!r}, {feature}. "
        "Remove those cells or genes, or replace the values, for example with `np.nan_to_num`."
    )
