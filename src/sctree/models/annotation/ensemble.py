"""The annotator's networks, one for each cross-validation fold."""

from __future__ import annotations

import torch
from torch import nn


class FoldEnsemble(nn.Module):
    """One network for each fold, run as one batch: a hidden layer beside a linear path."""

    def __init__(self, n_members: int, n_in: int, n_hidden: int, n_out: int, generator: torch.Generator) -> None:
        super().__init__()
        device = generator.device
        start = torch.randn(n_members, n_in, n_hidden, generator=generator, device=device)
        self.hidden_weight = nn.Parameter(start * 0.5 / n_in**0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(n_members, 1, n_hidden, device=device))
        self.out_weight = nn.Parameter(torch.zeros(n_members, n_hidden, n_out, device=device))
        self.out_bias = nn.Parameter(torch.zeros(n_members, 1, n_out, device=device))
        self.linear_weight = nn.Parameter(torch.zeros(n_members, n_in, n_out, device=device), requires_grad=False)

    def network_logits(self, x: torch.Tensor) -> torch.Tensor:
        """Members × cells × outcomes, from members × cells × features, without the linear path."""
        hidden = torch.baddbmm(self.hidden_bias, x, self.hidden_weight).relu()
        return torch.baddbmm(self.out_bias, hidden, self.out_weight)

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        """Each member's logits for the same cells."""
        x = x.expand(len(self.out_bias), -1, -1)
        return torch.baddbmm(self.network_logits(x), x, self.linear_weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The ensemble's probabilities."""
        return self.logits(x).mean(0).softmax(-1)
