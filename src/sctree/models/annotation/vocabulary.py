"""Reads a column of cell type labels as terms of an ontology."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sctree._arguments import listing
from sctree._columns import obs_column
from sctree._ontology.ontology import Ontology, term_numbers
from sctree._ontology.terms import clean, is_blank
from sctree._settings import logger

if TYPE_CHECKING:
    from anndata import AnnData

MAX_TERMS_IN_USE = 2000


def read_labels(
    adata: AnnData, labels_key: str, source: Any, exact_key: str | None
) -> tuple[Ontology, np.ndarray, np.ndarray]:
    """The ontology cut down to the terms in use, each cell's term in it (or -1), and whether the cell stops there."""
    if not isinstance(labels_key, str):
        raise TypeError(f"`labels_key` must be the name of a column of adata.obs, not {type(labels_key).__name__}.")
    labels = _texts(adata, labels_key)
    if source is None:
        whole = Ontology({label: None for label in pd.unique(labels) if not is_blank(label)} or {"cell": None})
    elif isinstance(source, list | tuple | pd.Index):
        whole = Ontology.from_obs(adata, list(source))
        labels = _filled_from_coarser(adata, labels, labels_key, list(source))
    else:
        whole = source if isinstance(source, Ontology) else Ontology(source)

    codes, texts = pd.factorize(labels)
    given = [text for text in texts if not is_blank(text) or text in whole]
    names = dict(zip(given, term_numbers(whole, given, f"The labels in adata.obs[{labels_key!r}]"), strict=True))
    if len(set(names.values())) < 2:
        raise ValueError(
            f"adata.obs[{labels_key!r}] must name at least two types, but it has {listing(given) or 'none'}."
        )
    all_ids = whole.ids
    all_names = whole.names
    if renamed := [f"{text} = {all_names[term]}" for text, term in names.items() if text != all_names[term]]:
        logger.info(f"Matched by id, synonym or case: {listing(renamed)}.")
    ontology = whole.restrict(given)
    if len(ontology) > MAX_TERMS_IN_USE:
        raise ValueError(
            f"adata.obs[{labels_key!r}] and its ancestors make {len(ontology):,} terms; "
            f"the limit is {MAX_TERMS_IN_USE:,}."
        )
    position = {term: number for number, term in enumerate(ontology.ids)}
    terms = np.array([position[all_ids[names[text]]] if text in names else -1 for text in texts])[codes]
    is_leaf = ontology.ancestor_matrix().to_numpy().sum(1) == 1
    return ontology, terms, (terms >= 0) & (is_leaf[terms] | _flags(adata, exact_key))


def _texts(adata: AnnData, name: str) -> np.ndarray:
    codes, values = pd.factorize(obs_column(adata, name))
    return np.array([*map(clean, values), ""], dtype=object)[codes]


def _filled_from_coarser(adata: AnnData, labels: np.ndarray, labels_key: str, columns: Sequence[str]) -> np.ndarray:
    """Where the labels are one of the ontology's columns, a cell without one has its finest label above."""
    for name in reversed(columns[: columns.index(labels_key)] if labels_key in columns else []):
        codes, texts = pd.factorize(labels)
        labels = np.where(np.array([is_blank(text) for text in texts], dtype=bool)[codes], _texts(adata, name), labels)
    return labels


def _flags(adata: AnnData, name: str | None) -> np.ndarray:
    if name is None:
        return np.zeros(adata.n_obs, dtype=bool)
    texts = pd.Index(_texts(adata, name)).str.casefold()
    if len(others := texts.difference(["true", "false", "1", "0", ""])):
        raise TypeError(f"adata.obs[{name!r}] must hold True or False, but it has {listing(others)}.")
    return texts.isin(["true", "1"])
