"""The tree's encoder: a fixed whitening, and then a multilayer perceptron."""

import torch
from torch import nn

from sctree._train.mlp import mlp
from sctree._train.neighbors import nearest_neighbors
from sctree._train.runtime import Runtime
from sctree.models.tree.config import HDTreeConfig

_FEWEST_FEATURES_FOR_ANGLES = 8


def new_encoder(n_features: int, config: HDTreeConfig, generator: torch.Generator) -> nn.Sequential:
    """An untrained encoder on the generator's device."""
    sizes = [n_features, *[config.n_hidden] * config.n_layers, config.n_latent]
    network = mlp(sizes, generator)
    if config.anchor_weight:
        network = Residual(*network)
        for weight in network[-1].parameters():
            weight.detach().zero_()
    return nn.Sequential(Whitening(n_features, enabled=config.whiten), network).to(generator.device)


def resized(x: torch.Tensor, width: int) -> torch.Tensor:
    """The first `width` columns, with zeros for any that are lacking."""
    return nn.functional.pad(x, (0, width - x.shape[1]))


class Residual(nn.Sequential):
    """Adds its layers' output to their input."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Apply the layers."""
        change = super().forward(x)
        return change + resized(x, change.shape[1])


class Whitening(nn.Module):
    """Centres and rescales cells so that the noise between neighbours is the same in every direction.

    With enough features, each cell is then scaled to one length, so that distances are angles.
    """

    mean: torch.Tensor
    matrix: torch.Tensor

    def __init__(self, n_features: int, *, enabled: bool) -> None:
        super().__init__()
        self.enabled = enabled and n_features >= _FEWEST_FEATURES_FOR_ANGLES
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("matrix", torch.eye(n_features) if self.enabled else torch.ones(()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Features with a mean square of 1."""
        if not self.enabled:
            return (x - self.mean) * self.matrix
        return nn.functional.normalize((x - self.mean) @ self.matrix, dim=1) * x.shape[1] ** 0.5

    @torch.no_grad()
    def fit(self, points: torch.Tensor, config: HDTreeConfig, runtime: Runtime) -> None:
        """Fit the mean and the matrix to these cells."""
        self.mean = points.mean(0)
        centred = points - self.mean
        if self.enabled:
            self.matrix = noise_whitening(centred, config, runtime)
        else:
            self.matrix = centred.double().square().mean().clamp_min(1e-60).rsqrt().float()


def as_angles(centred: torch.Tensor) -> torch.Tensor:
    """The cells at unit length, if they have enough features for that."""
    return nn.functional.normalize(centred, dim=1) if centred.shape[1] >= _FEWEST_FEATURES_FOR_ANGLES else centred


def noise_whitening(centred: torch.Tensor, config: HDTreeConfig, runtime: Runtime, size: int = 1500) -> torch.Tensor:
    """The matrix that whitens the differences between `size` cells and their neighbours after half a whitening."""
    rough = as_angles(centred @ _covariance_power(centred, -0.25, config.whitening_floor))
    probes = torch.arange(0, len(rough), len(rough) // size + 1, device=rough.device)
    k = min(config.n_neighbors, len(rough) // 5) + 1
    neighbors = nearest_neighbors(rough, k, rough[probes], runtime=runtime)[1][:, 1:]
    return _covariance_power((centred[neighbors] - centred[probes, None]).flatten(0, 1), -0.5, config.whitening_floor)


def _covariance_power(rows: torch.Tensor, power: float, floor: float) -> torch.Tensor:
    rows = rows.double()
    variances, axes = torch.linalg.eigh(rows.T @ rows / max(len(rows), 1))
    if not variances[-1] > 0:  # every neighbour is a duplicate
        return torch.eye(len(axes), device=rows.device)
    variances = variances.clamp_min(floor * variances.mean())
    return ((axes * variances**power) @ axes.T).float()
