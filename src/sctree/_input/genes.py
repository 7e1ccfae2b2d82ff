"""Chooses a model's genes, and brings a query's genes into the same order and onto the same scale."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd

from sctree._arguments import check_present
from sctree._columns import as_flags
from sctree._input import alignment
from sctree._input.blocks import Block, dense, row_blocks, row_sums, spread_rows
from sctree._input.conversion import Converted, convert, sample_of
from sctree._input.expression import Expression, GeneMatrix, InputMismatchError, Scale
from sctree._input.normalization import LINEAR, Normalization, base_by_steps, base_by_totals, unlog
from sctree._input.survey import CELLS_FOR_MEANS, CELLS_FOR_VARIANCE
from sctree._settings import warn
from sctree._store import Schema

if TYPE_CHECKING:
    from sctree._input.tensors.pca import GeneSample
    from sctree._input.tensors.rows import Rows

N_VARIABLE_GENES = 2000
_BINS_OF_MEANS = 20
_FLAT_VARIANCES = 0.1  # their range from the median to the 99th percentile, over the median
_SAME_MEANS = 0.2  # the distance of a query's gene means from the reference's, over the length of those
_SHARE_UNDETECTED = 0.05  # of the cells, in the median gene
_STORED = Schema(
    "names",
    "ids",
    "symbols",
    "used",
    "mean",
    "scale",
    "log_base",
    "likely_base",
    "guessed_scale",
    "layer",
    "share",
    "totals",
    "detection",
    "floor",
    "factors",
    "noise",
    "is_measured",
)


def choose_genes(expression: Expression, mask_var: str | np.ndarray | None = None) -> np.ndarray:
    """Columns of the masked genes, else of the marked highly variable ones, else of 2,000 chosen here."""
    matrix = expression.matrix
    if mask_var is not None:
        mask = read_mask(matrix, mask_var)
        mask = mask if matrix.kept is None else mask[matrix.kept]
        if not mask.any():
            raise ValueError("`mask_var` selects no gene.")
        return np.flatnonzero(mask)
    if "highly_variable" in matrix.var:
        marked = as_flags(matrix.var["highly_variable"], "adata.var['highly_variable']")
        if marked.any():
            return np.flatnonzero(marked)
    n_genes = len(matrix.genes)
    if n_genes <= N_VARIABLE_GENES:
        return np.arange(n_genes)
    return _variable_genes(expression)


def read_mask(matrix: GeneMatrix, mask_var: str | np.ndarray) -> np.ndarray:
    """A flag for each row of ``var``, antibody tags included."""
    var = (matrix.whole or matrix).var
    if isinstance(mask_var, str):
        check_present(mask_var, var.columns, "adata.var")
        return as_flags(var[mask_var], f"adata.var[{mask_var!r}], the `mask_var`,")
    if np.shape(mask_var) != (len(var),):
        raise ValueError(f"`mask_var` must be a column of adata.var or an array with {len(var)} True or False values.")
    return as_flags(mask_var, "`mask_var`")


def _variable_genes(expression: Expression) -> np.ndarray:
    """As scanpy's ``flavor="seurat"`` chooses them, but from sums over blocks, so that the sample is never held."""
    rows = spread_rows(len(expression.matrix.cells), CELLS_FOR_VARIANCE)
    is_scaled = expression.scale == "scaled"
    base = (expression.matrix.log_base if expression.scale == "log" else None) or math.e
    sums = np.zeros((3, len(expression.matrix.genes)))
    for _, block in expression.blocks(rows):
        linear = unlog(block, LINEAR if is_scaled else base)
        sums += row_sums((linear != 0).T), row_sums(linear.T), row_sums((linear * linear).T)
    mean, square = sums[1:] / len(rows)
    variance = (square - mean**2) * len(rows) / max(len(rows) - 1, 1)
    if is_scaled:
        # After scaling to unit variance, no gene is more variable than another.
        is_flat = np.ptp(np.percentile(variance, [50, 99])) < _FLAT_VARIANCES * np.median(variance)
        return np.arange(len(mean)) if is_flat else np.sort(np.argsort(-variance, kind="stable")[:N_VARIABLE_GENES])
    seen = np.flatnonzero(sums[0] >= min(3, len(rows)))
    if len(seen) <= N_VARIABLE_GENES:
        return seen
    # Each gene's log dispersion, as a z-score among genes of a like mean (Satija et al. 2015).
    dispersion = pd.Series(np.log(np.where(variance[seen] > 0, variance[seen] / mean[seen], np.nan)))
    alike = dispersion.groupby(pd.cut(np.log1p(mean[seen]), _BINS_OF_MEANS, labels=False))
    score = ((dispersion - alike.transform("mean")) / alike.transform("std")).mask(alike.transform("count") == 1, 1)
    score = score.where(dispersion.notna()).fillna(-np.inf).to_numpy()
    return seen[score >= np.sort(score)[-N_VARIABLE_GENES]]


