import anndata as ad
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

import sctree
from sctree.models.poincare import geometry
from sctree.models.poincare.graphs import connected_graph, path_lengths

POINTS = np.random.default_rng(0).normal(size=(60, 5))


def scores(points, embedding, **arguments):
    return sctree.metrics.embedding_scores(points, embedding, **{"hyperbolic": False, "n_neighbors": None} | arguments)


def test_a_scaled_copy_is_perfect():
    found = scores(POINTS, 3 * POINTS)
    for name in ("Q_local", "Q_global", "Q_local_adjusted", "Q_global_adjusted", "MAP", "local", "global"):
        assert found[name] == pytest.approx(1)
    assert found["D_wc"] == pytest.approx(0)


def test_scores_follow_their_definitions():
    n, embedding = len(POINTS), POINTS[:, :2]
    before, after = cdist(POINTS, POINTS), cdist(embedding, embedding)
    true, placed = before.argsort(1)[:, 1:], after.argsort(1)[:, 1:]
    q = np.array([np.mean([len({*true[i, :k]} & {*placed[i, :k]}) / k for i in range(n)]) for k in range(1, n)])
    k_max = np.argmax(q - np.arange(1, n) / (n - 1)) + 1
    precisions = [average_precision_score(np.isin(placed[i], true[i, :7]), -np.arange(n - 1)) for i in range(n)]
    expected = {
        "K_max": k_max,
        "Q_local": q[:k_max].mean(),
        "Q_global": q[k_max - 1 :].mean(),
        "MAP": np.mean(precisions),
    }
    found = scores(POINTS, embedding, map_neighbors=7)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_distortion_of_a_worked_example():
    # The first gap doubles and the whole length stays, so its squared ratio is 4.
    assert scores([[0], [1], [5], [10]], [[0], [2], [5], [10]])["D_wc"] == pytest.approx(3)


@pytest.mark.parametrize("spread", [1, 0])
def test_a_random_or_collapsed_embedding_scores_the_chance_levels(spread):
    found = scores(np.arange(400.0)[:, None], spread * np.random.default_rng(1).normal(size=(400, 2)))
    for name in ("Q_local", "Q_global", "MAP"):
        assert found[name] == pytest.approx(found[f"{name}_chance"], abs=0.015)
    assert abs(found["local"]) < 0.01
    assert abs(found["global"]) < 0.05


def test_a_line_along_a_geodesic_is_perfect_only_by_hyperbolic_distance():
    disk = geometry.exp_origin(POINTS[:, :1] * [1, 0])
    assert scores(POINTS[:, :1], disk, hyperbolic=True)["D_wc"] < 1e-6
    assert scores(POINTS[:, :1], disk)["D_wc"] > 1


def test_true_distances_follow_a_spiral_through_the_cells_that_are_not_scored():
    turn = np.linspace(6, 24, 600)
    spiral = np.c_[turn * np.cos(turn), turn * np.sin(turn)]
    unrolled = scores(spiral, turn[:, None] ** 2, n_neighbors=5, max_cells=40)
    assert unrolled["n_cells"] == 40
    assert unrolled["global"] > 0.999
    assert scores(spiral, spiral, n_neighbors=5, max_cells=40)["global"] < 0.7


def test_parts_of_a_graph_are_joined_at_their_closest_cells_and_repeated_edges_count_once():
    line = np.array([[0.0], [1], [10], [10], [30], [32]])
    graph = connected_graph(line, np.repeat([[1], [0], [3], [2], [5], [4]], 2, axis=1))
    np.testing.assert_allclose(path_lengths(graph, np.array([0]), 6), line)


def test_duplicate_cells_and_sparse_points_are_scored():
    doubled = np.repeat(POINTS, 2, axis=0)
    found = scores(sparse.csr_matrix(doubled), doubled[:, :2], n_neighbors=10)
    assert found == scores(doubled, doubled[:, :2], n_neighbors=10)
    assert np.isfinite(list(found.values())).all()
    assert found["D_wc"] < 10


@pytest.mark.parametrize(
    ("points", "embedding", "arguments", "error", "match"),
    [
        (POINTS, POINTS[:9], {}, ValueError, "60 cells, but `embedding` has 9"),
        (POINTS[:3], POINTS[:3], {}, ValueError, "at least 4 cells"),
        (POINTS, POINTS, {"hyperbolic": True}, ValueError, "outside the unit ball"),
        (POINTS, POINTS * np.nan, {}, ValueError, "NaN or inf in row 0"),
        (0 * POINTS, POINTS, {}, ValueError, "identical"),
        (POINTS, POINTS, {"map_neighbors": 60}, ValueError, "at most 59"),
        (POINTS, POINTS, {"max_cells": 10**6}, ValueError, "at most 10000"),
        (ad.AnnData(POINTS), POINTS, {}, TypeError, "not an AnnData"),
    ],
)
def test_refusals(points, embedding, arguments, error, match):
    with pytest.raises(error, match=match):
        scores(points, embedding, **arguments)
