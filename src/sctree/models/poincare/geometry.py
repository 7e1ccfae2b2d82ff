"""Geometry of the Poincaré ball of curvature -1, in numpy and float64. The last axis holds coordinates."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from sctree._input.blocks import spread_rows
from sctree._stats import slices

SAMPLE_SIZE = 20_000  # cells from which a summary such as the rotation is computed
_MAX_NORM = 1 - 1e-6  # still inside the ball when rounded to float32
_CELLS_FOR_MEDOID = 1000
_CELLS_IN_CENTER = 10


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b, dtype=np.float64)[..., None]


def _norm(points: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(_dot(points, points)), 1e-150)


def _rim_gap(points: np.ndarray) -> np.ndarray:
    """1 - |x|², which is 2 over the conformal factor."""
    return 1 - _dot(points, points)[..., 0]


def is_inside(points: np.ndarray) -> bool:
    """Whether all points are finite and strictly inside the ball."""
    return bool((_rim_gap(points) > 0).all())


def keep_inside(points: np.ndarray) -> np.ndarray:
    """The points, with any that touch the rim pulled just inside it."""
    return points * np.minimum(1, _MAX_NORM / _norm(points))


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Distances between matching points, with broadcasting."""
    # d(a, b) = 2 asinh(|a - b| / sqrt((1 - |a|²)(1 - |b|²)))
    gap = np.subtract(a, b, dtype=np.float64)
    return 2 * np.arcsinh(np.sqrt(_dot(gap, gap)[..., 0] / (_rim_gap(a) * _rim_gap(b))))


def pairwise_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """All distances between the rows of `a` and of `b`."""
    return 2 * np.arcsinh(cdist(a, b) / np.sqrt(np.outer(_rim_gap(a), _rim_gap(b))))


def exp_origin(vectors: np.ndarray) -> np.ndarray:
    """The exponential map at the origin. A vector of length r lands at distance 2r, as in geoopt."""
    length = _norm(vectors)
    return keep_inside(vectors * (np.tanh(length) / length))


def log_origin(points: np.ndarray) -> np.ndarray:
    """The inverse of `exp_origin`."""
    radius = _norm(points)
    return points * (np.arctanh(radius) / radius)


def recenter(points: np.ndarray, center: np.ndarray) -> np.ndarray:
    """The translation that takes `center` to the origin; that of ``-center`` undoes it."""
    # Möbius addition, arranged so that nothing cancels for points near the centre.
    gap = np.subtract(points, center, dtype=np.float64)
    squared = _dot(gap, gap)
    rim_gap = _rim_gap(center)[..., None]
    return keep_inside((rim_gap * gap - squared * center) / (rim_gap * _rim_gap(points)[..., None] + squared))


def geodesic(start: np.ndarray, end: np.ndarray, n_points: int) -> np.ndarray:
    """Evenly spaced points on the shortest paths from `start` to `end`, along a new second-last axis."""
    direction = log_origin(recenter(end, start))[..., None, :]
    return recenter(exp_origin(np.linspace(0, 1, n_points)[:, None] * direction), -start[..., None, :])


def medoid(points: np.ndarray) -> np.ndarray:
    """The point with the least mean distance to the others, in a sample of them."""
    points = points[spread_rows(len(points), _CELLS_FOR_MEDOID)]
    return points[pairwise_distances(points, points).sum(1).argmin()]


def smoothed_medoid(points: np.ndarray) -> np.ndarray:
    """The mean of the points nearest to the medoid. A model may store it, as it is not the position of one cell."""
    center = medoid(points).astype(np.float64)
    nearest = np.argsort(distance(points, center), kind="stable")[:_CELLS_IN_CENTER]
    return recenter(exp_origin(log_origin(recenter(points[nearest], center)).mean(0)), -center)


def nearest_neighbors(points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances to, and row numbers of, each point's `k` nearest other points, nearest first.

    The search is exact. A hyperbolic ball is a Euclidean ball about another centre, so a k-d tree can list its points.
    """
    tree = KDTree(points)
    distances = np.empty((len(points), k))
    indices = np.empty((len(points), k), dtype=np.int64)
    centers = np.array(points, dtype=np.float64)
    pending = tree.indices
    n_candidates = k + 1
    while len(pending):
        n_candidates = min(2 * n_candidates, len(points))
        incomplete = []
        for rows in (pending[part] for part in slices(len(pending), n_candidates)):
            searched, candidates = tree.query(centers[rows], n_candidates)
            found = np.where(candidates == rows[:, None], np.inf, distance(points[rows, None], points[candidates]))
            order = np.argsort(found, axis=1, kind="stable")[:, :k]
            distances[rows] = np.take_along_axis(found, order, 1)
            indices[rows] = np.take_along_axis(candidates, order, 1)
            center, radius = _euclidean_ball(points[rows], distances[rows, -1])
            # The list is complete if the ball out to the k-th neighbour lies within the one that was searched.
            needed = np.linalg.norm(center - centers[rows], axis=1) + radius
            incomplete.append(rows[needed > searched[:, -1] + 1e-15])
            centers[rows] = center
        pending = np.concatenate(incomplete) if n_candidates < len(points) else pending[:0]
    return distances, indices


def _euclidean_ball(centers: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Euclidean centres and radii of hyperbolic balls."""
    at_origin = np.tanh(radii / 2)
    rim_gap = _rim_gap(centers)
    scale = 1 - at_origin**2 * (1 - rim_gap)
    return centers * ((1 - at_origin**2) / scale)[:, None], at_origin * rim_gap / scale
