"""HDTree's soft contrastive loss."""

import torch
from torch.nn import functional

from sctree._train.neighbors import squared_distances

_LONGEST_TANGENT = 5.0  # beyond it, float32 cannot tell neighbours apart on the hyperboloid


def squared_hyperbolic_distances(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """All squared distances between the points that these tangent vectors reach from the origin."""

    def lift(tangent: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        length = (tangent.square().sum(1, keepdim=True) + 1e-12).sqrt()
        radius = length.clamp_max(_LONGEST_TANGENT)
        return radius.cosh(), radius.sinh() * tangent / length

    (a_time, a_space) = lift(a)
    (b_time, b_space) = lift(b)
    return (a_time @ b_time.T - a_space @ b_space.T).clamp_min(1 + 1e-6).acosh().square()


def soft_logits(a: torch.Tensor, b: torch.Tensor, *, distance: str, degrees_of_freedom: float) -> torch.Tensor:
    """The log of Student's t kernel between all rows of `a` and of `b`."""
    squared = squared_hyperbolic_distances(a, b) if distance == "hyperbolic" else squared_distances(a, b)
    return (squared / degrees_of_freedom).log1p() * (-(degrees_of_freedom + 1) / 2)


def plain_logits(a: torch.Tensor, b: torch.Tensor, temperature: float = 0.5) -> torch.Tensor:
    """Cosine similarities, as in ordinary contrastive learning."""
    return functional.normalize(a, dim=1) @ functional.normalize(b, dim=1).T / temperature


def info_nce(logits: torch.Tensor) -> torch.Tensor:
    """The symmetric loss for a square matrix whose diagonal holds the positive pairs."""
    return (logits.logsumexp(0) + logits.logsumexp(1)).mean() / 2 - logits.diagonal().mean()
