"""The figure of an annotation: the ontology as an indented list, with a bar for each term."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from sctree._arguments import check_integer, public
from sctree._columns import select_cells
from sctree._results.annotation import StoredAnnotation
from sctree._stats import cross_counts
from sctree.models.annotation.decisions import essential_terms
from sctree.pl._canvas import LegendEntry, PlotResult, finish, legend_entries
from sctree.pl._coloring import MAX_COLORS, read_groups
from sctree.pl._table import FONT, Bars, Column, Table, Texts, draw_tables
from sctree.pl._text import one_line, text_width

_ROW = 0.175  # inches, like the next two
_INDENT = 0.13
_BAR_LENGTH = 2.4
_MAX_TERMS = 500
_MIN_PROBABILITY = 0.005
_PLAIN_COLOR = "#4c78a8"


@public
def ontology(
    adata: AnnData,
    *,
    cell: str | None = None,
    color: str | None = None,
    collapse: bool = True,
    max_terms: int = 80,
    key: str = "annotation",
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw the number of cells assigned to each term of the ontology, or one cell's posterior.

    Each term has a row. The filled bar counts the cells assigned to the term, and the outline adds its subtypes:
    "12 of 340" means that 340 cells are of this type, and that 12 of them got no finer label. A term with several
    parents is listed under one, with a note on the others.

    Parameters
    ----------
    adata
        Cells after :func:`~sctree.tl.annotate` or :func:`~sctree.tl.ingest`. They are counted anew.
    cell
        The name of a cell, to show its probabilities of at least 0.005. Its label is in bold.
    color
        A categorical column of ``obs``, such as the sample or the given label, to divide the bars by.
    collapse
        Whether to leave out terms that have no cells of their own and are no branch point.
    max_terms
        The most terms to show, up to 500. Those with the fewest cells are left out, and the title says how many.
    {annotation_key}
    {table_ax}
    {show_and_returns}

    {examples_after_annotate}
    >>> ax = sctree.pl.ontology(adata, color="branch")
    >>> ax = sctree.pl.ontology(adata, cell=adata.obs["annotation_confidence"].idxmin())
    """
    check_integer("max_terms", max_terms, 2, _MAX_TERMS)
    if cell is not None and color is not None:
        raise ValueError("`color` divides many cells, so it cannot be combined with `cell`.")
    stored = StoredAnnotation(adata, key)
    terms = stored.ontology
    answers = stored.answers() if adata.n_obs else np.zeros(0, np.int64)
    table = Table([], 0, _ROW, key, caption=["Filled bars: the term itself. Outlines: the term with its subtypes."])
    answer = None
    if cell is not None:
        if not isinstance(cell, str):
            raise TypeError(f"`cell` must be one name from adata.obs_names, not {cell!r}.")
        (row,) = select_cells(adata, cell, None)
        answer = int(answers[row])
        parts = stored.posterior()[row, :, None]
        colors = np.full(parts.shape, _PLAIN_COLOR)
        table.title = f"{one_line(cell)} (novelty {stored.novelty()[row]:.2f})"
    elif color is None:
        own = read_groups(adata, key).color_of if adata.n_obs else {}
        parts = np.bincount(answers, minlength=len(terms))[:, None]
        colors = np.array([[own.get(name, _PLAIN_COLOR)] for name in terms])
    else:
        coloring = read_groups(adata, color)
        if len(coloring.categories) > MAX_COLORS:
            raise ValueError(f"`color` can have at most {MAX_COLORS} categories, not {len(coloring.categories)}.")
        shape = (len(terms), len(coloring.labels))
        parts = cross_counts(answers, coloring.values % shape[1], shape)  # missing values come last
        colors = np.broadcast_to(coloring.palette, shape)
        table.legend = [LegendEntry(color), *legend_entries(coloring)]

    ancestors = terms.ancestor_matrix().to_numpy()
    totals = ancestors @ parts.sum(1)
    wanted = (parts.sum(1) >= _MIN_PROBABILITY) | (np.arange(len(terms)) == answer)
    wanted |= (ancestors.sum(1) == 1) & (cell is None)  # types without any cells are listed too
    shown = essential_terms(ancestors, wanted) if collapse else ancestors[:, wanted].any(1)
    by_size = np.flatnonzero(shown)[np.argsort(-totals[shown], kind="stable")]
    shown[by_size[max_terms:]] = False
    if len(by_size) > max_terms:
        table.title += f" ({len(by_size) - max_terms} small terms left out)"
    names = _Outline(terms.names, ancestors, shown, answer)
    rows = [path[-1] for path in names.paths]
    table.n_rows = len(rows)
    table.columns = [names, *_amounts(parts[rows], colors[rows], totals[rows], is_probability=cell is not None)]
    return finish(draw_tables(ax, [table]), show=show, return_fig=return_fig)


