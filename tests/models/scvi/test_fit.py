import os

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
import torch
from comparing import assert_same, global_state, refuses
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import sctree
from sctree._train import checkpoint
from sctree._train.runtime import SERIAL
from sctree.models.scvi import adapter as scvi_adapter
from sctree.models.scvi.adapter import Counts
from sctree.models.scvi.config import ScviConfig

SMALL = {"n_hidden": 32, "n_layers": 1, "batch_size": 64, "learning_rate": 1e-2}
QUICK = {"batch_key": "batch", "n_steps": 3, "options": SMALL}


@pytest.fixture(scope="module")
def _cells():
    return sctree.datasets.simulate_tree(750, n_genes=100, n_tips=3, n_batches=3, mean_counts=3)


@pytest.fixture(scope="module")
def _reference(_cells):
    adata = _cells[_cells.obs["batch"] != "batch 2"].copy()
    sctree.pp.scvi(adata, batch_key="batch", n_steps=500, options=SMALL)
    return adata


@pytest.fixture
def reference(_reference):
    return _reference.copy()


@pytest.fixture
def query(_cells):
    """A batch that the reference has not seen."""
    return _cells[_cells.obs["batch"] == "batch 2"].copy()


@pytest.fixture
def cells(_cells):
    return _cells[:129].copy()


def fit(adata, **options):
    return sctree.pp.scvi(adata, copy=True, **QUICK | options).obsm["X_scVI"]


def mapped(query, reference, **options):
    return sctree.tl.ingest(query, reference, copy=True, **options).obsm["X_scVI"]


def share_of_others(points, batch):
    """How many of a cell's neighbours are from another batch."""
    batch = np.asarray(batch)
    return (batch[NearestNeighbors(n_neighbors=10).fit(points).kneighbors()[1]] != batch[:, None]).mean()


def accuracy(reference, points, labels):
    return KNeighborsClassifier(10).fit(reference.obsm["X_scVI"], reference.obs["branch"]).score(points, labels)


def test_batches_mix_and_branches_stay_apart(reference):
    latent, first = reference.obsm["X_scVI"], (reference.obs["batch"] == "batch 0").to_numpy()
    uncorrected = sc.pp.pca(np.log1p(reference.X.toarray()), n_comps=10)
    assert share_of_others(uncorrected, first) < 0.1
    assert share_of_others(latent, first) > 0.4
    assert accuracy(reference[first], latent[~first], reference.obs["branch"][~first]) > 0.75


def test_scvi_tools_gives_the_same_latent_from_the_stored_weights(reference):
    model = sctree.get.model(reference, key="scVI")
    np.testing.assert_allclose(model.get_latent_representation(reference.copy()), reference.obsm["X_scVI"], atol=1e-4)


def test_own_cells_reproduce_their_latent_from_a_file_without_cells(reference, reopen):
    shared, own = reopen(reference[:0].copy()), ad.AnnData(reference.X, reference.obs, reference.var)
    np.testing.assert_allclose(mapped(own[:, ::-1], shared), reference.obsm["X_scVI"], atol=1e-6)
    np.testing.assert_allclose(mapped(own[[7]], shared), reference.obsm["X_scVI"][[7]], atol=1e-6)


def test_surgery_brings_a_new_batch_in_without_any_column(reference, query):
    def mixing(points):
        is_query = np.arange(reference.n_obs + query.n_obs) >= reference.n_obs
        return share_of_others(np.vstack([reference.obsm["X_scVI"], points]), is_query)

    before, bare = reference.copy(), ad.AnnData(query.X, var=query.var)
    latent = mapped(bare, reference)
    assert_same(before, reference)
    np.testing.assert_array_equal(latent, mapped(query, reference))
    assert accuracy(reference, latent, query.obs["branch"]) > 0.75
    query.obs["batch"] = "batch 0"
    assert mixing(latent) > mixing(mapped(query, reference)) + 0.03


def all_genes(values):
    return Counts(values, np.arange(values.shape[1]), np.ones(values.shape[1]))


