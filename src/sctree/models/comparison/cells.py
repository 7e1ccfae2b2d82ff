"""Gives each cell the change of a node that holds it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sctree.models.comparison.abundance import Abundance
from sctree.models.tree.topology import Tree


def leaf_changes(
    tree: Tree, cut: np.ndarray, results: Sequence[Abundance]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each leaf, by node number: the contrast with the strongest evidence, its effect, and whether it is reported.

    The effect is that of the reported node above the leaf. Elsewhere it is that of the leaf's cluster or, if the
    cluster holds a reported node, of the largest part of it that holds none.
    """
    effects = []
    evidence = []
    for result in results:
        ends = result.reported | tree.mask(cut)
        is_above_an_end = tree.totals(ends.astype(np.int64)) > ends
        is_split = is_above_an_end & ~tree.path_totals(result.reported)
        nodes = tree.cut_at(is_split[tree.splits])
        node = nodes[tree.cluster_of(nodes)]
        effects.append(np.where(node == 0, 0, result.effect[node]))
        # Reported nodes rank by padj in [-1, 0), before all others, which rank by their p-value.
        evidence.append(np.where(result.reported, result.padj - 1, np.nan_to_num(result.pvalue, nan=2))[node])
    best = np.argmin(evidence, axis=0)
    return best, np.array(effects)[best, np.arange(len(tree))], np.min(evidence, axis=0) < 0
