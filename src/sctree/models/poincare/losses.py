"""The terms of the Poincaré map's loss."""

import torch

from sctree.models.poincare.config import PoincareConfig

N_NEGATIVES = 128  # more of them hardly keep types together better
MIN_MISFIT = 1e-3  # keeps the gradient of the square root finite


def distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Hyperbolic distances between the rows of `a` and of `b`, with broadcasting over leading axes."""
    euclidean = torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")  # a product would cancel near the rim
    scale_a = (1 - a.square().sum(-1)).rsqrt()
    scale_b = (1 - b.square().sum(-1)).rsqrt()
    return 2 * torch.asinh(euclidean * scale_a[..., None] * scale_b[..., None, :])


def log_similarity(distances: torch.Tensor, config: PoincareConfig) -> torch.Tensor:
    """The logits of InfoNCE."""
    if config.similarity == "inverse":
        return (1 + distances).reciprocal() / config.temperature
    return (distances.square() + config.kernel_width**2).log() * (-1 / config.temperature)


def view_loss(to_views: torch.Tensor, config: PoincareConfig) -> torch.Tensor:
    """InfoNCE over the distances from cells to the corrupted views of a batch. The diagonal holds the positives."""
    return -log_similarity(to_views, config).log_softmax(1).diagonal().mean()


def neighbor_loss(
    points: torch.Tensor, neighbors: torch.Tensor, weights: torch.Tensor, config: PoincareConfig
) -> torch.Tensor:
    """InfoNCE with the first `points` as negatives, and `neighbors` (ranks × points) as weighted positives."""
    negatives = log_similarity(distance(points, points[:N_NEGATIVES]), config)
    negatives.diagonal().fill_(-torch.inf)
    listed = points[neighbors.T]
    positives = log_similarity(distance(points[:, None], listed)[:, 0], config)
    return negatives.logsumexp(1).mean() - (weights.T * positives).sum()


def global_losses(on_map: torch.Tensor, paths: torch.Tensor, config: PoincareConfig) -> dict[str, torch.Tensor]:
    """How far the distances `on_map` are from correlating with the graph's `paths`, and from the wanted size."""
    x = (on_map - on_map.mean()).ravel()
    y = (paths - paths.mean()).ravel()
    correlation = x.dot(y) * (x.dot(x) * y.dot(y) + 1e-12).rsqrt()
    # The square root keeps the gradient large near a perfect fit, without which a linear trajectory folds.
    misfit = (1 + MIN_MISFIT - correlation).sqrt()
    # A correlation leaves the size free. Squares weigh distant groups more, which keeps them off the rim.
    size = on_map.square().mean().sqrt()
    return {"global": config.global_weight * misfit, "spread": (size - config.spread).square()}
