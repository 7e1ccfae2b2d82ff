"""k-means on the device."""

import math

import numpy as np
import torch

from sctree._train.device import rows_per_block, sum_by_group


@torch.no_grad()
def kmeans(points: torch.Tensor, k: int, seed: int, rounds: int = 15) -> tuple[torch.Tensor, torch.Tensor]:
    """At most `k` centres, none empty, and each point's centre.

    scikit-learn's runs on the host alone, and adds up its threads' parts in any order, so it would not repeat exactly.
    """
    mean = points.mean(0)
    points = points - mean  # far from the origin, the expanded square would cancel badly
    centres = _greedy_start(points, min(k, len(points)), seed)
    ones = points.new_ones(len(points))
    for _ in range(rounds):
        group = nearest_row(centres, points)
        sizes = sum_by_group(ones, group, len(centres))[:, None]
        sums = sum_by_group(points, group, len(centres))
        centres = torch.where(sizes > 0, sums / sizes, centres)
    used, group = group.unique(return_inverse=True)
    return centres[used] + mean, group


def nearest_row(centres: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """Each point's nearest among a few `centres`. Both must lie around the origin."""
    half_norms = centres.square().sum(1) / 2
    blocks = points.split(rows_per_block(len(centres), points.device))
    return torch.cat([torch.addmm(half_norms, block, centres.T, alpha=-1).min(1).indices for block in blocks])


def _greedy_start(points: torch.Tensor, k: int, seed: int) -> torch.Tensor:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007): the best of a few points, drawn by their squared distance."""
    draws = np.random.default_rng(seed).random((k, 2 + int(math.log(k))))
    norms = points.square().sum(1, keepdim=True)
    ones = torch.ones_like(norms)
    # |a - b|² as one product.
    left = torch.cat([-2 * points, norms, ones], 1)
    right = torch.cat([points, ones, norms], 1).T.contiguous()
    chosen = [torch.tensor([int(draws[0, 0] * len(points))], device=points.device)]
    nearest = (left[chosen[0]] @ right).clamp_min_(0)
    for uniform in torch.as_tensor(draws[1:], device=points.device):
        cumulative = nearest[0].cumsum(0, dtype=torch.float64)
        trials = torch.searchsorted(cumulative, uniform * cumulative[-1])
        outcomes = (left[trials] @ right).clamp_max_(nearest)
        best = outcomes.sum(1).argmin(keepdim=True)
        nearest = outcomes.index_select(0, best).clamp_min_(0)
        chosen.append(trials[best])
    return points[torch.cat(chosen)]
