"""What makes a cluster, and what does not."""

import anndata as ad
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from comparing import refuses
from planted import blobs, from_points
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score, homogeneity_score
from sklearn.neighbors import NearestNeighbors

import sctree
from sctree.models.tree import communities
from sctree.models.tree.bimodality import normal_separation, replicated_share, separation_of
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.differences import count_differing_genes
from sctree.models.tree.nuisance import nuisance_genes, unmarked_genes
from sctree.models.tree.stopping import _differ

N_GENES = 400
CYCLE = ["MKI67", "TOP2A", "PCNA", "TYMS", "RRM2", "CDK1", "UBE2C", "BIRC5", "TPX2", "NUSAP1", "CENPF", "CDC20"]


def population(effects, depth=1.0, names=(), seed=0):
    """Counts of cells whose first genes are raised by the logs in `effects`, and are called `names`."""
    rng = np.random.default_rng(seed)
    logs = np.r_[np.zeros(effects.shape[1]), rng.normal(-0.3, 1, N_GENES - effects.shape[1])]
    logs = logs + np.pad(effects, ((0, 0), (0, N_GENES - effects.shape[1])))
    means = np.exp(logs) * rng.lognormal(0, 0.3, (len(logs), 1)) * np.reshape(depth, (-1, 1))
    var = pd.DataFrame(index=[*names, *(f"gene{number}" for number in range(len(names), N_GENES))])
    return ad.AnnData(sparse.csr_matrix(rng.poisson(means), dtype=np.float32), var=var)


def clusters(adata, **arguments):
    return sctree.tl.hdtree(adata, n_steps=20, copy=True, **arguments).obs["hdtree"]


def in_half(n_genes, effect=3.0):
    return np.outer(np.arange(400) % 2, np.full(n_genes, effect))


@pytest.mark.parametrize("seed", range(3))
def test_one_population_is_one_cluster(seed):
    assert clusters(population(np.zeros((100 * 2**seed, 0)), seed=seed), rng=seed).nunique() == 1


@pytest.mark.parametrize("n_features", [2, 10, 50])
def test_one_cloud_is_one_cluster(n_features):
    assert clusters(from_points(np.random.default_rng(0).normal(size=(600, n_features)))).nunique() == 1


@pytest.mark.parametrize("seed", [2, 6, 9])
def test_small_parts_of_a_cloud_of_few_features_are_no_clusters(seed):
    adata = ad.AnnData(np.random.default_rng(seed).normal(size=(1000, 10)).astype(np.float32))
    sctree.tl.hdtree(adata)
    assert adata.obs["hdtree"].nunique() == 1


def test_depth_one_gene_and_copies_make_no_cluster():
    assert clusters(population(np.zeros((400, 0)), depth=np.tile([1, 0.2], 200))).nunique() == 1
    assert clusters(population(in_half(1, 4.0))).nunique() == 1
    assert clusters(ad.concat([population(np.zeros((150, 0)))] * 3, index_unique="-")).nunique() == 1


@pytest.mark.parametrize(("n_genes", "effect"), [(1, 6.0), (2, 4.0), (2, 5.5)])
def test_one_or_two_strong_genes_divide_none_of_several_types(n_genes, effect):
    kind = np.repeat([0, 1, 2], [400, 60, 300])
    is_on = np.arange(len(kind)) % 3 == 0
    types = np.c_[np.outer(kind == 1, np.full(12, 1.5)), np.outer(kind == 2, np.full(30, 1.5))]
    adata = population(np.c_[np.outer(is_on, np.full(n_genes, effect + 3)) - 3, types])
    assert adjusted_rand_score(kind, clusters(adata)) > 0.97


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("size", [30, 60])
def test_small_samples_of_one_type_each_stay_apart_under_a_batch_key(size, seed):
    kind = np.repeat([0, 1], size)
    adata = population(np.repeat(np.eye(2)[kind], 30, axis=1) * 1.5, seed=seed)
    adata.obs["sample"] = pd.Categorical(kind.astype(str))
    assert adjusted_rand_score(kind, clusters(adata, batch_key="sample", rng=seed)) > 0.85


