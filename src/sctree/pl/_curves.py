"""Lineages as smooth arrows through an embedding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.path import Path
from scipy.ndimage import gaussian_filter1d

from sctree._results.lineage import lineage_curves
from sctree.get._lineage import lineages
from sctree.pl._disk import DiskView
from sctree.pl._text import Label

_STEPS_ACROSS = 120  # along the diagonal of the embedding
_BANDWIDTH = 2  # of each round of smoothing, in steps
_ROUNDS = 16
LINE_COLOR = "0.12"
_WIDTH = 1.5
_HEAD = np.array([1, -0.8 + 0.7j, -0.4, -0.8 - 0.7j, 1])  # an arrowhead that points to the right


@dataclass(frozen=True)
class Curves:
    """Each lineage's curve, and each further route's curve with the name of the lineage that it joins."""

    lineages: dict[str, np.ndarray]
    routes: list[tuple[str, np.ndarray]]

    @property
    def lines(self) -> list[np.ndarray]:
        """The lineages' curves in two dimensions."""
        return [curve[:, :2] for curve in self.lineages.values()]

    @property
    def labels(self) -> list[Label]:
        """The name at the end of each lineage."""
        return [Label(name, curve[-1], beside=True) for name, curve in self.lineages.items()]

    def draw(self, ax: Axes) -> None:
        """Draw arrows from white roots, and dashed routes. The heads' angles need the axes' final limits and size."""
        add_outlined_lines(ax, self.lines, _WIDTH, gid="lineages")
        for _, route in self.routes:
            ax.plot(*route[:, :2].T, color=LINE_COLOR, linewidth=_WIDTH, linestyle=(0, (3, 1.5)), zorder=2.5)
        for line in self.lines:
            drawn = ax.transData.transform(line[-3:])
            if direction := complex(*(drawn[-1] - drawn[0])):
                corners = _HEAD * direction / abs(direction)
                head = Path(np.c_[corners.real, corners.imag], closed=True)
                x, y = line[-1]
                ax.scatter(x, y, s=130, marker=head, fc=LINE_COLOR, ec="white", lw=0.5, zorder=3.5, gid="head")
        x, y = np.unique(np.reshape([line[0] for line in self.lines], (-1, 2)), axis=0).T
        ax.scatter(x, y, s=45, facecolor="white", edgecolor=LINE_COLOR, linewidth=1.3, zorder=4)


def add_outlined_lines(ax: Axes, lines: Sequence[np.ndarray], widths: float | np.ndarray, **style: Any) -> None:
    """Dark lines with a white outline that separates them from the cells."""
    ax.add_collection(LineCollection(lines, color="white", lw=widths + 1.3, capstyle="round", zorder=2), autolim=False)
    ax.add_collection(LineCollection(lines, color=LINE_COLOR, lw=widths, **style), autolim=False)


def smooth_lineages(adata: AnnData, key: str, points: np.ndarray, *, hyperbolic: bool) -> Curves:
    """The lineages' curves through an embedding. A Poincaré map is smoothed in the tangent space at its centre."""
    if hyperbolic:
        view = DiskView.of(points)
        flat = smooth_lineages(adata, key, view.flatten(points), hyperbolic=False)
        curves = {name: view.unflatten(curve) for name, curve in flat.lineages.items()}
        return Curves(curves, [(name, view.unflatten(route)) for name, route in flat.routes])
    paths, routes = lineage_curves(adata, key, points)
    if not paths:
        return Curves({}, [])
    paths = _from_one_root(paths, lineages(adata, key=key)["root_node"])
    finite = points[np.isfinite(points).all(1)]
    step = float(np.linalg.norm(np.ptp(finite, axis=0))) / _STEPS_ACROSS if len(finite) else 0
    routes = [(name, smooth_path(path, step)) for name, path in routes if len(path) > 1]
    return Curves({name: smooth_path(path, step) for name, path in paths.items()}, routes)


def _from_one_root(paths: dict[str, np.ndarray], roots: pd.Series) -> dict[str, np.ndarray]:
    """Lineages that fork at their root share no cells, so the mean of their first points is added to each."""
    joined = dict(paths)
    for _, family in roots[list(paths)].groupby(roots):
        starts = np.unique([paths[name][0] for name in family.index], axis=0)
        if len(starts) > 1:
            joined |= {name: np.vstack([starts.mean(0), paths[name]]) for name in family.index}
    return joined


def smooth_path(path: np.ndarray, step: float) -> np.ndarray:
    """A curve near the polygonal `path`, with points about `step` apart and the same ends.

    The filter is local, so paths that start alike share one curve until near their fork. Each round measures length
    along the last round's curve, which takes out the cusps that a detour would leave.
    """
    for _ in range(_ROUNDS if step else 0):
        length = np.r_[0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()]
        places = np.r_[np.arange(0, length[-1], step), length[-1]]
        even = np.transpose([np.interp(places, length, column) for column in path.T])
        # Mirrored through its ends, the curve keeps them in place.
        mirrored = np.pad(even, [(len(even), len(even)), (0, 0)], "reflect", reflect_type="odd")
        path = gaussian_filter1d(mirrored, min(_BANDWIDTH, len(even) / 5), axis=0)[len(even) : -len(even)]
    return path
