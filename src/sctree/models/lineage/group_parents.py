"""Which group of cells each group arises from."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from sctree._stats import group_sums
from sctree.models.lineage.transitions import skips

_NEIGHBORS = 15
_CELLS_PER_GROUP = 200
_CELLS_IN_ALL = 10_000
_CANDIDATES = 10  # parents for each group, so that thousands of groups stay quick
_SIZE_POWER = 0.25  # a large group has more links by chance, but is also likelier to be the parent
_UNLINKED = 0.1
_TIME_SCALE = 0.1  # of the pseudotime: a parent that is so much later than its child is e times less likely


def parents_of(
    latent: np.ndarray, time: np.ndarray, group: np.ndarray, roots: list[int], clock: np.ndarray | None = None
) -> dict[int, int]:
    """For each group but the `roots`, its parent in the forest along which most links run from late to early cells.

    With a `clock`, links that skip a collection time do not count.
    """
    import networkx as nx
    from sklearn.neighbors import NearestNeighbors

    names, group = np.unique(group, return_inverse=True)
    if len(names) < 2:
        return {}
    sizes = np.bincount(group)
    mean_time = np.bincount(group, time) / sizes
    is_root = np.isin(names, roots)
    rows = _even_sample(time, group, sizes)
    latent = latent[rows].astype(np.float64)
    group = group[rows]
    time = time[rows]
    lateness = pd.Series(time).groupby(group).transform(lambda own: (own.rank() - 0.5) / len(own)).to_numpy()

    neighbors = NearestNeighbors(n_neighbors=min(_NEIGHBORS, len(rows) - 1)).fit(latent).kneighbors()[1]
    cells = np.repeat(np.arange(len(rows)), neighbors.shape[1])
    source = np.concatenate([cells, neighbors.ravel()])
    target = np.concatenate([neighbors.ravel(), cells])
    # Neighbours that are far apart in pseudotime only look alike.
    alike = np.exp(-(((time[source] - time[target]) / (2 * _TIME_SCALE)) ** 2))
    if clock is not None:
        alike *= ~skips(clock[rows[source]] - clock[rows[target]], int(np.nanmax(clock, initial=0)) + 1)
    flow = np.zeros((len(names), len(names)))
    np.add.at(flow, (group[source], group[target]), alike * np.sqrt(lateness[source] * (1 - lateness[target])))
    # Where no neighbours cross, as between samples taken days apart, the nearest group in space and time is the parent.
    centres = group_sums(group, latent, len(names)) / np.bincount(group)[:, None]
    gain = (mean_time - mean_time[:, None]) / _TIME_SCALE  # from the row to the column
    flow += _UNLINKED * np.exp(-np.abs(gain) / 2) / (1 + cdist(centres, centres))
    score = np.log(flow) - _SIZE_POWER * np.log(sizes)[:, None] + gain.clip(max=0)
    np.fill_diagonal(score, -np.inf)

    # All roots hang from one node, which makes the forest a maximum spanning arborescence.
    options = nx.DiGraph([(-1, root, {"weight": 1.0}) for root in np.flatnonzero(is_root)])
    for child in np.flatnonzero(~is_root):
        for parent in {*np.argsort(-score[:, child])[:_CANDIDATES], *np.flatnonzero(is_root)} - {child}:
            options.add_edge(parent, child, weight=score[parent, child])
    best = nx.maximum_spanning_arborescence(options)
    return {int(names[child]): int(names[parent]) for parent, child in best.edges if parent >= 0}


def _even_sample(time: np.ndarray, group: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Rows spread over each group's time, so that the sample does not depend on the order of the cells."""
    wanted = np.minimum(sizes, np.maximum(_CELLS_PER_GROUP, sizes * _CELLS_IN_ALL // len(time)))
    parts = np.split(np.lexsort((time, group)), sizes.cumsum()[:-1])
    return np.concatenate([part[np.arange(n) * len(part) // n] for part, n in zip(parts, wanted, strict=True)])
