"""Merges, moves and drops the clusters of a tree."""

from collections.abc import Sequence

from anndata import AnnData

from sctree._arguments import public
from sctree._results.tree import read_tree
from sctree.tl._edit import Edit, check_name


@public
def merge(
    adata: AnnData, clusters: Sequence[str | int], *, name: str | None = None, key: str = "hdtree", copy: bool = False
) -> AnnData | None:
    """Make any clusters one node, which lies where the largest of them was.

    Parameters
    ----------
    {with_tree}
    clusters
        Clusters, or nodes above them, by name or by number.
    name
        The new cluster's name. Another cluster of that name is merged too. By default the names of the
        named parts are joined by ``" + "`` or, if there are none, it is called by its node's number.
    {cut_key}
    {copy}

    {edit_returns}

    {examples_after_groupby}
    >>> sctree.tl.merge(adata, ["B1", "B2"], name="late")
    >>> sorted(adata.obs["hdtree"].unique())
    ['B0', 'late']
    """
    if name is not None:
        check_name(name, "`name`")
    stored = read_tree(adata, key)
    edit = Edit(adata, stored, copy=copy)
    nodes = stored.all_nodes(clusters)
    edit.check_visible(nodes)
    is_below = stored.tree.path_totals(stored.tree.mask(nodes))
    parts = [node for node, own in stored.cut.named.items() if is_below[node] or own == name]
    if len(parts) < 2:
        raise ValueError(f"A merge needs at least two clusters, but {clusters!r} names only one.")
    edit.merge(parts, name)
    return edit.write()


@public
def move(
    adata: AnnData, node: str | int, *, beside: str | int, key: str = "hdtree", copy: bool = False
) -> AnnData | None:
    """Make a cluster or a subtree the sibling of another. Every cell keeps its cluster.

    Parameters
    ----------
    {with_tree}
    node
        A cluster, or a node above the clusters, by name or by number.
    beside
        Its new sibling. In any coarser cut, `node` joins that one's cluster.
    {cut_key}
    {copy}

    {edit_returns}

    {examples_after_groupby}
    >>> sctree.tl.move(adata, "B2", beside="B1")
    >>> parent = sctree.get.nodes(adata).set_index("name")["parent"]
    >>> bool(parent["B1"] == parent["B2"])
    True
    """
    edit = Edit(adata, read_tree(adata, key), copy=copy)
    moved, sibling = map(edit.stored.one_node, (node, beside))
    edit.check_visible([moved, sibling])
    if edit.stored.tree.is_under(sibling, moved):
        raise ValueError(f"{node!r} cannot be moved beside {beside!r}, which is that node itself or lies below it.")
    edit.editor.move(moved, sibling)
    edit.record("move", [moved], moved, f"beside {edit.stored.labels([sibling])[0]}")
    return edit.write()


@public
def drop(
    adata: AnnData, clusters: str | int | Sequence[str | int], *, key: str = "hdtree", copy: bool = False
) -> AnnData | None:
    """Remove clusters, such as doublets, from the tree. Their cells stay in `adata`, with no cluster.

    The cells leave all of the tree's statistics, and a query's cells of the same kind get no cluster either.

    Parameters
    ----------
    {with_tree}
    clusters
        Clusters, or any other nodes, by name or by number.
    {cut_key}
    {copy}

    {edit_returns}

    {examples_after_groupby}
    >>> sctree.tl.drop(adata, "B2")
    >>> bool((adata.obs["hdtree"].isna() == (adata.obs["branch"] == "B2")).all())
    True
    """
    edit = Edit(adata, read_tree(adata, key), copy=copy)
    nodes = edit.stored.all_nodes(clusters)
    edit.editor.drop(nodes)
    for node in nodes:
        edit.record("drop", [node], node, "")
    return edit.write()
