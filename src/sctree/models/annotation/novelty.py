"""A cell's distance from the labelled cells, which the posterior over known types does not show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg
from scipy.special import expit

from sctree._stats import group_means, leading_axes, rows_by_group, slices
from sctree.models.annotation.centroids import large_groups, split_types
from sctree.models.annotation.config import AnnotatorConfig
from sctree.models.annotation.discriminant import shrink
from sctree.models.annotation.labels import SAMPLE_SIZE
from sctree.models.annotation.stored import NOVELTY, PROTOTYPES

_CELLS_PER_PROTOTYPE = 40
_MAX_PROTOTYPES_PER_TYPE = 12
_RIDGE = 0.01  # of the mean variance, so that the covariance can be inverted
_MIN_AXES_FOR_NOISE = 20

View = tuple["Prototypes", np.ndarray]  # with some cells in it


@dataclass(frozen=True)
class Prototypes:
    """Centres of small groups of cells in one view, in coordinates that whiten the covariance around them."""

    whitening: np.ndarray
    centres: np.ndarray
    log_radius: np.ndarray  # the typical log squared distance of each centre's own cells
    radius_weight: float = AnnotatorConfig.novelty_radius

    @classmethod
    def fit(cls, points: np.ndarray, groups: np.ndarray, radius_weight: float) -> Self:
        """One prototype for each of the `groups`, numbered from zero."""
        axes = leading_axes(points)
        points = points @ axes
        sizes = np.bincount(groups)
        centres = group_means(groups, points)
        # As if each cell had been left out of its own centre, like a new one.
        residuals = (points - centres[groups]) * (sizes / (sizes - 1))[groups, None]
        covariance = shrink(residuals.T @ residuals / len(points), _RIDGE) + _noise_penalty(points)
        whitening = linalg.inv(linalg.cholesky(covariance))
        log_radius = np.bincount(groups, np.log1p(np.square(residuals @ whitening).sum(1))) / sizes
        return cls(axes @ whitening, centres @ whitening, log_radius, radius_weight)

    def distance(self, points: np.ndarray, is_excluded: Any = False) -> np.ndarray:
        """The log squared Mahalanobis distance to the nearest prototype that is not excluded for a cell."""
        white = points.astype(np.float64) @ self.whitening
        squares = np.square(white).sum(1)[:, None] - 2 * white @ self.centres.T + np.square(self.centres).sum(1)
        squares = np.where(is_excluded, np.inf, squares.clip(0))
        # Partly relative to the prototype's radius: some types are far more diffuse than others, but at full weight
        # they would absorb new types.
        return np.log1p(squares.min(1)) - self.radius_weight * self.log_radius[squares.argmin(1)]


@dataclass(frozen=True)
class Novelty:
    """Distances to the nearest prototype in each view, on a scale where one half is the edge of the reference."""

    views: Sequence[Prototypes]
    median: float
    limit: float
    spread: float
    usual_peak: np.ndarray  # a peak above this adds to the distance
    peak_weight: np.ndarray
    tolerance: np.ndarray  # for each term, the novelty up to which a cell may be an unknown subtype of it

    @classmethod
    def fit(
        cls,
        views: Sequence[np.ndarray],
        peaks: np.ndarray,
        terms: np.ndarray,
        ancestors: np.ndarray,
        config: AnnotatorConfig,
        seed: int,
    ) -> Self:
        """Describe cells of the given `terms` in each view. `peaks` has one column, or none."""
        groups = split_types(np.hstack(views), terms, _CELLS_PER_PROTOTYPE, _MAX_PROTOTYPES_PER_TYPE, seed)
        members, groups = large_groups(groups)
        prototypes = [Prototypes.fit(points[members], groups, config.novelty_radius) for points in views]
        distance = _distance(prototypes, views)
        usual_peak = np.median(peaks, axis=0) + config.peak_sd * _spread(peaks)
        peak_weight = _spread(distance) / _spread(peaks)
        distance += (peaks - usual_peak).clip(0) @ peak_weight
        spread = float(_spread(distance))
        limit = max(np.quantile(distance, config.novelty_quantile), np.median(distance) + config.novelty_sd * spread)

        rows = np.random.default_rng(seed).permutation(len(terms))[:SAMPLE_SIZE]
        term_of = terms[members][np.unique(groups, return_index=True)[1]]
        sampled = [(view, points[rows]) for view, points in zip(prototypes, views, strict=True)]
        apart = _between_branches(sampled, term_of, terms[rows], ancestors, config.novelty_tolerance)
        apart[np.setdiff1d(terms, term_of)] = np.inf  # a type that is too rare for a prototype keeps its cells
        tolerance = expit((apart - limit) / (2 * spread))
        return cls(prototypes, float(np.median(distance)), limit, spread, usual_peak, peak_weight, tolerance)

    def distance(self, views: Sequence[np.ndarray], peaks: np.ndarray) -> np.ndarray:
        """Each cell's distance from the labelled cells."""
        return _distance(self.views, views) + (peaks - self.usual_peak).clip(0) @ self.peak_weight

    def score(self, distance: np.ndarray, experiment: np.ndarray, most: float) -> np.ndarray:
        """Each cell's novelty, from 0 to 1. Another `experiment` is moved so that `most` of its cells look usual."""
        distance = distance.copy()
        for number, rows in rows_by_group(experiment + 1).items():
            if number:
                distance[rows] -= max(np.quantile(distance[rows], most) - self.median, 0)
        return expit((distance - self.limit) / (2 * self.spread)).astype(np.float32)

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        views = {str(number): PROTOTYPES.dump(view) for number, view in enumerate(self.views)}
        return NOVELTY.dump(self) | {"views": views}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        views = [Prototypes(**PROTOTYPES.load(entry["views"][str(number)])) for number in range(len(entry["views"]))]
        return cls(views=views, **NOVELTY.load(entry))


