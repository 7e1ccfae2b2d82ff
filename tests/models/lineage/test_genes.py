import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from comparing import assert_same, refuses
from scipy import sparse, stats

import sctree
from sctree._results.lineage import StoredLineages
from sctree.models.lineage.regression import Spline, along, between, collect


@pytest.fixture(scope="module")
def _ranked(_fitted):
    adata = sctree.tl.lineage(_fitted, "B0", groupby="branch", copy=True)
    sctree.tl.branch_genes(adata)
    return adata


@pytest.fixture
def ranked(_ranked):
    return _ranked.copy()


def with_genes(adata, values):
    """The same cells and results, over other genes."""
    return ad.AnnData(values, obs=adata.obs, obsm=dict(adata.obsm), uns=dict(adata.uns))


def all_tests(adata):
    return pd.concat([sctree.get.branch_genes(adata, kind) for kind in ("fork", "lineage")], ignore_index=True)


def test_the_statistics_match_scipy():
    random = np.random.default_rng(0)
    time, first = random.random(80), np.arange(80) < 40
    values = random.normal(size=(80, 3)) + time[:, None] * [0, 1, -2] + first[:, None]
    line, flat = Spline(np.array([0.0, 1.0])), Spline(np.zeros(1))
    blocks = [(rows, sparse.csr_array(values[rows])) for rows in np.array_split(np.arange(80), 3)]
    whole, side, rest = collect(blocks, time, [(time >= 0, line), (first, flat), (~first, flat)])
    fits = [stats.linregress(time, gene) for gene in values.T]
    np.testing.assert_allclose(along(whole)["pval"], [fit.pvalue for fit in fits])
    np.testing.assert_allclose(along(whole)["change"], [fit.slope for fit in fits])
    np.testing.assert_allclose(along(whole)["effect"], [abs(fit.rvalue) / (1 - fit.rvalue**2) ** 0.5 for fit in fits])
    t = stats.ttest_ind(values[first], values[~first]).statistic
    np.testing.assert_allclose(between(side, rest)["effect"], t / 20**0.5)
    np.testing.assert_allclose(between(side, rest)["pval"], 2 * stats.t.sf(np.abs(t), 39))


def test_genes_along_a_lineage_are_those_of_its_branches(ranked):
    table = sctree.get.branch_genes(ranked, "lineage", lineage="B3", n_genes=25)
    planted = ranked.var.loc[table["gene"]]
    assert table["effect"].is_monotonic_decreasing
    assert planted["branch"].isin(["B0", "B1", "B3"]).all()
    assert np.array_equal(np.sign(planted["effect"]), np.sign(table["change"]))


def test_each_fork_compares_its_own_sides(ranked):
    sides = sctree.get.branch_genes(ranked, n_genes=1)
    assert {(row.fork, frozenset(row.side.split(" + "))) for row in sides.itertuples()} == {
        (0, frozenset({"B3", "B4"})),
        (0, frozenset({"B2"})),
        (1, frozenset({"B3"})),
        (1, frozenset({"B4"})),
    }
    assert sctree.get.branch_genes(ranked, lineage="B2")["side"].unique().tolist() == ["B2"]


def test_false_discoveries_among_null_genes_keep_their_rate(ranked):
    random, rates = np.random.default_rng(0), []
    for _ in range(6):  # the rate is an expectation: one draw's share strays by 0.02
        null = random.negative_binomial(2, 2 / (2 + np.geomspace(0.02, 10, 3000)), (ranked.n_obs, 3000))
        adata = with_genes(ranked, sparse.csr_matrix(np.log1p(np.c_[ranked.X.toarray(), null])))
        sctree.tl.branch_genes(adata)
        for kind in ("fork", "lineage"):
            table = sctree.get.branch_genes(adata, kind).dropna()
            is_null = table["gene"].astype(int) >= ranked.n_vars
            assert 0.02 < (table["pval"][is_null] < 0.05).mean() < 0.06
            rates.append(is_null[table["pval_adj"] < 0.05].mean())
    assert np.reshape(rates, (-1, 2)).mean(0).max() < 0.075


def test_constant_and_rare_genes_get_no_p_value(ranked):
    values = np.zeros((ranked.n_obs, 3))
    values[:, 0], values[:3, 1] = 0.7, 2.5
    adata = with_genes(ranked, values)
    sctree.tl.branch_genes(adata)
    table = all_tests(adata)
    assert table["pval"].isna().all()
    assert (table["effect"][table["gene"] != "1"] == 0).all()


@pytest.mark.parametrize("form", ["dense", "csc", "raw", "backed"])
def test_every_form_of_the_matrix_gives_the_same(ranked, form, tmp_path):
    expected = all_tests(ranked), sctree.get.trends(ranked, "gene3")
    if form == "raw":
        sc.pp.normalize_total(ranked)
        ranked.X = ranked.X.log1p()
        ranked.raw = ranked.copy()
        ranked.X = stats.zscore(ranked.X.toarray())
    elif form == "backed":
        ranked.write_h5ad(tmp_path / "cells.h5ad")
        ranked = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    else:
        ranked.X = ranked.X.toarray().astype(int) if form == "dense" else ranked.X.tocsc()
    sctree.tl.branch_genes(ranked)
    pd.testing.assert_frame_equal(all_tests(ranked), expected[0], atol=1e-4)
    pd.testing.assert_frame_equal(sctree.get.trends(ranked, "gene3"), expected[1], atol=1e-4)


