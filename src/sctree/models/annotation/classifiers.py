"""The annotator's two kinds of classifier, and the weights that pool them into a calibrated posterior."""

from __future__ import annotations

import numpy as np
import torch
from scipy import linalg, optimize
from scipy.special import softmax
from torch import nn

_SHRINKAGE = 0.2
_WEIGHT_OF_COARSE = 0.1
_MOST_DIMENSIONS = 100
_CHANCE_OF_WRONG_LABEL = 1e-3


class Committee(nn.Module):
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
        """The committee's probabilities."""
        return self.logits(x).mean(0).softmax(-1)


def leading_axes(points: np.ndarray) -> np.ndarray:
    """A basis of few enough dimensions for a covariance matrix: the identity, or else principal axes."""
    if points.shape[1] <= _MOST_DIMENSIONS:
        return np.eye(points.shape[1])
    from sklearn.utils.extmath import randomized_svd

    return randomized_svd(points - points.mean(0), min(_MOST_DIMENSIONS, len(points)), random_state=0)[2].T


def shrink(covariance: np.ndarray, share: float) -> np.ndarray:
    """A covariance matrix moved towards a sphere, so that it can be inverted."""
    size = len(covariance)
    return (1 - share) * covariance + (share * np.trace(covariance) / size + 1e-6) * np.eye(size)


def share_out(allowed: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each cell's probable outcome from its label alone: coarse cells divide as the exact ones do."""
    is_exact = allowed.sum(1) == 1
    shares = allowed * (weight[is_exact] @ allowed[is_exact] + 1e-6)
    return shares / shares.sum(1, keepdims=True)


def fit_discriminant(points: np.ndarray, allowed: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases of Gaussian classes with one covariance.

    One round of EM lets coarse cells refine them. More rounds, or more weight, pull the classes towards whatever
    clusters the cells have and away from the labels.
    """
    is_exact = allowed.sum(1) == 1
    log_prior = np.log(weight @ share_out(allowed, weight) + 1e-3)
    membership = allowed * np.where(is_exact, 1, 1e-3 / allowed.sum(1))[:, None]
    for _ in range(2):
        sizes = membership.sum(0) + 1e-6
        means = membership.T @ points / sizes[:, None]
        scatter = (points.T * membership.sum(1)) @ points - (means.T * sizes) @ means
        weights = linalg.solve(shrink(scatter / sizes.sum(), _SHRINKAGE), means.T, assume_a="pos")
        biases = log_prior - (means * weights.T).sum(1) / 2
        membership = softmax(np.where(allowed, points @ weights + biases, -np.inf), axis=1)
        membership[~is_exact] *= _WEIGHT_OF_COARSE
    return weights, biases


def fit_pooling(logits: np.ndarray, allowed: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The factor for each expert's held-out logits (experts × cells × outcomes) under which their sum is likeliest.

    With one expert this is temperature scaling. A weak prior keeps the factors finite when no cell is wrong.
    """
    logits = logits - logits.mean(2, keepdims=True)
    weight = weight / weight.mean()
    start = np.array([_best_factors(own[None], allowed, weight, _first_guess(own))[0] for own in logits])
    return start if len(logits) == 1 else _best_factors(logits, allowed, weight, start / len(logits), spread=0.5)


def _first_guess(logits: np.ndarray) -> np.ndarray:
    """The factor at which the typical cell's best outcome leads the second by a few nats."""
    lead = np.median(np.diff(np.sort(logits, axis=1)[:, -2:]))
    return np.array([1 / max(1, lead / 5)])


def _best_factors(
    logits: np.ndarray, allowed: np.ndarray, weight: np.ndarray, start: np.ndarray, spread: float = 1.0
) -> np.ndarray:
    def loss(log_factors: np.ndarray) -> tuple[float, np.ndarray]:
        factors = np.exp(log_factors)
        posterior = softmax(np.tensordot(factors.astype(logits.dtype), logits, 1), axis=1)
        within = posterior * allowed
        mass = within.sum(1, dtype=np.float64)
        likelihood = mass + _CHANCE_OF_WRONG_LABEL / allowed.shape[1]
        slope = (posterior * mass[:, None] - within) * (weight / likelihood)[:, None]
        offset = (log_factors - np.log(start)) / spread
        gradient = factors * np.tensordot(logits, slope.astype(logits.dtype), 2) + offset / spread
        return offset @ offset / 2 - weight @ np.log(likelihood), gradient

    bounds = [(centre - 5, centre + 5) for centre in np.log(start)]
    return np.exp(optimize.minimize(loss, np.log(start), jac=True, bounds=bounds, options={"ftol": 1e-5}).x)
