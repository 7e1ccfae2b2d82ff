"""Turns posteriors over an ontology into answers: least expected risk, then back up as far as asked."""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sctree._ontology.ontology import Ontology
from sctree._ontology.stored import ontology_to_entry

_VALUES_PER_BLOCK = 2**22
_RISK_DECIMALS = 6  # so that rounding does not break a tie, which goes to the coarser term


class Calibration(NamedTuple):
    """Labelled cells, each with the posterior from a model that did not see it."""

    posterior: np.ndarray  # cells × terms
    term: np.ndarray
    is_exact: np.ndarray  # true for leaves too
    weight: np.ndarray  # how many of the reference's cells each stands for


@dataclass(frozen=True)
class Decider:
    """An ontology as matrices. Terms are numbered so that the root is 0 and each comes after its parents."""

    ancestors: np.ndarray  # [u, v]: u is v or above it
    is_parent: np.ndarray  # [v, u]: u is directly above v
    risk: np.ndarray  # [answer, truth]

    @classmethod
    def of(cls, ontology: Ontology, risk: np.ndarray | None = None) -> Decider:
        """The default risk is the distance in the ontology."""
        ancestors = ontology.ancestor_matrix().to_numpy()
        is_parent = np.zeros_like(ancestors)
        parents, children = ontology_to_entry(ontology)["edges"].T
        is_parent[children, parents] = True
        return cls(ancestors, is_parent, np.asarray(ontology.distance_matrix() if risk is None else risk, dtype=float))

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
        self,
        posterior: np.ndarray,
        threshold: float = 0,
        novelty: np.ndarray | None = None,
        tolerance: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's answer and its subtree mass.

        From the term of least risk, a cell moves up until the mass exceeds `threshold` and the term's `tolerance`
        covers its `novelty`.
        """
        answers = np.zeros(len(posterior), np.int64)
        confidence = np.ones(len(posterior), np.float32)
        step = max(1, _VALUES_PER_BLOCK // len(self.risk))
        for start in range(0, len(posterior), step):
            rows = slice(start, start + step)
            mass = self.subtree_mass(posterior[rows])
            risk = self.expected_risk(posterior[rows])
            allowed = mass > threshold
            if novelty is not None and tolerance is not None:
                allowed &= novelty[rows, None] <= tolerance
            answers[rows] = self._climb(risk, allowed)
            confidence[rows] = mass[np.arange(len(mass)), answers[rows]]
        return answers, confidence

    def paths(self, answers: np.ndarray, posterior: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """Levels × cells: the terms above each answer, along the parents of least risk, and then the answer."""
        risk = self.expected_risk(posterior)
        terms = answers.copy()
        levels = np.empty((depths.max(), len(answers)), dtype=np.int64)
        for level in range(depths.max(), 0, -1):
            too_deep = np.flatnonzero(depths[terms] > level)
            terms[too_deep] = self.step_up(terms[too_deep], risk[too_deep])
            levels[level - 1] = terms
        return levels

    def step_up(self, terms: np.ndarray, risk: np.ndarray) -> np.ndarray:
        """For each cell, its term's parent of least expected risk. The root stays."""
        return np.where(self.is_parent[terms], risk, np.inf).argmin(1)

    def _climb(self, risk: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        answers = risk.argmin(1)
        rows = np.arange(len(risk))
        while len(rows := rows[~allowed[rows, answers[rows]] & (answers[rows] != 0)]):
            answers[rows] = self.step_up(answers[rows], risk[rows])
        return answers

    def conformal_threshold(self, calibration: Calibration, max_error: float) -> float:
        """The lowest threshold at which at most `max_error` of new cells are expected off their type's path.

        It is 1, so that every answer is the root, if the calibration cells are too few to show that.
        """
        mass = self.subtree_mass(calibration.posterior)
        risk = self.expected_risk(calibration.posterior)
        # The new cell counts as one more error: with equal weights, this is the usual (errors + 1) / (n + 1).
        new_cell = self._weight_of_new_cell(calibration)

        def holds(threshold: float) -> bool:
            errors = self.count_errors(self._climb(risk, mass > threshold), calibration)
            return errors + new_cell <= max_error * (calibration.weight.sum() + new_cell)

        candidates = np.unique(np.append(mass, np.array([0, 1], np.float32)))
        return float(candidates[min(bisect.bisect_left(candidates, True, key=holds), len(candidates) - 1)])

    def count_errors(self, answers: np.ndarray, calibration: Calibration) -> float:
        """The weight of the answers that are off the true type's path.

        A coarse label shows some errors and hides those below it. As in the Kaplan-Meier estimator, the hidden
        ones are counted at the rate found among the cells with finer labels under the same term.
        """
        _, term, is_exact, weight = calibration
        errors = np.where(self.ancestors[answers, term], 0.0, 1.0)
        for coarse in np.unique(term[~is_exact])[::-1]:
            compatible = (self.ancestors @ self.ancestors[coarse])[answers]
            at, finer = self._at_and_below(coarse, calibration)
            hidden = at & compatible
            if (finer & compatible).any():
                errors[hidden] = np.average(errors[finer & compatible], weights=weight[finer & compatible])
        return float(errors @ weight)

    def _weight_of_new_cell(self, calibration: Calibration) -> float:
        """The mean weight of a fully labelled cell, once coarse cells have passed theirs to the finer ones."""
        weight = calibration.weight.astype(np.float64)
        for coarse in np.unique(calibration.term[~calibration.is_exact]):
            at, finer = self._at_and_below(coarse, calibration)
            if finer.any():
                weight[finer] *= 1 + weight[at].sum() / weight[finer].sum()
                weight[at] = 0
        return float(weight @ weight / weight.sum())

    def _at_and_below(self, coarse: int, calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
        at = (calibration.term == coarse) & ~calibration.is_exact
        return at, self.ancestors[coarse, calibration.term] & ~at
