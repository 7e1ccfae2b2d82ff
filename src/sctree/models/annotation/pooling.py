"""Weights that pool several classifiers into one calibrated posterior."""

from __future__ import annotations

import numpy as np
from scipy import optimize
from scipy.special import softmax

_CHANCE_OF_WRONG_LABEL = 1e-3


def fit_pooling(logits: np.ndarray, allowed: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The factor for each classifier's held-out logits (classifiers × cells × outcomes) that fits their sum best.

    With one classifier this is temperature scaling. A weak prior keeps the factors finite when no cell is wrong.
    """
    logits = logits - logits.mean(2, keepdims=True)
    weight = weight / weight.mean()
    alone = np.array([_best_factors(own[None], allowed, weight, _first_guess(own))[0] for own in logits])
    if len(logits) == 1:
        return alone
    return _best_factors(logits, allowed, weight, alone / len(logits), spread=0.5)


def _first_guess(logits: np.ndarray) -> np.ndarray:
    """The factor at which the typical cell's best outcome leads the second by a few nats."""
    lead = np.median(np.diff(np.sort(logits, axis=1)[:, -2:]))
    return np.array([1 / max(1, lead / 5)])


def _best_factors(
    logits: np.ndarray, allowed: np.ndarray, weight: np.ndarray, start: np.ndarray, spread: float = 1.0
) -> np.ndarray:
    # -sum_i w_i log P(label_i), with a log-normal prior of width `spread` around `start`.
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
