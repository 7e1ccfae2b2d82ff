"""Chooses a model's genes, and brings a query's genes into the same order and onto the same scale."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sctree._arguments import check_present, listing
from sctree._columns import as_flags
from sctree._input import stored
from sctree._input.blocks import Block, dense, row_blocks, row_sums, scale_rows, spread_rows, stored_values
from sctree._input.expression import Expression, GeneMatrix
from sctree._settings import logger, warn

N_VARIABLE_GENES = 2000
MIN_OVERLAP = 0.5
_CELLS_FOR_VARIANCE = 20_000
_CELLS_FOR_MEANS = 2000
_LARGEST_TOTAL = 1e7  # ten times counts per million
_ROUNDING = 1e-3  # totals this close are the same total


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
    return np.arange(n_genes) if n_genes <= N_VARIABLE_GENES else _variable_genes(expression)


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
    import anndata as ad
    import scanpy as sc

    rows = spread_rows(len(expression.matrix.cells), _CELLS_FOR_VARIANCE)
    if expression.scale == "scaled":
        moments = sum(np.stack([dense(b).sum(0), (dense(b) ** 2).sum(0)]) for _, b in expression.blocks(rows))
        mean, square = np.asarray(moments) / len(rows)
        variance = square - mean**2
        # After scaling to unit variance, no gene is more variable than another.
        is_flat = np.ptp(np.percentile(variance, [50, 99])) < 0.1 * np.median(variance)
        return np.arange(len(mean)) if is_flat else np.sort(np.argsort(-variance, kind="stable")[:N_VARIABLE_GENES])
    sample = sparse.csr_matrix(sparse.vstack([sparse.csr_array(block) for _, block in expression.blocks(rows)]))
    sample.eliminate_zeros()
    seen = np.flatnonzero(np.bincount(sample.indices, minlength=sample.shape[1]) >= min(3, len(rows)))
    if len(seen) <= N_VARIABLE_GENES:
        return seen
    private = ad.AnnData(sample[:, seen])
    if expression.scale == "log" and expression.matrix.log_base:
        private.uns["log1p"] = {"base": expression.matrix.log_base}
    sc.pp.highly_variable_genes(private, n_top_genes=N_VARIABLE_GENES, flavor="seurat")
    return seen[private.var["highly_variable"].to_numpy()]


@dataclass(frozen=True)
class Converted:
    """A query, and how it is brought onto a reference's scale."""

    query: Expression
    column: np.ndarray  # the query's column for each of the reference's genes, or -1
    source_base: float | None  # None if the values serve as they are
    target_base: float
    total: float

    def blocks(self, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Block]]:
        """Row numbers and their values over the query's own columns, sparse if stored so."""
        for part, block in row_blocks(self.query.matrix.values, rows):
            if self.source_base is not None:
                block = block if self.query.scale == "counts" else _unlog(block, self.source_base)
                totals = row_sums(block[:, self.column[self.column >= 0]])
                if not totals.all():
                    cell = self.query.matrix.cells[part[totals.argmin()]]
                    raise ValueError(f"Cell {cell!r} has no counts in any of the reference's genes. Remove it.")
                scale_rows(block, self.total / totals)
                stored_values(block)[:] = np.log1p(stored_values(block)) / np.float32(np.log(self.target_base))
            yield part, block


