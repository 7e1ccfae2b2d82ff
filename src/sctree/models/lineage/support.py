"""The ends and routes that are found again when the cells are resampled, and whether there is a trajectory at all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sctree._stats import group_means
from sctree.models.lineage.graph import StateGraph, nearest_centre
from sctree.models.lineage.paths import Path, branch_length, distance_from, find_ends, pseudotime
from sctree.models.lineage.transitions import Transitions, state_means
from sctree.models.tree.paths import backtrack, shortest_paths


@dataclass(frozen=True)
class Resample:
    """Each cell's distance from its root or NaN, and which roots had an end. States are those of all cells."""

    distance: np.ndarray
    has_end: np.ndarray
    ends: dict[int, float]  # with the lengths of their branches
    cycles: list[np.ndarray]


def resample(directed: Transitions, is_reached: np.ndarray, origins: np.ndarray, seed: tuple[int, int]) -> Resample:
    """Leave out some cells of the states that are reached, make new states, and find the ends from the `origins`."""
    whole = directed.graph
    options = whole.options
    random = np.random.default_rng(seed)
    rows = np.flatnonzero(is_reached[whole.state])
    kept = np.zeros(len(whole.state), dtype=bool)
    kept[random.permutation(rows)[int(options.minority * len(rows)) :]] = True
    cells = directed.cells.among(kept)
    graph = cells.states(cells.partition(random, options), options)
    nearest = nearest_centre(origins, graph.centres)
    starts = np.unique(nearest)
    distance = distance_from(graph, starts.tolist())[0]
    time = pseudotime(distance, state_means(directed.known[whole.state[kept]], graph))
    component = graph.component[starts]
    found = [find_ends(graph, starts[component == number].tolist(), time) for number in np.unique(component)]
    paths = [path for own, _ in found for path in own]
    match = np.flatnonzero(is_reached)[nearest_centre(graph.centres, whole.centres[is_reached])]
    distances = np.full(len(kept), np.nan)
    distances[kept] = distance[graph.state]
    ends = {int(match[path[-1]]): branch_length(graph, path, [*paths, path[:1]]) for path in paths}
    cycles = [match[cycle] for _, own in found for cycle in own]
    return Resample(distances, np.isin(nearest, [path[0] for path in paths]), ends, cycles)


def consensus(graph: StateGraph, findings: Sequence[tuple[int, Path, float]]) -> list[tuple[Path, float]]:
    """The states and the support of what enough resamples found. The place with the most findings is taken first.

    A finding is the number of a resample, some states, and the radius within which another finding is the same.
    """
    closeness = np.array([1 - graph.distances[states].min(0) / radius for _, states, radius in findings]).clip(0)
    supported = []
    while closeness.any():
        near = closeness[:, closeness.sum(0).argmax()]
        matches = {findings[number][0]: number for number in near.argsort(kind="stable") if near[number]}
        supported.append((findings[int(near.argmax())][1], len(matches) / graph.options.n_resamples))
        closeness[list(matches.values())] = 0
    return [(states, share) for states, share in supported if share > graph.options.min_support]


def supported_routes(
    graph: StateGraph, starts: list[int], paths: list[Path], time: np.ndarray, resamples: Sequence[Resample]
) -> dict[tuple[int, ...], float]:
    """The support of the routes that join the `paths` from a root without an end, or leave them and meet them again."""
    on_paths = np.concatenate(paths)
    routes = {}
    for start, share in zip(starts, np.mean([~own.has_end for own in resamples], axis=0), strict=True):
        cost, before = shortest_paths(graph.costs, [start])
        if 0 < cost[on_paths].min() < np.inf:
            routes[tuple(backtrack(on_paths[cost[on_paths].argmin()], before))] = share
    distance = graph.distances[on_paths].min(0) * np.isin(graph.component, graph.component[on_paths])
    findings = []
    for number, own in enumerate(resamples):
        for cycle in own.cycles:
            # The route is the arc of the cycle that lies furthest off the paths.
            cycle = np.roll(cycle, -distance[cycle].argmin())
            arc = (distance[cycle] < graph.step).cumsum()
            course = cycle[(arc == arc[distance[cycle].argmax()]) & (distance[cycle] >= graph.step)]
            if distance[cycle].max() >= graph.shortest_branch:
                findings.append((number, list(dict.fromkeys(course)), distance[cycle].max() / 2))
    for course, share in consensus(graph, findings):
        first, last = on_paths[graph.distances[[course[0], course[-1]]][:, on_paths].argmin(1)]
        routes[(first, *course, last)[:: 1 if time[first] <= time[last] else -1]] = share
    return routes


def exceeds_noise(graph: StateGraph, features: np.ndarray, depth: np.ndarray, stages: Path) -> bool:
    """Whether the cells connected to the `stages` vary more along some axis than noise would, apart from `depth`.

    The noise is their scatter around the mean of their nearest stage. In `n` cells and `d` dimensions, noise of
    variance v has a largest eigenvalue of v (1 + √(d / n))² (Marchenko and Pastur 1967).
    """
    is_own = (graph.component == graph.component[stages[0]])[graph.state]
    features = features[is_own]
    n_cells, n_features = features.shape
    design = np.c_[np.ones(n_cells), depth[is_own]]
    residuals = features - design @ np.linalg.lstsq(design, features, rcond=None)[0]
    stage = np.unique(graph.distances[stages].argmin(0)[graph.state[is_own]], return_inverse=True)[1]
    scatter = np.square(residuals - group_means(stage, residuals)[stage]).sum()
    noise = scatter / max(n_cells - stage.max() - 1, 1) / max(n_features - 1, 1)
    largest = np.linalg.eigvalsh(residuals.T @ residuals)[-1] / n_cells
    return bool((1 - graph.options.minority) * largest > noise * (1 + np.sqrt(n_features / n_cells)) ** 2)
