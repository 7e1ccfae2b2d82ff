"""Generated cells beside real ones, and genes along a generated path."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from scipy.special import softmax

from sctree import _store
from sctree._arguments import public
from sctree._columns import at_least_one, obs_column
from sctree._input.blocks import dense, row_blocks, spread_rows
from sctree._input.expression import gene_matrix
from sctree._input.genes import GeneSpace
from sctree._input.space import Query
from sctree._results.decoder import read_decoder, read_like_decoder
from sctree._results.tree import read_tree
from sctree._train.runtime import SERIAL
from sctree.pl._canvas import PlotResult, draw_cells, finish, gene_panels, legend_entries, legend_width, new_panels
from sctree.pl._coloring import Coloring, Limits, read_coloring, read_groups
from sctree.pl._embedding import Embedding, read_embedding

_MAX_REAL_CELLS = 20_000
_N_COMPONENTS = 20
_VALUES_FOR_PCA = 2 * 10**7
_N_NEIGHBORS = 5
_BANDWIDTH = 0.04  # of the running mean, as a share of the path


@public
def generated(
    adata: AnnData,
    cells: AnnData,
    *,
    color: str = "cluster",
    basis: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    size: float | None = None,
    cmap: str | None = None,
    key: str = "hdtree",
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw real cells, and beside them generated cells over the real ones in grey.

    Parameters
    ----------
    adata
        The real cells, with the decoder. At most 20,000 are drawn.
    cells
        The result of :func:`~sctree.tl.generate`.
    color
        ``"cluster"``, a gene, or another column of ``cells.obs``, such as ``"position"``. For such a column, the real
        cells keep their clusters' colours.
    basis
        An embedding of the real cells, such as ``"umap"``. Each generated cell is put among its nearest real cells,
        so even an unrealistic one looks plausible. By default, both are projected on a PCA of the real cells.
    layer, use_raw
        Where the real cells' genes are. By default, where the decoder found them.
    gene_symbols
        The column of ``cells.var`` in which to look for `color`.
    {size}
    {cmap}
    {cut_key}
    ax
        Draw only the generated cells' panel, into these axes.
    {show_and_returns}

    {examples_after_decoder}
    >>> axes = sctree.pl.generated(adata, sctree.tl.generate(adata, 100))
    """
    from sklearn.decomposition import PCA
    from sklearn.neighbors import NearestNeighbors

    _check_generated(cells)
    stored = read_tree(adata, key, follow_obs=False)
    entry = read_decoder(stored)
    fit = _store.fit_id(stored.entry)
    if cells.uns.get("generated", {}).get("fit", fit) != fit:
        raise ValueError(
            f"These cells were generated from another tree than the one in adata.uns[{stored.key!r}], so their "
            "clusters are not its clusters. Call `sctree.tl.generate` again."
        )
    genes = GeneSpace.from_dict(entry["genes"])
    real, columns = read_like_decoder(Query(adata, layer, use_raw), entry, SERIAL)
    rows = spread_rows(adata.n_obs, _MAX_REAL_CELLS)
    if not np.array_equal(np.asarray(cells.var_names, dtype=str), genes.names[genes.used]):
        raise ValueError(f"The generated cells' genes are not those of the decoder in adata.uns[{key!r}].")

    values = real.dense(columns, rows[spread_rows(len(rows), _VALUES_FOR_PCA // len(columns))])
    pca = PCA(min(_N_COMPONENTS, *values.shape), svd_solver="randomized", random_state=0).fit(values)
    real_points = np.concatenate([pca.transform(dense(block)) for _, block in real.blocks(rows, columns)])
    made_points = np.concatenate([pca.transform(block) for block in _normalized(cells, genes.log_base)])
    embedding = Embedding("pca", real_points) if basis is None else read_embedding(adata, basis, stored.key)
    if basis is not None:
        search = NearestNeighbors(n_neighbors=min(_N_NEIGHBORS, len(rows))).fit(real_points)
        neighbors = search.kneighbors(made_points, return_distance=False)
        real_points = embedding.points[rows]
        made_points = np.median(real_points[neighbors], axis=1)  # a mean would put some cells between clusters
    real_points, made_points = (np.pad(points, ((0, 0), (0, 1)))[:, :2] for points in (real_points, made_points))

    left = read_coloring(adata, key)
    right = read_coloring(cells, color, gene_symbols=gene_symbols)
    left = replace(left, values=left.values[rows])
    limits: Limits = (None, None, None)
    if color not in cells.obs.columns:
        gene = gene_matrix(cells, gene_symbols=gene_symbols).positions([color])
        left = Coloring(color, real.dense(columns[gene], rows)[:, 0])
        right = Coloring(color, np.concatenate([block[:, gene[0]] for block in _normalized(cells, genes.log_base)]))
        limits = (min(left.values.min(), right.values.min()), None, max(left.values.max(), right.values.max()))
    left, right = (replace(coloring, cmap=cmap, limits=limits) for coloring in (left, right))
    width = 3.6 + max(0.8, *(legend_width(legend_entries(coloring)) for coloring in (left, right)))
    panels = new_panels(ax, 1 if ax is not None else 2, (width, 3.6))
    size = float(np.clip(20_000 / max(len(rows), cells.n_obs), 0.5, 20)) if size is None else size
    draw_cells(panels[-1], real_points, Coloring("", np.full(len(rows), np.nan)), size)
    views = [("Real", real_points, left), ("Generated", made_points, right)][-len(panels) :]
    for panel, (title, points, coloring) in zip(panels, views, strict=True):
        title = f"{title} cells: {coloring.name}" if coloring.is_numeric else f"{title} cells"
        draw_cells(panel, points, replace(coloring, title=title), size)
        embedding.frame(panel)
    panels[0].set(xlim=panels[-1].get_xlim(), ylim=panels[-1].get_ylim())
    return finish(panels, show=show, return_fig=return_fig)


@public
def generated_path(
    adata: AnnData,
    genes: str | Sequence[str],
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    ncols: int = 3,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> PlotResult:
    """Draw genes along a generated path: each cell in its cluster's colour, and their running mean.

    Parameters
    ----------
    adata
        The result of :func:`~sctree.tl.generate` with `lineage`, or with `start` and `end`.
    genes
        The genes, one panel each.
    {gene_source}
    {ncols}
    {ax}
    {show_and_returns}

    {examples_after_decoder}
    >>> path = sctree.tl.generate(adata, 100, start="B0", end="B3", groupby="branch")
    >>> axes = sctree.pl.generated_path(path, ["gene0", "gene1"])
    """
    _check_generated(adata)
    position = obs_column(adata, "position").to_numpy(dtype=float)
    names = at_least_one(genes, "genes")
    on_path = np.flatnonzero(np.isfinite(position))
    if not len(on_path):
        raise ValueError("These cells lie on no path. Call `sctree.tl.generate` with `lineage`, or `start` and `end`.")
    values = gene_matrix(adata, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols).columns(names)[on_path]
    position = position[on_path]
    clusters = read_groups(adata, "cluster")
    codes = clusters.values[on_path]
    order = pd.unique(codes[np.argsort(position)])  # the legend follows the path
    legend = Coloring("Cluster", np.arange(len(order)), list(clusters.labels[order]), list(clusters.palette[order]))
    grid = np.linspace(position.min(), position.max(), 100)
    width = max(_BANDWIDTH, 2 / len(position))
    means = np.array([softmax(-(((position - point) / width) ** 2) / 2) @ values for point in grid])
    panels = gene_panels(ax, names, "Position on the path", legend, ncols)
    size = np.clip(6000 / len(position), 1, 12)
    for panel, expression, mean in zip(panels, values.T, means.T, strict=True):
        panel.scatter(position, expression, size, list(clusters.palette[codes]), alpha=0.6, lw=0, rasterized=True)
        panel.plot(grid, mean, color="black", linewidth=1.8)
    return finish(panels, show=show, return_fig=return_fig)


def _check_generated(cells: AnnData) -> None:
    if not hasattr(cells, "obs") or not {"generated", "cluster", "position"} <= set(cells.obs.columns):
        raise ValueError("These are not generated cells. Pass the AnnData that `sctree.tl.generate` returns.")


def _normalized(cells: AnnData, log_base: float) -> Iterator[np.ndarray]:
    """Generated cells on the real cells' scale, in dense row blocks."""
    are_counts = "size_factor" in cells.obs.columns and "log1p" not in cells.uns
    for rows, block in row_blocks(cells.X):
        if are_counts:
            yield np.log1p(dense(block) / cells.obs["size_factor"].to_numpy()[rows, None]) / np.log(log_base)
        else:
            yield dense(block)
