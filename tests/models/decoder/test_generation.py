import anndata as ad
import numpy as np
import pytest
import scanpy as sc
import torch
from comparing import assert_same, refuses
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import sctree

QUICK = {"n_steps": 5, "options": {"n_hidden": 16}}


def logs(adata, total=150):
    values = adata.to_df().to_numpy()
    return np.log1p(values / values.sum(1, keepdims=True) * total)


@pytest.fixture(scope="module")
def _halves():
    cells = sctree.datasets.simulate_tree(900, n_genes=100, n_tips=2, mean_counts=2)
    train = sctree.tl.hdtree(cells[:600], n_clusters=4, copy=True)
    sctree.tl.decoder(train, options={"n_hidden": 48})
    return train, cells[600:].copy()


@pytest.fixture
def trained(_halves):
    return _halves[0].copy()


@pytest.fixture
def held_out(_halves):
    return _halves[1].copy()


@pytest.fixture(scope="module")
def _small():
    cells = sctree.datasets.simulate_tree(120, n_genes=40, n_tips=2, n_batches=2, mean_counts=2)
    return sctree.tl.hdtree(cells, n_clusters=2, n_steps=30, copy=True)


@pytest.fixture
def small(_small):
    return _small.copy()


def test_cells_resemble_held_out_ones_and_copy_none(trained, held_out):
    cells = sctree.tl.generate(trained, 1500)
    made, held, real = logs(cells), logs(held_out), logs(trained)
    assert np.mean(made == 0) == pytest.approx(np.mean(held == 0), abs=0.02)
    assert np.corrcoef(made.mean(0), held.mean(0))[0, 1] > 0.98
    assert made.var(0).sum() == pytest.approx(held.var(0).sum(), rel=0.1)
    error, real_error = (np.abs(np.corrcoef(x.T) - np.corrcoef(held.T)).mean() for x in (made, real))
    assert error < 1.1 * real_error
    assert np.median(cdist(made, real).min(1)) > 0.85 * np.median(cdist(held, real).min(1))
    shares = cells.obs["cluster"].value_counts(normalize=True) - trained.obs["hdtree"].value_counts(normalize=True)
    assert shares.abs().max() < 0.01


def test_the_result_is_annotated_and_scanpy_takes_it(trained):
    before, state = trained.copy(), torch.get_rng_state()
    cells = sctree.tl.generate(trained, 60, counts=False)
    assert_same(before, trained)
    assert torch.equal(state, torch.get_rng_state())
    assert cells.var_names.equals(trained.var_names)
    assert cells.obs["generated"].all()
    assert cells.obs["position"].isna().all()
    assert list(cells.uns["cluster_colors"]) == list(trained.uns["hdtree_colors"])
    sc.pp.pca(cells, n_comps=5)
    assert ad.concat([trained, cells], join="outer").n_obs == 660


def test_counts_are_whole_and_their_size_factors_give_the_logs(trained):
    counts, normalized = (sctree.tl.generate(trained, 200, counts=choice) for choice in (None, False))
    values = counts.X.toarray()
    np.testing.assert_array_equal(values, values.round().clip(min=0))
    assert np.median(values.sum(1)) == pytest.approx(np.median(trained.X.toarray().sum(1)), rel=0.1)
    restored = np.log1p(values / counts.obs[["size_factor"]].to_numpy())
    assert np.abs(restored - normalized.X.toarray()).mean() < 0.05


@pytest.mark.parametrize("counts", [True, False])
def test_cells_of_a_cluster_are_routed_back(trained, counts):
    for cluster in trained.obs["hdtree"].cat.categories:
        cells = sctree.tl.generate(trained, 100, cluster=cluster, counts=counts)
        sctree.tl.ingest(cells, trained)
        assert (cells.obs["cluster"] == cluster).all()
        assert (cells.obs["hdtree"] == cluster).mean() >= 0.98


def test_an_inner_node_mixes_its_clusters_and_a_label_its_leaves(trained):
    inside = set(trained.obs["hdtree"][trained.obsm["hdtree_path"][:, 0] == 1])
    assert set(sctree.tl.generate(trained, 100, cluster=1).obs["cluster"]) == inside
    made = logs(sctree.tl.generate(trained, 100, cluster="B2", groupby="branch")).mean(0)
    distance = {
        name: np.linalg.norm(made - logs(trained[trained.obs["branch"] == name]).mean(0)) for name in ("B0", "B1", "B2")
    }
    assert min(distance, key=distance.get) == "B2"


