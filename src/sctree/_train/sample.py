"""Chooses the cells that a model trains on when there are more than it needs."""

from __future__ import annotations

import numpy as np
import torch

from sctree._train.kmeans import kmeans
from sctree._train.neighbors import nearest_neighbors

_N_STRATA = 64
_CELLS_FOR_STRATA = 8000
_ROWS_PER_BLOCK = 65_536
_SHARE_BY_STRATUM = 0.1
_SHARE_OF_OUTLIERS = 0.08
_OUTLYING = 0.005


def training_sample(points: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Sorted row numbers of at most `size` cells: mostly uniform, but with more of the rare types.

    A rare type either has a k-means centre of its own, and each centre gets a share, or it lies far from all
    centres or far out along one feature, and the furthest cells get a share.
    """
    if len(points) <= size:
        return np.arange(len(points))
    random = np.random.default_rng(seed)
    probes = random.choice(len(points), min(_CELLS_FOR_STRATA, len(points)), replace=False)
    centres = kmeans(torch.from_numpy(points[probes]), _N_STRATA, seed, rounds=5)[0]
    blocks = np.split(points, range(_ROWS_PER_BLOCK, len(points), _ROWS_PER_BLOCK))
    found = [nearest_neighbors(centres, 1, torch.tensor(block)) for block in blocks]
    distance, stratum = (torch.cat(parts)[:, 0].numpy() for parts in zip(*found, strict=True))
    mean = points[probes].mean(0)
    deviation = points[probes].std(0) + 1e-12
    extremity = np.concatenate([(np.abs(block - mean) / deviation).max(1) for block in blocks])
    outlying = np.any([score >= np.quantile(score, 1 - _OUTLYING) for score in (distance, extremity)], axis=0)
    weight = (
        (1 - _SHARE_BY_STRATUM - _SHARE_OF_OUTLIERS) / len(points)
        + _SHARE_BY_STRATUM / (len(centres) * np.bincount(stratum)[stratum])
        + _SHARE_OF_OUTLIERS * outlying / outlying.sum()
    )
    # The smallest of these exponential waiting times are a weighted sample without replacement.
    return np.sort(np.argpartition(random.exponential(1 / weight), size)[:size])
