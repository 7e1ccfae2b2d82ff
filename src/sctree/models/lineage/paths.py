"""The pseudotime, ends and cycles of one graph of states."""

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.special import ndtri

from sctree.models.lineage.graph import StateGraph
from sctree.models.tree.paths import EPSILON, backtrack, shortest_paths

Path = list[int]


def distance_from(graph: StateGraph, starts: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each state's distance along the graph from its nearest root, and that root; NaN and -1 without one."""
    arrival = dijkstra(graph.lengths, indices=starts) * graph.step
    is_reached = np.isfinite(arrival).any(0)
    return np.where(is_reached, arrival.min(0), np.nan), np.where(is_reached, arrival.argmin(0), -1)


def pseudotime(distance: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The mean of the states' `distance` and their `known` time, on the scale of the distance. `known` may be NaN."""
    is_reached = np.isfinite(distance)
    if not (span := np.ptp(known[is_reached])) > EPSILON:
        return distance
    return (distance + np.ptp(distance[is_reached]) * (known - known[is_reached].min()) / span) / 2


def find_ends(graph: StateGraph, starts: list[int], time: np.ndarray) -> tuple[list[Path], list[Path]]:
    """A path to each end, and the cycles around holes, in the component that holds all the `starts`.

    The first path leads to the latest state that is more than a few outlying cells. Then the state that is furthest
    from all paths is tested, and so on.
    """
    options = graph.options
    time = np.where(graph.component == graph.component[starts[0]], time - time[starts].min(), -1)
    is_late = time >= options.minority * time.max()  # earlier states vary with the root, as by the cell cycle
    cost, before = shortest_paths(graph.costs, starts)
    from_first = shortest_paths(graph.costs, starts[:1])[1]
    between_roots = [backtrack(start, from_first) for start in starts]
    n_around = (graph.distances < graph.step) @ graph.sizes
    is_outlying = n_around < graph.sizes.mean() / 2
    paths = [backtrack(int(np.where(is_outlying, time.clip(max=0), time).argmax()), before)]
    cycles = [cycle] if (cycle := _cycle_through(graph, paths[0][-1], graph.distances[starts].min(0))) else []
    is_open = is_late
    while True:
        covered = np.concatenate(between_roots + paths + cycles)
        distance = graph.distances[covered].min(0)
        tip = int((distance * is_open).argmax())
        if distance[tip] * is_open[tip] < graph.shortest_branch:
            break
        n_cells = graph.sizes[graph.distances[tip] < distance].sum()
        if cycle := _cycle_through(graph, tip, distance):
            cycles.append(cycle)
            is_open = is_late  # the cycle's cells had widened the null of the earlier tests
        elif n_cells > options.n_neighbors and _is_end(graph, tip, covered, paths, cost):
            paths.append(backtrack(tip, before))
        else:
            is_open = is_open & (graph.distances[tip] > distance[tip] / 2)
    paths = _distinct(graph, paths, between_roots + cycles, is_late)
    if cycles and branch_length(graph, paths[0], cycles) < graph.shortest_branch:
        # The only end lies on a cycle, whose far side is an arbitrary place. Routes meet where late cells gather.
        paths = [backtrack(int((time * n_around).argmax()), before)]
    return [path for path in paths if len(path) > 1], cycles


def _distinct(graph: StateGraph, paths: list[Path], passed: list[Path], is_late: np.ndarray) -> list[Path]:
    """The `paths` whose ends lie clearly off the other paths and the `passed` states, now that all are known."""
    for path in sorted(paths, key=lambda path: branch_length(graph, path, paths + passed)):
        if len(paths) > 1:
            off = graph.distances[np.concatenate(paths + passed)].min(0)[is_late]
            typical = graph.options.min_contrast * np.median(np.r_[0, off[off > EPSILON]])
            # At a sharp bend of a route, the two sides merge into a short branch.
            bend = graph.options.minority * branch_length(graph, path, paths)
            if branch_length(graph, path, paths + passed) < max(graph.shortest_branch, typical, bend):
                paths = [other for other in paths if other is not path]
    return paths


def branch_length(graph: StateGraph, path: Path, paths: list[Path]) -> float:
    """The distance from the end of `path` to the other `paths`."""
    return graph.distances[path[-1], np.concatenate([other for other in paths if other is not path])].min()


def _is_end(graph: StateGraph, tip: int, covered: np.ndarray, paths: list[Path], cost: np.ndarray) -> bool:
    """Whether `tip` lies outside the scatter of the cells around the `covered` states, and is a dead end.

    The null is a normal distribution in the tip's direction, fitted by its median to the side away from the tip.
    """
    offsets = graph.centres - graph.centres[covered[graph.distances[covered].argmin(0)]]
    distance = np.linalg.norm(offsets[tip])
    axis = offsets[tip] / distance
    side = graph.scatter @ axis.astype(np.float32) + (offsets @ axis)[graph.state]
    is_own = (graph.component == graph.component[tip])[graph.state]
    if distance * ndtri(3 / 4) < graph.options.min_z * np.median(np.r_[EPSILON, -side[is_own & (side < 0)]]):
        return False
    # A walk to another end that visits a dead end pays for its branch twice.
    ends = [path[-1] for path in paths]
    from_tip = shortest_paths(graph.costs, [tip])[0]
    return (cost[tip] + from_tip[ends] - cost[ends]).min() >= graph.options.min_detour * from_tip[covered].min()


def _cycle_through(graph: StateGraph, tip: int, distance: np.ndarray) -> Path:
    """The cycle around a hole that passes through `tip`, if there is one. `distance` is the states' from the paths.

    The states near the tip are removed. On a route, that parts two of their neighbours, neither on a path, and the
    only way between them leads around the hole.
    """
    away, back = shortest_paths(graph.lengths, [tip])
    is_left = away >= graph.options.min_branch + graph.options.minority * distance[tip] / graph.step
    rim = np.flatnonzero(is_left & (back >= 0) & ~is_left[back.clip(0)] & (distance > EPSILON))
    if len(rim) < 2:
        return []
    costs = graph.costs.copy()
    costs.data[~is_left[costs.indices]] = np.inf
    cost, before = dijkstra(costs, indices=rim, return_predecessors=True)
    first, last = divmod(np.nan_to_num(cost[:, rim], posinf=0).argmax(), len(rim))
    around = backtrack(rim[last], before[first])
    through = away[rim[first]] + away[rim[last]]
    if graph.distances[around[:-1], around[1:]].sum() < graph.options.min_hole * through * graph.step:
        return []
    return backtrack(rim[first], back) + around[1:-1] + backtrack(rim[last], back)[:0:-1]


def trace(graph: StateGraph, starts: list[int], ends: list[int]) -> list[Path]:
    """A path from a root to each end. An edge of an earlier path costs half, so that paths share a wide trunk."""
    whole = graph.costs.toarray()
    costs = whole.copy()
    cost, before = shortest_paths(costs, starts)
    for end in sorted(ends, key=lambda end: -cost[end]):
        path = backtrack(end, before)
        costs[path[:-1], path[1:]] = whole[path[:-1], path[1:]] / 2
        before = shortest_paths(costs, starts)[1]
    return [backtrack(end, before) for end in ends]


def along_routes(
    graph: StateGraph, distance: np.ndarray, paths: list[Path], routes: list[Path]
) -> tuple[np.ndarray, np.ndarray]:
    """The states' `distance`, changed to rise along each route, and each state's route; -1 if a path is nearer.

    A route that leaves a path takes the time between its two ends. One from a further root starts early enough to
    arrive together with the path that it joins.
    """
    on_paths = [state for path in paths for state in path]
    nearest = np.argmin([shortest_paths(graph.lengths, own)[0] for own in [on_paths, *routes]], axis=0) - 1
    changed = distance.copy()
    for number, route in enumerate(routes):
        way = np.r_[0, graph.distances[route[:-1], route[1:]].cumsum()]
        start = distance[route[0]] if route[0] in on_paths else distance[route[-1]] - way[-1]
        along = np.interp(way, [0, way[-1]], [start, distance[route[-1]]])
        changed[nearest == number] = along[graph.distances[route].argmin(0)][nearest == number]
    return changed, nearest
