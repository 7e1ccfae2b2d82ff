"""Passes over data on disk, and the row blocks behind them."""

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scanpy as sc
from planted import DEEP, QUICK, blobs, nested_types
from scipy import sparse

import sctree
from sctree._input import alignment, blocks, cache, conversion, expression, genes, projection, survey
from sctree._input.expression import detect_scale, gene_matrix
from sctree._input.genes import choose_genes
from sctree._input.normalization import Normalization
from sctree._input.tensors.rows import Rows


@pytest.fixture
def passes(monkeypatch):
    """Lists each reading of a backed matrix."""
    started, reader = [], blocks._file_reader
    monkeypatch.setattr(blocks, "_file_reader", lambda source: started.append(source) or reader(source))
    return started


def backed(adata, path, mode="r"):
    adata.write_h5ad(path)
    return ad.read_h5ad(path, backed=mode)


def test_a_deep_fit_takes_one_pass_a_round(tmp_path, monkeypatch, passes):
    monkeypatch.setattr("sctree.models.tree.deepening.CELLS_PER_REFIT", 150)
    for module in (alignment, conversion, expression, genes, projection, survey):
        for name in vars(module).keys() & {"CELLS_FOR_CHECK", "CELLS_FOR_MEANS", "CELLS_FOR_VARIANCE", "CELLS_FOR_PCA"}:
            monkeypatch.setattr(module, name, 300)  # or the check would keep all of so small a file
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 10_000)
    adata = backed(nested_types(), tmp_path / "cells.h5ad")
    options = {"options": {**DEEP, "max_cells": 400}}
    sctree.tl.hdtree(adata, **options)
    entry = adata.uns["hdtree"]
    large = [int(node) for node in entry["refits"]["node"] if entry["nodes"]["size"][int(node)] > 150]
    n_rounds = (np.isin(adata.obsm["hdtree_path"], large).sum(1) + (0 in large)).max()
    assert n_rounds >= 1
    # The check, the input, the root's sample, the root's components, the first refits' samples and the final routing.
    assert len(passes) == 6 + n_rounds
    in_memory = sctree.tl.hdtree(nested_types(), **options, copy=True)
    for field in ("hdtree_path", "hdtree_turns"):
        np.testing.assert_array_equal(adata.obsm[field], in_memory.obsm[field])


def test_the_map_and_the_lineage_take_the_stored_input_for_the_same_result(monkeypatch):
    adata = sctree.datasets.simulate_tree(300, n_genes=200, mean_counts=3)
    sctree.tl.hdtree(adata, **QUICK)
    stored, padded, changed, deleted = (adata.copy() for _ in range(4))
    changed.obsm["hdtree_input"] = changed.obsm["hdtree_input"][::-1].copy()
    padded.obsm["hdtree_input"][-5:] = np.nan  # as by `anndata.concat` with cells that lack it
    del deleted.obsm["hdtree_input"]
    for cells in (deleted, padded, changed, stored):
        if cells is stored:
            monkeypatch.delattr(projection.Projection, "of_all")
        sctree.tl.poincare(cells, n_steps=5)
        sctree.tl.lineage(cells, "B0", groupby="branch")
        np.testing.assert_array_equal(cells.obsm["X_poincare"], deleted.obsm["X_poincare"])
        np.testing.assert_array_equal(cells.obs["lineage_pseudotime"], deleted.obs["lineage_pseudotime"])


def test_an_array_of_the_users_own_is_not_replaced_by_the_trees_input(counts):
    reference = sctree.tl.hdtree(counts, **QUICK, copy=True)
    counts.obsm["hdtree_input"] = np.ones((counts.n_obs, 2))
    for cells in (sctree.tl.hdtree(counts, **QUICK, copy=True), sctree.tl.ingest(counts, reference, copy=True)):
        sctree.tl.poincare(cells, n_steps=2)
        np.testing.assert_array_equal(cells.obsm["hdtree_input"], np.ones((counts.n_obs, 2)))


