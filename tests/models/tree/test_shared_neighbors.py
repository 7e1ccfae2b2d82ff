"""The staged codebook of the paper's preset."""

import numpy as np
from planted import blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import sctree
from sctree.models.tree.communities import mutual_graph
from sctree.models.tree.config import PRESETS
from sctree.models.tree.features import Sample
from sctree.models.tree.merging import relate


def neighbors_of(points, k=15):
    return NearestNeighbors(n_neighbors=k).fit(points).kneighbors(return_distance=False)


def clusters_of(points, group, n_clusters):
    centred = np.c_[points - points.mean(0), np.full(len(points), points.std())]
    tree, leaf = relate(group, Sample(centred, centred, neighbors_of(points)), PRESETS["paper"], evenly=True)
    return tree.cluster_of(tree.cut(n_clusters))[leaf[group]]


def test_the_graph_counts_the_mutual_neighbours_that_mutual_neighbours_share():
    neighbors = neighbors_of(np.random.default_rng(0).normal(size=(40, 3)), 6)
    mutual = [{j for j in neighbors[i] if i in neighbors[j]} for i in range(40)]
    expected = [[len(mutual[i] & mutual[j]) * (j in mutual[i]) for j in range(40)] for i in range(40)]
    np.testing.assert_array_equal(mutual_graph(neighbors).toarray(), expected)


def test_a_continuum_is_cut_into_parts_of_like_size():
    squares = np.random.default_rng(0).random((6, 1600, 2))
    sizes = np.array([np.bincount(clusters_of(points, (points * 8).astype(int) @ [8, 1], 4)) for points in squares])
    assert np.mean(sizes.min(1) / sizes.max(1)) > 1 / 3


def test_groups_without_links_are_joined_by_distance():
    group = np.repeat(np.arange(4), 30)
    points = np.random.default_rng(0).normal(size=(120, 2)) + np.array([0, 1000, 50, 1050])[group, None]
    assert adjusted_rand_score(group % 2, clusters_of(points, group, 2)) == 1


def test_the_preset_trains_in_two_stages_and_finds_types_of_unequal_size():
    adata = blobs([150, 100, 50])
    sctree.tl.hdtree(adata, preset="paper", n_clusters=3, n_steps=120, options={"n_hidden": 64})
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) > 0.95
    losses = adata.uns["hdtree"]["losses"]
    assert set(losses["encoder"]) == {"step", "contrastive", "quantization"}
    assert set(losses["codebook"]) == {"step", "contrastive", "quantization", "routing"}