@dataclass(frozen=True)
class GeneSpace:
    """What a model remembers of its genes and their scale."""

    names: np.ndarray  # all the reference's genes, since totals run over all of them
    ids: np.ndarray  # their stable ids; empty if the reference had none
    used: np.ndarray  # the model's genes, as positions in `names`
    mean: np.ndarray  # of the model's genes; stands in for those that a query lacks
    scale: str  # the reference's
    log_base: float  # NaN if unknown, and then counts cannot be converted
    share: np.ndarray  # each gene's share of a cell's total
    totals: np.ndarray  # the lowest, median and highest total of a normalised cell

    @classmethod
    def fit(cls, expression: Expression, used: np.ndarray) -> GeneSpace:
        """Describe the genes at columns `used`."""
        matrix = expression.matrix
        rows = spread_rows(len(matrix.cells), _CELLS_FOR_MEANS)
        blocks = [block for _, block in expression.blocks(rows)]
        mean = np.concatenate([dense(block[:, used]) for block in blocks]).mean(0, dtype=np.float64)
        base = _log_base(expression, blocks)
        share = np.zeros(len(matrix.genes))
        totals = np.full(3, np.nan)
        if not np.isnan(base):
            linear = [_unlog(block, base) for block in blocks]
            share = np.sum([row_sums(block.T) for block in linear], axis=0)
            share /= share.sum()
            totals = np.percentile(np.concatenate([row_sums(block) for block in linear]), [0, 50, 100])
        if expression.scale == "counts":
            totals[:] = expression.target_sum
        ids = _strings(matrix.names.ids)
        names = np.asarray(matrix.genes, dtype=str)
        return cls(names, ids, used, mean, expression.scale, base, share.astype(np.float32), totals)

    def to_entry(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return stored.GENES.dump(self)

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> GeneSpace:
        """The inverse of `to_entry`."""
        values = stored.GENES.load(entry)
        values["names"] = _strings(values["names"])
        values["ids"] = _strings(values["ids"])
        return cls(**values)

    def convert(self, query: Expression) -> Converted:
        """All the query's genes on the reference's scale, without a word on the overlap."""
        return self._convert(query, self.align(query.matrix, quiet=True))

    def blocks(self, query: Expression) -> Iterator[np.ndarray]:
        """The query's values of the model's genes on the reference's scale, in dense row blocks."""
        converted = self._convert(query, self.align(query.matrix))
        column = converted.column[self.used]
        present = column >= 0
        for part, block in converted.blocks():
            values = np.tile(self.mean.astype(np.float32), (len(part), 1))
            values[:, present] = dense(block[:, column[present]])
            yield values

    def _convert(self, query: Expression, column: np.ndarray) -> Converted:
        shared = np.flatnonzero(column >= 0)
        target = self.totals * (self.share[shared].sum(dtype=np.float64) if len(shared) < len(column) else 1)
        source_base = self._base_to_convert_from(query, column[shared], target)
        return Converted(query, column, source_base, self.log_base, target[1])

    def align(self, query: GeneMatrix, *, quiet: bool = False) -> np.ndarray:
        """The query's column for each reference gene, or -1."""
        theirs = np.asarray(query.genes, dtype=str)
        if np.array_equal(theirs, self.names):
            return np.arange(len(theirs))
        their_keys = [theirs, *query.names.keys]
        pairs = [(ours, other) for ours in (self.names, self.ids) if len(ours) for other in their_keys]
        ours, other = max(pairs, key=lambda pair: pd.Index(pair[0][self.used]).isin(pair[1]).sum())
        found = pd.Index(ours[self.used]).isin(other)
        overlap = f"The query has {found.sum()} of the model's {len(found)} genes ({found.mean():.0%})"
        if found.mean() < MIN_OVERLAP and not quiet:
            cause = _cause_of_low_overlap(self.names[self.used], theirs)
            raise ValueError(f"{overlap}; at least {MIN_OVERLAP:.0%} are needed. {cause}")
        for side, keys in (("reference", pd.Index(ours)), ("query", pd.Index(other))):
            if len(repeated := keys[keys.duplicated()].intersection(ours[self.used][found])):
                raise ValueError(
                    f"The {side} has several genes called {listing(repeated)}, so they cannot be matched. "
                    "Call `var_names_make_unique()` on both, before fitting."
                )
        if found.mean() < 0.8 and not quiet:
            warn(f"{overlap}. The others are set to the reference's means, which blurs the result.")
        elif not quiet:
            logger.info(f"{overlap}.")
        first = pd.Series(np.arange(len(other)), index=other)
        return first[~first.index.duplicated()].reindex(ours, fill_value=-1).to_numpy()

    def _base_to_convert_from(self, query: Expression, shared: np.ndarray, target: np.ndarray) -> float | None:
        """The base of the query's logs if it must be normalised again; None if its values serve as they are."""
        if (query.scale == "scaled") != (self.scale == "scaled"):
            raise ValueError(
                f"The query's values look like {_DESCRIPTIONS[query.scale]}, but the model was fitted on "
                f"{_DESCRIPTIONS[self.scale]}, and one cannot be turned into the other. Choose a matching "
                "`layer`, or pass `input_scale` if the query's scale was misjudged."
            )
        if np.isnan(self.log_base):
            if query.scale == "counts":
                raise ValueError(
                    "The query holds counts, but the model was fitted on logs whose normalisation is unknown. "
                    "Normalise and log the query as the reference was."
                )
            return None
        base = query.matrix.log_base or self.log_base
        if query.scale == "counts" or not np.isclose(base, self.log_base):
            return base
        rows = spread_rows(len(query.matrix.cells), _CELLS_FOR_MEANS)
        total = np.median(np.concatenate([row_sums(_unlog(b[:, shared], base)) for _, b in query.blocks(rows)]))
        if total > max(_LARGEST_TOTAL, 10 * target[2]):
            raise ValueError(
                f"The query's values were taken for logs, but undoing them gives totals of about {total:.0e}. If they "
                "are counts that are not whole numbers, pass `input_scale='counts'`. If they are logs, record their "
                "base, such as `query.uns['log1p'] = {'base': 2}`."
            )
        # With genes missing, a total is only an estimate of the depth that the query was normalised to.
        slack = 1.5
        if len(shared) == len(self.names) == len(query.matrix.genes):
            slack = 1 + _ROUNDING if target[2] < target[0] * (1 + _ROUNDING) else 1.05
        if target[0] / slack <= total <= target[2] * slack:
            return None
        logger.info("The query was normalised to another total; converting it to the reference's.")
        return base


_DESCRIPTIONS = {"counts": "counts", "log": "log-normalised values", "scaled": "scaled values (some are negative)"}


def _strings(values: Any) -> np.ndarray:
    return np.array(list(values), dtype=str)


def _unlog(block: Block, base: float) -> Block:
    linear = block.astype(np.float64)
    stored_values(linear)[:] = np.expm1(stored_values(linear) * np.log(base))
    return linear


def _log_base(expression: Expression, blocks: list[Block]) -> float:
    """The base as recorded, or else the one under which all cells have the same total."""
    if expression.scale != "log":
        return float(np.e if expression.scale == "counts" else np.nan)
    if expression.matrix.log_base:
        return expression.matrix.log_base
    for base in (np.e, 2.0, 10.0):
        totals = row_sums(_unlog(blocks[0], base))
        if np.ptp(totals) < 0.05 * np.median(totals):
            return float(base)
    return float("nan")


def _cause_of_low_overlap(ours: np.ndarray, theirs: np.ndarray) -> str:
    ours_ensembl, theirs_ensembl = (np.char.startswith(names, "ENS").mean() > 0.5 for names in (ours, theirs))
    if ours_ensembl != theirs_ensembl:
        return (
            f"The {'reference' if ours_ensembl else 'query'} names genes by Ensembl id and the other by symbol. "
            "Pass `gene_symbols`, the column of the query's var that holds names like the reference's."
        )
    if np.isin(np.char.upper(ours), np.char.upper(theirs)).mean() >= MIN_OVERLAP:
        return "The names differ in capitalisation, as mouse and human symbols do. Is the query of another species?"
    return (
        f"The model's genes look like {listing(ours[:3])} and the query's like {listing(theirs[:3])}. "
        "If the query was cut down to its own variable genes, pass it with all genes."
    )
