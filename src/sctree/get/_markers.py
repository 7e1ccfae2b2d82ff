"""The markers as a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import check_integer, public
from sctree._input.names import gene_columns
from sctree._results.markers import read_markers, stored_input
from sctree._results.tree import read_tree
from sctree._train.runtime import start_runtime
from sctree.models.tree.markers import STATISTICS, markers_against


@public
def markers(
    adata: AnnData,
    *,
    node: str | int | Sequence[str | int] | None = None,
    against: str | int = "sibling",
    n_genes: int | None = None,
    key: str = "hdtree",
) -> pd.DataFrame:
    """The genes that are higher in each node than in its sibling, in the rest, or in another node.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.markers`.
    node
        One or several clusters, by name, or nodes, by number. By default, all nodes down to the clusters.
    against
        ``"sibling"``, ``"rest"`` for all other cells, or a cluster's name or a node's number. Against a node above it,
        a node is compared with that one's other cells. Only the markers against the sibling are stored; the others
        take one pass over the matrix that :func:`~sctree.tl.markers` read.
    n_genes
        The most genes for each node. By default, as many as :func:`~sctree.tl.markers` kept.
    {cut_key}

    Returns
    -------
    One row for each node and gene, with the nodes in tree order and the best genes first:

    ``node``, ``sibling``
        The two nodes that are compared.
    ``cluster``
        The node's name if it is a cluster, else missing.
    ``gene``
        The gene's symbol, or else its name. If `adata` calls its genes by ids, ``var_name`` holds those.
    ``effect``
        The difference of the means, in standard deviations (Cohen's *d*).
    ``log2_fold_change``
        As in :func:`scanpy.tl.rank_genes_groups`. NaN for scaled values.
    ``mean``, ``mean_sibling``
        The mean log-normalised (or scaled) values.
    ``share``, ``share_sibling``
        The shares of cells that express the gene. NaN for scaled values.

    With another `against`, the columns are called ``against``, ``mean_against`` and ``share_against``.

    {examples_after_hdtree}
    >>> sctree.tl.markers(adata)
    >>> sctree.get.markers(adata, node=[1, 2], n_genes=1)["sibling"].tolist()
    [2, 1]
    >>> table = sctree.get.markers(adata, node=adata.obs["hdtree"].iloc[0], against="rest")
    """
    check_integer("n_genes", n_genes, optional=True)
    stored = read_tree(adata, key)
    found = read_markers(stored)
    n_kept = int(found["params"]["n_genes"])
    nodes = stored.shown()[1:] if node is None else np.array(stored.all_nodes(node))
    if 0 in nodes:
        raise ValueError("Node 0 is the root, which holds all cells and so has no markers.")
    if against == "sibling":
        table = pd.DataFrame(dict(found["table"])).groupby("node").head(min(n_genes or n_kept, n_kept))
        table["sibling"] = stored.tree.sibling(table["node"].to_numpy(np.int64))
    else:
        other = 0 if against == "rest" else stored.one_node(against)
        holds_other = stored.tree.is_under(other, nodes)
        if node is not None and holds_other.any():
            raise ValueError(
                f"Node {nodes[holds_other][0]} holds all cells of {against!r}, so they cannot be compared."
            )
        values = stored_input(adata, stored)
        with start_runtime():
            table = markers_against(stored.tree, stored.leaf, values, n_genes or n_kept, nodes[~holds_other], other)
        table["sibling"] = "rest" if against == "rest" else other
    table = table[table["node"].isin(nodes)].astype({"node": np.int64} | dict.fromkeys(STATISTICS, float))
    table = table.iloc[np.argsort(stored.tree.rank[table["node"]], kind="stable")].reset_index(drop=True)
    clusters = table["node"].map(stored.cut.named)
    table["cluster"] = pd.Categorical(clusters, stored.cut.categories).remove_unused_categories()
    table = table[["node", "sibling", "cluster", "gene", *STATISTICS]].assign(**gene_columns(adata, table["gene"]))
    return table if against == "sibling" else table.rename(columns=lambda name: name.replace("sibling", "against"))
