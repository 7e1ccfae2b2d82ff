"""The stages around training: components, batches, refits and routing, for a fit and for a query."""

import geoopt  # noqa: F401  (it compiles functions of torch, which a test below replaces)
import numpy as np
import pytest
import torch
from comparing import assert_same, refuses
from fake_gpu import on_gpu
from planted import DEEP, nested_types
from sklearn.metrics import adjusted_rand_score

import sctree

FIT = {"n_steps": 20, "batch_key": "batch", "options": DEEP}


def fit_split_and_map(device):
    reference = nested_types(n_batches=2)
    sctree.tl.hdtree(reference, **FIT, device=device)
    sctree.tl.poincare(reference, n_steps=2, batch_key="batch", device=device)
    query = nested_types(n_batches=2, draw=1)[:, 5:].copy()
    query.obs["batch"] = query.obs["batch"].map({"0": "0", "1": "new"})
    sctree.tl.ingest(query, reference, device=device)
    largest = reference.obs["hdtree"].value_counts().index[0]
    return reference, query, sctree.tl.split(reference, largest, device=device, copy=True)


def test_no_heavy_stage_computes_on_the_host(fake_gpu, monkeypatch):
    monkeypatch.setattr("sctree.models.tree.deepening.CELLS_PER_REFIT", 150)
    devices = {}

    def watch(owner, name):
        original = getattr(owner, name)

        def noted(values, *args, **kwargs):
            devices.setdefault(name, set()).add(on_gpu(values))
            return original(values, *args, **kwargs)

        monkeypatch.setattr(owner, name, noted)

    for name in ("log1p_", "softmax", "topk"):  # normalising; batches and routing; neighbours
        watch(torch.Tensor, name)
    watch(torch.linalg, "eigh")
    with fake_gpu:
        results = fit_split_and_map("cuda")
    assert devices == {name: {True} for name in ("log1p_", "softmax", "topk", "eigh")}
    assert len(results[0].uns["hdtree"]["refits"]["node"])
    for result, expected in zip(results, fit_split_and_map("cpu"), strict=True):
        assert_same(result, expected)


def test_ingest_refuses_a_device_that_is_not_there(fitted, counts):
    with refuses(counts, ValueError, "`device`"):
        sctree.tl.ingest(counts, fitted, device="gpu")


@pytest.mark.gpu
def test_a_deep_fit_on_the_gpu_finds_the_types_and_maps_alike_on_the_cpu(gpu):
    reference = nested_types(n_batches=2)
    sctree.tl.hdtree(reference, batch_key="batch", device=gpu)
    assert adjusted_rand_score(reference.obs["type"], reference.obs["hdtree"]) > 0.95
    query = nested_types(n_batches=2, draw=1)
    there, here = (sctree.tl.ingest(query, reference, device=device, copy=True) for device in (gpu, "cpu"))
    np.testing.assert_allclose(there.obsm["X_hdtree"], here.obsm["X_hdtree"], atol=1e-3)
    assert (there.obs["hdtree"] == here.obs["hdtree"]).mean() > 0.995
    alone = sctree.tl.ingest(query[:1], reference, device=gpu, copy=True)
    np.testing.assert_allclose(alone.obsm["X_hdtree"], there.obsm["X_hdtree"][:1], atol=1e-6)
