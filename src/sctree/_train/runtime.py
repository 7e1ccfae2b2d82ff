"""The device, the threads and the progress bar of one call, which each step receives as an argument."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from sctree._settings import in_notebook, settings
from sctree._train.threads import available_threads, one_thread, parallel_map

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Runtime:
    """Where a computation runs, and whether it shows its progress."""

    device: str = "cpu"
    n_threads: int = 1
    progress: bool = False

    @property
    def serial(self) -> Runtime:
        """The runtime for a task of `map`: the same device, with one thread and no progress bar."""
        return Runtime(self.device)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """``map(function, items)`` on the threads, in order. Tasks do not inherit torch's ``no_grad``."""
        return parallel_map(function, items, self.n_threads)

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


def joined_rows(blocks: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """``np.concatenate`` of at least one block, in half the memory since no block is kept."""
    done = 0
    for number, block in enumerate(blocks):
        if not number:
            rows = np.empty((n_rows, *block.shape[1:]), block.dtype)
        rows[done : done + len(block)] = block
        done += len(block)
    return rows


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
        if "CUDA" in str(error) and ("out of memory" in str(error) or "CUBLAS_STATUS_ALLOC_FAILED" in str(error)):
            raise _out_of_memory(error) from error
        raise


def _out_of_memory(error: RuntimeError) -> RuntimeError:
    import torch

    traceback.clear_frames(error.__traceback__)  # a notebook keeps the last traceback, and with it the tensors
    torch.cuda.empty_cache()
    return torch.cuda.OutOfMemoryError(
        "The GPU ran out of memory, and nothing was written. Free the GPU of other work, choose another with "
        "`device='cuda:1'`, lower `batch_size` if you raised it, or pass `device='cpu'`."
    )
