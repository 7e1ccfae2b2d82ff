"""The test of abundance, on count tables with planted changes."""

import numpy as np
import pytest
from scipy import stats

from sctree.models.comparison.abundance import compare_abundance
from sctree.models.comparison.contrast import Contrast
from sctree.models.comparison.links import Links
from sctree.models.tree.topology import Tree

TREE = Tree.balanced(5)  # the leaves are 31 to 62
CHAIN = Links(TREE, TREE.leaves[:-1], TREE.leaves[1:], np.ones(31))


def counts_of(treated, folds=None, *, seed=0, spread=0.25, n_cells=3000, shifts=0):
    """Nodes × samples. Leaves vary log-normally between samples, and `folds` multiplies nodes in treated ones."""
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(0, spread, (32, len(treated))) + shifts)
    for node, fold in (folds or {}).items():
        rates[np.ix_(TREE.is_under(TREE.leaves, node), treated)] *= fold
    counts = np.zeros((len(TREE), len(treated)))
    counts[TREE.leaves] = rng.poisson(rates / rates.sum(0) * n_cells)
    return counts


def compare(counts, treated, covariates=(), *, fdr=0.05, links=CHAIN):
    contrast = Contrast(np.arange(len(treated)), treated, np.column_stack([np.ones(len(treated)), *covariates]))
    return compare_abundance(links, counts, contrast, fdr, np.random.default_rng(0))


def sides(n_reference, n_treated):
    return np.repeat([False, True], [n_reference, n_treated])


def reported(result):
    return set(np.flatnonzero(result.reported))


@pytest.mark.parametrize("folds", [{40: 0.2}, {9: 0.4}, {4: 10}, {3: 3, 60: 0.15}, {7: 0}])
def test_a_change_is_reported_at_its_own_level_and_nowhere_else(folds):
    treated = sides(8, 8)
    results = [compare(counts_of(treated, folds, seed=seed), treated) for seed in range(20)]
    assert sum(reported(result) == set(folds) for result in results) >= 14
    assert all(np.sign(result.effect[node]) == np.sign(folds[node] - 1) for result in results for node in folds)


def test_the_best_part_of_a_population_does_not_hide_the_rest():
    treated = sides(10, 10)
    shifts = np.random.default_rng(0).normal(0, 0.5, (32, 20)) * (TREE.leaves != 39)[:, None]  # only 39 is steady
    results = [compare(counts_of(treated, {9: 0.3}, seed=s, spread=0.1, shifts=shifts), treated) for s in range(5)]
    assert all(result.reported[9] for result in results)


def test_effects_are_fold_changes_against_the_steady_cells():
    treated = sides(8, 8)
    results = [compare(counts_of(treated, {4: 4}, seed=seed), treated) for seed in range(20)]
    assert np.mean([result.effect[[4, 3, 6]] for result in results], axis=0) == pytest.approx([2, 0, 0], abs=0.1)
    assert sum(result.low[4] < 2 < result.high[4] for result in results) >= 16


@pytest.mark.parametrize(("treated", "spread"), [(sides(8, 8), 2), (sides(4, 14), 2), (sides(3, 3), 0.5)])
def test_without_a_change_p_values_are_uniform_even_if_single_samples_own_states(treated, spread):
    results = [compare(counts_of(treated, seed=seed, spread=spread), treated, fdr=0.1) for seed in range(60)]
    assert sum(result.reported.any() for result in results) <= stats.binom.ppf(0.995, 60, 0.1)
    pvalues = np.concatenate([result.pvalue[1:] for result in results])
    assert np.mean(pvalues <= 0.05) < 0.065
    assert np.mean(pvalues <= 0.5) == pytest.approx(0.5, abs=0.05)


def test_three_samples_a_side_can_show_a_change_and_two_cannot():
    three, two = (compare(counts_of(side, {9: 0.1}), side) for side in (sides(3, 3), sides(2, 2)))
    assert 9 in reported(three)
    assert not two.reported.any()
    assert two.smallest_padj == pytest.approx(2 / 6, abs=0.04)
    assert two.effect[9] < -2.5


def test_pairs_reveal_a_change_that_donors_hide():
    treated = sides(8, 8)
    donor = np.tile(np.eye(8), 2)
    counts = counts_of(treated, {9: 0.5}, spread=0.1, shifts=np.random.default_rng(1).normal(0, 1.2, (32, 8)) @ donor)
    assert 9 in reported(compare(counts, treated, donor))
    assert not compare(counts, treated).reported.any()


def test_a_covariate_explains_a_change_away():
    treated = sides(15, 15)
    age = 2 * treated + np.random.default_rng(1).normal(size=30)
    counts = counts_of(treated, shifts=np.outer(TREE.is_under(TREE.leaves, 9), 0.6 * age))
    assert 9 in reported(compare(counts, treated))
    assert compare(counts, treated, [age]).padj[9] > 0.05


def test_a_sample_of_a_few_cells_counts_for_little():
    treated = sides(6, 6)
    counts = counts_of(treated, {9: 0.4}, n_cells=np.r_[3, np.full(11, 3000)])
    counts[:, 0] = TREE.mask([31, 50, 60])
    result = compare(counts, treated)
    assert 9 in reported(result)
    assert result.effect[9] == pytest.approx(np.log2(0.4), abs=0.3)


def test_a_population_that_the_tree_cuts_in_two_is_found_through_its_links():
    treated = sides(8, 8)
    linked = Links(TREE, np.array([35]), np.array([55]), np.ones(1))
    tables = [counts_of(treated, {8: 0.2, 55: 0.68}, seed=seed) for seed in range(20)]
    with_link, without = (
        sum(compare(c, treated, links=links).reported[55] for c in tables) for links in (linked, CHAIN)
    )
    assert with_link >= without + 3


def test_conditions_with_nothing_in_common_have_no_baseline():
    treated = sides(6, 6)
    counts = counts_of(treated, {1: 0}, shifts=np.where(np.outer(TREE.is_under(TREE.leaves, 2), ~treated), -99, 0))
    result = compare(counts, treated)
    assert not result.has_baseline
    assert reported(result) == {1, 2}


def test_links_that_leave_a_node():
    rng = np.random.default_rng(0)
    source, target = TREE.leaves[np.array(np.triu_indices(32, 1))]
    links = Links(TREE, source, target, rng.poisson(2, len(source)))
    crosses = [TREE.is_under(source, node) != TREE.is_under(target, node) for node in range(len(TREE))]
    np.testing.assert_array_equal(links.leaving, crosses @ links.count)


def test_estimates_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    treated = sides(5, 7)
    values, age = rng.normal(size=(2, 12))
    weights = rng.uniform(0.5, 2, 12)
    contrast = Contrast(np.arange(12), treated, np.c_[np.ones(12), age, 2 * age])  # with a redundant column
    model = np.c_[np.ones(12), age, treated] * np.sqrt(weights)[:, None]
    coefficients, squares, *_ = np.linalg.lstsq(model, values * np.sqrt(weights))
    error = np.sqrt(squares[0] / 9 * np.linalg.inv(model.T @ model)[2, 2])
    assert contrast.estimate(values, weights) == pytest.approx((coefficients[2], error))
