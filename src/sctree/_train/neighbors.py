"""Exact nearest neighbours by blocked matrix products: nothing to compile, and the same code on a GPU."""

from __future__ import annotations

import torch

_DISTANCES_PER_BLOCK = 2**22


def squared_distances(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """All squared Euclidean distances between the rows of `a` and of `b`."""
    return (torch.addmm(b.square().sum(1), a, b.T, alpha=-2) + a.square().sum(1, keepdim=True)).clamp_min(0)


@torch.no_grad()
def nearest_neighbors(
    points: torch.Tensor, k: int, queries: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Distances to, and row numbers of, each query's `k` nearest points, nearest first.

    Without `queries`, each point's neighbours other than itself. `k` is capped by the number of points.
    """
    centre = points.mean(0)  # far from the origin, the expanded square would cancel badly
    points = points - centre
    own = queries is None
    queries = points if queries is None else queries - centre
    k = min(k, len(points) - own)
    norms = points.square().sum(1)
    step = max(1, min(_DISTANCES_PER_BLOCK // len(points), len(queries)))
    # Allocated once: fresh blocks would spend half the time in page faults and fragment the heap.
    buffer = points.new_empty(step, len(points))
    nearest = points.new_empty(len(queries), k)
    indices = points.new_empty(len(queries), k, dtype=torch.long)
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        scores = torch.addmm(norms, queries[rows], points.T, alpha=-2, out=buffer[: len(queries[rows])])
        if own:
            scores.diagonal(start).fill_(torch.inf)
        nearest[rows], indices[rows] = scores.topk(k, largest=False)
    return (nearest + queries.square().sum(1, keepdim=True)).clamp_min(0).sqrt(), indices
