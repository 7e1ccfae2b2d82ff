"""The stages of fitting an HDTree."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from sctree._train.device import seeded_generator
from sctree._train.distributed import from_first_rank
from sctree._train.kmeans import kmeans
from sctree._train.loop import Curves
from sctree._train.mlp import apply_in_blocks
from sctree._train.neighbors import nearest_neighbors
from sctree._train.sample import training_sample
from sctree.models.tree.balanced import train_balanced
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.merging import choose_n_clusters, count_links, merge_groups
from sctree.models.tree.model import HDTree, new_encoder
from sctree.models.tree.pruning import grow, in_order_of_gain, without_tiny_nodes
from sctree.models.tree.routing import fit_sharpness, route, separating_codes
from sctree.models.tree.topology import MAX_DEPTH, Tree
from sctree.models.tree.training import Trainer, new_codebook
from sctree.models.tree.whitening import Whitening

_CELLS_PER_CODE = 8
_CODEBOOK_SHARE = 0.25


@dataclass
class TreeFit:
    """A model with what it made of the cells that it was fitted on."""

    model: HDTree
    latent: np.ndarray
    leaf: np.ndarray
    links: np.ndarray  # nodes × nodes: neighbour links between leaves, among the training cells
    losses: dict[str, Curves]


def fit_hdtree(
    points: np.ndarray,
    config: HDTreeConfig,
    *,
    n_clusters: int | None,
    seed: int,
    device: torch.device,
    given_neighbors: np.ndarray | None = None,
) -> TreeFit:
    """Fit a tree with at least `n_clusters` leaves, none empty, on a sample of the cells, and route them all."""
    rows = training_sample(points, config.max_cells if given_neighbors is None else len(points), seed)
    generator = seeded_generator(seed, device)
    encoder = new_encoder(points.shape[1], config, generator)
    whitening = cast(Whitening, encoder[0])
    network = encoder[1]
    sample = torch.tensor(points[rows], device=device)
    whitening.fit(sample)
    features = whitening(sample)
    if given_neighbors is None:
        neighbors = nearest_neighbors(features, min(config.n_neighbors, max(len(rows) // 8, 2)))[1]
    else:
        neighbors = torch.tensor(given_neighbors, device=device)

    trainer = Trainer(network, features, neighbors, config, generator)
    n_steps = config.n_steps or _budget(len(rows))
    if config.codebook == "merged":
        tree, codes, losses = _train_merged(trainer, points[rows], n_steps, n_clusters, seed)
    else:
        tree, codes, losses = train_balanced(trainer, n_steps, seed)

    latent = apply_in_blocks(encoder, points)
    tree, codes = without_tiny_nodes(tree, codes, latent)
    if config.codebook == "balanced":
        tree, codes = in_order_of_gain(tree, codes, latent)
    tree, codes = grow(tree, codes, latent, n_leaves=n_clusters or 2, depth=config.depth)
    leaf = route(tree, codes, latent)
    linked = neighbors.cpu().numpy()
    model = HDTree(config, encoder, tree, codes, fit_sharpness(tree, codes, latent[rows], leaf[rows], linked))
    return TreeFit(model, latent, leaf, count_links(leaf[rows], linked, len(tree)), losses)


def _budget(n_cells: int) -> int:
    return int(np.clip(18 * n_cells**0.5, 200, 1000))


def _train_merged(
    trainer: Trainer, points: np.ndarray, n_steps: int, n_clusters: int | None, seed: int
) -> tuple[Tree, np.ndarray, dict[str, Curves]]:
    """Train the encoder, merge many small codes into a tree, and train both until routing follows that tree."""
    config = trainer.config
    device = trainer.features.device
    n_joint = max(1, round(_CODEBOOK_SHARE * n_steps))
    losses = {"encoder": trainer.run(max(1, n_steps - n_joint), "Encoder")}
    with torch.no_grad():
        latent = trainer.network(trainer.features)
    n_codes = max(min(config.n_codes, len(latent) // _CELLS_PER_CODE), 2 * (n_clusters or 2))
    centres, group = from_first_rank([part.cpu().numpy() for part in kmeans(latent, n_codes, seed)])
    neighbors = from_first_rank(trainer.neighbors.cpu().numpy())
    links = count_links(group, neighbors, len(centres))
    profiles = np.zeros((len(centres), points.shape[1]))
    np.add.at(profiles, group, (points - points.mean(0)) / np.bincount(group)[group, None])
    if n_clusters is None:
        tree, leaf = merge_groups(centres, links, profiles, n_top=1, depth=MAX_DEPTH)
        n_clusters = choose_n_clusters(tree, count_links(leaf[group], neighbors, len(tree)), len(latent))
    tree, leaf = merge_groups(centres, links, profiles, n_top=min(n_clusters, 2**config.depth), depth=config.depth)
    codes = separating_codes(tree, latent.cpu().numpy(), leaf[group])
    if len(tree) > 1:
        codebook = new_codebook(tree, codes, device)
        losses["codebook"] = trainer.run(n_joint, "Codebook", codebook, torch.tensor(leaf[group], device=device))
        codes = codebook.codes.detach().cpu().numpy()
    tree, kept = tree.pruned(tree.depth <= config.depth)
    return tree, codes[kept].astype(np.float32), losses
