"""The figure of a taxonomy: the tree, a dot plot of markers, and further columns beside its rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import check_integer, public
from sctree._columns import as_list
from sctree._input.expression import gene_matrix
from sctree._results.markers import label_genes, read_expression
from sctree._results.quality import read_quality
from sctree._results.tree import read_tree
from sctree.models.tree.markers import MAX_LABEL_GENES
from sctree.models.tree.quality import MEASURES, QualityOptions
from sctree.pl._canvas import LegendEntry, PlotResult, finish, legend_entries
from sctree.pl._coloring import Coloring, Palette, styled
from sctree.pl._table import DIAMETER, Bars, Column, Dots, Table, Texts, dot_values, draw_tables
from sctree.pl._text import one_line
from sctree.pl._tree.columns import Dendrogram, composition, leaf_columns, mean_columns, size_bars
from sctree.pl._tree.view import TreeView, tree_coloring

# Lengths are inches at full size. A large figure shrinks as a whole, until it fits the page beside its legend.
_PORTRAIT = np.array([6.3, 10])
_LANDSCAPE = np.array([9.3, 6.5])
_MIN_SCALE = 0.65
_BAR_LENGTH = 0.6
_NARROW_STEP = (0.012, 0.05)  # the range of distances between genes that are not named below their dots


@public
def taxonomy(
    adata: AnnData,
    *,
    genes: int | str | Sequence[str] = 2,
    color: str | Sequence[str] | None = None,
    node: str | int | None = None,
    max_leaves: int = 128,
    key: str = "hdtree",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    palette: Palette | None = None,
    cmap: str = "Reds",
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw the tree with a row for each cluster, a dot plot of its markers, and columns that describe it.

    Up to about 100 clusters, the figure fits a page. If the markers are too many to name below the dot plot, each
    row names its own, and the dots are narrowed.

    Parameters
    ----------
    adata
        An AnnData with cells, after :func:`~sctree.tl.hdtree` or :func:`~sctree.tl.ingest`.
    genes
        The number of markers for each cluster, up to 10, or a list of genes. The markers are those of
        :func:`~sctree.tl.markers`, or are found here if it was not called. With 0, there is no dot plot.
    color
        Columns of ``obs`` or genes. Categories are shown as each cluster's composition, and numbers as its mean.
        Unless ``obs`` has them, ``"n_counts"``, ``"n_genes"`` and ``"mito_share"`` are the medians of
        :func:`sctree.get.cluster_qc`.
    node
        The name or number of a node, to draw only its subtree.
    max_leaves
        The most rows to draw. A larger tree is folded, as in :func:`tree`.
    {cut_key}
    {gene_source}
    {palette}
    cmap
        The dots' colour map.
    {show_and_returns}

    {examples_after_hdtree}
    >>> ax = sctree.pl.taxonomy(adata, genes=2, color=["branch", "n_genes"], show=False)
    """
    if not isinstance(genes, str) and np.ndim(genes) == 0:
        check_integer("genes", genes, 0, MAX_LABEL_GENES)
    check_integer("max_leaves", max_leaves)
    view = TreeView(read_tree(adata, key), node, max_leaves)
    if not adata.n_obs:
        raise ValueError("adata has no cells. To draw the tree alone, call `sctree.pl.tree`.")
    matrix: dict[str, Any] = {"layer": layer, "use_raw": use_raw, "gene_symbols": gene_symbols}
    colorings = _colorings(adata, view, [key, *as_list(() if color is None else color)], matrix)
    clusters, *colorings = styled(colorings, palette=palette, cmap=cmap)
    tree = Dendrogram(view, composition(view, clusters), {}, is_compact=True)
    first = [tree, *leaf_columns(view), size_bars(view, clusters, _BAR_LENGTH / 2)]
    last = [column for coloring in colorings for column in _columns(view, coloring)]
    table = Table([*first, *last], len(view.names), tree.row)
    page = _LANDSCAPE if table.size[1] <= _LANDSCAPE[1] else _PORTRAIT
    if np.ndim(genes) or genes:
        columns = _dot_columns(adata, view, genes, matrix, cmap, room=page[0] / _MIN_SCALE - table.size[0])
        table.columns = [*first, *columns, *last]
    table.legend = [entry for dots in table.columns if isinstance(dots, Dots) for entry in dots.legend(tree.row)]
    for coloring in colorings:
        if entries := legend_entries(coloring):
            table.legend += [LegendEntry(one_line(coloring.name)), *entries]
    table.scale = float(np.clip((page / table.size).min(), _MIN_SCALE, 1))
    return finish(draw_tables(None, [table]), show=show, return_fig=return_fig)


