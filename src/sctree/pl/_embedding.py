"""An embedding and the frame that it is drawn in: plain axes or, for a Poincaré map, a view of the disk."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.offsetbox import AnnotationBbox, TextArea
from matplotlib.patches import Circle
from matplotlib.transforms import Transform
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from sctree import _store
from sctree._arguments import NotFoundError, hint, require_cells
from sctree._input.blocks import spread_rows
from sctree._results.poincare import read_center, read_map
from sctree._results.tree import read_latent, read_tree
from sctree._stats import rows_by_group
from sctree._store import tools
from sctree.models.poincare import geometry
from sctree.pl._canvas import literal

MARGIN = 1.03
_RING_STEPS = (0.1, 0.2, 0.5, 1, 2, 5)
_LAST_RING = 0.93  # a radius; further out, rings would overlap
_MAX_CELLS = 5000
_COINCIDENT = 1e-3  # cells within this distance are one point, which no scale would open up
_POWER = 6  # of the distances whose mean the centre minimises: far groups count most, but not single outliers
_QUANTILE = 0.995
_QUANTILE_RADIUS = 0.9  # where that quantile of the distances is drawn; the disk shrinks groups fivefold there
_BASES = ("umap", "tsne", "draw_graph_fa", "poincare", "pca")


class DiskView(Transform):
    """Moves `center` to the origin, then multiplies each distance from it by `scale`: r -> tanh(scale artanh r).

    As a transform of matplotlib, it leaves points outside the unit disk, such as the corners of the axes, in place.
    """

    input_dims = 2
    output_dims = 2

    def __init__(self, center: np.ndarray, scale: float, *, is_inverse: bool = False) -> None:
        super().__init__()
        self.center = center
        self.scale = scale
        self.is_inverse = is_inverse

    @classmethod
    def of(cls, points: np.ndarray, *, keep_origin: bool = False) -> Self:
        """The view in which these points fill the disk. With `keep_origin`, only its scale is chosen."""
        points = points[spread_rows(len(points), _MAX_CELLS)]
        center = np.zeros(points.shape[1]) if keep_origin else _balanced_center(points)
        far = np.quantile(geometry.distance(points, center), _QUANTILE)
        return cls(center, 1.0 if far < _COINCIDENT else float(2 * np.arctanh(_QUANTILE_RADIUS) / far))

    def flatten(self, points: np.ndarray) -> np.ndarray:
        """Vectors of the tangent space at the centre, in which points can be averaged."""
        return geometry.log_origin(geometry.recenter(points, self.center))

    def unflatten(self, vectors: np.ndarray) -> np.ndarray:
        """The inverse of `flatten`."""
        return geometry.recenter(geometry.exp_origin(vectors), -self.center)

    def transform_non_affine(self, values: ArrayLike) -> np.ndarray:
        """As :meth:`matplotlib.transforms.Transform.transform_non_affine`."""
        points = np.array(values, dtype=np.float64)
        inside = np.square(points).sum(-1) < 1
        if self.is_inverse:
            points[inside] = self.unflatten(geometry.log_origin(points[inside]) / self.scale)
        else:
            points[inside] = geometry.exp_origin(self.scale * self.flatten(points[inside]))
        return points

    def inverted(self) -> Transform:
        """The inverse transform."""
        return DiskView(self.center, self.scale, is_inverse=not self.is_inverse)


def _balanced_center(points: np.ndarray) -> np.ndarray:
    """A point about equally far from the outermost groups. At the medoid, distant groups would be drawn tiny."""

    def spread(vector: np.ndarray) -> float:
        return float(np.mean(geometry.distance(points, geometry.exp_origin(vector)) ** _POWER) ** (1 / _POWER))

    return geometry.exp_origin(minimize(spread, geometry.log_origin(points).mean(0)).x)


def _draw_disk(ax: Axes, view: DiskView, radius: float) -> None:
    """Make the axes a disk that shows the map in the `view`, out to `radius`.

    The axes keep the map's own coordinates, so whatever users add from ``obsm`` lands on its cells.
    """
    ax.transScale.set(view)  # type: ignore[attr-defined]
    as_drawn = ax.transLimits + ax.transAxes
    style = "--" if radius < 1 else "-"
    edge = Circle((0, 0), radius, fill=False, color="0.45", linewidth=0.7, linestyle=style, transform=as_drawn)
    ax.add_artist(edge).set_zorder(0)
    farthest = 2 * np.arctanh(_LAST_RING) / view.scale
    step = next((step for step in _RING_STEPS if farthest < 5 * step), _RING_STEPS[-1])
    for distance in np.arange(step, farthest, step)[:4]:  # up to four rings, at round distances from the centre
        if (ring := np.tanh(view.scale * distance / 2)) < radius:
            ax.add_artist(Circle((0, 0), ring, fill=False, color="0.9", linewidth=0.5, zorder=0, transform=as_drawn))
            number = TextArea(f"{distance:g}", textprops={"fontsize": 6, "color": "0.6"})
            label = AnnotationBbox(number, (0, -ring), xycoords=as_drawn, box_alignment=(0.5, 0), frameon=False, pad=0)
            ax.add_artist(label).set(zorder=0, gid="ring", in_layout=False)
    limits = (-MARGIN * radius, MARGIN * radius)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    if ax.get_legend() is not None:
        ax.set_anchor("E")  # with slack on the right, the layout would leave too little room for the legend
    ax.set_axis_off()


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
            _draw_disk(ax, self.view, min(self.radius, 1))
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
    require_cells(adata)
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
