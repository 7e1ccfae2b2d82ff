"""Other clusters from the same tree."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from anndata import AnnData

from sctree._arguments import NotFoundError, check_integer, check_number, listing, public
from sctree._results.tree import read_tree, write_cut
from sctree._settings import logger, warn
from sctree.models.tree.bimodality import adjusted_p_values
from sctree.models.tree.stored import Cut, edit_table, given_names, with_names
from sctree.tl._edit import Edit, check_name


@public
def cut(
    adata: AnnData,
    *,
    n_clusters: int | None = None,
    min_support: float | None = None,
    alpha: float | None = None,
    min_cells: int | None = None,
    key: str = "hdtree",
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Cut the fitted tree into other clusters, without training.

    Nodes keep their numbers, so paths, support, markers, lineages and the decoder stay valid. No cut divides a cluster
    that :func:`merge` made, or takes back dropped cells.

    Parameters
    ----------
    {with_tree}
    n_clusters
        The number of clusters; by default that of the fit or of the last edit, or with `alpha` as many as pass.
        In a subset of the cells, some may be empty.
    min_support
        Of the splits that give `n_clusters`, leave out those with less :func:`support`, and all below them.
        One cluster may be left.
    alpha
        Keep a split only if a test rejects that its cells are one population, and if all splits above it are kept.
        This is the probability of any false split in the whole tree, such as 0.05; see :ref:`testing-splits`.
        One cluster may be left.
    min_cells
        Leave out the splits that would make a smaller cluster, and all below them.
    {tree_key}
    key_added
        A new column for the clusters, which getters and plots then accept as their `key`. By default they replace
        the column `key`.
    {copy}

    {cut_returns}

    {references_hdtree}

    {examples_after_hdtree}
    >>> sctree.tl.cut(adata, n_clusters=2, key_added="coarse")
    >>> adata.obs["coarse"].cat.categories.tolist()
    ['1', '2']
    """
    stored = read_tree(adata, key, follow_obs=False)
    tree = stored.tree
    edits = edit_table(stored.entry)
    last = edits[edits["key"].isin([stored.key, key])].drop_duplicates("node", keep="last")
    is_free = ~tree.path_totals(tree.mask(last["node"][last["action"] == "merge"]))[tree.splits]
    most = int(is_free.sum()) + 1
    if n_clusters is None:
        usual = int([stored.entry["params"]["n_clusters"], *edits["n_clusters"]][-1])
        n_clusters = min(usual, most) if alpha is None else most
    check_integer("n_clusters", n_clusters)
    if n_clusters > most:
        raise ValueError(
            f"The tree has {most} leaves, so it cannot be cut into {n_clusters} clusters. Divide a cluster with "
            f"`sctree.tl.split`, or fit again with `sctree.tl.hdtree(adata, n_clusters={n_clusters})`."
        )
    made = is_free & (is_free.cumsum() < n_clusters)
    if min_support is not None:
        check_number("min_support", min_support, 0, 1)
        if stored.support is None:
            raise NotFoundError("`min_support` needs the support of each split. Call `sctree.tl.support` first.")
        made &= ~(stored.support < min_support)  # the splits of an edit have none
    if min_cells is not None:
        check_integer("min_cells", min_cells)
        made &= stored.sizes[tree.pairs].min(1) >= min_cells
    if alpha is not None:
        check_number("alpha", alpha, 0, 1, strict=True)
        scores = stored.entry["splits"]["bimodality"]
        if np.isnan(scores).any():
            raise NotFoundError("The splits of this tree have not been tested. Call `sctree.tl.support` first.")
        made &= adjusted_p_values(tree, scores, stored.entry["nodes"]["size"]) <= alpha
    nodes = tree.cut_at(made)
    if len(nodes) < n_clusters:
        criteria = {"alpha": alpha, "min_support": min_support, "min_cells": min_cells}
        given = " and ".join(f"{name}={value}" for name, value in criteria.items() if value is not None)
        found = f"{len(nodes)} clusters" if len(nodes) > 1 else "All cells form one cluster, as no split"
        logger.info(f"{found} passed the test at {given}.")
    was_divided = (tree.cluster_of(stored.cut.nodes) < 0) & (tree.cluster_of(nodes) >= 0)
    if key_added is None and len(joined := last["clusters"][(last["action"] == "split") & was_divided[last["node"]]]):
        warn(
            f"This cut joins the parts that `sctree.tl.split` made of {listing(joined)}. They stay in the tree, and a "
            "finer cut gives them back."
        )
    names = given_names(stored.entry)
    uses = Counter(names[node] for node in nodes if node in names)
    # Only a merge makes one cluster of several nodes.
    names |= {node: f"{name} (node {node})" for node, name in names.items() if uses[name] > 1}
    return write_cut(adata, stored, Cut.at(nodes, names), key_added, {}, copy=copy)


@public
def rename_clusters(
    adata: AnnData,
    names: Mapping[str, str] | Mapping[int, str] | Mapping[str | int, str],
    *,
    key: str = "hdtree",
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Rename clusters, merge those that get the same name, and name inner nodes.

    Clusters of one name become one node, as with :func:`merge`. :func:`ingest` gives queries the new names.

    Parameters
    ----------
    {with_tree}
    names
        The new name for each cluster that changes, such as ``{"7": "T cells", "12": "T cells"}``. An integer is
        any node, as in ``{3: "Lymphoid"}``, and a later cut at that node gives it that name.
    {cut_key}
    key_added
        A new column for the clusters. By default they replace the column `key`.
    {copy}

    {cut_returns}

    {references_hdtree}

    {examples_after_hdtree}
    >>> sctree.tl.cut(adata, n_clusters=2)
    >>> sctree.tl.rename_clusters(adata, {"1": "early", "2": "late"})
    >>> sctree.get.newick(adata)
    '(early,late);'
    """
    stored = read_tree(adata, key)
    if not isinstance(names, Mapping):
        raise TypeError(f"`names` must be a dict from old to new names, not {names!r}.")
    clusters = stored.cut.named
    given = given_names(stored.entry)
    levels = {str(number): level.named for number, level in enumerate(stored.levels.values())}
    for old, new in names.items():
        check_name(new, f"The new name of {old!r}")
        for node in stored.nodes_of(old).tolist():
            if node in clusters:
                clusters[node] = new
            if node not in clusters or (key_added is None and (node in given or not isinstance(old, str))):
                for level in levels.values():
                    level |= {node: new} if level.get(node, "") in (old, given.get(node)) else {}
                given[node] = new
    if len(set(clusters.values())) == len(clusters):
        renamed = {number: Cut.at(np.array(list(level)), level).to_dict() for number, level in levels.items()}
        parts = with_names(given) | {"levels": renamed or None}
        return write_cut(adata, stored, Cut.at(stored.cut.nodes, clusters), key_added, parts, copy=copy)
    edit = Edit(adata, stored, key_added, copy=copy)
    edit.editor.names = given
    edit.editor.levels = levels
    edit.editor.cut |= clusters
    return edit.write()
