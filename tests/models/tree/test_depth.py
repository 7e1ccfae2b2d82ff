"""Types that only a node's own genes show."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from comparing import assert_same, refuses
from planted import DEEP, blobs, nested_types
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import sctree
from sctree.models.tree import deepening, markers

STEPS = {"options": DEEP}


def ari(adata, truth="type", column="hdtree"):
    return adjusted_rand_score(adata.obs[truth], adata.obs[column])


def test_finds_the_types_within_each_class(deep):
    assert ari(deep) > 0.99
    assert deep.obs["hdtree"].nunique() == 9
    sctree.tl.cut(deep, n_clusters=3)
    assert ari(deep, "class") == 1


def test_the_top_alone_misses_them():
    adata = nested_types()
    sctree.tl.hdtree(adata, options={"refit": False})
    assert ari(adata) < 0.7


@pytest.mark.filterwarnings("error:The new result removes")
def test_a_new_tree_without_refits_drops_the_old_turns_in_silence(deep):
    assert "hdtree_turns" in deep.obsm
    sctree.tl.hdtree(deep, options={"refit": False}, n_steps=5)
    assert "hdtree_turns" not in deep.obsm


def test_the_call_says_what_it_found(caplog):
    sctree.tl.hdtree(blobs([60, 60, 60]))
    assert "3 clusters, down to 2 levels" in caplog.text
    assert "sctree.tl.cut" in caplog.text


def test_a_query_reaches_the_deepest_level_from_a_reference_without_cells(deep, reopen):
    reference = reopen(deep[:0].copy())
    own = sctree.tl.ingest(nested_types(), reference, copy=True)
    np.testing.assert_array_equal(own.obsm["hdtree_path"], deep.obsm["hdtree_path"])
    np.testing.assert_allclose(own.obs["hdtree_confidence"], deep.obs["hdtree_confidence"], atol=1e-4)
    query = nested_types(draw=1)
    assert ari(sctree.tl.ingest(query[:, ::-1].copy(), reference, copy=True)) > 0.98
    assert ari(sctree.tl.ingest(query[:, np.arange(query.n_vars) % 5 > 0].copy(), reference, copy=True)) > 0.95


def test_a_cell_between_two_types_has_a_low_confidence(deep):
    counts = nested_types(draw=1)
    first, second = (counts[counts.obs["type"] == name].X.toarray().mean(0) for name in ("0", "1"))
    query = ad.AnnData(np.rint(np.linspace(first, second, 400) * 100), var=counts.var[[]])
    sctree.tl.ingest(query, deep, assign_all=True)  # means without noise are unlike any cell
    assert query.obs["hdtree_confidence"].iloc[[0, -1]].min() > 0.95
    assert query.obs["hdtree_confidence"].min() < 0.7


def test_backed_data_give_the_same_tree(deep, tmp_path, monkeypatch):
    monkeypatch.setattr("sctree._input.cache._BYTES_IN_MEMORY", 10**5)
    nested_types().write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    sctree.tl.hdtree(backed, **STEPS)
    np.testing.assert_array_equal(backed.obsm["hdtree_path"], deep.obsm["hdtree_path"])


def test_nodes_larger_than_their_sample_route_all_cells(monkeypatch):
    monkeypatch.setattr(deepening, "CELLS_PER_REFIT", 150)
    adata = nested_types()
    sctree.tl.hdtree(adata, options={"max_cells": 200, **DEEP})
    assert ari(adata) > 0.97


def test_batches_are_corrected_at_every_level():
    adata = nested_types(n_batches=2)
    sctree.tl.hdtree(adata, batch_key="batch", **STEPS)
    assert ari(adata) > 0.95
    query = nested_types(n_batches=2, draw=1)
    query.obs["batch"] = query.obs["batch"].map({"0": "0", "1": "new"})
    assert ari(sctree.tl.ingest(query, adata, copy=True)) > 0.9


def test_a_gradient_within_types_is_not_a_type():
    adata = blobs([500, 400], gap=40)
    adata.obsm["X_pca"][:, -1] *= 6
    sctree.tl.hdtree(adata)
    assert ari(adata, "group") == 1


def test_the_tree_does_not_depend_on_the_number_of_clusters(deep):
    asked = sctree.tl.hdtree(nested_types(), n_clusters=12, copy=True, **STEPS)
    sctree.tl.cut(deep, n_clusters=12)
    assert_same(asked.obs, deep.obs)
    assert_same(asked.obsm, deep.obsm)


def test_a_large_cloud_is_halved_before_outliers_are_shed():
    adata = blobs([600, 150, 150])
    adata.obsm["X_pca"][:4, -1] += 6
    sctree.tl.hdtree(adata, n_clusters=5)
    assert adata.obs["hdtree"].value_counts().min() > 50


def test_a_limit_on_depth_holds_for_refits():
    adata = nested_types()
    sctree.tl.hdtree(adata, depth=3, **STEPS)
    assert adata.obsm["hdtree_path"].shape[1] == 3
    assert 3 < adata.obs["hdtree"].nunique() < 9


def test_thousands_of_clusters():
    adata = blobs([1500], n_features=5)
    sctree.tl.hdtree(adata, n_clusters=1200, n_steps=12)
    assert adata.obs["hdtree"].nunique() == 1200
    with refuses(adata, ValueError, "at most 10000"):
        sctree.tl.hdtree(adata, n_clusters=10_001)


def test_markers_of_a_deep_type_are_its_planted_genes(deep, monkeypatch):
    sctree.tl.markers(deep)
    table = sctree.get.markers(deep)
    best = table.dropna(subset="cluster").groupby("cluster", observed=True)["gene"].first()
    home = pd.crosstab(deep.obs["hdtree"], deep.obs["type"]).idxmax(axis=1)
    assert deep.var.loc[best, "type"].tolist() == home[best.index].tolist()
    monkeypatch.setattr(markers, "_SUMS_PER_PASS", 10**4)
    pd.testing.assert_frame_equal(sctree.get.markers(sctree.tl.markers(deep, copy=True)), table)


def test_deep_types_are_supported_and_pass_the_test(deep):
    sctree.tl.support(deep, n_resamples=1)
    assert np.nanmin([value for _, value in sctree.get.tree(deep).nodes(data="support", default=np.nan)]) > 0.9
    sctree.tl.cut(deep, alpha=0.05)
    assert ari(deep) > 0.99


def test_it_trains_on_stored_neighbours():
    adata = nested_types()
    same_class = np.equal.outer(*[adata.obs["class"].cat.codes.to_numpy()] * 2)
    adata.obsp["graph"] = sparse.csr_matrix(same_class * np.random.default_rng(0).random(same_class.shape))
    adata.uns["mine"] = {"connectivities_key": "graph"}
    sctree.tl.hdtree(adata, neighbors_key="mine", **STEPS)
    assert ari(adata) > 0.99
