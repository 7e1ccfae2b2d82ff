"""Directs a graph of states away from its roots: where lineages start, end and run, and each state's fates."""

from __future__ import annotations

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from sctree.models.lineage.graph import StateGraph, backtrack, shortest_paths

_CORE = 0.5  # of the highest share that a group of cells has in any state
_STRAYS = 0.2  # of a group's largest part
_SAME_PLACE = 0.3  # overlap of two states' diffusion_profiles
_STRONG = 0.45  # of the strongest edges of an edge's two states
_ONWARD = 0.12  # at an end, the mean step forward is below this share of the mean step
_NEW = 0.35  # the part of an end's diffusion profile that no lineage so far explains
_EARLIEST_END = 0.25  # of the time from the root to its furthest state
_FEWEST_CELLS = 5
_AT_THE_START = 1e-3
_THROUGH_AN_END = 100
_STILL_OPEN = 0.7  # of a fate's highest probability on the way so far
_FORWARD_BIAS = 4.0
_BACKWARD = 0.02


def core_of(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Which states a group of cells is at home in, given its `counts` and all cells' in each state."""
    share = counts / (sizes + 2)  # one stray cell does not make a tiny state the group's own
    return share >= _CORE * share.max()


def split_components(graph: StateGraph, counts: np.ndarray, *, within_components: bool) -> list[np.ndarray]:
    """A group's counts, split into the places where its cells lie, largest first and without strays."""
    place = graph.component
    held = counts > 0
    if within_components:
        place = connected_components(
            (graph.diffusion_profiles @ graph.diffusion_profiles.T >= _SAME_PLACE) & held & held[:, None]
        )[1]
    totals = np.bincount(place, counts)
    return [counts * (place == p) for p in np.argsort(-totals, kind="stable") if totals[p] >= _STRAYS * totals.max()]


def root_state(graph: StateGraph, counts: np.ndarray, sizes: np.ndarray) -> int:
    """The state from which a random walk stays longest among a group's cells: its far end, or else its middle."""
    share = 0.999 * counts / np.maximum(sizes, 1)
    stay = np.linalg.solve(np.eye(len(graph)) - share[:, None] * graph.walk, share)
    return int(np.where(core_of(counts, sizes), stay, -1).argmax())


def assign_roots(graph: StateGraph, starts: list[int], cores: list[np.ndarray]) -> np.ndarray:
    """For each state, the root whose own states a random walk most likely meets first; -1 if it can meet none."""
    homes = np.array(cores).T & (np.sum(cores, axis=0) == 1)[:, None]
    homes[starts] = np.eye(len(starts), dtype=bool)
    reached = np.isin(graph.component, graph.component[starts])
    # A lineage is one thick connection that leaves its root at the late end. Roots of one age share many thin ones.
    weights = graph.between**3
    for home, start in zip(homes.T, starts, strict=True):
        time = shortest_paths(graph.lengths, [start])[0][home]
        weights[:, home] *= (time / time.max()) ** 6 + _AT_THE_START if home.sum() > 1 else 1
    root = np.where(reached, _absorbed(weights, homes, reached).argmax(1), -1)
    # Reassign states that have no path to their root within its own region.
    held = np.isfinite(shortest_paths(graph.lengths * (root[:, None] == root), starts)[0])
    if (reached & ~held).any():
        before = shortest_paths(graph.costs, np.flatnonzero(held))[1]
        root = np.array([root[backtrack(state, before)[0]] for state in range(len(graph))])
    return root


def find_ends(graph: StateGraph, time: np.ndarray, start: int, sizes: np.ndarray, allowed: np.ndarray) -> list[int]:
    """The ends among the `allowed` states: those that lead nowhere later, and lie apart from all other lineages."""
    from scipy.optimize import nnls

    is_held = sizes >= min(_FEWEST_CELLS, np.median(sizes[allowed]))
    onward = (graph.between * np.maximum(time - time[:, None], 0)).sum(1)
    strongest = graph.strength.max(1)
    leads_on = (graph.strength > _STRONG * np.sqrt(np.outer(strongest, strongest))) & (time > time[:, None])
    is_last = (onward <= _ONWARD * (graph.between * graph.lengths).sum(1)) & ~(leads_on & is_held).any(1)
    is_late = time >= _EARLIEST_END * time[allowed].max()
    waiting = np.flatnonzero(allowed & is_last & is_late & is_held)
    if not len(waiting):
        return [int(np.where(allowed, time, -1).argmax())]
    ends = [int(waiting[time[waiting].argmax()])]
    before = shortest_paths(graph.costs, [start])[1]
    while len(waiting):
        known = graph.diffusion_profiles[sorted({state for end in ends for state in backtrack(end, before)})].T
        new = np.array([nnls(known, graph.diffusion_profiles[state], maxiter=30 * len(graph))[1] for state in waiting])
        if new.max() >= _NEW:
            # Of states that are about equally new, the latest is the end of their arm.
            ends.append(int(waiting[np.where(new >= max(_NEW, 0.9 * new.max()), time[waiting], -1).argmax()]))
        waiting = waiting[new >= _NEW]
    fates = state_fates(graph, time, np.eye(len(graph), dtype=bool)[:, ends], graph.component == graph.component[start])
    committed = sizes @ (fates > 0.5)
    return [end for end, n in zip(ends, committed, strict=True) if n >= min(2 * _FEWEST_CELLS, committed.max())]


def trace(
    graph: StateGraph, time: np.ndarray, fates: np.ndarray, starts: list[int], ends: list[int]
) -> list[list[int]]:
    """A path to each end that never goes back in time. Longer ones are laid first.

    The others follow a laid path for as long as their own fate stays open on it, and then take the cheapest way.
    """
    costs = graph.costs * (time > time[:, None])
    costs[ends] *= _THROUGH_AN_END
    before = np.full(len(graph), -1)
    laid = list(starts)
    for lineage in np.argsort(-time[ends], kind="stable"):
        end = ends[lineage]
        fate = fates[:, lineage]
        leads_there = np.isfinite(shortest_paths(costs.T, [end])[0])
        open_ = [s for s in laid if leads_there[s] and fate[s] >= _STILL_OPEN * fate[backtrack(s, before)].max()]
        last = [state for state in open_ if state not in before[open_]]
        way = backtrack(end, shortest_paths(costs, last)[1])
        way = way[max(step for step, state in enumerate(way) if state in laid) :]
        before[way[1:]] = way[:-1]
        laid += way[1:]
    return [backtrack(end, before) for end in ends]


def state_fates(graph: StateGraph, time: np.ndarray, ends: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """States × lineages: where a random walk that prefers later states ends. `ends` marks each lineage's states."""
    slope = (time - time[:, None]) / np.where(graph.between > 0, graph.lengths, np.inf)
    fates = _absorbed(graph.between * (expit(_FORWARD_BIAS * slope) + _BACKWARD), ends, reached).clip(0)
    return fates / np.where(reached, fates.sum(1), 1)[:, None]


def _absorbed(weights: np.ndarray, targets: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """The chance that a walk along `weights` meets each column of `targets` first, for the `reached` states."""
    free = reached & ~targets.any(1)
    chance = targets.astype(np.float64)
    steps = weights[free] / weights[free].sum(1, keepdims=True)
    chance[free] = np.linalg.solve(np.eye(free.sum()) - steps[:, free], steps @ chance)
    return chance
