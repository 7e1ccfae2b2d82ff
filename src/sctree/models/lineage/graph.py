"""Graphs over a tree's small leaves, the states: from the cells' neighbour links, or as the HDTree paper builds it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial.distance import cdist

from sctree.models.tree.topology import Tree

MIN_LINKS = 3
PAPER_NEIGHBORS = 3
PAPER_PENALTY = 10.0
_SHORTEST = 1e-6  # to scipy, an edge of length 0 is no edge
_THIN = 0.02  # a path pays double for an edge that carries this share of its states' links
_DIFFUSION_STEPS = 3


@dataclass(frozen=True)
class StateGraph:
    """States at `positions` in the latent space, and the symmetric counts of neighbour `links` between them."""

    positions: np.ndarray
    links: np.ndarray

    def __len__(self) -> int:
        return len(self.links)

    @classmethod
    def drop_weak_edges(
        cls, positions: np.ndarray, links: np.ndarray, *, min_links: int = MIN_LINKS, join: bool = False
    ) -> StateGraph:
        """The graph without bridges of fewer than `min_links`; with `join`, its parts are tied at their closest."""
        positions = positions.astype(np.float64)
        links = links.copy()
        distance = cdist(positions, positions)
        # No training cell fell into such a state, which says nothing against a connection.
        for state in np.flatnonzero(~links.any(1)):
            nearest = np.where(links.any(1), distance[state], np.inf).argmin()
            links[state, nearest] = links[nearest, state] = min_links
        part = np.arange(len(links))
        while True:
            member = np.eye(part.max() + 1)[part]
            n_parts, merged = connected_components(member.T @ links @ member >= min_links)
            if n_parts == len(merged):
                break
            part = merged[part]
        links *= part[:, None] == part
        while join and np.ptp(part):
            a, b = np.unravel_index(np.where(part[:, None] != part, distance, np.inf).argmin(), links.shape)
            links[a, b] = links[b, a] = min_links
            part = np.where(part == part[b], part[a], part)
        return cls(positions, links)

    @cached_property
    def component(self) -> np.ndarray:
        """The connected part that each state belongs to."""
        return connected_components(self.links > 0)[1]

    @cached_property
    def volume(self) -> np.ndarray:
        """Each state's links, those within it included."""
        return np.maximum(self.links.sum(1), 1)

    @cached_property
    def between(self) -> np.ndarray:
        """The links without those within a state."""
        return self.links - np.diag(self.links.diagonal())

    @cached_property
    def walk(self) -> np.ndarray:
        """The chance that a neighbour of a cell in one state lies in another."""
        return self.links / self.volume[:, None]

    @cached_property
    def strength(self) -> np.ndarray:
        """Each edge's share of its two states' links."""
        return self.between / np.sqrt(np.outer(self.volume, self.volume))

    @cached_property
    def lengths(self) -> np.ndarray:
        """The length of each edge, 1 on average; 0 where there is no edge.

        The latent distance sees how wide a gap is, but is stretched unevenly and holds noise. The diffusion distance
        is even and free of noise, but all gaps look alike to it. The length is their root mean square.
        """
        if not self.between.any():
            return self.between
        views = self.positions, self.walk @ self.walk / np.sqrt(self.volume + np.median(self.volume) / 10)
        distances = [cdist(view, view) + _SHORTEST for view in views]
        lengths = np.hypot(*(d / np.average(d, weights=self.between) for d in distances))
        return (self.between > 0) * lengths / np.average(lengths, weights=self.between)

    @cached_property
    def durations(self) -> np.ndarray:
        """The pseudotime that each edge takes. One of few links may be a stray cell's shortcut, so it counts more."""
        return self.lengths * (1 + 1 / np.maximum(self.between, 1))

    @cached_property
    def costs(self) -> np.ndarray:
        """What a path pays for each edge: it prefers short steps through the middle of the cells to thin shortcuts."""
        return (self.between > 0) * (self.lengths**2 * (1 + _THIN / np.maximum(self.strength, _SHORTEST)) + _SHORTEST)

    @cached_property
    def diffusion_profiles(self) -> np.ndarray:
        """Where a short random walk from each state ends, as unit vectors whose products measure overlap."""
        diffusion_profiles = np.linalg.matrix_power(self.walk, _DIFFUSION_STEPS) / np.sqrt(self.volume)
        return diffusion_profiles / np.maximum(np.linalg.norm(diffusion_profiles, axis=1, keepdims=True), _SHORTEST**2)


def paper_costs(tree: Tree, codes: np.ndarray) -> np.ndarray:
    """Nodes × nodes: the published graph of tree edges and of nearest codes within each level; 0 is no edge.

    A leaf that ends above the deepest level stands in every level below it too.
    """
    distance = cdist(codes, codes) + _SHORTEST
    depth = tree.depth
    costs = np.zeros_like(distance)
    child = np.arange(1, len(tree))
    costs[child, tree.parent[child]] = distance[child, tree.parent[child]] + PAPER_PENALTY ** (
        depth.max() - depth[child]
    )
    for level in range(1, depth.max() + 1):
        nodes = np.union1d(np.flatnonzero(depth == level), tree.leaves[depth[tree.leaves] < level])
        among = distance[np.ix_(nodes, nodes)] + np.diag(np.full(len(nodes), np.inf))
        nearest = nodes[among.argsort(1, kind="stable")[:, : min(PAPER_NEIGHBORS, len(nodes) - 1)]]
        costs[nodes[:, None], nearest] = distance[nodes[:, None], nearest]
    return np.maximum(costs, costs.T)


def shortest_paths(costs: np.ndarray, sources: np.ndarray | list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each node's cost from the nearest source, and the node before it on that way (negative if there is none)."""
    total, before, _ = dijkstra(sparse.csr_matrix(costs), indices=sources, min_only=True, return_predecessors=True)
    return total, before


def backtrack(end: int, before: np.ndarray) -> list[int]:
    """The nodes from a source to `end`."""
    way = [int(end)]
    while before[way[-1]] >= 0:
        way.append(int(before[way[-1]]))
    return way[::-1]