def _colorings(adata: AnnData, view: TreeView, names: list[str], matrix: dict[str, Any]) -> list[Coloring]:
    measured = {}
    if wanted := [name for name in names if name in MEASURES and name not in adata.obs.columns]:
        rows = pd.Categorical.from_codes(view.row, view.leaves)
        table = read_quality(adata, view.stored, rows, QualityOptions(), None, **matrix).reindex(range(len(view.sizes)))
        measured = {name: Coloring(name, table[name].to_numpy(float), of_nodes=True) for name in wanted}
    return [measured.get(name) or tree_coloring(adata, view, name, **matrix) for name in names]


def _columns(view: TreeView, coloring: Coloring) -> list[Column]:
    """A bar for each row: its composition, or its mean with the number beside it."""
    title = one_line(coloring.name, 24)
    if not coloring.is_numeric:
        discs = composition(view, coloring)
        return [Bars(title, [discs[leaf] for leaf in view.names], _BAR_LENGTH)]
    _, _, bars, numbers = mean_columns(view, coloring)
    grey = [[(start, share, "0.55") for start, share, _ in parts] for parts in bars.bars]
    return [Texts(title, numbers.texts, ha="right"), Bars("", grey, _BAR_LENGTH / 2)]


def _dot_columns(
    adata: AnnData, view: TreeView, genes: Any, matrix: dict[str, Any], cmap: str, room: float
) -> list[Column]:
    """Dots of the given genes, or of that many markers for each row, whose highest values form a diagonal.

    If `room` inches are too few to name the markers below their dots, each row names its own.
    """
    expression = read_expression(gene_matrix(adata, **matrix), None, view.stored)
    is_number = isinstance(genes, int | np.integer)
    markers = label_genes(adata, view.stored, view.leaves, MAX_LABEL_GENES, matrix) if is_number else {}
    names = [gene for own in markers.values() for gene in own] if is_number else as_list(genes)
    found = expression.matrix.find(names) if is_number else expression.matrix.positions(names)
    columns = pd.unique(found[found >= 0])
    if not len(columns):
        return []
    values = dot_values(expression, columns, view.row)
    symbols = expression.matrix.symbols[columns]
    if not is_number:
        order = np.argsort(values[0].argmax(0), kind="stable")
        return [Dots(symbols[order], values[..., order], DIAMETER, cmap)]

    # A marker that is highest in its own row comes first, and no gene is shown twice.
    free = {name: place for name, place in zip(names, pd.Index(columns).get_indexer(found), strict=True) if place >= 0}
    chosen = []
    for level, leaf in zip(values[0], view.names, strict=True):
        own = sorted((name for name in markers.get(leaf, []) if name in free), key=lambda name: -level[free[name]])
        chosen.append([free.pop(name) for name in own[:genes]])
    order = np.concatenate(chosen).astype(int)
    if len(order) * DIAMETER <= room:
        return [Dots(symbols[order], values[..., order], DIAMETER, cmap)]
    texts = Texts("Markers", [", ".join(one_line(name, 12) for name in symbols[own]) for own in chosen], style="italic")
    step = np.clip((room - texts.width) / len(order), *_NARROW_STEP)
    return [texts, Dots(symbols[order], values[..., order], step, cmap)]
