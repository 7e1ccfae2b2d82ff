"""Tells a gap between types from a thin stretch of a trajectory, and bridges gaps where there is a reason to."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from sctree.models.lineage.graph import CellGraph, StateGraph


def connected_parts(graph: StateGraph) -> np.ndarray:
    """Each state's part, numbered from 0, such that the links between two parts are both few and long.

    The best linked pair of parts merges first, so a state of doublets joins one side and does not connect the two.
    """
    options = graph.options
    # Among dense types the steps are short, so a step is at least two standard deviations of the cells along the edge.
    spread = graph.centres @ np.transpose(np.linalg.qr(graph.scatter, "r")) / np.sqrt(len(graph.scatter))
    step = np.maximum(2 * cdist(spread, spread) / graph.distances, graph.step)
    sums = np.array([graph.between, graph.between * graph.distances / step])
    links, steps = sums
    volume = graph.volume.copy()
    part = np.arange(len(graph))
    while True:
        # The steps within a sparse part are longer than on average, and so may its links to others be.
        longest = (options.min_contrast * steps.diagonal() / links.diagonal().clip(1)).clip(options.max_gap)
        is_near = steps < np.maximum.outer(longest, longest) * links
        share = links / np.minimum.outer(volume, volume) * ~np.eye(len(graph), dtype=bool)
        share *= ((share >= options.min_contact) | is_near) & (links >= options.min_links)
        if not share.any():
            return np.unique(part, return_inverse=True)[1]
        a, b = np.unravel_index(share.argmax(), share.shape)
        volume[a] += volume[b]
        sums[:, a] += sums[:, b]
        sums[:, :, a] += sums[:, :, b]
        sums[:, b] = sums[:, :, b] = 0
        part[part == b] = a


def bridged(cells: CellGraph, graph: StateGraph, part: np.ndarray, may_join: np.ndarray) -> CellGraph:
    """The cells without the links between the states' parts, and with bridges between the closest that `may_join`."""
    first, second = part[graph.state[cells.links]]
    links = [cells.links[:, first == second]]
    # Doublets lie halfway and would be closest, so the distances are those between the states' neighbourhoods.
    around = graph.links * (part[:, None] == part) + np.diag(graph.sizes)
    around /= around.sum(1, keepdims=True)
    gaps = around @ graph.distances @ around.T
    while (is_open := may_join & (part[:, None] != part)).any():
        a, b = np.unravel_index(np.where(is_open, gaps, np.inf).argmin(), gaps.shape)
        n_links = int(graph.options.minority * graph.volume.mean())
        links.append(np.array([np.resize(np.flatnonzero(graph.state == side), n_links) for side in (a, b)]))
        part = np.where(part == part[b], part[a], part)
    return replace(cells, links=np.hstack(links))
