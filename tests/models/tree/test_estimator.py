"""The estimator on plain arrays, and what it stores."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from comparing import assert_same, refuses
from planted import DEEP, QUICK, nested_types
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import sctree
from sctree._store.encoding import concatenate_records, split_records
from sctree._store.migrations.version_3 import tree_step
from sctree._train.runtime import SERIAL
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.features import Features
from sctree.models.tree.model import HDTree
from sctree.models.tree.node_pca import NodePCA


def groups(sizes):
    points, group = make_blobs(sizes, n_features=12, random_state=0)
    return points.astype(np.float32), group


def n_arrays(entry):
    return sum(n_arrays(part) if isinstance(part, dict) else isinstance(part, np.ndarray) for part in entry.values())


def holds_any(table, cells):
    return np.isclose(table[:, None], cells, rtol=0, atol=1e-5).all(2).any()


def test_it_fits_predicts_and_is_restored_without_an_anndata():
    points, group = groups([160, 120, 80])
    model = HDTree(HDTreeConfig(n_steps=100)).fit(points[::2])
    tree = model.code_tree.tree
    cells = HDTree.from_dict(model.to_dict()).predict(points)
    assert adjusted_rand_score(group, tree.cluster_of(tree.cut(model.code_tree.n_clusters))[cells.leaf]) == 1
    np.testing.assert_array_equal(tree.sizes(cells.leaf[::2]), model.code_tree.sizes)


def test_the_number_of_stored_arrays_does_not_depend_on_the_refits(deep):
    fewer = sctree.tl.hdtree(nested_types()[:, 60:].copy(), options=DEEP, copy=True)
    parts = ("nodes", "splits", "refits")
    assert len(deep.uns["hdtree"]["refits"]["node"]) > len(fewer.uns["hdtree"]["refits"]["node"])
    assert len({n_arrays({name: adata.uns["hdtree"][name] for name in parts}) for adata in (deep, fewer)}) == 1


def test_records_of_any_shape_come_back_from_their_flat_arrays():
    rng = np.random.default_rng(0)
    records = [
        {"axes": rng.random((n, 4 - n)), "flag": np.array(n > 1), "part": {"names": np.array(["a", "bc", "d"][:n])}}
        for n in (3, 1, 2)
    ]
    for record, restored in zip(records, split_records(concatenate_records(records), 3), strict=True):
        assert_same(record, restored)


@pytest.mark.parametrize("kind", ["many leaves", "a label of one cell"])
def test_no_code_or_centroid_is_a_single_cell(kind):
    points, group = groups([40, 20])
    labels = pd.Categorical(np.where(np.arange(60) == 0, 2, group)) if kind == "a label of one cell" else None
    model = HDTree(HDTreeConfig(n_steps=20)).fit(points, labels=labels, n_leaves=50 if labels is None else 2)
    assert model.code_tree.sizes.min() == 1
    assert not holds_any(np.r_[model.code_tree.codes, model.code_tree.centroids], model.encode(points))


def test_no_centre_of_a_refit_is_a_single_cell():
    points, group = groups([40, 20])
    group[0] = 2
    pca = NodePCA.fit(Features.of_points(points), HDTreeConfig(), 0, SERIAL)
    assert not holds_any(pca.refit(group, np.arange(3)).centres, pca.scores @ pca.whitening)


def test_an_older_entry_loses_the_centroid_of_a_single_cell():
    centroids = np.array([[1.0], [0.5], [9.0]])
    nodes = {"parent": np.array([-1, 0, 0]), "size": np.array([17, 16, 1]), "centroid": centroids, "code": centroids}
    entry = {
        "params": {"n_clusters": 2},
        "config": {},
        "nodes": nodes,
        "splits": {"refit": np.array([0])},
        "refits": {},
    }
    migrated = tree_step(entry)["nodes"]
    assert migrated["centroid"].tolist() == migrated["code"].tolist() == [[1.0], [0.5], [1.0]]


def test_genes_that_cannot_be_read_stop_a_refit():
    adata = nested_types()
    sc.pp.log1p(adata)
    sc.pp.pca(adata, n_comps=10)
    sctree.tl.hdtree(adata, options={"refit": False}, **QUICK)
    adata.X.data[adata.X.indptr[1]] = np.nan
    with refuses(adata, ValueError, "NaN|finite"):
        sctree.tl.split(adata, adata.obs["hdtree"].mode()[0])
