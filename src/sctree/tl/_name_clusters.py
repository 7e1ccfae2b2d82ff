"""Gives a tree the names of an annotation."""

from anndata import AnnData

from sctree._arguments import check_number, public, require_cells
from sctree._results.annotation import StoredAnnotation
from sctree._results.tree import read_tree, write_cut
from sctree.models.annotation.naming import name_nodes
from sctree.models.tree.stored import Cut, given_names, with_names


@public
def name_clusters(
    adata: AnnData,
    *,
    annotation_key: str = "annotation",
    min_share: float = 0.7,
    key: str = "hdtree",
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Name a tree's clusters and inner nodes after the annotation of their cells.

    A cluster takes the deepest term that holds `min_share` of its cells, and keeps its name if that is the root.
    Clusters of one type stay apart, as ``"CD4 T 1"`` and ``"CD4 T 2"``. An inner node takes a term that covers all
    its named clusters, unless its parent has the same. :func:`~sctree.pl.tree` shows the names.

    Parameters
    ----------
    adata
        Cells after :func:`hdtree` and :func:`annotate`, or after :func:`ingest`.
    annotation_key
        The annotation's key.
    min_share
        The least share of a node's cells, from 0.5 to 1, that must have the term or one of its subtypes.
    {cut_key}
    key_added
        A new column for the named clusters. By default they replace the column `key`.
    {copy}

    {cut_returns}
    If it replaces earlier names, the tree with those is kept as ``"hdtree_previous"``.

    {references_stop_at_node}

    {examples_after_hdtree}
    >>> sctree.tl.annotate(adata, "branch", n_steps=50)
    >>> sctree.tl.name_clusters(adata)
    >>> bool(adata.obs["hdtree"].str.startswith("B").any())
    True
    """
    check_number("min_share", min_share, 0.5, 1)
    stored = read_tree(adata, key)
    annotation = StoredAnnotation(adata, annotation_key)
    ontology = annotation.ontology
    require_cells(adata)
    clusters, inner = name_nodes(stored, annotation.answers(), ontology, min_share)

    given = given_names(stored.entry)
    current = stored.cut.named
    # Terms on inner nodes are from an earlier call, and may no longer hold. Other names are the user's.
    outdated = set(stored.shown()) - set(current)
    names = {node: name for node, name in given.items() if not (node in outdated and name in ontology.names)} | inner
    replaces = any(names.get(node) != name for node, name in given.items())
    if key_added is None:
        names |= {node: name for node, name in clusters.items() if node in given}
        replaces |= any(name not in (str(node), clusters.get(node, name)) for node, name in current.items())
    cut = Cut.at(stored.cut.nodes, current | clusters)
    return write_cut(adata, stored, cut, key_added, with_names(names), copy=copy, keep_copy=replaces)
