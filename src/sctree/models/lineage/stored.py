"""Reads stored lineages, and finds paths between the nodes of a stored tree."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sctree import _store
from sctree._arguments import check_present, listing
from sctree._columns import as_list, obs_column
from sctree._settings import warn
from sctree._store import tools
from sctree._store.fields import lineage_keys
from sctree.models.lineage.directing import core_of
from sctree.models.lineage.forks import Segment, assign_segments, commitment, segments_of
from sctree.models.lineage.graph import MIN_LINKS, StateGraph, backtrack, paper_costs, shortest_paths
from sctree.models.tree.stored import StoredTree, read_links, read_tree

if TYPE_CHECKING:
    from anndata import AnnData

TOOL = tools.LINEAGE
STATES = _store.Schema(
    {
        "position": "position",
        "width": "width",
        "root": "root",
        "pseudotime": "pseudotime",
        "gradient": "gradient",
        "reach": "reach",
        "fates": "fates",
    }
)
Centre = Callable[[np.ndarray], np.ndarray]
Graph = Literal["neighbors", "paper"]
_POINTS_PER_CURVE = 10
_CELLS_PER_POINT = 15
_FEW_CELLS = 80  # below this, each cell has so few neighbours that a single link counts


@dataclass(frozen=True)
class StoredLineages:
    """Lineages in an AnnData, with the cells that it holds now."""

    key: str
    entry: Mapping[str, Any]
    time: np.ndarray
    fates: np.ndarray

    @property
    def names(self) -> list[str]:
        """The lineages, in the order of the fates' columns."""
        return [str(name) for name in self.entry["lineages"]["name"]]

    @cached_property
    def segments(self) -> list[Segment]:
        """The stretches between forks."""
        return segments_of(*(np.asarray(self.entry["lineages"][name]) for name in ("path", "pseudotime")))

    @cached_property
    def segment(self) -> np.ndarray:
        """Each cell's segment; -1 without a pseudotime."""
        states = (np.asarray(self.entry["states"][name]) for name in ("pseudotime", "fates"))
        return assign_segments(self.segments, self.time, self.fates, commitment(self.segments, *states))

    def numbers(self, names: str | Sequence[str] | None) -> list[int]:
        """The positions of the named lineages, or of all."""
        wanted = self.names if names is None else [str(name) for name in as_list(names)]
        if not wanted:
            raise ValueError("The list of lineages is empty.")
        for name in wanted:
            check_present(name, self.names, f"the lineages in adata.uns[{self.key!r}]")
        return [self.names.index(name) for name in dict.fromkeys(wanted)]

    def route(self, lineage: int) -> list[int]:
        """The segments of a lineage, from its root on."""
        return [number for number, segment in enumerate(self.segments) if lineage in segment.lineages]

    def cells_on(self, lineage: int) -> np.ndarray:
        """Marks the cells of a lineage, those that it shares with others included."""
        return np.isin(self.segment, self.route(lineage))

    def with_cells(self, lineages: list[int], fewest: int) -> list[int]:
        """Those `lineages` that have at least `fewest` cells; a warning names the others."""
        kept = [number for number in lineages if self.cells_on(number).sum() >= fewest]
        small = listing(self.names[number] for number in lineages if number not in kept)
        if not kept:
            raise ValueError(f"A curve needs at least {fewest} cells on its lineage, but there are fewer on {small}.")
        if small:
            warn(f"Left out {small}: fewer than {fewest} cells.")
        return kept


def read_lineages(adata: AnnData, key: str) -> StoredLineages:
    """The lineages under `key`."""
    entry = _store.read(adata, key, TOOL)
    keys = lineage_keys(key)
    if not adata.n_obs:
        return StoredLineages(key, entry, np.zeros(0), np.zeros((0, len(entry["lineages"]["name"]))))
    _store.read_field(adata, *keys.pseudotime, TOOL)
    time = obs_column(adata, keys.pseudotime[1]).to_numpy(dtype=np.float64, na_value=np.nan)
    return StoredLineages(key, entry, time, np.asarray(_store.read_field(adata, *keys.fates, TOOL)))


