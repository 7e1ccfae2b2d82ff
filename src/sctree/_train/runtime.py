"""The device, the threads and the progress bar of one call, which each step receives as an argument.

The numerical libraries are limited to one thread each, and independent tasks run on a pool. The workers of OpenMP and
OpenBLAS spin while they wait for each other, so two busy processes can slow each other down tenfold. The threads of a
pool sleep, and the results do not depend on their number.
"""

import functools
import os
import re
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from sctree._settings import in_notebook, settings

T = TypeVar("T")
R = TypeVar("R")

# Slurm, Grid Engine, PBS Pro, Torque and LSF, which may grant cores without enforcing it; then the user's own limit.
_CPU_LIMITS = ("SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC", "OMP_NUM_THREADS")


@dataclass(frozen=True)
class Runtime:
    """Where a computation runs, and whether it shows its progress."""

    device: str = "cpu"
    n_threads: int = 1
    progress: bool = False

    @property
    def serial(self) -> Self:
        """The runtime for a task of `map`: the same device, with one thread and no progress bar."""
        return replace(self, n_threads=1, progress=False)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """``map(function, items)`` on the threads, in order. Tasks do not inherit torch's ``no_grad``.

        At most one item is read ahead, which bounds the memory.
        """
        if self.n_threads == 1:
            yield from map(function, items)
            return
        task = one_thread()(function)  # OpenMP keeps a setting for each thread
        pool = ThreadPoolExecutor(self.n_threads, thread_name_prefix="sctree")
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(task, item))
                if len(pending) > self.n_threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def both(self, first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
        """Two independent calls at once. The `first` stays in this thread, where Ctrl-C reaches it."""
        if self.n_threads == 1:
            return first(), second()
        with ThreadPoolExecutor(1, thread_name_prefix="sctree") as pool:
            other = pool.submit(one_thread()(second))
            return first(), other.result()

    def bar(self, total: int, label: str) -> tqdm:
        """A progress bar, as a context manager. In a notebook it shows only once a step has taken half a second."""
        where: dict[str, Any] = {"file": _NotebookOutput(), "delay": 0.5} if in_notebook() else {"file": sys.stderr}
        return tqdm(total=total, desc=label, leave=False, disable=not self.progress, **where)


def joined_rows(blocks: Iterable[np.ndarray], n_rows: int, out: Any = None) -> np.ndarray:
    """``np.concatenate`` of at least one block, in half the memory since no block is kept. It fills `out` if given."""
    done = 0
    for block in blocks:
        out = np.empty((n_rows, *block.shape[1:]), block.dtype) if out is None else out
        out[done : done + len(block)] = block
        done += len(block)
    return out


class _NotebookOutput:
    """A file that shows its last text in an output of its own. In a stream, an erased bar would leave a blank line."""

    encoding = "utf-8"
    _handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        self._handle = self._handle or display({}, raw=True, display_id=True)
        self._handle.update({"text/plain": text.strip()} if text.strip() else {}, raw=True)


SERIAL = Runtime()


@contextmanager
def start_runtime(device: str | None = None) -> Iterator[Runtime]:
    """The runtime of one public call. Without a `device`, the call runs on the CPU and does not import torch."""
    precision: AbstractContextManager[None] = nullcontext()
    if device is None:
        device = "cpu"
    else:
        from sctree._train.device import full_precision, resolve_device

        device = str(resolve_device(device))
        precision = full_precision()
    # A GPU runs one queue of work, and each further task would only hold its memory.
    n_threads = available_threads() if device == "cpu" else 1
    progress = settings.progress and (in_notebook() or sys.stderr.isatty())
    try:
        with one_thread(), precision:
            yield Runtime(device, n_threads, progress)
    except RuntimeError as error:
        # cuBLAS reports a failed allocation in its own words.
        if "CUDA" not in str(error) or not re.search("out of memory|CUBLAS_STATUS_ALLOC_FAILED", str(error)):
            raise
        import torch

        traceback.clear_frames(error.__traceback__)  # a notebook keeps the last traceback, and with it the tensors
        torch.cuda.empty_cache()
        raise torch.cuda.OutOfMemoryError(
            "The GPU ran out of memory, and nothing was written. Free the GPU of other work, choose another with "
            "`device='cuda:1'`, lower `batch_size` if you raised it, or pass `device='cpu'`."
        ) from error


def available_threads() -> int:
    """The least number of threads that the system, a scheduler and the user's own settings allow."""
    from joblib import cpu_count  # knows the affinity mask and the quotas of cgroups

    values = (os.environ.get(name, "") for name in _CPU_LIMITS)
    limits = [int(value) for value in values if value.isdecimal() and int(value) > 0]
    limits += [library["num_threads"] for library in _libraries(len(sys.modules)).select(user_api="blas").info()]
    if torch := sys.modules.get("torch"):
        limits.append(torch.get_num_threads())
    return min([cpu_count(), *limits])


@contextmanager
def one_thread() -> Iterator[None]:
    """Run the loaded torch, OpenMP and BLAS on one thread within the block, and restore the settings after it."""
    torch = sys.modules.get("torch")
    # Only this report has the threads of torch's MKL, which it lists last. `threadpool_limits` does not lower them.
    report = torch.__config__.parallel_info() if torch else ""
    counts = [int(count) for count in re.findall(r"get_(?:num|max)_threads\(\) : (\d+)", report)]
    libraries = _libraries(len(sys.modules))
    # Only what this block changes is restored, so that overlapping blocks in other threads may end in any order.
    changed = [own["filepath"] for own in libraries.info() if own["num_threads"] > 1 or own["user_api"] == "openmp"]
    with libraries.select(filepath=changed).limit(limits=1), ExitStack() as stack:
        if torch and max(counts) > 1:
            stack.callback(torch.set_num_threads, counts[-1])
            torch.set_num_threads(1)
        yield


@functools.lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """The loaded libraries. A scan takes 10 ms, and only an import can add one."""
    return ThreadpoolController()
