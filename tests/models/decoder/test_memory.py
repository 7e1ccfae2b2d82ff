"""The decoder holds its training cells once or twice, and works on them in slices."""

import tracemalloc

import numpy as np
import pytest
from planted import QUICK

import sctree
from sctree._input import blocks
from sctree._input.genes import GeneSpace
from sctree._input.space import Query
from sctree._results import decoder
from sctree._train.device import seeded_generator
from sctree._train.runtime import SERIAL
from sctree.models.decoder.config import DecoderConfig
from sctree.models.decoder.model import Decoder
from sctree.models.tree.topology import Tree


@pytest.fixture(scope="module")
def cells():
    adata = sctree.datasets.simulate_tree(400, n_genes=200, n_batches=2, mean_counts=2)
    return sctree.tl.hdtree(adata, batch_key="batch", copy=True, **QUICK)


def weights(adata, **arguments):
    return sctree.tl.decoder(adata, n_steps=10, copy=True, **arguments).uns["hdtree"]["decoder"]["weights"]


@pytest.mark.parametrize("compress", [True, False])
def test_slices_do_not_change_the_fit(cells, monkeypatch, compress):
    monkeypatch.setattr(Decoder, "_calibrate", lambda *_: None)  # its random draws depend on the size of a block
    whole = weights(cells, options={"compress": compress})
    monkeypatch.setattr("sctree._stats._VALUES_PER_BLOCK", 20_000)
    for name, sliced in weights(cells, options={"compress": compress}).items():
        np.testing.assert_allclose(sliced, whole[name], atol=1e-3, err_msg=name)


def test_the_sample_shrinks_with_the_number_of_genes(cells, monkeypatch, caplog):
    monkeypatch.setattr(decoder, "_MAX_VALUES", 200 * 120)
    weights(cells)
    n_cells = int(caplog.text.partition(" cells.")[0].split()[-1])
    assert 100 <= n_cells <= 122  # and one of each batch


def test_reading_the_training_cells_takes_little_more_than_two_copies(monkeypatch):
    adata = sctree.datasets.simulate_tree(2500, n_genes=1500, mean_counts=0.1)
    expression = decoder.read_unscaled(Query(adata), SERIAL)
    genes = GeneSpace.fit(expression, np.arange(adata.n_vars))
    rows = np.arange(adata.n_obs)
    monkeypatch.setattr("sctree._stats._VALUES_PER_BLOCK", 100_000)
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 100_000)
    tracemalloc.start()
    try:
        data = decoder.read_cells(adata, expression, genes, rows, 0 * rows, 0 * rows)
        Decoder(DecoderConfig()).initialize(data, Tree([-1]), np.zeros((1, 2)), seeded_generator(0))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * data.values.nbytes
