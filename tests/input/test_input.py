"""What users bring, and what they get. The tree stands for all tools, which share this code."""

import logging

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from comparing import assert_same, refuses
from planted import QUICK, blobs
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, f1_score

import sctree
from sctree._input import blocks
from sctree._input.options import InputOptions
from sctree._input.space import read_input
from sctree._input.tensors.rows import Rows
from sctree._train.runtime import SERIAL


def fit(adata, **arguments):
    return sctree.tl.hdtree(adata, copy=True, **{**QUICK, **arguments})


def assert_same_fit(a, b):
    np.testing.assert_allclose(a.obsm["X_hdtree"], b.obsm["X_hdtree"], atol=1e-4)
    np.testing.assert_array_equal(a.obs["hdtree"], b.obs["hdtree"])


def logged(counts):
    adata = counts.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata


def two_types(n_genes):
    rng = np.random.default_rng(0)
    group = np.arange(200) % 2
    counts = rng.poisson(np.where(np.arange(n_genes) % 3 == group[:, None], 12, 2)).astype(np.float32)
    return ad.AnnData(counts, obs=pd.DataFrame({"group": group}, index=map(str, range(200))))


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array, sparse.csc_array])
def test_every_matrix_form_gives_one_result_and_stays_unchanged(counts, form, dtype):
    counts = counts[:120].copy()
    expected, values = fit(counts), counts.X.toarray().astype(dtype)
    counts.X = None
    counts.X = form(values)
    sctree.tl.hdtree(counts, **QUICK)
    assert_same_fit(counts, expected)
    assert counts.X.dtype == dtype
    assert_same(counts.X, form(values))


@pytest.mark.parametrize("mean_counts", [0.1, 5], ids=["sparse products", "dense products"])
def test_the_components_hold_the_variance_of_an_exact_pca(mean_counts):
    adata = logged(sctree.datasets.simulate_tree(400, n_genes=600, mean_counts=mean_counts))
    source = dict.fromkeys(("use_rep", "layer", "mask_var", "input_scale"))
    points = read_input(adata, InputOptions(), None, 0, SERIAL, **source).points
    exact = PCA(50, svd_solver="full").fit(adata.X.toarray())
    np.testing.assert_allclose(points.var(0, ddof=1), exact.explained_variance_, rtol=0.02)


def test_sparse_input_is_never_made_dense_whole(counts, monkeypatch):
    shapes = []
    for form, name in ((sparse.csr_array, "toarray"), (sparse.csr_matrix, "toarray"), (Rows, "dense")):
        original = getattr(form, name)
        monkeypatch.setattr(form, name, lambda self, call=original: shapes.append(self.shape) or call(self))
    monkeypatch.setattr("sctree._input.tensors.pca._VALUES_PER_BLOCK", 100 * counts.n_vars)
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 100 * counts.n_vars)
    monkeypatch.setattr("sctree.models.tree.deepening.CELLS_PER_REFIT", 100)
    sctree.tl.hdtree(counts, options={"max_cells": 100}, **QUICK)
    assert max(rows for rows, _ in shapes) == 100


@pytest.mark.parametrize("kind", ["counts", "log", "scaled", "qPCR"])
@pytest.mark.parametrize("n_genes", [24, 90])
def test_each_scale_gives_a_sensible_fit(kind, n_genes):
    adata = two_types(n_genes)
    if kind != "counts":
        adata = logged(adata)
    if kind == "scaled":
        sc.pp.scale(adata)
    if kind == "qPCR":
        adata.X = 4 * adata.X - 9
    adata = fit(adata, n_clusters=2, n_steps=60)
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) == 1
    assert {"qPCR": "scaled"}.get(kind, kind) in adata.uns["hdtree"]["input"]["description"]


def test_detected_scale_can_be_overridden(counts):
    assert "log values" in fit(counts, input_scale="log").uns["hdtree"]["input"]["description"]


def test_own_projection_is_scanpys_pca(counts):
    none = dict.fromkeys(["use_rep", "layer", "mask_var", "batch_key", "input_scale"])
    expected = sc.pp.pca(logged(counts).X.toarray(), n_comps=5, svd_solver="arpack")
    points = read_input(counts, InputOptions(), **none, seed=0, runtime=SERIAL).points
    np.testing.assert_allclose(np.abs(points[:, :5]), np.abs(expected), atol=2e-3)


def test_choice_of_input_follows_scanpy_and_is_logged(counts, caplog):
    adata = logged(counts)
    adata.layers["counts"], adata.var["half"] = counts.X, np.arange(150) < 75
    sc.pp.pca(adata, n_comps=12)
    with caplog.at_level(logging.INFO, "sctree"):
        fit(adata)
        fit(adata, layer="counts")
        fit(adata, mask_var="half")
    for choice in ("Using obsm['X_pca']", "150 genes of layers['counts'] (counts", "75 genes of X (log"):
        assert choice in caplog.text
    with refuses(adata, ValueError, "cannot be combined with `use_rep`"):
        sctree.tl.hdtree(adata, use_rep="X_pca", layer="counts")


