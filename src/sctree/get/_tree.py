"""The tree as a graph, as text and as tables."""

import re

import networkx as nx
import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import public
from sctree._results.tree import read_tree
from sctree.models.tree.bimodality import GAP_LEVEL, adjusted_p_values, p_values
from sctree.models.tree.stored import edit_table, given_names


@public
def tree(adata: AnnData, *, key: str = "hdtree") -> nx.DiGraph:
    """The tree, cut at the clusters.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.hdtree`. Nodes that hold none of its present cells are left out.
    {cut_key}

    Returns
    -------
    A graph from parent to child. Its nodes are the numbers in ``obsm["hdtree_path"]``, with the root as 0. Each has
    ``n_cells`` and ``depth``. Leaves have ``cluster``, their category in ``obs``; splits have ``support`` after
    :func:`~sctree.tl.support`. Nodes that were named have ``name``.

    {examples_after_hdtree}
    >>> graph = sctree.get.tree(adata)
    >>> graph.nodes[0]["n_cells"], list(graph.successors(0))
    (200, [1, 2])
    """
    stored = read_tree(adata, key)
    names = stored.cut.named
    sizes = stored.sizes
    given = given_names(stored.entry)
    graph = nx.DiGraph()
    for node in map(int, stored.shown()):
        graph.add_node(node, n_cells=int(sizes[node]), depth=int(stored.tree.depth[node]))
        if node:
            graph.add_edge(int(stored.tree.parent[node]), node)
        if node in given:
            graph.nodes[node]["name"] = given[node]
        if node in names:
            graph.nodes[node]["cluster"] = names[node]
        elif stored.support is not None and np.isfinite(support := stored.support[stored.tree.split_of[node]]):
            graph.nodes[node]["support"] = float(support)
    return graph


@public
def newick(adata: AnnData, *, key: str = "hdtree") -> str:
    """The tree, cut at the clusters, in Newick format.

    Parameters
    ----------
    {with_tree}
    {cut_key}

    Returns
    -------
    One line of text. Leaves show their clusters' names, quoted where needed. After :func:`~sctree.tl.support`,
    splits are labelled with their support, as is usual for bootstrap values. A named node shows its name.

    {examples_after_hdtree}
    >>> sctree.tl.cut(adata, n_clusters=2)
    >>> sctree.get.newick(adata)
    '(1,2);'
    """
    graph = tree(adata, key=key)

    def text(node: int) -> str:
        attributes = graph.nodes[node]
        if "cluster" in attributes:
            return _quoted(attributes["cluster"])
        support = f"{attributes['support']:.3f}" if "support" in attributes else ""
        label = _quoted(attributes["name"]) if "name" in attributes else support
        return f"({','.join(map(text, graph.successors(node)))}){label}"

    return text(0) + ";"


def _quoted(name: str) -> str:
    name = re.sub(r"[\r\n]+", " ", name)  # readers join lines before they parse
    return name if re.fullmatch(r"[A-Za-z0-9.+-]+", name) else "'" + name.replace("'", "''") + "'"


@public
def nodes(adata: AnnData, *, key: str = "hdtree") -> pd.DataFrame:
    """Every node of the tree, also those below the clusters.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.hdtree` or :func:`~sctree.tl.ingest`. Sizes count its present cells.
    {cut_key}

    Returns
    -------
    One row for each node, indexed by its number; edits leave gaps. The last four columns describe the node's split
    into its two children, and are missing for a leaf.

    ``parent``, ``depth``, ``n_cells``
        The node above it, or -1 for the root; the number of nodes above it; and its cells.
    ``name``
        A cluster's name, or the name that another node was given; else missing.
    ``cluster``
        The cluster that the node is or lies in; missing above the clusters.
    ``pval``
        For the null hypothesis that the node's cells are one population; see :ref:`testing-splits`.
    ``padj``
        The smallest `alpha` at which :func:`~sctree.tl.cut` makes this split.
    ``gap``
        Whether the density dips between the children, at a `pval` of 0.05. If not, they touch, as related types and
        the stages of a continuum do.
    ``support``
        After :func:`~sctree.tl.support`.

    {examples_after_hdtree}
    >>> sctree.tl.rename_clusters(adata, {0: "all"})
    >>> sctree.get.nodes(adata).loc[0, ["parent", "n_cells", "name"]].astype(str).tolist()
    ['-1', '200', 'all']
    """
    stored = read_tree(adata, key)
    tree = stored.tree
    index = pd.RangeIndex(len(tree), name="node")
    clusters = np.array([*stored.cut.names, None], dtype=object)[tree.cluster_of(stored.cut.nodes)]
    table = pd.DataFrame({"parent": tree.parent, "depth": tree.depth, "n_cells": stored.sizes}, index)
    table["name"] = pd.Series(stored.names, dtype=object)
    table["cluster"] = pd.Categorical(clusters, stored.cut.categories)
    scores = np.asarray(stored.entry["splits"]["bimodality"])
    splits = {
        "pval": p_values(scores),
        "padj": adjusted_p_values(tree, scores, stored.entry["nodes"]["size"]),
        "gap": pd.arrays.BooleanArray(p_values(scores) <= GAP_LEVEL, np.isnan(scores)),
        "support": np.nan if stored.support is None else stored.support,
    }
    return table.join(pd.DataFrame(splits, index=tree.splits))[tree.holds]


@public
def edits(adata: AnnData, *, key: str = "hdtree") -> pd.DataFrame:
    """The merges, moves, drops and splits that were made since the fit, for a methods section.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.hdtree` or :func:`~sctree.tl.ingest`.
    {tree_key}

    Returns
    -------
    One row for each edit, in order:

    ``action``, ``key``
        ``"merge"``, ``"move"``, ``"drop"`` or ``"split"``, and the column of the cut that was edited.
    ``clusters``, ``result``
        What was edited, under its names at the time; and the merged cluster, the new sibling or the parts.
    ``node``, ``n_cells``
        The node that was made, moved, dropped or split, and its cells.
    ``n_clusters``
        The clusters of the tree's main cut after the call.

    {examples_after_groupby}
    >>> sctree.tl.merge(adata, ["B1", "B2"], name="late")
    >>> sctree.get.edits(adata).loc[0, ["action", "result"]].tolist()
    ['merge', 'late']
    """
    return edit_table(read_tree(adata, key, follow_obs=False).entry)
