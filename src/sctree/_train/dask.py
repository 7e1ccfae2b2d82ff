"""Runs independent tasks, such as row blocks and subtrees, on the workers of the user's Dask client."""

import importlib
import operator
import sys
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from sctree._train.runtime import one_thread

R = TypeVar("R")

_TASKS_PER_GRAPH = 256  # results wait on the workers until they are fetched


def active_client() -> Any:
    """The user's ``distributed.Client``, or None. Nothing is imported that the user has not imported."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def map_on_workers(function: Callable[[Any], R], items: Iterable[Any], client: Any) -> Iterator[R]:
    """``map(function, items)`` on the workers of `client`, with few items held at a time."""
    most_waiting = 2 * max(sum(client.nthreads().values()), 1)
    task = partial(_on_one_thread, function, "torch" in sys.modules)
    futures: deque[Any] = deque()
    for item in items:
        futures.append(_send(client.submit, task, item, key=f"task-{uuid.uuid4().hex}"))
        if len(futures) > most_waiting:
            yield futures.popleft().result()
    while futures:
        yield futures.popleft().result()


def map_delayed(function: Callable[[Any], R], items: Iterable[Any], client: Any) -> Iterator[R]:
    """As `map_on_workers`, for items that hold Dask's delayed values, which the workers compute."""
    from dask.delayed import delayed

    own = partial(_on_one_thread, function, "torch" in sys.modules)
    task = delayed(own, traverse=False, pure=False)  # sent once for each graph
    run = delayed(operator.call)
    calls = (run(task, item, dask_key_name=f"block-{uuid.uuid4().hex}") for item in items)
    while graph := list(islice(calls, _TASKS_PER_GRAPH)):
        futures = deque(_send(client.compute, graph, optimize_graph=False))
        while futures:
            yield futures.popleft().result()


def _send(send: Callable[..., R], *args: Any, **kwargs: Any) -> R:
    """Dask advises to scatter large arguments, but it cannot restore those when their worker dies."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return send(*args, **kwargs)


def _on_one_thread(function: Callable[[Any], R], uses_torch: bool, item: Any) -> R:
    """``function(item)``, which then rounds on a worker as it would locally."""
    if uses_torch:
        importlib.import_module("torch")  # only a library that is loaded can be limited
    with one_thread():
        return function(item)