def _amounts(parts: np.ndarray, colors: np.ndarray, totals: np.ndarray, *, is_probability: bool) -> list[Column]:
    """Each term's own amount (terms × colours) and its total with its subtypes, as text and as a bar."""
    own = parts.sum(1)
    digits = ".2f" if is_probability else ","
    numbers = [
        f"{part:{digits}} of {total:{digits}}" if total > part + 1e-3 else f"{part:{digits}}"
        for part, total in zip(own, totals, strict=True)
    ]
    lengths = np.r_[own[0], totals[1:]]  # the root's total would compress all other bars
    longest = max(lengths.max(), 1)
    bars = [
        [part for part in zip(shares.cumsum() - shares, shares, palette, strict=True) if part[1]]
        for shares, palette in zip(parts / longest, colors, strict=True)
    ]
    title = "Probability" if is_probability else "Cells"
    return [Texts(title, numbers, ha="right"), Bars("", bars, _BAR_LENGTH, lengths / longest)]


class _Outline(Column):
    """The terms' names, each indented below its parent and with a note on any others. The `answer` is in bold."""

    def __init__(self, names: list[str], ancestors: np.ndarray, shown: np.ndarray, answer: int | None) -> None:
        self.names = [one_line(name, 60) for name in names]
        self.answer = answer
        self.notes = {}
        paths: dict[int, list[int]] = {}
        for term in np.flatnonzero(shown).tolist():  # parents come first
            above = np.flatnonzero(ancestors[:term, term] & shown[:term])
            nearest = above[ancestors[np.ix_(above, above)].sum(1) == 1]
            parents = sorted(nearest, key=lambda parent: -len(paths[parent]))
            paths[term] = [*paths[parents[0]], term] if parents else [term]
            more = f" and {len(parents) - 2} more" if len(parents) > 2 else ""
            self.notes[term] = f"also under {one_line(names[parents[1]], 30)}{more}" if len(parents) > 1 else ""
        self.paths = sorted(paths.values())
        ends = [_INDENT * len(paths[row]) + text_width(f"{self.names[row]} {self.notes[row]}", FONT) for row in paths]
        self.width = max(ends) * (1 if answer is None else 1.08)  # bold letters are wider

    def draw(self, table: Table, left: float) -> None:
        y = {path[-1]: middle for path, middle in zip(self.paths, table.y, strict=True)}
        for *above, term in self.paths:
            x = left + _INDENT * len(above)
            table.text(x, y[term], self.names[term], fontweight="bold" if term == self.answer else "normal")
            table.text(left + self.width, y[term], self.notes[term], ha="right", color="0.4")
            if above:
                elbow = (x - _INDENT * np.array([0.75, 0.75, 0.2]), [y[above[-1]] + 0.45 * _ROW, y[term], y[term]])
                table.ax.plot(*elbow, color="0.55", linewidth=0.6)
        for middle in table.y[::2]:  # stripes connect each name to its bar
            table.ax.axhspan(middle - _ROW / 2, middle + _ROW / 2, color="0.96", linewidth=0, zorder=0)
