"""Multilayer perceptrons that are seeded privately and stored as plain arrays."""

import copy
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from sctree._settings import settings
from sctree._train.device import rows_per_block
from sctree._train.runtime import SERIAL, Runtime, joined_rows


def linear(n_in: int, n_out: int, generator: torch.Generator) -> nn.Linear:
    """A linear layer that is initialised from `generator` instead of torch's global one."""
    layer = nn.Linear(n_in, n_out, device="meta")  # which draws nothing
    for name, empty in list(layer.named_parameters()):
        values = torch.rand(empty.shape, generator=generator, device=generator.device)
        layer.register_parameter(name, nn.Parameter((2 * values - 1) * n_in**-0.5))
    return layer


def mlp(sizes: Sequence[int], generator: torch.Generator, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Linear layers of these sizes, on the generator's device, with no activation after the last."""
    layers = [part for n_in, n_out in pairwise(sizes) for part in (linear(n_in, n_out, generator), activation())]
    return nn.Sequential(*layers[:-1])


def training_forward(network: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
    """``network(*inputs)``, in bfloat16 if the settings say so. The output is float32, as losses need."""
    device = inputs[0].device
    if not settings.bfloat16 or (device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8):
        return network(*inputs)
    with torch.autocast(device.type, torch.bfloat16):
        return network(*inputs).float()


def export_weights(module: nn.Module, names: Mapping[str, str]) -> dict[str, np.ndarray]:
    """The module's weights as arrays. `names` gives the attribute behind each word of a stored, dotted key."""
    stored = {attribute: word for word, attribute in names.items()}
    tensors = module.state_dict()
    return {_translate(path, stored): tensor.detach().cpu().numpy().copy() for path, tensor in tensors.items()}


def load_weights(module: nn.Module, weights: Mapping[str, np.ndarray], names: Mapping[str, str]) -> None:
    """The inverse of `export_weights`."""
    tensors = {_translate(key, names): torch.tensor(np.asarray(array)) for key, array in weights.items()}
    module.load_state_dict(tensors)


def _translate(path: str, words: Mapping[str, str]) -> str:
    return ".".join(word if word.isdigit() or word in ("weight", "bias") else words[word] for word in path.split("."))


def apply_in_blocks(module: nn.Module, points: np.ndarray, runtime: Runtime = SERIAL, out: Any = None) -> np.ndarray:
    """The module's output for every row, computed on the module's device. It may go `out` into the `points` themselves.

    It runs in float64, so that a cell's rounded result does not depend on the rows beside it.
    """
    precise = copy.deepcopy(module).double().eval().requires_grad_(False)
    weights = list(precise.parameters())
    device = weights[0].device
    step = rows_per_block(2 * max(max(weight.shape) for weight in weights), device)

    def apply(start: int) -> np.ndarray:
        block = torch.tensor(points[start : start + step], device=device)
        return precise(block.double()).float().cpu().numpy()

    return joined_rows(runtime.map(apply, range(0, max(len(points), 1), step)), len(points), out)