def test_the_cell_cycle_makes_clusters_only_if_its_genes_are_kept(caplog):
    adata = population(in_half(len(CYCLE)), names=CYCLE)
    assert clusters(adata).nunique() == 1
    assert "12 cell_cycle (such as MKI67)" in caplog.text
    for keep in ("cell_cycle", CYCLE):
        assert adjusted_rand_score(np.arange(400) % 2, clusters(adata, keep_genes=keep)) == 1
    with refuses(adata, KeyError, "cell_cycle"):
        sctree.tl.hdtree(adata, keep_genes="cellcycle")


def test_unmarked_genes_stay_out_of_a_fit_on_components():
    adata = population(in_half(12, 4.0) - 2.5)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=250, n_bins=2)
    assert not len(unmarked_genes(adata.var))
    adata.var.loc[adata.var_names[:12], "highly_variable"] = False
    sc.pp.pca(adata, n_comps=20)
    assert clusters(adata).nunique() == 1
    assert clusters(adata, keep_genes="unmarked").nunique() == 2


@pytest.mark.parametrize("arguments", [{}, {"n_top_genes": 100}, {"n_top_genes": 100, "batch_key": "batch"}])
def test_no_gene_that_scanpy_left_out_counts_as_unmarked_by_the_user(arguments):
    adata = population(in_half(12, 5.0))
    adata.obs["batch"] = pd.Categorical(np.arange(400) % 3)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, **arguments)
    assert not len(unmarked_genes(adata.var))


def test_families_hold_their_genes_and_not_their_namesakes():
    left = {"IGKV1-5": "receptors", "Trbv13-2": "receptors", "mt-Nd1": "mitochondrial", "Xist": "sex"}
    left |= {"ENSG00000148773": "cell_cycle", "ENSMUSG00000064341.1": "mitochondrial"}  # MKI67 and mt-Nd1
    symbols = pd.Index(
        [*left, "ENSG00000141510", "IGHMBP2", "IGLON5", "TRAC", "TRDC", "MT2A", "MTOR", "CDK14", "JCHAIN"]
    )
    assert nuisance_genes(symbols, np.zeros(len(symbols), dtype=bool), []).dropna().to_dict() == left


@pytest.mark.parametrize("seed", range(2))
def test_a_rare_type_with_a_few_genes_of_its_own_is_found(seed):
    kind = np.repeat([0, 1, 2], [1500, 1000, 15])
    effects = np.c_[np.outer(kind == 1, np.full(30, 1.5)), np.outer(kind == 2, np.full(8, 5.0)) - 3]
    assert adjusted_rand_score(kind, clusters(population(effects, seed=seed), rng=seed)) > 0.999


@pytest.mark.parametrize("seed", range(3))
def test_a_few_stray_cells_do_not_hide_a_rare_type(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(1500, 10))
    points[:11, 0] += 15
    assert _differ(points, None, None, HDTreeConfig(), rng, np.arange(14, 1500), np.arange(14), needs_gap=False)


@pytest.mark.parametrize("seed", range(3))
def test_types_that_touch_are_clusters(seed):
    adata = blobs([300, 300, 200], gap=30, n_features=10, seed=seed)
    adata.obsm["X_pca"][:600, :2] = np.random.default_rng(9).normal(size=(600, 2))
    adata.obsm["X_pca"][:600, 0] += np.repeat([-2, 2], 300)
    sctree.tl.hdtree(adata, options={"resolution": 2})
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_the_stages_of_a_continuum_are_clusters_without_a_gap(seed):
    time = np.linspace(0, 1, 800)
    adata = population(4 * np.exp(-((time[:, None] - np.linspace(0, 1, 100)) ** 2) / 0.05) - 1.5, seed=seed)
    sctree.tl.hdtree(adata, n_steps=20, rng=seed)
    spans = pd.Series(time).groupby(adata.obs["hdtree"].to_numpy()).agg(np.ptp)
    assert spans.max() < 0.5
    assert spans.sum() < 1.3
    nodes = sctree.get.nodes(adata)
    parents = nodes.loc[nodes["cluster"].notna(), "parent"]
    assert nodes.loc[parents, "gap"].mean() < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_close_subtypes_need_a_dip_and_marker_genes(seed):
    kind = np.repeat([0, 1, 2, 3], [150, 150, 600, 600])
    classes = np.repeat(np.stack([kind < 2, kind == 2, kind == 3], 1), 40, axis=1) * 2.5
    adata = population(np.c_[classes, np.outer(kind == 1, np.full(4, 1.55))], seed=seed)
    assert adjusted_rand_score(kind, clusters(adata, rng=seed)) > 0.98
    assert clusters(adata, rng=seed, options={"marker_effect": 5}).nunique() == 3


