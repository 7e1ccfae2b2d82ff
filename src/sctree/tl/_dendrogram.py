"""The tree in the form that scanpy's plots read."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import check_present, public
from sctree._columns import obs_groups
from sctree._results.tree import read_latent, read_tree
from sctree.models.tree.stored import TOOL, StoredTree


@public
def dendrogram(adata: AnnData, *, key: str = "hdtree", copy: bool = False) -> AnnData | None:
    """Make scanpy's dot plot, matrix plot, heat map and violins draw this tree with ``dendrogram=True``.

    Without it, scanpy builds a dendrogram of its own from the clusters' means. Edits bring it up to date; call it
    again after :func:`cut` or renaming. :func:`scanpy.pl.correlation_matrix` shows the correlations of the clusters'
    means in the tree's latent space.

    Parameters
    ----------
    adata
        An AnnData after :func:`hdtree`, with at least two clusters.
    {cut_key}
    {copy}

    Returns
    -------
    Writes ``uns["dendrogram_hdtree"]``, in place of any that scanpy computed for these clusters.

    References
    ----------
    The entry has the form of :func:`scanpy.tl.dendrogram`'s.

    {examples_after_hdtree}
    >>> sctree.tl.dendrogram(adata)
    >>> axes = sc.pl.dotplot(adata, ["gene0", "gene1"], "hdtree", dendrogram=True, show=False)
    """
    from scipy.cluster import hierarchy

    stored = read_tree(adata, key)
    _store.claim(adata, stored.key, TOOL, [], copy=copy)
    stored.check_cells()
    groups = obs_groups(adata, key)
    names = [str(name) for name in groups.categories]
    if len(names) < 2:
        raise ValueError(f"A dendrogram needs at least two clusters; adata.obs[{key!r}] has {len(names)}.")
    for name in names:
        check_present(name, stored.cut.names, f"the tree; remove the unused categories of adata.obs[{key!r}]")
    latent = read_latent(adata, stored)[groups.codes >= 0]
    means = pd.DataFrame(latent - latent.mean(0)).groupby(groups.dropna(), observed=False).mean()
    linkage = _linkage(stored, names)
    drawing = hierarchy.dendrogram(linkage, labels=names, no_plot=True)
    entry = {
        "linkage": linkage,
        "groupby": [key],
        "correlation_matrix": means.T.corr().to_numpy(),
        "categories_ordered": drawing["ivl"],
        "categories_idx_ordered": drawing["leaves"],
        "dendrogram_info": {name: drawing[name] for name in ("icoord", "dcoord", "ivl", "leaves")},
    }
    return _store.amend(adata, stored.key, {}, {("uns", f"dendrogram_{key}"): entry}, copy=copy)


def _linkage(stored: StoredTree, names: list[str]) -> np.ndarray:
    """SciPy's linkage matrix over the named clusters. Later splits lie lower, so its cuts are the tree's own."""
    sizes = stored.sizes
    number = {int(max(stored.nodes_of(name), key=sizes.__getitem__)): at for at, name in enumerate(names)}
    rows = [(0, 0, 0, 1)] * len(names)  # for the leaves, of which only the count is read
    for parent in stored.tree.splits[::-1]:
        if below := [number[child] for child in stored.tree.children[parent] if child in number]:
            number[parent] = below[0]
        if len(below) == 2:
            number[parent] = len(rows)
            rows.append((below[0], below[1], len(rows) - len(names) + 1, rows[below[0]][3] + rows[below[1]][3]))
    return np.array(rows[len(names) :], dtype=np.float64)
