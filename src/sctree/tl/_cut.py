"""Other clusters from the same tree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from sctree import _store
from sctree._arguments import NotFoundError, check_integer, check_number, check_present, public
from sctree._settings import logger
from sctree._store.fields import tree_keys
from sctree.models.tree.stored import TOOL, Cut, StoredTree, cut_fields, read_latent, read_tree

if TYPE_CHECKING:
    from anndata import AnnData


@public
def cut(
    adata: AnnData,
    *,
    n_clusters: int | None = None,
    min_support: float | None = None,
    key: str = "hdtree",
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Cut the fitted tree into other clusters, without training.

    Nodes keep their numbers, so paths, support, markers, lineages and the decoder stay valid.

    Parameters
    ----------
    adata
        An AnnData after :func:`hdtree`.
    n_clusters
        The number of clusters; by default, that of the fit. In a subset of the cells, some may be empty.
    min_support
        Of the splits that give `n_clusters`, leave out those with less :func:`support`, and all below them.
        One cluster may be left: the data then show no tree.
    {tree_key}
    key_added
        A new column for the clusters, which getters and plots then accept as their `key`. By default they replace
        the column `key`.
    {copy}

    Returns
    -------
    Writes ``obs["hdtree"]``, ``obs["hdtree_confidence"]`` and ``uns["hdtree_colors"]``, or the same under
    `key_added`, and records the cut in ``uns["hdtree"]``.

    References
    ----------
    {cite_hdtree}

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200, n_tips=2, mean_counts=5)
    >>> sctree.tl.hdtree(adata, n_clusters=3)
    >>> sctree.tl.cut(adata, n_clusters=2, key_added="coarse")
    >>> adata.obs["coarse"].cat.categories.tolist()
    ['1', '2']
    """
    stored = read_tree(adata, key, follow_obs=False)
    n_clusters = int(stored.entry["params"]["n_clusters"]) if n_clusters is None else n_clusters
    check_integer("n_clusters", n_clusters)
    if n_clusters > len(stored.tree.leaves):
        raise ValueError(
            f"The tree has {len(stored.tree.leaves)} leaves, so it cannot be cut into {n_clusters} clusters. "
            f"Fit it again with `sctree.tl.hdtree(adata, n_clusters={n_clusters})`."
        )
    made = np.arange(len(stored.tree.splits)) < n_clusters - 1
    if min_support is not None:
        check_number("min_support", min_support, 0, 1)
        if stored.support is None:
            raise NotFoundError("`min_support` needs the support of each split. Call `sctree.tl.support` first.")
        made &= stored.support >= min_support
    nodes = stored.tree.cut_at(made)
    if len(nodes) == 1 < n_clusters:
        logger.info(f"The first split has less support than {min_support}: there is no tree here.")
    return _write(adata, stored, Cut.at(nodes), key_added, copy=copy)


@public
def rename_clusters(
    adata: AnnData,
    names: Mapping[str, str],
    *,
    key: str = "hdtree",
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Rename clusters, and merge those that get the same name.

    Merged siblings become their parent node. Merged clusters from different parts of the tree stay separate leaves
    that share a name. :func:`ingest` gives queries the new names.

    Parameters
    ----------
    adata
        An AnnData after :func:`hdtree`.
    names
        The new name for each cluster that changes, such as ``{"7": "T cells", "12": "T cells"}``.
    {cut_key}
    key_added
        A new column for the clusters. By default they replace the column `key`.
    {copy}

    Returns
    -------
    Writes ``obs["hdtree"]``, ``obs["hdtree_confidence"]`` and ``uns["hdtree_colors"]``, or the same under
    `key_added`, and records the cut in ``uns["hdtree"]``.

    References
    ----------
    {cite_hdtree}

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200, n_tips=2, mean_counts=5)
    >>> sctree.tl.hdtree(adata, n_clusters=3)
    >>> sctree.tl.cut(adata, n_clusters=2)
    >>> sctree.tl.rename_clusters(adata, {"1": "early", "2": "late"})
    >>> sctree.get.newick(adata)
    '(early,late);'
    """
    stored = read_tree(adata, key)
    if not isinstance(names, Mapping):
        raise TypeError(f"`names` must be a dict from old to new names, not {names!r}.")
    for old, new in names.items():
        check_present(str(old), stored.cut.names, f"adata.obs[{key!r}]")
        if not isinstance(new, str) or not new.strip():
            raise ValueError(f"The new name of cluster {old!r} must be text that is not empty, not {new!r}.")
    new_name = {str(old): new for old, new in names.items()}
    name_of = {node: new_name.get(old, old) for node, old in zip(stored.cut.nodes, stored.cut.names, strict=True)}
    for node in np.sort(stored.tree.splits)[::-1]:
        first, second = stored.tree.children[node]
        if first in name_of and name_of[first] == name_of.get(second):
            name_of[node] = name_of.pop(first)
            del name_of[second]
    nodes = stored.tree.in_order(list(name_of))
    return _write(adata, stored, Cut(nodes, [name_of[node] for node in nodes]), key_added, copy=copy)


def _write(adata: AnnData, stored: StoredTree, cut: Cut, column: str | None, *, copy: bool) -> AnnData | None:
    column = stored.column if column is None else column
    _store.check_key(column)
    keys = tree_keys(column)
    taken = [] if column in stored.entry["cuts"] else [("uns", column)]  # `key=` must name one thing only
    _store.claim(adata, stored.key, TOOL, [keys.cluster, keys.confidence, *taken], copy=copy)
    latent = read_latent(adata, stored) if adata.n_obs else stored.entry["nodes"]["code"][:0]
    fields = cut_fields(stored.entry, column, cut, latent, stored.leaf)
    if adata.n_obs:
        fields[keys.cluster] = fields[keys.cluster].remove_unused_categories()
    cuts = {**stored.entry["cuts"], column: cut.to_entry()}
    return _store.amend(adata, stored.key, {"cuts": cuts}, fields, copy=copy)
