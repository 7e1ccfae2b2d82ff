"""Brings a query's values onto a reference's scale, undoing any scaling of genes, or says why that cannot be done."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sctree._input import normalization
from sctree._input.blocks import Block, Derived, dense, row_blocks, row_sums, spread_rows, stored_values
from sctree._input.expression import Expression, InputMismatchError, detect_scale
from sctree._input.normalization import LARGEST_TOTAL, LINEAR, ROUNDING, Normalization, unlog
from sctree._input.survey import CELLS_FOR_CHECK, CELLS_FOR_MEANS

if TYPE_CHECKING:
    from sctree._input.genes import GeneSpace

SCALED_WITHIN = (
    "The query was scaled or centred on its own, or turned into residuals, and not as the reference was. That moves "
    "its cells unless both hold the same types in the same shares."
)
_DESCRIPTIONS = {"counts": "counts", "log": "log-normalised values", "scaled": "scaled values or residuals"}
_FEWEST_CELLS = 10  # fewer show neither a floor nor a level
_SLACK_OF_ESTIMATE = 1.5  # the factor by which a query's total may differ, if it is only an estimate
_SLACK_OF_TOTAL = 1.05  # and if it is known
_SLACK_OF_LOGS = 10  # the factor above the reference's highest total, from which values cannot have been logs
_UNEQUAL_TOTALS = 1.2  # the highest over the lowest
_SLACK_OF_LEVEL = 2  # the factor by which a query's mean value may differ
_SHARE_AT_OWN_FLOOR = 0.3  # at least, of the values of scaled counts
_NEAR_ZERO = 0.01  # times a gene's spread
_ROUNDED_ZERO = 0.001  # and at most this, in logs
_SHARE_AT_FLOOR = 0.3  # at least; a gene that every cell of a sample expresses shows no floor
_CENTRED_Z = 0.35  # half the median of |N(0, 1)|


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
    blocks = row_blocks(query.matrix.values, rows)
    return np.concatenate([dense(block[:, columns[columns >= 0]]) for _, block in blocks])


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
    if total > max(LARGEST_TOTAL, _SLACK_OF_LOGS * target[2]):
        raise InputMismatchError(
            f"The query's values were taken for logs, but undoing them gives totals of about {total:.0e}. If they "
            "were never logged, pass `input_scale='counts'`. If they are logs, record their base, such as "
            "`query.uns['log1p'] = {'base': 2}`."
        )
    # With genes missing on either side, a total is only an estimate of the depth that the query was normalised to.
    slack = _SLACK_OF_ESTIMATE
    if len(shared) == len(column) == len(query.matrix.genes) and not _are_unequal(target):
        slack = 1 + ROUNDING if target[2] < target[0] * (1 + ROUNDING) else _SLACK_OF_TOTAL
    elif share < 1 / _SLACK_OF_TOTAL and normalization.has_equal_totals(totals):
        slack = _SLACK_OF_TOTAL  # it was normalised on just these genes
    return None if target[0] / slack <= total <= target[2] * slack else base


def _are_unequal(totals: np.ndarray) -> bool:
    """Whether the lowest and highest total are too far apart to stand for one."""
    return bool(totals[2] > _UNEQUAL_TOTALS * totals[0])


def _scaled_apart(genes: GeneSpace, query: Expression, column: np.ndarray) -> str | None:
    """The objection to a query that was not scaled together with the reference."""
    found = column[genes.used] >= 0
    values = sample_of(genes, query, column)
    if genes.floor is None:  # the reference's scaling is unknown, so only centring can show another
        return SCALED_WITHIN if is_centred(values) else None
    if has_same_floor(values, genes.floor[found]):
        return None
    # Zeros that share a value in each gene show another scaling even in a subset, which is no longer centred.
    has_own_floor = len(values) >= _FEWEST_CELLS and (values == values.min(0)).mean() > _SHARE_AT_OWN_FLOOR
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
    is_usual = any(usual / _SLACK_OF_LEVEL < ratio < usual * _SLACK_OF_LEVEL for usual in (1, fewer))
    if is_usual or len(query.matrix.cells) < _FEWEST_CELLS:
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


def unscaled(scaled: Expression) -> Expression | None:
    """The values before `sc.pp.scale`, if the constants in ``var`` lead back to some that are never negative."""
    constants = own_constants(scaled)
    if constants is None:
        return None
    matrix = scaled.matrix
    values = Derived(matrix.values, partial(unscale, *constants), matrix.values.shape)
    rows = spread_rows(len(matrix.cells), CELLS_FOR_MEANS)
    try:
        expression = detect_scale(replace(matrix, values=values), rows=rows)
    except InputMismatchError:  # a cell has none of these genes
        return None
    return None if expression.scale == "scaled" else expression


def own_constants(scaled: Expression) -> tuple[np.ndarray, np.ndarray] | None:
    """The shift and spread of each gene according to ``var``. The shift is 0 if the values were not centred."""
    constants = normalization.scaling_constants(scaled.matrix.var)
    if constants is None:
        return None
    mean, std = constants
    _, sample = next(row_blocks(scaled.matrix.values, spread_rows(len(scaled.matrix.cells), CELLS_FOR_CHECK)))
    is_centred = stored_values(sample).min(initial=0) < 0
    return mean if is_centred else np.zeros_like(mean), std


def unscale(shift: np.ndarray, spread: np.ndarray, block: Block) -> np.ndarray:
    """``block * spread + shift``, with zeros that are zeros again."""
    values = dense(block) * spread + shift
    values[np.abs(values) < np.minimum(_NEAR_ZERO * spread, _ROUNDED_ZERO)] = 0
    return values.astype(np.float32)


def fitted_constants(scaled: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shift and spread of each gene, by regression of its `logs` on its `scaled` values where those are unclipped.

    A rare gene that is only ever 0 or clipped leaves no line, and gets an estimate under which it still is.
    """
    low, high = clip_range(scaled)
    weight = (scaled > low) & (scaled < high)  # cells × genes
    count = np.maximum(weight.sum(0), 1)
    scaled_mean = (scaled * weight).sum(0, dtype=np.float64) / count
    logs_mean = (logs * weight).sum(0, dtype=np.float64) / count
    centred = (scaled - scaled_mean) * weight
    square = np.square(centred).sum(0)
    has_line = square > 1e-6
    slope = (centred * logs).sum(0) / np.where(has_line, square, 1)
    # Zeros lie at -mean / std, which for a gene at level L in a few cells is about -std / L.
    level = logs.sum(dtype=np.float64) / max(np.count_nonzero(logs), 1)
    least_clipped = logs.min(0, where=scaled >= high, initial=np.inf)
    guess = np.minimum(level * np.abs(scaled_mean), least_clipped / np.minimum(high - scaled_mean, 1e9))
    spread = np.where(has_line & (slope > 0), slope, np.where(guess > 0, guess, 1))
    return logs_mean - spread * scaled_mean, spread


def clip_range(scaled: np.ndarray) -> np.ndarray:
    """The range that scaling clipped to, which shows as a round extreme. Seurat and old scanpy leave the bottom."""
    low = scaled.min()
    high = scaled.max()
    round_extremes = [extreme for extreme in (high, -low) if extreme >= max(high, 2) and extreme == extreme.round(1)]
    limit = round_extremes[0] if round_extremes else np.inf
    return np.array([-limit if low >= -limit else -np.inf, limit])


def has_same_floor(scaled: np.ndarray, floor: np.ndarray) -> bool:
    """Whether most genes' least values are at `floor`, which is where a scaling has put each gene's zeros."""
    return bool(np.isclose(scaled.min(0), floor, rtol=1e-3, atol=1e-6).mean() > _SHARE_AT_FLOOR)


def is_centred(scaled: np.ndarray) -> bool:
    """Whether genes' means are closer to 0 than those of cells drawn from a larger centred set would be."""
    deviation = scaled.std(0)
    varies = deviation > 0
    if not varies.any():
        return False
    z = np.abs(scaled.mean(0))[varies] / deviation[varies] * np.sqrt(len(scaled))
    return bool(np.median(z) < _CENTRED_Z)
