"""Threads: how many, and that the user's settings come back."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import torch
from planted import QUICK, blobs
from threadpoolctl import threadpool_info, threadpool_limits

import sctree
from sctree._train.runtime import _CPU_LIMITS, Runtime, available_threads, one_thread, start_runtime


def counts():
    return {torch.get_num_threads(), *(library["num_threads"] for library in threadpool_info())}


@pytest.fixture(autouse=True)
def _a_user_with_three_threads_of_eight(monkeypatch):
    for name in _CPU_LIMITS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda **_: 8)
    before = torch.get_num_threads()
    limits = threadpool_limits(3)
    with threadpool_limits(None):  # leaving a block lets other threads control OpenBLAS again
        torch.set_num_threads(3)
    with limits:
        yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("name", "value", "budget"),
    [
        ("SLURM_CPUS_PER_TASK", "2", 2),
        ("NSLOTS", "1", 1),
        ("NCPUS", "2", 2),
        ("PBS_NUM_PPN", "2", 2),
        ("LSB_DJOB_NUMPROC", "2", 2),
        ("OMP_NUM_THREADS", "2", 2),
        ("SLURM_CPUS_PER_TASK", "64", 3),
        ("NCPUS", "all", 3),
        ("NCPUS", "0", 3),
    ],
)
def test_the_budget_is_the_least_that_anyone_allows(monkeypatch, name, value, budget):
    monkeypatch.setenv(name, value)
    assert available_threads() == budget


def test_the_budget_keeps_within_a_containers_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    assert available_threads() == 2


def test_a_tool_runs_on_one_thread_and_restores_the_users_also_after_an_error():
    seen = []

    def tool():
        with start_runtime("cpu") as runtime:
            seen.extend([counts(), runtime.n_threads])
            raise KeyboardInterrupt

    environment = dict(os.environ)
    python_threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        tool()
    assert seen == [{1}, 3]
    assert counts() == {3}
    assert dict(os.environ) == environment
    assert threading.active_count() == python_threads


def test_a_fit_leaves_the_users_threads_and_does_not_depend_on_them():
    with_three = sctree.tl.hdtree(blobs([60, 60]), copy=True, **QUICK)
    assert torch.get_num_threads() == 3
    assert {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"} == {3}
    torch.set_num_threads(1)
    with_one = sctree.tl.hdtree(blobs([60, 60]), copy=True, **QUICK)
    np.testing.assert_array_equal(with_three.obsm["X_hdtree"], with_one.obsm["X_hdtree"])


def test_within_the_users_own_block_of_limits():
    with threadpool_limits(2):
        with start_runtime() as runtime:
            assert (counts(), runtime.n_threads) == ({1}, 2)
        assert counts() == {2}


def test_a_limit_of_one_thread_holds_for_torchs_own_mkl_too():
    with one_thread():
        limited = torch.__config__.parallel_info()
    with threadpool_limits(1):
        before = torch.__config__.parallel_info()
        with one_thread():
            assert torch.__config__.parallel_info() == limited
        assert torch.__config__.parallel_info() == before
    assert counts() == {3}


def test_calls_in_two_threads_may_end_in_the_order_they_began():
    with ThreadPoolExecutor(1) as other:
        second = one_thread()
        with one_thread():
            other.submit(second.__enter__).result()
        other.submit(second.__exit__, None, None, None).result()
    assert counts() == {3}


def test_tasks_run_at_once_on_one_thread_each_and_come_back_in_order():
    meeting = threading.Barrier(3, timeout=60)

    def task(number):
        meeting.wait()
        inner = list(runtime.serial.map(lambda _: threading.get_ident(), range(2)))
        return number, counts(), inner == [threading.get_ident()] * 2

    with start_runtime("cpu") as runtime:
        assert list(runtime.map(task, range(6))) == [(number, {1}, True) for number in range(6)]
    assert counts() == {3}


def test_few_items_are_read_ahead_and_an_error_stops_the_rest():
    items = iter(range(100))
    with one_thread(), pytest.raises(ZeroDivisionError):
        list(Runtime(n_threads=2).map(lambda number: 1 / number, items))
    assert next(items) == 3
