"""What directs the cells. The three kinds of transitions differ in `direct`, and nowhere else."""

from dataclasses import dataclass, replace

import numpy as np

from sctree._stats import group_means
from sctree.models.lineage.graph import CellGraph, StateGraph, bridged, connected_parts, feature_weights, nearest_centre
from sctree.models.lineage.options import LineageOptions
from sctree.models.lineage.prior import Prior
from sctree.models.tree.communities import links_between
from sctree.models.tree.paths import EPSILON


@dataclass(frozen=True)
class Transitions:
    """Every cell's `state`, the linked `cells`, and each state's `known` time, or NaN. A matrix also gives `flows`."""

    state: np.ndarray
    weights: np.ndarray  # of the features
    rows: np.ndarray  # of the linked cells
    cells: CellGraph
    graph: StateGraph
    is_joined: bool  # whether a gap was bridged
    known: np.ndarray
    flows: np.ndarray | None = None
    source: str = "time in `time_key`"


def direct(
    features: np.ndarray, rows: np.ndarray, prior: Prior, random: np.random.Generator, options: LineageOptions
) -> Transitions:
    """Link the `rows` and make states of them. Follow a given matrix, the collection times, or expression alone."""
    weights = feature_weights(features[rows], options)
    cells = CellGraph.of(features[rows] * weights, options)
    n_times = np.nanmax(prior.times, initial=0) + 1
    if prior.follow_times:
        # No link skips a time, and no state mixes distant times.
        ranks = prior.times[rows]
        links = cells.links[:, ~skips_times(ranks[cells.links[0]] - ranks[cells.links[1]], n_times, options)]
        clock = np.nan_to_num(ranks, nan=n_times / 2) / n_times * np.sqrt(cells.smooth.var(0).sum())
        cells = replace(cells, smooth=np.c_[cells.smooth, clock].astype(np.float32), links=links)
    sampled = cells.partition(random, options)
    state = nearest_centre(features, group_means(sampled, cells.points), weights)
    state[rows] = sampled
    graph = cells.states(sampled, options)
    part = connected_parts(cells, graph)

    may_join = np.full(graph.links.shape, options.join)
    known = np.full(len(graph), np.nan)
    if prior.follow_times:
        known = state_means(prior.times[rows], graph)
        gain = (known - known[:, None]).round()
        may_join |= (gain > 0) & ~skips_times(gain, n_times, options)
    elif prior.matrix is not None:
        # A matrix may connect what expression does not, as optimal transport does between days.
        totals = prior.matrix.sum(1, dtype=np.float64)
        flows = links_between(prior.matrix / np.where(totals > 0, totals, 1)[:, None], state).toarray()
        may_join |= flows > options.weak_strength * flows.sum(1, keepdims=True)
    cells = bridged(cells, graph, part, may_join)
    graph = cells.states(sampled, options)
    is_joined = bool(graph.component.max() < part.max())
    if prior.matrix is None:
        return Transitions(state, weights, rows, cells, graph, is_joined, known)
    flows *= graph.between > 0
    known = flow_potential(graph, flows)
    return Transitions(state, weights, rows, cells, graph, is_joined, known, flows, "flow in `transitions`")


def skips_times(gain: np.ndarray, n_times: float, options: LineageOptions) -> np.ndarray:
    """Whether a link between cells whose ranks of collection time differ by `gain` leaves out the times between."""
    return np.abs(gain) > max(1, options.minority * n_times)


def state_means(values: np.ndarray, graph: StateGraph) -> np.ndarray:
    """Each state's mean of its cells' values. A state in which all are NaN takes the mean of its neighbours, if any."""
    is_known = np.isfinite(values)
    if not is_known.any():
        return np.full(len(graph), np.nan)
    sums, counts = (np.bincount(graph.state[is_known], weights, len(graph)) for weights in (values[is_known], None))
    around = (graph.between + EPSILON) * (counts == 0)[:, None]
    return np.linalg.solve(np.diag(counts + around.sum(1)) - around, sums)


def flow_potential(graph: StateGraph, flows: np.ndarray) -> np.ndarray:
    """The potential that best explains the net `flows`, by least squares; 0 at the start of each component.

    An edge that is used in one direction only should rise by its distance in steps, and one in balance not at all.
    """
    total = flows + flows.T + EPSILON * graph.between
    rise = ((flows - flows.T) * graph.distances / graph.step).sum(0)
    potential = np.linalg.lstsq(np.diag(total.sum(1)) - total, rise, rcond=None)[0]
    return potential - np.where(graph.component[:, None] == graph.component, potential, np.inf).min(1)
