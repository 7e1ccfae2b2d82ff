"""Linear discriminant analysis from exact and coarse labels."""

import numpy as np
from scipy import linalg
from scipy.special import softmax
from sklearn.covariance import shrunk_covariance
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

_SHRINKAGE = 0.2
_WEIGHT_OF_COARSE = 0.1
_WEIGHT_OF_QUERY = 0.2  # of its own discriminant, which repeats much of the classifier's evidence


def leading_axes(points: np.ndarray, max_dimensions: int = 100) -> np.ndarray:
    """A basis of few enough dimensions for a covariance matrix: the identity, or else principal axes."""
    if points.shape[1] <= max_dimensions:
        return np.eye(points.shape[1])
    return randomized_svd(points - points.mean(0), min(max_dimensions, len(points)), random_state=0)[2].T


def shrink(covariance: np.ndarray, share: float) -> np.ndarray:
    """A covariance matrix shrunk towards a multiple of the identity, so that it can be inverted."""
    return shrunk_covariance(covariance, share) + 1e-6 * np.eye(len(covariance))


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


def adaptation(points: np.ndarray, posterior: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases for `points` of unit length, which adapt the log `posterior` to another experiment.

    Its types have other shares than the `prior`, and lie a little elsewhere. So the prior is divided out, and a
    discriminant is fitted to the query's cells under those posteriors.
    """
    axes = leading_axes(points)
    weights, biases = fit_gaussians(normalize(points) @ axes, normalize(posterior / prior, "l1"))
    return _WEIGHT_OF_QUERY * axes @ weights, _WEIGHT_OF_QUERY * biases - np.log(prior)
