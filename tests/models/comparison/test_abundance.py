"""The test of abundance, on count tables with planted changes."""

import numpy as np
import pytest
from scipy import stats

from sctree.models.comparison.abundance import AbundanceTest
from sctree.models.comparison.design import Contrast, Design
from sctree.models.comparison.model import Cells, Comparison
from sctree.models.comparison.options import ComparisonOptions
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.leaves import with_leaves
from sctree.models.tree.topology import Tree

TREE = Tree.balanced(5)  # the leaves are 31 to 62


def counts_of(treated, folds=None, *, seed=0, spread=0.25, n_cells=3000, shifts=0):
    """Nodes × samples. Leaves vary log-normally between samples, and `folds` multiplies nodes in treated ones."""
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(0, spread, (32, len(treated))) + shifts)
    for node, fold in (folds or {}).items():
        rates[np.ix_(TREE.is_under(TREE.leaves, node), treated)] *= fold
    counts = np.zeros((len(TREE), len(treated)), dtype=int)
    counts[TREE.leaves] = rng.poisson(rates / rates.sum(0) * n_cells)
    return counts


def fit(counts, treated, cut, alike=()):
    """The estimator on cells with these counts, and their leaves. Each cluster lies at a random point, and those
    that are `alike` near one another.
    """
    leaf, sample = (index.repeat(counts[counts > 0]) for index in np.nonzero(counts))
    points = np.random.default_rng(0).normal(size=(len(TREE), 100))
    points[list(alike)] = points[0] + 0.3 * points[list(alike)]
    latent = points[cut[TREE.cluster_of(cut)[leaf]]]
    return Comparison().fit(TREE, cut, Cells(leaf, sample, latent), design_of(treated), seed=0), leaf


def design_of(treated):
    names = np.arange(len(treated)).astype(str)
    return Design(names, np.array(["wild", "mutant"]), treated.astype(int), np.ones((len(treated), 1)))


