"""Builds the whole tree once the encoder is trained: its top, the types below that, and the small leaves."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse
from torch import nn

from sctree._train.loop import Curves
from sctree.models.tree.bimodality import reduced, score_splits
from sctree.models.tree.confidence import Routed
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.deepening import deepen
from sctree.models.tree.descent import gather_turns
from sctree.models.tree.draft import Draft, Stage
from sctree.models.tree.features import Features
from sctree.models.tree.leaves import Sample, add_small_leaves, graft_codes, halve_large
from sctree.models.tree.merging import count_links, modular_cut
from sctree.models.tree.model import HDTree
from sctree.models.tree.pruning import grow
from sctree.models.tree.routing import fit_sharpness, route
from sctree.models.tree.top import top_splits
from sctree.models.tree.topology import Tree


@dataclass
class TreeFit:
    """A model with what it made of the cells that it was fitted on."""

    model: HDTree
    cells: Routed
    links: sparse.csr_array  # neighbour links between leaves, among the training cells
    bimodality: np.ndarray  # of each split
    n_clusters: int  # that the data suggest
    losses: dict[str, Curves] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Assembly:
    """A trained encoder, and all that is known of the cells."""

    config: HDTreeConfig
    encoder: nn.Sequential
    points: np.ndarray
    latent: np.ndarray
    sample: Sample
    features: Features
    seed: int

    def from_codes(self, tree: Tree, codes: np.ndarray, n_leaves: int) -> TreeFit:
        """The fit with at least `n_leaves` leaves whose top is that of a tree of `codes`."""
        sample = self.sample
        leaf = route(tree, codes, self.latent[sample.rows])
        n_clusters = modular_cut(tree, count_links(leaf, sample.neighbors, len(tree)), len(self.latent))
        if self.config.refit:
            made = top_splits(tree, leaf, reduced(self.points[sample.rows], self.seed), n_clusters, self.seed)
            tree, kept = tree.pruned(np.append(True, made.repeat(2)))
            codes = codes[kept]
        draft = Draft(self.config.depth)
        node = np.zeros(len(self.latent), dtype=np.int64)
        rows = np.arange(len(node))
        graft_codes(draft, 0, tree, codes, Stage.TOP, -np.arange(len(tree.splits)), node, rows, self.latent)
        if self.config.refit:
            self.divide(draft, node)
            n_clusters = draft.n_clusters()
        fit, _ = self.finish(draft, node, n_leaves)
        return replace(fit, n_clusters=int(np.clip(n_clusters, 2, len(fit.model.tree.leaves))))

    def divide(self, draft: Draft, node: np.ndarray) -> None:
        """Divide the leaves of `draft` as far as they go, and move each cell's `node` down."""
        if self.config.refit:
            deepen(draft, node, self.features, self.seed)
        halve_large(draft, node, self.latent, self.sample)
        add_small_leaves(draft, node, self.latent, self.sample)

    def finish(self, draft: Draft, node: np.ndarray, n_leaves: int) -> tuple[TreeFit, np.ndarray]:
        """The fit with at least `n_leaves` leaves, and the final number of each of the draft's nodes."""
        tree, nodes, refits, number = draft.numbered()
        leaf = number[node]
        codes = np.nan_to_num(tree.means(leaf, self.latent)).astype(np.float32)
        for position, own in enumerate(nodes):
            if own.code is not None:
                codes[position] = own.code
        tree, codes, leaf = grow(tree, codes, self.latent, leaf, n_leaves=n_leaves, depth=draft.max_depth)

        rows = self.sample.rows
        known = np.array([nodes[split].bimodality if split < len(nodes) else np.nan for split in tree.splits])
        bimodality = score_splits(tree, leaf[rows], self.points[rows], self.seed, known)
        sharpness = fit_sharpness(tree, codes, self.latent[rows], leaf[rows], self.sample.neighbors)
        model = HDTree(self.config, self.encoder, tree, codes, sharpness, refits)
        cells = Routed(self.latent, leaf, gather_turns(draft.turns, len(leaf), tree) if refits else None)
        links = count_links(leaf[rows], self.sample.neighbors, len(tree))
        return TreeFit(model, cells, links, bimodality, draft.n_clusters()), number
