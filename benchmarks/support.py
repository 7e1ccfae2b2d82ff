"""Support of splits in single clouds, between separate groups, and between and within labelled types."""

import anndata as ad
import networkx as nx
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import sctree

from .common import load, report, timed, typed_set_names

MOSTLY = 0.8


def supports(points, n_clusters):
    adata = ad.AnnData(points.astype(np.float32))
    sctree.tl.hdtree(adata, use_rep="X", input_scale="scaled", n_clusters=n_clusters)
    sctree.tl.support(adata)
    return [value for _, value in sctree.get.tree(adata).nodes(data="support") if value is not None]


def planted():
    rng, rows = np.random.default_rng(0), []
    for n_features in (2, 10, 50):
        noise = rng.normal(size=(1000, n_features))
        centres = 10 * np.eye(3, n_features)[np.repeat(range(3), [600, 300, 100])]
        row = {"features": n_features, "round, highest": max(supports(noise, 16))}
        row["elongated, highest"] = max(supports(noise * np.r_[10, np.ones(n_features - 1)], 16))
        rows.append(row | {"three groups, lowest": min(supports(noise + centres, 3))})
    report(rows, "features")


def splits(adata, labels):
    """Each split's support, whether its halves' commonest types differ, and whether that verdict is clear."""
    graph, table = sctree.get.tree(adata), pd.crosstab(adata.obs["hdtree"], labels)

    def shares(node):
        below = (graph.nodes[other].get("cluster") for other in {node} | nx.descendants(graph, node))
        counts = table.loc[[cluster for cluster in below if cluster is not None]].sum()
        return counts / counts.sum()

    for node, support in graph.nodes(data="support"):
        if support is not None:
            first, second = map(shares, graph.successors(node))
            between = first.idxmax() != second.idxmax()
            clear = (first - second).abs().sum() / 2 >= MOSTLY if between else min(first.max(), second.max()) >= MOSTLY
            yield {"support": support, "between": between, "clear": clear}


def auroc(table):
    return roc_auc_score(table["between"], table["support"]) if table["between"].nunique() == 2 else np.nan


def real():
    rows, tables = [], []
    for name in typed_set_names():
        adata = load(name)
        labels = adata.obs.pop("cell_type")
        batch_key = "batch" if "batch" in adata.obs else None
        fit = timed(sctree.tl.hdtree, adata, n_clusters=3 * labels.nunique(), batch_key=batch_key)[0]
        cost = timed(sctree.tl.support, adata)[0] / fit
        tables.append(table := pd.DataFrame(splits(adata, labels)))
        rows.append({"set": name, "AUROC": auroc(table), "clear splits": auroc(table[table["clear"]]), "fits": cost})
    table = pd.concat(tables)
    report([*rows, {"set": "pooled", "AUROC": auroc(table), "clear splits": auroc(table[table["clear"]])}], "set")


if __name__ == "__main__":
    sctree.settings.verbosity = "warning"
    planted()
    real()