def test_intervals_cover_a_known_curve_under_uneven_noise(ranked):
    time = ranked.obs[["lineage_pseudotime"]].to_numpy()
    noise = np.random.default_rng(0).normal(size=(ranked.n_obs, 200)) * (0.2 + time)
    adata = with_genes(ranked, np.sin(3 * time) + noise)
    table = sctree.get.trends(adata, adata.var_names, n_points=20)
    assert len(table) == 3 * 200 * 20
    assert 0.92 < np.sin(3 * table["pseudotime"]).between(table["lower"], table["upper"]).mean() < 0.975


def test_a_gene_of_one_tip_stays_flat_on_the_trunk_and_elsewhere(ranked):
    stored = StoredLineages(ranked, "lineage")
    own = stored.segment == stored.segments_on(stored.names.index("B3"))[-1]
    table = sctree.get.trends(with_genes(ranked, np.c_[4.5 * own, np.ones(ranked.n_obs)]), "0")
    # In a gap between cells, the window widens and may reach the tip.
    times = stored.time[stored.cells_on(stored.names.index("B3"))]
    among_cells = (np.abs(table[["pseudotime"]].to_numpy() - times) < 0.05).sum(1) >= 30
    on_trunk = (table["pseudotime"] < 0.3) & among_cells
    assert on_trunk.any()
    assert table["mean"][(table["lineage"] != "B3") | on_trunk].max() < 0.01
    assert table["mean"][table["lineage"] == "B3"].iloc[-1] > 4


def test_one_lineage_has_no_forks_and_a_new_root_clears_the_genes(ranked):
    sctree.tl.lineage(ranked, "B0", groupby="branch", terminals="B3")
    with pytest.raises(KeyError, match=r"sctree\.tl\.branch_genes"):
        sctree.get.branch_genes(ranked)
    sctree.tl.branch_genes(ranked)
    assert sctree.get.branch_genes(ranked).empty
    assert len(sctree.pl.trends(ranked, n_genes=2, show=False)) == 2


def test_refusals(ranked):
    with refuses(ranked, KeyError, "Did you mean 'gene1'"):
        sctree.get.trends(ranked, "Gene1")
    with refuses(ranked, KeyError, "Did you mean 'B3'"):
        sctree.pl.trends(ranked, "gene1", lineage="b3")
    with refuses(ranked, KeyError, "compute that embedding first"):
        sctree.pl.lineage(ranked, "umap")
    with pytest.raises(ValueError, match="at least 10 cells"):
        sctree.get.trends(ranked[:5], "gene1")
    ranked.X.data[0] = np.nan
    with refuses(ranked, ValueError, "NaN for cell 'cell0'"):
        sctree.tl.branch_genes(ranked)


def test_arrows_end_among_their_own_cells_and_plots_write_nothing(ranked):
    ranked.obsm["X_map"] = np.c_[ranked.obs["time"], ranked.obs["branch"].cat.codes]
    before = ranked.copy()
    ax = sctree.pl.lineage(ranked, "map", color="branch", show=False)
    ends = {text.get_text(): text.xy for text in ax.texts if text.get_text()}
    assert {name: round(end[1]) for name, end in ends.items()} == {"B2": 2, "B3": 3, "B4": 4}
    assert sum(collection.get_gid() == "head" for collection in ax.collections) == 3
    assert len(sctree.pl.lineage(ranked, color=["gene1", "lineage_branch"], lineage="B2", show=False)) == 2
    sctree.pl.trends(ranked, kind="heatmap", show=False)
    assert_same(before, ranked)


def test_curves_show_the_table_in_the_lineages_colours(ranked):
    ax = plt.subplots()[1]
    assert sctree.pl.trends(ranked, "gene3", ax=ax, show=False) is ax
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    np.testing.assert_allclose(drawn, sctree.get.trends(ranked, "gene3")["mean"])
    assert [line.get_color() for line in ax.lines] == list(ranked.uns["lineage_branch_colors"])


def test_the_cells_behind_a_curve_are_its_own_on_its_scale(ranked):
    ax = sctree.pl.trends(ranked, "gene3", lineage="B3", palette={"B3": "red"}, show=False)
    (dots,) = (collection for collection in ax.collections if collection.get_gid() == "cells")
    counts = ranked.X.toarray()
    logged = np.log1p(counts[:, 3] * np.median(counts.sum(1)) / counts.sum(1))
    cells = np.c_[ranked.obs["lineage_pseudotime"], logged]
    is_drawn = (np.abs(cells[:, None] - np.asarray(dots.get_offsets())).max(2) < 1e-5).any(1)
    assert is_drawn.sum() >= len(dots.get_offsets())
    shares = pd.Series(is_drawn).groupby(ranked.obs["branch"].to_numpy()).mean()
    assert shares["B3"] > 0.5 > shares["B2"]
    assert (dots.get_facecolors()[:, :3] == [1, 0, 0]).all()
    assert len(sctree.pl.trends(ranked, "gene3", lineage="B3", cells=False, show=False).collections) == 1


def test_two_lineages_run_outwards_in_the_heatmap(ranked):
    ranked.var["symbol"] = [rf"$\bad{i}$" for i in range(ranked.n_vars)]
    sctree.tl.branch_genes(ranked, gene_symbols="symbol")
    figure = sctree.pl.trends(ranked, kind="heatmap", lineage=["B3", "B4"], n_genes=8, return_fig=True)
    figure.canvas.draw()  # fails if a name is read as mathematics
    left, right = (image.get_extent() for image in figure.axes[0].images)
    assert left[1] < left[0] < right[0] < right[1]
    assert figure.axes[0].images[0].get_array().shape == (8, 100)
