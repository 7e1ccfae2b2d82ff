"""From the user's `risk`, `max_error` and `max_novelty` to a stored rule, and from that to each cell's answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sctree import _store
from sctree._arguments import check_number, listing
from sctree._ontology.ontology import Ontology, term_numbers
from sctree._ontology.stored import ontology_from_entry
from sctree._settings import logger, warn
from sctree._store.fields import annotation_keys
from sctree.models.annotation.decisions import Calibration, Decider
from sctree.models.annotation.stored import CALIBRATION

_MANY_NOVEL = 0.2


def check_thresholds(max_error: float | None, max_novelty: float | None) -> None:
    """Refuse values that are not shares."""
    if max_error is not None:
        check_number("max_error", max_error, 0, 1, strict=True)
    if max_novelty is not None:
        check_number("max_novelty", max_novelty, 0, 1)


def align_risk(risk: Any, ontology: Ontology) -> np.ndarray | None:
    """The user's costs in the order of the ontology's terms. A table may cover other terms too."""
    if risk is None:
        return None
    if isinstance(risk, pd.DataFrame):
        risk = risk.iloc[_positions(risk.index, "row", ontology), _positions(risk.columns, "column", ontology)]
    try:
        matrix = np.array(risk, dtype=np.float64)
    except (TypeError, ValueError):
        raise TypeError("`risk` must be a data frame of numbers: answers in rows, true types in columns.") from None
    if matrix.shape != (len(ontology), len(ontology)):
        raise ValueError(
            f"`risk` has shape {matrix.shape}, but {len(ontology)} terms are in use: {listing(ontology)}. "
            "Pass a data frame with the terms' names on both axes."
        )
    if not (np.isfinite(matrix).all() and (matrix >= 0).all()):
        raise ValueError("The costs in `risk` must be finite and not negative.")
    return matrix


def _positions(labels: pd.Index, axis: str, ontology: Ontology) -> np.ndarray:
    known = np.flatnonzero([label in ontology for label in labels])
    terms = term_numbers(ontology, labels[known])
    counts = np.bincount(terms, minlength=len(ontology))
    if (counts != 1).any():
        faulty = [name for name, count in zip(ontology, counts, strict=True) if count != 1]
        raise ValueError(f"`risk` needs exactly one {axis} for each term in use, but not so for {listing(faulty)}.")
    return known[terms.argsort()]


def make_decision(
    entry: Mapping[str, Any], risk: np.ndarray | None, max_error: float | None, max_novelty: float | None
) -> dict[str, Any]:
    """The rule that turns a posterior into an answer, for ``uns[key]["decision"]``."""
    threshold = 0.0
    if max_error is not None and "calibration" not in entry:
        threshold = 1 - max_error
        warn(
            "`max_error` has no guarantee without labelled cells to check the answers on. Cells move up until the "
            f"model's own confidence exceeds {threshold:g}, but markers make that confidence too high."
        )
    elif max_error is not None:
        decider = Decider.of(ontology_from_entry(entry["ontology"]), risk)
        threshold = decider.conformal_threshold(Calibration(**CALIBRATION.load(entry["calibration"])), max_error)
        if threshold == 1:
            warn(
                f"The labelled cells cannot show that `max_error={max_error}` holds below the root, so the root is "
                "every cell's answer. Raise `max_error`, or label more cells at the finest level."
            )
    rule = {"threshold": threshold, "risk": risk, "max_error": max_error, "max_novelty": max_novelty}
    return {name: value for name, value in rule.items() if value is not None}


def answer_fields(
    key: str, entry: Mapping[str, Any], posterior: np.ndarray, novelty: np.ndarray
) -> dict[_store.Field, Any]:
    """Each cell's answer and its confidence, under the rule in ``entry["decision"]``."""
    ontology = ontology_from_entry(entry["ontology"])
    rule = entry["decision"]
    max_novelty = rule.get("max_novelty", 1)
    tolerance = np.maximum(entry["model"]["novelty_model"]["tolerance"], max_novelty)
    answers, confidence = Decider.of(ontology, rule.get("risk")).decide(
        posterior, rule["threshold"], novelty, tolerance
    )
    n_novel = int((novelty > max_novelty).sum())
    if n_novel > _MANY_NOVEL * len(novelty):
        logger.info(
            f"{n_novel} of {len(novelty)} cells are unlike the labelled ones and fall back to coarser terms. If that "
            "is a batch effect, fit with `batch_key`, or call `sctree.tl.reannotate(adata, max_novelty=None)`."
        )
    keys = annotation_keys(key)
    labels = pd.Categorical.from_codes(answers, pd.Index(ontology.names, dtype=object)).remove_unused_categories()
    return {keys.label: labels, keys.confidence: confidence}
