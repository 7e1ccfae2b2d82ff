"""What ``tl.annotate`` stores, and how it is read back."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sctree import _store
from sctree._ontology.ontology import Ontology, term_numbers
from sctree._ontology.stored import ontology_from_entry
from sctree._store import tools
from sctree._store.fields import annotation_keys
from sctree.models.annotation.decisions import Decider

if TYPE_CHECKING:
    from anndata import AnnData

TOOL = tools.ANNOTATION
OPTIONS = _store.Schema(
    {
        "n_steps": "n_steps",
        "batch_size": "batch_size",
        "learning_rate": "learning_rate",
        "n_hidden": "n_hidden",
        "noise": "noise",
        "n_folds": "n_folds",
        "max_cells": "max_cells",
        "calibration_share": "calibration_share",
        "discriminants": "discriminants",
        "gene_profiles": "gene_profiles",
        "pockets": "pockets",
        "stop_anywhere": "stop_anywhere",
    },
    label="AnnotatorConfig",
)
WEIGHTS = {
    "hidden_weight": "hidden_weight",
    "hidden_bias": "hidden_bias",
    "out_weight": "out_weight",
    "out_bias": "out_bias",
    "linear_weight": "linear_weight",
}
MODEL = _store.Schema(
    {"stops": "stops", "n_terms": "n_terms", "widths": "widths", "centre": "centre", "scale": "scale"}
)
NOVELTY = _store.Schema(
    {
        "limit": "limit",
        "spread": "spread",
        "usual_peak": "usual_peak",
        "peak_weight": "peak_weight",
        "tolerance": "tolerance",
    }
)
PROTOTYPES = _store.Schema({"whitening": "whitening", "centres": "centres", "log_radius": "log_radius"})
CALIBRATION = _store.Schema({"posterior": "posterior", "term": "term", "is_exact": "is_exact", "weight": "weight"})
CENTROIDS = _store.Schema({"means": "means", "sizes": "sizes", "variance": "variance", "dispersion": "dispersion"})
PROFILES = _store.Schema(
    {"gene_means": "gene_means", "gene_weights": "gene_weights", "profile_loadings": "profile_loadings"}
)


def read_ontology(adata: AnnData, key: str) -> Ontology:
    """The terms in use, in the order of the posterior's columns."""
    return ontology_from_entry(_store.read(adata, key, TOOL)["ontology"])


def read_posterior(adata: AnnData, key: str) -> np.ndarray:
    """Cells × terms."""
    n_terms = len(_store.read(adata, key, TOOL)["ontology"]["names"])
    posterior = np.asarray(_store.read_field(adata, *annotation_keys(key).posterior, TOOL))
    if posterior.shape[1:] != (n_terms,):
        raise ValueError(f"adata.obsm['{key}_posterior'] is not from the fit in adata.uns[{key!r}]. Annotate again.")
    return posterior


def read_answers(adata: AnnData, key: str, ontology: Ontology) -> np.ndarray:
    """Each cell's answer, as a position in ``ontology.names``."""
    codes, names = pd.factorize(_store.read_field(adata, *annotation_keys(key).label, TOOL), use_na_sentinel=False)
    return term_numbers(ontology, names, f"The values of adata.obs[{key!r}]")[codes]


def read_decider(adata: AnnData, key: str, ontology: Ontology) -> Decider:
    """The ontology as matrices, with the risk that the answers were chosen by."""
    return Decider.of(ontology, _store.read(adata, key, TOOL)["decision"].get("risk"))
