"""A dot plot of genes, as a column of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import EllipseCollection
from matplotlib.colors import PowerNorm

from sctree._input.expression import Expression
from sctree._results.markers import marker_input
from sctree.models.tree.markers import add_moments, moments
from sctree.pl._canvas import LegendEntry
from sctree.pl._table import FONT, GAP, Column, Table
from sctree.pl._text import one_line, text_width

DIAMETER = 0.135  # inches, of the largest dot; a gene's name needs as much
_MIN_CELLS = 5  # of a group that sets a gene's scale; a single outlier would make all others pale


def dot_values(expression: Expression, columns: np.ndarray, group: np.ndarray) -> np.ndarray:
    """2 × groups × genes: the mean relative to the highest, and the share of cells above zero (NaN if scaled)."""
    sizes = np.bincount(group[group >= 0])
    sums = np.zeros((3, len(sizes), len(columns)))
    for rows, block in marker_input(expression, columns).blocks():
        add_moments(sums, group[rows], block)
    mean, _, share = moments(sums, sizes[:, None])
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
