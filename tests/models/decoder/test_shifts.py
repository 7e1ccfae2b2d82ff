"""The decoder as an estimator with no AnnData, on trees whose fine splits its principal axes cannot see."""

import tracemalloc

import numpy as np
import pytest

from sctree._train.checkpoint import Checkpoint
from sctree._train.runtime import SERIAL
from sctree.models.decoder.cells import Cells, Positions
from sctree.models.decoder.config import DecoderConfig
from sctree.models.decoder.model import Decoder
from sctree.models.decoder.tables import mean_tables
from sctree.models.tree.topology import Tree

ON, HIGHER = 58, 59  # the genes that mark the rare type


def fit(counts, tree, leaf, n_steps):
    cells = Cells(np.log1p(counts).astype(np.float32), leaf, np.zeros(len(leaf), dtype=np.int64))
    model = Decoder(DecoderConfig(n_components=2, n_hidden=16, n_steps=n_steps))
    return model.fit(cells, tree, np.zeros((len(tree), 2)), rng=0, runtime=SERIAL, checkpoint=Checkpoint())


def draw(model, positions):
    return model.sample(positions, rng=0, counts=False, ancestral=False, accept=None)[0].toarray()


def at(node, n_cells=400):
    return Positions.at(np.full(n_cells, node), np.zeros(n_cells, dtype=int))


@pytest.fixture(scope="module")
def planted():
    """Three classes fill the two axes. Node 6 is a rare type in one of them, and its leaves have only 4 cells."""
    tree = Tree([-1, 0, 0, 1, 1, 2, 2, 6, 6, 7, 7, 8, 8])
    leaf = np.repeat([3, 4, 5, 9, 10, 11, 12], [300, 300, 300, 4, 4, 4, 4])
    rates = np.ones((len(leaf), 60))
    rates[leaf == 3, :15] = rates[leaf == 4, 15:30] = rates[leaf >= 5, 30:45] = 8
    rates[:, ON] = np.where(leaf >= 9, 3, 0.05)
    rates[:, HIGHER] = np.where(leaf >= 9, 25, 8)
    counts = np.random.default_rng(0).poisson(rates)
    return Decoder.from_dict(fit(counts, tree, leaf, 150).to_dict()), np.log1p(counts), leaf


def test_a_rare_type_keeps_its_markers_and_its_sibling_lacks_them(planted):
    model, real, leaf = planted
    for node, cells in ((9, leaf >= 9), (5, leaf == 5)):
        made = draw(model, at(node))
        assert (made[:, ON] > 0).mean() == pytest.approx((real[cells, ON] > 0).mean(), abs=0.15)
        assert made[:, HIGHER].mean() == pytest.approx(real[cells, HIGHER].mean(), abs=0.15)
        expected = model.expected(np.array([node]), np.array([0]), rng=0)[0]
        np.testing.assert_allclose(expected[[ON, HIGHER]], made.mean(0)[[ON, HIGHER]], atol=0.15)


def test_a_marker_rises_along_a_path(planted):
    model = planted[0]
    path = Positions.along(np.array([5, 6]), model.mean_scores(), np.zeros(600, dtype=int))
    assert (np.diff(draw(model, path)[:, HIGHER].reshape(3, -1).mean(1)) > 0.15).all()


def test_genes_that_mark_nothing_are_hardly_ever_shifted(planted):
    is_shifted = planted[0].shifts.toarray().reshape(-1, 60) != 0
    assert is_shifted[:, 45:ON].mean() < 0.05


def test_no_stored_mean_depends_on_a_cell_that_is_alone_in_its_leaf():
    tree = Tree([-1, 0, 0, 1, 1, 2, 2])
    leaf = np.repeat([3, 4, 5, 6], [1, 20, 3, 3])
    batch = np.array([0, 2, *[0, 1] * 12, 0])
    coords = np.random.default_rng(0).normal(size=(len(leaf), 3))
    before = mean_tables(coords, batch, tree, leaf)
    coords[0] += 100
    after = mean_tables(coords, batch, tree, leaf)
    for name in ("node_means", "batch_means"):
        np.testing.assert_array_equal(after[name], before[name])
    np.testing.assert_array_equal(after["node_means"][[3, 5, 6]], after["node_means"][[1, 2, 2]])
    assert not after["batch_means"][2].any()


def test_node_and_batch_means_are_those_that_were_planted():
    leaf = np.repeat([1, 2], 40)
    batch = np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
    coords = (3.0 * (leaf == 2) + 2.0 * batch)[:, None]
    tables = mean_tables(coords, batch, Tree([-1, 0, 0]), leaf)
    np.testing.assert_allclose(np.diff(tables["node_means"][1:, 0]), 3, atol=1e-3)
    np.testing.assert_allclose(np.diff(tables["batch_means"][:, 0]), 2, atol=1e-3)


def test_a_tree_of_many_thousand_nodes_needs_no_square_matrix(planted):
    tree = Tree.balanced(13)
    random = np.random.default_rng(0)
    leaf = random.choice(tree.leaves, 500)
    tracemalloc.start()
    made = draw(fit(random.poisson(2, (500, 10)), tree, leaf, 3), at(tree.leaves[-1], 5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(made).all()
    assert peak < len(tree) ** 2 / 4
