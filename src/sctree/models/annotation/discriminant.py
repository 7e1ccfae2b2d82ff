"""Linear discriminant analysis from exact and coarse labels."""

from __future__ import annotations

import numpy as np
from scipy import linalg
from scipy.special import softmax

_SHRINKAGE = 0.2
_WEIGHT_OF_COARSE = 0.1
_MOST_DIMENSIONS = 100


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


def expected_membership(allowed: np.ndarray, weight: np.ndarray) -> np.ndarray:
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
    log_prior = np.log(weight @ expected_membership(allowed, weight) + 1e-3)
    membership = allowed * np.where(is_exact, 1, 1e-3 / allowed.sum(1))[:, None]
    for _ in range(2):
        sizes = membership.sum(0) + 1e-6
        means = membership.T @ points / sizes[:, None]
        scatter = (points.T * membership.sum(1)) @ points - (means.T * sizes) @ means
        covariance = shrink(scatter / sizes.sum(), _SHRINKAGE)
        # logit_k(x) = x' S⁻¹ m_k - m_k' S⁻¹ m_k / 2 + log prior_k
        weights = linalg.solve(covariance, means.T, assume_a="pos")
        biases = log_prior - (means * weights.T).sum(1) / 2
        membership = softmax(np.where(allowed, points @ weights + biases, -np.inf), axis=1)
        membership[~is_exact] *= _WEIGHT_OF_COARSE
    return weights, biases
