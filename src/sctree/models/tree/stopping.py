"""The stopping rule, which is the same for all nodes: which groups of a node's cells are clusters of their own."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from scipy import sparse

from sctree._stats import group_sums, reduced
from sctree.models.tree import bimodality
from sctree.models.tree.communities import links_between, move_nodes, small_communities
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.differences import count_differing_genes, most_alike
from sctree.models.tree.features import Sample
from sctree.models.tree.merging import contact, dissimilarity
from sctree.models.tree.node_pca import NodePCA


def find_clusters(
    sample: Sample,
    pca: NodePCA | None,
    config: HDTreeConfig,
    seed: int,
    profiles: np.ndarray | None = None,
    share: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's community, and each community's cluster, both numbered from 0.

    Communities are merged until each has `min_cells` and differs from its nearest neighbour in `min_genes`, and the two
    either have little contact for their dissimilarity and size, or have a gap between them.

    The sample's `pca`, if it has one, holds its genes and batches. Below the root, `profiles` are its cells'
    latent positions, and `share` is the node's share of all cells.
    """
    rng = np.random.default_rng(seed)
    genes, batch = (None, None) if pca is None else (pca.genes, pca.batch)
    merge = partial(_merge, sample.graph, sample.inputs if profiles is None else profiles, share, config)
    group = small_communities(sample.graph, rng, config.community_resolution)
    # Borders between tiny communities are redrawn between groups of nearly the final size.
    group = merge(group, config.first_resolution * config.resolution, lambda *_: True, lambda _: ())[group]
    group = move_nodes(sample.graph, group, rng, config.border_resolution)
    differ = partial(_differ, reduced(sample.whitened), genes, batch, config, rng)
    return group, merge(group, config.resolution, differ, partial(most_alike, genes, config.min_genes))


def _merge(
    graph: sparse.csr_array,
    profiles: np.ndarray,
    node_share: float,
    config: HDTreeConfig,
    group: np.ndarray,
    resolution: float,
    differ: Callable[[np.ndarray, np.ndarray, bool], bool],
    partners: Callable[[np.ndarray], Iterable[int]],
) -> np.ndarray:
    """Each group's cluster.

    `differ` tests two sets of rows, given whether they need a gap. `partners` gives each cluster a second one to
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
        nearest, affinity, contacts, limit = _nearest(links, sums, sizes, node_share, config)
        needs_gap = contacts >= resolution * limit
        may_differ = (sizes >= config.min_cells) & (~needs_gap | (contacts < config.gap_contact))
        for own in np.lexsort((-affinity, may_differ)):
            if not (may_differ[own] and are_distinct(own, nearest[own], needs_gap[own])):
                return own, nearest[own]
        return next((pair for pair in enumerate(partners(kind[group])) if not are_distinct(*pair)), None)

    while len(links) > 1 and (pair := pair_to_merge()):
        own, other = pair
        is_distinct[own] = is_distinct[:, own] = False
        for totals in (links, links.T, sums):
            totals[own] += totals[other]
        is_left = np.arange(len(links)) != other
        links, is_distinct, sums = links[is_left][:, is_left], is_distinct[is_left][:, is_left], sums[is_left]
        kind = (is_left.cumsum() - 1)[np.where(kind == other, own, kind)]
    return kind


def _nearest(
    links: np.ndarray, sums: np.ndarray, sizes: np.ndarray, node_share: float, config: HDTreeConfig
) -> tuple[np.ndarray, ...]:
    """Each group's nearest other, their links relative to chance, their contact, and the limit on that."""
    groups = np.arange(len(links))
    contacts = contact(links, links.sum(1) + 1e-30, groups)
    unlike = dissimilarity(sums / sizes[:, None], groups)
    share = (sizes[:, None] + sizes) / sizes.sum()
    affinity = contacts / share - 1e-6 * unlike  # which only decides among groups without links
    np.fill_diagonal(affinity, -np.inf)
    pairs = (groups, affinity.argmax(1))
    of_all = node_share * share[pairs]
    per_unlike = np.maximum(config.contact_if_large * of_all, config.contact_if_unlike * unlike[pairs] * of_all**0.5)
    return pairs[1], affinity[pairs], contacts[pairs], unlike[pairs] * per_unlike


def _differ(
    coordinates: np.ndarray,
    genes: sparse.csr_array | None,
    batch: np.ndarray | None,
    config: HDTreeConfig,
    rng: np.random.Generator,
    first: np.ndarray,
    second: np.ndarray,
    needs_gap: bool,
) -> bool:
    """Whether two sets of rows are more than one normal cloud, have a gap if they need one, and differ in genes."""
    rows = np.append(first, second)
    is_second = np.arange(len(rows)) >= len(first)
    position = bimodality.held_out_positions(coordinates[rows], is_second, rng)
    # Each cell counts for its nearer side, so that neither a ragged border nor a few stray cells hide a type.
    side = position > 1 / 2
    if min(side.sum(), (~side).sum()) < bimodality.FEWEST_CELLS:
        return False
    separation = bimodality.separation_of(position, side)
    if batch is not None:
        separation *= bimodality.replicated_share(
            position, side, batch[rows], config.replicate_sd, config.replicate_floor
        )
    for_unequal_sizes = bimodality.normal_separation(side.mean()) - bimodality.normal_separation(1 / 2)
    if separation <= config.min_separation + for_unequal_sizes:
        return False
    has_gap = bimodality.p_values(bimodality.dip_score(position, config)) <= bimodality.GAP_LEVEL
    if needs_gap and not has_gap:
        return False
    min_effect = config.marker_effect if needs_gap and separation <= config.gap_separation else 0
    if genes is None and has_gap and not min_effect:  # types may differ along a single component
        return True
    sides = (np.flatnonzero(~is_second), np.flatnonzero(is_second))
    tested = np.concatenate([rng.permutation(side)[: config.tested_cells] for side in sides])
    values = sparse.csr_array(coordinates[rows[tested]]) if genes is None else genes[rows[tested]]
    return count_differing_genes(values, is_second[tested], config, min_effect) >= config.min_genes
