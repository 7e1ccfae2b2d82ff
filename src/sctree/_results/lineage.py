"""Reads the stored lineages of an AnnData, builds their fields, and maps a query with them."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import entr

from sctree import _store
from sctree._arguments import DataError, check_present, listing
from sctree._columns import at_least_one, select_cells
from sctree._input.space import InputSpace, Query
from sctree._results.tree import leaves_at, read_latent, read_tree, route_field
from sctree._settings import warn
from sctree._stats import slices
from sctree._store import tools
from sctree._store.fields import LineageKeys, TreeKeys
from sctree._train.runtime import Runtime
from sctree.models.lineage.forks import Segment, assign_segments, commitment, segments_of
from sctree.models.lineage.model import Cells, Lineages
from sctree.models.lineage.options import Graph
from sctree.models.tree.paths import core_of, linked_path, paper_paths
from sctree.models.tree.stored import StoredTree, tree_of

_POINTS_PER_CURVE = 10
_CELLS_PER_POINT = 15


class StoredLineages:
    """The lineages under `key` in an AnnData, with the pseudotime and fates of the cells that it holds now."""

    def __init__(self, adata: AnnData, key: str) -> None:
        self.key = key
        self.entry = _store.read(adata, key, tools.LINEAGE)
        self.model = Lineages.from_dict(self.entry)
        self.names = self.model.names  # in the order of the fates' columns
        self.time: np.ndarray = np.zeros(0)
        self.fates: np.ndarray = np.zeros((0, len(self.names)))
        if adata.n_obs:
            keys = LineageKeys(key)
            self.time = _store.read_field(adata, *keys.pseudotime, tools.LINEAGE).to_numpy(np.float64, na_value=np.nan)
            self.fates = np.asarray(_store.read_field(adata, *keys.fates, tools.LINEAGE))

    @cached_property
    def segments(self) -> list[Segment]:
        """The segments between forks."""
        return segments_of(self.model.steps, self.model.path_times)

    @cached_property
    def segment(self) -> np.ndarray:
        """Each cell's segment; -1 without a pseudotime."""
        model = self.model
        needed = commitment(self.segments, (model.placement.time - model.origin) / model.scale, model.placement.fates)
        return assign_segments(self.segments, self.time, self.fates, needed)

    def numbers(self, names: str | Sequence[str] | None) -> list[int]:
        """The positions of the named lineages, or of all."""
        if not self.names:
            raise DataError(f"adata.uns[{self.key!r}] holds no lineage, since `tl.lineage` found no trajectory.")
        wanted = self.names if names is None else [str(name) for name in at_least_one(names, "lineages")]
        for name in wanted:
            check_present(name, self.names, f"the lineages in adata.uns[{self.key!r}]")
        return [self.names.index(name) for name in dict.fromkeys(wanted)]

    def segments_on(self, lineage: int) -> list[int]:
        """The segments of a lineage, from its root on."""
        return [number for number, segment in enumerate(self.segments) if lineage in segment.lineages]

    def cells_on(self, lineage: int) -> np.ndarray:
        """Marks the cells of a lineage, including those that it shares with others."""
        return np.isin(self.segment, self.segments_on(lineage))

    def with_cells(self, lineages: list[int], fewest: int) -> list[int]:
        """Those `lineages` that have at least `fewest` cells; a warning names the others."""
        kept = [number for number in lineages if self.cells_on(number).sum() >= fewest]
        small = listing(self.names[number] for number in lineages if number not in kept)
        if not kept:
            raise DataError(f"A curve needs at least {fewest} cells on its lineage, but there are fewer on {small}.")
        if small:
            warn(f"These lineages have fewer than {fewest} cells and were left out: {small}.")
        return kept


def cell_states(adata: AnnData, stored: StoredLineages) -> np.ndarray:
    """Each cell's row in the table of states; -1 if it was dropped."""
    tree = read_tree(adata, stored.entry["depends_on"], follow_obs=False)
    return stored.model.states_of(tree.tree.leaf_number[tree.leaf], read_latent(adata, tree))


def likeliest(fates: np.ndarray) -> np.ndarray:
    """Each cell's most probable lineage; -1 if it has none."""
    return np.where(fates.max(1) > 0, fates.argmax(1), -1) if fates.shape[1] else np.full(len(fates), -1)


def lineage_fields(
    key: str, model: Lineages, leaf: np.ndarray, time: np.ndarray, fates: np.ndarray, advice: str
) -> dict[_store.Field, Any]:
    """The fields of cells with these leaves and values. `advice` ends the warning about those without a pseudotime."""
    if n_unreached := (np.isnan(time) & (leaf >= 0) & (leaf < len(model.leaf_state))).sum():
        warn(
            f"{n_unreached} of {len(time)} cells have no credible connection to a root in the neighbour graph, "
            f"so their pseudotime and fates are NaN. {advice}"
        )
    keys = LineageKeys(key)
    branch = likeliest(fates)
    entropy = np.concatenate([entr(fates[rows]).sum(1) for rows in slices(len(fates), fates.shape[1])])
    return {
        keys.pseudotime: time,
        keys.branch: pd.Categorical.from_codes(branch, pd.Index(model.names, dtype=object)),
        keys.entropy: np.where(branch >= 0, entropy.clip(0), np.float32(np.nan)),
        keys.fates: fates,
    }


