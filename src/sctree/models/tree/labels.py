"""A tree over the user's own labels."""

import numpy as np
import pandas as pd

from sctree._stats import even_sample, rows_by_group
from sctree._train.runtime import Runtime
from sctree.models.tree.bimodality import score_splits
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.descent import apply_refits
from sctree.models.tree.draft import Draft
from sctree.models.tree.features import EncodedCells, Features
from sctree.models.tree.merging import relate
from sctree.models.tree.node_pca import NodePCA
from sctree.models.tree.refit import CELLS_PER_REFIT


def draft_over_labels(
    cells: EncodedCells, labels: pd.Categorical, config: HDTreeConfig, seed: int, runtime: Runtime
) -> Draft:
    """The tree in which each label is one named leaf. Cells without a label are routed as a query's are."""
    label = labels.codes.astype(np.int64)
    tree, leaf = relate(label[cells.rows], cells.sample, config)

    draft = Draft.start(len(label), config.depth)
    draft.graft(tree, np.inf)  # which keeps the nodes' numbers
    for node, name in zip(leaf, labels.categories, strict=True):
        draft.nodes[node].name = str(name)
    _route_by_labels(draft, np.where(label >= 0, leaf[label], -1), cells.features, config, seed, runtime)
    return draft


def _route_by_labels(
    draft: Draft, target: np.ndarray, features: Features, config: HDTreeConfig, seed: int, runtime: Runtime
) -> None:
    """Fit the refits that lead to each cell's `target` leaf, which is -1 if it has none, and route the cells."""
    tree = draft.as_tree()
    joins_labels = tree.n_below[tree.splits] == 3  # the finest differences need the components of their own two labels
    while waiting := {at: rows for at, rows in rows_by_group(draft.leaf).items() if tree.children[at, 0] >= 0}:
        samples = [rows[even_sample(target[rows], CELLS_PER_REFIT, seed)] for rows in waiting.values()]
        for at, sample, values in zip(waiting, samples, features.read(samples, runtime), strict=True):
            pca = NodePCA.fit(values, config, seed, runtime)
            if pca is None:
                raise ValueError("Some labels have identical cells, so no tree can tell them apart.")
            exits = tree.cut_below(at, config.labels_per_refit, ~joins_labels | (tree.splits == at))
            leaves, group = np.unique(target[sample], return_inverse=True)
            draft.refits[at] = pca.refit(group, exits[tree.cluster_of(exits)[leaves]])
            decided = tree.between(at, exits)
            scores = score_splits(tree, target[sample], pca.scores, config, seed, known=np.where(decided, np.nan, 0))
            for divided, score in zip(tree.splits[decided], scores[decided], strict=True):
                draft.nodes[divided].bimodality = score
        refits = {at: draft.refits[at] for at in waiting}
        apply_refits(tree, refits, draft.leaf, features, runtime, target=target.clip(0))
