import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors

from sctree._train.kmeans import kmeans
from sctree._train.neighbors import nearest_neighbors


@pytest.mark.parametrize(("n_points", "k"), [(6, 5), (50, 1), (301, 7), (2503, 20)])
@pytest.mark.parametrize("n_queries", [None, 40])
def test_neighbors_are_scikit_learns_even_far_from_the_origin(n_points, k, n_queries):
    random = np.random.default_rng(0)
    points = 1000 + random.standard_normal((n_points, 8), np.float32)
    queries = None if n_queries is None else 1000 + random.standard_normal((n_queries, 8), np.float32)
    distances, rows = NearestNeighbors(n_neighbors=k, algorithm="ball_tree").fit(points).kneighbors(queries)
    found = nearest_neighbors(torch.tensor(points), k, None if queries is None else torch.tensor(queries))
    np.testing.assert_allclose(found[0], distances, atol=1e-3)
    assert np.mean(found[1].numpy() == rows) > 0.999  # rounding may swap a tie


def test_kmeans_is_as_tight_as_scikit_learns():
    points = make_blobs([300] * 5 + [8] * 20, n_features=10, random_state=0)[0].astype(np.float32) + 1000
    ours = []
    for seed in range(5):
        centres, group = kmeans(torch.tensor(points), 25, seed)
        ours.append(np.square(points - centres[group].numpy()).sum())
    theirs = [KMeans(25, n_init=1, random_state=seed).fit(points).inertia_ for seed in range(5)]
    assert np.mean(ours) < 1.1 * np.mean(theirs)


def test_kmeans_leaves_no_centre_empty():
    centres, group = kmeans(torch.eye(3).repeat(4, 1), 7, seed=0)
    torch.testing.assert_close(centres[group], torch.eye(3).repeat(4, 1))
    assert len(centres) == 3


@pytest.mark.parametrize("step", [None, 7])
def test_the_search_among_candidates_finds_the_neighbors_of_common_and_rare_types(step):
    sizes = [600] * 6 + [12] * 10
    points, kind = make_blobs(sizes, n_features=20, center_box=(-3, 3), random_state=0)
    points = torch.tensor(points, dtype=torch.float32)
    queries = None if step is None else points[::step]
    exact = nearest_neighbors(points, 10, queries)[1]
    found = nearest_neighbors(points, 10, queries, n_candidates=800)[1]
    recall = (exact[:, :, None] == found[:, None]).any(2).float().mean(1).numpy()
    assert recall.mean() > 0.99
    assert recall[kind[::step] >= 6].mean() > 0.95
