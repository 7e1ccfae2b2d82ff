"""How far each split of a tree can be trusted."""

from __future__ import annotations

import numpy as np
import torch
from scipy.special import expit

from sctree.models.tree.bimodality import bimodality_score
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.fit import fit_hdtree
from sctree.models.tree.merging import choose_n_clusters
from sctree.models.tree.topology import Tree

_RESAMPLED_SHARE = 0.8
_EVEN_ODDS = 3.2  # the z-score that counts as half of the evidence; high, since many windows and splits are tried
_STEEPNESS = 1.3
_MOST_FEATURES = 100


def separation(tree: Tree, leaf: np.ndarray, points: np.ndarray, seed: int) -> np.ndarray:
    """For each split, the evidence from 0 to 1 that its two halves are not one population."""
    if points.shape[1] > _MOST_FEATURES:
        from sklearn.decomposition import PCA

        points = PCA(min(_MOST_FEATURES, len(points) - 1), random_state=seed).fit_transform(points)
    rng = np.random.default_rng(seed)
    scores = [bimodality_score(points[side != 0], side[side != 0] < 0, rng) for side in tree.sides[leaf].T]
    return expit(_STEEPNESS * (np.array(scores) - _EVEN_ODDS))


def stability(
    tree: Tree,
    leaf: np.ndarray,
    points: np.ndarray,
    config: HDTreeConfig,
    *,
    n_resamples: int,
    seed: int,
    device: torch.device,
) -> np.ndarray:
    """For each split, how well trees fitted anew on 80% of the cells keep its two halves apart, from 0 to 1."""
    rng = np.random.default_rng(seed)
    agreement = np.zeros(len(tree.splits))
    for _ in range(n_resamples):
        rows = np.sort(rng.permutation(len(points))[: round(_RESAMPLED_SHARE * len(points))])
        fit = fit_hdtree(points[rows], config, n_clusters=None, seed=int(rng.integers(2**31)), device=device)
        other = fit.model.tree
        shared = np.zeros((len(tree), len(other)))
        np.add.at(shared, (leaf, fit.model.route(fit.model.encode(points))), 1)
        agreement += _kept_apart(
            other.totals(tree.totals(shared).T).T, other, choose_n_clusters(other, fit.links, len(rows))
        )
    return agreement / n_resamples


def _kept_apart(shared: np.ndarray, other: Tree, n_clusters: int) -> np.ndarray:
    """The total variation between the halves of each split, over the other tree's clusters at a like resolution.

    Distinct groups may well be joined in another order, so the other tree's own splits need not match.
    """
    share = shared / np.maximum(shared[:, :1], 1)
    difference = np.abs(share[1::2] - share[2::2])
    return np.array([row[other.cut(max(n_clusters, 2 * split + 2))].sum() / 2 for split, row in enumerate(difference)])
