"""Data-parallel training across the processes that torchrun starts, through Lightning Fabric.

All ranks draw the same minibatches and take the same steps. Each runs the network on its share of a minibatch
and gathers the others' outputs, so every loss sees all negatives and all cells of a code, as in one process.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

import torch

if TYPE_CHECKING:
    from lightning.fabric import Fabric

T = TypeVar("T")
_fabric: ContextVar[Fabric | None] = ContextVar("fabric", default=None)


@functools.cache
def _launch(accelerator: str) -> Fabric:
    from lightning.fabric import Fabric

    world = int(os.environ["WORLD_SIZE"])
    local = int(os.environ["LOCAL_WORLD_SIZE"])
    fabric = Fabric(accelerator=accelerator, strategy="ddp", devices=local, num_nodes=world // local)
    fabric.launch()
    return fabric


@contextmanager
def together(device: torch.device, identity: str) -> Iterator[None]:
    """Share the training within the block among all ranks, which must agree on the fit's `identity`."""
    fabric = _launch(device.type)
    if fabric.all_reduce(torch.tensor(float(fabric.broadcast(identity) != identity)), reduce_op="sum"):  # type: ignore[arg-type]
        raise ValueError(
            "The processes that torchrun started train one model together, but their cells, options or `rng` differ. "
            "Give each the same AnnData and the same arguments."
        )
    token = _fabric.set(fabric)
    try:
        yield
    finally:
        _fabric.reset(token)


def from_first_rank(value: T) -> T:
    """The first rank's `value`, for decisions that rounding could tip differently on another device."""
    fabric = _fabric.get()
    return value if fabric is None else fabric.broadcast(value)


def shared_forward(network: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
    """``network(*inputs)`` in training: its rows shared among the ranks, and in bfloat16 where the GPU has it.

    The output is float32, so that distances and losses keep their precision.
    """
    fabric = _fabric.get()
    if fabric is None:
        return _forward(network, inputs)
    n_rows = len(inputs[0])
    size = fabric.world_size
    rank = fabric.global_rank
    share = -(-n_rows // size)
    rows = torch.arange(rank * share, (rank + 1) * share, device=inputs[0].device).clamp_max(n_rows - 1)
    own = _forward(network, [tensor[rows] for tensor in inputs])
    parts = [torch.empty_like(own) for _ in range(size)]
    torch.distributed.all_gather(parts, own.detach().contiguous())  # Fabric's own calls a deprecated function
    parts[rank] = torch.lerp(own.detach(), own, size)  # the mean over ranks then adds up their gradients
    return torch.cat(parts)[:n_rows]


def _forward(network: Callable[..., torch.Tensor], inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    if not _has_bfloat16(inputs[0].device):
        return network(*inputs)
    with torch.autocast(inputs[0].device.type, torch.bfloat16):
        return network(*inputs).float()


@functools.cache
def _has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_available() and torch.cuda.get_device_capability(device)[0] >= 8


@torch.no_grad()
def average(tensors: Sequence[torch.Tensor]) -> None:
    """Replace each tensor by its mean over the ranks, in one exchange."""
    fabric = _fabric.get()
    if fabric is not None:
        mean = fabric.strategy.all_reduce(torch.cat([tensor.flatten() for tensor in tensors]), reduce_op="mean")
        for tensor, part in zip(tensors, mean.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))
