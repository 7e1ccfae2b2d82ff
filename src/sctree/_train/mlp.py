"""Multilayer perceptrons that are seeded privately and stored as plain arrays."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn

_ROWS_PER_BLOCK = 8192


class Linear(nn.Module):
    """``nn.Linear``, initialised from `generator` instead of torch's global one."""

    def __init__(self, n_in: int, n_out: int, generator: torch.Generator) -> None:
        super().__init__()

        def uniform(*shape: int) -> nn.Parameter:
            values = torch.rand(shape, generator=generator, device=generator.device)
            return nn.Parameter((2 * values - 1) * n_in**-0.5)

        self.weight, self.bias = uniform(n_out, n_in), uniform(n_out)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Apply the layer."""
        return nn.functional.linear(x, self.weight, self.bias)


def mlp(
    sizes: Sequence[int], generator: torch.Generator, activation: Callable[[], nn.Module] = nn.ReLU
) -> nn.Sequential:
    """Linear layers of these sizes, on the generator's device, with no activation after the last."""
    layers = [part for n_in, n_out in pairwise(sizes) for part in (Linear(n_in, n_out, generator), activation())]
    return nn.Sequential(*layers[:-1])


def export_weights(module: nn.Module) -> dict[str, np.ndarray]:
    """The module's weights as arrays."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    """The inverse of `export_weights`."""
    module.load_state_dict({name: torch.tensor(np.asarray(array)) for name, array in weights.items()})


@torch.no_grad()
def apply_in_blocks(module: nn.Module, points: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """The module's output for every row, computed on the module's device.

    It runs in float64, so that a cell's rounded result does not depend on the rows beside it.
    """
    precise = copy.deepcopy(module).double().eval()
    device = next(precise.parameters()).device
    blocks = (points[start : start + _ROWS_PER_BLOCK] for start in range(0, max(len(points), 1), _ROWS_PER_BLOCK))
    return np.concatenate(
        [
            precise(torch.tensor(block, dtype=torch.float64, device=device)).cpu().numpy().astype(dtype)
            for block in blocks
        ]
    )
