"""A fitted HDTree: an encoder and a tree of codes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from sctree._train.device import seeded_generator
from sctree._train.mlp import apply_in_blocks, export_weights, load_weights, mlp
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.routing import route
from sctree.models.tree.stored import OPTIONS, WEIGHTS
from sctree.models.tree.topology import Tree
from sctree.models.tree.whitening import Whitening


def new_encoder(n_features: int, config: HDTreeConfig, generator: torch.Generator) -> nn.Sequential:
    """An untrained encoder: the whitening, then a multilayer perceptron."""
    sizes = [n_features, *[config.n_hidden] * config.n_layers, config.n_latent]
    return nn.Sequential(Whitening(n_features, enabled=config.whiten), mlp(sizes, generator)).to(generator.device)


@dataclass
class HDTree:
    """An encoder and a tree of codes.

    Attributes
    ----------
    encoder
        The torch module from the model's input to its latent space.
    codes
        Each node's code in the latent space.
    """

    config: HDTreeConfig
    encoder: nn.Sequential
    tree: Tree
    codes: np.ndarray
    sharpness: np.ndarray

    def encode(self, points: np.ndarray) -> np.ndarray:
        """The latent position of each row of `points`, which are in the space that the model was fitted on."""
        return apply_in_blocks(self.encoder, points)

    def route(self, latent: np.ndarray) -> np.ndarray:
        """The leaf that greedy routing reaches from each latent position."""
        return route(self.tree, self.codes, latent)

    def to_entry(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return {
            "config": OPTIONS.dump(self.config),
            "encoder": export_weights(self.encoder, WEIGHTS),
            "nodes": {"parent": self.tree.parent, "code": self.codes},
            "splits": {"sharpness": self.sharpness},
        }

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any], device: torch.device | str = "cpu") -> HDTree:
        """The inverse of `to_entry`."""
        config = HDTreeConfig(**OPTIONS.load(entry["config"]))
        encoder = new_encoder(len(entry["encoder"]["0.mean"]), config, seeded_generator(0))
        load_weights(encoder, entry["encoder"], WEIGHTS)
        nodes = entry["nodes"]
        return cls(config, encoder.to(device), Tree(nodes["parent"]), nodes["code"], entry["splits"]["sharpness"])
