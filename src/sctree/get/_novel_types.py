"""The groups of cells that a reference does not explain, as a table."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import NotFoundError, public
from sctree._input.names import gene_columns
from sctree._results.annotation import StoredAnnotation
from sctree._store.fields import novel_type_column


@public
def novel_types(adata: AnnData, *, key: str = "annotation") -> pd.DataFrame:
    """The groups that :func:`~sctree.tl.novel_types` found, largest first.

    Parameters
    ----------
    adata
        Cells after :func:`~sctree.tl.novel_types`. They are counted anew.
    {annotation_key}

    Returns
    -------
    A row for each group, under its name: ``n_cells``, the ``nearest`` known term, the cells' median ``novelty``, and
    a list of the ``genes`` that set it apart from the other cells, best first.

    {examples_without_a_type}
    >>> sctree.tl.ingest(query, reference)
    >>> sctree.tl.novel_types(query)
    >>> genes = sctree.get.novel_types(query).loc["novel 1", "genes"]
    >>> query.var.loc[genes[0], "branch"]
    'B2'
    """
    stored = StoredAnnotation(adata, key)
    if "novel_types" not in stored.entry:
        raise NotFoundError(f"adata.uns[{key!r}] holds no novel types. Call `sctree.tl.novel_types` first.")
    found = stored.entry["novel_types"]
    groups = pd.Categorical(_store.read_field(adata, *novel_type_column(key), "tl.novel_types"))
    novelty = stored.novelty()

    names = pd.Index(found.get("names", []), dtype=object)
    places = names.get_indexer(groups.categories)
    if len(places) == len(names):  # categories that the user renamed keep their order
        places = np.where(places < 0, np.arange(len(places)), places)
    rows = []
    for code in (codes := np.unique(groups.codes[groups.codes >= 0])):
        members = groups.codes == code
        place = places[code]
        nearest = stored.ontology.names[found["nearest"][place]] if place >= 0 else None
        genes = list(gene_columns(adata, found["genes"][place])["gene"]) if "genes" in found and place >= 0 else []
        rows.append((int(members.sum()), nearest, float(np.median(novelty[members])), genes))
    index = pd.Index(groups.categories[codes], dtype=object, name="novel_type")
    return pd.DataFrame(rows, index=index, columns=["n_cells", "nearest", "novelty", "genes"])
