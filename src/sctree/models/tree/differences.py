"""Counts the genes in which two groups of cells differ."""

import numpy as np
from scipy import sparse

from sctree._stats import group_means
from sctree.models.tree.bimodality import separation_of
from sctree.models.tree.config import HDTreeConfig


def variance_floor(variance: np.ndarray, config: HDTreeConfig) -> float:
    """What is added to each gene's variance, so that a gene of a few cells does not outweigh all others."""
    return config.variance_floor * np.average(variance, weights=variance + 1e-30) + 1e-30


def most_alike(genes: sparse.csr_array | None, min_genes: int, cluster: np.ndarray, n_genes: int = 500) -> list[int]:
    """For each cluster, the other with the least difference in means, beyond the few genes that may not count.

    One or two strong genes can move a part of a type so far that it has no links to the rest.
    """
    if genes is None or cluster.max() < 2:
        return []
    means = group_means(cluster, genes)
    means = means[:, np.argsort(means.var(0))[-n_genes:]]
    distances = np.array([np.sort(np.abs(means - own))[:, -max(min_genes, 1)] for own in means])
    np.fill_diagonal(distances, np.inf)
    return distances.argmin(1).tolist()


def count_differing_genes(
    values: sparse.csr_array, is_second: np.ndarray, config: HDTreeConfig, min_effect: float = 0
) -> float:
    """The number of genes that differ between two groups of cells, on cells that did not choose them.

    Half of the cells choose candidates. For each candidate, the cells of the other half are assigned to the groups by
    the other candidates alone, since any gene differs between groups that it helped to make. The count is the mean of
    both ways round. Sequencing depth, with its slopes within the groups, and a shift of all genes are removed.
    A gene must also differ by `min_effect` pooled standard deviations in that other half.
    """
    sides = np.stack([~is_second, is_second])
    # In a small panel, a few strong genes could be mistaken for depth, and so make all others differ.
    is_typical = np.ones(values.shape[1])
    is_typical[np.abs((is_second - is_second.mean()) @ values).argsort()[::-1][: max(config.min_genes - 1, 0)]] = 0
    depth = np.log1p((values > 0) @ is_typical)
    within = depth - (sides @ depth / sides.sum(1)) @ sides
    # Normalising by a total that a few genes dominate scales all others, which shifts log(1 + x) by x / (1 + x).
    response = -(-abs(values)).expm1().mean(0)
    shift = values @ (response * is_typical) / (response**2 @ is_typical + 1e-30)
    covariates = np.c_[shift, depth]
    slopes = np.stack([response, (within @ values - within @ shift * response) / (within @ within + 1e-9)])
    squares = values.power(2)
    count = 0
    for chooses in (np.arange(len(depth)) % 2 == 0, np.arange(len(depth)) % 2 == 1):
        sizes = (sides & chooses).sum(1, keepdims=True)
        weights = (sides & chooses) / sizes
        means = weights @ values
        variance = (weights @ squares - means**2).mean(0)
        variance += variance_floor(variance, config)
        means -= weights @ covariates @ slopes
        gap = means[1] - means[0]
        best = np.argpartition(-(gap**2) / variance, min(config.n_candidates, len(gap) - 1))[: config.n_candidates]
        held_out = values[~chooses][:, best].toarray() - covariates[~chooses] @ slopes[:, best]
        votes = (held_out - means[:, best].mean(0)) * gap[best] / variance[best]
        is_significant = _t_statistics(votes, votes.sum(1, keepdims=True) > votes) > config.min_t
        count += (is_significant & (separation_of(votes, is_second[~chooses]) > min_effect)).sum()
    return count / 2


def _t_statistics(values: np.ndarray, is_second: np.ndarray) -> np.ndarray:
    """Student's t for each column, between the rows that are marked in that column and the others."""
    values = values - values.mean(0)
    side = is_second - is_second.mean(0)
    r = (values * side).sum(0) / np.sqrt(np.square(values).sum(0) * np.square(side).sum(0) + 1e-30)
    return r * np.sqrt((len(values) - 2) / (1 - r**2 + 1e-12))
