"""Lineages as directed paths over an embedding."""

from collections.abc import Sequence

from anndata import AnnData
from matplotlib.axes import Axes

from sctree._arguments import public
from sctree._columns import as_list
from sctree._results.lineage import StoredLineages
from sctree._store.fields import LineageKeys
from sctree.pl._canvas import PlotResult, finish
from sctree.pl._coloring import Coloring, Palette, read_coloring, styled
from sctree.pl._embedding import read_embedding
from sctree.pl._overlay import Curves, draw_embedding, smooth_lineages
from sctree.pl._text import one_line


@public
def lineage(
    adata: AnnData,
    basis: str | None = None,
    *,
    color: str | Sequence[str] | None = None,
    lineage: str | Sequence[str] | None = None,
    labels: bool = True,
    title: str | Sequence[str] | None = None,
    palette: Palette | None = None,
    size: float | None = None,
    cmap: str | None = None,
    key: str = "lineage",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    ncols: int = 3,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw the lineages as smooth arrows from their roots, over the cells in any embedding.

    Further routes, from another root or around a hole, are dashed.

    Parameters
    ----------
    {with_lineages}
    basis
        The embedding, as in :func:`scanpy.pl.embedding`. By default the first available of UMAP, t-SNE,
        ForceAtlas2, the Poincaré map and PCA, or else a PCA of the tree's latent space.
    color
        Columns of ``obs`` or genes, one panel for each. By default the pseudotime.
    {drawn_lineages}
    labels
        Whether to name each lineage at its end.
    {title}
    {palette}
    {size}
    {cmap}
    {lineage_key}
    {gene_source}
    {ncols}
    {ax}
    {show_and_returns}

    {examples_after_lineage}
    >>> ax = sctree.pl.lineage(adata, color="branch", show=False)
    """
    stored = StoredLineages(adata, key)
    wanted = [stored.names[number] for number in stored.numbers(lineage)]
    embedding = read_embedding(adata, basis, stored.entry["depends_on"])
    names = [LineageKeys(key).pseudotime[1]] if color is None else as_list(color)
    colorings = [read_coloring(adata, n, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols) for n in names]
    colorings = styled(colorings, title=title, palette=palette, cmap=cmap)
    curves = smooth_lineages(adata, key, embedding.points, hyperbolic=embedding.view is not None)
    routes = [(name, route) for name, route in curves.routes if name in wanted]
    curves = Curves({name: curve for name, curve in curves.lineages.items() if name in wanted}, routes)
    panels = draw_embedding(ax, embedding, colorings, [curves], side=4, size=size, ncols=ncols, label_overlays=labels)
    return finish(panels, show=show, return_fig=return_fig)


@public
def fates(
    adata: AnnData,
    basis: str | None = None,
    *,
    lineage: str | Sequence[str] | None = None,
    size: float | None = None,
    cmap: str | None = None,
    key: str = "lineage",
    ncols: int = 3,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw a panel for each fate, with every cell coloured by its probability of that fate, from 0 to 1.

    Parameters
    ----------
    {with_lineages}
    basis
        The embedding, chosen as in :func:`lineage`.
    {drawn_lineages}
    {size}
    cmap
        The colour map. Cells without a connection to a root are grey.
    {lineage_key}
    {ncols}
    {ax}
    {show_and_returns}

    {examples_after_lineage}
    >>> [ax.get_title() for ax in sctree.pl.fates(adata, show=False)]
    ['B1', 'B2']
    """
    stored = StoredLineages(adata, key)
    numbers = stored.numbers(lineage)
    embedding = read_embedding(adata, basis, stored.entry["depends_on"])
    colorings = [Coloring(one_line(stored.names[number]), stored.fates[:, number]) for number in numbers]
    colorings = styled(colorings, cmap=cmap, limits=(0, None, 1))
    ncols = 2 if len(numbers) == 4 and ncols == 3 else ncols
    panels = draw_embedding(ax, embedding, colorings, side=2.8, size=size, ncols=ncols)
    return finish(panels, show=show, return_fig=return_fig)