def transfer(reference: AnnData, key: str, query: Query, runtime: Runtime) -> _store.Result:
    """The query's pseudotime and fates on the reference's lineages."""
    entry = _store.read(reference, key, tools.LINEAGE)
    tree_entry = _store.read(reference, entry["depends_on"], tools.TREE)
    routes = query.mapped[route_field(tree_entry, entry["depends_on"])]
    leaf = tree_of(tree_entry).leaf_number[leaves_at(tree_entry, routes, entry["depends_on"])]
    features = latent = query.mapped[TreeKeys(entry["depends_on"]).latent]
    if entry["features"] == "input":
        features = InputSpace.from_dict(tree_entry["input"]).transform(query, runtime)
    advice = "They lie among reference cells that have none either."
    model = Lineages.from_dict(entry)
    time, fates = model.predict(Cells(leaf, latent, features), runtime=runtime)
    return _store.carried(entry, lineage_fields(key, model, leaf, time, fates, advice))


def lineage_curves(
    adata: AnnData, key: str, points: np.ndarray
) -> tuple[dict[str, np.ndarray], list[tuple[str, np.ndarray]]]:
    """The positions in the embedding `points` of each lineage that has cells, and of each route that joins one."""
    stored = StoredLineages(adata, key)
    model = stored.model
    state = cell_states(adata, stored)
    nearest = model.nearest_route[state]
    segments = []
    for number, segment in enumerate(stored.segments):
        # Beyond the last fork, a late cell is only as near to the end as it is committed to it.
        progress = stored.time * (stored.fates[:, segment.lineages[0]] if len(segment.lineages) == 1 else 1)
        segments.append(_means_over_time(points, progress, (stored.segment == number) & (nearest < 0)))
    means = partial(_means_over_time, points, stored.time)
    parts = {name: [segments[own] for own in stored.segments_on(number)] for number, name in enumerate(stored.names)}
    routes = []
    for number, (lineage, route) in enumerate(zip(model.route_lineages, model.routes, strict=True)):
        if len(course := means(nearest == number)):
            routes.append((stored.names[lineage], np.vstack([course, means(state == route[route >= 0][-1])[:1]])))
    return {name: np.vstack(own) for name, own in parts.items() if len(own[-1])}, routes


def _means_over_time(points: np.ndarray, time: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The mean positions of the marked `cells` in a few successive spans of time."""
    rows = np.flatnonzero(cells & np.isfinite(time) & np.isfinite(points).all(1))
    if not len(rows):
        return points[:0]
    rows = rows[np.argsort(time[rows], kind="stable")]
    n_points = max(1, min(round(_POINTS_PER_CURVE * np.ptp(time[rows])) + 1, len(rows) // _CELLS_PER_POINT))
    return np.array([points[group].mean(0) for group in np.array_split(rows, n_points)])


def path_between(
    adata: AnnData, stored: StoredTree, start: Any, end: Any, groupby: str | None, graph: Graph
) -> np.ndarray:
    """The shortest path of nodes from the middle of `start` to that of `end`: clusters, nodes, or labels of `groupby`.

    It runs through leaves. In the paper's graph it may use any node, and a single node is itself the start or end.
    """
    tree = stored.tree
    table = stored.entry["nodes"]

    def middle(place: Any) -> int:
        given = stored.all_nodes(place) if groupby is None else _leaves_of(stored, select_cells(adata, place, groupby))
        if graph == "paper" and len(given) == 1:
            return given[0]
        leaves = tree.leaves[tree.path_totals(tree.mask(given))[tree.leaves]]
        mean = np.average(table["centroid"][leaves], axis=0, weights=table["size"][leaves])
        return int(leaves[np.square(table["centroid"][leaves] - mean).sum(1).argmin()])

    if graph == "paper":
        return np.array(paper_paths(tree, table["code"], [middle(start)], [middle(end)])[0][0])
    path, crosses_gap = linked_path(stored.entry, middle(start), middle(end))
    if crosses_gap:
        warn("No cells connect the start with the end, so the path jumps across the narrowest gap between them.")
    return np.array(path)


def _leaves_of(stored: StoredTree, cells: np.ndarray) -> list[int]:
    """The leaves in which these cells are most frequent."""
    counts = np.bincount(stored.leaf[cells[~stored.is_dropped[cells]]], minlength=len(stored.tree))
    if not counts.any():
        raise ValueError("No cell with these labels has a cluster: all were dropped, or are unlike the reference.")
    return np.flatnonzero(core_of(counts, stored.sizes)).tolist()
