import networkx as nx
import numpy as np
import pytest
import scanpy as sc
from comparing import assert_same, refuses
from planted import QUICK, blobs
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.neighbors import kneighbors_graph

import sctree


def test_finds_separate_groups_and_their_number():
    adata = blobs([150, 100, 60, 40, 25])
    sctree.tl.hdtree(adata)
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) == 1


def test_recovers_planted_hierarchy():
    adata = blobs([60] * 4, gap=8)
    adata.obsm["X_pca"][adata.obs["group"].isin(["0", "1"]), -1] += 60
    sctree.tl.hdtree(adata, n_clusters=4)
    sctree.tl.cut(adata, n_clusters=2, key_added="halves")
    assert adjusted_rand_score(adata.obs["group"].isin(["0", "1"]), adata.obs["halves"]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_separate_types_are_joined_by_resemblance(seed):
    adata = sc.datasets.pbmc68k_reduced()
    sctree.tl.hdtree(adata, rng=seed)
    sctree.tl.cut(adata, n_clusters=2)
    is_myeloid = adata.obs["bulk_labels"].isin(["CD14+ Monocyte", "Dendritic"])
    assert adjusted_rand_score(is_myeloid, adata.obs["hdtree"]) > 0.7


def test_clusters_follow_simulated_branches(fitted):
    scores = sctree.metrics.tree_scores(fitted.obs["branch"], fitted.obs["hdtree"], sctree.get.tree(fitted))
    assert scores["LP"] > 0.7


def test_each_path_passes_through_the_cells_cluster(fitted):
    graph, path = sctree.get.tree(fitted), fitted.obsm["hdtree_path"]
    assert nx.is_arborescence(graph)
    clusters = {data["cluster"]: node for node, data in graph.nodes(data=True) if graph.out_degree(node) == 0}
    assert list(clusters) == list(fitted.obs["hdtree"].cat.categories)
    for name, node in clusters.items():
        way = nx.shortest_path(graph, 0, node)[1:]
        np.testing.assert_array_equal((path[:, : len(way)] == way).all(1), fitted.obs["hdtree"] == name)
    assert (np.diff((path < 0).astype(int), axis=1) >= 0).all()


def test_paths_are_the_greedy_routes_through_the_codebook(fitted):
    nodes = fitted.uns["hdtree"]["nodes"]
    for latent, path in zip(fitted.obsm["X_hdtree"][:50], fitted.obsm["hdtree_path"], strict=False):
        node, expected = 0, []
        while len(children := np.flatnonzero(nodes["parent"] == node)):
            node = children[np.linalg.norm(nodes["code"][children] - latent, axis=1).argmin()]
            expected.append(node)
        assert path[path >= 0].tolist() == expected


@pytest.mark.parametrize(("n_clusters", "depth"), [(1, None), (2, 1), (7, 3), (8, 3), (60, None), (200, None)])
def test_gives_exactly_the_clusters_asked_for(n_clusters, depth):
    adata = blobs([120, 60, 20])
    sctree.tl.hdtree(adata, n_clusters=n_clusters, depth=depth, **QUICK)
    sizes = adata.obs["hdtree"].value_counts()
    assert len(sizes) == n_clusters
    assert sizes.min() > 0
    assert adata.obsm["hdtree_path"].shape[1] <= (depth or 32)


def test_confidence_is_low_at_the_borders_of_clusters(fitted):
    sc.pp.normalize_total(fitted)
    sc.pp.log1p(fitted)
    neighbors = kneighbors_graph(sc.pp.pca(fitted.X, n_comps=10), 10).indices.reshape(-1, 10)
    codes = fitted.obs["hdtree"].cat.codes.to_numpy()
    inside = (codes[neighbors] == codes[:, None]).mean(1) > 0.7
    assert fitted.obs["hdtree_confidence"].between(0, 1).all()
    assert roc_auc_score(inside, fitted.obs["hdtree_confidence"]) > 0.8


def test_keeps_falling_loss_curves(fitted):
    curve = fitted.uns["hdtree"]["losses"]["encoder"]["contrastive"]
    assert curve[-20:].mean() < curve[:5].mean() - 0.1


def test_the_codebook_can_be_trained_with_the_encoder():
    adata = blobs([100, 60, 40])
    sctree.tl.hdtree(adata, n_clusters=3, n_steps=120, options={"codebook_share": 0.25})
    assert set(adata.uns["hdtree"]["losses"]["codebook"]) == {
        "step",
        "contrastive",
        "anchor",
        "quantization",
        "routing",
    }
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        {"distance": "hyperbolic"},
        {"options": {"augmentation": "mix", "whiten": False}},
        {"options": {"contrast": "plain", "quantization": "leaves"}},
        {"preset": "paper", "depth": 4, "options": {"n_hidden": 64}},
        {"depth": 4, "options": {"codebook": "balanced", "quantization_weight": 0.25, "refit": False}},
    ],
)
def test_each_published_component_separates_groups(arguments):
    adata = blobs([100, 100])
    sctree.tl.hdtree(adata, n_clusters=2, n_steps=150, **arguments)
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) > 0.95


def test_trains_on_stored_neighbours():
    # The graph knows groups that the distances between cells hide behind a louder, irrelevant split.
    adata = blobs([150, 150], gap=6)
    adata.obsp["graph"] = kneighbors_graph(adata.obsm["X_pca"][:, :2], 15)
    adata.uns["mine"] = {"connectivities_key": "graph"}
    adata.obsm["X_pca"][::2, -1] += 40
    sctree.tl.hdtree(adata, n_clusters=2, neighbors_key="mine")
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) > 0.9


def test_a_sample_keeps_a_rare_type_and_all_cells_are_routed():
    adata = blobs([9000, 6000, 4980, 20], gap=16)
    sctree.tl.hdtree(adata, n_clusters=4, options={"max_cells": 1500}, n_steps=300)
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) > 0.999
    assert sorted(adata.obs["hdtree"].value_counts())[0] == 20


def test_two_fits_stand_side_by_side(fitted):
    before = fitted.copy()
    sctree.tl.hdtree(fitted, n_clusters=2, key_added="coarse", **QUICK)
    assert_same(before.uns["hdtree"], fitted.uns["hdtree"])
    assert len(sctree.get.tree(fitted, key="coarse")) == 3
    assert {"X_coarse", "coarse_path"} <= set(fitted.obsm)


def test_scanpy_goes_on_working(fitted):
    sc.pp.normalize_total(fitted)
    sc.pp.log1p(fitted)
    sc.tl.rank_genes_groups(fitted, "hdtree", method="t-test")
    assert fitted.uns["rank_genes_groups"]["names"].dtype.names == tuple(fitted.obs["hdtree"].cat.categories)


def test_model_encodes_as_in_the_fit():
    adata = blobs([50, 50])
    sctree.tl.hdtree(adata, **QUICK)
    np.testing.assert_array_equal(sctree.get.model(adata).encode(adata.obsm["X_pca"]), adata.obsm["X_hdtree"])


def test_refuses_more_clusters_than_distinct_cells():
    adata = blobs([2, 1])[np.arange(30) % 3].copy()
    adata.obs_names_make_unique()
    with refuses(adata, ValueError, "only 3 distinct clusters"):
        sctree.tl.hdtree(adata, n_clusters=5, **QUICK)
