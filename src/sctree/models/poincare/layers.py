"""The encoder into the Poincaré ball. This is the one module that imports geoopt."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from sctree._train.mlp import linear, mlp, training_forward
from sctree.models.poincare.config import PoincareConfig

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", message=".*torch.jit.*")
    from geoopt.manifolds.stereographic import math as ball

# geoopt's limit in float32. It holds in float64 too, so that a fitted model computes what was trained.
MAX_NORM = 1 - 4e-3


def exp_origin(vectors: torch.Tensor) -> torch.Tensor:
    """The exponential map at the origin, up to a norm of `MAX_NORM`."""
    length = vectors.norm(dim=-1, keepdim=True).clamp_min(1e-12)
    return vectors * (length.tanh().clamp_max(MAX_NORM) / length)


class MobiusBlock(nn.Module):
    """Takes vectors onto the ball and through Möbius linear layers, with a ReLU in the tangent space between them."""

    def __init__(self, sizes: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        self.layers = nn.ModuleList(linear(n_in, n_out, generator) for n_in, n_out in pairwise(sizes))

    # TorchScript rewrites geoopt's functions after a few calls, so a first fit would round unlike a second.
    @torch.jit.optimized_execution(False)  # type: ignore[attr-defined]
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        """Points in the ball."""
        points = exp_origin(vectors)
        k = vectors.new_full((), -1)
        layer: Any
        for number, layer in enumerate(self.layers):
            if number:
                points = exp_origin(ball.logmap0(points, k=k).relu())
            points = exp_origin(nn.functional.linear(ball.logmap0(points, k=k), layer.weight))  # W ⊗ points
            points = ball.mobius_add(points, exp_origin(layer.bias), k=k)
            points = points * (MAX_NORM / points.norm(dim=-1, keepdim=True).clamp_min(MAX_NORM))
        return points


class Encoder(nn.Module):
    """A Euclidean projection block followed by a hyperbolic block."""

    shift: torch.Tensor
    scale: torch.Tensor

    def __init__(self, n_features: int, config: PoincareConfig, generator: torch.Generator) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(n_features, device=generator.device))
        self.register_buffer("scale", torch.ones(1, device=generator.device))
        sizes = [n_features, *[config.width] * config.n_layers]
        self.projection = mlp(sizes, generator)
        if config.n_layers:
            self.projection.append(nn.ReLU())
        if config.n_mobius_layers:
            inner = [config.width] * (config.n_mobius_layers - 1)
            self.hyperbolic = nn.Sequential(MobiusBlock([sizes[-1], *inner, config.n_components], generator))
        else:
            tangent = mlp([sizes[-1], config.n_components], generator)
            self.hyperbolic = tangent.append(MobiusBlock([config.n_components], generator))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Points in the ball."""
        return self.hyperbolic(self.projection((x - self.shift) / self.scale))

    @torch.no_grad()
    def start_at(self, x: torch.Tensor, tangents: torch.Tensor, ridge: float = 0.1) -> None:
        """Set the linear map to the tangent space by ridge regression, so that `x` begins near these `tangents`."""
        hidden = self.project(x).double()
        mean = hidden.mean(0)
        hidden -= mean
        gram = hidden.T @ hidden
        gram.diagonal().add_(ridge * gram.diagonal().mean() + 1e-30)
        weight = torch.linalg.solve(gram, hidden.T @ tangents.double()).T
        layer: Any = self.hyperbolic[0]
        layer.weight[: len(weight)] = weight
        layer.bias[: len(weight)] = -weight @ mean

    def project(self, x: torch.Tensor) -> torch.Tensor:
        """The projection block in training. It alone may run in bfloat16, since the ball needs more digits."""
        return training_forward(self.projection, (x - self.shift) / self.scale)
