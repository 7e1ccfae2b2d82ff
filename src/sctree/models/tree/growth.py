"""Grows the tree once the encoder is trained: its top, the clusters below that, and the small leaves."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sctree._train.runtime import Runtime
from sctree.models.tree.bimodality import score_splits
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.deepening import deepen
from sctree.models.tree.draft import Draft
from sctree.models.tree.features import EncodedCells
from sctree.models.tree.labels import draft_over_labels
from sctree.models.tree.leaves import MIN_CLUSTER_SIZE, with_leaves
from sctree.models.tree.merging import count_links, modular_cut
from sctree.models.tree.privacy import without_single_cells
from sctree.models.tree.routing import fit_sharpness, route
from sctree.models.tree.stored import CodeTree, link_table
from sctree.models.tree.topology import Tree
from sctree.models.tree.training import CELLS_PER_CODE


def grow_tree(
    cells: EncodedCells,
    config: HDTreeConfig,
    top: tuple[Tree, np.ndarray] | None,
    labels: pd.Categorical | None,
    n_leaves: int,
    seed: int,
    runtime: Runtime,
) -> CodeTree:
    """A tree with at least `n_leaves` leaves, none of them empty.

    Its top relates the `labels` if there are any. Otherwise it is `top`, a tree with its codes.
    """
    n_small = max(min(config.n_codes, len(cells.rows) // CELLS_PER_CODE), 4)
    if labels is not None:
        draft = draft_over_labels(cells, labels, config, seed, runtime)
        n_clusters = len(labels.categories)
    else:
        assert top is not None
        draft, n_clusters = _draft_of_codes(*top, cells, config, runtime)
    grown = finish(draft, cells, config, n_leaves, n_small, seed, runtime)
    return replace(grown, n_clusters=min(n_clusters or grown.n_clusters, grown.n_clusters))


def _draft_of_codes(
    tree: Tree, codes: np.ndarray, cells: EncodedCells, config: HDTreeConfig, runtime: Runtime
) -> tuple[Draft, int]:
    """The part of a tree of codes that cells reach, and its number of clusters if its leaves are smaller; else 0."""
    leaf = route(tree, codes, cells.latent, runtime)
    is_reached = tree.sizes(leaf) >= MIN_CLUSTER_SIZE
    tree, kept = tree.pruned(is_reached)
    codes = codes[kept]
    leaf = np.argsort(kept)[leaf] if is_reached.all() else route(tree, codes, cells.latent, runtime)
    if config.codebook == "balanced":  # the splits that explain the most variance come first
        sizes = tree.sizes(leaf)
        means = tree.means(leaf, cells.latent)
        gain = np.zeros(len(tree))
        gain[tree.splits] = np.square(means[1::2] - means[2::2]).sum(1) / (1 / sizes[1::2] + 1 / sizes[2::2])
        tree, kept = tree.pruned(np.ones(len(tree), dtype=bool), -gain)
        codes, leaf = codes[kept], np.argsort(kept)[leaf]
    n_clusters = 0
    if config.codebook != "merged":
        links = count_links(leaf[cells.rows], cells.sample.neighbors, len(tree))
        n_clusters = modular_cut(tree, links, config.resolution)
    if n_clusters and config.refit:
        cut = tree.cut(n_clusters)
        tree, leaf, n_clusters = Tree(tree.parent[: 2 * n_clusters - 1]), cut[tree.cluster_of(cut)[leaf]], 0
    draft = Draft.start(len(leaf), config.depth)
    draft.leaf = draft.graft(tree, np.inf, codes=codes)[leaf]
    return draft, n_clusters


def finish(
    draft: Draft, cells: EncodedCells, config: HDTreeConfig, n_leaves: int, n_small: int, seed: int, runtime: Runtime
) -> CodeTree:
    """Divide the draft's leaves into clusters, and those by up to `n_small` more splits, or into `n_leaves`."""
    if config.refit:
        deepen(draft, cells.features, cells.latent, config, seed, runtime)
    tree, nodes, refits, leaf = draft.numbered()
    n_clusters = len(tree.leaves)
    codes = np.nan_to_num(tree.means(leaf, without_single_cells(cells.latent, leaf))).astype(np.float32)
    for number, node in enumerate(nodes):
        if node.code is not None:
            codes[number] = node.code
    tree, codes, leaf = with_leaves(tree, codes, cells.latent, leaf, max(n_clusters + n_small, n_leaves), config)
    if len(tree.leaves) < n_leaves:
        raise ValueError(
            f"These cells form only {len(tree.leaves)} distinct clusters within {config.depth} levels, not "
            f"{n_leaves}. Ask for fewer clusters or a greater `depth`, or remove duplicate cells."
        )

    rows = cells.rows
    # The root's components test every split, so that its score hardly depends on how the clusters were found.
    bimodality, sharpness = runtime.both(
        lambda: score_splits(tree, leaf[rows], cells.sample.inputs, config, seed),
        lambda: fit_sharpness(tree, codes, cells.latent[rows], leaf[rows], cells.sample.neighbors),
    )
    in_refits = [nodes[number].bimodality if number < len(nodes) else np.nan for number in tree.splits]
    return CodeTree(
        tree,
        codes,
        refits,
        sharpness=sharpness,
        bimodality=np.fmax(bimodality, in_refits),
        sizes=tree.sizes(leaf),
        centroids=tree.means(leaf, without_single_cells(cells.latent, leaf)).astype(np.float32),
        links=link_table(count_links(leaf[rows], cells.sample.neighbors, len(tree))),
        names={number: node.name for number, node in enumerate(nodes) if node.name is not None},
        n_clusters=n_clusters,
    )
