"""The geometry of the ball, in numpy and in torch, against geoopt."""

import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sctree.models.poincare import geometry
from sctree.models.poincare import layers as hyperbolic
from sctree.models.poincare.losses import distance
from sctree.models.poincare.model import orthogonalize

BALL = sys.modules["geoopt"].PoincareBall(c=torch.tensor(1.0, dtype=torch.float64))
quickly = settings(max_examples=30, deadline=None, derandomize=True, database=None)
vectors = st.integers(1, 4).flatmap(lambda n_axes: arrays(float, (5, n_axes), elements=st.floats(-1.4, 1.4)))
clouds = vectors.map(geometry.exp_origin)


def cloud(n_points, n_axes=2, spread=0.8):
    return geometry.exp_origin(np.random.default_rng(0).normal(size=(n_points, n_axes)) * spread)


def test_distance_from_the_origin_to_one_half_is_log_three():
    assert geometry.distance(np.zeros(2), np.array([0.5, 0])) == pytest.approx(np.log(3))


@quickly
@given(clouds)
def test_all_distances_agree_with_geoopt(points):
    tensor = torch.tensor(points)
    expected = BALL.dist(tensor[:, None], tensor)
    for found in (
        geometry.distance(points[:, None], points),
        geometry.pairwise_distances(points, points),
        distance(tensor, tensor),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@quickly
@given(vectors)
def test_exp_agrees_with_geoopt_and_log_inverts_it(vectors):
    points = geometry.exp_origin(vectors)
    np.testing.assert_allclose(points, BALL.expmap0(torch.tensor(vectors)), atol=1e-9)
    np.testing.assert_allclose(points, hyperbolic.exp_origin(torch.tensor(vectors)), atol=1e-9)
    np.testing.assert_allclose(geometry.log_origin(points), vectors, atol=1e-9)


@quickly
@given(clouds)
def test_recentring_keeps_distances_and_can_be_undone(points):
    moved = geometry.recenter(points, points[0])
    np.testing.assert_array_equal(moved[0], 0)
    np.testing.assert_allclose(moved, BALL.mobius_add(torch.tensor(-points[0]), torch.tensor(points)), atol=1e-9)
    np.testing.assert_allclose(*(geometry.pairwise_distances(x, x) for x in (moved, points)), atol=1e-8)
    np.testing.assert_allclose(geometry.recenter(moved, -points[0]), points, atol=1e-9)


@quickly
@given(clouds)
def test_geodesics_are_shortest_and_evenly_spaced(points):
    path = geometry.geodesic(points[0], points[1], 5)
    np.testing.assert_allclose(path[[0, -1]], points[:2], atol=1e-9)
    np.testing.assert_allclose(geometry.distance(path[:-1], path[1:]), geometry.distance(*points[:2]) / 4, atol=1e-8)


def test_far_points_stay_inside_the_ball_in_float32():
    far = cloud(200, spread=50)
    assert geometry.is_inside(geometry.recenter(far, far[0]).astype(np.float32))


@pytest.mark.parametrize("n_axes", [1, 2, 8])
def test_medoid_and_neighbours_are_those_of_a_full_search(n_axes):
    points = cloud(400, n_axes)
    points[1:4] = points[0]
    all_pairs = geometry.pairwise_distances(points, points)
    assert geometry.distance(points, geometry.medoid(points)).sum() == pytest.approx(all_pairs.sum(1).min())
    distances, neighbors = geometry.nearest_neighbors(points, 6)
    np.fill_diagonal(all_pairs, np.inf)
    np.testing.assert_allclose(distances, np.sort(all_pairs)[:, :6])
    np.testing.assert_allclose(distances, np.take_along_axis(all_pairs, neighbors, 1))


def test_the_distance_has_geoopts_gradient():
    a, b = (torch.tensor(part, requires_grad=True) for part in np.split(cloud(12, 3), [5]))
    weights = torch.arange(35.0).reshape(5, 7)
    found = torch.autograd.grad((weights * distance(a, b)).sum(), (a, b))
    torch.testing.assert_close(found, torch.autograd.grad((weights * BALL.dist(a[:, None], b)).sum(), (a, b)))


def test_mobius_block_is_geoopts_matvec_and_addition():
    block = hyperbolic.MobiusBlock([4, 3, 2], torch.Generator().manual_seed(0)).double()
    inputs = torch.tensor(cloud(20, 4))
    first, second = block.layers
    hidden = BALL.mobius_add(BALL.mobius_matvec(first.weight, BALL.expmap0(inputs)), BALL.expmap0(first.bias))
    hidden = BALL.mobius_fn_apply(torch.relu, hidden)
    expected = BALL.mobius_add(BALL.mobius_matvec(second.weight, hidden), BALL.expmap0(second.bias))
    torch.testing.assert_close(block(inputs), expected)


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_muon_keeps_singular_vectors_and_evens_out_their_values(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalize(torch.tensor(matrix)).numpy() @ right.T
    np.testing.assert_allclose(core, np.diag(np.diag(core)), atol=1e-9)
    np.testing.assert_allclose(np.diag(core), 1, atol=0.35)
