"""Runs independent tasks, such as row blocks and subtrees, on the workers of the user's Dask client."""

import importlib
import operator
import sys
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from sctree._train.runtime import one_thread

R = TypeVar("R")


def active_client() -> Any:
    """The user's ``distributed.Client``, or None. Nothing is imported that the user has not imported."""
    if sys.modules.get("distributed"):
        with suppress(ValueError):  # `import_module` waits if Dask is just importing it on another thread
            return importlib.import_module("distributed").default_client()
    return None


def map_on_workers(
    function: Callable[[Any], R], items: Iterator[Any], client: Any, name: str, per_graph: int = 1
) -> Iterator[R]:
    """``map(function, items)`` on the workers of `client`, which also compute Dask's delayed values in the items.

    Few items are held at a time. Small ones can be sent together, `per_graph` at once. The dashboard shows the `name`.
    """
    from dask.delayed import delayed

    most_waiting = 2 * max(sum(client.nthreads().values()), 1)
    own = partial(_on_one_thread, function, "torch" in sys.modules)
    run = delayed(operator.call)
    futures: deque[Any] = deque()
    while batch := list(islice(items, per_graph)):
        task = delayed(own, traverse=False, pure=False)  # sent once for each graph
        graph = [run(task, item, dask_key_name=f"{name}-{uuid.uuid4().hex}") for item in batch]
        with warnings.catch_warnings():
            # Dask advises to scatter large arguments, but it cannot restore those when their worker dies.
            warnings.filterwarnings("ignore", "Sending large graph")
            futures.extend(client.compute(graph, optimize_graph=False))
        while len(futures) > most_waiting:
            yield futures.popleft().result()
    while futures:
        yield futures.popleft().result()


def _on_one_thread(function: Callable[[Any], R], uses_torch: bool, item: Any) -> R:
    """``function(item)``, which then rounds on a worker as it would locally."""
    if uses_torch:
        importlib.import_module("torch")  # only a library that is loaded can be limited
    with one_thread():
        return function(item)
