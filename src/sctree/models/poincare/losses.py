"""The terms of the Poincaré map's loss.

The default loss also has its gradient in closed form, which saves a third of a fit's time.
"""

import math

import torch

from sctree._train.device import sum_by_group
from sctree.models.poincare.config import PoincareConfig
from sctree.models.poincare.layers import MAX_NORM

MIN_MISFIT = 1e-3  # keeps the gradient of the square root finite
_ROUNDING_ERROR = 100  # units in the last place that cosh d loses at a radius of 3; far less than the kernel resolves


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
    negatives = log_similarity(distance(points, points[: config.n_negatives]), config)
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


def has_closed_form(config: PoincareConfig) -> bool:
    """Whether `default_losses` computes this configuration's loss."""
    is_cauchy = config.similarity == "cauchy" and config.temperature == 1
    return is_cauchy and config.positives == "neighbors" and config.global_weight > 0 and not config.n_mobius_layers


def default_losses(
    tangents: torch.Tensor, neighbors: torch.Tensor, weights: torch.Tensor, paths: torch.Tensor, config: PoincareConfig
) -> dict[str, torch.Tensor]:
    """`neighbor_loss` and `global_losses`, at `exp_origin` of the `tangents` of the landmarks and then the batch.

    `paths` is landmarks × batch. The first term carries the gradient of the sum of all three.
    """
    n_landmarks = len(paths)
    max_length = math.atanh(MAX_NORM)
    with torch.no_grad():
        # On the hyperboloid, cosh d = t t' - s·s'. Coordinates × points, so that operations run along the long axis.
        direction = tangents.T.clone(memory_format=torch.contiguous_format)
        length = direction.square().sum(0, keepdim=True).sqrt_().clamp_min_(1e-12)
        direction.div_(length)
        radius = length.clamp_max(max_length).mul_(2).sinh_()
        time = radius.square().add_(1).sqrt_()
        lifted = torch.cat([time, radius * direction])
        mirrored = torch.cat([lifted[:1], -lifted[1:]])
        batch = lifted[:, n_landmarks:]
        targets = mirrored[:, : n_landmarks + config.n_negatives]

        excess = torch.outer(targets[0], batch[0]).sub_(1)
        for of_targets, of_batch in zip(targets[1:], batch[1:], strict=True):  # quicker than so thin a product
            excess.addcmul_(of_targets[:, None], of_batch)
        distances, inverse_sinh = _distances_(excess)
        slope = torch.empty_like(distances)  # of the loss in each distance
        terms = _global_terms(distances[:n_landmarks], paths, config, out=slope[:n_landmarks])
        repulsion = _repulsion(distances[n_landmarks:], config, out=slope[n_landmarks:])
        slope.mul_(inverse_sinh)
        attraction, to_batch = _attraction(batch, mirrored[:, n_landmarks:], neighbors, weights, config)

        gradient = torch.zeros_like(lifted)
        gradient[:, n_landmarks:] = to_batch.addmm_(targets, slope)
        gradient[:, : targets.shape[1]] += mirrored[:, n_landmarks:] @ slope.T
        # Back to the tangent space: along each vector, unless it is clipped, and across it.
        outwards = (gradient[1:] * direction).sum(0)
        along = (gradient[0] * radius + outwards * time).mul_(length < max_length).mul_(2)
        across = gradient[1:].addcmul_(outwards, direction, value=-1).mul_(radius / length)
        gradient = across.addcmul_(along, direction)
    zero_with_gradient = ((tangents - tangents.detach()) * gradient.T).sum()
    return {"contrastive": attraction + repulsion + zero_with_gradient, **terms}


def _distances_(excess: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The distances d, written over their `excess` of ``cosh d - 1``, and ``1 / sinh d``."""
    excess.clamp_min_(_ROUNDING_ERROR * torch.finfo(excess.dtype).eps)
    squared_sinh = (excess + 2).mul_(excess)
    inverse_sinh = squared_sinh.rsqrt()
    return excess.addcmul_(squared_sinh, inverse_sinh).log1p_(), inverse_sinh


def _repulsion(distances: torch.Tensor, config: PoincareConfig, *, out: torch.Tensor) -> torch.Tensor:
    """The mean of ``log Σ K``, with ``K = 1 / (d² + width²)``. Its derivative ``-2 d K² / Σ K`` goes to `out`."""
    kernel = torch.mul(distances, distances, out=out).add_(config.kernel_width**2).reciprocal_()
    kernel.diagonal().zero_()
    totals = kernel.sum(0)
    kernel.mul_(kernel).mul_(distances).mul_(-2 / (len(totals) * totals))
    return totals.log().mean()


def _attraction(
    batch: torch.Tensor, mirrored: torch.Tensor, neighbors: torch.Tensor, weights: torch.Tensor, config: PoincareConfig
) -> tuple[torch.Tensor, torch.Tensor]:
    """The weighted sum of ``-log K`` over the neighbours, and its gradient on the hyperboloid."""
    columns = neighbors.ravel().expand(len(batch), -1)
    listed = mirrored.gather(1, columns).unflatten(1, neighbors.shape)
    distances, inverse_sinh = _distances_((listed * batch[:, None]).sum(0).sub_(1))
    inverse_kernel = (distances * distances).add_(config.kernel_width**2)
    slope = distances.mul_(weights).mul_(inverse_sinh).div_(inverse_kernel).mul_(2)
    gradient = listed.mul_(slope).sum(1)
    for coordinate, pulls in zip(gradient, slope * mirrored[:, None], strict=True):
        coordinate += sum_by_group(pulls.ravel(), columns[0], len(coordinate))
    return inverse_kernel.log_().mul_(weights).sum(), gradient


def _global_terms(
    distances: torch.Tensor, paths: torch.Tensor, config: PoincareConfig, *, out: torch.Tensor
) -> dict[str, torch.Tensor]:
    """`global_losses`. The derivative of their sum goes to `out`."""
    mean = distances.mean()
    x = (distances - mean).ravel()
    y = out.copy_(paths).sub_(out.mean()).ravel()
    xx = x.dot(x)
    yy = y.dot(y)
    inverse_norms = (xx * yy + 1e-12).rsqrt()
    r = x.dot(y) * inverse_norms
    misfit = (1 + MIN_MISFIT - r).sqrt()
    size = (xx / len(x) + mean * mean).sqrt()
    excess = size - config.spread
    # ∂r/∂d = (y - r x |y| / |x|) / (|x| |y|), and ∂size/∂d = d / (n size).
    y.addcmul_(x, -r * yy * inverse_norms).mul_(inverse_norms / misfit * (-config.global_weight / 2))
    out.addcmul_(distances, excess / size, value=2 / len(x))
    return {"global": config.global_weight * misfit, "spread": excess * excess}
