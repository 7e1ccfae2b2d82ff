"""Whether a condition favours a fate, and whether it is further along a lineage."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats

from sctree._stats import group_sums
from sctree.models.comparison.depth import GeneShares
from sctree.models.comparison.design import Design
from sctree.models.comparison.options import ComparisonOptions

_MIN_WEIGHT = 1e-3  # of a cell, so that a sample of uncommitted cells still has shares


def compare_lineages(
    design: Design,
    sample: np.ndarray,
    time: np.ndarray,
    table: pd.DataFrame,
    options: ComparisonOptions,
    shares: GeneShares | None = None,
) -> dict[str, pd.DataFrame]:
    """The tables ``"fates"`` and ``"progress"``, from each cell's sample, pseudotime and fates (`table`).

    Where the depth goes with the condition, a change must also show in the genes' `shares`.
    """
    from sklearn.preprocessing import normalize

    known = np.isfinite(time) & table.notna().to_numpy().all(1)
    time = np.where(known, time, 0)
    fates = np.where(known[:, None], table.to_numpy(np.float64), 0)

    # A cell before the fork has the same fates in every condition, so cells are weighted by their commitment.
    entropy = special.entr(fates).sum(1)
    undecided = max(np.quantile(entropy[known], options.undecided_quantile) if known.any() else 0, _MIN_WEIGHT)
    commitment = known * np.maximum(1 - entropy / undecided, _MIN_WEIGHT)
    decided = group_sums(sample, fates * commitment[:, None], len(design.samples))

    # Uncommitted cells are divided by their own sample's shares. Otherwise a sample that avoids a fate would have few
    # late cells on that lineage but as many early ones, and would seem to lag.
    preference = normalize(decided / np.maximum(decided.sum(0), _MIN_WEIGHT), "l1")
    membership = normalize(fates * preference[sample], "l1")
    tables = {}
    for kind, pair in {"fates": (fates.T, commitment), "progress": (time, membership.T)}.items():
        lineages = zip(table.columns, *np.broadcast_arrays(*pair), strict=True)
        rows = [
            {"lineage": name, "condition": number, **_test(design, number, sample, values, weights, options, shares)}
            for number, (name, values, weights) in product(range(1, len(design.tested) + 1), lineages)
        ]
        found = pd.DataFrame(rows, columns=["lineage", "condition", "effect", "ci_low", "ci_high", "pvalue"])
        tested = found["pvalue"].dropna()
        tables[kind] = found.assign(padj=pd.Series(stats.false_discovery_control(tested), tested.index))
    return tables


def _test(
    design: Design,
    number: int,
    sample: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    options: ComparisonOptions,
    shares: GeneShares | None,
) -> dict[str, float]:
    """A t-test on the samples' weighted means of the cells' `values`; empty if it cannot be made."""
    sizes, sums, squares = (np.bincount(sample, own) for own in (weights, weights * values, weights**2))
    contrast = design.contrast(number, sizes >= options.min_lineage_cells)
    rows = contrast.rows
    if not contrast.is_estimable or np.ptp(means := sums[rows] / sizes[rows]) == 0:
        return {}
    # What each cell adds to its sample's mean, to first order.
    influence = weights * (values - sums.sum() / sizes.sum()) / weights.mean()
    influence -= (np.bincount(sample, influence) / np.bincount(sample))[sample]
    counting = np.sum(influence**2) * weights.mean() ** 2 / squares.sum() * squares[rows] / sizes[rows] ** 2
    contrast = contrast.weighted(sizes[rows], options.half_weight_cells)
    effect, error = contrast.estimate(means, counting)
    pvalue = contrast.pvalue(effect, error)
    if shares is not None and shares.depth_differs(design.contrast(number)):
        (means,), (counting,) = shares.predict(influence[None] @ shares.residuals, np.sum(influence**2), contrast)
        linear, linear_error = contrast.estimate(means, counting)
        pvalue = max(pvalue, contrast.pvalue(linear if linear * effect > 0 else 0, linear_error))
    return contrast.interval(effect, error, pvalue)
