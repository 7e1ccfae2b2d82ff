"""Which group of cells each group arises from."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

_NEIGHBORS = 15
_CELLS_PER_GROUP = 200
_CELLS_IN_ALL = 10_000
_SIZE_POWER = 0.25  # a large group has more links by chance, but is also likelier to be the parent
_UNLINKED = 0.1


def parents_of(latent: np.ndarray, time: np.ndarray, group: np.ndarray) -> dict[int, int]:
    """For each group but that of the earliest cell, the earlier group whose late cells border its own early ones."""
    from sklearn.neighbors import NearestNeighbors

    names, group = np.unique(group, return_inverse=True)
    if len(names) < 2:
        return {}
    sizes = np.bincount(group)
    mean_time = np.bincount(group, time) / sizes
    mean_time[group[time.argmin()]] = -np.inf
    rows = _even_sample(time, group, sizes)
    latent = latent[rows].astype(np.float64)
    group = group[rows]
    lateness = pd.Series(time[rows]).groupby(group).transform(lambda own: (own.rank() - 0.5) / len(own)).to_numpy()

    neighbors = NearestNeighbors(n_neighbors=min(_NEIGHBORS, len(rows) - 1)).fit(latent).kneighbors()[1]
    cells = np.repeat(np.arange(len(rows)), neighbors.shape[1])
    source = np.concatenate([cells, neighbors.ravel()])
    target = np.concatenate([neighbors.ravel(), cells])
    flow = np.zeros((len(names), len(names)))
    np.add.at(flow, (group[source], group[target]), lateness[source] * (1 - lateness[target]))
    # Where no neighbours cross, as between samples taken days apart, the nearest earlier group is the parent.
    centres = pd.DataFrame(latent).groupby(group).mean().to_numpy()
    score = (flow + _UNLINKED / (1 + cdist(centres, centres))) / sizes[:, None] ** _SIZE_POWER
    order = np.argsort(mean_time, kind="stable")
    return {
        int(names[child]): int(names[order[score[order[:place], child].argmax()]])
        for place, child in enumerate(order)
        if place
    }


def _even_sample(time: np.ndarray, group: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Rows spread over each group's time, so that the sample does not depend on the order of the cells."""
    wanted = np.minimum(sizes, np.maximum(_CELLS_PER_GROUP, sizes * _CELLS_IN_ALL // len(time)))
    parts = np.split(np.lexsort((time, group)), sizes.cumsum()[:-1])
    return np.concatenate([part[np.arange(n) * len(part) // n] for part, n in zip(parts, wanted, strict=True)])