def test_the_estimator_works_on_arrays_and_surgery_leaves_known_batches_in_place():
    types, batch = np.arange(180) % 2, np.arange(180) % 3
    values = np.random.default_rng(0).poisson(np.where(np.arange(20) % 2 == types[:, None], 10, 1))
    model = scvi_adapter.Scvi(ScviConfig(n_steps=60, query_epochs=3, **SMALL))
    model.fit(all_genes(values[batch < 2]), batch[batch < 2], rng=0, runtime=SERIAL, checkpoint=checkpoint.Checkpoint())
    known = model.transform(all_genes(values[batch < 2]), batch[batch < 2])
    latent = scvi_adapter.Scvi.from_dict(model.to_dict()).transform(all_genes(values), batch)
    np.testing.assert_allclose(latent[batch < 2], known, atol=1e-6)
    assert KNeighborsClassifier().fit(known, types[batch < 2]).score(latent[batch == 2], types[batch == 2]) > 0.95


def test_the_model_does_not_depend_on_its_batches_names(reference, query):
    expected = mapped(query[:20], reference)
    reference.uns["scVI"]["batches"] = np.array(["z", "a"], dtype=object)
    np.testing.assert_array_equal(mapped(query[:20], reference), expected)


def test_known_batches_keep_their_place_beside_a_new_one(reference, query):
    both = ad.concat([query[:1], reference[:20]])
    latent = mapped(both, reference)
    np.testing.assert_allclose(latent[1:], reference.obsm["X_scVI"][:20], atol=1e-6)
    assert np.isfinite(latent).all()


@pytest.mark.parametrize("batch_key", [None, "batch"])
def test_a_reference_of_one_batch(cells, query, batch_key):
    cells.obs["batch"] = "query"
    sctree.pp.scvi(cells, **QUICK | {"batch_key": batch_key})
    np.testing.assert_allclose(mapped(cells, cells), cells.obsm["X_scVI"], atol=1e-6)
    assert np.isfinite(mapped(ad.AnnData(query.X[:9], var=query.var), cells)).all()


def test_missing_genes_are_filled_in(reference):
    assert accuracy(reference, mapped(reference[:, 15:], reference), reference.obs["branch"]) > 0.75
    with pytest.raises(ValueError, match="30 of the model's 100 genes"):
        mapped(reference[:, :30], reference)


def test_a_tree_on_the_latent_maps_queries_and_goes_with_a_refit(reference):
    sctree.tl.hdtree(reference, use_rep="X_scVI", n_steps=30)
    own = ad.AnnData(reference.X, reference.obs[["batch"]], reference.var)
    sctree.tl.ingest(own, reference, key="hdtree")
    assert list(own.obs["hdtree"]) == list(reference.obs["hdtree"])
    sctree.pp.scvi(reference, **QUICK)
    assert "hdtree" not in reference.uns
    assert "hdtree" not in reference.obs


def test_only_the_result_is_written(cells):
    before = cells.copy()
    sctree.pp.scvi(cells, key_added="other", n_latent=4, mask_var=np.arange(100) < 30, **QUICK)
    assert cells.obsm.pop("X_other").shape == (129, 4)
    assert set(cells.uns.pop("other")["losses"]) == {"step", "reconstruction", "kl"}
    assert_same(before, cells)


