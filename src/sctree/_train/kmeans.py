"""k-means on the device."""

from __future__ import annotations

import torch

from sctree._train.neighbors import nearest_neighbors

_ROUNDS = 15


@torch.no_grad()
def kmeans(points: torch.Tensor, k: int, seed: int, rounds: int = _ROUNDS) -> tuple[torch.Tensor, torch.Tensor]:
    """At most `k` centres, none empty, and each point's centre.

    scikit-learn's own rounds add up their threads' parts in any order, so they would not repeat exactly.
    """
    from sklearn.cluster import kmeans_plusplus

    start = kmeans_plusplus(points.cpu().numpy(), min(k, len(points)), random_state=seed)[1]
    centres = points[torch.as_tensor(start, device=points.device)]
    for _ in range(rounds):
        group = nearest_neighbors(centres, 1, points)[1][:, 0]
        _, group, sizes = group.unique(return_inverse=True, return_counts=True)
        centres = points.new_zeros(len(sizes), points.shape[1]).index_add_(0, group, points) / sizes[:, None]
    return centres, group