def changes(points, sample, cluster):
    """The call of each cell, where odd samples are treated. Clusters are numbered from 0, and get small leaves."""
    n_clusters = cluster.max() + 1
    tree = Tree((np.arange(2 * n_clusters - 1) - 1) // 2)
    cut = tree.leaves
    points = points.astype(np.float32)
    tree, _, leaf = with_leaves(tree, np.zeros((len(tree), points.shape[1])), points, cut[cluster], 40, HDTreeConfig())
    model = Comparison().fit(tree, cut, Cells(leaf, sample, points), design_of(np.arange(12) % 2), seed=0)
    rows = model.predict(tree, cut, leaf)
    return np.where(
        rows["reported"].eq(True),
        np.where(rows["effect"] < 0, "lower", "higher"),
        np.where(rows["shifted"], "shifted", "same"),
    )


def types(n_types, rng, n_cells=1200):
    """Each cell's position, sample and type. The types are normal clouds, and the first two are related."""
    sample = rng.integers(12, size=n_cells)
    kind = (rng.normal(0, 0.15, (12, n_types))[sample] + rng.gumbel(size=(n_cells, n_types))).argmax(1)
    centres = 10 * np.eye(12)[:n_types]
    centres[1:2] = centres[0] + 0.6 * centres[1:2]
    return centres[kind] + rng.normal(size=(n_cells, 12)), sample, kind


def compare(counts, x, covariates=(), *, fdr=0.05, **options):
    contrast = Contrast(
        np.arange(len(x)), x.astype(float), np.column_stack([np.ones(len(x)), *covariates]), np.ones(len(x))
    )
    return AbundanceTest(TREE, counts, contrast, ComparisonOptions(fdr, **options), fdr, seed=0).run()[1:]


def sides(n_reference, n_treated):
    return np.repeat([False, True], [n_reference, n_treated])


def reported(result):
    return set(result.index[result.reported])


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
    assert np.mean([result.effect.loc[[4, 3, 6]] for result in results], axis=0) == pytest.approx([2, 0, 0], abs=0.1)
    assert sum(result.ci_low[4] < 2 < result.ci_high[4] for result in results) >= 16


@pytest.mark.parametrize(("treated", "spread"), [(sides(8, 8), 2), (sides(4, 14), 2), (sides(3, 3), 0.5)])
def test_without_a_change_p_values_are_uniform_even_if_single_samples_own_states(treated, spread):
    results = [compare(counts_of(treated, seed=seed, spread=spread), treated, fdr=0.1) for seed in range(60)]
    assert sum(result.reported.any() for result in results) <= stats.binom.ppf(0.995, 60, 0.1)
    pvalues = np.concatenate([result.pvalue for result in results])
    assert np.mean(pvalues <= 0.05) < 0.065
    assert np.mean(pvalues <= 0.5) == pytest.approx(0.5, abs=0.05)


def test_three_samples_a_side_can_show_a_change_and_two_cannot():
    three = compare(counts_of(sides(3, 3), {9: 0.1}), sides(3, 3))
    with pytest.warns(UserWarning, match=r"too few samples.*below 0\.3"):
        model, _ = fit(counts_of(sides(2, 2), {9: 0.1}), sides(2, 2), TREE.cut(4))
    two = model.tables["abundance"].set_index("node")
    assert 9 in reported(three)
    assert not two.reported.any()
    assert two.effect[9] < -2.5


def test_pairs_reveal_a_change_that_donors_hide():
    treated = sides(8, 8)
    donor = np.tile(np.eye(8), 2)
    counts = counts_of(treated, {9: 0.5}, spread=0.1, shifts=np.random.default_rng(1).normal(0, 1.2, (32, 8)) @ donor)
    paired = compare(counts, treated, donor)
    assert 9 in reported(paired)
    assert 2 * (paired.ci_high - paired.ci_low)[9] < compare(counts, treated).eval("ci_high - ci_low")[9]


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


def test_conditions_with_nothing_in_common_have_no_baseline():
    treated = sides(6, 6)
    counts = counts_of(treated, {1: 0}, shifts=np.where(np.outer(TREE.is_under(TREE.leaves, 2), ~treated), -99, 0))
    with pytest.warns(UserWarning, match="no unchanged population"):
        model, _ = fit(counts, treated, TREE.cut(4))
    assert reported(model.tables["abundance"].set_index("node")) == {1, 2}


def test_the_estimator_gives_cells_the_change_of_their_node():
    treated = sides(8, 8)
    model, leaf = fit(counts_of(treated, {9: 0.25}), treated, TREE.cut(4))
    rows = model.predict(TREE, TREE.cut(4), leaf)
    np.testing.assert_array_equal(rows["reported"], TREE.is_under(leaf, 9))
    assert rows["effect"][rows["reported"]].to_numpy() == pytest.approx(-2, abs=0.3)
    assert rows["effect"][~rows["reported"]].abs().max() < 0.4


def test_cells_that_move_within_a_cluster_are_a_shift_and_a_loss_elsewhere_is_reported():
    treated = sides(8, 8)
    model, leaf = fit(counts_of(treated, {15: 0.1, 16: 1.9, 12: 0.2}), treated, TREE.cut(8))
    rows = model.predict(TREE, TREE.cut(8), leaf)
    np.testing.assert_array_equal(rows["shifted"], TREE.is_under(leaf, 7))
    np.testing.assert_array_equal(rows["reported"], TREE.is_under(leaf, 12))


@pytest.mark.parametrize("seed", range(3))
def test_a_type_that_moves_to_two_states_stays_whole_while_a_large_type_is_lost(seed):
    treated = sides(8, 8)
    only = {7: ~treated, 11: treated, 12: treated}
    absent = sum(np.outer(TREE.is_under(TREE.leaves, node), ~side) for node, side in only.items())
    sizes = 1 + TREE.is_under(TREE.leaves, 7) + 3 * TREE.is_under(TREE.leaves, 9)
    counts = counts_of(treated, {9: 0.1}, seed=seed, shifts=np.log(sizes)[:, None] - 99 * absent)
    model, leaf = fit(counts, treated, TREE.cut(8), alike=only)
    table = model.tables["abundance"]
    assert set(table["node"][table["shifted"]]) == set(only)
    assert table["type"].nunique() == 2
    np.testing.assert_array_equal(model.predict(TREE, TREE.cut(8), leaf)["reported"], TREE.is_under(leaf, 9))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("n_others", [0, 1, 4])
@pytest.mark.parametrize("borders", [None, ([], []), ([], [0]), ([], [-0.5, 1.6]), ([0.5], [-0.3])])
def test_a_population_that_moves_is_shifted_however_it_is_divided_and_whatever_is_beside_it(borders, n_others, seed):
    """The tree keeps it in one cluster, or gives each side its own and divides those at the given `borders`."""
    points, sample, kind = types(1 + n_others, np.random.default_rng(seed), 600 + 300 * n_others)
    treated = sample % 2
    points[:, -1] += (2.5 if borders is None else 6) * treated * (kind == 0)
    points[:, -2] *= 2
    state = 0
    if borders is not None:
        parts = [np.digitize(points[:, -2] / 2, own) for own in borders]
        state = np.where(treated, len(borders[0]) + 1 + parts[1], parts[0])
    found = changes(points, sample, np.where(kind == 0, n_others + state, kind - 1))
    assert not np.isin(found, ["lower", "higher"]).any()
    assert (found[kind == 0] == "shifted").mean() > 0.9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shift", [0, 6])
@pytest.mark.parametrize(("kept", "side"), [(0, 0), (0, 1), (0.25, 1)])
def test_a_loss_or_gain_is_reported_beside_a_related_type_whether_or_not_all_types_shift(kept, side, shift, seed):
    rng = np.random.default_rng(seed)
    points, sample, kind = types(5, rng)
    points[:, -1] += shift * (sample % 2)
    stays = (kind != 1) | (sample % 2 != side) | (rng.random(len(kind)) < kept)
    cluster = np.unique((2 * kind + (sample % 2) * (shift > 0))[stays], return_inverse=True)[1]
    found = changes(points[stays], sample[stays], cluster)
    assert set(found[kind[stays] == 1]) == {"lower" if side else "higher"}
    assert set(found[kind[stays] != 1]) == {"shifted" if shift else "same"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_types", [2, 3])
def test_the_loss_of_one_of_a_few_large_types_is_no_shift(n_types, seed):
    points, sample, kind = types(n_types + 1, np.random.default_rng(seed), 2400)
    stays = (kind > 1) | ((kind == 1) & (sample % 2 == 0))
    found = changes(points[stays], sample[stays], kind[stays] - 1)
    assert set(found[kind[stays] == 1]) == {"lower"}
    assert set(found[kind[stays] > 1]) == {"same"}


def test_what_many_leaves_share_between_samples_does_not_hide_a_change():
    """Two unmeasured factors, such as the degree of inflammation, act on every population in their own way."""
    treated = sides(10, 10)
    n_found = np.zeros(2)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        shifts = rng.normal(0, 0.7, (32, 2)) @ rng.normal(size=(2, 20))
        counts = counts_of(treated, {40: 0.3}, seed=seed, shifts=shifts)
        n_found += [compare(counts, treated, ridge=ridge).padj[40] <= 0.05 for ridge in (ComparisonOptions.ridge, 1e6)]
    assert n_found[0] >= n_found[1] + 4


@pytest.mark.parametrize("node", [4, 9, 40])
def test_a_population_that_varies_far_more_than_the_others_does_not_explain_its_own_change_away(node):
    treated = sides(15, 15)
    for seed in range(5):
        level = 1.6 * treated + np.random.default_rng(seed).normal(0, 0.6, 30)
        counts = counts_of(treated, seed=seed, shifts=np.outer(TREE.is_under(TREE.leaves, node), level))
        assert compare(counts, treated).padj[node] <= 0.05


def test_a_condition_that_moves_a_shared_factor_does_not_lose_its_changes():
    treated = sides(15, 15)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        shifts = np.outer(rng.normal(0, 0.4, 32), 2.2 * treated + rng.normal(size=30))
        counts = counts_of(treated, seed=seed, shifts=shifts)
        adjusted, plain = (compare(counts, treated, ridge=ridge) for ridge in (ComparisonOptions.ridge, 1e6))
        assert (adjusted.padj[plain.padj <= 0.005] <= 0.05).mean() > 0.9


@pytest.mark.parametrize(("n_small", "n_large"), [(5, 5), (12, 12), (3, 9), (50, 50)])
def test_ten_times_the_cells_on_one_side_raise_no_alarm(n_small, n_large):
    treated = sides(n_small, n_large)
    n_cells = np.where(treated, 300, 30)
    results = [compare(counts_of(treated, seed=seed, spread=0.05, n_cells=n_cells), treated) for seed in range(60)]
    assert sum(result.reported.any() for result in results) <= stats.binom.ppf(0.995, 60, 0.05)
    assert abs(np.mean([result.effect for result in results])) < 0.15  # most nodes have about one cell
    assert 4 in reported(compare(counts_of(treated, {4: 6}, n_cells=n_cells), treated))


def test_a_slope_is_per_unit_and_holds_its_level():
    age = np.random.default_rng(0).uniform(20, 80, 12)
    nobody = np.zeros(12, dtype=bool)
    result = compare(
        counts_of(nobody, shifts=np.outer(TREE.is_under(TREE.leaves, 9), np.log(2) * (age - 50) / 25)), age
    )
    assert reported(result) == {9}
    assert result.effect[9] == pytest.approx(1 / 25, rel=0.2)
    nulls = (compare(counts_of(nobody, seed=seed, n_cells=age**3 / 200), age) for seed in range(60))
    assert sum(result.reported.any() for result in nulls) <= stats.binom.ppf(0.995, 60, 0.05)


@pytest.mark.parametrize("seed", range(3))
def test_an_interval_excludes_zero_exactly_where_the_p_value_is_below_five_percent(seed):
    result = compare(counts_of(sides(4, 5), {9: 0.3}, seed=seed, spread=0.6), sides(4, 5))
    np.testing.assert_array_equal(result.ci_low * result.ci_high > 1e-12, result.pvalue < 0.05)
    assert (result.pvalue <= result.padj).all()


def test_estimates_are_those_of_least_squares_and_never_surer_than_counting_allows():
    rng = np.random.default_rng(0)
    treated = sides(5, 7) * 1.0
    values, age = rng.normal(size=(2, 12))
    contrast = Contrast(np.arange(12), treated, np.c_[np.ones(12), age, 2 * age], np.ones(12))  # one is redundant
    model = np.c_[np.ones(12), age, treated]
    coefficients, squares, *_ = np.linalg.lstsq(model, values)
    unit = np.sqrt(np.linalg.inv(model.T @ model)[2, 2])
    for counting, deviation in ((0, np.sqrt(squares[0] / 9)), (25, 5)):
        estimate = contrast.estimate(values, np.full(12, counting))
        assert estimate == pytest.approx((coefficients[2], unit * deviation))