def test_the_separation_of_a_normal_cloud_is_that_of_its_samples():
    values = np.random.default_rng(0).normal(size=400_000)
    for share in (0.02, 0.3, 0.5):
        is_tail = values > np.quantile(values, 1 - share)
        assert normal_separation(share) == pytest.approx(separation_of(values, is_tail), abs=0.03)


def test_borders_are_redrawn_near_the_best_one_and_never_across_a_gap():
    rng = np.random.default_rng(0)
    kind = np.repeat([0, 1, 2], [500, 500, 20])
    points = rng.normal(size=(len(kind), 5)) + np.array([[0] * 5, [1.5] * 5, [8] * 5])[kind]
    noisy = np.where((kind < 2) & (np.abs(points.sum(1) - 3.75) < 3), rng.integers(2, size=len(kind)), kind)
    neighbors = NearestNeighbors(n_neighbors=15).fit(points).kneighbors(return_distance=False)
    redrawn = communities.redrawn_borders(noisy, points, neighbors, HDTreeConfig())
    assert (noisy == kind).mean() < 0.85
    assert (redrawn == kind).mean() > 0.94
    np.testing.assert_array_equal(redrawn == 2, kind == 2)


def test_a_branch_keeps_its_cells_up_to_the_fork():
    rng = np.random.default_rng(0)
    branch = np.repeat([0, 1, 2], 1500)
    along = rng.uniform(0, 14, len(branch))
    points = rng.normal(size=(len(branch), 20)) + along[:, None] * np.eye(20)[branch]
    others = 30 * np.eye(20)[-1] + rng.normal(size=(6000, 20))
    neighbors = NearestNeighbors(n_neighbors=15).fit(np.r_[points, others]).kneighbors(return_distance=False)
    start = np.r_[np.where(along > 5, branch, 3), np.full(len(others), 4)]

    def share_on_own_branch(config):
        redrawn = communities.redrawn_borders(start, np.r_[points, others], neighbors, config)[: len(branch)]
        assert ((redrawn == branch) | (redrawn == 3)).mean() > 0.995
        return (redrawn == branch).mean()

    assert share_on_own_branch(HDTreeConfig()) > share_on_own_branch(HDTreeConfig(min_elongation=100)) + 0.05


def test_a_stray_cell_leaves_a_small_cluster():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1015, 30))
    points[1000:, 0] += 25
    start = (np.arange(len(points)) >= 999).astype(int)
    neighbors = NearestNeighbors(n_neighbors=10).fit(points).kneighbors(return_distance=False)
    redrawn = communities.redrawn_borders(start, points, neighbors, HDTreeConfig())
    np.testing.assert_array_equal(redrawn, np.arange(len(points)) >= 1000)


@pytest.mark.parametrize("n_features", [1, 6])
def test_borders_of_round_clusters_are_those_of_linear_discriminant_analysis(n_features):
    rng = np.random.default_rng(0)
    kind = np.repeat([0, 1], [300, 100])
    points = rng.normal(size=(len(kind), n_features)) * (1 + kind[:, None]) + 2 * kind[:, None]
    one_of_each = np.tile([0, len(kind) - 1], (len(kind), 1))
    redrawn = communities.redrawn_borders(kind, points, one_of_each, HDTreeConfig(border_rounds=1))
    np.testing.assert_array_equal(redrawn, LinearDiscriminantAnalysis(solver="lsqr").fit(points, kind).predict(points))


