"""The stopping rule, which is the same for all nodes: which groups of a node's cells are clusters of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from scipy import sparse

from sctree._stats import group_sums
from sctree.models.tree.bimodality import GAP_LEVEL, dip_score, held_out_positions, normal_separation, p_values, reduced
from sctree.models.tree.communities import links_between, move_nodes, small_communities
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.features import Sample
from sctree.models.tree.merging import contact, dissimilarity

_CELLS_PER_SIDE = (
    200  # in the test of genes, so that a large cluster's many cells make no slight difference significant
)
_GAP_CONTACT = 0.2  # groups with more contact have no gap, which spares their test
# Borders between tiny communities are redrawn between groups of nearly the final size, at these resolutions.
_FIRST_MERGE, _REDRAW = 2.5, 1.5
# The factors of the limit on contact at a `resolution` of 1: that of modularity, and that for small, unlike types.
_CONTACT_IF_LARGE, _CONTACT_IF_UNLIKE = 1.9, 3.4


def find_clusters(
    sample: Sample,
    genes: sparse.csr_array | None,
    config: HDTreeConfig,
    seed: int,
    profiles: np.ndarray | None = None,
    share: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's community, and each community's cluster, both numbered from 0.

    Communities are merged until each has `min_cells` and differs from its nearest neighbour in `min_genes`, and the two
    either have little contact for their dissimilarity and size, or have a gap between them.

    `genes` are the sample's normalised values, if the input is genes. Below the root, `profiles` are its cells'
    latent positions, and `share` is the node's share of all cells.
    """
    rng = np.random.default_rng(seed)
    merge = partial(_merge, sample.graph, sample.inputs if profiles is None else profiles, share, config.min_cells)
    group = small_communities(sample.graph, rng, config.community_resolution)
    group = merge(group, _FIRST_MERGE * config.resolution, lambda *_: True, lambda _: ())[group]
    group = move_nodes(sample.graph, group, rng, _REDRAW)
    differ = partial(_differ, reduced(sample.whitened, seed), genes, config, rng)
    return group, merge(group, config.resolution, differ, partial(_most_alike, genes, config.min_genes))


def _merge(
    graph: sparse.csr_array,
    profiles: np.ndarray,
    node_share: float,
    min_cells: int,
    group: np.ndarray,
    resolution: float,
    differ: Callable[[np.ndarray, np.ndarray, bool], bool],
    most_alike: Callable[[np.ndarray], Iterable[int]],
) -> np.ndarray:
    """Each group's cluster.

    `differ` tests two sets of rows, given whether they need a gap. `most_alike` gives each cluster a second one to
    differ from, given each cell's cluster.
    """
    links = links_between(graph, group).toarray().astype(np.float64)
    sums = group_sums(group, profiles, len(links))
    kind = np.arange(len(links))
    is_distinct = np.zeros(links.shape, dtype=bool)

    def are_distinct(own: int, other: int, needs_gap: bool = False) -> bool:
        if not is_distinct[own, other]:
            rows = (np.flatnonzero(kind[group] == own), np.flatnonzero(kind[group] == other))
            is_distinct[own, other] = is_distinct[other, own] = differ(*rows, needs_gap)
        return is_distinct[own, other]

    def pair_to_merge() -> tuple[int, int] | None:
        sizes = np.bincount(kind[group])
        nearest, affinity, contacts, limit = _nearest(links, sums, sizes, node_share)
        needs_gap = contacts >= resolution * limit
        may_differ = (sizes >= min_cells) & (~needs_gap | (contacts < _GAP_CONTACT))
        for own in np.lexsort((-affinity, may_differ)):
            if not (may_differ[own] and are_distinct(own, nearest[own], needs_gap[own])):
                return own, nearest[own]
        return next((pair for pair in enumerate(most_alike(kind[group])) if not are_distinct(*pair)), None)

    while len(links) > 1 and (pair := pair_to_merge()):
        own, other = pair
        is_distinct[own] = is_distinct[:, own] = False
        for totals in (links, links.T, sums):
            totals[own] += totals[other]
        is_left = np.arange(len(links)) != other
        links, is_distinct, sums = links[is_left][:, is_left], is_distinct[is_left][:, is_left], sums[is_left]
        kind = (is_left.cumsum() - 1)[np.where(kind == other, own, kind)]
    return kind


def _most_alike(genes: sparse.csr_array | None, min_genes: int, cluster: np.ndarray, n_genes: int = 500) -> list[int]:
    """For each cluster, the other with the least difference in means, beyond the few genes that may not count.

    One or two strong genes can move a part of a type so far that it has no links to the rest.
    """
    if genes is None or cluster.max() < 2:
        return []
    sizes = np.bincount(cluster)
    means = group_sums(cluster, genes, len(sizes)) / sizes[:, None]
    means = means[:, np.argsort(means.var(0))[-n_genes:]]
    distances = np.array([np.sort(np.abs(means - own))[:, -max(min_genes, 1)] for own in means])
    np.fill_diagonal(distances, np.inf)
    return distances.argmin(1).tolist()


