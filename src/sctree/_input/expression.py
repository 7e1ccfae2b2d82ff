"""Finds a gene matrix, checks it, tells its scale and reads it as log-normalised values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctree._arguments import DataError, check_choice, check_present, listing
from sctree._input import normalization
from sctree._input.blocks import Block, Derived, dense, map_blocks, row_blocks, spread_rows, stored_values, take_columns
from sctree._input.names import MISSING, GeneNames
from sctree._input.normalization import LINEAR, FaultyCellsError, Normalization
from sctree._input.survey import CELLS_FOR_CHECK, CELLS_FOR_MEANS, Survey, survey
from sctree._settings import logger
from sctree._train.runtime import SERIAL, Runtime, joined_rows

Scale = Literal["counts", "log", "scaled"]
_LARGEST_LOG_VALUE = 50  # Ct values of qPCR reach 40; normalised counts and TPM go far beyond


class InputMismatchError(DataError):
    """The AnnData lacks what a model reads, or holds values that are faulty or cannot be converted."""


@dataclass(frozen=True)
class GeneMatrix:
    """One of an AnnData's cells × genes matrices, as stored but without antibody tags. Read it with `row_blocks`."""

    values: Any
    names: GeneNames
    cells: pd.Index
    source: str  # "X", "raw.X" or "layers['name']"
    log_base: float | None  # None unless scanpy recorded that it took logs
    layer: str | None = None
    whole: GeneMatrix | None = None  # with the features that are not genes, if there are any
    kept: np.ndarray | None = None  # the genes' columns in `whole`

    @property
    def var(self) -> pd.DataFrame:
        """The genes' table."""
        return self.names.var

    @property
    def genes(self) -> pd.Index:
        """What the AnnData calls the genes. To print them, use `symbols`."""
        return self.names.names

    @property
    def symbols(self) -> pd.Index:
        """What to print for each gene."""
        return self.names.symbols

    def find(self, names: Iterable[object]) -> np.ndarray:
        """The column of each gene, given by name, symbol or id; negative if it is missing or ambiguous."""
        return self.names.find(names)

    def positions(self, names: Iterable[object]) -> np.ndarray:
        """As `find`, but a name that is missing or ambiguous is an error."""
        return self.names.positions(names, f"the genes of adata.{self.source}")

    def including(self, names: Iterable[object]) -> GeneMatrix:
        """The same matrix or, if one of `names` is an antibody tag or the like, the one with all features."""
        if self.whole is None:
            return self
        wanted = list(names)
        is_tag = (self.find(wanted) == MISSING) & (self.whole.find(wanted) != MISSING)
        return self.whole if is_tag.any() else self

    def columns(self, names: Sequence[str]) -> np.ndarray:
        """The stored values of a few genes or tags, cells × names."""
        matrix = self.including(names)
        positions = matrix.positions(names)
        return np.concatenate([dense(block[:, positions]) for _, block in row_blocks(matrix.values)])


