"""The graph of states: small k-means groups of cells, joined by the links between neighbouring cells.

A gap between types is told from a thin stretch of a trajectory, and is bridged where there is a reason to.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, maximum_bipartite_matching
from scipy.spatial.distance import cdist

from sctree._stats import cross_counts, group_means
from sctree._train.runtime import SERIAL, Runtime
from sctree.models.lineage.options import LineageOptions
from sctree.models.tree.paths import EPSILON


def _neighbors(points: np.ndarray, k: int) -> np.ndarray:
    """Each point's `k` nearest others. Torch is loaded late, since getters do without."""
    import torch

    from sctree._train.neighbors import nearest_neighbors

    return nearest_neighbors(torch.as_tensor(points), k)[1].numpy()


def nearest_centre(points: np.ndarray, centres: np.ndarray, weights: Any = 1, runtime: Runtime = SERIAL) -> np.ndarray:
    """The nearest centre to each point, once that is multiplied by the `weights`."""
    mean = centres.mean(0)  # far from the origin, the expanded square would cancel badly
    centred = centres - mean
    offsets = (np.square(centred).sum(1) / 2 + centred @ mean).astype(np.float32)
    axes = (centred * weights).T.astype(np.float32)
    blocks = np.array_split(points, len(points) // 2048 + 1)  # which stay in the cache
    return np.concatenate(list(runtime.map(lambda block: (block @ axes - offsets).argmax(1), blocks)))


def feature_weights(features: np.ndarray, options: LineageOptions) -> np.ndarray:
    """Each feature in units of its noise, and shrunk if neighbours share only a minor part of its variance."""
    noise = np.square(features[:, None] - features[_neighbors(features, options.min_state_size)]).mean((0, 1)) / 2
    variance = features.var(0, dtype=np.float64)
    noise = noise + EPSILON * (variance.mean() or 1)
    shared = 1 - noise / np.maximum(variance, noise)
    # Neighbours are chosen to be alike, so they share up to half of pure noise. The weakest features show how much.
    signal = shared - min(np.quantile(shared, options.minority), 1 / 2)
    return np.sqrt((signal / options.minority).clip(EPSILON, 1) / noise).astype(np.float32)


@dataclass(frozen=True)
class CellGraph:
    """Cells, the links between them as two rows of cell numbers, and each cell's mean with its nearest neighbours."""

    points: np.ndarray
    smooth: np.ndarray
    links: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, options: LineageOptions) -> Self:
        """Link each cell to its nearest neighbours."""
        neighbors = _neighbors(points, min(options.n_neighbors, math.isqrt(2 * len(points))))
        closest = np.c_[np.arange(len(points)), neighbors][:, : options.min_state_size - 1]
        links = np.array([np.arange(len(points)).repeat(neighbors.shape[1]), neighbors.ravel()])
        return cls(points, points[closest].mean(1), links)

    def among(self, kept: np.ndarray) -> Self:
        """The cells that are marked in `kept`, with the links between them."""
        links = self.links.compress(kept[self.links[0]] & kept[self.links[1]], axis=1)
        return type(self)(self.points[kept], self.smooth[kept], (kept.cumsum() - 1)[links])

    def partition(self, random: np.random.Generator, options: LineageOptions) -> np.ndarray:
        """Each cell's state, from k-means. The cells of a group that is too small go to the nearest other one."""
        import torch

        from sctree._train.kmeans import kmeans

        n_cells = len(self.smooth)
        n_states = min(max(n_cells // options.n_neighbors, math.isqrt(n_cells)), options.max_states)
        centres, state = kmeans(torch.as_tensor(self.smooth), n_states, int(random.integers(2**32)), options.n_rounds)
        sizes = np.bincount(state)
        is_large = sizes >= min(options.min_state_size, sizes.max())
        return np.unique(nearest_centre(self.smooth, centres.numpy()[is_large]), return_inverse=True)[1]

    def states(self, state: np.ndarray, options: LineageOptions) -> "StateGraph":
        """The graph of the cells' states."""
        means = group_means(state, self.points)
        sizes = np.bincount(state)
        links = cross_counts(state[self.links[0]], state[self.links[1]], (len(sizes), len(sizes))).astype(np.float64)
        links += links.T
        # A state that k-means made of noise shares most links with others, and this draws it back among them.
        walk = links + np.diag(sizes)
        centres = walk @ means / walk.sum(1, keepdims=True)
        return StateGraph(centres, links, state, self.points - centres.astype(np.float32)[state], options)


@dataclass(frozen=True)
class StateGraph:
    """States with the symmetric counts of `links` between their cells, and each cell's `scatter` around its `state`."""

    centres: np.ndarray
    links: np.ndarray
    state: np.ndarray
    scatter: np.ndarray
    options: LineageOptions

    def __len__(self) -> int:
        return len(self.links)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of each state's cells."""
        return np.bincount(self.state)

    @cached_property
    def between(self) -> np.ndarray:
        """The links without those within a state."""
        return self.links - np.diag(self.links.diagonal())

    @cached_property
    def component(self) -> np.ndarray:
        """The connected component of each state."""
        return connected_components(sparse.csr_array(self.between))[1]

    @cached_property
    def volume(self) -> np.ndarray:
        """The number of each state's links, including those within it."""
        return self.links.sum(1).clip(1)

    @cached_property
    def distances(self) -> np.ndarray:
        """Between all states' centres."""
        return cdist(self.centres, self.centres) + EPSILON

    @cached_property
    def step(self) -> float:
        """The mean distance between linked states."""
        return float(np.average(self.distances, weights=self.between + EPSILON**2))

    @property
    def shortest_branch(self) -> float:
        """The distance below which a branch or a hole is within the graph's resolution."""
        return self.options.min_branch * self.step

    @cached_property
    def costs(self) -> sparse.csr_array:
        """Squared steps, so that cheap paths run through dense regions (Fermat distances).

        An edge with few links costs more, so that stray cells make no shortcut.
        """
        weakness = self.options.weak_strength * self.volume.mean() / self.between.clip(EPSILON)
        return sparse.csr_array((self.between > 0) * np.square(self.distances / self.step) * (1 + weakness))

    @cached_property
    def lengths(self) -> sparse.csr_array:
        """The square roots of the costs, which are in steps."""
        return self.costs.sqrt()


def connected_parts(cells: CellGraph, graph: StateGraph) -> np.ndarray:
    """Each state's part, numbered from 0. The links between two parts are long, and either few or those of stray cells.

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
        is_long = steps[a, b] > options.min_contrast * links[a, b]  # a line without noise is cut by few cells anywhere
        if is_long and _touch_through_strays(cells.links, part[graph.state] == a, part[graph.state] == b, options):
            sums[:, a, b] = sums[:, b, a] = 0
            continue
        volume[a] += volume[b]
        sums[:, a] += sums[:, b]
        sums[:, :, a] += sums[:, :, b]
        sums[:, b] = sums[:, :, b] = 0
        part[part == b] = a


def _touch_through_strays(links: np.ndarray, first: np.ndarray, second: np.ndarray, options: LineageOptions) -> bool:
    """Whether removing a minority of one cell's neighbours would cut all links between two sets of marked cells.

    The fewest cells that cut them are as many as the links of a maximum matching (König's theorem).
    """
    forward, backward = (links[:, own[links[0]] & other[links[1]]] for own, other in ((first, second), (second, first)))
    pairs = np.hstack([forward, backward[::-1]]).astype(np.int32)
    matched = maximum_bipartite_matching(sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs))))
    return (matched >= 0).sum() <= options.minority * links.shape[1] / len(first)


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