def test_the_same_counts_give_the_same_latent_wherever_they_are(cells, tmp_path):
    expected = fit(cells)
    assert not np.allclose(fit(cells, rng=1), expected)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    np.testing.assert_array_equal(fit(ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")), expected)
    cells.layers["counts"] = cells.X.toarray().astype(int)
    sc.pp.normalize_total(cells, target_sum=1e4)
    np.testing.assert_array_equal(fit(cells), expected)
    cells.layers["umi"] = sparse.csc_matrix(cells.layers.pop("counts"))
    sc.pp.log1p(cells)
    sctree.pp.scvi(cells, layer="umi", **QUICK)
    np.testing.assert_array_equal(cells.obsm["X_scVI"], expected)
    np.testing.assert_allclose(mapped(cells, cells), expected, atol=1e-6)


def test_a_cell_without_counts_in_the_models_genes_gets_a_place(cells):
    cells.X = cells.X.toarray()
    cells.X[0, :30] = 0
    assert np.isfinite(fit(cells, mask_var=np.arange(100) < 30, preset="scvi-tools")).all()


def test_a_sample_of_the_cells_holds_every_batch():
    batch = (np.arange(100_000) < 3).astype(int)
    sampled = all_genes(np.ones((len(batch), 1))).sample(np.arange(len(batch)), batch, 1000, 0)[1]
    assert sampled.sum() == 3
    assert len(sampled) <= 1003


def test_global_state_is_untouched(cells, query):
    before = global_state()
    sctree.pp.scvi(cells, **QUICK)
    del query.obs["batch"]
    mapped(query[:10], cells)
    assert global_state() == before


def test_an_interrupted_fit_writes_nothing_and_resumes(cells, tmp_path, monkeypatch):
    expected, forward, calls = fit(cells, n_steps=60), scvi_adapter.training_forward, []

    def interrupted_once(*inputs):
        calls.append(None)
        if len(calls) == 55:
            raise KeyboardInterrupt
        return forward(*inputs)

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(scvi_adapter, "training_forward", interrupted_once)
    options = QUICK | {"n_steps": 60, "checkpoint": tmp_path / "fit.npz"}
    with refuses(cells, KeyboardInterrupt, None):
        sctree.pp.scvi(cells, **options)
    np.testing.assert_array_equal(fit(cells, **options), expected)
    assert len(calls) == 65


@pytest.mark.gpu
def test_on_a_gpu(reference, gpu):
    state = torch.cuda.get_rng_state_all()
    latent = fit(reference, n_steps=500, device=gpu)
    assert share_of_others(latent, reference.obs["batch"]) > 0.4
    assert all(map(torch.equal, torch.cuda.get_rng_state_all(), state))


@pytest.mark.parametrize("users_setting", [True, False])
def test_the_users_validation_of_distributions_comes_back_after_an_error(cells, monkeypatch, users_setting):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", users_setting)
    with pytest.raises(ValueError, match="diverged"):
        fit(cells, n_steps=20, options=SMALL | {"learning_rate": 1e6})
    assert torch.distributions.Normal(0, 1)._validate_args is users_setting


def test_surgery_works_within_a_slurm_job(reference, query, monkeypatch):
    expected = mapped(query[:20], reference)
    for name, value in {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_JOB_NAME": "fit"}.items():
        monkeypatch.setenv(name, value)
    np.testing.assert_array_equal(mapped(query[:20], reference), expected)
    assert os.environ["SLURM_NTASKS"] == "4"


def test_values_that_are_not_counts(cells, reference):
    cells.X = cells.X * 30.5
    with pytest.warns(UserWarning, match="values that are not whole numbers"):
        fit(cells)
    sc.pp.normalize_total(cells, target_sum=1e4)
    with refuses(cells, ValueError, "needs raw counts, but adata.X holds normalised values"):
        sctree.pp.scvi(cells)
    sc.pp.log1p(cells)
    with refuses(cells, ValueError, "needs raw counts, but adata.X holds log values"):
        sctree.pp.scvi(cells)
    with refuses(cells, ValueError, "needs raw counts"):
        sctree.tl.ingest(cells, reference)


def test_refusals(cells):
    cells.obs["donor"] = cells.obs["batch"].mask(cells.obs_names == "cell5")
    cells.obsm["X_theirs"] = np.zeros((cells.n_obs, 2))
    for options, error, match in [
        ({"batch_key": "donor"}, ValueError, "missing for cell 'cell5'"),
        ({"batch_key": "btach"}, KeyError, "Did you mean 'batch'"),
        ({"key_added": "theirs"}, ValueError, "key_added"),
        ({"max_epochs": 3}, TypeError, "n_steps"),
        ({"options": {"gene_likelihood": "normal"}}, ValueError, "'nb', 'zinb', 'poisson'"),
        ({"n_steps": 20, "options": {"learning_rate": 1e6}}, ValueError, "diverged"),
    ]:
        with refuses(cells, error, match):
            sctree.pp.scvi(cells, **options)
    with pytest.raises(ValueError, match="view"):
        sctree.pp.scvi(cells[:50])
    with pytest.raises(ValueError, match="at least 10 cells"):
        sctree.pp.scvi(cells[:9].copy())


def test_row_numbers_that_the_values_do_not_confirm_are_mapped_on_request(cells):
    numbered = ad.AnnData(cells.X)
    sctree.pp.scvi(numbered, n_steps=3, options=SMALL)
    shuffled = ad.AnnData(cells.X[:, ::-1])
    with refuses(shuffled, ValueError, "check_input=False"):
        sctree.tl.ingest(shuffled, numbered)
    sctree.tl.ingest(shuffled, numbered, check_input=False)
    assert np.isfinite(shuffled.obsm["X_scVI"]).all()