@dataclass(frozen=True)
class Expression:
    """A checked gene matrix of known scale. Counts are normalised and logged as they are read."""

    matrix: GeneMatrix
    scale: Scale
    target_sum: float  # the median total, to which counts are normalised
    whole_numbers: bool
    guessed_scale: Scale | None = None  # what they look like, whatever the user declared

    @property
    def normalization(self) -> Normalization | None:
        """What the stored values need, if anything."""
        return Normalization(self.target_sum) if self.scale == "counts" else None

    def blocks(
        self, rows: np.ndarray | None = None, columns: np.ndarray | None = None, runtime: Runtime = SERIAL
    ) -> Iterator[tuple[np.ndarray, Block]]:
        """Row numbers and their values over all genes or some `columns`, on the host and sparse if stored so."""
        return self.normalized(self.normalization, rows, columns, runtime)

    def normalized(
        self, steps: Normalization | None, rows: np.ndarray | None, columns: np.ndarray | None, runtime: Runtime
    ) -> Iterator[tuple[np.ndarray, Block]]:
        """As `blocks`, under any normalisation."""

        def read(part: np.ndarray, block: Block) -> Block:
            block = block if steps is None else steps.apply(block, part)
            return block if columns is None else take_columns(columns, block)

        with self.naming_faults():
            yield from map_blocks(read, self.matrix.values, rows, label="Reading", runtime=runtime)

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        """Turn a `FaultyCellsError` into an error that names the cell and its fault."""
        try:
            yield
        except FaultyCellsError as error:
            detect_scale(self.matrix, self.scale, error.args[0])
            name = self.matrix.cells[error.args[0][0]]
            message = f"Cell {name!r} has no counts in any of the reference's genes. Remove it."
            raise InputMismatchError(message) from None

    def dense(self, columns: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """The values of some genes as one array."""
        blocks = (dense(block) for _, block in self.blocks(rows, columns))
        return joined_rows(blocks, len(self.matrix.cells if rows is None else rows))


def gene_matrix(
    adata: AnnData, *, layer: str | None = None, use_raw: bool | None = False, gene_symbols: str | None = None
) -> GeneMatrix:
    """The matrix that the arguments name. As in scanpy, ``use_raw=None`` means ``.raw`` if there is one."""
    if hasattr(adata, "mod"):
        raise TypeError(
            f"A MuData has no genes of its own. Pass one modality, as in `mdata[name]`: {listing(adata.mod)}."
        )
    if use_raw and layer is not None:
        raise ValueError("Pass either `layer` or `use_raw=True`, not both.")
    if use_raw and adata.raw is None:
        raise InputMismatchError("`use_raw=True`, but adata.raw is not set.")
    is_raw = layer is None and adata.raw is not None and (use_raw or use_raw is None)
    if is_raw and use_raw is None:
        logger.info("Reading genes from adata.raw; pass `use_raw=False` for adata.X.")
    holder = adata.raw if is_raw else adata
    source = "raw.X" if is_raw else "X"
    if layer is not None:
        check_present(layer, [name for name in adata.layers if name is not None], "adata.layers")
        source = f"layers[{layer!r}]"
    values = holder.X if layer is None else adata.layers[layer]
    if values is None or values.shape[1] == 0:
        raise InputMismatchError(f"adata.{source} holds no gene values.")
    if gene_symbols is not None:
        check_present(gene_symbols, holder.var.columns, "adata.raw.var" if is_raw else "adata.var")
    log_base = float(adata.uns["log1p"].get("base") or math.e) if "log1p" in adata.uns else None
    matrix = GeneMatrix(values, GeneNames(holder.var, gene_symbols), adata.obs_names, source, log_base, layer)
    is_gene = _gene_features(matrix.var)
    if is_gene.all():
        return matrix
    kept = np.flatnonzero(is_gene)
    names = GeneNames(matrix.var.iloc[kept], gene_symbols)
    genes = Derived(values, partial(take_columns, kept), (values.shape[0], len(kept)))
    return replace(matrix, values=genes, names=names, whole=matrix, kept=kept)


def _gene_features(var: pd.DataFrame) -> np.ndarray:
    """Which features are genes, where Cell Ranger has put antibody tags, guides or peaks beside them."""
    for column in ("feature_types", "feature_type"):
        if column in var.columns:
            is_gene = var[column].isin(["Gene Expression", "GEX"])
            if is_gene.any():
                return (is_gene | var[column].isna()).to_numpy(dtype=bool)
    return np.ones(len(var), dtype=bool)


def detect_scale(
    matrix: GeneMatrix,
    scale: Scale | None = None,
    rows: np.ndarray | None = None,
    *,
    runtime: Runtime = SERIAL,
    largest_kept: int = CELLS_FOR_MEANS,
) -> Expression:
    """Check every value (of `rows`, if given) in one pass, and detect the scale unless it is given.

    Of a matrix on disk, the pass also keeps those `rows`, or else the samples of up to `largest_kept` cells.
    """
    if scale is not None:
        check_choice("input_scale", scale, get_args(Scale))
    if len(matrix.cells) == 0:
        raise InputMismatchError("adata has no cells.")
    found, values = survey(matrix.values, rows, runtime, largest_kept)
    matrix = replace(matrix, values=values)
    numbers = np.arange(len(matrix.cells)) if rows is None else rows
    if len(faulty := numbers[~np.isfinite(found.totals)]):
        part, block = next(row_blocks(values, faulty[:1]))
        check_finite(block, matrix.cells[part], matrix.symbols, f"adata.{matrix.source}")
    guess = _guess_scale(matrix, found, rows)
    if scale not in (None, "scaled") and found.lowest < 0:
        raise InputMismatchError(
            f"`input_scale={scale!r}`, but adata.{matrix.source} has negative values. Pass 'scaled'."
        )
    scale = scale or guess
    if scale != "scaled" and len(empty := numbers[found.totals == 0]):
        raise InputMismatchError(
            f"Cell {matrix.cells[empty[0]]!r} has no counts in adata.{matrix.source}. Remove all such cells with "
            "`sc.pp.filter_cells(adata, min_genes=1)`."
        )
    return Expression(matrix, scale, float(np.median(found.totals)), found.whole_numbers, guess)


def _guess_scale(matrix: GeneMatrix, found: Survey, rows: np.ndarray | None) -> Scale:
    if found.lowest < 0:
        return "scaled"
    if found.whole_numbers:
        return "counts"
    rows = spread_rows(len(matrix.cells), CELLS_FOR_CHECK) if rows is None else rows
    _, sample = next(row_blocks(matrix.values, rows))
    base = normalization.base_by_steps(sample)
    if base == LINEAR or normalization.has_equal_totals(found.totals):  # normalised, but never logged
        return "counts"
    if np.isnan(base) and normalization.is_scaled_without_centring(matrix.values, matrix.var, sample):
        return "scaled"
    is_counts = found.highest > _LARGEST_LOG_VALUE or (np.isnan(base) and normalization.are_fractional_counts(sample))
    return "counts" if is_counts else "log"


def check_finite(block: Block, cells: pd.Index, genes: pd.Index | None, where: str) -> None:
    """Raise an error that names the first cell and gene (or column) with NaN or inf."""
    if np.isfinite(stored_values(block)).all():
        return
    entries = sparse.coo_array(block)
    first = np.flatnonzero(~np.isfinite(entries.data))[0]
    row = entries.row[first]
    column = entries.col[first]
    feature = f"column {column}" if genes is None else f"gene {genes[column]!r}"
    raise InputMismatchError(
        f"{where} has {'NaN' if np.isnan(entries.data[first]) else 'inf'} for cell {cells[row]!r}, {feature}. "
        "Remove those cells or genes, or replace the values, for example with `np.nan_to_num`."
    )