def test_the_ancestral_sampler_agrees_with_the_default(trained):
    flow, ancestral = (logs(sctree.tl.generate(trained, 150, sampler=name)) for name in ("flow", "ancestral"))
    assert np.corrcoef(flow.mean(0), ancestral.mean(0))[0, 1] > 0.97
    assert ancestral.var(0).sum() == pytest.approx(flow.var(0).sum(), rel=0.1)


@pytest.mark.parametrize("way", ["ends", "paper", "lineage"])
def test_planted_genes_change_along_a_path(trained, way):
    if way == "lineage":
        sctree.tl.lineage(trained, root="B0", groupby="branch", terminals=["B1", "B2"])
        cells = sctree.tl.generate(trained, 400, lineage="B1")
    else:
        graph = "paper" if way == "paper" else "neighbors"
        cells = sctree.tl.generate(trained, 400, start="B0", end="B1", groupby="branch", graph=graph)
    np.testing.assert_allclose(cells.obs["position"], np.linspace(0, 1, 400))
    score = logs(cells) @ (trained.var["effect"] * trained.var["branch"].isin(["B0", "B1"])).to_numpy()
    assert spearmanr(score, cells.obs["position"])[0] > 0.7
    steps = np.diff(score.reshape(20, -1).mean(1))
    assert np.abs(steps).max() < 0.35 * steps.sum()


def test_a_reopened_file_without_cells_generates_the_same(trained, reopen):
    first, *_, last = trained.obs["hdtree"].cat.categories
    empty = reopen(trained[:0])
    for condition in ({}, {"cluster": first}, {"start": first, "end": last}):
        ours, theirs = (sctree.tl.generate(adata, 20, **condition) for adata in (trained, empty))
        assert_same(ours.X, theirs.X)
        assert_same(ours.obs, theirs.obs)
    assert_same(reopen(ours).X, ours.X)
    assert (sctree.tl.generate(empty, 20, rng=1).X != sctree.tl.generate(empty, 20).X).nnz


def test_the_decoder_follows_cuts_and_names_and_goes_with_a_refit(trained):
    sctree.tl.cut(trained, n_clusters=2, key_added="coarse")
    sctree.tl.rename_clusters(trained, {"1": "a/b"}, key="coarse")
    assert set(sctree.tl.generate(trained, 5, cluster="a/b", key="coarse").obs["cluster"]) == {"a/b"}
    sctree.tl.hdtree(trained, n_steps=4)
    with refuses(trained, KeyError, r"Call `sctree\.tl\.decoder\(adata\)` first"):
        sctree.tl.generate(trained, 5)


def test_reconstruction_of_held_out_cells_rests_on_their_paths(trained, held_out):
    sctree.tl.ingest(held_out, trained)
    scores = sctree.metrics.reconstruction(held_out)
    total = np.median(trained.X.toarray().sum(1))
    real, held = logs(trained, total), logs(held_out, total)
    means = np.array([real[trained.obs["hdtree"] == cluster].mean(0) for cluster in held_out.obs["hdtree"]])
    assert scores["error"].mean() == pytest.approx(np.square(held - means).mean(), rel=0.05)
    assert scores["error"].mean() < held.var(0).mean()
    np.testing.assert_allclose(sctree.metrics.reconstruction(held_out[:, ::-1]), scores, rtol=1e-3)
    with pytest.raises(KeyError, match="gene0"):
        sctree.metrics.reconstruction(held_out[:, 1:])
    held_out.obsm["hdtree_path"] = held_out.obsm["hdtree_path"][::-1]
    assert (sctree.metrics.reconstruction(held_out).mean() > 1.05 * scores.mean()).all()


def test_storage_and_checkpoints_do_not_change_the_fit(small, tmp_path):
    expected = sctree.tl.decoder(small, copy=True, **QUICK).uns["hdtree"]
    assert "decoder" not in small.uns["hdtree"]
    small.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    small.X = small.X.toarray().astype(np.int64)
    for adata in (small, backed):
        sctree.tl.decoder(adata, checkpoint=tmp_path / "progress.npz", **QUICK)
        assert_same(adata.uns["hdtree"]["decoder"]["weights"], expected["decoder"]["weights"])
    backed.file.close()


