"""Fates, the graph of lineages between groups, and paths."""

import contextlib
from collections.abc import Sequence
from typing import get_args

import networkx as nx
import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import DataError, check_choice, public
from sctree._columns import obs_column, obs_groups
from sctree._results.lineage import StoredLineages, cell_states, likeliest, path_between
from sctree._results.tree import read_latent, read_tree
from sctree.models.lineage.groups import group_edges
from sctree.models.lineage.options import Graph, LineageOptions
from sctree.models.lineage.prior import time_ranks

Place = str | int | Sequence[str | int]


@public
def fates(adata: AnnData, *, key: str = "lineage") -> pd.DataFrame:
    """Each cell's probability of ending in each lineage.

    Parameters
    ----------
    {with_lineages}
    {lineage_key}

    Returns
    -------
    Cells × lineages. Each row sums to 1, or is NaN if the cell has no connection to a root.

    {examples_after_lineage}
    >>> sctree.get.fates(adata).shape
    (200, 2)
    """
    stored = StoredLineages(adata, key)
    return pd.DataFrame(stored.fates, index=adata.obs_names, columns=stored.names, copy=True)


@public
def lineage_graph(adata: AnnData, *, groupby: str | None = None, key: str = "lineage") -> nx.DiGraph:
    """Which group of cells gives rise to which.

    Edges run where the late cells of one group are neighbours of the early cells of another. They are found anew in
    12 bootstrap samples of the cells, and those that most samples share are kept. So a group has no parent if only
    stray cells link it to others, or if no candidate is clearly the best.

    Parameters
    ----------
    {with_lineages}
    groupby
        Any column of ``obs`` with groups. By default, the tree's clusters.
    {lineage_key}

    Returns
    -------
    A forest that is directed away from the roots, plus the edges by which routes converge. Its nodes are the column's
    values, each with ``n_cells`` and its median ``pseudotime``, which is NaN if most of its cells have none.
    Each edge's ``support`` is the share of the samples in which it was found.

    {examples_after_lineage}
    >>> sorted(sctree.get.lineage_graph(adata, groupby="branch").edges)
    [('B0', 'B1'), ('B0', 'B2')]
    """
    stored = StoredLineages(adata, key)
    params = stored.entry["params"]
    tree = read_tree(adata, stored.entry["depends_on"], follow_obs=False)
    groups = obs_groups(adata, params["key"] if groupby is None else groupby)
    state = cell_states(adata, stored)
    cells = pd.DataFrame({"group": groups.codes, "time": stored.time, "root": stored.model.placement.root[state]})
    cells["rank"] = np.nan
    if params["transitions"] == "time" and params["time_key"] in adata.obs.columns:
        with contextlib.suppress(DataError):  # a query or a subset may have a single time
            cells["rank"] = time_ranks(obs_column(adata, params["time_key"]))
    cells = cells[(groups.codes >= 0) & (state >= 0)]
    nodes = cells.groupby("group")["time"].agg(["size", "count", "median"])
    nodes["median"] = nodes["median"].where(nodes["count"] > nodes["size"] / 2)
    labels = groups.categories.tolist()
    graph = nx.DiGraph()
    for code, size, _, time in nodes.itertuples():
        graph.add_node(labels[code], n_cells=size, pseudotime=time)

    cells = cells[cells["time"].notna() & cells["group"].isin(nodes.dropna().index)]
    if not stored.names or cells.empty:
        return graph
    # Unless the root was named, the label of its very first cell is a matter of chance.
    home = cells.groupby("group")["root"].agg(lambda own: np.bincount(own).argmax())
    time = cells["time"] if stored.model.has_named_root else cells["group"].map(nodes["median"])
    roots = groups.codes[time[cells["root"] == cells["group"].map(home)].groupby(cells["root"]).idxmin()].tolist()
    last = cells.index[(stored.fates * stored.time[:, None])[cells.index].argmax(0)]
    ends = set(groups.codes[last].tolist()) if len(stored.model.routes) else None
    options = LineageOptions(join=stored.model.is_joined)
    edges = group_edges(cells, read_latent(adata, tree)[cells.index], roots, ends, options)
    for (parent, child), support in sorted(edges.items()):
        graph.add_edge(labels[parent], labels[child], support=support)
    return graph


