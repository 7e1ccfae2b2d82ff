"""Reads a stored annotation from an AnnData, builds its fields, and maps a query with it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._input.space import Query
from sctree._ontology.ontology import ontology_from_entry, term_numbers
from sctree._results.novelty import added_types, report_unexplained, unexplained_cells
from sctree._settings import logger
from sctree._store.fields import AnnotationKeys
from sctree._train.runtime import Runtime
from sctree.models.annotation.config import EDGE
from sctree.models.annotation.decisions import Decider
from sctree.models.annotation.profiles import input_from_dict
from sctree.models.annotation.stored import TOOL

if TYPE_CHECKING:
    from sctree.models.annotation.model import Annotator


class StoredAnnotation:
    """The annotation under `key`. The cells' fields are read when they are asked for."""

    def __init__(self, adata: AnnData, key: str) -> None:
        self.adata = adata
        self.key = key
        self.entry = _store.read(adata, key, TOOL)
        self.ontology = ontology_from_entry(self.entry["ontology"])  # in the order of the posterior's columns

    def posterior(self) -> np.ndarray:
        """Cells × terms."""
        posterior = np.asarray(_store.read_field(self.adata, *AnnotationKeys(self.key).posterior, TOOL))
        if posterior.shape[1:] != (len(self.ontology),):
            raise ValueError(f"adata.obsm['{self.key}_posterior'] is from another fit. Call `sctree.{TOOL}` again.")
        return posterior

    def novelty(self) -> np.ndarray:
        """Each cell's novelty."""
        return _store.read_field(self.adata, *AnnotationKeys(self.key).novelty, TOOL).to_numpy()

    def answers(self) -> np.ndarray:
        """Each cell's answer, as a position in ``ontology.names``."""
        codes, names = pd.factorize(_store.read_field(self.adata, "obs", self.key, TOOL), use_na_sentinel=False)
        return term_numbers(self.ontology, names, f"The values of adata.obs[{self.key!r}]")[codes]

    def decider(self) -> Decider:
        """The ontology as matrices, with the risk that the answers were chosen by."""
        return Decider(self.ontology, self.entry["decision"].get("risk"))


def answer_fields(
    key: str, entry: Mapping[str, Any], posterior: np.ndarray, novelty: np.ndarray
) -> dict[_store.Field, Any]:
    """Each cell's answer and its confidence, under the rule in ``entry["decision"]``."""
    ontology = ontology_from_entry(entry["ontology"])
    rule = entry["decision"]
    max_novelty = rule.get("max_novelty", 1)
    tolerance = np.maximum(entry["model"]["novelty_model"]["tolerance"], max_novelty)
    decider = Decider(ontology, rule.get("risk"))
    answers, confidence = decider.decide(posterior, rule["threshold"], novelty, tolerance)
    if entry["config"]["stop_unexplained"]:
        answers[(novelty >= 1) & (max_novelty < 1)] = 0
        confidence[answers == 0] = 0  # the root names no type
    if n_novel := (novelty > max_novelty).sum():
        logger.info(f"{n_novel} of {len(novelty)} cells are unlike the labelled cells, and get coarser terms.")
    keys = AnnotationKeys(key)
    labels = pd.Categorical.from_codes(answers, pd.Index(ontology.names, dtype=object)).remove_unused_categories()
    return {keys.label: labels, keys.confidence: confidence}


def annotation_fields(
    key: str, entry: Mapping[str, Any], posterior: np.ndarray, novelty: np.ndarray
) -> dict[_store.Field, Any]:
    """All the fields of cells with this prediction."""
    keys = AnnotationKeys(key)
    return answer_fields(key, entry, posterior, novelty) | {keys.novelty: novelty, keys.posterior: posterior}


def load_model(entry: Mapping[str, Any]) -> "Annotator":
    """The fitted model in a ``uns`` entry."""
    from sctree.models.annotation.model import Annotator

    return Annotator.from_dict(entry)


def transfer(reference: AnnData, key: str, query: Query, runtime: Runtime) -> _store.Result:
    """The query's annotation under the reference's model and rule."""
    entry = _store.read(reference, key, TOOL)
    cells = input_from_dict(entry["input"]).place(query, runtime)
    experiment = np.where(cells.is_shifted, cells.batch, -1)
    posterior, novelty = load_model(entry).predict(cells.points, runtime, experiment)
    of_known = np.ones(len(novelty), dtype=np.float32)
    if "detectors" in entry:
        terms, chances = added_types(query, entry, runtime)
        of_known = (1 - chances.sum(1)).clip(0).astype(np.float32)
        novelty *= of_known
        posterior *= of_known[:, None]
        posterior[:, terms] = chances
    if entry["config"]["stop_unexplained"]:
        # Where a cell's own distance shows that it is new, it also shows how far up it must go.
        novelty[unexplained_cells(query, cells, entry, runtime) & (novelty <= EDGE) & (of_known > 1 / 2)] = 1
    fields = annotation_fields(key, entry, posterior, novelty)
    report_unexplained((fields[AnnotationKeys(key).confidence] == 0) & (novelty > EDGE), key, "type")
    return _store.carried(entry, fields)
