"""Dask's workers, and the progress bar."""

import importlib
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anndata as ad
import dask.array as da
import numpy as np
import pytest
from comparing import assert_same
from distributed import Client, LocalCluster, get_task_stream, get_worker
from planted import DEEP, QUICK, nested_types
from scipy import sparse

import sctree
from sctree._input import blocks
from sctree._train.dask import active_client
from sctree._train.runtime import Runtime


def test_workers_give_the_same_tree_also_if_one_dies(tmp_path, monkeypatch):
    monkeypatch.setattr("sctree.models.tree.deepening.CELLS_PER_REFIT", 150)  # so that routing takes a pass
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 100 * 400)
    monkeypatch.setattr(blocks, "_PIECES_PER_GRAPH", 5)  # so that the graphs of one pass overlap
    cells = nested_types()
    trigger = tmp_path / "a worker is to die"

    def read(trigger, chunk):
        try:
            get_worker()
            trigger.unlink()
        except (ValueError, FileNotFoundError):
            return sparse.csr_matrix(chunk)
        os._exit(1)

    def fit():
        counts = da.from_array(cells.X.toarray(), chunks=(90, -1))
        counts = counts.map_blocks(partial(read, trigger), meta=sparse.csr_matrix((0, 0), dtype=np.float32))
        adata = ad.AnnData(counts, obs=cells.obs.copy(), var=cells.var.copy())
        sctree.tl.hdtree(adata, n_steps=30, options=DEEP)
        return adata

    def with_death(task, *args, label, **kwargs):
        if label == "Projecting":  # the check has ended, and the refits are still to come
            trigger.touch()
        return blocks.map_blocks(task, *args, label=label, **kwargs)

    expected = fit()
    assert len(expected.uns["hdtree"]["refits"]["node"])
    monkeypatch.setattr("sctree._input.projection.map_blocks", with_death)
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings, local_directory=tmp_path) as cluster, Client(cluster) as client:
        first = set(client.nthreads())
        with get_task_stream(client) as stream:
            result = fit()
        assert not trigger.exists()
        assert len(first - set(client.nthreads())) == 1
    assert {"block", "subtree"} <= {str(task["key"]).split("-")[0] for task in stream.data}
    assert_same(result.obsm, expected.obsm)
    assert_same(result.obs, expected.obs)
    assert_same(result.uns, expected.uns)


@pytest.mark.parametrize("n_threads", [1, 2])
def test_a_lazy_matrix_is_computed_on_no_more_threads_than_the_call_may_use(monkeypatch, n_threads):
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 100 * 5)
    threads = set()

    def read(chunk):
        threads.add(threading.current_thread())
        return chunk

    def add(_, block):
        return read(block).sum()

    ones = da.ones((1000, 5), chunks=(10, -1)).map_blocks(read, meta=np.zeros((0, 0)))
    sums = blocks.map_blocks(add, ones, None, label="Summing", runtime=Runtime(n_threads=n_threads))
    assert sum(total for _, total in sums) == 5000
    assert len(threads - {threading.main_thread()}) <= (n_threads if n_threads > 1 else 0)


def test_no_client_is_found_while_another_thread_still_imports_distributed(tmp_path, monkeypatch):
    """Dask imports it during its first computation, which may be on any thread."""
    source = "import time\ntime.sleep(0.3)\ndef default_client():\n    raise ValueError\n"
    (tmp_path / "distributed.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "distributed")
    with ThreadPoolExecutor(1) as pool:
        imported = pool.submit(importlib.import_module, "distributed")
        while "distributed" not in sys.modules and not imported.done():
            time.sleep(0.001)
        assert active_client() is None


def test_a_matrix_that_only_the_workers_hold_can_be_read(tmp_path):
    values = np.arange(60, dtype=np.float32).reshape(20, 3)
    settings = {"n_workers": 1, "processes": False, "dashboard_address": None, "local_directory": tmp_path}
    with Client(**settings):
        held = da.from_array(values, chunks=(7, -1)).persist()
        np.testing.assert_array_equal(np.vstack([block for _, block in blocks.row_blocks(held)]), values)


@pytest.mark.parametrize("wanted", [True, False])
def test_a_call_shows_a_bar_for_its_passes_and_its_training(counts, tmp_path, monkeypatch, capsys, wanted):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(sctree.settings, "progress", wanted)
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 100 * counts.n_vars)
    counts.write_h5ad(tmp_path / "cells.h5ad")
    sctree.tl.hdtree(ad.read_h5ad(tmp_path / "cells.h5ad", backed="r"), **QUICK)
    shown = capsys.readouterr().err
    assert shown.endswith(" \r") == wanted  # the last bar was erased
    assert all((f"{label}: " in shown) == wanted for label in ("Checking", "Projecting", "Encoder"))
