"""The default loss of the Poincaré map with its gradient in closed form, which saves a third of a fit's time."""

import math

import torch

from sctree._train.device import sum_by_group
from sctree.models.poincare.config import PoincareConfig
from sctree.models.poincare.layers import MAX_NORM
from sctree.models.poincare.losses import MIN_MISFIT, N_NEGATIVES

_ROUNDING_ERROR = 100  # units in the last place that cosh d loses at a radius of 3; far less than the kernel resolves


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
        targets = mirrored[:, : n_landmarks + N_NEGATIVES]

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
