"""Turns posteriors over an ontology into answers, by least expected risk, and into the levels above the answers."""

from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from sctree._arguments import check_number, listing
from sctree._ontology.ontology import Ontology, term_numbers
from sctree._settings import warn
from sctree._stats import slices

_RISK_DECIMALS = 6  # so that rounding does not break a tie, which goes to the coarser term


class Decider:
    """An ontology as matrices. Terms are numbered so that the root is 0 and each comes after its parents."""

    def __init__(self, ontology: Ontology, risk: np.ndarray | None = None) -> None:
        self.ancestors = ontology.ancestor_matrix().to_numpy()  # [u, v]: u is v or above it
        self.is_parent = nx.to_numpy_array(ontology.to_networkx()).T > 0  # [v, u]: u is directly above v
        self.risk = np.asarray(ontology.distance_matrix() if risk is None else risk, dtype=float)  # [answer, truth]
        self.depths = ontology.depths

    def subtree_mass(self, posterior: np.ndarray) -> np.ndarray:
        """The probability of each term or anything below it; on a DAG, summing children would count some twice."""
        mass = posterior.astype(np.float64) @ self.ancestors.T
        return (mass / mass[:, :1]).astype(np.float32)

    def expected_risk(self, posterior: np.ndarray) -> np.ndarray:
        """The expected cost of answering each term."""
        costs = posterior.astype(np.float64) @ self.risk.T
        scale = np.abs(self.risk).max() or 1
        return (costs / scale).round(_RISK_DECIMALS) * scale

    def decide(
        self, posterior: np.ndarray, threshold: float = 0, novelty: Any = 0, tolerance: Any = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's answer and its subtree mass.

        From the term of least risk, a cell moves up until the mass exceeds `threshold` and the term's `tolerance`
        covers its `novelty`.
        """
        answers = np.zeros(len(posterior), np.int64)
        confidence = np.ones(len(posterior), np.float32)
        novelty = np.broadcast_to(novelty, len(posterior))
        for rows in slices(*posterior.shape):
            mass = self.subtree_mass(posterior[rows])
            risk = self.expected_risk(posterior[rows])
            allowed = (mass > threshold) & (novelty[rows, None] <= tolerance)
            allowed[:, 0] = True
            terms = risk.argmin(1)
            cells = moving = np.arange(len(terms))
            while len(moving := moving[~allowed[moving, terms[moving]]]):
                terms[moving] = self._step_up(terms[moving], risk[moving])
            answers[rows] = terms
            confidence[rows] = mass[cells, terms]
        return answers, confidence

    def paths(self, answers: np.ndarray, posterior: np.ndarray) -> np.ndarray:
        """Levels × cells: the terms above each answer, along the parents of least risk, and then the answer."""
        risk = self.expected_risk(posterior)
        terms = answers.copy()
        levels = np.empty((self.depths.max(), len(answers)), dtype=np.int64)
        for level in range(self.depths.max(), 0, -1):
            too_deep = np.flatnonzero(self.depths[terms] > level)
            terms[too_deep] = self._step_up(terms[too_deep], risk[too_deep])
            levels[level - 1] = terms
        return levels

    def has_long_chains(self, used: np.ndarray) -> bool:
        """Whether a term that is no leaf, is not `used` and joins no such terms stands directly above another."""
        is_leaf = ~self.is_parent.any(0)
        redundant = ~essential_terms(self.ancestors, is_leaf | np.isin(np.arange(len(is_leaf)), used))
        return bool(self.is_parent[np.ix_(redundant, redundant)].any())

    def short_paths(self, used: np.ndarray) -> np.ndarray:
        """Terms × levels: the dividing terms from the root down to each term, which then repeats.

        A term with several parents goes under the deepest, so that the levels form a tree.
        """
        terms = np.arange(len(self.depths))
        ancestors = np.eye(len(terms), dtype=bool)
        for term in terms[1:]:  # each comes after its parents
            ancestors[:, term] |= ancestors[:, np.where(self.is_parent[term], self.depths, -1).argmax()]
        is_leaf = ~self.is_parent.any(0)
        # A term above all the leaves divides nothing.
        kept = essential_terms(ancestors, is_leaf | np.isin(terms, used)) & (is_leaf | ~ancestors[:, is_leaf].all(1))
        paths = [np.flatnonzero(ancestors[:, term] & kept) for term in terms]
        table = np.tile(terms[:, None], max(map(len, paths)))
        for term, path in enumerate(paths):
            table[term, : len(path)] = path
        return table

    def _step_up(self, terms: np.ndarray, risk: np.ndarray) -> np.ndarray:
        """For each cell, its term's parent of least expected risk. The root stays."""
        return np.where(self.is_parent[terms], risk, np.inf).argmin(1)


def essential_terms(ancestors: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The root, the `wanted` terms, and the lowest terms that join any. `ancestors` has them in its rows."""
    n_wanted = ancestors[:, wanted].sum(1)
    below = ancestors & ~np.eye(len(ancestors), dtype=bool)
    joins = n_wanted > (below * n_wanted).max(1)  # it holds more wanted terms than any one term below it
    return wanted | joins | (np.arange(len(ancestors)) == 0)


def read_rule(ontology: Ontology, risk: Any, max_error: float | None, max_novelty: float | None) -> dict[str, Any]:
    """The user's decision rule, checked, with the costs in the order of the ontology's terms."""
    if max_error is not None:
        check_number("max_error", max_error, 0, 1, strict=True)
    if max_novelty is not None:
        check_number("max_novelty", max_novelty, 0, 1)
    costs = None if risk is None else _costs(risk, ontology)
    rule = {"max_error": max_error, "max_novelty": max_novelty, "risk": costs}
    return {name: value for name, value in rule.items() if value is not None}


def with_threshold(rule: Mapping[str, Any], calibration: Mapping[str, np.ndarray] | None) -> dict[str, Any]:
    """The rule with the lowest threshold on the confidence at which its ``max_error`` holds."""
    max_error = rule.get("max_error")
    if max_error is None:
        threshold = 0.0
    elif not calibration:
        threshold = 1 - max_error
        warn(
            "`max_error` has no guarantee without labelled cells to check the answers on. Each answer has a confidence "
            f"above {threshold:g}, but a model that was trained on markers is overconfident."
        )
    elif (threshold := float(calibration["threshold"][calibration["error"] <= max_error].min(initial=1))) == 1:
        warn(
            f"The labelled cells cannot show that `max_error={max_error}` holds for any term below the root, so every "
            "cell's answer is the root. Raise `max_error`, or label more cells at the finest level."
        )
    return {**rule, "threshold": threshold}


def _costs(risk: Any, ontology: Ontology) -> np.ndarray:
    if isinstance(risk, pd.DataFrame):  # it may cover other terms too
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
    if len(faulty := np.array(ontology.names)[np.bincount(terms, minlength=len(ontology)) != 1]):
        raise ValueError(f"`risk` needs one {axis} for each term, but has none or several for {listing(faulty)}.")
    return known[terms.argsort()]