@public
def lineages(adata: AnnData, *, key: str = "lineage") -> pd.DataFrame:
    """The lineages, and how well the data support each one's end.

    Parameters
    ----------
    {with_lineages}
    {lineage_key}

    Returns
    -------
    One row for each lineage, indexed by its name, in the order of :func:`fates`; none if there is no trajectory:

    ``support``
        The share of the resamples of the cells in which this end was found. Ends are reported above 0.5; a named
        one may have less. In results of earlier releases it is their score, or NaN.
    ``n_cells``
        The cells whose most probable fate this is.
    ``root_node``, ``end_node``
        The tree's nodes at which its path starts and ends.
    ``pseudotime``
        That of its end.
    ``n_routes``
        1, plus the routes that join it from other roots, or that leave its path and meet it again.
    ``route_support``
        The lowest support of those further routes; NaN without any.

    {examples_after_lineage}
    >>> (sctree.get.lineages(adata)["support"] > 0.5).to_dict()
    {'B1': True, 'B2': True}
    """
    stored = StoredLineages(adata, key)
    model = stored.model
    n_lineages = len(model.names)
    weakest_route = pd.Series(model.route_support).groupby(model.route_lineages).min()
    columns = {
        "support": model.support,
        "n_cells": np.bincount(likeliest(stored.fates) + 1, minlength=n_lineages + 1)[1:],
        "root_node": model.paths[:, 0],
        "end_node": [nodes[nodes >= 0][-1] for nodes in model.paths],
        "pseudotime": np.nanmax(model.path_times, axis=1),
        "n_routes": 1 + np.bincount(model.route_lineages, minlength=n_lineages),
        "route_support": weakest_route.reindex(range(n_lineages)).array,
    }
    return pd.DataFrame(columns, index=pd.Index(stored.names, name="lineage"))


@public
def path(
    adata: AnnData,
    start: Place,
    end: Place,
    *,
    groupby: str | None = None,
    graph: Graph = "neighbors",
    key: str = "hdtree",
) -> pd.DataFrame:
    """The shortest path between any two nodes, clusters or labels. It needs no root.

    Parameters
    ----------
    {with_tree}
    start
        Clusters, by name, or nodes, by number; with `groupby`, labels. The path starts in their middle.
    end
        The same for the path's end. If no cells connect the two, the path jumps the gap, with a warning.
    groupby
        The column of ``obs`` that holds the labels in `start` and `end`.
    graph
        ``"neighbors"`` steps between the tree's smallest leaves where their cells are neighbours. ``"paper"`` is the
        published graph: the tree's edges with a penalty for depth, and the three nearest codes within each level.
    {cut_key}

    Returns
    -------
    One row for each step, in order:

    ``node``, ``n_cells``
        The node, and its number of cells.
    ``cluster``
        The cluster that it lies in; missing for a node above the clusters.
    ``label``
        With `groupby`, the commonest label of its cells.

    {examples_after_hdtree}
    >>> steps = sctree.get.path(adata, "B1", "B2", groupby="branch")
    >>> steps["label"].iloc[[0, -1]].tolist()
    ['B1', 'B2']
    """
    check_choice("graph", graph, get_args(Graph))
    stored = read_tree(adata, key)
    nodes = path_between(adata, stored, start, end, groupby, graph)
    clusters = np.array([*stored.cut.names, None], dtype=object)[stored.tree.cluster_of(stored.cut.nodes)[nodes]]
    table = pd.DataFrame({"node": nodes, "n_cells": stored.sizes[nodes], "cluster": clusters})
    if groupby is not None:
        labels = obs_groups(adata, groupby)
        counts = [labels[stored.tree.is_under(stored.leaf, node)].value_counts() for node in nodes]
        table["label"] = [own.idxmax() if own.any() else None for own in counts]
    return table