@pytest.mark.parametrize("base", [None, 2])
def test_logs_give_logs_and_the_counts_behind_them(small, base):
    small.layers["counts"], depth = small.X.copy(), small.X.sum() / small.n_obs
    sc.pp.normalize_total(small, target_sum=1e4)
    sc.pp.log1p(small, base=base)
    sctree.tl.decoder(small, **QUICK)
    cells = sctree.tl.generate(small, 200)
    np.testing.assert_allclose(np.expm1(cells.X.toarray() * np.log(base or np.e)).sum(1), 1e4, rtol=1e-3)
    assert sctree.tl.generate(small, 200, counts=True).X.sum() / 200 == pytest.approx(depth, rel=0.15)


def test_scaled_values_come_from_raw_or_stay_scaled(small):
    small.X = logs(small)
    small.raw = small.copy()
    small = small[:, 5:].copy()
    sc.pp.scale(small)
    cells = sctree.tl.generate(sctree.tl.decoder(small, copy=True, **QUICK), 300)
    assert cells.var_names.equals(small.raw.var_names)  # the tree was fitted on all of them
    masked = sctree.tl.decoder(small, mask_var=np.ones(small.n_vars, dtype=bool), copy=True, **QUICK)
    assert sctree.tl.generate(masked, 5).var_names.equals(small.var_names)
    assert cells.X.min() == 0
    sctree.tl.decoder(small, use_raw=False, **QUICK)
    values = sctree.tl.generate(small, 300).X
    assert values.min() < 0
    assert np.abs(values.mean(0)).mean() < 0.1
    assert np.isfinite(sctree.metrics.reconstruction(small)).all(axis=None)
    with refuses(small, ValueError, "not given counts"):
        sctree.tl.generate(small, 5, counts=True)


def test_masked_constant_and_duplicate_genes(small):
    values = small.X.toarray()
    values[:, 0] = 0
    small.X, small.var_names = values, ["same", "same", *small.var_names[2:]]
    sctree.tl.decoder(small, mask_var=np.arange(40) < 30, **QUICK)
    with pytest.warns(UserWarning, match="not unique"):
        cells = sctree.tl.generate(small, 50, cluster="1")
    assert cells.shape == (50, 30)
    assert cells.X[:, 0].sum() == 0 < cells.X[:, 1].sum()


def test_batches_are_learnt_apart(small):
    sctree.tl.hdtree(small, n_clusters=2, n_steps=30, batch_key="batch")
    sctree.tl.decoder(small, n_steps=60, options={"n_hidden": 16})
    names = ["batch 0", "batch 1"]
    made = [logs(sctree.tl.generate(small, 200, cluster=0, batch=name)).mean(0) for name in names]
    real = [logs(small[small.obs["batch"] == name]).mean(0) for name in names]
    assert np.corrcoef(made[0] - made[1], real[0] - real[1])[0, 1] > 0.8
    assert set(sctree.tl.generate(small, 20).obs["batch"]) == set(names)
    with refuses(small, KeyError, "Did you mean 'batch 1'"):
        sctree.tl.generate(small, 5, batch="batch1")


def test_a_batch_whose_cells_were_all_dropped_is_not_learnt(small):
    sctree.tl.cut(small, n_clusters=3)
    last = small.obs["hdtree"].cat.categories[-1]
    is_dropped = (small.obs["hdtree"] == last).to_numpy()
    small.obs["run"] = np.where(is_dropped, "second", "first")
    sctree.tl.drop(small, last)
    sctree.tl.decoder(small, batch_key="run", **QUICK)
    np.testing.assert_array_equal(sctree.metrics.reconstruction(small)["error"].isna(), is_dropped)
    with refuses(small, KeyError, "'second' is not in the batches"):
        sctree.tl.generate(small, 5, batch="second")