def _distance(prototypes: Sequence[Prototypes], views: Sequence[np.ndarray]) -> np.ndarray:
    """Each cell's distance to its nearest prototype, averaged over the views."""
    blocks = slices(len(views[0]), len(prototypes[0].centres))
    pairs = zip(prototypes, views, strict=True)
    return np.mean([np.concatenate([view.distance(x[rows]) for rows in blocks]) for view, x in pairs], axis=0)


def _between_branches(
    views: Sequence[View], term_of: np.ndarray, terms: np.ndarray, ancestors: np.ndarray, quantile: float
) -> np.ndarray:
    """For each term, the distance that its cells would have if their own branch below it were unknown.

    It is a low quantile: the views lack the markers of a type that is really new, so that looks nearer than these do.
    """
    below = (ancestors & ~np.eye(len(ancestors), dtype=bool)).astype(np.float32)
    is_child = (below > 0) & (below @ below == 0)
    apart = np.full(len(ancestors), -np.inf)
    for term in np.flatnonzero(is_child.any(1)):
        branches = np.vstack([ancestors[is_child[term]], np.arange(len(ancestors)) == term]).astype(np.float32)
        cells = np.flatnonzero(ancestors[term, terms])
        is_excluded = (branches[:, terms[cells]].T @ branches[:, term_of] > 0) | ~ancestors[term, term_of]
        if not is_excluded.all():
            distances = [view.distance(x[cells], is_excluded) for view, x in views]
            apart[term] = np.quantile(np.mean(distances, axis=0)[~is_excluded.all(1)], quantile)
    return apart


def _spread(values: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, estimated from its quartiles, and above zero."""
    return (np.subtract(*np.quantile(values, [0.75, 0.25], axis=0)) / 1.349).clip(0.01)


def _noise_penalty(points: np.ndarray) -> np.ndarray:
    """A covariance to add, so that axes count less the nearer their variance is to the smallest.

    The last principal components fit the noise of the cells that they came from, and new cells lie several times
    nearer to zero on them. At full weight, they would make even a new type look closer than the reference itself.
    """
    if points.shape[1] < _MIN_AXES_FOR_NOISE:
        return np.zeros((points.shape[1],) * 2)
    variances, axes = linalg.eigh(np.cov(points.T))
    floor = max(variances[0], 1e-9)
    return axes * (floor**2 / ((variances - floor).clip(0) + 0.05 * floor)) @ axes.T