def test_genes_that_only_made_the_groups_do_not_count():
    rng = np.random.default_rng(0)
    values = rng.poisson(2, (400, 300)).astype(np.float32)
    assert count_differing_genes(sparse.csr_array(values), values[:, :10].sum(1) > 20, HDTreeConfig()) < 1
    is_second = rng.random(400) < 0.5
    values[is_second, :5] += 3
    assert count_differing_genes(sparse.csr_array(values), is_second, HDTreeConfig()) == 5


def test_communities_are_as_modular_as_those_of_networkx():
    points = np.random.default_rng(0).normal(size=(500, 3))
    weights = communities.jaccard_graph(NearestNeighbors(n_neighbors=10).fit(points).kneighbors(return_distance=False))
    graph = nx.from_scipy_sparse_array(weights)
    group = communities.small_communities(weights, np.random.default_rng(0), 4)
    ours = [set(np.flatnonzero(group == number)) for number in range(group.max() + 1)]
    theirs = nx.community.louvain_communities(graph, resolution=4, seed=0)
    ours, theirs = (nx.community.modularity(graph, parts, resolution=4) for parts in (ours, theirs))
    assert ours > 0.97 * theirs


@pytest.mark.parametrize("n_genes", [16, 40, 80])
@pytest.mark.parametrize("form", [lambda counts: counts, np.log1p, lambda counts: np.log2(counts + 1) - 14])
def test_one_gene_of_a_small_panel_makes_no_cluster(n_genes, form):
    rng = np.random.default_rng(n_genes)
    kind = np.arange(600) % 3
    means = np.exp(rng.normal(0.5, 0.5, n_genes)) * np.ones((600, 1))
    means[:, 1:10] *= 1 + 11 * np.repeat(np.eye(3)[kind], 3, axis=1)
    means[:, 0] = rng.choice([0.05, 25], 600)
    assert adjusted_rand_score(kind, clusters(ad.AnnData(form(rng.poisson(means)).astype(np.float32)))) > 0.97


def test_coordinates_in_x_may_differ_along_one_axis():
    kind = np.arange(400) % 2
    points = np.random.default_rng(0).normal(size=(400, 30)).astype(np.float32)
    points[:, 0] += 10 * kind
    assert adjusted_rand_score(kind, clusters(ad.AnnData(points))) == 1


@pytest.mark.parametrize("n_batches", [2, 3])
@pytest.mark.parametrize(("depth", "effect"), [(0.1, 1), (1, 0.4)])
def test_subtypes_that_one_batch_shows_weakly_stay_apart(n_batches, depth, effect):
    kind, batch = np.arange(900) % 3, np.arange(900) // 3 % n_batches
    subtypes = np.c_[np.outer(kind == 0, np.full(30, 2.5)), np.outer(kind == 1, np.full(30, 2.5))]
    effects = np.c_[subtypes * np.where(batch, 1, effect)[:, None], np.outer(kind == 2, np.full(60, 2.5))]
    adata = population(effects, np.where(batch, 1, depth))
    adata.obs["batch"] = pd.Categorical(batch)
    assert homogeneity_score(kind, clusters(adata, batch_key="batch")) > 0.95


def test_a_separation_counts_as_far_as_the_batches_with_both_groups_agree_on_it():
    is_second = np.arange(120) % 2 == 1
    batch = np.arange(120) // 40
    assert replicated_share(is_second * 4.0 + batch, is_second, batch, 2, 0.8) == pytest.approx(1)
    assert replicated_share(is_second * (3.0 + batch), is_second, batch, 0.5, 0.8) == pytest.approx((4 - 0.5 * 1) / 4)
    assert replicated_share(is_second * (3.0 + batch), is_second, batch, 2, 0.8) == pytest.approx(0.8 * 3 / 4)
    in_one_batch = is_second & (batch == 0)
    assert replicated_share(in_one_batch * 4.0, in_one_batch, batch, 2, 0.8) == 1
