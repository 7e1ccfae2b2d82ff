"""The estimator, on simulated shapes in arrays. Each claim is checked on several seeds."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from sctree.models.lineage.model import Cells, Lineages
from sctree.models.lineage.options import LineageOptions
from sctree.models.lineage.prior import Prior
from sctree.models.tree.topology import Tree

SEEDS = range(3)


def noisy(shape, noise, rng, n_features=20):
    points = np.pad(shape, [(0, 0), (0, n_features - shape.shape[1])])
    return (points + rng.normal(0, noise, points.shape)).astype(np.float32)


def fit(points, labels, root=0, join=False, **known):
    cells = Cells(np.zeros(len(points), dtype=int), points, points)
    prior = Prior(pd.Categorical(labels), np.full(len(points), np.nan), [np.atleast_1d(root)], **known)
    return Lineages(LineageOptions(join)).fit(cells, prior, Tree.balanced(1)), cells


def fork(seed):
    rng = np.random.default_rng(seed)
    arm = np.arange(600) % 3
    along = rng.random(600)
    points = noisy(np.eye(3)[arm] * along[:, None] + np.outer(arm > 0, [1, 0, 0]), 0.06, rng)
    time = along + (arm > 0)
    labels = np.array(["trunk", "left", "right"])[arm]
    return *fit(points, labels, time.argmin()), labels, time


@pytest.mark.parametrize("seed", SEEDS)
def test_it_orders_a_fork_and_finds_its_two_ends(seed):
    model, cells, labels, time = fork(seed)
    pseudotime, fates = model.predict(cells)
    assert sorted(model.names) == ["left", "right"]
    assert (model.support.min() >= 0.9, len(model.routes)) == (True, 0)
    assert (pseudotime[time.argmin()], pseudotime.max()) == (0, 1)
    assert spearmanr(time, pseudotime).statistic > 0.97
    assert np.array(model.names)[fates.argmax(1)][time > 1.5].tolist() == list(labels[time > 1.5])


def test_a_restored_model_gives_any_subset_the_same_values_and_holds_no_cell():
    model, cells, _, _ = fork(0)
    some = Cells(cells.leaf[::50], cells.latent[::50], cells.features[::50])
    for restored, fitted in zip(Lineages.from_dict(model.to_dict()).predict(some), model.predict(cells), strict=True):
        np.testing.assert_allclose(restored, fitted[::50], atol=1e-5)
    np.testing.assert_allclose(model.cell_time, model.predict(cells)[0])
    assert not np.isclose(model.placement.position[:, None], cells.latent).all(2).any()


def test_a_cell_in_no_leaf_or_in_one_that_was_added_later_gets_no_values():
    model, cells, _, _ = fork(0)
    time, fates = model.predict(Cells(np.array([1, -1, 2]), cells.latent[:3], cells.features[:3]))
    assert np.isnan(time).tolist() == np.isnan(fates).all(1).tolist() == [False, True, True]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("noise", [0.005, 0.05, 0.15])
def test_a_noisy_line_has_one_end(seed, noise):
    rng = np.random.default_rng(seed)
    time = rng.random(400)
    model, cells = fit(noisy(time[:, None], noise, rng), np.where(time > 0.7, "end", "way"), time.argsort()[:20])
    assert (model.names, len(model.routes)) == (["end"], 0)
    assert np.isfinite(model.predict(cells)[0]).all()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("n_features", [3, 30])
def test_a_cloud_that_varies_only_with_depth_has_no_trajectory(seed, n_features):
    rng = np.random.default_rng(seed)
    depth = rng.normal(size=500)
    points = noisy(1.5 * depth[:, None], 1, rng, n_features)
    with pytest.warns(UserWarning, match="no trajectory"):
        model, cells = fit(points, ["cloud"] * 500, expression=depth.__getitem__)
    time, fates = model.predict(cells)
    assert (model.names, fates.shape, time.max()) == ([], (500, 0), 0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("share", "heights"), [(0.5, (0.4, -0.4)), (0.25, (0.4, -0.4)), (0.5, (0.55, 0))])
def test_routes_that_part_and_meet_again_are_both_found(seed, share, heights):
    rng = np.random.default_rng(seed)
    time = 2 * rng.random(900)
    height = np.where(rng.random(900) < share, *heights) * (1 - 2 * np.abs(time - 1)).clip(0)
    model, _ = fit(noisy(np.c_[time, height], 0.04, rng), np.where(time > 1.7, "end", "way"), time.argmin())
    assert (model.names, len(model.routes)) == (["end"], 1)
    assert model.route_support[0] >= 0.5


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("height", "noise"), [(1.2, 0.04), (1.5, 0.08), (2.5, 0.08)])
def test_a_route_several_times_as_long_as_another_makes_no_end(seed, height, noise):
    rng = np.random.default_rng(seed)
    time = 2 * rng.random(1000)
    is_long = rng.random(1000) < 0.65
    angle = np.pi * (time - 0.5).clip(0, 1)
    points = noisy(np.c_[time, is_long * height * np.sin(angle), is_long * height / 2 * np.sin(2 * angle)], noise, rng)
    model, _ = fit(points, np.where(time > 1.7, "end", "way"), time.argmin())
    assert (model.names, len(model.routes)) == (["end"], 1)
    assert spearmanr(time[is_long], model.cell_time[is_long]).statistic > 0.95


@pytest.mark.parametrize("seed", SEEDS)
def test_routes_that_meet_right_at_the_end_end_where_the_cells_gather(seed):
    rng = np.random.default_rng(seed)
    turn = np.r_[0, rng.random(599), np.full(150, 0.3)]
    points = noisy(np.c_[np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)], 0.08, rng)
    with pytest.warns(UserWarning, match="closed loop"):
        assert fit(points, np.where(np.abs(turn - 0.3) < 0.05, "end", "way"))[0].names == ["end"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_loop_is_found_when_the_paths_to_two_ends_cover_most_of_it(seed):
    rng = np.random.default_rng(seed)
    along, side = rng.random(1000), rng.choice([-1, 1], 1000)
    is_arm = rng.random(1000) < 0.3
    angle = np.pi * side * np.where(is_arm, 0.8, along)
    arms = 1.5 * (along * is_arm)[:, None] * (side[:, None] == [-1, 1])
    points = noisy(np.c_[np.cos(angle), np.sin(angle), arms], 0.1, rng)
    model, _ = fit(points, np.where(is_arm, side.astype(str), "loop"), np.abs(angle).argmin())
    assert (sorted(model.names), len(model.routes)) == (["-1", "1"], 1)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("place", [0.6, 0.9])
def test_a_small_group_beside_a_path_is_no_end(seed, place):
    rng = np.random.default_rng(seed)
    time = np.r_[rng.random(600), np.full(8, place)]
    is_beside = np.arange(608) >= 600
    points = noisy(np.c_[time, 0.3 * is_beside], 0.05, rng)
    assert fit(points, np.where((time > 0.7) & ~is_beside, "end", "way"), time.argmin())[0].names == ["end"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("n_groups", "bend"), [(3, 0), (4, 0.5), (6, 0)])
def test_separate_types_in_a_row_are_joined_only_if_asked(seed, n_groups, bend):
    group = np.arange(480) % n_groups
    points = noisy(np.c_[group, bend * np.sin(group)], 0.06, np.random.default_rng(seed))
    with pytest.warns(UserWarning, match="no trajectory"):
        model, _ = fit(points, group.astype(str))
    assert np.isnan(model.cell_time).tolist() == (group > 0).tolist()
    model, _ = fit(points, group.astype(str), join=True)
    assert (model.names, model.is_joined) == ([str(n_groups - 1)], True)
    assert spearmanr(group, model.cell_time).statistic > 0.93


@pytest.mark.parametrize("seed", SEEDS)
def test_a_few_doublets_join_no_types_unless_asked(seed):
    rng = np.random.default_rng(seed)
    along = np.r_[0, rng.random(603)]
    kind = np.repeat([0, 1, 0.5], [300, 300, 4])
    points = noisy(np.c_[along, 1.2 * kind], 0.08, rng)
    model, cells = fit(points, kind.astype(str))
    assert np.isnan(model.predict(cells)[0][:600]).tolist() == (kind[:600] == 1).tolist()
    assert np.isfinite(fit(points, kind.astype(str), join=True)[0].predict(cells)[0]).all()
