"""Chooses the cells that a model trains on when there are more than it needs."""

import numpy as np
import torch

from sctree._input.options import InputOptions
from sctree._train.kmeans import kmeans
from sctree._train.runtime import Runtime, joined_rows

_N_STRATA = 64
_CELLS_FOR_STRATA = 8000
_ROWS_PER_BLOCK = 8192


def training_sample(points: np.ndarray, size: int, options: InputOptions, seed: int, runtime: Runtime) -> np.ndarray:
    """Sorted row numbers of at most `size` cells: mostly uniform, but with more of the rare types.

    A rare type either has a k-means centre of its own, and each centre gets a share, or it lies far from all
    centres or far out along one feature, and the furthest cells get a share.
    """
    if len(points) <= size:
        return np.arange(len(points))
    random = np.random.default_rng(seed)
    rows = random.choice(len(points), min(_CELLS_FOR_STRATA, len(points)), replace=False)
    probes = torch.as_tensor(points[rows], device=runtime.device)
    mean = probes.mean(0)
    deviation = probes.std(0, correction=0) + 1e-12
    centres = kmeans(probes, _N_STRATA, seed, rounds=5)[0] - mean
    norms = centres.square().sum(1)

    def describe(start: int) -> np.ndarray:
        block = torch.tensor(points[start : start + _ROWS_PER_BLOCK], device=runtime.device).sub_(mean)
        nearest, stratum = torch.addmm(norms, block, centres.T, alpha=-2).min(1)
        distance = nearest + block.square().sum(1)
        return torch.stack([stratum, distance, block.abs_().div_(deviation).amax(1)], 1).cpu().numpy()

    described = joined_rows(runtime.map(describe, range(0, len(points), _ROWS_PER_BLOCK)), len(points))
    stratum = described[:, 0].astype(np.int16)
    quantile = 1 - options.outlier_tail
    is_outlying = np.any([own >= np.quantile(own, quantile, method="higher") for own in described.T[1:]], 0)
    by_stratum = options.stratum_share / (len(centres) * np.bincount(stratum).clip(1))
    weight = (by_stratum + (1 - options.stratum_share - options.outlier_share) / len(points))[stratum]
    weight[is_outlying] += options.outlier_share / is_outlying.sum()
    # The smallest of these exponential waiting times are a weighted sample without replacement.
    waits = random.standard_exponential(len(points)) / weight
    return np.sort(np.argpartition(waits, size)[:size])
