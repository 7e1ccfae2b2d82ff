"""Chooses other answers from a stored posterior."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import public
from sctree._results.annotation import StoredAnnotation, answer_fields
from sctree.models.annotation.decisions import read_rule, with_threshold
from sctree.models.annotation.stored import TOOL


@public
def reannotate(
    adata: AnnData,
    *,
    max_error: float | None = None,
    max_novelty: float | None = 0.5,
    risk: pd.DataFrame | np.ndarray | None = None,
    key: str = "annotation",
    copy: bool = False,
) -> AnnData | None:
    """Change how cautious an annotation is, without training.

    The result is the one that :func:`~sctree.tl.annotate` gives with the same arguments; those left out return to
    their defaults. It works on a reference, whose later queries follow the new rule, and on a mapped query.

    Parameters
    ----------
    {annotated}
    {decision_rule}
    {annotation_key}
    {copy}

    Returns
    -------
    Replaces ``obs["annotation"]``, ``obs["annotation_confidence"]`` and the rule in ``uns["annotation"]``, in `adata`
    or in the copy that it returns.

    {references_stop_at_node}

    {examples_after_annotate}
    >>> sctree.tl.reannotate(adata, max_error=0.05)
    >>> adata.uns["annotation"]["params"]["max_error"]
    0.05
    """
    stored = StoredAnnotation(adata, key)
    rule = read_rule(stored.ontology, risk, max_error, max_novelty)
    _store.claim(adata, key, TOOL, [], copy=copy)
    changes = {
        "decision": with_threshold(rule, stored.entry.get("calibration")),
        "params": {**stored.entry["params"], "max_error": max_error, "max_novelty": max_novelty},
    }
    fields = answer_fields(key, {**stored.entry, **changes}, stored.posterior(), stored.novelty())
    return _store.amend(adata, key, changes, fields, copy=copy)
