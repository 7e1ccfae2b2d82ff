"""Measures text, and places labels so that they do not overlap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from sctree.pl._canvas import literal

_BOX = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "0.4", "linewidth": 0.4, "alpha": 0.92}
_LEADER = {"arrowstyle": "-", "linewidth": 0.5, "color": "0.2", "shrinkA": 0, "shrinkB": 0}
_DIRECTIONS = np.exp(2j * np.pi * (0.25 + np.arange(24) / 24))
_ALONG_LEADER = np.linspace(0.1, 0.9, 12)
_LINE_BOX = 1.5  # points
_HINTING = 1.08  # on a screen, small letters are drawn this much wider than they measure
# Penalties for a label's position, in points of distance from its anchor:
_OVERLAP_COST = 1000  # for each square point that is taken
_HIDING_COST = 300  # for hiding a whole group of cells
_CROSSING_COST = 40  # for each label that its line crosses


def text_width(text: str, size: float) -> float:
    """The width in inches of one line of `size` points."""
    return _HINTING * text_to_path.get_text_width_height_descent(text, FontProperties(size=size), False)[0] / 72


def one_line(text: object, max_length: int = 40) -> str:
    """`text` without line breaks, shortened in the middle to `max_length` characters."""
    line = " ".join(str(text).split())
    return line if len(line) <= max_length else f"{line[: max_length // 2]}…{line[-(max_length // 2 - 1) :]}"


def axes_inches(ax: Axes) -> np.ndarray:
    """The width and height that the axes will have, once their legends are in place."""
    figure: Any = ax.get_figure(root=True)
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
    ax.apply_aspect()
    return np.asarray(ax.bbox.size) / figure.dpi


def resize_panels(ax: Axes, wanted: np.ndarray) -> None:
    """Resize the figure until each of its panels, `ax` among them, has `wanted` inches beside its legend."""
    figure: Any = ax.get_figure(root=True)
    grid: Any = ax.get_gridspec()
    for _ in range(2):  # colour bars and gaps grow with the figure
        figure.set_size_inches(figure.get_size_inches() + (wanted - axes_inches(ax)) * (grid.ncols, grid.nrows))


class Label(NamedTuple):
    """A text for a point in the data."""

    text: str
    point: Any
    beside: bool = False  # whether it leaves all cells in view
    optional: bool = False  # whether it stays at its point, even on lines, or else is left out


class Labels:
    """Places labels one by one, so earlier ones choose first. Make it last, when limits and legends are set.

    A label moves rather than cover another, one of the `lines`, or much of one of the `groups` of `cells`. Lengths are
    typographic points from the axes' lower left corner, and a box is its centre and half its size.
    """

    def __init__(self, ax: Axes, cells: np.ndarray, groups: np.ndarray, lines: Sequence[np.ndarray]) -> None:
        self.ax = ax
        self.room = axes_inches(ax) * 72
        ax.get_xlim(), ax.get_ylim()  # brings automatic limits up to date
        on_lines = np.unique(self._in_points(np.vstack([np.zeros((0, 2)), *lines])).round(), axis=0)
        self.obstacles = np.c_[on_lines, np.full_like(on_lines, _LINE_BOX)]
        self.placed = np.zeros((0, 4))
        # A summed-area table of the cells, in which each group has a total weight of 1.
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        bins = [np.arange(int(side) + 2) for side in self.room]
        shares = np.histogramdd(self._in_points(cells), bins=bins, weights=1 / sizes[group])[0]
        self.summed = np.pad(shares.cumsum(0).cumsum(1), [(1, 0), (1, 0)])

    def add(self, label: Label, size: float, edge: str | None = None, **style: Any) -> None:
        """Put a label on its point or at the nearest free place, with a line to the point. `edge` is a colour."""
        text, point, beside, optional = label
        text = one_line(text)
        anchor = self._in_points(point[None])[0]
        if beside:
            self.obstacles = np.vstack([self.obstacles, [*anchor, size, size]])
        # The candidate shifts: none, then rings at growing distances.
        rings = (size * np.arange(1, 2 if optional else 14)[:, None] * _DIRECTIONS).ravel()
        shifts = np.vstack([[0, 0], np.c_[rings.real, rings.imag]])
        places = anchor + shifts
        half = np.array([36 * text_width(text, size) + 0.2 * size, 0.72 * size])
        boxes = self.placed if optional else np.vstack([self.placed, self.obstacles])
        near = boxes[(np.abs(boxes[:, :2] - anchor) < np.abs(shifts).max(0) + half + boxes[:, 2:]).all(1)]
        depth = half + near[:, 2:] - np.abs(places[:, None] - near[:, :2])  # places × boxes × 2; > 0 if they meet
        outside = (np.abs(places - self.room / 2) + half - self.room / 2).clip(0).sum(1)
        overlap = depth.clip(0).prod(2).sum(1) + size * outside
        hidden = self._hidden(places, half + _LINE_BOX)
        leaders = anchor + _ALONG_LEADER[:, None, None] * shifts  # steps × places × 2
        crossed = (np.abs(leaders[:, :, None] - self.placed[:, :2]) < self.placed[:, 2:]).all(3).any(0).sum(1)
        cost = _OVERLAP_COST * overlap + _HIDING_COST * (hidden + beside * (hidden > 1e-9)) + _CROSSING_COST * crossed
        best = int((cost + np.hypot(*shifts.T)).argmin())
        if optional and overlap[best] > 0:
            return
        self.placed = np.vstack([self.placed, [*places[best], *half]])
        if (np.abs(shifts[best]) > half).any() and not optional:
            end = shifts[best] * (1 - 1 / (np.abs(shifts[best]) / half).max())  # where the line meets the label
            self.ax.annotate("", point[:2], end, textcoords="offset points", arrowprops=_LEADER, zorder=4)
            self.obstacles = np.vstack([self.obstacles, np.c_[leaders[:, best], np.full((len(leaders), 2), _LINE_BOX)]])
        box = _BOX | {"edgecolor": edge, "linewidth": 0.9} if edge else _BOX
        look: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": size, "bbox": box, "zorder": 5} | style
        self.ax.annotate(literal(text), point[:2], shifts[best], textcoords="offset points", in_layout=False, **look)

    def _in_points(self, places: np.ndarray) -> np.ndarray:
        return (self.ax.transData - self.ax.transAxes).transform(places[:, :2]) * self.room

    def _hidden(self, centres: np.ndarray, half: np.ndarray) -> np.ndarray:
        """The weight of the cells within each box."""
        last = np.subtract(self.summed.shape, 1)
        left, bottom = (centres - half).round().astype(int).clip(0, last).T
        right, top = (centres + half).round().astype(int).clip(0, last).T
        return self.summed[right, top] - self.summed[left, top] - self.summed[right, bottom] + self.summed[left, bottom]
