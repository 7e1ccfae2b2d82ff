"""Times, given transitions, convergence, loops and drivers, through the public calls."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from comparing import refuses
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

import sctree


def fitted_on(points, noise=0.03, **columns):
    points = (points + np.random.default_rng(0).normal(0, noise, points.shape)).astype(np.float32)
    obs = pd.DataFrame(columns, index=[f"c{i}" for i in range(len(points))])
    adata = ad.AnnData(points, obs=obs, obsm={"points": points})
    sctree.tl.hdtree(adata, use_rep="points", n_steps=100)
    return adata


def order(adata):
    return sctree.metrics.time_order(adata.obs["time"], adata.obs["lineage_pseudotime"])


def edges(adata, groupby):
    return set(sctree.get.lineage_graph(adata, groupby=groupby).edges)


@pytest.fixture(scope="module")
def around():
    turn = np.linspace(0, 1, 400, endpoint=False)
    quarter = (4 * turn).astype(int)
    points = np.c_[np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)]
    return fitted_on(points, time=turn, day=np.array(["D2", "D4", "D10", "D14"])[quarter])


@pytest.fixture
def flowing(fitted):
    """Each cell steps to its later neighbours."""
    links = sparse.coo_array(kneighbors_graph(fitted.obsm["X_hdtree"], 30))
    time = fitted.obs["time"].to_numpy()
    fitted.obsp["flow"] = sparse.csr_matrix((1.0 * (time[links.col] > time[links.row]), links.coords), links.shape)
    return fitted


def test_a_loop_is_pointed_out_and_time_opens_it(around):
    ring = around.copy()
    with pytest.warns(UserWarning, match="closed loop"):
        sctree.tl.lineage(ring, "c0")
    sctree.tl.lineage(ring, time_key="day")
    assert order(ring) > 0.9
    assert len(sctree.get.lineages(ring)) == 1
    assert edges(ring, "day") == {("D2", "D4"), ("D4", "D10"), ("D10", "D14")}
    assert ring.uns["lineage"]["params"]["transitions"] == "time"


def test_a_root_against_the_time_draws_a_warning(fitted):
    last = fitted.obs["time"].idxmax()
    with pytest.warns(UserWarning, match="runs against the time"):
        sctree.tl.lineage(fitted, last, time_key="time")
    assert fitted.obs["lineage_pseudotime"][last] == 0


def test_arms_of_unequal_length_converge(reopen):
    along = np.tile(np.linspace(0, 1, 150), 3)
    arm = np.repeat(["long", "short", "shared"], 150)
    points = np.c_[3 * (arm == "long") * (1 - along), (arm == "short") * (1 - along), 2 * (arm == "shared") * along]
    adata = fitted_on(points, arm=arm)
    sctree.tl.lineage(adata, ["c0", "c150"])
    adata = reopen(adata)
    assert sctree.get.lineages(adata)["n_routes"].tolist() == [2]
    assert edges(adata, "arm") == {("long", "shared"), ("short", "shared")}
    assert (adata.obs["lineage_pseudotime"].groupby(arm).corr(pd.Series(along, adata.obs_names)) > 0.9).all()
    lines = sctree.pl.lineage(adata, "points", show=False).lines
    assert sum(line.get_linestyle() != "-" for line in lines) == 1


def test_types_that_touch_through_a_doublet_are_not_joined():
    points = np.r_[np.zeros((150, 3)), np.ones((150, 3)), np.full((1, 3), 0.5)]
    adata = fitted_on(points, noise=0.05, kind=["T"] * 150 + ["B"] * 151)
    with pytest.warns(UserWarning, match="no credible connection"), pytest.warns(UserWarning, match="no trajectory"):
        sctree.tl.lineage(adata, "c0")
    assert adata.obs["lineage_pseudotime"][150:300].isna().all()


def test_separate_days_are_bridged_by_their_times_as_the_warning_says():
    day = np.arange(300) % 3
    adata = fitted_on(np.c_[day, np.zeros((300, 19))], noise=0.06, time=day, day=day.astype(str))
    with pytest.warns(UserWarning, match="200 of 300.*`time_key`.*`join=True`"), pytest.warns(match="no trajectory"):
        sctree.tl.lineage(adata, "c0")
    for options in ({"time_key": "time"}, {"join": True}):
        sctree.tl.lineage(adata, "c0", **options)
        assert order(adata) > 0.9
        assert edges(adata, "day") == {("0", "1"), ("1", "2")}


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, lambda matrix: matrix.toarray()])
def test_a_given_matrix_needs_no_root(flowing, form):
    flowing.obsp["flow"] = form(flowing.obsp["flow"])
    sctree.tl.lineage(flowing, transitions="flow", groupby="branch")
    assert order(flowing) > 0.9
    assert sorted(sctree.get.fates(flowing)) == ["B2", "B3", "B4"]


def test_a_reversed_matrix_makes_the_tips_converge_on_the_trunk(flowing):
    flowing.obsp["back"] = flowing.obsp["flow"].T.tocsr()
    sctree.tl.lineage(flowing, transitions="back", groupby="branch")
    assert list(sctree.get.fates(flowing)) == ["B0"]
    assert order(flowing) < -0.8


@pytest.mark.parametrize("root", [None, "B0"])
def test_named_ends_that_the_flow_leaves_are_refused(flowing, root):
    flowing.obsp["back"] = flowing.obsp["flow"].T.tocsr()
    with refuses(flowing, ValueError, "points away from the terminal 'B3', and towards 'B0'"):
        sctree.tl.lineage(flowing, root, transitions="back", groupby="branch", terminals=["B3", "B4"])
    sctree.tl.lineage(flowing, root, transitions="flow", groupby="branch", terminals=["B3", "B2"])
    assert order(flowing) > 0.9


@pytest.mark.parametrize("root", [None, "B0"])
@pytest.mark.parametrize("terminal", ["B2", "B3"])
def test_a_flow_that_only_leans_backwards_is_enough_to_refuse_an_end(flowing, root, terminal):
    forward = flowing.obsp["flow"]
    flowing.obsp["back"] = (3 * forward.T + forward).tocsr()
    with refuses(flowing, ValueError, f"points away from the terminal '{terminal}'"):
        sctree.tl.lineage(flowing, root, transitions="back", groupby="branch", terminals=terminal)
    sctree.tl.lineage(flowing, root, transitions="flow", groupby="branch", terminals=terminal)
    assert not flowing.uns["lineage"]["is_joined"]


@pytest.mark.parametrize(("value", "message"), [(-1, "negative"), (np.nan, "missing"), (np.inf, "missing")])
def test_a_bad_matrix_is_refused(flowing, value, message):
    flowing.obsp["flow"].data[5] = value
    with refuses(flowing, ValueError, message):
        sctree.tl.lineage(flowing, transitions="flow")


def test_a_matrix_without_direction_or_of_another_shape_is_refused(flowing):
    flowing.obsp["both"] = flowing.obsp["flow"] + flowing.obsp["flow"].T
    flowing.obsp["none"] = 0 * flowing.obsp["flow"]
    flowing.obsp["cube"] = np.ones((flowing.n_obs, flowing.n_obs, 2), dtype=bool)
    for name, message in (("both", "no direction"), ("none", "no transitions"), ("cube", "cells × cells")):
        with refuses(flowing, ValueError, message):
            sctree.tl.lineage(flowing, transitions=name)


def test_a_mapping_names_the_terminals(fitted):
    last = fitted.obs.groupby("branch", observed=True)["time"].idxmax()
    for terminals in ({last["B2"]: "one", last["B3"]: "two", last["B4"]: "two"}, {"B2": "one", "B3": "two"}):
        sctree.tl.lineage(fitted, "B0", groupby="branch", terminals=terminals)
        fates = sctree.get.fates(fitted)
        assert list(fates) == ["one", "two"]
        assert min(fates["one"][last["B2"]], fates["two"][last["B3"]]) > 0.9


def test_the_table_of_lineages_tells_an_end_from_a_stage_on_the_way(fitted):
    sctree.tl.lineage(fitted, "B0", groupby="branch", terminals=["B1", "B2", "B3", "B4"])
    table = sctree.get.lineages(fitted)
    assert table["support"]["B1"] < 0.7 < table["support"].drop("B1").min()
    assert table["n_cells"].to_dict() == fitted.obs["lineage_branch"].value_counts().to_dict()
    assert table["root_node"].nunique() == 1


def test_drivers_belong_to_one_tip_and_fates_have_a_panel_each(fitted):
    sctree.tl.lineage(fitted, "B0", groupby="branch")
    table = sctree.get.drivers(fitted, n_genes=5)
    planted = fitted.var.loc[table["gene"]]
    # A gene that falls on the way to both B3 and B4 marks B2 as well as one of its own.
    marked = np.where((planted["branch"] == "B1") & (planted["effect"] < 0), "B2", planted["branch"].astype(str))
    assert marked.tolist() == table["lineage"].tolist()
    assert all(own["effect"].is_monotonic_decreasing for _, own in table.groupby("lineage"))
    axes = sctree.pl.fates(fitted, show=False)
    for ax, (name, fate) in zip(axes, sctree.get.fates(fitted).items(), strict=True):
        assert (ax.get_title(), ax.collections[-1].get_clim()) == (name, (0, 1))
        np.testing.assert_allclose(ax.collections[-1].get_array(), np.sort(fate))
    sctree.tl.lineage(fitted, "B0", groupby="branch", terminals="B3")
    with refuses(fitted, ValueError, "takes two lineages"):
        sctree.get.drivers(fitted)
