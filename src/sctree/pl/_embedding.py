"""Reads an embedding, which may be a Poincaré map, and styles its axes."""

from dataclasses import dataclass

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from sctree import _store
from sctree._arguments import NotFoundError, hint
from sctree._results.poincare import read_center, read_map
from sctree._results.tree import read_latent, read_tree
from sctree._stats import rows_by_group
from sctree._store import tools
from sctree.models.poincare import geometry
from sctree.pl._canvas import literal
from sctree.pl._disk import DiskView, draw_disk

_BASES = ("umap", "tsne", "draw_graph_fa", "poincare", "pca")


@dataclass(frozen=True)
class Embedding:
    """Each cell's coordinates, of which the first two are drawn. Only a Poincaré map has more, and a `view`."""

    basis: str
    points: np.ndarray
    view: DiskView | None = None
    radius: float = np.inf  # out to which it is drawn

    def centers(self, groups: np.ndarray) -> dict[int, np.ndarray]:
        """The central cell of each group, largest group first. Negative numbers mark cells without one."""
        is_placed = (groups >= 0) & np.isfinite(self.points).all(1)
        members = rows_by_group(groups[is_placed])
        points = self.points[is_placed]
        center = _nearest_to_median if self.view is None else geometry.medoid
        return {group: center(points[members[group]]) for group in sorted(members, key=lambda own: -len(members[own]))}

    def line(self, start: np.ndarray, end: np.ndarray, n_points: int) -> np.ndarray:
        """Evenly spaced points on the shortest path."""
        return np.linspace(start, end, n_points) if self.view is None else geometry.geodesic(start, end, n_points)

    def frame(self, ax: Axes) -> None:
        """Draw the disk, or else remove ticks and grid and name the axes as scanpy does."""
        if self.view is not None:
            draw_disk(ax, self.view, min(self.radius, 1))
            return
        name = literal(self.basis.removeprefix("X_").upper().replace("PCA", "PC"))
        ax.set(xticks=[], yticks=[], xlabel=f"{name}1", ylabel=f"{name}2")
        ax.grid(False)


def _nearest_to_median(points: np.ndarray) -> np.ndarray:
    """The median itself may lie in empty space."""
    return points[np.square(points - np.median(points, axis=0)).sum(1).argmin()]


def read_disk(adata: AnnData, key: str) -> Embedding:
    """A Poincaré map, in the view that its cells fill. A centre that the user has chosen stays in the middle."""
    points = read_map(adata, key)
    if points.shape[1] < 2:
        raise ValueError(f"The map {key!r} has one dimension, and a disk needs two. Fit it with `n_components=2`.")
    return Embedding(key, points, DiskView.of(points[:, :2], keep_origin=bool(read_center(adata, key).any())))


def read_embedding(adata: AnnData, basis: str | None, tree_key: str) -> Embedding:
    """The embedding `basis`, by default the first of the usual ones, or else a PCA of the tree's latent space."""
    if not adata.n_obs:
        raise ValueError("adata has no cells to draw.")
    basis = basis or next((name for name in _BASES if f"X_{name}" in adata.obsm), None)
    if basis is None:
        latent = read_latent(adata, read_tree(adata, tree_key, follow_obs=False))
        latent = np.pad(latent - latent.mean(0), [(0, 0), (0, 1)])  # a second axis even for one dimension
        return Embedding(f"{tree_key} pca", latent @ np.linalg.eigh(latent.T @ latent)[1][:, :-3:-1])
    key = basis.removeprefix("X_")
    if key in _store.keys_of(adata, tools.POINCARE) or (key == "poincare" and "X_poincare" not in adata.obsm):
        return read_disk(adata, key)  # which names the call to make first
    name = basis if basis in adata.obsm else f"X_{basis}"
    if name not in adata.obsm:
        raise NotFoundError(
            f"adata.obsm has neither {basis!r} nor {name!r}; compute that embedding first. {hint(name, adata.obsm)}"
        )
    points = np.asarray(adata.obsm[name], dtype=float)
    if points.ndim != 2 or points.shape[1] < 2:
        raise ValueError(f"adata.obsm[{name!r}] needs at least two columns to be drawn.")
    if not np.isfinite(points[:, :2]).all(1).any():
        raise ValueError(f"No cell has a finite position in the embedding {basis!r}.")
    return Embedding(basis, points[:, :2])
