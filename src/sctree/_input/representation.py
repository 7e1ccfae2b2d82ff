"""Reads an entry of ``obsm`` as a model's input, and checks that a query's is in the reference's space."""

import numpy as np
from anndata import AnnData

from sctree._arguments import check_present
from sctree._input.blocks import dense, row_blocks, spread_rows
from sctree._input.expression import check_finite
from sctree._input.normalization import ROUNDING
from sctree._input.survey import CELLS_FOR_CHECK, CELLS_FOR_MEANS
from sctree._stats import kmeans_centroids

FIT_ON_GENES = "fit the reference on its genes, by passing `layer` or `mask_var` or by deleting obsm['X_pca']"
_N_LANDMARKS = 50
_CELLS_PER_LANDMARK = 5  # at least, so that no landmark gives away a cell
_N_ROTATIONS = 100
_NULL_PERCENTILE = 5
_SHARE_OF_POWER = 1 / 3  # of the landmarks' own share of near points, which a query of the same space must reach


def read_representation(adata: AnnData, key: str) -> np.ndarray:
    """``obsm[key]``, checked and in float32. It is a copy only if it has to be, so it must not be changed."""
    check_present(key, list(adata.obsm), "adata.obsm")
    values = adata.obsm[key]
    values = values.to_numpy() if hasattr(values, "to_numpy") else values
    if len(values.shape) != 2 or values.shape[1] == 0:
        raise ValueError(f"adata.obsm[{key!r}] must be cells × features, but its shape is {values.shape}.")
    is_usable = type(values) is np.ndarray and values.dtype == np.float32 and values.flags.carray
    if is_usable and np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
        return values
    points = np.empty(values.shape, dtype=np.float32)
    for rows, block in row_blocks(values):
        check_finite(block, adata.obs_names[rows], None, f"adata.obsm[{key!r}]")
        points[rows] = dense(block)
    return points


def pca_variance(adata: AnnData, key: str, points: np.ndarray) -> np.ndarray | None:
    """The variances of the PCA behind ``obsm[key]``, which tell it from any other and outlast a subset."""
    if _is_own_pca(points):
        return points[:, :2].var(0, dtype=np.float64, ddof=1)
    variance = adata.uns.get("pca", {}).get("variance")
    is_from_pca = "pca" in key.lower() or "harmony" in key.lower()
    return np.asarray(variance, dtype=np.float64) if is_from_pca and variance is not None else None


def fit_landmarks(points: np.ndarray) -> np.ndarray:
    """Centroids that describe where the cells lie."""
    return kmeans_centroids(points[spread_rows(len(points), CELLS_FOR_MEANS)], _N_LANDMARKS, _CELLS_PER_LANDMARK)


def read_in_same_space(
    query: AnnData, key: str, variance: np.ndarray | None, landmarks: np.ndarray | None, *, may_shift: bool
) -> np.ndarray:
    """``obsm[key]``, unless it is another embedding than the one with this `pca_variance` and these `landmarks`."""
    points = read_representation(query, key)
    own = pca_variance(query, key, points)
    is_same_pca = variance is not None and own is not None and np.isclose(variance[0], own[0], rtol=ROUNDING)
    if _is_own_pca(points) and not is_same_pca:
        cause = "is a PCA of the query alone, so its axes are not the reference's"
    elif variance is not None and own is not None and not is_same_pca:
        cause = "comes from another PCA than the reference's, since their uns['pca'] differ"
    elif landmarks is not None and _is_unrelated(points, landmarks, may_shift=may_shift):
        cause = "fits the reference's cells no better than randomly rotated coordinates, as if from another model"
    else:
        return points
    raise ValueError(
        f"The query's obsm[{key!r}] {cause}. Compute it for both together, or {FIT_ON_GENES}. If it is in "
        "the reference's space, pass `check_input=False`."
    )


def _is_own_pca(points: np.ndarray) -> bool:
    """Components are centred and uncorrelated, to the last digits, only in the very cells that they came from."""
    first = points[:, : min(10, len(points) - 1)].astype(np.float64)
    if first.shape[1] < 2 or not first.std(0).all():
        return False
    is_centred = np.abs(first.mean(0) / first.std(0)).max() < ROUNDING
    return bool(is_centred and np.abs(np.corrcoef(first.T) - np.eye(first.shape[1])).max() < 10 * ROUNDING)


def _is_unrelated(points: np.ndarray, landmarks: np.ndarray, *, may_shift: bool) -> bool:
    """A randomisation test: cells of the same space lie nearer to the landmarks than rotated copies of them do."""
    if len(landmarks) < 2:
        return False
    centre = landmarks.mean(0)
    landmarks = landmarks - centre
    cells = points[spread_rows(len(points), CELLS_FOR_CHECK)]
    origins = [centre, cells.mean(0)] if may_shift else [centre]
    share = max(_share_near(cells - origin, landmarks) for origin in origins)
    # The landmarks' own share shows the power of the test, which is nil in a reference without structure.
    expected = _share_near(landmarks, landmarks, skip_own=True) * _SHARE_OF_POWER
    return share < expected - 2 * np.sqrt(expected * (1 - expected) / len(cells))


def _share_near(cells: np.ndarray, landmarks: np.ndarray, *, skip_own: bool = False) -> float:
    """The share of cells that lie nearer to a landmark than after 95% of random rotations about the origin."""
    from sklearn.metrics import euclidean_distances

    def distances(rotated: np.ndarray) -> np.ndarray:
        pairs = euclidean_distances(rotated, landmarks)
        if skip_own:
            np.fill_diagonal(pairs, np.inf)
        return pairs.min(1)

    directions = np.random.default_rng(0).normal(size=(_N_ROTATIONS, cells.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radii = np.linalg.norm(cells, axis=1, keepdims=True)
    null = [distances(radii * direction) for direction in directions]
    return float(np.mean(distances(cells) < np.percentile(null, _NULL_PERCENTILE, axis=0)))
