"""Which group of cells each group arises from, and how often that repeats when the cells are resampled."""

import heapq
import math
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from sctree.models.lineage.options import LineageOptions
from sctree.models.lineage.transitions import skips_times
from sctree.models.tree.paths import EPSILON

Edge = tuple[int, int]


def group_edges(
    cells: pd.DataFrame, latent: np.ndarray, roots: Sequence[int], ends: Collection[int] | None, options: LineageOptions
) -> dict[Edge, float]:
    """The support of each edge between groups. `cells` has the columns ``group``, ``time`` and ``rank``.

    Each resample grows a maximum spanning forest from the `roots`. If routes converge, `ends` lists the groups that
    hold an end, and any other group without a child continues into its best linked one.
    """
    sizes = cells["group"].value_counts()
    if len(sizes) < 2:
        return {}
    # An even share of each group's cells, spread over its time, so that their order does not matter.
    place = cells.groupby("group")["time"].rank(method="first").to_numpy()
    size = sizes[cells["group"]].to_numpy()
    share = np.maximum(options.max_cells / len(cells), options.n_neighbors / size)
    rows = np.flatnonzero(np.floor(place * share) > np.floor((place - 1) * share))
    rows = rows[cells["time"].to_numpy()[rows].argsort(kind="stable")]
    cells = cells.iloc[rows].assign(lateness=((place - 1 / 2) / size)[rows]).reset_index(drop=True)
    links = _links(cells, latent[rows].astype(np.float64), options)
    pairs = links.groupby(["parent", "child"])
    pair, edges = pairs.ngroup().to_numpy(), list(pairs.groups)
    order = cells.groupby("group")["time"].mean().sort_values().index.tolist()
    bridges = _bridges(cells, latent[rows], options) if options.join else []
    found: list[Edge] = []
    for drawn in np.random.default_rng(0).poisson(size=(options.n_resamples, len(cells))):  # the bootstrap
        weights = np.bincount(pair, links["weight"] * drawn[links["source"]] * drawn[links["target"]])
        linked = {edge: weight for edge, weight in zip(edges, weights, strict=True) if weight}
        found += _forest(dict.fromkeys(bridges, EPSILON**2) | linked, roots, order, ends)
    support = pd.Series(found).value_counts() / options.n_resamples
    return support[support > options.min_support].to_dict()


def _links(cells: pd.DataFrame, latent: np.ndarray, options: LineageOptions) -> pd.DataFrame:
    """The links from a possible parent's cells to a child's. They weigh most from late cells to early ones.

    Siblings touch as well, so a link also weighs by the chance that a cell of the parent precedes one of the child.
    """
    from sklearn.neighbors import kneighbors_graph

    group, rank, lateness = (cells[name].to_numpy() for name in ("group", "rank", "lateness"))
    n_times = np.nanmax(rank, initial=0) + 1
    k = 2 * min(options.n_neighbors, math.isqrt(len(cells)))  # the latent space draws each type together
    own, other = kneighbors_graph(latent, min(k, len(cells) - 1)).nonzero()
    source, target = np.r_[own, other], np.r_[other, own]
    by_group = cells.groupby("group")["time"]
    size, onset, variance = (by_group.transform(name).fillna(0).to_numpy() for name in ("size", "mean", "var"))
    precedes = ndtr((onset[target] - onset[source]) / np.sqrt(variance[source] + variance[target] + EPSILON))
    weight = precedes**2 * np.sqrt(lateness[source] * (1 - lateness[target]) / (size[source] * size[target]))
    links = pd.DataFrame({"source": source, "target": target, "weight": weight})
    links = links.assign(parent=group[source], child=group[target])
    links = links[(group[source] != group[target]) & ~skips_times(rank[source] - rank[target], n_times, options)]
    # Stray cells link every pair of groups. So a parent touches its child with several cells, and either with a
    # substantial share of their links or with most of those that lead from the one or to the other.
    pairs = links.groupby(["parent", "child"])
    smaller = np.minimum(size[links["source"]], size[links["target"]])
    touching = pairs[["source", "target"]].transform("nunique").min(axis=1)
    is_wide = pairs["source"].transform("size") >= options.min_contact * 2 * k * smaller
    totals = (links.groupby(side)["weight"].transform("sum") for side in ("parent", "child"))
    is_main = pairs["weight"].transform("sum") > np.minimum(*totals) / 2
    return links[(touching >= np.minimum(options.min_state_size, smaller) / 2) & (is_wide | is_main)]


def _bridges(cells: pd.DataFrame, latent: np.ndarray, options: LineageOptions) -> list[Edge]:
    """An edge to each group's first cells from the nearest last cells of an earlier group, to cross a bridged gap."""
    by_group = pd.DataFrame(np.c_[cells[["time", "rank"]], latent]).groupby(cells["group"])
    first, last = (pick(options.n_neighbors).groupby(cells["group"]).mean() for pick in (by_group.head, by_group.tail))
    time, rank = by_group.mean().to_numpy().T[:2]
    is_allowed = (time < time[:, None]) & ~skips_times(rank - rank[:, None], cells["rank"].max() + 1, options)
    gaps = cdist(first.iloc[:, 2:], last.iloc[:, 2:]) * np.abs(first[[0]].to_numpy() - time)
    parents = first.index[np.where(is_allowed, gaps, np.inf).argmin(1)]
    return list(zip(parents[is_allowed.any(1)], first.index[is_allowed.any(1)], strict=True))


def _forest(
    weights: dict[Edge, float], roots: Sequence[int], order: list[int], ends: Collection[int] | None
) -> set[Edge]:
    """Prim's algorithm from the `roots`, and then from each group in `order` that no edge leads to."""
    children: dict[int, list[tuple[float, int, int]]] = {group: [] for group in order}
    for (parent, child), weight in weights.items():
        children[parent].append((-weight, parent, child))
    parents: dict[int, int] = {}
    for seeds in [roots, *([group] for group in order)]:
        waiting = [(-np.inf, -1, seed) for seed in sorted(seeds)]
        while waiting:
            _, parent, child = heapq.heappop(waiting)
            if child not in parents:
                parents[child] = parent
                for edge in children[child]:
                    heapq.heappush(waiting, edge)
    edges = {(parent, child) for child, parent in parents.items() if parent >= 0}
    position = {group: number for number, group in enumerate(order)}
    for group in () if ends is None else set(order) - {*parents.values(), *ends}:
        if later := [edge for edge in children[group] if position[edge[2]] > position[group] and edge[2] not in roots]:
            edges.add(min(later)[1:])
    return edges
