"""The stages of finding lineages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from sctree.models.lineage.directing import (
    assign_roots,
    core_of,
    find_ends,
    root_state,
    split_components,
    state_fates,
    trace,
)
from sctree.models.lineage.graph import StateGraph, backtrack, paper_costs, shortest_paths
from sctree.models.lineage.placement import Placement
from sctree.models.tree.topology import Tree


@dataclass(frozen=True)
class Root:
    """Where lineages start."""

    cells: np.ndarray
    core: np.ndarray  # marks the states that these cells are at home in
    start: int


@dataclass(frozen=True)
class LineageFit:
    """Lineages, and what they made of the cells."""

    placement: Placement
    names: list[str | None]  # None for an end that was found, not named
    paths: list[np.ndarray]  # of the tree's nodes
    path_times: list[np.ndarray]
    time: np.ndarray
    fates: np.ndarray


def find_roots(
    graph: StateGraph, state: np.ndarray, groups: Sequence[np.ndarray], clock: np.ndarray | None, *, are_labels: bool
) -> list[Root]:
    """The roots in these groups of cells. A label gives one for each component; other cells, one for each place."""
    sizes = np.bincount(state, minlength=len(graph))
    roots: dict[int, Root] = {}
    for cells in groups:
        all_counts = np.bincount(state[cells], minlength=len(graph))
        for counts in split_components(graph, all_counts, within_components=not are_labels):
            own = cells[counts[state[cells]] > 0]
            core = core_of(counts, sizes)
            timed = own[:0] if clock is None else own[np.isfinite(clock[own])]
            if clock is not None and len(timed) and np.ptp(clock[timed]):
                # Three cells of the mean time in every state keep one wrongly timed cell from deciding.
                lead = np.bincount(state[timed], clock[timed] - clock[timed].mean(), len(graph)) / (counts + 3)
                start = int(np.where(core, lead, np.inf).argmin())
            else:
                start = root_state(graph, counts, sizes)
            roots.setdefault(start, Root(own, core, start))
    return list(roots.values())


def fit_lineages(
    graph: StateGraph,
    tree: Tree,
    latent: np.ndarray,
    state: np.ndarray,
    roots: Sequence[Root],
    terminals: Mapping[str, np.ndarray],
    paper_codes: np.ndarray | None = None,
) -> LineageFit:
    """Lineages from `roots` to the cells in `terminals`; a root without any gets the ends that are found.

    With `paper_codes`, times and paths come from the published graph over those codes.
    """
    sizes = np.bincount(state, minlength=len(graph))
    starts = [root.start for root in roots]
    root_of = assign_roots(graph, starts, [root.core for root in roots])
    reached = root_of >= 0
    graph = StateGraph(graph.positions, graph.links * (root_of[:, None] == root_of))
    time = np.where(reached, shortest_paths(graph.durations, starts)[0], 0)

    ends, cores = _named_ends(terminals, state, sizes, time, reached)
    names: list[str | None] = list(terminals)
    for number, root in enumerate(roots):
        if number not in root_of[ends]:
            found = find_ends(graph, time, root.start, sizes, (root_of == number) & (sizes > 0))
            found = np.searchsorted(tree.leaves, tree.in_order(tree.leaves[found])).tolist()
            ends = ends + found
            names = names + [None] * len(found)
    absorbing = np.zeros((len(graph), len(ends)), dtype=bool)
    absorbing[:, : len(cores.T)] = cores & (root_of[:, None] == root_of[ends[: len(cores.T)]])
    absorbing[ends] = np.eye(len(ends), dtype=bool)
    fates = state_fates(graph, time, absorbing, reached)

    if paper_codes is None:
        ways = trace(graph, time, fates, starts, ends)
        paths = [tree.leaves[way] for way in ways]
        times = [time[way] for way in ways]
    else:
        time, paths, times = _as_published(tree, paper_codes, root_of, starts, ends)

    placement = Placement.fit(graph, root_of, time, fates)
    cell_time, cell_fates = placement.place(latent, state)
    cell_root = root_of[state]
    origin = np.array([cell_time[r.cells[cell_root[r.cells] == number]].min() for number, r in enumerate(roots)])
    cell_time = np.abs(cell_time - origin[cell_root])
    scale = np.nanmax(cell_time) or 1.0
    times = [((own - origin[root_of[end]]) / scale).clip(0, 1) for own, end in zip(times, ends, strict=True)]
    return LineageFit(placement.rescaled(origin, scale), names, paths, times, cell_time / scale, cell_fates)


def _named_ends(
    terminals: Mapping[str, np.ndarray], state: np.ndarray, sizes: np.ndarray, time: np.ndarray, reached: np.ndarray
) -> tuple[list[int], np.ndarray]:
    """Each terminal's latest state, and states × terminals: those that it alone is at home in."""
    counts = np.array([np.bincount(state[cells], minlength=len(sizes)) for cells in terminals.values()])
    cores = np.zeros((len(sizes), len(terminals)), dtype=bool)
    ends: dict[int, int] = {}
    for number in np.argsort([len(cells) for cells in terminals.values()], kind="stable"):  # rare ones choose first
        name = list(terminals)[number]
        own = counts[number]
        if not (core_of(own, sizes) & reached).any():
            raise ValueError(
                f"The terminal {name!r} has no credible connection to a root. Add a root for it, or pass `join=True`."
            )
        free = reached & (time > 0) & ~np.isin(np.arange(len(sizes)), list(ends.values()))
        if not own[free].any():
            other = "another terminal" if time[own > 0].any() else "the root"
            raise ValueError(
                f"The tree cannot tell the terminal {name!r} from {other}. "
                "Name another, or fit a finer tree with `options={'n_codes': 256}`."
            )
        cores[:, number] = core_of(own * free, sizes)
        ends[number] = int(np.where(cores[:, number], time, -1).argmax())
    return [ends[number] for number in range(len(terminals))], cores & (cores.sum(1, keepdims=True) == 1)


def _as_published(
    tree: Tree, codes: np.ndarray, root_of: np.ndarray, starts: list[int], ends: list[int]
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """Each state's time and each end's path and times. Penalties choose the paths but add no time."""
    costs = paper_costs(tree, codes)
    distance = cdist(codes, codes)
    before = [shortest_paths(costs, [tree.leaves[start]])[1] for start in starts]
    paths = [np.array(backtrack(leaf, before[root])) for leaf, root in zip(tree.leaves, root_of, strict=True)]
    times = [np.concatenate([[0], distance[path[:-1], path[1:]].cumsum()]) for path in paths]
    return np.array([own[-1] for own in times]), [paths[end] for end in ends], [times[end] for end in ends]
