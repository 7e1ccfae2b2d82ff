"""The lineage estimator: from the cells that the user named to a pseudotime and fates for any cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from sctree._settings import warn
from sctree._stats import cross_counts, group_means
from sctree._store import Schema
from sctree._train.runtime import SERIAL, Runtime
from sctree.models.lineage.fates import absorption, forward_chain, named_ends
from sctree.models.lineage.graph import nearest_centre
from sctree.models.lineage.options import LineageOptions
from sctree.models.lineage.paths import along_routes, distance_from, pseudotime, trace
from sctree.models.lineage.placement import Placement
from sctree.models.lineage.prior import Prior
from sctree.models.lineage.roots import check_terminals, find_roots, runs_against
from sctree.models.lineage.support import Resample, consensus, exceeds_noise, resample, supported_routes
from sctree.models.lineage.transitions import Transitions, direct, state_means
from sctree.models.tree.paths import paper_paths
from sctree.models.tree.topology import Tree

_PLACEMENT = Schema("position", "width", "root", "time", "gradient", "intercept", "reach", "fates")
_PARTS = {
    "states": Schema("origin", route="nearest_route"),
    "lineages": Schema("support", "steps", name="names", path="paths", pseudotime="path_times"),
    "routes": Schema(lineage="route_lineages", states="routes", support="route_support"),
}
_WHOLE = Schema("leaf_state", "scale", "has_named_root", "is_joined")


@dataclass(frozen=True)
class Cells:
    """Each cell's position among the tree's leaves or -1, its latent coordinates, and the tree's input."""

    leaf: np.ndarray
    latent: np.ndarray
    features: np.ndarray


