"""Whether a condition favours a fate, and whether it is further along a lineage."""

from __future__ import annotations

import numpy as np
from scipy import special, stats

from sctree._stats import group_sums
from sctree.models.comparison.contrast import sample_weights
from sctree.models.comparison.design import Design

_UNDECIDED = 0.9  # this quantile of the fates' entropy stands for a cell at the root
_LEAST_COMMITMENT = 1e-3  # so that a sample of undecided cells still has shares
_FEWEST_CELLS = 5  # of a sample on a lineage; a mean of fewer is far from normal


def compare_lineages(
    design: Design, sample: np.ndarray, time: np.ndarray, fates: np.ndarray
) -> dict[str, dict[str, np.ndarray]]:
    """The tables ``"fates"`` and ``"progress"``, from each cell's sample, pseudotime and fate probabilities."""
    known = np.isfinite(time) & np.isfinite(fates).all(1)
    sample = sample[known]
    time = time[known]
    fates = fates[known].astype(np.float64)
    n_samples = len(design.samples)

    # A cell before the fork has the same fates in every condition, so cells count by how far they have decided.
    entropy = special.entr(fates).sum(1)
    commitment = 1 - entropy / max(np.quantile(entropy, _UNDECIDED) if len(entropy) else 0, _LEAST_COMMITMENT)
    decided = group_sums(sample, fates * np.maximum(commitment, _LEAST_COMMITMENT)[:, None], n_samples)
    shares = _normalized(decided)  # samples × lineages
    n_decided = np.broadcast_to(decided.sum(1, keepdims=True), shares.shape)

    # Undecided cells are divided by their own sample's shares. Else a sample that avoids a fate would have few late
    # cells on that lineage but as many early ones, and would seem to lag.
    preference = _normalized(shares / np.maximum(_normalized(decided.sum(0)), _LEAST_COMMITMENT))
    membership = _normalized(fates * preference[sample])
    n_members = group_sums(sample, membership, n_samples)
    progress = group_sums(sample, membership * time[:, None], n_samples) / np.where(n_members > 0, n_members, 1)
    return {"fates": _test(design, shares, n_decided), "progress": _test(design, progress, n_members)}


def _normalized(values: np.ndarray) -> np.ndarray:
    totals = values.sum(-1, keepdims=True)
    return values / np.where(totals > 0, totals, 1)


def _test(design: Design, values: np.ndarray, n_cells: np.ndarray) -> dict[str, np.ndarray]:
    """A t-test for each condition and each column of `values` (samples × lineages); NaN where it cannot be made."""
    condition, lineage = np.indices((len(design.conditions) - 1, values.shape[1])).reshape(2, -1)
    effect, margin, pvalue, padj = np.full((4, len(lineage)), np.nan)
    for row, column in enumerate(lineage):
        contrast = design.contrast(condition[row] + 1, n_cells[:, column] >= _FEWEST_CELLS)
        if contrast.is_estimable and np.ptp(values[contrast.rows, column]) > 0:
            weights = sample_weights(n_cells[contrast.rows, column])
            effect[row], error = contrast.estimate(values[contrast.rows, column], weights)
            margin[row] = contrast.margin(error)
            pvalue[row] = 2 * stats.t.sf(
                abs(effect[row]) / max(error, np.finfo(float).eps), contrast.degrees_of_freedom
            )
    tested = np.isfinite(pvalue)
    padj[tested] = stats.false_discovery_control(pvalue[tested])
    statistics = {
        "effect": effect,
        "ci_low": effect - margin,
        "ci_high": effect + margin,
        "pvalue": pvalue,
        "padj": padj,
    }
    return {"lineage": lineage, "condition": condition + 1, **statistics}
