"""How far each split of a tree can be trusted."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sctree._train.runtime import Runtime
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.features import Features
from sctree.models.tree.model import HDTree
from sctree.models.tree.topology import Tree


@dataclass(frozen=True)
class SupportOptions:
    """`n_resamples` is an argument of ``tl.support``."""

    n_resamples: int = 3
    resampled_share: float = 0.8  # of the cells
    even_odds: float = 3.2  # the z-score of a dip that is half of the evidence; high, since many dips are tried
    steepness: float = 1.3  # of that evidence, in log odds for each unit of the z-score
    min_separation: float = 0.35  # a probability; so stability still ranks the cuts through a continuum


def support_scores(stable: np.ndarray, bimodality: np.ndarray, options: SupportOptions) -> dict[str, np.ndarray]:
    """Each split's scores. Its separation is the evidence from 0 to 1 that its halves are not one population."""
    separation = expit(options.steepness * (bimodality - options.even_odds))
    support = (stable * np.maximum(separation, options.min_separation)).clip(0, 1)
    return {"bimodality": bimodality, "support": support, "stability": stable, "separation": separation}


def stability(
    tree: Tree,
    leaf: np.ndarray,
    points: np.ndarray,
    features: Features,
    config: HDTreeConfig,
    options: SupportOptions,
    seed: int,
    runtime: Runtime,
) -> np.ndarray:
    """For each split, how well trees fitted anew on most of the cells keep its two halves apart, from 0 to 1."""
    rng = np.random.default_rng(seed)
    agreement = np.zeros(len(tree.splits))
    for _ in range(options.n_resamples):
        rows = np.sort(rng.permutation(len(points))[: round(options.resampled_share * len(points))])
        model = HDTree(config)
        own_seed = int(rng.integers(2**31))
        new_leaf = model.fit_predict(points[rows], features.take(rows), rng=own_seed, runtime=runtime).leaf
        for split, (own, is_first) in enumerate(tree.halves(leaf[rows])):
            # Distinct groups may well be joined in another order, so the other tree's own splits need not match.
            n_clusters = max(model.code_tree.n_clusters, 2 * split + 2)
            paths = model.code_tree.tree.paths[new_leaf[own]]
            cluster = np.where(paths <= 2 * (n_clusters - 1), paths, 0).max(1)
            agreement[split] += _total_variation(cluster, is_first)
    return agreement / options.n_resamples


def _total_variation(cluster: np.ndarray, is_first: np.ndarray) -> float:
    """The distance between the two halves' distributions over the clusters; 0 if a half is empty."""
    if is_first.all() or not is_first.any():
        return 0
    weights = np.where(is_first, 1 / is_first.sum(), -1 / (~is_first).sum())
    return np.abs(np.bincount(cluster, weights)).sum() / 2