class Lineages:
    """Ends, routes and a pseudotime that repeat in resamples of the cells. Tables are padded with -1 and NaN.

    `fit` also leaves what `predict` would give for its cells in `cell_time` and `cell_fates`, which are not stored.
    """

    def __init__(self, options: LineageOptions | None = None) -> None:
        self.options = options or LineageOptions()

    def fit(
        self, cells: Cells, prior: Prior, tree: Tree, *, codes: Any = None, rng: int = 0, runtime: Runtime = SERIAL
    ) -> Self:
        """Find the lineages. With the `codes` of the tree's nodes, paths and times are those of the HDTree paper."""
        options = self.options

        # 1. The states, the transitions between them, and the roots.
        random = np.random.default_rng(rng)
        rows = cells.features.sum(1).argsort()  # so that the cells' order does not matter
        rows = random.permutation(rows[cells.leaf[rows] >= 0])[: options.max_cells].copy()
        link = partial(direct, cells.features, rows, prior, random, options)
        expression, directed = runtime.both(partial(prior.expression, np.sort(rows)), link)
        graph = directed.graph
        roots = find_roots(directed, prior)
        starts = list(roots)
        check_terminals(directed, starts, prior)
        if runs_against(directed, starts, prior):
            directed = replace(directed, known=np.full(len(graph), np.nan), flows=None)

        # 2. The pseudotime, ends and routes of each resample, and those that repeat.
        origins = [cells.features[own[directed.state[own] == start]].mean(0) for start, own in roots.items()]
        root = distance_from(graph, starts)[1]
        draw_one = partial(resample, directed, root >= 0, np.array(origins) * directed.weights)
        draws = list(runtime.map(draw_one, [(rng, number) for number in range(options.n_resamples)]))
        distance = state_means(np.ma.masked_invalid([draw.distance for draw in draws]).mean(0).filled(np.nan), graph)
        distance[root < 0] = np.nan
        time = pseudotime(distance, directed.known)
        linked = (cells.features[rows], np.c_[expression][rows.argsort().argsort()])
        ends, absorbing, self.support = _ends(directed, prior, starts, time, draws, linked)
        paths = trace(graph, starts, ends)
        routes = supported_routes(graph, starts, paths, time, draws) if ends and codes is None else {}
        distance, self.nearest_route = along_routes(graph, distance, paths or [starts], [*map(list, routes)])
        time = pseudotime(distance, directed.known)

        # 3. The fates. Without any lineage, the cells that are connected to a root are all at its time.
        has_fate = np.isin(graph.component, graph.component[ends])
        fates = absorption(forward_chain(graph, time, directed.flows), absorbing, has_fate)
        root = np.where(has_fate | (not ends), root, -1)
        leaves = tree.leaves[cross_counts(graph.state, cells.leaf[rows], (len(graph), len(tree.leaves))).argmax(1)]
        nodes = [pd.unique(leaves[path]) for path in paths]
        steps = [(path, np.maximum.accumulate(time[path])) for path in paths]
        if codes is not None:
            published = paper_paths(tree, codes, leaves[starts][root], leaves)
            time = np.array([times[-1] for _, times in published])
            steps = [published[end] for end in ends]
            nodes = [path for path, _ in steps]
        time = np.where(root >= 0, time * has_fate, np.nan)

        # 4. Each cell's values, scaled so that these cells span 0 to 1.
        position, centres = (group_means(graph.state, values[rows]) for values in (cells.latent, cells.features))
        self.placement = Placement.fit(graph, position, centres, root, time, fates)
        self.leaf_state = np.full(len(tree.leaves), -1)
        placed = self.states_of(cells.leaf, cells.latent, runtime)
        cell_time, self.cell_fates = self.placement.interpolate(placed, cells.latent, cells.features, runtime)
        origin = pd.Series([np.fmin.reduce(cell_time[own]) for own in roots.values()]).fillna(0)
        if len({path[0] for path in paths}) < len(roots):  # converging lineages share one scale of time
            origin = origin.groupby(graph.component[starts]).transform("min")
        self.origin = origin.to_numpy()[root]
        cell_time -= self.origin[placed]  # in place, since the memory is near its peak here
        cell_time = np.abs(cell_time)
        self.scale = float(np.nanmax(cell_time, initial=0)) or 1.0
        self.cell_time = cell_time / self.scale

        self.has_named_root = bool(prior.roots)
        self.is_joined = directed.is_joined
        self.names = _names(prior, [rows[graph.state == end] for end in ends])
        self.paths = _padded(nodes, -1)
        self.steps = _padded([path for path, _ in steps], -1)
        path_times = _padded([times for _, times in steps], np.nan)
        self.path_times = ((path_times - self.origin[ends, None]) / self.scale).clip(0, 1)
        self.routes = _padded(list(routes), -1)
        self.route_support = np.array(list(routes.values()))
        self.route_lineages = np.array([fates[route[-1]].argmax() for route in routes], dtype=np.int64)
        for (first, *_, last), lineage in zip(routes, self.route_lineages, strict=True):
            if root[first] == root[last] and time[last] - time[first] > (1 - options.minority) * time[ends[lineage]]:
                warn(
                    "The cells form a closed loop, as in the cell cycle: two routes leave the root and meet at "
                    f"{self.names[lineage]!r}. That end may only be the far side of the loop, "
                    "and the pseudotime rises along both routes."
                )
        return self

    def states_of(self, leaf: np.ndarray, latent: np.ndarray, runtime: Runtime = SERIAL) -> np.ndarray:
        """Each cell's state: its leaf's, if that has one, or else the nearest; -1 in no leaf, or in one added since."""
        leaf = np.where(leaf < len(self.leaf_state), leaf, -1)
        state = np.append(self.leaf_state, -1)[leaf]
        return np.where((state < 0) & (leaf >= 0), nearest_centre(latent, self.placement.position, 1, runtime), state)

    def predict(self, cells: Cells, *, runtime: Runtime = SERIAL) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's pseudotime and fates; NaN if it is in no leaf or is connected to no root."""
        state = self.states_of(cells.leaf, cells.latent)
        time, fates = self.placement.interpolate(state, cells.latent, cells.features, runtime)
        return np.abs(time - self.origin[state]) / self.scale, fates

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays."""
        parts = {name: schema.dump(self) for name, schema in _PARTS.items()}
        parts["states"] |= _PLACEMENT.dump(self.placement)
        return parts | _WHOLE.dump(self)

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        model = cls()
        vars(model).update({name: entry[name] for name in _WHOLE.keys})
        for part, schema in _PARTS.items():
            vars(model).update({name: np.asarray(entry[part][key]) for key, name in schema.keys.items()})
        model.placement = Placement(*(entry["states"][key] for key in _PLACEMENT.keys))
        model.names = [str(name) for name in model.names]
        return model


def _ends(
    directed: Transitions, prior: Prior, starts: list[int], time: np.ndarray, draws: list[Resample], linked: tuple
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Each lineage's last state, absorbing states and support: the named ends, then those found for other roots."""
    graph = directed.graph
    root = distance_from(graph, starts)[1]
    named = {name: directed.state[own] for name, own in prior.terminals.items()}
    ends, absorbing = named_ends(named, np.bincount(directed.state), root, starts, time)
    is_there = absorbing | (graph.distances[:, ends] < graph.shortest_branch)
    shares = np.mean([is_there[list(draw.ends)].any(0) for draw in draws], axis=0)
    is_free = (root >= 0) & ~np.isin(root, root[ends]) & ~absorbing.any(1)
    is_free[starts] = False
    tips = [(number, [end], length) for number, draw in enumerate(draws) for end, length in draw.ends.items()]
    found = {end: share for (end,), share in consensus(graph, tips) if is_free[end]}

    paths = trace(graph, starts, [*ends, *found])
    features, expression = linked  # of the graph's cells
    depth, genes = np.hsplit(expression, [1])
    # A single gene of high variance makes a principal component, so the genes must also vary together.
    spaces = [features, genes] if genes.shape[1] >= features.shape[1] else [features]
    for number in np.unique(graph.component[starts]):
        is_own = graph.component == number
        stages = [state for path in paths for state in path if is_own[state]]
        if not stages or not all(exceeds_noise(graph, values, depth, stages) for values in spaces):
            shares[is_own[ends]] = 0
            found = {end: share for end, share in found.items() if not is_own[end]}
            label = prior.label_of(directed.rows[is_own[graph.state]])
            warn(
                f"There is no trajectory among the cells connected to a root (mainly {label!r}): no direction stands "
                "out from noise and sequencing depth, and repeats when the cells are resampled."
            )
    for end in found:  # its branch consists of the states that are nearer to it than to any other path
        others = starts + [state for path in paths if path[-1] != end for state in path if state != end]
        absorbing = np.c_[absorbing, is_free & (graph.distances[end] < graph.distances[others].min(0))]
    return [*ends, *found], absorbing, np.array([*shares, *found.values()])


def _padded(rows: Sequence[Any], fill: float) -> np.ndarray:
    table = np.full((len(rows), max(map(len, rows), default=1)), fill)
    for number, row in enumerate(rows):
        table[number, : len(row)] = row
    return table


def _names(prior: Prior, ends: list[np.ndarray]) -> list[str]:
    """The given names, then the commonest label among the cells of each further end."""
    names = list(prior.names)
    for stem in map(prior.label_of, ends[len(names) :]):
        choices = (stem, *(f"{stem} ({number + 2})" for number in range(len(names))))
        names.append(next(name for name in choices if name not in names))
    return names
