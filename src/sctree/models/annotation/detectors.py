"""Linear classifiers that recognise the types which were added to a reference after its fit."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sctree.models.annotation.centroids import Centroids, feature_weights

_CELLS_PER_CENTROID = 5


@dataclass
class Detectors:
    """For each added type, a logistic regression on the centroids' features, which the fit's components may miss."""

    mean: np.ndarray  # of each feature
    weights: np.ndarray  # features × types
    biases: np.ndarray
    targets: np.ndarray  # each type's term or node

    def add(self, values: np.ndarray, measured: np.ndarray, types: np.ndarray, known: Centroids, seed: int) -> None:
        """Learn more types from the `values` of the `measured` features. `types` are the cells' targets, or -1.

        Cells that are simulated around the `known` centroids stand for the reference's own.
        """
        from sklearn.linear_model import LogisticRegression

        spread = np.sqrt(np.outer(known.dispersion, known.variance[measured])).repeat(_CELLS_PER_CENTROID, 0)
        simulated = np.random.default_rng(seed).normal(known.means[:, measured].repeat(_CELLS_PER_CENTROID, 0), spread)
        scale = feature_weights(known.variance[measured])
        x = ((np.vstack([values, simulated]) - self.mean[measured]) * scale).astype(np.float32)
        for target in np.unique(types[types >= 0]):
            model = LogisticRegression(C=0.1, max_iter=1000).fit(x, np.pad(types == target, (0, len(simulated))))
            self.weights = np.pad(self.weights, [(0, 0), (0, 1)])
            self.weights[measured, -1] = model.coef_[0] * scale
            self.biases = np.append(self.biases, model.intercept_)
            self.targets = np.append(self.targets, target)

    def probabilities(self, values: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """Cells × types. A later type comes first, since the earlier detectors have not seen it."""
        chances = expit((values - self.mean[measured]) @ self.weights[measured] + self.biases)
        not_later = np.cumprod(1 - chances[:, :0:-1], axis=1)[:, ::-1]
        return chances * np.pad(not_later, [(0, 0), (0, 1)], constant_values=1)
