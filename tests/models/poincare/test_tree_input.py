"""The map after a tree."""

import numpy as np
import pytest
import scanpy as sc
import torch
from planted import DEEP, QUICK, nested_types

import sctree
from sctree._input.space import InputSpace
from sctree._train.runtime import SERIAL
from sctree.models.poincare import geometry
from sctree.models.poincare.objective import _within_nodes
from sctree.models.poincare.tree_input import MapInput

SMALL = {"n_steps": 100, "options": {"batch_size": 256}}


def share_of_own(adata, column):
    """The share of each cell's 10 nearest cells on the map that have its label."""
    labels = adata.obs[column].to_numpy()
    return np.mean(labels[geometry.nearest_neighbors(adata.obsm["X_poincare"], 10)[1]] == labels[:, None])


@pytest.fixture(scope="module")
def opened(_deep):
    return sctree.tl.poincare(_deep, **SMALL, copy=True)


def test_the_map_opens_types_that_only_the_nodes_tell_apart(opened, deep):
    assert share_of_own(opened, "type") > 0.95
    sctree.tl.poincare(deep, mask_var="highly_variable", **SMALL)  # what the root sees
    assert share_of_own(deep, "type") < 0.7


def test_without_a_tree_it_finds_the_informative_genes_itself():
    adata = sctree.tl.poincare(nested_types(), **SMALL, copy=True)
    assert share_of_own(adata, "type") > 0.9
    assert list(sctree._store.results(adata)) == ["poincare"]


def test_cuts_names_and_merges_leave_the_map_as_it_is(deep):
    expected = sctree.tl.poincare(deep, **QUICK, copy=True)
    sctree.tl.merge(deep, list(deep.obs["hdtree"].cat.categories[[0, -1]]), name="merged")
    sctree.tl.cut(deep, n_clusters=2)
    sctree.tl.poincare(deep, **QUICK)
    np.testing.assert_array_equal(deep.obsm["X_poincare"], expected.obsm["X_poincare"])
    assert not len(deep.uns["poincare"]["tree"]["names"]["name"])


def test_the_map_outlasts_a_refit_of_the_tree_and_places_queries(opened, reopen):
    adata = opened.copy()
    sctree.tl.hdtree(adata, rng=1, **QUICK)
    query = sctree.tl.ingest(nested_types()[::7].copy(), reopen(sctree.get.reference(adata)), key="poincare", copy=True)
    np.testing.assert_allclose(query.obsm["X_poincare"], opened.obsm["X_poincare"][::7], atol=1e-4)


def test_the_map_has_the_trees_batch_correction():
    adata = nested_types(n_batches=2)
    sctree.tl.hdtree(adata, batch_key="batch", options=DEEP)
    sctree.tl.poincare(adata, **SMALL)
    assert adata.uns["poincare"]["params"]["batch_key"] == "batch"
    assert share_of_own(adata, "batch") < 0.65
    assert share_of_own(adata, "type") > 0.9
    sctree.tl.poincare(adata, tree_key=None, **SMALL)
    assert share_of_own(adata, "batch") > 0.9


@pytest.mark.parametrize("case", ["labels", "few cells", "another input", "the paper's model"])
def test_a_tree_that_does_not_suit_is_not_used(deep, case):
    if case == "labels":
        sctree.tl.hdtree(deep, groupby="type", **QUICK)
    adata = deep[:100].copy() if case == "few cells" else deep
    arguments = {"another input": {"use_rep": "X"}, "the paper's model": {"preset": "paper"}}.get(case, {})
    sctree.tl.poincare(adata, **QUICK, **arguments)
    assert adata.uns["poincare"]["params"]["tree_key"] is None
    with pytest.raises(KeyError, match="hdtree"):
        sctree.tl.poincare(adata, tree_key="hdtre")


def test_the_border_of_a_node_cuts_no_link():
    random = np.random.default_rng(0)
    shared = random.normal(size=(400, 3))
    is_inside = shared[:, 0] > 0  # half of one population
    own = np.where(is_inside, random.choice([-20, 20], 400), 0)
    values = np.c_[shared, own].astype(np.float32)
    layout = MapInput(values, 3, 3, np.where(is_inside, 5, -1)[:, None])
    plain = _within_nodes(torch.tensor(values[:, :3]), MapInput.of(values[:, :3]), 10, SERIAL)
    found = _within_nodes(torch.tensor(values), layout, 10, SERIAL)
    crosses = is_inside[plain] != is_inside[:, None]
    assert crosses.any()
    np.testing.assert_array_equal(found[crosses], plain[crosses])
    assert (own[found] == own[:, None])[~crosses].all()


def test_a_tree_is_used_after_a_normalisation_of_its_counts(deep):
    sc.pp.normalize_total(deep, target_sum=1e4)
    sc.pp.log1p(deep)
    sctree.tl.poincare(deep, **QUICK)
    assert deep.uns["poincare"]["params"]["tree_key"] == "hdtree"


@pytest.mark.parametrize("change", ["few genes", "other values"])
def test_a_tree_whose_genes_have_changed_is_not_used(deep, change):
    adata = deep[:, :10].copy() if change == "few genes" else deep
    adata.X = adata.X[::-1] if change == "other values" else adata.X
    sctree.tl.poincare(adata, **QUICK)
    assert adata.uns["poincare"]["params"]["tree_key"] is None


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN for cell"), (-0.5, "negative values")])
def test_a_fault_that_arose_after_the_tree_is_named_although_no_sample_holds_it(deep, monkeypatch, value, message):
    monkeypatch.setattr("sctree._input.space.sampled_rows", lambda n_cells, _: np.arange(0, n_cells, 10))
    deep.X[1, deep.X[[1]].indices[0]] = value
    entry = deep.uns["hdtree"]
    with pytest.raises(ValueError, match=message):
        InputSpace.from_dict(entry["input"]).of_fitted(deep, entry)
