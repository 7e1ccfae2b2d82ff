"""Linear discriminant analysis from exact and coarse labels."""

import numpy as np
from scipy import linalg
from sklearn.covariance import shrunk_covariance
from sklearn.preprocessing import normalize

from sctree._stats import leading_axes
from sctree.models.annotation.config import AnnotatorConfig

Linear = tuple[np.ndarray, np.ndarray]  # weights and biases


def shrink(covariance: np.ndarray, share: float) -> np.ndarray:
    """A covariance matrix shrunk towards a multiple of the identity, so that it can be inverted."""
    return shrunk_covariance(covariance, share) + 1e-6 * np.eye(len(covariance))


def fit_gaussians(points: np.ndarray, membership: np.ndarray, shrinkage: float) -> Linear:
    """Weights and biases of equally likely Gaussian classes with one covariance, from cells × classes of weights."""
    sizes = membership.sum(0) + 1e-6
    means = membership.T @ points / sizes[:, None]
    scatter = (points.T * membership.sum(1)) @ points - (means.T * sizes) @ means
    covariance = shrink(scatter / sizes.sum(), shrinkage)
    # logit_k(x) = x' S⁻¹ m_k - m_k' S⁻¹ m_k / 2
    weights = linalg.solve(covariance, means.T, assume_a="pos")
    return weights, -(means * weights.T).sum(1) / 2


def outcome_shares(allowed: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each outcome's share of the weighted cells, if the coarsely labelled ones divide as the exactly labelled do."""
    shares = allowed * ((weight * (allowed.sum(1) == 1)) @ allowed + 1e-6)
    return weight @ (shares / shares.sum(1, keepdims=True)) / weight.sum() + 1e-12


def fit_discriminant(points: np.ndarray, allowed: np.ndarray, weight: np.ndarray, shrinkage: float) -> Linear:
    """A linear discriminant of the exactly labelled cells. Coarse ones only place a type that has none."""
    n_allowed = allowed.sum(1, keepdims=True)
    weights, biases = fit_gaussians(points, allowed * np.where(n_allowed == 1, 1, 1e-3 / n_allowed), shrinkage)
    return weights, biases + np.log(outcome_shares(allowed, weight))


def adaptation(points: np.ndarray, posterior: np.ndarray, prior: np.ndarray, config: AnnotatorConfig) -> Linear:
    """Weights and biases for `points` of unit length, which adapt the log `posterior` to another experiment.

    Its types have other shares than the `prior`, and lie a little elsewhere. So the prior is divided out, and a
    discriminant is fitted to the query's cells under those posteriors.
    """
    # If the query lacked most of the reference's types, those would take cells from the others.
    if not len(points) or np.minimum(posterior.mean(0), prior).sum() <= 1 / 2:
        return np.zeros((points.shape[1], 1)), np.zeros(1)
    axes = leading_axes(points)
    weights, biases = fit_gaussians(normalize(points) @ axes, normalize(posterior / prior, "l1"), config.shrinkage)
    return config.query_weight * axes @ weights, config.query_weight * biases - np.log(prior)