def lineage_nodes(adata: AnnData, key: str, name: str) -> np.ndarray:
    """The tree's nodes along one lineage, from its root to its end. Needs no cells."""
    stored = StoredLineages(key, _store.read(adata, key, TOOL), np.zeros(0), np.zeros(0))
    path = np.asarray(stored.entry["lineages"]["path"][stored.numbers([name])[0]], dtype=np.int64)
    return path[path >= 0]


def lineage_curves(
    adata: AnnData, key: str, points: np.ndarray, *, centre: Centre | None = None
) -> dict[str, np.ndarray]:
    """For each lineage that has cells, its course through the embedding `points`, as positions from the root on.

    `centre` turns a group of points into one position; by default it is their mean. Lineages have the very same
    positions until they part.
    """
    stored = read_lineages(adata, key)
    centre = centre or (lambda group: group.mean(0))
    stretches = []
    for number in range(len(stored.segments)):
        rows = np.flatnonzero((stored.segment == number) & np.isfinite(points).all(1))
        rows = rows[np.argsort(stored.time[rows], kind="stable")]
        span = np.ptp(stored.time[rows]) if len(rows) else 0
        n_points = max(1, min(round(_POINTS_PER_CURVE * span) + 1, len(rows) // _CELLS_PER_POINT))
        stretches.append([centre(points[group]) for group in np.array_split(rows, n_points) if len(group)])
    routes = {name: stored.route(number) for number, name in enumerate(stored.names)}
    return {
        name: np.array([point for number in route for point in stretches[number]])
        for name, route in routes.items()
        if stretches[route[-1]]
    }


def state_graph(stored: StoredTree, *, min_links: int | None = None, join: bool = False) -> StateGraph:
    """The graph of a stored tree's leaves, in the order of their numbers."""
    if min_links is None:
        min_links = MIN_LINKS if stored.entry["nodes"]["size"][0] >= _FEW_CELLS else 1
    leaves = stored.tree.leaves
    positions = np.asarray(stored.entry["nodes"]["centroid"])[leaves]
    links = read_links(stored)[leaves][:, leaves].toarray()
    return StateGraph.drop_weak_edges(positions, links, min_links=min_links, join=join)


def path_between(
    adata: AnnData,
    start_nodes: Sequence[int] | np.ndarray,
    end_nodes: Sequence[int] | np.ndarray,
    *,
    tree_key: str = "hdtree",
    graph: Graph = "neighbors",
) -> np.ndarray:
    """The shortest path of nodes from the middle of `start_nodes` to the middle of `end_nodes`. Needs no cells.

    It runs through leaves. In the paper's graph it may use any node, and a single node is itself the start or end.
    """
    stored = read_tree(adata, tree_key, follow_obs=False)
    tree = stored.tree
    nodes = stored.entry["nodes"]

    def middle(given: np.ndarray) -> int:
        if graph == "paper" and len(given) == 1:
            return int(given[0])
        leaves = tree.leaves[tree.under[np.ix_(tree.leaves, given)].any(1)]
        positions = np.asarray(nodes["centroid"])[leaves]
        mean = np.average(positions, axis=0, weights=np.asarray(nodes["size"])[leaves])
        return int(leaves[np.square(positions - mean).sum(1).argmin()])

    start = middle(np.atleast_1d(start_nodes))
    end = middle(np.atleast_1d(end_nodes))
    if graph == "paper":
        return np.array(backtrack(end, shortest_paths(paper_costs(tree, np.asarray(nodes["code"])), [start])[1]))
    first, last = np.searchsorted(tree.leaves, [start, end])
    states = state_graph(stored)
    if states.component[first] != states.component[last]:
        warn("No cells connect the start with the end, so the path jumps across the narrowest gap between them.")
        states = state_graph(stored, join=True)
    return tree.leaves[backtrack(last, shortest_paths(states.costs, [first])[1])]


def leaves_of(stored: StoredTree, cells: np.ndarray) -> np.ndarray:
    """The leaves that these cells are at home in."""
    counts, sizes = (np.bincount(leaf, minlength=len(stored.tree)) for leaf in (stored.leaf[cells], stored.leaf))
    return np.flatnonzero(core_of(counts, sizes))
