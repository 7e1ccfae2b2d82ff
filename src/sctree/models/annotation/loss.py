"""The likelihood of a label that allows several outcomes."""

from __future__ import annotations

import torch


def partial_label_loss(logits: torch.Tensor, allowed: torch.Tensor) -> torch.Tensor:
    """Minus the log of the softmax's mass on the `allowed` outcomes, along the last axis."""
    return logits.logsumexp(-1) - logits.masked_fill(~allowed, -torch.inf).logsumexp(-1)