def test_a_file_that_is_open_for_writing_is_checked_again(counts, tmp_path):
    adata = backed(counts, tmp_path / "cells.h5ad", "r+")
    sctree.tl.hdtree(adata, **QUICK)
    adata.file["X"]["data"][0] = np.nan
    with pytest.raises(ValueError, match="NaN for cell 'cell0'"):
        sctree.tl.hdtree(adata, **QUICK)


def test_tools_read_float32_components_in_place_and_leave_them_unchanged():
    adata = blobs([60, 40], gap=4)
    expected = adata.obsm["X_pca"].copy()
    sctree.tl.hdtree(adata, **QUICK)
    sctree.tl.poincare(adata, n_steps=2)
    sctree.tl.lineage(adata, adata.obs_names[0])
    sctree.tl.annotate(adata, "group", options={"n_steps": 2})
    np.testing.assert_array_equal(adata.obsm["X_pca"], expected)


def test_the_blocks_of_a_large_chunk_are_made_one_at_a_time(monkeypatch):
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 10 * 12)
    made = []
    lazy = da.ones((300, 12), chunks=-1)
    next(blocks.row_blocks(blocks.Derived(lazy, lambda block: made.append(len(block)) or block, lazy.shape)))
    assert made == [10]


@pytest.mark.parametrize("rows", [None, [3, 4, 5, 290], [0, 299], range(1, 300, 2)])
@pytest.mark.parametrize("storage", ["csc", "backed", "backed dense", "chunks of rows", "chunks of columns", "held"])
def test_every_storage_gives_the_same_rows(tmp_path, monkeypatch, storage, rows):
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 7 * 12 if "chunks" in storage else 300 * 12)
    monkeypatch.setattr(cache, "_BYTES_IN_MEMORY", 100)
    values = np.random.default_rng(0).poisson(0.2, (300, 12)).astype(np.float32)
    wanted = np.arange(300) if rows is None else np.array(rows)
    matrix = {
        "csc": lambda: sparse.csc_matrix(values),
        "backed": lambda: backed(ad.AnnData(sparse.csr_matrix(values)), tmp_path / "a.h5ad"),
        "backed dense": lambda: backed(ad.AnnData(values), tmp_path / "a.h5ad"),
        "chunks of rows": lambda: da.from_array(values, chunks=((5, 3, 200, 92), 12)),
        "chunks of columns": lambda: da.from_array(values, chunks=(300, 5)),
        "held": lambda: blocks.with_cached_rows(sparse.csc_matrix(values), np.union1d(wanted, [7, 8, 100])),
    }[storage]()
    source = matrix.X if isinstance(matrix, ad.AnnData) else matrix
    found = list(blocks.map_blocks(lambda *own: own, source, None if rows is None else wanted, -wanted, label=""))
    numbers, parts, per_row = zip(*(own for _, own in found), strict=True)
    np.testing.assert_array_equal(np.concatenate(numbers), wanted)
    np.testing.assert_array_equal(np.concatenate(per_row), -wanted)
    np.testing.assert_array_equal(np.concatenate([blocks.dense(part) for part in parts]), values[wanted])


@pytest.mark.parametrize("columns", [[9, 2, 4], [1, 1, 3], range(12)])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_rows_are_normalised_on_the_device_as_scanpy_does(form, columns):
    counts = np.random.default_rng(0).poisson(1, (40, 12)).astype(np.float32)
    adata = ad.AnnData(counts.copy())
    sc.pp.normalize_total(adata, target_sum=50)
    sc.pp.log1p(adata, base=2)
    block = form(np.log1p(3 * counts))
    rows = Rows.load(block, Normalization(50, np.e, 2), np.array(columns))
    expected = adata.X[:, columns]
    np.testing.assert_allclose(rows.dense(), expected, rtol=1e-5)
    np.testing.assert_array_equal(blocks.dense(block), np.log1p(3 * counts))


def test_variable_genes_are_scanpys():
    adata = sctree.datasets.simulate_tree(150, n_genes=3000, mean_counts=1)
    chosen = adata.var_names[choose_genes(detect_scale(gene_matrix(adata)))]
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.filter_genes(adata, min_cells=3)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    assert list(chosen) == list(adata.var_names)
