"""Trains HDTree's encoder and codebook on cells that are resident on the device."""

from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from sctree._train.checkpoint import Checkpoint
from sctree._train.loop import Batches, Curves, Losses, train
from sctree._train.mlp import training_forward
from sctree._train.neighbors import nearest_neighbors
from sctree._train.runtime import Runtime
from sctree.models.tree.codebook import COMMITMENT, Codebook
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.contrastive import info_nce, plain_logits, soft_logits
from sctree.models.tree.encoder import resized
from sctree.models.tree.features import Sample
from sctree.models.tree.topology import Tree

# Once the tree is fixed, the encoder only adjusts, while the codes must move far in few steps.
_ROUTING_RATES = (0.5, 10.0)
CELLS_PER_CODE = 8
_RADIUS = 2.0  # of the latent space under an anchor, in widths of the kernel


def training_neighbors(cells: torch.Tensor, config: HDTreeConfig, runtime: Runtime) -> torch.Tensor:
    """The row numbers of each cell's neighbours; fewer among few cells."""
    k = min(config.n_neighbors, max(len(cells) // CELLS_PER_CODE, 2))
    return nearest_neighbors(cells, k, runtime=runtime)[1]


def random_codes(tree: Tree, latent: np.ndarray, seed: int) -> np.ndarray:
    """Initial codes: the root's is the mean, and each child's lies a small random step from its parent's."""
    steps = np.random.default_rng(seed).normal(size=(len(tree), latent.shape[1])) * 0.1 * latent.std(0)
    return latent.mean(0) + tree.path_totals(steps)


class Trainer:
    """Trains an encoder, whose whitening is fitted, on `points`. It searches for their `neighbors` unless given."""

    def __init__(
        self,
        encoder: nn.Sequential,
        points: np.ndarray,
        config: HDTreeConfig,
        generator: torch.Generator,
        runtime: Runtime,
        checkpoint: Checkpoint | None = None,
        neighbors: np.ndarray | None = None,
    ) -> None:
        self.network = cast(nn.Sequential, encoder[1])
        self.points = points
        self.features = encoder[0](torch.tensor(points, device=runtime.device))
        if neighbors is None:
            self.neighbors = training_neighbors(self.features, config, runtime)
        else:
            self.neighbors = torch.tensor(neighbors, device=runtime.device)
        self.config = config
        self.generator = generator
        self.runtime = runtime
        self.checkpoint = checkpoint
        self.batches = Batches(len(points), config.batch_size, generator)

    def run(
        self, n_steps: int, label: str, codebook: Codebook | None = None, leaf: torch.Tensor | None = None
    ) -> Curves:
        """Train the encoder, with the `codebook` if there is one, and towards each cell's `leaf` if given."""
        network_rate, code_rate = self.config.learning_rate * np.array((1, 1) if leaf is None else _ROUTING_RATES)
        groups = [{"params": self.network.parameters(), "lr": float(network_rate)}]
        if codebook is not None:
            groups.append({"params": codebook.parameters(), "lr": float(code_rate), "weight_decay": 0})
        return train(
            lambda _: self.losses(codebook, leaf),
            torch.optim.AdamW(groups, fused=True),
            n_steps=n_steps,
            label=label,
            anneal=self.config.anneal,
            batches=self.batches,
            runtime=self.runtime,
            checkpoint=self.checkpoint,
        )

    def run_with_codes(
        self, n_steps: int, tree: Tree, codes: np.ndarray, leaf: np.ndarray | None = None
    ) -> tuple[np.ndarray, Curves]:
        """As `run`, from these `codes` of a tree. Returns the trained codes too."""
        device = self.features.device
        codebook = Codebook(tree, codes).to(device)
        curves = self.run(n_steps, "Codebook", codebook, None if leaf is None else torch.tensor(leaf, device=device))
        return codebook.codes.detach().cpu().numpy(), curves

    @cached_property
    def sample(self) -> Sample:
        """The training cells."""
        return Sample(self.points - self.points.mean(0), self.features.cpu().numpy(), self.neighbors.cpu().numpy())

    def losses(self, codebook: Codebook | None = None, leaf: torch.Tensor | None = None) -> Losses:
        """The weighted loss terms of the next minibatch."""
        config = self.config
        rows = next(self.batches)
        cells = self.features.index_select(0, rows)
        inputs = torch.cat([cells, self._augment(rows, cells)])
        pairs = training_forward(self.network, inputs)
        latent = pairs[: len(rows)]
        if config.anchor_weight:
            # Each view predicts the other's input. Contrast alone spreads large types and blurs rare ones.
            partners = resized(inputs.roll(len(rows), 0), pairs.shape[1])
            losses = {"contrastive": self._contrastive(pairs * _RADIUS / inputs.shape[1] ** 0.5)}
            losses["anchor"] = config.anchor_weight * (pairs - partners).square().sum(1).mean() / inputs.shape[1]
        else:
            losses = {"contrastive": self._contrastive(pairs)}
        if codebook is not None:
            loss = codebook.quantization_loss(latent, hierarchical=config.quantization == "hierarchical")
            losses["quantization"] = config.quantization_weight * loss
            if leaf is not None:
                losses["routing"] = codebook.routing_loss(latent, leaf[rows])
        elif config.codebook == "staged":
            # So far the root's code, the mean, is the only one. Without its pull, a heavy-tailed kernel lets the
            # latent space grow along two or three axes and leave the others unused.
            losses["quantization"] = config.quantization_weight * COMMITMENT * latent.var(0).sum()
        return losses

    def _contrastive(self, pairs: torch.Tensor) -> torch.Tensor:
        config = self.config
        cells, views = pairs.chunk(2)
        if config.contrast == "plain":
            return info_nce(plain_logits(cells, views))
        logits = soft_logits(cells, views, distance=config.distance, degrees_of_freedom=config.degrees_of_freedom)
        return info_nce(logits)

    def _augment(self, rows: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
        random: dict[str, Any] = {"generator": self.generator, "device": rows.device}
        ranks = torch.randint(self.neighbors.shape[1], rows.shape, **random)
        neighbors = self.features.index_select(0, self.neighbors[rows, ranks])
        if self.config.augmentation == "neighbor":
            return neighbors
        return torch.lerp(cells, neighbors, torch.rand(len(rows), 1, **random))
