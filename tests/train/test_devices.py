import numpy as np
import pytest
import torch
from comparing import assert_same, refuses
from planted import QUICK, blobs
from sklearn.metrics import adjusted_rand_score

import sctree
from sctree._input.tensors.rows import Rows
from sctree._train import loop
from sctree._train.device import resolve_device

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
    "scVI": lambda adata, **on: sctree.pp.scvi(adata, **SHORT, **on),
    "scvi-tools' scVI": lambda adata, **on: sctree.pp.scvi(adata, preset="scvi-tools", **SHORT, **on),
    "generation": lambda adata, **on: sctree.tl.generate(
        sctree.tl.decoder(adata, **SHORT, **on), 5, device=on["device"]
    ),
}
ONTOLOGY = {"cell": ["B0", "left", "B2"], "left": ["B1", "B3", "B4"]}


@pytest.fixture(scope="module")
def small(_counts):
    return sctree.tl.hdtree(_counts[:150], copy=True, **QUICK)


@pytest.mark.parametrize("name", CALLS)
def test_every_tensor_is_on_the_device_no_step_waits_for_it_and_sums_have_a_fixed_order(small, fake_gpu, name):
    with fake_gpu:
        result = CALLS[name](small, device="cuda", copy=True)
    assert fake_gpu.n_steps >= 4
    assert not fake_gpu.waits
    assert not fake_gpu.unordered
    assert_same(result, CALLS[name](small, device="cpu", copy=True))


def test_surgery_on_scvi_runs_on_the_device(small, fake_gpu):
    reference = small.copy()
    reference.obs["batch"] = ["a", "b"] * 75
    sctree.pp.scvi(reference, batch_key="batch", options={"query_epochs": 4}, **SHORT)

    def latent(device):
        return sctree.tl.ingest(small, reference, key="scVI", device=device, copy=True).obsm["X_scVI"]

    with fake_gpu:
        result = latent("cuda")
    assert fake_gpu.n_steps >= 4
    assert not fake_gpu.waits
    assert_same(result, latent("cpu"))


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
    with fake_gpu:
        weight = torch.ones(3, device="cuda", requires_grad=True)
        loop.train(lambda _: {"loss": weight.sum() * weight[0].item()}, torch.optim.SGD([weight]), n_steps=1, label="")
    assert fake_gpu.waits == {"item"}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x, index: x.index_add(0, index, x),
        lambda x, index: x.scatter_reduce(0, index, x, "sum"),
        lambda x, index: index.bincount(x),
        lambda x, index: x.requires_grad_().gather(0, index),
    ],
)
def test_the_fake_gpu_notices_a_sum_in_no_fixed_order(fake_gpu, mistake):
    with fake_gpu:
        mistake(torch.ones(3, device="cuda"), torch.zeros(3, dtype=torch.long, device="cuda"))
    assert len(fake_gpu.unordered) == 1


def precisions():
    return torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision


@pytest.fixture(params=["high", "medium", "tf32"])
def low_precision(request):
    """The ways in which a user allows faster products."""
    if request.param == "tf32":
        torch.backends.cuda.matmul.fp32_precision = "tf32"
    else:
        torch.set_float32_matmul_precision(request.param)
    yield request.param
    torch.set_float32_matmul_precision("highest")


def test_a_users_precision_does_not_reach_a_fit_and_is_restored(small, low_precision, monkeypatch):
    def fail(*_):
        seen.append((*precisions(), torch.backends.cuda.matmul.allow_tf32))
        raise KeyboardInterrupt

    seen, before = [], precisions()
    monkeypatch.setattr(torch.Tensor, "backward", fail)
    with pytest.raises(KeyboardInterrupt):
        CALLS["tree"](small, copy=True)
    assert seen == [("ieee", "ieee", False)]
    assert precisions() == before
    assert low_precision == "tf32" or torch.get_float32_matmul_precision() == low_precision


@pytest.mark.parametrize("tool", ["lineage", "merge"])
def test_a_users_precision_does_not_reach_tools_that_take_no_device(small, low_precision, monkeypatch, tool):
    def times(*args):
        seen.add(precisions())
        return multiply(*args)

    seen, multiply, adata = set(), Rows.times, small.copy()
    monkeypatch.setattr(Rows, "times", times)
    del adata.obsm["hdtree_input"]  # so that the genes are projected again
    sctree.tl.cut(adata, n_clusters=5)
    first, *_, last = adata.obs["hdtree"].cat.categories
    getattr(sctree.tl, tool)(adata, adata.obs_names[0] if tool == "lineage" else [first, last])
    assert seen == {("ieee", "ieee")}


