"""Cells per node and sample."""

from typing import Literal

import pandas as pd
from anndata import AnnData

from sctree._arguments import check_choice, public
from sctree._columns import obs_groups
from sctree._results.tree import read_tree
from sctree._stats import cross_counts


@public
def composition(
    adata: AnnData,
    groupby: str,
    *,
    by: Literal["node", "cluster"] = "node",
    normalize: Literal["sample", "parent"] | None = None,
    key: str = "hdtree",
) -> pd.DataFrame:
    """Count each sample's cells in each node of the tree, to compare conditions.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.hdtree` or :func:`~sctree.tl.ingest`.
    groupby
        The column of ``obs`` with the samples. Cells without a sample are left out, and so are samples without cells.
    by
        ``"node"`` gives a row for each node of :func:`tree`, by number, with the root first; ``"cluster"`` gives one
        for each cluster, by name.
    normalize
        ``"sample"`` gives shares of the sample's cells. ``"parent"`` gives shares of the sample's cells in the node's
        parent, which a change elsewhere in the tree leaves alone; NaN where the parent has none.
    {cut_key}

    Returns
    -------
    A table of nodes or clusters, in tree order, by samples.

    {examples_after_hdtree}
    >>> sctree.get.composition(adata, "branch", by="cluster").shape
    (3, 3)
    """
    check_choice("by", by, ("node", "cluster"))
    check_choice("normalize", normalize, ("sample", "parent", None))
    if by == "cluster" and normalize == "parent":
        raise ValueError("`normalize='parent'` needs `by='node'`.")
    stored = read_tree(adata, key)
    samples = obs_groups(adata, groupby).remove_unused_categories()
    if not len(samples.categories):
        raise ValueError(f"No cell has a value in adata.obs[{groupby!r}].")
    known = (samples.codes >= 0) & ~stored.is_dropped
    counts = cross_counts(stored.leaf[known], samples.codes[known], (len(stored.tree), len(samples.categories)))
    counts = stored.tree.totals(counts)

    nodes = stored.shown()
    table = pd.DataFrame(counts[nodes], pd.Index(nodes, name="node"), samples.categories.rename(groupby))
    if by == "cluster":
        names = pd.Series(stored.cut.names, stored.cut.nodes, name="cluster")
        table = table.groupby(names.reindex(table.index), sort=False).sum()
    if normalize is None:
        return table
    return table / (counts[0] if normalize == "sample" else counts[stored.tree.parent[nodes].clip(0)])
