"""Draws columns of text, bars and dots side by side, in one axes whose units are inches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection
from matplotlib.colors import PowerNorm

from sctree._input.expression import Expression
from sctree._results.markers import marker_input
from sctree._settings import warn
from sctree.models.tree.markers import group_moments
from sctree.pl._canvas import LegendEntry, add_colorbar, add_legend, legend_width, literal, new_panels
from sctree.pl._text import axes_inches, one_line, resize_panels, text_width

Parts = list[tuple[float, float, Any]]  # of a bar or a disc: the start, share and colour of each
FONT = 8  # points
SMALL_FONT = 6.5
GAP = 0.05
_COLUMN_GAP = 0.1
_HEADER = 0.2
_CAPTION_LINE = 0.13
_MIN_SCALE = 0.55
DIAMETER = 0.135  # inches, of the largest dot; a gene's name needs as much
_MIN_CELLS = 5  # of a group that sets a gene's scale; a single outlier would make all others pale


class Column(Protocol):
    """A column, with the room that it needs above the first row and below the last."""

    width: float
    title: str = ""
    above: float = _HEADER
    below: float = 0

    def draw(self, table: "Table", left: float) -> None:
        """Draw the column into the table's axes, from this x on."""


class Texts(Column):
    """A line of text in each row."""

    def __init__(self, title: str, texts: Sequence[str], **style: Any) -> None:
        self.title = title
        self.texts = texts
        self.style = style
        self.width = max(text_width(text, FONT) for text in (title, *texts))

    def draw(self, table: "Table", left: float) -> None:
        x = left + self.width if self.style.get("ha") == "right" else left
        table.text(x, -_HEADER / 2, self.title, color="0.35", ha=self.style.get("ha", "left"))
        for y, text in zip(table.y, self.texts, strict=True):
            table.text(x, y, text, **self.style)


class Bars(Column):
    """A bar of coloured parts in each row. Their shares, and the lengths of any `outlines`, are those of `length`."""

    def __init__(self, title: str, bars: Sequence[Parts], length: float = 1, outlines: Sequence[float] = ()) -> None:
        self.title = title
        self.bars = bars
        self.length = length
        self.outlines = outlines
        self.width = max(length, text_width(title, FONT))

    def draw(self, table: "Table", left: float) -> None:
        table.text(left, -_HEADER / 2, self.title, color="0.35")
        height = min(0.72 * table.row, 0.18)
        for y, outline in zip(table.y, self.outlines, strict=False):
            table.ax.barh(y, outline * self.length, height, left, color="white", ec="0.4", lw=0.5, zorder=0.5)
        for y, parts in zip(table.y, self.bars, strict=True):
            if parts:
                starts, shares, colors = zip(*parts, strict=True)
                spans = np.c_[starts, shares] * self.length + (left, 0)
                table.ax.broken_barh(spans, (y - height / 2, height), facecolors=colors, lw=0, gid="bars")


@dataclass
class Table:
    """One panel. x runs from the left edge of the first column, and y down from the top of the first row."""

    columns: list[Column]
    n_rows: int
    row: float  # the height of one
    title: str = ""
    legend: list[LegendEntry] = field(default_factory=list)
    colorbar: ScalarMappable | None = None
    caption: Sequence[str] = ()
    scale: float = 1  # of all lengths and fonts
    ax: Axes = field(init=False)

    @property
    def y(self) -> np.ndarray:
        """The middle of each row."""
        return self.row * (np.arange(self.n_rows) + 0.5)

    @property
    def size(self) -> np.ndarray:
        """The width and height at a scale of 1."""
        width = sum(column.width + _COLUMN_GAP for column in self.columns)
        above = max(column.above for column in self.columns)
        below = max(column.below for column in self.columns) + (_CAPTION_LINE * len(self.caption) + 2 * GAP)
        lines = [text_width(line, SMALL_FONT) + 2 * GAP for line in self.caption]
        return np.array([max([width, *lines]), above + self.row * self.n_rows + below])

    def draw(self) -> None:
        """Fill the axes, and shrink text and marks if they are smaller than the table."""
        size = self.size
        room = axes_inches(self.ax)
        self.scale = min(self.scale, *(room / size))
        if self.scale < _MIN_SCALE:
            warn(
                f"The plot needs {size[0]:.1f} × {size[1]:.1f} inches, but `ax` has {room[0]:.1f} × {room[1]:.1f}, "
                "so its text is very small. Pass larger axes, or none."
            )
        top = -max(column.above for column in self.columns)
        self.ax.set(xlim=(0, size[0]), ylim=(top + size[1], top))
        left = 0.0
        for column in self.columns:
            column.draw(self, left)
            left += column.width + _COLUMN_GAP
        for number, line in enumerate(reversed(self.caption)):
            self.text(GAP, top + size[1] - _CAPTION_LINE * (number + 0.5), line, SMALL_FONT, color="0.35")

    def text(self, x: float, y: float, text: str, size: float = FONT, **style: Any) -> None:
        """Write text that shrinks with the table."""
        if text:
            usual: dict[str, Any] = {"va": "center_baseline", "fontsize": max(size * self.scale, 1), "in_layout": False}
            self.ax.text(x, y, literal(text), **usual | style)


