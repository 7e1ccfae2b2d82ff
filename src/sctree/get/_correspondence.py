"""How a query's own labels stand to the reference's terms."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import check_number, public
from sctree._columns import obs_groups
from sctree._ontology.terms import clean, is_blank
from sctree._results.annotation import StoredAnnotation
from sctree._stats import group_sums
from sctree._store.fields import novel_type_column
from sctree.models.annotation.naming import relate


@public
def correspondence(adata: AnnData, groupby: str, *, min_share: float = 0.1, key: str = "annotation") -> pd.DataFrame:
    """Relate each of the query's own labels to the reference's terms, by the answers that its cells got.

    A label is ``"new"`` if most of its cells got a coarser term because they are unlike the reference's, or are in the
    groups of :func:`~sctree.tl.novel_types`. Call that first to find close relatives of known types. Otherwise a label
    is the ``"same"`` as a term that holds no other label, ``"broader"`` than several such terms, or ``"narrower"`` than
    a term that it shares with other labels.

    Parameters
    ----------
    adata
        A query after :func:`~sctree.tl.ingest`.
    groupby
        The column of ``obs`` with its own labels or clusters. Cells without one are left out.
    min_share
        The least share of a label's cells in a term that it covers. Fewer are more likely misnamed.
    {annotation_key}

    Returns
    -------
    A row for each label, or for each term that it is broader than: ``label``, ``relation``, ``term`` (missing for a
    new label), the ``share`` of the label's cells behind the row, the ``term_share`` of the term's cells that have
    the label, and the label's ``n_cells``.

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200, n_tips=2)
    >>> sctree.tl.annotate(adata, "branch", n_steps=50)
    >>> adata.obs["stage"] = np.where(adata.obs["branch"] == "B0", "early", "late")
    >>> sctree.get.correspondence(adata, "stage")[["label", "relation", "term"]]
       label relation term
    0  early     same   B0
    1   late  broader   B1
    2   late  broader   B2
    """
    check_number("min_share", min_share, 0, 1)
    stored = StoredAnnotation(adata, key)
    groups = obs_groups(adata, groupby)
    is_label = [not is_blank(clean(label)) for label in groups.categories]
    codes = np.where(np.array([*is_label, False])[groups.codes], groups.codes, -1)
    if not (codes >= 0).any():
        raise ValueError(f"No cell has a label in adata.obs[{groupby!r}].")

    is_new = stored.novelty() > stored.entry["decision"].get("max_novelty", 1)
    if "novel_types" in stored.entry:
        is_new |= _store.read_field(adata, *novel_type_column(key), "tl.novel_types").notna().to_numpy()
    ancestors = stored.ontology.ancestor_matrix().to_numpy()
    counts = group_sums(np.where(is_new, -1, codes), ancestors.T[stored.answers()], len(is_label))
    n_new = np.bincount(codes[is_new & (codes >= 0)], minlength=len(is_label))
    names = [*stored.ontology.names, None]
    rows = [
        (groups.categories[label], relation, names[term], share, term_share, int(counts[label, 0] + n_new[label]))
        for label, relation, term, share, term_share in relate(counts, n_new, ancestors, min_share)
    ]
    return pd.DataFrame(rows, columns=["label", "relation", "term", "share", "term_share", "n_cells"])
