"""Reads the markers that are stored with a tree."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sctree._adata.trees import StoredTree
from sctree._arguments import NotFoundError

_STATISTICS = ("effect", "log2_fold_change", "mean", "mean_sibling", "share", "share_sibling")


def marker_table(stored: StoredTree, nodes: np.ndarray, n_genes: int | None) -> pd.DataFrame:
    """The best `n_genes` markers of each of `nodes`, in that order."""
    if "markers" not in stored.entry:
        raise NotFoundError(f"adata.uns[{stored.key!r}] holds no markers. Call `sctree.tl.markers` first.")
    table = stored.entry["markers"]["table"]
    rows = np.concatenate([np.flatnonzero(table["node"] == node)[:n_genes] for node in nodes])
    node = np.asarray(table["node"], dtype=np.int64)[rows]
    names = dict(zip(stored.cut.nodes, stored.cut.names, strict=True))
    return pd.DataFrame(
        {
            "node": node,
            "sibling": np.where(node % 2, node + 1, node - 1),
            "cluster": pd.Categorical([names.get(n) for n in node], stored.cut.categories).remove_unused_categories(),
            "gene": np.asarray(table["gene"], dtype=object)[rows],
            **{name: table[name][rows].astype(float) for name in _STATISTICS},
        }
    )