@dataclass(frozen=True)
class GeneReader:
    """Turns a block of a matrix into a model's genes on the model's scale."""

    normalization: Normalization | None
    columns: np.ndarray  # of those of the model's genes that the matrix has
    completion: alignment.Completion | None = None  # if it lacks any

    def read(self, rows: np.ndarray, block: Block, device: str) -> "Rows":
        """The block of these `rows`, on the device."""
        from sctree._input.tensors.rows import Rows

        cells = Rows.load(block, self.normalization, self.columns, rows, device=device)
        if self.completion is None:
            return cells
        return Rows(self.completion.apply(cells.dense()), (len(cells), len(self.completion.mean)))


@dataclass(frozen=True)
class GeneSpace:
    """What a model remembers of its genes and their scale."""

    names: np.ndarray  # all the reference's genes, since totals run over all of them
    ids: np.ndarray  # their stable ids; empty if the reference had none
    used: np.ndarray  # the model's genes, as positions in `names`
    mean: np.ndarray  # of the model's genes
    scale: str  # the reference's
    log_base: float  # as recorded, or as equal totals show it; else NaN
    share: np.ndarray  # each gene's share of a cell's total
    totals: np.ndarray  # the lowest, median and highest total of a normalised cell
    symbols: np.ndarray  # of all genes; empty unless the reference called them by ids
    likely_base: float | None = None  # without a `log_base`, the one that the steps between values show
    guessed_scale: str | None = None  # what the values were taken for, if the user had to declare their scale
    layer: str | None = None  # that the values came from
    detection: np.ndarray | None = None  # the share of cells that have each of all genes
    floor: np.ndarray | None = None  # the least value of each of the model's genes, if they are scaled
    factors: np.ndarray | None = None  # the model's genes × components, for estimating those that a query lacks
    noise: np.ndarray | None = None  # the variance that the factors leave of each gene
    is_measured: bool = False  # whether the values are counts or have a limit of detection, which coordinates lack

    @classmethod
    def fit(cls, expression: Expression, used: np.ndarray) -> Self:
        """Describe the genes at columns `used`."""
        matrix = expression.matrix
        is_scaled = expression.scale == "scaled"
        rows = spread_rows(len(matrix.cells), CELLS_FOR_MEANS)
        blocks = [block for _, block in expression.blocks(rows)]
        values = np.concatenate([dense(block[:, used]) for block in blocks])
        log_base, likely_base = _log_base(expression, blocks[0])
        base = likely_base or log_base
        share = np.zeros(len(matrix.genes))
        totals = np.full(3, np.nan)
        if not np.isnan(base):
            linear = [unlog(block, base) for block in blocks]
            share = np.sum([row_sums(block.T) for block in linear], axis=0)
            share /= share.sum()
            totals = np.percentile(np.concatenate([row_sums(block) for block in linear]), [0, 50, 100])
        if expression.scale == "counts":
            totals[:] = expression.target_sum
        detection = np.sum([row_sums((block != 0).T) for block in blocks], axis=0) / len(rows)
        symbols = matrix.names.plain_symbols
        n_undetected = np.median((values == values.min(0)).sum(0)) - 1
        return cls(
            names=_strings(matrix.genes),
            ids=_strings(matrix.names.ids),
            used=used,
            mean=values.mean(0, dtype=np.float64),
            scale=expression.scale,
            log_base=log_base,
            share=share.astype(np.float32),
            totals=totals,
            symbols=_strings([] if symbols.equals(matrix.genes) else symbols),
            likely_base=likely_base,
            guessed_scale=None if expression.guessed_scale == expression.scale else expression.guessed_scale,
            layer=matrix.layer,
            detection=None if is_scaled else detection.astype(np.float32),
            floor=values.min(0) if is_scaled else None,
            is_measured=bool(expression.scale == "counts" or n_undetected > _SHARE_UNDETECTED * len(rows)),
        )

    def with_factors(self, sample: "GeneSample", scores: np.ndarray) -> Self:
        """The same, able to estimate missing genes. `scores` are the components of the cells in `sample`."""
        from sctree._input.tensors.pca import regress_on

        factors = regress_on(sample, scores)
        return replace(self, factors=factors, noise=alignment.noise_variances(factors, sample.variance))

    @property
    def base(self) -> float:
        """The base that a query is converted to. If it is NaN, counts cannot be converted."""
        return self.likely_base or self.log_base

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return _STORED.dump(self)

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        values = _STORED.load(entry)
        for name in ("names", "ids", "symbols"):
            values[name] = _strings(values[name])
        return cls(**values)

    def align(self, query: GeneMatrix, *, quiet: bool = False, check: bool = True) -> np.ndarray:
        """The query's column for each reference gene, or -1.

        Unless `quiet`, a low overlap warns or is refused, and with `check` so are row numbers that the values refute.
        """
        column = alignment.match_genes(self, query)
        padded = alignment.padded_genes(self, query, column)
        if not quiet:
            alignment.check_overlap(self, query, column, padded)
        if check and not quiet:
            alignment.check_row_numbers(self, query, column)
        return np.where(padded | (column < 0), -1, column)

    def blocks(self, query: Expression) -> Iterator[np.ndarray]:
        """The query's values of the model's genes on the reference's scale, in dense row blocks."""
        reader = self.reader(convert(self, query, self.align(query.matrix)))
        with query.naming_faults():
            yield from (reader.read(*block, "cpu").dense().cpu().numpy() for block in row_blocks(query.matrix.values))

    def reader(self, converted: Converted, *, check: bool = True) -> GeneReader:
        """What gives the model's genes from the blocks of a query, after any refusal or warning."""
        if check and converted.objection:
            advice = "To map it as it is, pass `check_input=False` to `tl.ingest`."
            raise InputMismatchError(f"{converted.objection} {advice}")
        if check and converted.caveat:
            warn(converted.caveat)
        column = converted.column[self.used]
        measured = column >= 0
        completion = None if measured.all() else alignment.Completion(measured, self.mean, self.factors, self.noise)
        return GeneReader(converted.normalization, column[measured], completion)

    def as_fitted(self, query: Expression) -> Expression:
        """The query under the reference's scale, if its own was guessed and its values are of the reference's kind."""
        if query.scale == self.scale:
            return query
        if query.scale == self.guessed_scale:
            _, sample = next(row_blocks(query.matrix.values))
            has_logs = query.matrix.log_base or base_by_totals(sample) > LINEAR or base_by_steps(sample) > LINEAR
            is_same_kind = not (has_logs and query.scale == "log")
        elif self.scale != "counts" and (np.isnan(self.base) or not query.whole_numbers):
            column = alignment.match_genes(self, query.matrix)
            mean = self.mean[column[self.used] >= 0]
            gap = sample_of(self, query, column).mean(0) - mean
            is_same_kind = np.linalg.norm(gap) < _SAME_MEANS * np.linalg.norm(mean)
        else:
            return query
        return replace(query, scale=cast(Scale, self.scale)) if is_same_kind else query


def _strings(values: Any) -> np.ndarray:
    return np.array(list(values), dtype=str)


def _log_base(expression: Expression, sample: Block) -> tuple[float, float | None]:
    """The base as recorded or as equal totals show it, or NaN; and then the one that the steps show, if any."""
    if expression.scale != "log":
        return math.e if expression.scale == "counts" else math.nan, None
    base = expression.matrix.log_base or base_by_totals(sample)
    likely = base_by_steps(sample) if np.isnan(base) else np.nan
    return base, likely if likely > LINEAR else None
