import tracemalloc

import anndata as ad
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from comparing import assert_same, refuses
from scipy.stats import entropy, spearmanr, zscore

import sctree
from sctree._results.lineage import lineage_curves
from sctree._store.migrations.version_3 import lineage_step

FIELDS = ["lineage_pseudotime", "lineage_entropy"]


@pytest.fixture(scope="module")
def _traced(_fitted):
    return sctree.tl.lineage(_fitted, "B0", groupby="branch", copy=True)


@pytest.fixture
def traced(_traced):
    return _traced.copy()


@pytest.fixture(scope="module")
def _apart():
    """Two straight lines, far from each other."""
    random = np.random.default_rng(0)
    time, line = random.random(400), np.arange(400) % 2
    points = np.c_[20 * time, 60 * line, np.zeros(400)] + random.normal(0, 0.3, (400, 3))
    stage = [f"{'ab'[side]}{int(3 * when)}" for side, when in zip(line, time, strict=True)]
    obs = pd.DataFrame({"time": time, "line": line, "stage": stage}, index=[f"c{i}" for i in range(400)])
    adata = ad.AnnData(points.astype(np.float32), obs=obs, obsm={"points": points})
    sctree.tl.hdtree(adata, use_rep="points", n_steps=120)
    return adata


@pytest.fixture
def apart(_apart):
    return _apart.copy()


def order(adata):
    return spearmanr(adata.obs["time"], adata.obs["lineage_pseudotime"]).statistic


def test_pseudotime_is_continuous_and_follows_time(traced):
    time = traced.obs["lineage_pseudotime"]
    assert (time.min(), time.max()) == (0, 1)
    assert time.nunique() == traced.n_obs
    assert order(traced) > 0.88


