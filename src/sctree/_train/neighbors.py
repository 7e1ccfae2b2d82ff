"""Nearest neighbours by blocked matrix products: nothing to compile, and the same code on a GPU."""

from collections.abc import Iterator

import torch
from torch.nn import functional

from sctree._train.device import rows_per_block
from sctree._train.kmeans import kmeans, nearest_row
from sctree._train.runtime import SERIAL, Runtime

_POINTS_PER_GROUP = 256
_QUERIES_PER_TASK = 512


def squared_distances(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """All squared Euclidean distances between the rows of `a` and of `b`."""
    return (torch.addmm(b.square().sum(1), a, b.T, alpha=-2) + a.square().sum(1, keepdim=True)).clamp_min(0)


@torch.no_grad()
def nearest_neighbors(
    points: torch.Tensor,
    k: int,
    queries: torch.Tensor | None = None,
    *,
    runtime: Runtime = SERIAL,
    n_candidates: int = 3000,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Distances to, and row numbers of, each query's `k` nearest points, nearest first.

    Without `queries`, each point's neighbours other than itself. `k` is capped by the number of points.

    The search is exact among up to twice `n_candidates` points. More are divided into k-means groups,
    and a query is compared with its own group and with the `n_candidates` points that come nearest to joining it.
    """
    centre = points.mean(0)  # far from the origin, the expanded square would cancel badly
    points = points - centre
    is_own = queries is None
    queries = points if queries is None else queries - centre
    k = min(k, len(points) - is_own)
    n_candidates = max(n_candidates, 4 * k)
    left = functional.pad(queries, (0, 1), value=1)
    right = torch.cat([-2 * points, points.square().sum(1, keepdim=True)], 1)  # |p|² - 2 q·p as one product
    everyone = torch.arange(len(points), device=points.device)
    distances = points.new_empty(len(queries), k)
    indices = everyone.new_empty(len(queries), k)

    def search(task: tuple[torch.Tensor, torch.Tensor]) -> None:
        rows, candidates = task
        among = right.index_select(0, candidates).T.contiguous()
        for block in rows.split(rows_per_block(len(candidates), points.device)):
            scores = left.index_select(0, block) @ among
            if is_own:
                scores.scatter_(1, torch.searchsorted(candidates, block)[:, None], torch.inf)
            distances[block], nearest = scores.topk(k, largest=False)
            indices[block] = candidates.take(nearest)

    tasks: Iterator[tuple[torch.Tensor, torch.Tensor]]
    if len(points) <= 2 * n_candidates:
        tasks = ((rows, everyone) for rows in torch.arange(len(queries), device=points.device).split(_QUERIES_PER_TASK))
    else:
        tasks = _groups_with_candidates(points, None if is_own else queries, n_candidates)
    list(runtime.map(search, tasks))
    return distances.add_(queries.square().sum(1, keepdim=True)).clamp_min_(0).sqrt_(), indices


def _groups_with_candidates(
    points: torch.Tensor, queries: torch.Tensor | None, n_candidates: int
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each group, the rows of its queries and the sorted rows of its candidates."""
    centres = kmeans(points[::4], len(points) // _POINTS_PER_GROUP, seed=0, rounds=3)[0]
    group = nearest_row(centres, points)
    own = (points - centres[group]).square().sum(1) - points.square().sum(1)
    query_group = group if queries is None else nearest_row(centres, queries)
    for number, centre in enumerate(centres):
        # How much further a point is from this centre than from its own. Outliers thus stay with their group.
        excess = torch.addmv(centre.square().sum() - own, points, centre, alpha=-2)
        is_candidate = (group == number).index_fill_(0, excess.topk(n_candidates, largest=False, sorted=False)[1], True)
        yield (query_group == number).nonzero()[:, 0], is_candidate.nonzero()[:, 0]
