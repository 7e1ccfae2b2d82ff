"""The clusters as the supplementary table of a paper."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import check_integer, check_present, public
from sctree._columns import as_list
from sctree._ontology.ontology import Ontology
from sctree._results.annotation import StoredAnnotation
from sctree._results.markers import label_genes
from sctree._results.tree import read_tree
from sctree._store import tools
from sctree.models.tree.markers import MAX_LABEL_GENES
from sctree.models.tree.stored import Cut, StoredTree


@public
def taxonomy(
    adata: AnnData,
    *,
    levels: str | Sequence[str] | None = None,
    n_genes: int = 5,
    ontology: Ontology | None = None,
    key: str = "hdtree",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """The clusters with their groups at each level, sizes, markers and ontology terms.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.hdtree`. The markers are those of :func:`~sctree.tl.markers`. Without them,
        or if a matrix is named, they are found here, and not stored.
    levels
        Levels of the fit's `groupby`, or columns of further cuts. By default, all that are coarser than the clusters.
    n_genes
        The most markers for each cluster, up to 10. With 0, no gene is read.
    ontology
        Gives the ids of the clusters' names. By default, the ontologies that :func:`~sctree.tl.annotate` has stored.
    {cut_key}
    {gene_source}

    Returns
    -------
    One row for each cluster that has cells, in tree order and indexed by name:

    a column for each level
        The group that holds the cluster; missing if none holds all of it.
    ``path``
        If other nodes above the clusters have names: those above this one, joined by ``" > "``.
    ``node``, ``n_cells``
        Its number in the tree, and its size.
    ``markers``
        The genes that best tell it from its nearest relatives and from the rest, joined by commas. A reference
        without cells has them only from :func:`~sctree.tl.markers`.
    ``ontology_id``
        If any is known: the id of the term that it is named after or else, of the lowest named node above it.

    {examples_after_hdtree}
    >>> sctree.tl.cut(adata, n_clusters=2, key_added="class")
    >>> sctree.get.taxonomy(adata).columns.tolist()
    ['class', 'node', 'n_cells', 'markers']
    """
    check_integer("n_genes", n_genes, 0, MAX_LABEL_GENES)
    stored = read_tree(adata, key)
    names = stored.names
    nodes = stored.cut.nodes[stored.sizes[stored.cut.nodes] > 0]
    table = pd.DataFrame(_level_columns(adata, stored, nodes, levels), pd.Index([names[node] for node in nodes]))
    lineage = [[names[above] for above in [0, *stored.tree.paths[node]] if above in names] for node in nodes]
    if {name for path in lineage for name in path[:-1]} - set(table.to_numpy().ravel()):
        table["path"] = [" > ".join(path[:-1]) for path in lineage]
    table["node"] = nodes
    table["n_cells"] = stored.sizes[nodes]
    if n_genes and (adata.n_obs or "markers" in stored.entry):
        named = {"layer": layer, "use_raw": use_raw, "gene_symbols": gene_symbols}
        genes = label_genes(adata, stored, nodes, n_genes, named)
        table["markers"] = [", ".join(genes.get(node, [])) for node in nodes]
    in_use = (StoredAnnotation(adata, name).ontology for name in _store.keys_of(adata, tools.ANNOTATION))
    ontologies = list(in_use) if ontology is None else [Ontology(ontology)]
    if any(ids := [_term_id(path, ontologies) for path in lineage]):
        table["ontology_id"] = ids
    return table.rename_axis("cluster")


def _level_columns(
    adata: AnnData, stored: StoredTree, nodes: np.ndarray, levels: str | Sequence[str] | None
) -> dict[str, np.ndarray]:
    """For each level, the name of the group that holds each of `nodes`."""
    cuts: dict[str, Cut] = {column: read_tree(adata, column).cut for column in stored.entry["cuts"]} | stored.levels
    position = {column: stored.tree.cluster_of(cut.nodes)[nodes] for column, cut in cuts.items()}
    if levels is None:
        coarser = [column for column in cuts if column != stored.column and (position[column] >= 0).all()]
        levels = sorted({**stored.levels, **dict.fromkeys(coarser)}, key=lambda column: len(cuts[column].nodes))
    for column in as_list(levels):
        check_present(column, cuts, "the tree's levels and cuts")
    return {column: np.array([*cuts[column].names, None], dtype=object)[position[column]] for column in as_list(levels)}


def _term_id(path: list[str], ontologies: list[Ontology]) -> str | None:
    """The id of the last name that is a term, with or without the number that ``tl.name_clusters`` appends."""
    for name in reversed(path):
        for label in (name, re.sub(r" \d+$", "", name)):
            for ontology in (ontology for ontology in ontologies if label in ontology):
                (term,) = ontology.match([label])
                if (found := ontology.ids[ontology.names.index(term)]) not in ("", term):
                    return found
    return None