def test_fates_are_probabilities_that_close_along_a_lineage(traced):
    fates, obs = sctree.get.fates(traced), traced.obs
    assert set(fates) == {"B2", "B3", "B4"}
    assert fates.index.equals(traced.obs_names)
    assert fates.min().min() >= 0
    np.testing.assert_allclose(fates.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(obs["lineage_entropy"], entropy(fates, axis=1), atol=1e-5)
    assert obs["lineage_branch"].tolist() == fates.idxmax(axis=1).tolist()
    late = obs[obs["branch"].isin(fates.columns) & (obs["time"] % 1 > 0.7)]
    assert (late["lineage_branch"].astype(str) == late["branch"].astype(str)).mean() > 0.85
    assert late["lineage_entropy"].mean() < obs["lineage_entropy"][obs["branch"] == "B0"].mean() - 0.2


@pytest.mark.parametrize("n_tips", [2, 5, 16])
def test_simulated_tips_and_their_genes_are_recovered(n_tips):
    n_branches = 2 * n_tips - 1
    adata = sctree.datasets.simulate_tree(
        100 * n_branches, n_genes=max(100, 20 * n_branches), n_tips=n_tips, mean_counts=5
    )
    sctree.tl.hdtree(adata, n_steps=150 + 15 * n_tips)
    tips = {f"B{i}" for i in range(n_tips - 1, n_branches)}
    fits = [sctree.tl.lineage(adata, "B0", groupby="branch", rng=seed, copy=True) for seed in range(4)]
    found = [set(sctree.get.fates(fit)) for fit in fits]
    # A rare seed misses one of 16 tips. None may add an end, or miss a tip of a smaller tree.
    assert all(ends <= tips and len(tips - ends) <= n_tips // 16 for ends in found)
    adata = fits[found.index(tips)]
    assert sctree.metrics.edge_f1(adata.uns["branch_edges"], sctree.get.lineage_graph(adata, groupby="branch")) >= 0.9

    sctree.tl.branch_genes(adata)
    best = sctree.get.branch_genes(adata, n_genes=3)
    assert adata.var["branch"][best["gene"]].notna().all()
    to_tips = best[~best["side"].str.contains("+", regex=False) & ~best["versus"].str.contains("+", regex=False)]
    owner = adata.var["branch"][to_tips["gene"]].astype(str).to_numpy()
    assert ((owner == to_tips["side"]) | (owner == to_tips["versus"])).mean() >= 0.9


def test_a_straight_line_has_one_lineage():
    adata = sctree.datasets.simulate_tree(600, n_genes=1000, n_tips=1)
    sctree.tl.hdtree(adata, n_steps=150)
    sctree.tl.lineage(adata, time_key="time", transitions="expression")
    assert sctree.get.fates(adata).shape == (600, 1)
    assert order(adata) > 0.97
    with pytest.warns(UserWarning, match="direction is arbitrary"):
        sctree.tl.lineage(adata, "B0", groupby="branch")
    sctree.tl.lineage(adata, "B0", groupby="branch", time_key="time")
    assert order(adata) > 0.8


def test_a_root_cell_is_at_zero_and_another_root_turns_the_direction(traced):
    last = traced.obs["time"][traced.obs["branch"] == "B3"].idxmax()
    sctree.tl.lineage(traced, last, key_added="back")
    assert traced.obs["back_pseudotime"][last] == 0
    assert traced.obs["back_pseudotime"][traced.obs["branch"] == "B0"].mean() > 0.5
    assert ("B3", "B1") in sctree.get.lineage_graph(traced, groupby="branch", key="back").edges
    assert ("B1", "B3") in sctree.get.lineage_graph(traced, groupby="branch").edges


@pytest.mark.parametrize("kind", ["numbers", "text", "ordered", "dates", "cells"])
def test_the_earliest_cells_make_one_root(fitted, kind):
    day = (2 * fitted.obs["time"]).astype(int)
    fitted.obs["day"] = {
        "text": (day + 8).astype(str).astype("category"),
        "ordered": pd.Categorical.from_codes(day, list("zyxwvu"), ordered=True),
        "dates": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, unit="D"),
    }.get(kind, day)
    sctree.tl.lineage(fitted, **({"root": fitted.obs_names[day == 0]} if kind == "cells" else {"time_key": "day"}))
    assert order(fitted) > 0.88
    assert nx.is_arborescence(sctree.get.lineage_graph(fitted, groupby="branch"))


def test_named_terminals_keep_their_names_order_and_colours(fitted):
    fitted.uns["branch_colors"] = ["#000000", "#111111", "#222222", "#333333", "#444444"]
    sctree.tl.lineage(fitted, "B0", groupby="branch", terminals=["B4", "B2"])
    fates = sctree.get.fates(fitted).groupby(fitted.obs["branch"], observed=True).mean()
    assert list(fates) == ["B4", "B2"]
    assert min(fates.loc["B4", "B4"], fates.loc["B2", "B2"]) > 0.75
    assert list(fitted.uns["lineage_branch_colors"]) == ["#444444", "#222222"]


def test_a_terminal_may_lie_on_the_way_to_another(apart):
    sctree.tl.lineage(apart, ["a0", "b0"], groupby="stage", terminals=["a1", "a2"])
    fates = sctree.get.fates(apart)
    assert list(fates) == ["a1", "a2", "b2"]
    assert fates["a2"][(apart.obs["stage"] == "a2") & (apart.obs["time"] > 0.8)].min() > 0.9


def test_unconnected_cells_get_nan_and_one_warning(apart):
    with pytest.warns(UserWarning, match="200 of 400 cells have no credible connection") as caught:
        sctree.tl.lineage(apart, "a0", groupby="stage")
    assert len(caught) == 1
    lost = apart.obs["line"] == 1
    for values in (*(apart.obs[name] for name in [*FIELDS, "lineage_branch"]), sctree.get.fates(apart)["a2"]):
        assert values.isna().equals(lost)
    graph = sctree.get.lineage_graph(apart, groupby="stage")
    assert set(graph.edges) == {("a0", "a1"), ("a1", "a2")}
    assert np.isnan(graph.nodes["b1"]["pseudotime"])
    with refuses(apart, ValueError, "'b2' has no credible connection"):
        sctree.tl.lineage(apart, "a0", groupby="stage", terminals="b2")


@pytest.mark.parametrize("options", [{"join": True}, {"graph": "paper"}])
def test_joining_is_the_users_choice(apart, options):
    sctree.tl.lineage(apart, "a0", groupby="stage", **options)
    assert apart.obs["lineage_pseudotime"].between(0, 1).all()


@pytest.mark.parametrize("by_label", [True, False])
def test_several_roots_give_a_forest(apart, by_label):
    first = apart.obs.groupby("line")["time"].idxmin().tolist()
    sctree.tl.lineage(apart, **({"root": ["a0", "b0"], "groupby": "stage"} if by_label else {"root": first}))
    assert set(sctree.get.lineage_graph(apart, groupby="stage").edges) == {
        (f"{line}{step}", f"{line}{step + 1}") for line in "ab" for step in (0, 1)
    }
    assert apart.obsm["lineage_fates"].shape == (400, 2)
    np.testing.assert_allclose(apart.obsm["lineage_fates"].max(1), 1, atol=1e-6)
    assert min(order(apart[apart.obs["line"] == line]) for line in (0, 1)) > 0.98


def test_the_published_graph_orders_cells_too(fitted):
    sctree.tl.lineage(fitted, "B0", groupby="branch", graph="paper")
    assert order(fitted) > 0.7
    assert set(lineage_curves(fitted, "lineage", fitted.obsm["X_hdtree"])[0]) == {"B2", "B3", "B4"}


def test_paths_join_labels_clusters_and_nodes(traced, apart):
    labels = sctree.get.path(traced, "B3", "B2", groupby="branch")["label"].tolist()
    assert (labels[0], labels[-1]) == ("B3", "B2")
    assert "B1" in labels
    first, last = traced.obs["hdtree"].cat.categories[[0, -1]]
    path = sctree.get.path(traced[:0].copy(), first, last)
    assert path["cluster"].iloc[[0, -1]].tolist() == [first, last]
    assert sctree.get.path(traced, 0, 2, graph="paper")["node"].tolist() == [0, 2]
    with pytest.warns(UserWarning, match="jumps across"):
        assert sctree.get.path(apart, "a1", "b1", groupby="stage")["label"].iloc[-1] == "b1"
    with pytest.raises(KeyError, match="neither a cluster"):
        sctree.get.path(traced, "none", 2)


def test_curves_share_their_trunk_and_move_forward(traced):
    time = traced.obs[["lineage_pseudotime"]].to_numpy()
    curves = lineage_curves(traced, "lineage", time)[0]
    assert len({curve[0, 0] for curve in curves.values()}) == 1
    assert all(spearmanr(curve[:, 0], np.arange(len(curve))).statistic > 0.9 for curve in curves.values())
    assert sctree.get.lineages(traced[:0])["root_node"].nunique() == 1


def test_a_reference_without_cells_reproduces_its_own(traced, counts, reopen):
    reference, one = reopen(traced[:0].copy()), counts[[7]].copy()
    for query, own in ((counts, traced), (one, traced[[7]])):
        sctree.tl.ingest(query, reference)
        np.testing.assert_allclose(query.obs[FIELDS], own.obs[FIELDS], atol=1e-4)
        pd.testing.assert_frame_equal(sctree.get.fates(query), sctree.get.fates(own), atol=1e-4)
        assert query.obs["lineage_branch"].tolist() == own.obs["lineage_branch"].tolist()
    assert len(sctree.get.lineage_graph(one, groupby="branch")) == 1


def test_a_query_among_unconnected_cells_gets_nan(apart):
    query = ad.AnnData(apart.X, obsm={"points": apart.obsm["points"]})
    with pytest.warns(UserWarning, match="no credible connection"):
        sctree.tl.lineage(apart, "a0", groupby="stage")
    with pytest.warns(UserWarning, match="200 of 400"):
        sctree.tl.ingest(query, apart)
    np.testing.assert_allclose(query.obs[FIELDS], apart.obs[FIELDS], atol=1e-4)


def test_awkward_labels_survive_saving(fitted, reopen):
    fitted.obs["type"] = fitted.obs["branch"].cat.rename_categories(["stem/é", "b", "'$x$'", "a/b", "_c"])
    sctree.tl.lineage(fitted, "stem/é", groupby="type")
    sctree.tl.branch_genes(fitted)
    saved = reopen(fitted)
    assert set(sctree.get.fates(saved)) == {"'$x$'", "a/b", "_c"}
    for getter in (sctree.get.fates, sctree.get.branch_genes):
        pd.testing.assert_frame_equal(getter(saved), getter(fitted), check_index_type=False)
    assert list(sctree.get.lineage_graph(saved).edges) == list(sctree.get.lineage_graph(fitted).edges)


def test_no_cell_is_named_in_the_result_or_in_a_migrated_one(fitted):
    last = fitted.obs.groupby("branch", observed=True)["time"].idxmax()
    sctree.tl.lineage(fitted, fitted.obs["time"].idxmin(), terminals=[last["B2"], last["B3"]])
    entry = fitted.uns["lineage"]
    assert len(sctree.get.lineages(fitted)) == 2
    assert "cell" not in str([entry["params"], entry["lineages"]["name"]])

    states = {"root": [0], "pseudotime": [0.0], "centre": np.array([[1, 2]]), "gradient": np.array([[3, 4]])}
    parts = {"lineages": {"path": [[1]]}, "routes": {"lineage": []}}
    migrated = lineage_step({"params": {"root": ["cell1"], "groupby": None, "join": True}, "states": states, **parts})
    assert (migrated["params"]["root"], migrated["has_named_root"], migrated["is_joined"]) == (None, True, True)
    assert "centre" not in migrated["states"]


def test_a_shared_reference_or_page_names_no_sample_as_a_root_or_an_end(fitted, tmp_path, caplog):
    fitted.obs["donor"] = fitted.obs["branch"].cat.rename_categories(lambda name: f"patient {name}")
    fitted.obs["treated"] = fitted.obs["branch"].isin(["B1", "B2"])
    sctree.tl.compare(fitted, "treated", sample_key="donor")
    sctree.tl.lineage(fitted, "patient B0", groupby="donor", terminals=["patient B2", "patient B3"])
    shared = sctree.get.reference(fitted)
    assert "patient" not in str([shared.uns["lineage"], shared.obs["lineage_branch"].cat.categories])
    assert list(sctree.get.fates(shared)) == ["lineage 1", "lineage 2"]
    with caplog.at_level("INFO", logger="sctree"):
        caplog.clear()
        sctree.pl.explore(fitted).save(tmp_path / "page.html")
    assert ("lineage_pseudotime" in caplog.text, "lineage_branch" in caplog.text) == (True, False)
    page = (tmp_path / "page.html").read_text()
    assert ("lineage 2" in page, "patient B" in page) == (True, False)


def test_noise_has_no_trajectory_and_what_reads_lineages_says_so(reopen):
    adata = ad.AnnData(np.random.default_rng(0).poisson(2, (300, 80)).astype(np.float32))
    adata.obs["mouse"] = np.arange(300) % 6
    adata.obs["treated"] = adata.obs["mouse"] < 3
    sctree.tl.hdtree(adata, n_clusters=2, n_steps=20)
    with pytest.warns(UserWarning, match="no trajectory"):
        sctree.tl.lineage(adata, "0")
    adata = reopen(adata)
    assert (len(sctree.get.lineages(adata)), sctree.get.fates(adata).shape) == (0, (300, 0))
    assert not sctree.get.lineage_graph(adata).edges
    assert adata.obs[["lineage_branch", "lineage_entropy"]].isna().all(axis=None)
    for call in (sctree.pl.lineage, sctree.pl.fates, sctree.tl.branch_genes, sctree.get.drivers):
        with refuses(adata, ValueError, "no trajectory"):
            call(adata)
    sctree.tl.compare(adata, "treated", sample_key="mouse")
    sctree.pl.explore(adata)
    query = sctree.tl.ingest(ad.AnnData(adata.X), sctree.get.reference(adata), copy=True)
    assert query.obsm["lineage_fates"].shape == (300, 0)


@pytest.mark.parametrize("seed", range(3))
def test_genes_that_vary_independently_make_no_trajectory_however_unequal_their_variances(seed):
    random = np.random.default_rng(seed)
    is_on = random.random((600, 200)) < 0.5
    means = np.where(is_on, np.r_[30, 12, 8, np.ones(197)], 1)
    adata = ad.AnnData(random.poisson(means).astype(np.float32))
    sctree.tl.hdtree(adata, n_steps=10)
    with pytest.warns(UserWarning, match="no trajectory"):
        sctree.tl.lineage(adata, "0")
    assert sctree.get.lineages(adata).empty


def test_a_trajectory_in_a_few_weak_genes_is_found_in_counts_and_in_scaled_values():
    time = np.linspace(0, 1, 300)
    means = np.c_[np.full((300, 970), 20), np.tile(3 * np.c_[time, 1 - time] ** 2, 15)]
    adata = ad.AnnData(np.random.default_rng(0).poisson(means).astype(np.float32))
    sctree.tl.hdtree(adata, n_steps=10)
    for values in (adata.X, zscore(adata.X)):
        adata.X = values
        sctree.tl.lineage(adata, "0")
        assert np.corrcoef(time, adata.obs["lineage_pseudotime"])[0, 1] > 0.9


def test_labels_cover_neither_cells_nor_the_title(traced):
    traced.obsm["X_flat"] = traced.obsm["X_hdtree"][:, :2]
    ax = sctree.pl.lineage(traced, "flat", show=False)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts if text.get_text()]
    assert len(boxes) == 3
    assert not any(box.count_contains(ax.transData.transform(traced.obsm["X_flat"])) for box in boxes)
    assert not any(box.overlaps(ax.title.get_window_extent()) for box in boxes)


