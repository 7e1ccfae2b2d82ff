"""The codebook of the paper's text: a full binary tree of codes."""

from __future__ import annotations

import numpy as np
import torch

from sctree._train.loop import Curves
from sctree.models.tree.topology import Tree
from sctree.models.tree.training import Trainer, new_codebook


def train_balanced(trainer: Trainer, n_steps: int, seed: int) -> tuple[Tree, np.ndarray, dict[str, Curves]]:
    """A full binary tree of codes, trained with the encoder from the first step."""
    tree = Tree.balanced(trainer.config.depth)
    with torch.no_grad():
        latent = trainer.network(trainer.features).cpu().numpy()
    # Each child starts a small random step from its parent.
    steps = np.random.default_rng(seed).normal(size=(len(tree), latent.shape[1])) * 0.1 * latent.std(0)
    codebook = new_codebook(tree, latent.mean(0) + tree.path_totals(steps), trainer.features.device)
    losses = {"codebook": trainer.run(n_steps, "HDTree", codebook)}
    return tree, codebook.codes.detach().cpu().numpy(), losses
