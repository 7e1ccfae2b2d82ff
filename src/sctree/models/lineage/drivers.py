"""The genes that tell each fate from all the others."""

from __future__ import annotations

import numpy as np

from sctree.models.lineage.regression import Sums

_ADVANCED = 0.75  # of the third highest progress, so that no outlier sets the scale


def committed_cells(time: np.ndarray, fates: np.ndarray) -> np.ndarray:
    """For each cell, the lineage that it stands for, or -1: the surest and latest of those that end there."""
    lineage = np.where(np.isfinite(time) & (fates.max(1) > 0.5), fates.argmax(1), -1)
    for number in np.unique(lineage[lineage >= 0]):
        own = lineage == number
        progress = fates[:, number] * time  # a common fate is the likeliest one already on the trunk
        lineage[own & (progress < _ADVANCED * np.sort(progress[own])[-3:][0])] = -1
    return lineage


def against_each_other(groups: list[Sums]) -> list[dict[str, np.ndarray]]:
    """For each group and gene, Cohen's d against the other group that it is hardest to tell from by that gene.

    A test against all others pooled would also reward a gene that only the largest of them lacks.
    """
    means = np.array([group.mean for group in groups])  # groups × genes
    variances = np.array([group.scatter / (group.n_cells - 1) for group in groups])
    # A gene that two small groups barely show must not win by its tiny variance.
    varies = variances.any(0)
    floor = np.median(variances.mean(0)[varies]) if varies.any() else 1.0
    genes = np.arange(means.shape[1])
    tests = []
    for number, mean in enumerate(means):
        effects = (mean - means) / np.sqrt((variances[number] + variances) / 2 + floor)
        effects[number] = np.inf
        rival = effects.argmin(0)
        tests.append(
            {"effect": effects[rival, genes], "change": mean - means[rival, genes], "mean": mean, "rival": rival}
        )
    return tests
