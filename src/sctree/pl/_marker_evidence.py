"""The evidence for an annotation from markers: a dot for each marker in each type."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from sctree._arguments import NotFoundError, check_integer, public
from sctree._columns import obs_groups
from sctree._input.expression import gene_matrix
from sctree._results.annotation import StoredAnnotation
from sctree._results.markers import read_expression
from sctree.pl._canvas import PlotResult, finish
from sctree.pl._table import FONT, GAP, Dots, Table, Texts, dot_values, draw_tables
from sctree.pl._text import one_line, text_width

_CELL = 0.17  # inches for one dot
_MAX_COLUMNS = 300
_MAX_ROWS = 200
_BOXES = {1: ("0.25", "-"), -1: ("#2166ac", "--")}  # the colour and line style of each sign


@public
def marker_evidence(
    adata: AnnData,
    *,
    groupby: str | None = None,
    n_genes: int = 5,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    key: str = "annotation",
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw each listed marker's expression in the cells of each label.

    A dot's size is the share of cells that express the gene, and its colour the mean, relative to the gene's highest
    mean. Boxes mark the markers that are listed for a row: grey for a positive marker of the type or of one above it,
    and dashed blue for a negative one. A listed type that got no cells has columns but no row. For scaled values,
    colours start at the gene's lowest mean, and all dots have one size.

    Parameters
    ----------
    adata
        Cells after :func:`~sctree.tl.annotate` with `markers`, or a query that was mapped onto them.
    groupby
        A column of ``obs`` for the rows, such as the clusters, instead of the labels.
    n_genes
        The most positive markers, and the most negative ones, to draw for one type.
    {gene_source}
    {annotation_key}
    {table_ax}
    {show_and_returns}

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200, n_tips=2)
    >>> rising = adata.var[adata.var["effect"] > 0]
    >>> markers = {name: rising.index[rising["branch"] == name][:4] for name in ("B1", "B2")}
    >>> sctree.tl.annotate(adata, markers=markers, n_steps=50)
    >>> ax = sctree.pl.marker_evidence(adata)
    """
    check_integer("n_genes", n_genes)
    stored = StoredAnnotation(adata, key)
    if "markers" not in stored.entry:
        raise NotFoundError(f"adata.uns[{key!r}] holds no markers. Call `sctree.tl.annotate` with `markers` first.")
    markers = pd.DataFrame({name: stored.entry["markers"][name] for name in ("term", "gene", "sign")})
    matrix = gene_matrix(adata, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols).including(markers["gene"])
    markers = markers[matrix.find(markers["gene"]) >= 0].sort_values(["term", "sign"], ascending=[True, False])
    drawn = markers.groupby(["term", "sign"]).head(n_genes).reset_index(drop=True)
    groups = obs_groups(adata, groupby or key).remove_unused_categories()
    if not len(drawn):
        raise ValueError(f"adata.{matrix.source} has none of the markers. Pass `gene_symbols`, `layer` or `use_raw`.")
    if len(drawn) > _MAX_COLUMNS or not 0 < len(groups.categories) <= _MAX_ROWS:
        raise ValueError(
            f"The plot holds up to {_MAX_COLUMNS} markers and 1 to {_MAX_ROWS} groups, not {len(drawn)} and "
            f"{len(groups.categories)}. Lower `n_genes`, or pass a subset or another `groupby`."
        )

    drawn["term"] = np.array(stored.ontology.names)[drawn["term"]]
    is_below = stored.ontology.ancestor_matrix().T.reindex(groups.categories.astype(str), fill_value=False)
    values = dot_values(read_expression(matrix), matrix.find(drawn["gene"]), np.asarray(groups.codes))
    dots = _Evidence(drawn, values, is_below[drawn["term"]].to_numpy())
    names = Texts(one_line(groupby or key), list(map(one_line, groups.categories)))
    sizes = Texts("Cells", [f"{size:,}" for size in groups.value_counts()], ha="right")
    table = Table([names, sizes, dots], len(groups.categories), _CELL, legend=dots.legend(_CELL))
    return finish(draw_tables(ax, [table]), show=show, return_fig=return_fig)


class _Evidence(Dots):
    """Dots under the name of each marker's type, with a box where `is_listed` (rows × markers) is true."""

    def __init__(self, markers: pd.DataFrame, values: np.ndarray, is_listed: np.ndarray) -> None:
        super().__init__(markers["gene"] + np.where(markers["sign"] < 0, "\u2212", ""), values, _CELL)
        self.markers = markers
        self.is_listed = is_listed
        self.above = max(self.above, *(text_width(one_line(term, 30), FONT) + GAP for term in markers["term"]))

    def draw(self, table: Table, left: float) -> None:
        super().draw(table, left)
        for term, own in self.markers.groupby("term"):
            start = left + _CELL * own.index[0]
            table.ax.vlines(start, 0, _CELL * table.n_rows, colors="0.8", linewidths=0.6, zorder=0)
            table.text(start + _CELL * len(own) / 2, -GAP, one_line(term, 30), rotation=90, ha="center", va="bottom")
        for row, column in np.argwhere(self.is_listed):
            corner = (left + _CELL * column, _CELL * row)
            color, style = _BOXES[self.markers["sign"][column]]
            table.ax.add_patch(Rectangle(corner, _CELL, _CELL, fill=False, edgecolor=color, linestyle=style, lw=0.7))
