"""Opens the explorer."""

from typing import TYPE_CHECKING

from anndata import AnnData

from sctree._arguments import check_present, public

if TYPE_CHECKING:
    from sctree.pl._explore.widget import Explorer


@public
def explore(
    adata: AnnData,
    *,
    color: str | None = None,
    basis: str | None = None,
    key: str = "hdtree",
    lineage_key: str | None = None,
    compare_key: str | None = None,
    sample_key: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
) -> "Explorer":
    """Browse the Poincaré disk beside the tree, and curate it in a notebook, or save both as a page.

    Drag the disk to open up any part of it, click a node for its markers and tests, colour by any column or gene, and
    draw a lasso to select cells. In a notebook you can also name, merge, split and drop nodes. See :doc:`/explorer`.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.hdtree`. The explorer follows its changes, changes it only when you edit the
        tree, and does not keep it in memory once it is deleted.
    color
        The column of ``obs`` or the gene to start with. By default, the clusters.
    basis
        The key of a Poincaré map, or another embedding. By default the map or, without one, the embedding that
        :func:`lineage` would choose.
    {cut_key}
    lineage_key, compare_key
        The lineages and the comparison to show. By default, those that were computed on this tree, if any.
    sample_key
        The column of ``obs`` by which :func:`~sctree.get.cluster_qc` flags clusters of one sample, in a notebook only.
    {gene_source}

    Returns
    -------
    A Jupyter widget, which shows as the last line of a cell.

    ``.selection``
        The names of the selected cells, for ``adata[explorer.selection]``; a mask if names repeat. To select cells,
        assign anything that ``adata[...]`` takes.
    ``.save(path, *, genes=(), obs=None, markers=False, cell_names=False)``
        Writes one HTML file that works offline, with sctree's results and the colouring on show. Further `genes`,
        columns of `obs`, the markers' expression and the cells' names are included only if you ask for them.

    {examples_after_hdtree}
    >>> explorer = sctree.pl.explore(adata, color="branch")
    >>> explorer.selection = [3, 5]  # as a lasso would
    >>> explorer.selection.tolist()
    ['cell3', 'cell5']
    """
    from sctree.pl._explore.widget import Explorer  # anywidget loads IPython, which takes a while

    if not isinstance(color, str | None):
        raise TypeError(f"`color` must be the name of one column or gene, not {color!r}.")
    if sample_key is not None:
        check_present(sample_key, adata.obs.columns, "adata.obs")
    results = {"key": key, "basis": basis, "lineage_key": lineage_key, "compare_key": compare_key}
    genes = {"layer": layer, "use_raw": use_raw, "gene_symbols": gene_symbols}
    return Explorer(adata, key if color is None else color, sample_key, results, genes)
