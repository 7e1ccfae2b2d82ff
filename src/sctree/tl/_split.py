"""Clusters the cells of one node anew, within the same tree."""

from dataclasses import replace

import numpy as np
from anndata import AnnData

from sctree import _store
from sctree._arguments import Seed, check_integer, listing, public, seed_from
from sctree._results.tree import fitted_input, load_model, read_tree
from sctree._settings import warn
from sctree._stats import cross_counts
from sctree._store.fields import TreeKeys
from sctree._train.runtime import Runtime, start_runtime
from sctree.models.tree.routes import routers
from sctree.models.tree.stored import TOOL, StoredTree, tree_of
from sctree.tl._edit import Edit

_CELLS_PER_CLUSTER = 3


@public
def split(
    adata: AnnData,
    cluster: str | int,
    *,
    n_clusters: int | None = None,
    key: str = "hdtree",
    rng: Seed = 0,
    device: str = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Divide a cluster, or cluster the cells of an inner node anew, on their own variable genes and components.

    All other clusters stay as they are, and nodes outside keep their numbers. If the fit has already found enough types
    in a cluster, those become the clusters. Otherwise the nodes below it are replaced. See :doc:`/tree`.

    Parameters
    ----------
    adata
        An AnnData after :func:`hdtree`, still with the input of that fit.
    cluster
        A cluster or a node above the clusters, by name or by number. A name stays with its node, and the parts are
        named after it: ``"T cells 1"``, ``"T cells 2"``.
    n_clusters
        The number of parts. By default, the separate types in the cluster, or two halves if it has none.
    {cut_key}
    {rng}
    {device}
    {copy}

    {edit_returns}

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200, n_tips=2, mean_counts=5)
    >>> sctree.tl.hdtree(adata, n_clusters=2)
    >>> sctree.tl.split(adata, "1", n_clusters=3)
    >>> adata.obs["hdtree"].nunique()
    4
    """
    stored = read_tree(adata, key)
    check_integer("n_clusters", n_clusters, 2, 1000, optional=True)
    seed = seed_from(rng)
    _store.claim(adata, stored.key, TOOL, [TreeKeys(stored.key).turns], copy=copy)
    edit = Edit(adata, stored, copy=copy)
    node = stored.one_node(cluster)
    edit.check_visible([node])
    found = _types_within(stored, node)
    if len(found) >= (n_clusters or 2):
        parts = _largest_parts(stored, node, found, n_clusters or len(found))
    else:
        _check_size(stored, node, cluster, n_clusters or 2)
        is_below = stored.tree.path_totals(stored.tree.parent == node)
        if finer := [name for name, cut in edit.editor.cuts.items() if name != key and is_below[list(cut)].any()]:
            warn(f"Splitting {cluster!r} replaces the nodes below it, so it is one cluster in {listing(finer)}.")
        with start_runtime(device) as runtime:
            parts = _cluster_anew(edit, node, n_clusters, seed, runtime)
    name = stored.names.get(node)
    edit.editor.divide(node, parts.tolist(), None if name == str(node) and node not in edit.editor.names else name)
    edit.record("split", [node], node, ", ".join(edit.editor.names.get(part, str(part)) for part in parts.tolist()))
    return edit.write()


def _types_within(stored: StoredTree, node: int) -> np.ndarray:
    """The types that the fit found within a cluster, if all of them hold cells."""
    tree = stored.tree
    fitted = tree_of(routers(stored.entry)[0]).cut(int(stored.entry["n_clusters"]))
    types = fitted[tree.is_under(fitted, node) & (stored.sizes[fitted] > 0)]
    is_whole = tree.path_totals(tree.mask(types))[tree.leaves].sum() == tree.is_under(tree.leaves, node).sum()
    is_disjoint = (tree.is_under(types[:, None], types).sum(1) == 1).all()
    return types if node in stored.cut.nodes and is_whole and is_disjoint else types[:0]


def _largest_parts(stored: StoredTree, node: int, types: np.ndarray, n_parts: int) -> np.ndarray:
    """Nodes between `node` and its `types`. The split whose smaller side has the most cells is always made next."""
    children = stored.tree.children
    parts = np.array([node])
    while len(parts) < n_parts:
        inner = np.setdiff1d(parts, types)
        best = inner[stored.sizes[children[inner]].min(1).argmax()]
        parts = np.append(parts[parts != best], children[best])
    return stored.tree.in_order(parts)


def _cluster_anew(edit: Edit, node: int, n_clusters: int | None, seed: int, runtime: Runtime) -> np.ndarray:
    """Put a tree that is fitted on the node's cells below it, and return that tree's clusters."""
    from sctree.models.tree.descent import descend
    from sctree.models.tree.splitting import count_new_links, grow_subtree

    stored = edit.stored
    model = load_model(stored.entry, runtime.device)
    latent = edit.routes.latent
    edit.points, features = fitted_input(edit.adata, stored.key, stored.entry, model, runtime, latent, to_split=True)
    rows = np.flatnonzero(stored.tree.is_under(stored.leaf, node) & ~stored.is_dropped)
    features = features.take(rows)
    config = replace(model.config, depth=int(model.config.depth - stored.tree.depth[node]))
    n_leaves = min((stored.tree.n_below[node] + 1) // 2, len(rows) // _CELLS_PER_CLUSTER)
    below = grow_subtree(latent[rows], features, config, n_clusters or 2, n_leaves, seed, runtime)
    cells = descend(below, latent[rows], features, runtime)

    shared = cross_counts(cells.leaf, stored.leaf[rows], (len(below.tree), len(stored.tree)))
    number = edit.editor.graft(node, below.to_dict(), below.tree.totals(shared).argmax(1))
    edit.routes = edit.routes.extended(rows, len(stored.tree), below.tree, cells)
    leaf = stored.leaf.copy()
    leaf[rows] = number[cells.leaf]
    edit.editor.new_links = count_new_links(latent, leaf, edit.editor.tree(), node, config, seed, runtime)
    return number[below.tree.cut(n_clusters or max(below.n_clusters, 2))]


def _check_size(stored: StoredTree, node: int, cluster: str | int, n_clusters: int) -> None:
    n_cells = stored.tree.sizes(stored.leaf)[node]
    needed = _CELLS_PER_CLUSTER * n_clusters
    if n_cells < needed:
        raise ValueError(f"Cluster {cluster!r} has {n_cells} cells, but splitting it into {n_clusters} needs {needed}.")
    levels = int(stored.entry["config"]["depth"] - stored.tree.depth[node])
    if 2**levels < n_clusters:
        raise ValueError(
            f"Cluster {cluster!r} lies too deep to be split into {n_clusters}: "
            f"the tree was fitted with `depth={stored.entry['config']['depth']}`."
        )
