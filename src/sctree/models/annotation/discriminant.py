"""Linear discriminant analysis from exact and coarse labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg
from scipy.special import softmax

_SHRINKAGE = 0.2
_WEIGHT_OF_COARSE = 0.1
_MAX_DIMENSIONS = 100
_WEIGHT_OF_QUERY = 0.2  # of its own discriminant, which repeats much of the classifier's evidence


def leading_axes(points: np.ndarray, max_dimensions: int = _MAX_DIMENSIONS) -> np.ndarray:
    """A basis of few enough dimensions for a covariance matrix: the identity, or else principal axes."""
    if points.shape[1] <= max_dimensions:
        return np.eye(points.shape[1])
    from sklearn.utils.extmath import randomized_svd

    return randomized_svd(points - points.mean(0), min(max_dimensions, len(points)), random_state=0)[2].T


def shrink(covariance: np.ndarray, share: float) -> np.ndarray:
    """A covariance matrix shrunk towards a multiple of the identity, so that it can be inverted."""
    size = len(covariance)
    return (1 - share) * covariance + (share * np.trace(covariance) / size + 1e-6) * np.eye(size)


def fit_gaussians(points: np.ndarray, membership: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases of equally likely Gaussian classes with one covariance, from cells × classes of weights."""
    sizes = membership.sum(0) + 1e-6
    means = membership.T @ points / sizes[:, None]
    scatter = (points.T * membership.sum(1)) @ points - (means.T * sizes) @ means
    covariance = shrink(scatter / sizes.sum(), _SHRINKAGE)
    # logit_k(x) = x' S⁻¹ m_k - m_k' S⁻¹ m_k / 2
    weights = linalg.solve(covariance, means.T, assume_a="pos")
    return weights, -(means * weights.T).sum(1) / 2


def fit_discriminant(points: np.ndarray, allowed: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases of a linear discriminant.

    One round of EM lets coarse cells refine them. More rounds, or more weight, pull the classes towards whatever
    clusters the cells have and away from the labels.
    """
    is_exact = allowed.sum(1) == 1
    shares = allowed * (weight[is_exact] @ allowed[is_exact] + 1e-6)  # coarse cells divide as the exact ones do
    log_prior = np.log(weight @ (shares / shares.sum(1, keepdims=True)) + 1e-3)
    membership = allowed * np.where(is_exact, 1, 1e-3 / allowed.sum(1))[:, None]
    for _ in range(2):
        weights, biases = fit_gaussians(points, membership)
        biases = log_prior + biases
        membership = softmax(np.where(allowed, points @ weights + biases, -np.inf), axis=1)
        membership[~is_exact] *= _WEIGHT_OF_COARSE
    return weights, biases


@dataclass(frozen=True)
class Adaptation:
    """Adapts posteriors to another experiment, whose types have other shares and lie a little elsewhere.

    The reference's shares are divided out, and a discriminant is fitted to the query's cells under those posteriors.
    """

    prior: np.ndarray
    weights: np.ndarray
    biases: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, posterior: np.ndarray, prior: np.ndarray) -> Self | None:
        """From a sample of the query's corrected `points`; None if it lacks most of the reference's cell types."""
        if np.minimum(posterior.mean(0), prior).sum() < 1 / 2:  # the absent types would take cells from the others
            return None
        axes = leading_axes(points)
        weights, biases = fit_gaussians(_unit(points) @ axes, softmax(np.log(posterior / prior + 1e-30), axis=1))
        return cls(prior, axes @ weights, biases)

    def apply(self, points: np.ndarray, posterior: np.ndarray) -> np.ndarray:
        """The adapted posterior."""
        logits = _unit(points) @ self.weights + self.biases
        return softmax(np.log(posterior / self.prior + 1e-30) + _WEIGHT_OF_QUERY * logits, axis=1)


def _unit(points: np.ndarray) -> np.ndarray:
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)