def _nearest(links: np.ndarray, sums: np.ndarray, sizes: np.ndarray, node_share: float) -> tuple[np.ndarray, ...]:
    """Each group's nearest other, their links relative to chance, their contact, and the limit on that."""
    groups = np.arange(len(links))
    contacts = contact(links, links.sum(1) + 1e-30, groups)
    unlike = dissimilarity(sums / sizes[:, None], groups)
    share = (sizes[:, None] + sizes) / sizes.sum()
    affinity = contacts / share - 1e-6 * unlike  # which only decides among groups without links
    np.fill_diagonal(affinity, -np.inf)
    pairs = (groups, affinity.argmax(1))
    of_all = node_share * share[pairs]
    limit = unlike[pairs] * np.maximum(_CONTACT_IF_LARGE * of_all, _CONTACT_IF_UNLIKE * unlike[pairs] * np.sqrt(of_all))
    return pairs[1], affinity[pairs], contacts[pairs], limit


def _differ(
    coordinates: np.ndarray,
    genes: sparse.csr_array | None,
    config: HDTreeConfig,
    rng: np.random.Generator,
    first: np.ndarray,
    second: np.ndarray,
    needs_gap: bool,
) -> bool:
    """Whether two sets of rows are more than one normal cloud, have a gap if they need one, and differ in genes."""
    rows = np.append(first, second)
    is_second = np.arange(len(rows)) >= len(first)
    position = held_out_positions(coordinates[rows], is_second, rng)
    separation = separation_of(position, is_second)
    if separation - normal_separation(is_second.mean()) <= config.min_separation - normal_separation(0.5):
        return False
    has_gap = p_values(dip_score(position)) <= GAP_LEVEL
    if needs_gap and not has_gap:
        return False
    min_effect = config.marker_effect if needs_gap and separation <= config.gap_separation else 0
    if genes is None and has_gap and not min_effect:  # types may differ along a single component
        return True
    tested = np.concatenate(
        [rng.permutation(np.flatnonzero(side))[:_CELLS_PER_SIDE] for side in (~is_second, is_second)]
    )
    values = sparse.csr_array(coordinates[rows[tested]]) if genes is None else genes[rows[tested]]
    return count_differing_genes(values, is_second[tested], min_effect) >= config.min_genes


def separation_of(values: np.ndarray, is_second: np.ndarray) -> np.ndarray:
    """The difference of two groups' means in pooled standard deviations (Cohen's d)."""
    first, second = values[~is_second], values[is_second]
    return (second.mean(0) - first.mean(0)) / np.sqrt((first.var(0) + second.var(0)) / 2 + 1e-30)


def count_differing_genes(
    values: sparse.csr_array, is_second: np.ndarray, min_effect: float = 0, n_candidates: int = 20, min_t: float = 3.0
) -> float:
    """The number of genes that differ between two groups of cells, on cells that did not choose them.

    Half of the cells choose candidates. For each candidate, the cells of the other half are assigned to the groups by
    the other candidates alone, since any gene differs between groups that it helped to make. The count is the mean of
    both ways round. Sequencing depth, with its slopes within the groups, and a shift of all genes are removed.
    A gene must also differ by `min_effect` pooled standard deviations in that other half.
    """
    sides = np.stack([~is_second, is_second])
    depth = np.log1p((values > 0).sum(1))
    within = depth - (sides @ depth / sides.sum(1)) @ sides
    # Normalising by a total that a few genes dominate scales all others, which shifts log(1 + x) by x / (1 + x).
    response = -(-abs(values)).expm1().mean(0)
    shift = values @ response / (response @ response + 1e-30)
    covariates = np.c_[shift, depth]
    slopes = np.stack([response, (within @ values - within @ shift * response) / (within @ within + 1e-9)])
    squares = values.power(2)
    count = 0
    for chooses in (np.arange(len(depth)) % 2 == 0, np.arange(len(depth)) % 2 == 1):
        sizes = (sides & chooses).sum(1, keepdims=True)
        weights = (sides & chooses) / sizes
        means = weights @ values
        variance = (weights @ squares - means**2).mean(0)
        variance += 0.05 * np.average(variance, weights=variance + 1e-30) + 1e-30
        means -= weights @ covariates @ slopes
        gap = means[1] - means[0]
        best = np.argpartition(-(gap**2) / variance, min(n_candidates, len(gap) - 1))[:n_candidates]
        held_out = values[~chooses][:, best].toarray() - covariates[~chooses] @ slopes[:, best]
        votes = (held_out - means[:, best].mean(0)) * gap[best] / variance[best]
        is_significant = _t_statistics(votes, votes.sum(1, keepdims=True) > votes) > min_t
        count += (is_significant & (separation_of(votes, is_second[~chooses]) > min_effect)).sum()
    return count / 2


def _t_statistics(values: np.ndarray, is_second: np.ndarray) -> np.ndarray:
    """Student's t for each column, between the rows that are marked in that column and the others."""
    values = values - values.mean(0)
    side = is_second - is_second.mean(0)
    r = (values * side).sum(0) / np.sqrt(np.square(values).sum(0) * np.square(side).sum(0) + 1e-30)
    return r * np.sqrt((len(values) - 2) / (1 - r**2 + 1e-12))
