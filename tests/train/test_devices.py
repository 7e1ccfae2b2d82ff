import numpy as np
import pytest
import torch
from comparing import assert_same
from fake_gpu import FakeGPU, Generator
from planted import QUICK, blobs
from sklearn.metrics import adjusted_rand_score

import sctree

SHORT = {"n_steps": 4}
CALLS = {
    "tree": lambda adata, **on: sctree.tl.hdtree(adata, **SHORT, **on),
    "paper's tree": lambda adata, **on: sctree.tl.hdtree(adata, preset="paper", depth=3, **SHORT, **on),
    "support": lambda adata, **on: sctree.tl.support(adata, n_resamples=1, **on),
    "map": lambda adata, **on: sctree.tl.poincare(adata, **SHORT, **on),
    "paper's map": lambda adata, **on: sctree.tl.poincare(adata, preset="paper", **SHORT, **on),
    "annotator": lambda adata, **on: sctree.tl.annotate(adata, "branch", ontology=ONTOLOGY, options=SHORT, **on),
    "decoder": lambda adata, **on: sctree.tl.decoder(adata, **SHORT, **on),
    "paper's decoder": lambda adata, **on: sctree.tl.decoder(adata, preset="paper", **SHORT, **on),
    "generation": lambda adata, **on: sctree.tl.generate(
        sctree.tl.decoder(adata, **SHORT, **on), 5, device=on["device"]
    ),
}
ONTOLOGY = {"cell": ["B0", "left", "B2"], "left": ["B1", "B3", "B4"]}


@pytest.fixture(scope="module")
def small(_counts):
    return sctree.tl.hdtree(_counts[:150], copy=True, **QUICK)


@pytest.fixture
def fake_gpu(monkeypatch):
    monkeypatch.setattr(torch, "Generator", Generator)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    mode, call = FakeGPU(), torch.jit.ScriptFunction.__call__
    # geoopt's TorchScript functions would bypass the mode.
    monkeypatch.setattr(
        torch.jit.ScriptFunction, "__call__", lambda *args, **kwargs: mode.__torch_function__(call, (), args, kwargs)
    )
    return mode


@pytest.mark.parametrize("name", CALLS)
def test_every_tensor_is_on_the_device_and_no_step_waits_for_it(small, fake_gpu, name):
    with fake_gpu:
        result = CALLS[name](small, device="cuda", copy=True)
    assert fake_gpu.n_steps >= 4
    assert not fake_gpu.waits
    assert_same(result, CALLS[name](small, device="cpu", copy=True))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: (2 * x).numpy(),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_fake_gpu_refuses_what_cuda_would(fake_gpu, mistake):
    with fake_gpu, pytest.raises(AssertionError):
        mistake(torch.zeros(3, device="cuda"))


def test_the_fake_gpu_notices_a_step_that_waits(fake_gpu):
    from sctree._train.loop import train

    with fake_gpu:
        weight = torch.ones(3, device="cuda", requires_grad=True)
        train(lambda _: {"loss": weight.sum() * weight[0].item()}, torch.optim.SGD([weight]), n_steps=1, label="")
    assert fake_gpu.waits == {"item"}


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_each_tool_runs_on_cuda_and_its_result_reopens(small, reopen, name):
    result = CALLS[name](small, device="cuda", copy=True)
    assert_same(result.obsm, reopen(result).obsm)


@pytest.mark.gpu
def test_a_fit_on_cuda_finds_groups_and_maps_on_the_cpu(reopen):
    adata = blobs([300, 200, 100])
    query = adata.copy()
    sctree.tl.hdtree(adata, n_clusters=3, device="cuda")
    sctree.tl.poincare(adata, device="cuda")
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) == 1
    sctree.tl.ingest(query, reopen(adata))
    for key in ("X_hdtree", "X_poincare"):
        np.testing.assert_allclose(query.obsm[key], adata.obsm[key], atol=1e-4)