@pytest.fixture
def broken_gpu(monkeypatch):
    """A card that torch lists, but has no kernels for."""

    def ones(*shape, device="cpu", usual=torch.ones, **options):
        if torch.device(device).type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging...")
        return usual(*shape, device=device, **options)

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_an_unsupported_card_gives_the_cpu_and_a_warning_unless_it_was_asked_for(broken_gpu):
    adata = blobs([30, 30])
    with pytest.warns(UserWarning, match=r"no kernel image .* device\), so sctree uses the CPU") as warnings:
        result = sctree.tl.hdtree(adata, copy=True, **QUICK)
    assert len(warnings) == 1
    assert_same(result, sctree.tl.hdtree(adata, copy=True, device="cpu", **QUICK))
    with refuses(adata, ValueError, "no kernel image.*Install a build of torch"):
        sctree.tl.hdtree(adata, device="cuda")


def test_a_working_card_is_chosen_and_each_task_of_srun_takes_its_own(fake_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with fake_gpu:
        assert resolve_device("auto") == torch.device("cuda")
        monkeypatch.setenv("SLURM_LOCALID", "3")
        assert resolve_device("auto") == torch.device("cuda:1")
        assert resolve_device("cuda:0") == torch.device("cuda:0")


@pytest.mark.parametrize(
    ("error", "match"),
    [
        (torch.cuda.OutOfMemoryError("CUDA out of memory."), r"GPU ran out of memory.*device='cpu'"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), "GPU ran out of memory"),
        (RuntimeError("Something else"), "^Something else$"),
    ],
)
def test_a_full_gpu_is_explained_and_nothing_is_written(small, monkeypatch, error, match):
    def fail(*_):
        raise error

    monkeypatch.setattr(torch.Tensor, "backward", fail)
    with refuses(small, RuntimeError, match):
        sctree.tl.decoder(small, **SHORT)


def test_a_full_gpu_is_not_blamed_on_the_reference(small, monkeypatch):
    def fail(*_):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory.")

    query = small.copy()
    monkeypatch.setattr(torch.nn.functional, "linear", fail)
    with refuses(query, torch.cuda.OutOfMemoryError, "GPU ran out of memory"):
        sctree.tl.ingest(query, small)


@pytest.mark.parametrize("name", ["decoder", "scVI", "paper's tree", "paper's map"])
def test_bfloat16_is_an_option_that_changes_the_losses_a_little(small, monkeypatch, name):
    def first_losses():
        found = []
        monkeypatch.setattr(loop, "_check_finite", lambda losses, *_: found.append(losses))
        CALLS[name](small, device="cpu", copy=True)
        return found[0].sum(1)

    assert sctree.settings.bfloat16 is False
    usual = first_losses()
    monkeypatch.setattr(sctree.settings, "bfloat16", True)
    rounded = first_losses()
    assert not np.array_equal(rounded, usual)
    np.testing.assert_allclose(rounded, usual, rtol=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize("reopen", ["h5ad"], indirect=True)
@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_each_tool_runs_on_cuda_and_its_result_reopens(small, reopen, monkeypatch, gpu, name, bfloat16):
    monkeypatch.setattr(sctree.settings, "bfloat16", bfloat16)
    result = CALLS[name](small, device=gpu, copy=True)
    assert_same(result.obsm, reopen(result).obsm)


@pytest.mark.gpu
@pytest.mark.parametrize("low_precision", ["high"], indirect=True)
@pytest.mark.parametrize("name", CALLS)
def test_the_same_rng_gives_the_same_result_on_cuda_with_and_without_tf32(counts, gpu, name, low_precision):
    adata = sctree.tl.hdtree(counts, copy=True, device=gpu, **QUICK)
    first = CALLS[name](adata, device=gpu, copy=True)
    assert torch.get_float32_matmul_precision() == low_precision
    torch.set_float32_matmul_precision("highest")
    assert_same(CALLS[name](adata, device=gpu, copy=True), first)


@pytest.mark.gpu
def test_a_fit_on_cuda_finds_groups_and_maps_on_the_cpu(reopen, gpu):
    adata = blobs([300, 200, 100])
    query = adata.copy()
    sctree.tl.hdtree(adata, n_clusters=3, device=gpu)
    sctree.tl.poincare(adata, device=gpu)
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) == 1
    sctree.tl.ingest(query, reopen(adata))
    for key in ("X_hdtree", "X_poincare"):
        np.testing.assert_allclose(query.obsm[key], adata.obsm[key], atol=1e-4)


@pytest.mark.gpu
def test_a_card_that_is_really_full(small, gpu):
    if gpu == "cpu":
        pytest.skip("needs CUDA's allocator")
    card = torch.device(gpu).index
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved(card) + 100e6  # the network below needs gigabytes
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.get_device_properties(gpu).total_memory, card)
    try:
        with refuses(small, torch.cuda.OutOfMemoryError, "GPU ran out of memory"):
            sctree.tl.decoder(small, options={"n_hidden": 4096, "n_blocks": 8}, device=gpu, **SHORT)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, card)
