"""Edits are noticed, and no stale or damaged result is used."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from comparing import assert_same, refuses
from planted import QUICK

import sctree
from sctree._input.space import InputSpace
from sctree._store import provenance
from sctree._store.entry import fields_of
from sctree._train.runtime import SERIAL

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::UserWarning:anndata")


@pytest.fixture(scope="module")
def _halves(_counts):
    return [sctree.tl.hdtree(_counts[rows], n_clusters=3, copy=True, **QUICK) for rows in (np.s_[:100], np.s_[100:200])]


@pytest.fixture
def first(_halves):
    return _halves[0].copy()


@pytest.fixture
def second(_halves):
    return _halves[1].copy()


@pytest.fixture
def query(counts):
    return counts[200:260].copy()


def test_the_record_does_not_depend_on_the_size_of_its_blocks(first, monkeypatch):
    entry = first.uns["hdtree"]
    monkeypatch.setattr("sctree._stats._VALUES_PER_BLOCK", 7)
    assert_same(provenance.record(first, entry, fields_of(entry), {}), entry["provenance"]["cells"])


def test_one_edited_cell_is_noticed_after_a_shuffle_new_names_and_a_file(first, tmp_path):
    sctree.tl.annotate(first, "branch", n_steps=5)
    labels = first.obs["annotation"].astype(str)
    labels.iloc[7] = next(label for label in labels if label != labels.iloc[7])
    untouched = first[::-3].copy()
    first.obs["annotation"] = labels
    edited = first[10::-1].copy()
    edited.obs_names = list("abcdefghijk")
    edited.write_h5ad(tmp_path / "edited.h5ad")
    edited = ad.read_h5ad(tmp_path / "edited.h5ad")
    sctree.tl.reannotate(untouched, max_novelty=None)
    with pytest.warns(UserWarning, match="annotation_previous"):
        sctree.tl.reannotate(edited)
    assert list(edited.obs["annotation_previous"]) == list(labels.iloc[10::-1])


def test_a_fit_keeps_its_input_though_the_result_behind_it_goes(first):
    sctree.tl.hdtree(first, use_rep="X_hdtree", key_added="other", **QUICK)
    with pytest.warns(UserWarning, match=r"obsm\['X_other'\] is kept as the new fit's input"):
        sctree.tl.hdtree(first, use_rep="X_other", **QUICK)
    assert "X_other" in first.obsm
    assert "other" not in first.uns


def test_a_tree_on_a_recentred_map_maps_no_query_until_the_map_is_moved_back(first, query):
    sctree.tl.poincare(first, n_steps=3)
    sctree.tl.hdtree(first, use_rep="X_poincare", key_added="disk", **QUICK)
    expected = sctree.tl.ingest(query, first, copy=True).obsm["X_disk"]
    with pytest.warns(UserWarning, match="input of 'disk' has changed"):
        sctree.tl.recenter(first, "cell3")
    with pytest.warns(UserWarning, match="'disk' is left out.*recentred"):
        assert "disk" not in sctree.tl.ingest(query, first, copy=True).uns
    with refuses(query, ValueError, "recentred"):
        sctree.tl.ingest(query, first, key="disk")
    sctree.tl.recenter(first, None)
    np.testing.assert_allclose(sctree.tl.ingest(query, first, copy=True).obsm["X_disk"], expected, atol=1e-5)


def test_lineages_of_an_earlier_tree_are_refused(fitted, first):
    sctree.tl.lineage(fitted, "B0", groupby="branch")
    fitted.uns["hdtree"] = first.uns["hdtree"]
    with pytest.raises(ValueError, match="earlier 'hdtree'"):
        sctree.get.fates(fitted)


@pytest.mark.parametrize("has_loadings", [True, False])
def test_a_recomputed_pca_is_not_taken_for_the_fits_input(query, has_loadings):
    query.X = np.log1p(query.X.toarray())
    sc.pp.pca(query, 10)
    if not has_loadings:
        del query.varm["PCs"]
    sctree.tl.hdtree(query, **QUICK)
    part = query[:40].copy()
    space = InputSpace.from_dict(part.uns["hdtree"]["input"])
    np.testing.assert_array_equal(space.of_fitted(part, part.uns["hdtree"], SERIAL), query.obsm["X_pca"][:40])
    sc.pp.pca(part, 10)
    if has_loadings:
        np.testing.assert_allclose(
            space.of_fitted(part, part.uns["hdtree"], SERIAL), query.obsm["X_pca"][:40], atol=1e-3
        )
    else:
        with pytest.raises(ValueError, match="has changed since the fit"):
            space.of_fitted(part, part.uns["hdtree"], SERIAL)


def test_concat_of_a_reference_and_its_query(first, query):
    sctree.tl.ingest(query, first)
    for strategy in ("first", "same"):
        assert sctree.get.tree(ad.concat([first, query], uns_merge=strategy)).nodes[0]["n_cells"] == 160
    both = ad.concat([first, query])
    with pytest.raises(KeyError, match="uns_merge='first'"):
        sctree.get.tree(both)
    with refuses(both, ValueError, r"X_hdtree.*hdtree_confidence.*uns_merge='first'"):
        sctree.tl.hdtree(both)


def test_concat_of_two_fits_is_never_read_as_one(first, second):
    for part in (first, second):
        sctree.tl.annotate(part, "branch", n_steps=5)
        del part.obsm["hdtree_path"]  # the two trees may differ in depth
    both = ad.concat([first, second], uns_merge="first")
    with pytest.raises(ValueError, match="joined from different fits"):
        sctree.get.posterior(both)
    sctree.tl.hdtree(both, **QUICK)
    both.uns["annotation"] = first.uns["annotation"]
    with pytest.warns(UserWarning, match="50% of the cells.*another fit"):
        sctree.get.posterior(both)


def test_a_lazily_read_fit_works_like_one_in_memory(first, query, tmp_path):
    sctree.tl.annotate(first, "branch", n_steps=5)
    first.write_zarr(tmp_path / "fitted.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "fitted.zarr")
    assert sctree.get.newick(lazy) == sctree.get.newick(first)
    np.testing.assert_array_equal(sctree.get.posterior(lazy), sctree.get.posterior(first))
    assert sctree.pl.tree(lazy, return_fig=True).axes[0].has_data()
    mapped = [sctree.tl.ingest(query, source, copy=True).obs for source in (lazy, first)]
    pd.testing.assert_frame_equal(*mapped, check_like=True)
    sctree.tl.cut(lazy, n_clusters=2)
    assert sctree.get.newick(lazy).count(",") == 1
    ad.AnnData(obs=lazy.obs, var=lazy.var, obsm=dict(lazy.obsm), uns=lazy.uns).to_memory().write_h5ad(
        tmp_path / "r.h5ad"
    )
    assert sctree.get.newick(ad.read_h5ad(tmp_path / "r.h5ad")) == sctree.get.newick(lazy)


@pytest.mark.parametrize(
    "path",
    [
        ["encoder"],
        ["config"],
        ["input", "n_features"],
        ["nodes", "parent"],
        ["input", "projection", "genes", "used"],
        ["tool"],
    ],
)
def test_a_damaged_entry_is_named(first, query, path):
    part = first.uns["hdtree"]
    for name in path[:-1]:
        part = part[name]
    del part[path[-1]]
    with pytest.raises((KeyError, ValueError), match=r"uns\['hdtree'\].*damaged"):
        sctree.get.model(first) if path == ["tool"] else sctree.tl.ingest(query, first)


def test_an_entry_of_an_unknown_tool_is_named_and_the_rest_is_mapped(first, query):
    first.uns["later"] = {"tool": "tl.later", "format_version": 99}
    with pytest.warns(UserWarning, match="'later'.*`tl.later`"):
        sctree.tl.ingest(query, first)
    assert "hdtree" in query.obs
    with pytest.raises(ValueError, match=r"`tl\.later`"):
        sctree.tl.ingest(query, first, key="later")


@pytest.mark.parametrize(
    "damage",
    [lambda array: array * np.nan, lambda array: array + np.inf, lambda array: array[1:], lambda array: "text"],
    ids=["nan", "inf", "truncated", "text"],
)
def test_damaged_weights_are_named_and_the_same_fit_repairs_them(first, query, damage):
    weights = first.uns["hdtree"]["encoder"]
    name = next(name for name in weights if np.ndim(weights[name]) == 2)
    weights[name] = damage(weights[name])
    with refuses(query, ValueError, rf"uns\['hdtree'\].*encoder/{name}.*damaged"):
        sctree.tl.ingest(query, first)
    assert "damaged" in sctree.get.results(first).loc["hdtree", "problem"]
    sctree.tl.hdtree(first, n_clusters=3, **QUICK)
    sctree.tl.ingest(query, first)


@pytest.mark.parametrize("error", [TypeError, IndexError, AttributeError, RuntimeError])
def test_a_bug_in_a_model_surfaces_as_itself(first, query, monkeypatch, error):
    def fail(*arguments):
        raise error("a bug")

    monkeypatch.setattr("sctree._results.tree.transfer", fail)
    monkeypatch.setattr("sctree._results.tree.load_model", fail)
    with refuses(query, error, "^a bug$"):
        sctree.tl.ingest(query, first)
    with pytest.raises(error, match=r"^a bug$"):
        sctree.get.model(first)
