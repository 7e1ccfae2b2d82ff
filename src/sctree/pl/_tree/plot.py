"""The figure of the tree."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from sctree._arguments import NotFoundError, check_integer, public
from sctree._columns import as_list
from sctree._results.comparison import StoredComparison, comparison_behind
from sctree._results.markers import label_genes
from sctree._results.tree import read_tree
from sctree.models.tree.markers import MAX_LABEL_GENES
from sctree.models.tree.stored import StoredTree
from sctree.pl._canvas import PlotResult, finish
from sctree.pl._coloring import Palette, styled
from sctree.pl._embedding import read_embedding
from sctree.pl._overlay import TreeOverlay, draw_embedding
from sctree.pl._table import draw_tables
from sctree.pl._text import one_line
from sctree.pl._tree.columns import tree_table
from sctree.pl._tree.view import TreeView, node_coloring, on_cells, tree_coloring


@public
def tree(
    adata: AnnData,
    *,
    color: str | Sequence[str] | None = None,
    values: Mapping[Any, Any] | pd.Series | None = None,
    basis: str | None = None,
    markers: int = 0,
    support: bool | None = None,
    node_numbers: bool = False,
    node: str | int | None = None,
    max_leaves: int = 64,
    key: str = "hdtree",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    title: str | Sequence[str] | None = None,
    palette: Palette | None = None,
    cmap: str | None = None,
    vmin: float | None = None,
    vcenter: float | None = None,
    vmax: float | None = None,
    size: float | None = None,
    ncols: int = 2,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw the tree of cell states, as a dendrogram or over an embedding.

    In the dendrogram, each node is a disc whose area is its number of cells, and a table describes the clusters.
    Inner nodes are labelled if they have names. The tree groups similar cells: its root is not a stem
    cell, and the lengths of its branches mean nothing.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.hdtree`. Cells are counted anew, and nodes without any are left out.
    color
        A column of ``obs`` or a gene, or several for one panel each. Categories are shown as each node's composition,
        in scanpy's colours, and numbers as its mean. By default, the clusters. After :func:`~sctree.tl.compare`,
        ``"compare_log2fc"`` and ``"compare"`` also put a ring around each reported node, even within a cluster.
    values
        Your own numbers or categories for nodes, by each node's number or name, such as a column of
        :func:`sctree.get.nodes`. They get the last panel, and nodes without one are grey.
    basis
        An embedding, such as ``"umap"``, to draw the tree over. `color` then colours the cells.
    markers
        How many genes from :func:`~sctree.tl.markers` to print on each branch of the dendrogram, up to 10. They
        tell the branch from its nearest relatives and from the rest.
    support
        Whether to print each fork's support and dash the weak ones. By default, after :func:`~sctree.tl.support`.
    node_numbers
        Whether to print the forks' numbers, which the getters accept as `node`.
    node
        The name or number of a node, to draw only its subtree and its cells. A cluster is drawn down to the leaves
        that the tree has within it.
    max_leaves
        The most rows to draw. A larger tree is folded: only its first splits are made, and a row then represents all
        the clusters below one node.
    {cut_key}
    {gene_source}
    {title}
    {palette}
    {cmap}
    vmin, vcenter, vmax
        The numbers at the lower end, the middle and the upper end of the colour map.
    size
        The area of a cell's dot, with `basis`.
    {ncols}
    {table_ax}
    {show_and_returns}

    {examples_after_hdtree}
    >>> sctree.tl.markers(adata)
    >>> ax = sctree.pl.tree(adata, color="branch", markers=2, show=False)
    >>> axes = sctree.pl.tree(adata, color=["branch", "gene3"], basis="hdtree", show=False)
    >>> ax = sctree.pl.tree(adata, values={1: -0.5, 2: 2.0}, vcenter=0, title="My score", show=False)
    >>> ax = sctree.pl.tree(adata, node=1, max_leaves=10, show=False)
    """
    check_integer("markers", markers, 0, MAX_LABEL_GENES)
    check_integer("max_leaves", max_leaves)
    stored = read_tree(adata, key)
    if support and stored.support is None:
        raise NotFoundError("`support=True` needs the support of each split. Call `sctree.tl.support` first.")
    if markers and basis is not None:
        raise ValueError("An embedding has no room for `markers`. Leave out `basis` to print them on the dendrogram.")
    names = ([key] if values is None else []) if color is None else as_list(color)
    if not adata.n_obs and (basis is not None or set(names) - {key}):
        raise ValueError("adata has no cells, so the tree can be drawn only without `color` and `basis`.")
    marked = _reported(adata, stored, names)
    with_support = support in (None, True)
    view = TreeView(stored, node, max_leaves, with_support=with_support, with_numbers=node_numbers, marked=marked)
    gene_options = {"layer": layer, "use_raw": use_raw, "gene_symbols": gene_symbols}
    colorings = [tree_coloring(adata, view, name, **gene_options) for name in names]
    if values is not None:
        colorings.append(node_coloring(view, values))
    colorings = styled(colorings, title=title, palette=palette, cmap=cmap, limits=(vmin, vcenter, vmax))

    if basis is None:
        genes = label_genes(adata, stored, np.array(list(view.children)), markers) if markers else {}
        genes.pop(view.root, None)  # no branch leads to it
        genes = {node: [one_line(gene, 20) for gene in own] for node, own in genes.items()}
        axes = draw_tables(ax, [tree_table(view, coloring, genes) for coloring in colorings], ncols)
        return finish(axes, show=show, return_fig=return_fig)

    embedding = read_embedding(adata, basis, stored.key)
    overlay = TreeOverlay(view, embedding)
    if not overlay.at:
        raise ValueError(f"No cell has a finite position in the embedding {basis!r}.")
    embedding = replace(embedding, points=embedding.points[view.row >= 0])
    colorings = [on_cells(view, coloring) for coloring in colorings]
    side = float(np.clip(3.6 + 0.06 * len(view.names), 4.2, 12))  # inches, with room for all labels
    axes = draw_embedding(ax, embedding, colorings, [overlay], side=side, size=size, ncols=ncols)
    return finish(axes, show=show, return_fig=return_fig)


def _reported(adata: AnnData, stored: StoredTree, columns: list[str]) -> list[int]:
    """The nodes reported by the comparisons on this tree that wrote any of these columns."""
    nodes = set()
    for key in filter(None, (comparison_behind(adata, column) for column in columns)):
        comparison = StoredComparison(adata, key)
        if comparison.tree.key == stored.key:
            table = comparison.table("abundance")
            nodes |= set(table["node"][table["reported"]].tolist())
    return sorted(nodes)
