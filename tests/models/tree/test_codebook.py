"""HDTree's losses and routing against slow, literal versions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sctree._train.runtime import SERIAL
from sctree.models.tree.codebook import Codebook
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.contrastive import info_nce, soft_logits, squared_hyperbolic_distances
from sctree.models.tree.features import Sample
from sctree.models.tree.merging import relate
from sctree.models.tree.routing import route, separating_codes
from sctree.models.tree.topology import Tree

quick = settings(max_examples=25, deadline=None, derandomize=True)


def random_points(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def random_tree(n_leaves, rng):
    parent, leaves = [-1], [0]
    while len(leaves) < n_leaves:
        parent += [leaves.pop(rng.integers(len(leaves)))] * 2
        leaves += [len(parent) - 2, len(parent) - 1]
    return Tree(parent)


def test_soft_contrastive_loss_is_cross_entropy_of_the_t_kernel():
    a, b = random_points(6, 3), random_points(6, 3, seed=1)
    logits = torch.distributions.StudentT(0.3).log_prob(torch.cdist(a, b))
    expected = sum(torch.nn.functional.cross_entropy(side, torch.arange(6)) for side in (logits, logits.T)) / 2
    torch.testing.assert_close(info_nce(soft_logits(a, b, distance="euclidean", degrees_of_freedom=0.3)), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_hyperbolic_distance_is_geoopts():
    import geoopt

    a, b, ball = random_points(6, 3).double(), random_points(5, 3, seed=1).double(), geoopt.PoincareBall().double()
    expected = ball.dist(ball.expmap0(a / 2)[:, None], ball.expmap0(b / 2))
    torch.testing.assert_close(squared_hyperbolic_distances(a, b).sqrt(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("distance", ["euclidean", "hyperbolic"])
def test_duplicates_and_extreme_points_have_finite_gradients(distance):
    points = torch.tensor([[0.0, 0], [0, 0], [1, 1], [1, 1], [1e4, 0]], requires_grad=True)
    info_nce(soft_logits(points, points, distance=distance, degrees_of_freedom=0.1)).backward()
    assert points.grad.isfinite().all()


@quick
@given(st.integers(2, 12), st.integers(0, 1000))
def test_quantization_loss_has_the_gradients_of_its_definition(n_leaves, seed):
    tree = random_tree(n_leaves, np.random.default_rng(seed))
    codebook = Codebook(tree, random_points(len(tree), 3, seed=seed).numpy())
    latent, codes = random_points(20, 3, seed=seed + 1).requires_grad_(), codebook.codes
    on_path = torch.tensor(
        tree.is_under(
            route(tree, codes.detach().numpy(), latent.detach().numpy(), SERIAL)[:, None], np.arange(len(tree))
        )
    )
    assert torch.equal(codebook.visited(latent).bool(), on_path)

    def pull(cell, code):
        return (cell.detach() - code).square().sum(-1) + 0.25 * (cell - code.detach()).square().sum(-1)

    expected = 0
    for node in range(1, len(tree)):
        cells, candidates = latent[on_path[:, node]], latent[on_path[:, tree.parent[node]]]
        expected += pull(cells, codes[node]).sum()
        if len(candidates):
            expected += 2 * max(len(cells), 1) * pull(candidates, codes[node]).min()
    ours = torch.autograd.grad(codebook.quantization_loss(latent), (latent, codes))
    torch.testing.assert_close(ours, torch.autograd.grad(expected / 20, (latent, codes)), atol=1e-4, rtol=1e-4)


@quick
@given(st.integers(2, 40), st.integers(0, 1000))
def test_every_cut_partitions_the_leaves(n_leaves, seed):
    tree = random_tree(n_leaves, np.random.default_rng(seed))
    for k in range(1, n_leaves + 1):
        assert len(tree.cut(k)) == k
        assert (tree.is_under(tree.leaves[:, None], tree.cut(k)).sum(1) == 1).all()


@quick
@given(st.integers(1, 4), st.integers(0, 1000))
def test_merging_fits_the_clusters_within_the_depth(depth, seed):
    rng = np.random.default_rng(seed)
    points = np.exp(3 * rng.normal(size=(20, 1)))
    tree, leaf = relate(
        np.arange(20), Sample(points, points, rng.integers(20, size=(20, 3))), HDTreeConfig(depth=depth)
    )
    assert tree.depth[tree.cut(min(20, 2**depth))].max() <= depth
    assert sorted(leaf) == list(tree.leaves)


def test_codes_separate_a_small_group_that_means_would_lose():
    tree, leaf = Tree([-1, 0, 0, 1, 1]), np.repeat([3, 4, 2], [200, 10, 200])
    centres = {3: [0, 0], 4: [8, 8], 2: [10, 0]}
    latent = np.array([centres[node] for node in leaf]) + np.random.default_rng(0).normal(0, 0.5, (len(leaf), 2))
    assert (route(tree, tree.means(leaf, latent), latent, SERIAL)[leaf == 4] == 2).all()
    assert np.array_equal(route(tree, separating_codes(tree, latent, leaf, SERIAL), latent, SERIAL), leaf)