def test_a_fit_on_genes_mentions_no_query(fitted, caplog):
    with caplog.at_level("INFO", logger="sctree"):
        sctree.tl.lineage(fitted, "B0", groupby="branch")
    assert "lineages" in caplog.text
    assert "query" not in caplog.text.lower()


def test_the_order_of_cells_does_not_matter(traced):
    shuffled = sctree.tl.lineage(traced[::-1], "B0", groupby="branch", copy=True)
    np.testing.assert_allclose(shuffled.obs[FIELDS][::-1], traced.obs[FIELDS], atol=1e-6)


@pytest.mark.filterwarnings("error:The cells form a closed loop")
def test_a_removed_branch_is_no_lineage(traced):
    subset = traced[traced.obs["branch"].isin(["B0", "B2"])].copy()
    assert list(sctree.get.lineage_graph(subset, groupby="branch").edges) == [("B0", "B2")]
    sctree.tl.lineage(subset, "B0", groupby="branch")
    assert list(sctree.get.fates(subset)) == ["B2"]


def test_a_cut_keeps_lineages_and_a_refit_clears_them(traced):
    before = sctree.get.fates(traced)
    sctree.tl.cut(traced, n_clusters=2)
    assert_same(sctree.get.fates(traced), before)
    assert set(sctree.get.lineage_graph(traced)) == set(traced.obs["hdtree"])
    sctree.tl.hdtree(traced, n_steps=4)
    assert not [name for slot in (traced.obs, traced.obsm, traced.uns) for name in slot if name.startswith("lineage")]