def test_a_query_needs_no_layer_of_the_references_name_for_a_decoder(small):
    small.layers["umis"] = small.X
    sctree.tl.hdtree(small, layer="umis", key_added="other", n_steps=5)
    query = sctree.tl.ingest(ad.AnnData(small.X, var=small.var), small, key="other", copy=True)
    sctree.tl.decoder(query, key="other", **QUICK)
    assert sctree.tl.generate(query, 5, key="other").shape == (5, small.n_vars)


def test_a_cluster_that_the_decoder_never_saw_is_refused(small):
    part = sctree.tl.decoder(small[small.obs["hdtree"] == "1"], copy=True, **QUICK)
    assert set(sctree.tl.generate(part, 10).obs["cluster"]) == {"1"}
    for condition in ({"cluster": "2"}, {"start": "1", "end": "2"}):
        with refuses(part, ValueError, "subset that lacks"):
            sctree.tl.generate(part, 5, **condition)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_joint_loss_trains_the_tree_too(small, preset, tmp_path):
    def fit(weight):
        options = {"n_hidden": 16, "diffusion_weight": weight, "learning_rate": 1e-3}
        return sctree.tl.decoder(small, joint=True, preset=preset, n_steps=8, options=options, copy=True)

    fit(1).write_h5ad(tmp_path / "joint.h5ad")
    joint = ad.read_h5ad(tmp_path / "joint.h5ad")
    assert set(joint.uns["hdtree"]["decoder"]["losses"]["joint"]) == {
        "step",
        "contrastive",
        "anchor",
        "quantization",
        "diffusion",
    }
    # Only through the diffusion loss can its weight reach the encoder.
    assert np.abs(joint.obsm["X_hdtree"] - fit(1e4).obsm["X_hdtree"]).max() > 1e-4
    mapped = sctree.tl.ingest(ad.AnnData(small.X, var=small.var), joint, copy=True)
    np.testing.assert_array_equal(mapped.obsm["hdtree_path"], joint.obsm["hdtree_path"])
    assert sctree.tl.generate(joint, 10, cluster="1").X.toarray().any(1).all()


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        ({"cluster": "T cells"}, KeyError, "neither a cluster.*Available"),
        ({"cluster": 9999}, KeyError, "nor a node of its tree"),
        ({"cluster": []}, ValueError, "empty"),
        ({"cluster": "b1", "groupby": "branch"}, KeyError, "Did you mean 'B1'"),
        ({"groupby": "branch"}, ValueError, "Pass those too"),
        ({"start": 1}, ValueError, "both `start` and `end`"),
        ({"cluster": 1, "lineage": "B1"}, ValueError, "only one"),
        ({"lineage": "B1"}, KeyError, r"sctree\.tl\.lineage"),
        ({"batch": "a"}, ValueError, "batch_key"),
        ({"sampler": "ancestal"}, ValueError, "Did you mean 'ancestral'"),
        ({"n_cells": 0}, ValueError, "at least 1"),
        ({"n_cells": 10**9}, ValueError, "at most 1000000"),
    ],
)
def test_generate_refuses(trained, arguments, error, match):
    with refuses(trained, error, match):
        sctree.tl.generate(trained, **{"n_cells": 5, **arguments})


def test_decoder_refuses(small, counts):
    with refuses(counts, KeyError, r"sctree\.tl\.hdtree"):
        sctree.tl.decoder(counts)
    with pytest.raises(ValueError, match="view"):
        sctree.tl.decoder(small[:50])
    with pytest.raises(ValueError, match="at least 10 cells"):
        sctree.tl.decoder(small[:0].copy())
    with refuses(small, KeyError, "Did you mean 'n_components'"):
        sctree.tl.decoder(small, options={"n_comps": 5})
    with refuses(small, ValueError, "diverged"):
        sctree.tl.decoder(small, n_steps=20, options={"learning_rate": 1e12})
    small.X.data[0] = np.nan
    with refuses(small, ValueError, "NaN for cell 'cell0'"):
        sctree.tl.decoder(small)


@pytest.mark.gpu
def test_a_decoder_trained_on_a_gpu_generates_on_either_device(small, gpu):
    sctree.tl.decoder(small, joint=True, n_steps=50, device=gpu)
    cpu, cuda = (logs(sctree.tl.generate(small, 500, device=name)) for name in ("cpu", gpu))
    assert np.corrcoef(cpu.mean(0), cuda.mean(0))[0, 1] > 0.95
