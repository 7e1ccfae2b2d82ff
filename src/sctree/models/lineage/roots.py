"""The states in which lineages start, and whether they and the named ends agree with the given direction."""

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import breadth_first_order, connected_components

from sctree._arguments import DataError
from sctree._settings import warn
from sctree.models.lineage.graph import StateGraph
from sctree.models.lineage.paths import distance_from
from sctree.models.lineage.prior import Prior
from sctree.models.lineage.transitions import Transitions
from sctree.models.tree.paths import core_of


def find_roots(directed: Transitions, prior: Prior) -> dict[int, np.ndarray]:
    """The first state and the cells of each root: the named ones, or the earliest cells, or the sources of the flow.

    A label gives a root for each component that holds its cells; other cells give one for each region.
    """
    graph = directed.graph
    state = directed.state
    origins = prior.roots or [np.flatnonzero(prior.times == 0)]
    if not len(origins[0]):
        return {start: np.flatnonzero(state == start) for start in _sources(graph, directed.known)}
    is_near = (graph.distances < graph.options.max_gap * graph.step) & (graph.component[:, None] == graph.component)
    roots: dict[int, np.ndarray] = {}
    for cells in origins:
        counts = np.bincount(state[cells], minlength=len(graph))
        is_together = (is_near | (graph.between > 0)) & (np.outer(counts, counts) > 0)
        region = graph.component if prior.roots_are_labels else connected_components(is_together)[1]
        totals = np.bincount(region, counts)
        for number in np.flatnonzero(totals >= graph.options.minority * totals.max()):
            own = cells[region[state[cells]] == number]
            roots.setdefault(_start(graph, state, own, prior.times), own)
    return roots


def _start(graph: StateGraph, state: np.ndarray, cells: np.ndarray, times: np.ndarray) -> int:
    """A root's earliest state or, without times, that in which a random walk stays longest among the root's cells."""
    counts, sizes = (np.bincount(own, minlength=len(graph)) for own in (state[cells], state))
    timed = cells[np.isfinite(times[cells])]
    if len(timed) and np.ptp(times[timed]):
        score = np.bincount(state[timed], times[timed].mean() - times[timed], len(graph)) / (counts + 1)
    else:
        share = counts / (sizes + 1)  # below 1, so that every walk ends
        score = np.linalg.solve(np.eye(len(graph)) - share[:, None] * graph.links / graph.volume[:, None], share)
    start = int(np.where(core_of(counts, sizes), score, -np.inf).argmax())
    others = sizes[graph.component == graph.component[start]].sum() - len(cells)
    if others < graph.options.min_state_size < len(cells) and pd.Series(times[cells]).nunique() < 2:
        warn(
            "A root holds nearly all cells that are connected to it, so their direction is arbitrary. "
            "Name a single cell as that root, or pass `time_key`."
        )
    return start


def _sources(graph: StateGraph, potential: np.ndarray) -> list[int]:
    """The states in the earlier half of the `potential` from which it must rise far before it can fall lower."""
    if np.ptp(potential) < max(graph.options.minority * graph.distances.max() / graph.step, 1):
        raise DataError(
            "The matrix in `transitions` has no direction: about as much flows each way between any two states, as in "
            "a graph of neighbours. Pass a directed matrix, or a `root`."
        )
    highest = np.where(graph.component[:, None] == graph.component, potential, 0).max(1)
    starts = []
    for state in np.flatnonzero((potential < highest / 2) & (highest >= 1)).tolist():
        is_below = potential <= potential[state] + graph.options.minority * highest[state]
        basin = breadth_first_order(graph.between * is_below, state, return_predecessors=False)
        if basin[potential[basin].argmin()] == state:
            starts.append(state)
    return starts


def check_terminals(directed: Transitions, starts: list[int], prior: Prior) -> None:
    """Refuse a named end that the times or the flow put before its root, or early while they lead away from it."""
    known, graph, state = directed.known, directed.graph, directed.state
    root = distance_from(graph, starts)[1]
    gain = np.where(root >= 0, known - known[starts][root], np.inf)
    for name, rows in prior.terminals.items():
        core = core_of(np.bincount(state[rows], minlength=len(graph)), np.bincount(state))
        is_left = (graph.between * (known - known[:, None]))[core].sum() > 0
        earliest = 1 / 2 if is_left else -graph.options.minority
        # Times that differ by less than one collection, or flows by less than one step, give no direction.
        if np.ptp(known) >= 1 and gain[core].mean() < earliest * np.ptp(known):
            raise DataError(
                f"The {directed.source} points away from the terminal {name!r}, and towards "
                f"{prior.label_of(state == known.argmax())!r}. "
                "Name ends that it leads to, or follow `transitions='expression'` from a `root`."
            )


def runs_against(directed: Transitions, starts: list[int], prior: Prior) -> bool:
    """Whether the distance from the roots falls with the collection times or along the flow; warns if so."""
    given = pd.Series(directed.known).fillna(pd.Series(prior.times).groupby(directed.state).mean())
    table = pd.DataFrame({"distance": distance_from(directed.graph, starts)[0], "given": given})
    if is_against := table.corr("spearman").iloc[0, 1] < 0:
        warn(f"The pseudotime runs against the {directed.source}, so it follows the root alone. Check the root.")
    return bool(is_against)
