"""Measures text, and places labels so that they do not overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sctree.pl._canvas import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BOX = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "0.4", "linewidth": 0.4, "alpha": 0.92}
_DIRECTIONS = np.exp(2j * np.pi * (0.25 + np.arange(12) / 12))


def text_width(text: str, size: float) -> float:
    """The width in inches of one line of `size` points."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    if not text:
        return 0
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=size), ismath=False)[0] / 72


def one_line(text: object, most: int = 40) -> str:
    """`text` without line breaks, shortened in the middle to `most` characters."""
    line = " ".join(str(text).split())
    return line if len(line) <= most else f"{line[: most // 2]}…{line[-(most // 2 - 1) :]}"


def axes_inches(ax: Axes) -> np.ndarray:
    """The width and height that the axes will have, once their legends are in place."""
    figure: Any = ax.get_figure(root=True)
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
    ax.apply_aspect()
    return np.asarray(ax.bbox.size) / figure.dpi


def place_labels(
    ax: Axes,
    points: np.ndarray,
    labels: Sequence[str],
    *,
    size: float = 8,
    taken: np.ndarray | None = None,
    optional: bool = False,
    beside: Sequence[bool] | None = None,
    **style: Any,
) -> np.ndarray:
    """Put each label on its point or, if that place is taken, at the nearest free one, with a line to the point.

    Call it last, when limits and legends are set. Earlier labels choose first. `optional` labels stay next to their
    points or are left out; those marked in `beside` leave their points in view. Returns the boxes now taken, to be
    passed as `taken` to a further call.
    """
    room = axes_inches(ax) * 72
    ax.get_xlim(), ax.get_ylim()  # brings automatic limits up to date
    anchors = (ax.transData - ax.transAxes).transform(points) * room
    boxes = np.zeros((0, 4)) if taken is None else taken  # centres and half sizes, in points
    if beside is not None:
        uncovered = anchors[np.array(beside, dtype=bool)]
        boxes = np.vstack([boxes, np.c_[uncovered, np.full_like(uncovered, size)]])
    # The candidate shifts: none, then rings of 12 at growing distances.
    rings = (size * np.arange(1, 2 if optional else 14)[:, None] * _DIRECTIONS).ravel()
    shifts = np.vstack([[0, 0], np.c_[rings.real, rings.imag]])
    for point, anchor, label in zip(points, anchors, labels, strict=True):
        half = np.array([36 * text_width(label, size) + 0.3 * size, 0.72 * size])
        places = anchor + shifts
        depth = half + boxes[:, 2:] - np.abs(places[:, None] - boxes[:, :2])  # places × boxes × 2; > 0 if they meet
        outside = (np.abs(places - room / 2) + half - room / 2).clip(0).sum(1)
        overlap = depth.clip(0).prod(2).sum(1) + size * outside
        best = int(overlap.argmin())
        if optional and overlap[best] > 0:
            continue
        boxes = np.vstack([boxes, [*places[best], *half]])
        if (np.abs(shifts[best]) > half).any() and not optional:
            line = {"arrowstyle": "-", "linewidth": 0.5, "color": "0.2", "shrinkA": 0, "shrinkB": 0}
            ax.annotate("", point, shifts[best], textcoords="offset points", arrowprops=line, zorder=4)
        look: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": size, "bbox": _BOX, "zorder": 5} | style
        ax.annotate(literal(label), point, shifts[best], textcoords="offset points", **look).set_in_layout(False)
    return boxes
