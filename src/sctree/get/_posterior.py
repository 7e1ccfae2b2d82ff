"""An annotation's probabilities, levels and terms, by name."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import check_choice, public
from sctree._ontology.ontology import Ontology
from sctree._results.annotation import StoredAnnotation


@public
def posterior(adata: AnnData, *, kind: Literal["stop", "subtree"] = "stop", key: str = "annotation") -> pd.DataFrame:
    """Each cell's probability for each term of the ontology.

    Parameters
    ----------
    {annotated}
    kind
        ``"stop"``: the cell is of this type and none of its subtypes; each row sums to 1. ``"subtree"``: it is of
        this type or any subtype; the root has 1, and no term has more than its parent.
    {annotation_key}

    Returns
    -------
    Cells × terms, with each term after its parents.

    {examples_after_annotate}
    >>> sctree.get.posterior(adata, kind="subtree")["cell"].unique().tolist()
    [1.0]
    """
    check_choice("kind", kind, ("stop", "subtree"))
    stored = StoredAnnotation(adata, key)
    values = stored.posterior()
    if kind == "subtree":
        values = stored.decider().subtree_mass(values)
    return pd.DataFrame(values, index=adata.obs_names, columns=stored.ontology.names, copy=True)


@public
def annotation_levels(adata: AnnData, *, collapse: bool | None = None, key: str = "annotation") -> pd.DataFrame:
    """Each cell's annotation at every level, from coarse to fine.

    A cell that stops early repeats its answer in the finer levels. Where a term has several parents, the path
    follows the one of least expected risk for that cell or, with `collapse`, the deepest.

    Parameters
    ----------
    {annotated}
    collapse
        Whether to skip the terms that divide no cells. By default, if the ontology has chains of two or more such
        terms, as the Cell Ontology does.
    {annotation_key}

    Returns
    -------
    The categorical columns ``"annotation_level_1"`` and so on, ready for ``adata.obs.join``. The last is the answer.

    {examples_after_annotate}
    >>> sctree.get.annotation_levels(adata).columns.tolist()
    ['annotation_level_1']
    """
    stored = StoredAnnotation(adata, key)
    decider = stored.decider()
    answers = stored.answers()
    used = np.union1d(answers, stored.entry.get("calibration", {}).get("terms", answers))
    if decider.has_long_chains(used) if collapse is None else collapse:
        levels = decider.short_paths(used)[answers].T
    else:
        levels = decider.paths(answers, stored.posterior())
    columns = {
        f"{key}_level_{number}": pd.Categorical.from_codes(level, stored.ontology.names).remove_unused_categories()
        for number, level in enumerate(levels, 1)
    }
    return pd.DataFrame(columns, index=adata.obs_names)


@public
def ontology(adata: AnnData, *, key: str = "annotation") -> Ontology:
    """The ontology of an annotation, restricted to the named terms and their ancestors.

    Parameters
    ----------
    {annotated}
    {annotation_key}

    {examples_after_annotate}
    >>> sctree.get.ontology(adata).root
    'cell'
    """
    return StoredAnnotation(adata, key).ontology
