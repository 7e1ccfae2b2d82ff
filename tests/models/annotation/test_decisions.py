"""The mathematics of annotation, starting from the note's worked examples."""

import networkx as nx
import numpy as np
import pytest
import torch

from sctree import Ontology, metrics
from sctree._train.conformal import error_bounds
from sctree.models.annotation.decisions import Decider, with_threshold
from sctree.models.annotation.labels import Labels
from sctree.models.annotation.model import partial_label_loss

TOY = Ontology({"A": ["B", "C"], "C": ["D", "E"]})
A, B, C, D, E = range(5)
POSTERIOR = np.array([[0, 0, 0.2, 0.4, 0.4]])


def test_ancestor_and_risk_matrices():
    assert TOY.names == list("ABCDE")
    ancestors = [[1, 1, 1, 1, 1], [0, 1, 0, 0, 0], [0, 0, 1, 1, 1], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
    risk = [[0, 1, 1, 2, 2], [1, 0, 2, 3, 3], [1, 2, 0, 1, 1], [2, 3, 1, 0, 2], [2, 3, 1, 2, 0]]
    assert TOY.ancestor_matrix().to_numpy().tolist() == ancestors
    assert TOY.distance_matrix().to_numpy().tolist() == risk


@pytest.mark.parametrize(("term", "is_exact", "loss"), [(C, False, 0.0), (D, True, 0.916), (C, True, 1.609)])
def test_coarse_and_fine_losses(term, is_exact, loss):
    allowed = Labels(np.array([term]), np.array([is_exact])).allowed(Decider(TOY).ancestors, np.arange(5))
    assert round(partial_label_loss(torch.tensor(POSTERIOR).log(), torch.tensor(allowed)).item(), 3) == loss


def test_least_risk_is_not_the_likeliest_term():
    decider = Decider(TOY)
    assert decider.expected_risk(POSTERIOR)[0, [C, D]].round(3).tolist() == [0.8, 1.0]
    answers, confidence = decider.decide(POSTERIOR)
    assert (answers.tolist(), confidence.tolist()) == ([C], [1.0])
    assert Decider(TOY, 1 - np.eye(5)).decide(POSTERIOR)[0].tolist() == [D]


@pytest.mark.parametrize("seed", range(5))
def test_on_a_tree_the_answer_is_the_deepest_term_above_the_threshold(seed):
    rng = np.random.default_rng(seed)
    tree = Ontology(nx.DiGraph((rng.integers(term), term) for term in range(1, 20)))
    decider, posterior = Decider(tree), rng.dirichlet(np.full(20, 0.1), 200)
    mass = posterior @ tree.ancestor_matrix().to_numpy().T
    for threshold in (0, 0.7, 0.95):
        expected = np.where(mass > max(threshold, 0.5), tree.depths, -1).argmax(1)
        np.testing.assert_array_equal(decider.decide(posterior, threshold)[0], expected)


def test_a_term_with_two_parents_counts_once():
    diamond = Ontology({"top": ["left", "right"], "left": ["shared"], "right": ["shared"]})
    mass = Decider(diamond).subtree_mass(np.array([[0, 0.1, 0.2, 0.7]]))
    np.testing.assert_allclose(mass, [[1, 0.8, 0.9, 0.7]], rtol=1e-6)


def test_novelty_climbs_to_the_first_term_that_tolerates_it():
    certain, tolerance = np.eye(5)[[D, D, D]], np.array([0.5, 0.5, 0.8, 0.5, 0.5])
    assert Decider(TOY).decide(certain, 0, np.array([0.4, 0.7, 0.9]), tolerance)[0].tolist() == [D, C, A]


def overconfident_cells(n_cells, rng):
    chances = rng.dirichlet([0.4, 0.4, 0.4], n_cells)
    truth = np.array([B, D, E])[(rng.random((n_cells, 1)) > chances.cumsum(1)[:, :2]).sum(1)]
    posterior = np.zeros((n_cells, 5))
    posterior[:, [B, D, E]] = chances**2 / (chances**2).sum(1, keepdims=True)
    return posterior, truth


def threshold_for(max_error, posterior, terms, is_exact):
    bounds = error_bounds(posterior, terms, is_exact, np.ones(len(terms)), Decider(TOY).ancestors)
    return with_threshold({"max_error": max_error}, bounds)["threshold"]


@pytest.mark.parametrize("risk", [None, 1 - np.eye(5)])
@pytest.mark.parametrize("coarse_share", [0, 0.7])
def test_conformal_threshold_holds_on_average_even_with_coarse_labels(coarse_share, risk):
    rng, decider, wrong = np.random.default_rng(0), Decider(TOY, risk), []
    new_posterior, new_truth = overconfident_cells(20_000, rng)
    for _ in range(40):
        posterior, truth = overconfident_cells(500, rng)
        hidden = (truth != B) & (rng.random(500) < coarse_share)
        threshold = threshold_for(0.1, posterior, np.where(hidden, C, truth), ~hidden)
        wrong.append(1 - decider.ancestors[decider.decide(new_posterior, threshold)[0], new_truth].mean())
    assert 0.08 < np.mean(wrong) <= 0.1


def test_too_few_cells_cannot_show_a_small_error():
    terms = np.full(20, B)
    assert threshold_for(0.05, np.eye(5)[terms], terms, terms == B) == 0
    with pytest.warns(UserWarning, match="cannot show"):
        assert threshold_for(0.05, np.eye(5)[terms[:18]], terms[:18], terms[:18] == B) == 1


def test_with_exact_labels_the_threshold_is_the_split_conformal_quantile():
    posterior, truth = overconfident_cells(499, np.random.default_rng(0))
    decider = Decider(TOY)
    scores = (decider.subtree_mass(posterior) * ~decider.ancestors.T[truth]).max(1)
    assert threshold_for(0.1, posterior, truth, truth > 0) == pytest.approx(np.sort(scores)[449], abs=1e-3)


def test_metrics_worked_example():
    truth, predicted = ["D", "D", "E", "B", "C", None], ["D", "C", "B", "A", "E", "A"]
    assert metrics.tree_distance(truth, predicted, TOY) == pytest.approx((0 + 1 + 3 + 1 + 1) / 5)
    assert metrics.wrong_share(truth, predicted, TOY) == pytest.approx(2 / 5)
    assert metrics.wrong_share(truth, predicted, TOY, coarse=True) == pytest.approx(1 / 5)
    assert metrics.specificity(truth, predicted, TOY) == pytest.approx((1 + 0.5 + 0.5 + 0 + 1) / 5)
    gap = metrics.calibration_error(truth, predicted, TOY, confidence=[0.9, 0.9, 0.6, 1, 0.6, 0.1])
    assert gap == pytest.approx((abs(2.8 - 3) + abs(1.2 - 0)) / 5)


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [(["D"], ["D", "E"], "one value for each cell"), ([None], ["D"], "No cell"), (["D"], ["F"], "'F' is not in")],
)
def test_metrics_refuse(truth, predicted, message):
    with pytest.raises(ValueError, match=message):
        metrics.tree_distance(truth, predicted, TOY)
