"""The hierarchical codebook and its losses."""

import numpy as np
import torch
from torch import nn

from sctree._train.neighbors import squared_distances
from sctree.models.tree.topology import Tree

COMMITMENT = 0.25
_FIRST_SHARPNESS = 7.0  # the logit of a cell that sits on its code
_NEAREST_CELL_WEIGHT = 2.0  # the paper's λ


class Codebook(nn.Module):
    """One code for each node of a binary tree in which split ``s`` makes the nodes ``2s + 1`` and ``2s + 2``.

    `sides` is nodes × splits: 1 or -1 for the half of the split that holds the node, else 0.
    """

    parent: torch.Tensor
    sides: torch.Tensor
    depth: torch.Tensor
    is_leaf: torch.Tensor

    def __init__(self, tree: Tree, start: np.ndarray) -> None:
        super().__init__()
        is_under = tree.is_under(np.arange(len(tree))[:, None], np.arange(1, len(tree))).astype(np.float32)
        sides = torch.tensor(is_under[:, ::2] - is_under[:, 1::2])
        parent = torch.tensor(tree.parent)
        codes = torch.tensor(start, dtype=torch.float32)
        gaps = (codes[1::2] - codes[2::2]).square().sum(1).clamp_min(1e-6)
        self.codes = nn.Parameter(codes)
        self.log_sharpness = nn.Parameter((_FIRST_SHARPNESS / gaps).log())
        self.register_buffer("parent", parent)
        self.register_buffer("sides", sides)
        self.register_buffer("depth", sides.abs().sum(1))
        self.register_buffer("is_leaf", torch.ones_like(self.depth).index_fill(0, parent[1:], 0))

    def margins(self, latent: torch.Tensor) -> torch.Tensor:
        """Cells × splits: the squared distance to the second code minus that to the first."""
        first = self.codes[1::2]
        second = self.codes[2::2]
        return torch.addmm((second.square() - first.square()).sum(1), latent, (first - second).T, alpha=2)

    @torch.no_grad()
    def visited(self, latent: torch.Tensor) -> torch.Tensor:
        """Cells × nodes: 1 on each cell's greedy path. A node is on it if every split above turns its way."""
        turns = torch.where(self.margins(latent) >= 0, 1.0, -1.0)
        return (turns @ self.sides.T == self.depth).float()

    def quantization_loss(self, latent: torch.Tensor, *, hierarchical: bool = True) -> torch.Tensor:
        """Cells to the codes on their path, and each code to the nearest cell that reached its parent.

        Without `hierarchical`, only each cell to its leaf's code, as in plain vector quantisation.
        """
        visited = self.visited(latent)
        # The same gradients as ‖sg(z) - c‖² + 0.25 ‖z - sg(c)‖², from one matrix of distances.
        distances = squared_distances(torch.lerp(latent.detach(), latent, COMMITMENT), self.codes[1:])
        if not hierarchical:
            return (distances * (visited * self.is_leaf)[:, 1:]).sum(1).mean()
        on_path = visited[:, 1:]
        candidate = visited[:, self.parent[1:]]
        nearest = distances.masked_fill(candidate == 0, torch.inf).amin(0).nan_to_num(posinf=0)
        visits = on_path.sum(0)
        return ((distances * on_path).sum() + _NEAREST_CELL_WEIGHT * nearest @ visits.clamp_min(1)) / len(latent)

    def routing_loss(self, latent: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        """Cross-entropy of the turns that lead each cell to its given leaf."""
        sides = self.sides[leaf]
        logits = self.margins(latent) * (self.log_sharpness.exp() * sides)
        return (nn.functional.softplus(-logits) * sides.abs()).sum(1).mean()