def test_memory_is_linear_in_cells(traced):
    rows = np.arange(60_000) % traced.n_obs
    obs = traced.obs[["branch"]].iloc[rows].set_axis(np.arange(len(rows)).astype(str))
    obsm = {name: traced.obsm[name][rows] for name in ("X_hdtree", "hdtree_path")}
    many = ad.AnnData(obs=obs, obsm=obsm, uns={"hdtree": traced.uns["hdtree"]})
    tracemalloc.start()
    sctree.tl.lineage(many, "B0", groupby="branch")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * many.n_obs


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "Pass `root`"),
        ({"root": "b0", "groupby": "branch"}, KeyError, "Did you mean 'B0'"),
        ({"root": "cel1"}, KeyError, "Did you mean 'cell1'"),
        ({"root": "B0"}, KeyError, "pass its column as `groupby`"),
        ({"root": [], "groupby": "branch"}, ValueError, "empty"),
        ({"root": "B0", "groupby": "brunch"}, KeyError, "Did you mean 'branch'"),
        ({"root": "B0", "groupby": "branch", "terminals": ["B3", "b4"]}, KeyError, "Did you mean 'B4'"),
        ({"root": "B0", "groupby": "branch", "terminals": "B0"}, ValueError, "both a root and a terminal"),
        ({"time_key": "mood"}, ValueError, "cannot be read as times"),
        ({"root": "cell1", "transitions": "time"}, ValueError, "needs a `time_key`"),
        ({"root": "cell1", "transitions": "expresion"}, KeyError, "Did you mean 'expression'"),
        ({"transitions": np.eye(3)}, TypeError, "adata.obsp"),
        ({"time_key": "time", "transitions": "time", "graph": "paper"}, ValueError, "expression only"),
        ({"root": "cell1", "terminals": {"B3": ["cell2", "cell3"]}}, TypeError, "one name to each cell"),
        ({"root": "cell1", "graph": "papr"}, ValueError, "Did you mean 'paper'"),
        ({"root": "cell1", "min_links": 0}, ValueError, "at least 1"),
        ({"root": "cell1", "key": "tree"}, KeyError, "sctree.tl.hdtree"),
        ({"root": "cell1", "key_added": "hdtree"}, ValueError, "key_added"),
    ],
)
def test_refusals_leave_the_data_unchanged(traced, arguments, error, message):
    traced.obs["mood"] = np.resize(["early", "late"], traced.n_obs)
    with refuses(traced, error, message):
        sctree.tl.lineage(traced, **arguments)


def test_views_foreign_columns_and_missing_steps_are_refused(fitted):
    with pytest.raises(ValueError, match="view"):
        sctree.tl.lineage(fitted[:300], "cell1")
    with pytest.raises(KeyError, match=r"sctree\.tl\.lineage"):
        sctree.get.fates(fitted)
    fitted.obs["lineage_branch"] = "mine"
    with refuses(fitted, ValueError, "key_added"):
        sctree.tl.lineage(fitted, "cell1")


def test_one_cell_is_refused():
    adata = sctree.datasets.simulate_tree(100)
    sctree.tl.hdtree(adata, n_steps=2)
    with pytest.raises(ValueError, match="at least 3 cells"):
        sctree.tl.lineage(adata[:1].copy(), adata.obs_names[0])
