"""Stage 4: a path of states to each end, and the further routes that join those paths."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import dijkstra

from sctree.models.lineage.graph import StateGraph, backtrack, shortest_paths

_DETOUR = 100  # the factor on the cost of a step back in time, or through another end
_STILL_OPEN = 0.7  # of a fate's highest probability on the path so far
_ROUND = 0.7  # what counts as nearly all: of the way round a ring, and of the pseudotime that a loop spans
_SMALLEST_RING = 10  # in average edges; noise makes smaller ones


@dataclass(frozen=True)
class Route:
    """A further way to an end: from another root, or around a hole. Its last state lies on a lineage's path."""

    states: list[int]
    is_loop: bool  # whether it closes a ring that runs from the root to the latest cells


def trace(
    graph: StateGraph, time: np.ndarray, fates: np.ndarray, starts: list[int], ends: list[int]
) -> list[list[int]]:
    """A path to each end, from the start at the same place in `starts`. Longer ones are laid first.

    The others follow a laid path for as long as their own fate stays open on it, and then take the cheapest way.
    """
    costs = _forward_costs(graph, time)
    costs[ends] *= _DETOUR
    before = np.full(len(graph), -1)
    laid = list(dict.fromkeys(starts))
    for lineage in np.argsort(-time[ends], kind="stable"):
        end = ends[lineage]
        fate = fates[:, lineage]
        leads_there = np.isfinite(shortest_paths((costs * (time > time[:, None])).T, [end])[0])
        leads_there[starts[lineage]] = True
        open_ = [
            state
            for state in laid
            if leads_there[state]
            and (so_far := backtrack(state, before))[0] == starts[lineage]
            and fate[state] >= _STILL_OPEN * fate[so_far].max()
        ]
        last = [state for state in open_ if state not in before[open_]]
        path = backtrack(end, shortest_paths(costs, last)[1])
        path = path[max(step for step, state in enumerate(path) if state in laid) :]
        before[path[1:]] = path[:-1]
        laid += path[1:]
    return [backtrack(end, before) for end in ends]


def find_routes(
    graph: StateGraph, time: np.ndarray, fates: np.ndarray, starts: list[int], paths: list[list[int]]
) -> list[Route]:
    """The routes by which roots without a path of their own join one, and those that part from a path and meet it."""
    costs = _forward_costs(graph, time)
    routes = []
    laid = {state for path in paths for state in path}
    for start in starts:
        if start not in laid:
            way = backtrack(paths[fates[start].argmax()][-1], shortest_paths(costs, [start])[1])
            meeting = next(step for step, state in enumerate(way) if state in laid)
            routes.append(Route(way[: meeting + 1], is_loop=False))
    distance = dijkstra(graph.lengths)
    while hole := _around_a_hole(graph, distance, [*paths, *(route.states for route in routes)]):
        way, ring = hole
        way = way if time[way[0]] < time[way[-1]] else way[::-1]
        latest = np.nanmax(time[graph.component == graph.component[ring[0]]])
        routes.append(Route(way, is_loop=bool(np.ptp(time[ring]) > _ROUND * latest)))
    return routes


def nearest_route(graph: StateGraph, paths: list[list[int]], routes: list[Route]) -> np.ndarray:
    """For each state, the number of the route that it lies beside, or -1 if a lineage's path is nearer."""
    groups = [[state for path in paths for state in path], *(route.states for route in routes)]
    return np.argmin([shortest_paths(graph.lengths, group)[0] for group in groups], axis=0) - 1


def _forward_costs(graph: StateGraph, time: np.ndarray) -> np.ndarray:
    return graph.costs * np.where(time > time[:, None], 1, _DETOUR)


def _around_a_hole(
    graph: StateGraph, distance: np.ndarray, laid: list[list[int]]
) -> tuple[list[int], list[int]] | None:
    """A way between two states of the `laid` paths that makes a ring with them, and that ring's states.

    A ring has a hole if its opposite states are nearly as far apart in the whole graph as they are along it.
    """
    on_paths = np.zeros_like(graph.lengths)
    for path in laid:
        on_paths[path[:-1], path[1:]] = graph.lengths[path[:-1], path[1:]]
    if not on_paths.any():
        return None
    # The way must be nearly as well trodden as the paths are: stray links close many rings by chance.
    trodden = graph.strength >= np.median(graph.strength[on_paths > 0]) / 4
    along, previous = dijkstra(on_paths, directed=False, return_predecessors=True)
    total, before = shortest_paths(graph.costs * trodden, sorted({state for path in laid for state in path}))
    ways = [backtrack(state, before) for state in range(len(graph))]
    shortest = max(_SMALLEST_RING, along[np.isfinite(along)].max() / 2)
    closing = np.argwhere(np.triu(trodden) & np.isfinite(total))
    for first, second in closing[np.argsort(total[closing].sum(1) + graph.costs[tuple(closing.T)], kind="stable")]:
        way = ways[first] + ways[second][::-1]
        if not shortest / 3 < along[way[0], way[-1]] < np.inf:
            continue
        ring = way + backtrack(way[0], previous[way[-1]])[1:]
        position = np.r_[0, graph.lengths[ring[:-1], ring[1:]].cumsum()]
        half = position[-1] / 2
        opposite = np.abs(position[:, None] - (position + half) % position[-1]).argmin(0)
        if position[-1] > shortest and distance[ring, np.array(ring)[opposite]].min() > _ROUND * half:
            return way, ring
    return None