@pytest.mark.parametrize("n_rare_types", [0, 3])
def test_types_too_rare_for_the_components_get_an_axis_each(n_rare_types):
    rng = np.random.default_rng(0)
    programs = rng.gamma(2, size=(21_000, 60)).repeat(3, axis=1)  # they fill the 50 components
    rates = np.c_[3 * programs, np.full((len(programs), 60), 0.02)]
    kind = np.minimum(rng.permutation(len(rates)) // 20, n_rare_types)
    for number in range(n_rare_types):
        rates[kind == number, 180 + 20 * number : 200 + 20 * number] = 4
    values = rng.poisson(rates)
    adata = ad.AnnData(values.astype(np.float32))
    sctree.tl.hdtree(adata, n_steps=100 if n_rare_types else 2, options={"max_cells": 1500})
    assert adata.uns["hdtree"]["input"]["n_features"] == 50 + n_rare_types
    path = adata.obsm["hdtree_path"]
    for number in range(n_rare_types):
        in_nodes = ((path == node).any(1) for node in np.unique(path[kind == number]))
        assert max(f1_score(kind == number, inside) for inside in in_nodes) > 0.8


def test_variable_genes_are_chosen_privately():
    adata = fit(sctree.datasets.simulate_tree(100, n_genes=2300))
    assert "2000 genes" in adata.uns["hdtree"]["input"]["description"]
    assert list(adata.var) == ["branch", "effect"]


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_nan_and_inf_name_the_cell_and_gene(counts, form, value, name):
    values = counts.X.toarray()
    values[7, 3] = value
    counts.X = form(values)
    with refuses(counts, ValueError, f"{name} for cell 'cell7', gene 'gene3'.*Remove"):
        sctree.tl.hdtree(counts)


def test_nan_in_a_representation_names_the_cell():
    adata = blobs([30])
    adata.obsm["X_pca"][4, 2] = np.nan
    with refuses(adata, ValueError, "NaN for cell 'cell4', column 2"):
        sctree.tl.hdtree(adata)


def test_a_cell_without_counts_is_named(counts):
    counts.X = sparse.csr_matrix(counts.X.multiply(np.arange(600)[:, None] != 5))
    with refuses(counts, ValueError, "'cell5' has no counts.*filter_cells"):
        sctree.tl.hdtree(counts)


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_constant_genes_duplicate_names_and_odd_labels_work(reopen):
    adata = two_types(30)
    adata.X[:, :2] = [0, 5]
    adata.obs_names, adata.var_names = ["cell"] * 200, ["gene"] * 2 + [f"g{i}" for i in range(28)]
    adata.obs["site"] = pd.Categorical(["a/b", 'it\'s "é"', "Ünï", "a/b"] * 50, ["unused", "a/b", 'it\'s "é"', "Ünï"])
    adata = reopen(fit(adata, n_clusters=2, n_steps=60, batch_key="site"))
    assert sctree.get.tree(adata).nodes[0]["n_cells"] == 200
    query = ad.AnnData(adata.X[:, ::-1], var=adata.var[::-1], obs=adata.obs[["site"]])
    sctree.tl.ingest(query, adata)
    assert list(query.obs["hdtree"]) == list(adata.obs["hdtree"])


@pytest.mark.parametrize("n_cells", [10, 30, 129])
def test_few_cells_work(counts, n_cells):
    adata = fit(counts[:n_cells], options={"batch_size": 128})
    assert np.isfinite(adata.obsm["X_hdtree"]).all()
    assert adata.obs["hdtree"].notna().sum() == n_cells


def test_too_few_cells_meet_a_stated_minimum(counts):
    with pytest.raises(ValueError, match="at least 10 cells; adata has 9"):
        fit(counts[:9])


@pytest.mark.parametrize(("slot", "key"), [("obs", "hdtree"), ("obsm", "X_hdtree"), ("uns", "hdtree")])
def test_a_users_own_key_is_not_overwritten(counts, slot, key):
    getattr(counts, slot)[key] = np.zeros(600)
    with refuses(counts, ValueError, "key_added"):
        sctree.tl.hdtree(counts)


def test_a_view_needs_copy(counts):
    view = counts[:100]
    with pytest.raises(ValueError, match="is a view"):
        sctree.tl.hdtree(view)
    assert fit(view).obs["hdtree"].notna().sum() == 100
    assert view.is_view


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("storage", ["backed", "dask", "lazy"])
def test_data_on_disk_are_read_in_blocks(counts, tmp_path, monkeypatch, storage, dense):
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 250 * counts.n_vars)
    counts.X = counts.X.toarray() if dense else counts.X
    if storage == "backed":
        counts.write_h5ad(tmp_path / "a.h5ad")
        adata = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    else:
        counts.write_zarr(tmp_path / "a.zarr")
        adata = ad.experimental.read_lazy(tmp_path / "a.zarr", load_annotation_index=True)
        if storage == "dask":
            adata = ad.AnnData(adata.X, obs=counts.obs, var=counts.var)
    heights, original = [], blocks._as_block
    monkeypatch.setattr(blocks, "_as_block", lambda rows, **k: heights.append(rows.shape[0]) or original(rows, **k))
    sctree.tl.hdtree(adata, **QUICK)
    assert max(heights) == 250
    assert_same_fit(adata, fit(counts))
    assert sctree.get.tree(adata).nodes[0]["n_cells"] == 600


def test_a_subset_or_shuffle_is_recounted_under_the_same_ids(fitted):
    whole = sctree.get.tree(fitted)
    gone = fitted.obs["hdtree"].iloc[0]
    part = fitted[fitted.obs["hdtree"] != gone][::-2].copy()
    sizes = {}
    for node, data in sctree.get.tree(part).nodes(data=True):
        assert data.get("cluster") == whole.nodes[node].get("cluster")
        sizes |= {data["cluster"]: data["n_cells"]} if "cluster" in data else {}
    assert sizes == part.obs["hdtree"].value_counts().to_dict()
