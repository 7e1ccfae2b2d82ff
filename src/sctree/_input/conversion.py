"""Brings a query's values onto a reference's scale, or says why that cannot be done."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sctree._input import normalization
from sctree._input.blocks import dense, row_blocks, row_sums, spread_rows
from sctree._input.expression import Expression, InputMismatchError
from sctree._input.normalization import LARGEST_TOTAL, LINEAR, ROUNDING, Normalization, unlog
from sctree._input.scaling import clip_range, has_same_floor, is_centred, unscaled
from sctree._input.survey import CELLS_FOR_MEANS

if TYPE_CHECKING:
    from sctree._input.genes import GeneSpace

SCALED_WITHIN = (
    "The query was scaled or centred on its own, or turned into residuals, and not as the reference was. That moves "
    "its cells unless both hold the same types in the same shares."
)
_DESCRIPTIONS = {"counts": "counts", "log": "log-normalised values", "scaled": "scaled values or residuals"}


@dataclass(frozen=True)
class Converted:
    """A query, and how it is brought onto a reference's scale."""

    query: Expression
    column: np.ndarray  # the query's column for each of the reference's genes, or -1
    normalization: Normalization | None = None  # None if the values are used unchanged
    objection: str | None = None  # why the values cannot be trusted on the reference's scale
    caveat: str | None = None  # why the conversion is approximate


def convert(genes: GeneSpace, query: Expression, column: np.ndarray) -> Converted:
    """Decide how the query's values become the reference's, given the `column` of each gene."""
    if genes.scale == "scaled" and query.scale == "scaled":
        return Converted(query, column, objection=_scaled_apart(genes, query, column))
    caveat = None
    if query.scale == "scaled" and (logs := unscaled(query)) is not None:
        if np.isfinite(clip_range(sample_of(genes, query, column))[1]):
            caveat = "The query's scaling was undone, but its clipped values are lost. Pass its counts or logs."
        query = logs
    if "scaled" in (genes.scale, query.scale):
        raise InputMismatchError(_cannot_convert(genes, query))
    if np.isnan(genes.base):
        return Converted(query, column, objection=_other_level(genes, query, column), caveat=caveat)

    shared = np.flatnonzero(column >= 0)
    share = genes.share[shared].sum(dtype=np.float64) if len(shared) < len(column) else 1
    target = genes.totals * share  # the lowest, median and highest total over the shared genes
    base = LINEAR if query.scale == "counts" else _base_to_convert_from(genes, query, column, target, share)
    if base is None:
        return Converted(query, column, caveat=caveat)
    if _are_unequal(target):
        caveat = (
            "The reference's cells have unequal totals, as after removing genes, so the query's normalisation to the "
            "same total is only approximate. For an exact result, normalise and log it as the reference was."
        )
    counted = None if len(shared) == len(query.matrix.genes) else column[shared]
    return Converted(query, column, Normalization(float(target[1]), base, float(genes.base), counted), caveat=caveat)


def sample_of(genes: GeneSpace, query: Expression, column: np.ndarray) -> np.ndarray:
    """The stored values of those of the model's genes that the query has, in the cells that `GeneSpace.fit` reads."""
    columns = column[genes.used]
    rows = spread_rows(len(query.matrix.cells), CELLS_FOR_MEANS)
    return np.concatenate(
        [dense(block[:, columns[columns >= 0]]) for _, block in row_blocks(query.matrix.values, rows)]
    )


def _base_to_convert_from(
    genes: GeneSpace, query: Expression, column: np.ndarray, target: np.ndarray, share: float
) -> float | None:
    """The base of the query's logs if it must be normalised again; None if its values are used unchanged."""
    blocks = [block for _, block in query.blocks(spread_rows(len(query.matrix.cells), CELLS_FOR_MEANS))]
    base = query.matrix.log_base or normalization.base_by_totals(blocks[0])
    base = normalization.base_by_steps(blocks[0]) if np.isnan(base) else base
    base = genes.base if np.isnan(base) or base == LINEAR else base
    if not np.isclose(base, genes.base):
        return base
    shared = column[column >= 0]
    totals = np.concatenate([row_sums(unlog(block[:, shared], base)) for block in blocks])
    total = np.median(totals)
    if total > max(LARGEST_TOTAL, 10 * target[2]):
        raise InputMismatchError(
            f"The query's values were taken for logs, but undoing them gives totals of about {total:.0e}. If they "
            "were never logged, pass `input_scale='counts'`. If they are logs, record their base, such as "
            "`query.uns['log1p'] = {'base': 2}`."
        )
    # With genes missing on either side, a total is only an estimate of the depth that the query was normalised to.
    slack = 1.5
    if len(shared) == len(column) == len(query.matrix.genes) and not _are_unequal(target):
        slack = 1 + ROUNDING if target[2] < target[0] * (1 + ROUNDING) else 1.05
    elif share < 0.95 and normalization.has_equal_totals(totals):  # it was normalised on just these genes
        slack = 1.05
    return None if target[0] / slack <= total <= target[2] * slack else base


def _are_unequal(totals: np.ndarray) -> bool:
    """Whether the lowest and highest total are too far apart to stand for one."""
    return bool(totals[2] > 1.2 * totals[0])


def _scaled_apart(genes: GeneSpace, query: Expression, column: np.ndarray) -> str | None:
    """The objection to a query that was not scaled together with the reference."""
    found = column[genes.used] >= 0
    values = sample_of(genes, query, column)
    if genes.floor is None:  # the reference's scaling is unknown, so only centring can show another
        return SCALED_WITHIN if is_centred(values) else None
    if has_same_floor(values, genes.floor[found]):
        return None
    # Zeros that share a value in each gene show another scaling even in a subset, which is no longer centred.
    has_own_floor = len(values) >= 10 and (values == values.min(0)).mean() > 0.3
    if has_own_floor or is_centred(values):
        return f"{SCALED_WITHIN} Fit the reference on counts or logs, such as those of `reference.raw.to_adata()`."
    return None


def _other_level(genes: GeneSpace, query: Expression, column: np.ndarray) -> str | None:
    """With the reference's normalisation unknown, only the overall level can show that the query's is another."""
    remedy = "Normalise and log the query as the reference was."
    if query.scale == "counts":
        raise InputMismatchError(
            f"The query holds counts, but the model was fitted on logs whose normalisation is unknown. {remedy}"
        )
    found = column[genes.used] >= 0
    values = sample_of(genes, query, column)
    ratio = values.mean() / (genes.mean[found].mean() + 1e-12)
    # One cell type may express few of the genes, but it expresses those at the usual level.
    fewer = 1 if genes.detection is None else np.mean(values != 0) / (genes.detection[genes.used][found].mean() + 1e-12)
    if len(query.matrix.cells) < 10 or 0.5 < ratio < 2 or 0.5 * fewer < ratio < 2 * fewer:
        return None
    return f"The query's values are {ratio:.2g} times the reference's, whose log base and total are unknown. {remedy}"


def _cannot_convert(genes: GeneSpace, query: Expression) -> str:
    remedy = "Pass the query's counts or logs, with `layer` or `use_raw=True`"
    if genes.scale == "scaled":
        remedy = "Fit the reference on its counts or logs, with `layer` or on `reference.raw.to_adata()`"
    return (
        f"The query's values look like {_DESCRIPTIONS[query.scale]}, but the model was fitted on "
        f"{_DESCRIPTIONS[genes.scale]}, and one cannot be turned into the other. {remedy}; or pass `input_scale` if "
        "the query's scale was misjudged."
    )