def draw_tables(ax: Axes | None, tables: Sequence[Table], ncols: int = 1) -> list[Axes]:
    """Draw one table into `ax`, or each into a panel of a new figure that fits them and their legends."""
    size = np.max([table.scale * table.size for table in tables], axis=0)
    beside = max(legend_width(table.legend) for table in tables)
    panels = new_panels(ax, len(tables), (size[0] + beside + 1, size[1] + 4), ncols)
    for panel, table in zip(panels, tables, strict=True):
        table.ax = panel
        panel.set_axis_off()
        panel.set_title(literal(table.title))
        size[1] = max(size[1], add_legend(panel, table.legend, height=size[1], scale=table.scale))
        if table.colorbar is not None:
            add_colorbar(panel, table.colorbar, table.columns[-1].title)
    if ax is None:
        resize_panels(panels[0], size)
    for table in tables:
        table.draw()
    return panels


def dot_values(expression: Expression, columns: np.ndarray, group: np.ndarray) -> np.ndarray:
    """2 × groups × genes: the mean relative to the highest, and the share of cells above zero (NaN if scaled)."""
    sizes, mean, _, share = group_moments(marker_input(expression, columns).blocks(), group, len(columns))
    if expression.scale == "scaled":
        mean -= mean.min(0)
        share[:] = np.nan
    return np.array([mean / mean[sizes >= min(_MIN_CELLS, sizes.max())].max(0).clip(1e-9), share])


class Dots(Column):
    """The `dot_values` of some genes, which are `step` inches apart. Genes are named below them if there is room."""

    def __init__(self, genes: Sequence[str], values: np.ndarray, step: float, cmap: str = "Reds") -> None:
        self.names = [one_line(gene, 24) if step >= DIAMETER else "" for gene in genes]
        self.level, self.share = values
        self.step = step
        self.cmap = colormaps[cmap]
        self.width = len(genes) * step
        self.below = max(text_width(name, FONT) for name in self.names)

    def legend(self, row: float) -> list[LegendEntry]:
        """What colours and sizes mean, for rows of this height."""
        levels = [LegendEntry(f"{level:g}", self.cmap(level**2)) for level in (0.25, 0.5, 0.75, 1.0)]
        shares = [LegendEntry(f"{share:.0%}", "0.5", 72 * min(row, DIAMETER) * share**0.5) for share in (0.1, 0.5, 1)]
        sizes = [] if np.isnan(self.share).all() else [LegendEntry("Cells expressing"), *shares]
        return [LegendEntry("Mean / highest"), *levels, *sizes]

    def draw(self, table: Table, left: float) -> None:
        x = left + self.step * (np.arange(len(self.names)) + 0.5)
        table.ax.hlines(table.y, left, left + self.width, colors="0.92", linewidths=0.3, zorder=0)
        share = np.nan_to_num(self.share, nan=1)
        row, gene = np.nonzero(share)
        heights = table.scale * min(table.row, DIAMETER) * np.sqrt(share[row, gene])
        widths = heights * min(1.3 * self.step / DIAMETER, 1)
        places: dict[str, Any] = {"offsets": np.c_[x[gene], table.y[row]], "offset_transform": table.ax.transData}
        dots = EllipseCollection(widths, heights, 0, units="inches", **places)
        dots.set(array=self.level[row, gene], cmap=self.cmap, norm=PowerNorm(2, 0, 1), linewidth=0, gid="dots")
        table.ax.add_collection(dots, autolim=False)
        for at, name in zip(x, self.names, strict=True):
            table.text(at, table.row * table.n_rows + GAP, name, rotation=90, ha="center", va="top", style="italic")
