"""An annotation's probabilities, levels and terms, by name."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import check_choice, public
from sctree._ontology.ontology import Ontology
from sctree._results.annotation import read_answers, read_decider, read_ontology, read_posterior
from sctree.models.annotation.stored import TOOL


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
    terms = read_ontology(adata, key)
    values = read_posterior(adata, key)
    if kind == "subtree":
        values = read_decider(adata, key, terms).subtree_mass(values)
    return pd.DataFrame(values, index=adata.obs_names, columns=terms.names, copy=True)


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
    terms = read_ontology(adata, key)
    decider = read_decider(adata, key, terms)
    answers = read_answers(adata, key, terms)
    labelled = _store.read(adata, key, TOOL).get("calibration", {}).get("terms", answers)
    used = np.union1d(answers, labelled)
    if decider.has_long_chains(used) if collapse is None else collapse:
        levels = decider.short_paths(used)[answers].T
    else:
        levels = decider.paths(answers, read_posterior(adata, key))
    columns = {
        f"{key}_level_{number}": pd.Categorical.from_codes(level, terms.names).remove_unused_categories()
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
    return read_ontology(adata, key)
