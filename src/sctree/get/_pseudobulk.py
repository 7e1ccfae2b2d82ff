"""Summed counts by sample and node."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import check_integer, public
from sctree._input.space import Query
from sctree._results.comparison import StoredComparison, cells_of, count_matrix, node_groups
from sctree._results.design import complete_groups, sample_table
from sctree._results.tree import read_tree
from sctree._settings import warn
from sctree._store import tools
from sctree._train.runtime import start_runtime
from sctree.models.comparison.genes import sum_counts


@public
def pseudobulk(
    adata: AnnData,
    sample_key: str | None = None,
    *,
    nodes: str | int | Sequence[str | int] | None = None,
    min_cells: int = 1,
    key: str = "hdtree",
    layer: str | None = None,
    use_raw: bool | None = None,
) -> AnnData:
    """Sum the counts of each sample's cells in each cluster or node, for PyDESeq2 or decoupler.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.hdtree`, in memory, backed or lazy.
    sample_key
        The column of ``obs`` with the samples. By default, the one given to :func:`~sctree.tl.compare`.
    nodes
        Names or numbers of nodes, which may hold one another. By default, the clusters.
    min_cells
        Sums of fewer cells are left out.
    {cut_key}
    {counts_layer}

    Returns
    -------
    An AnnData with a row for each node and sample, and the sums as dense integers in ``X``. Its ``obs`` has the
    ``node`` (the first, for a merged cluster), its ``name``, ``n_cells``, and every column of ``adata.obs`` that has
    one value in each sample. If such a column has one of those three names, it gets the prefix ``sample_``.

    {examples_after_compare}
    >>> sums = sctree.get.pseudobulk(adata, "mouse")
    >>> bool(sums.X.sum() == adata.X.sum())
    True
    """
    check_integer("min_cells", min_cells)
    stored = read_tree(adata, key)
    if sample_key is None:
        used = {StoredComparison(adata, other).sample_key for other in _store.keys_of(adata, tools.COMPARISON)}
        if len(used) != 1:
            raise ValueError("Pass `sample_key`, the column of adata.obs with the samples.")
        (sample_key,) = used
    samples = complete_groups(adata, sample_key)
    groups = node_groups(stored, nodes)
    with start_runtime() as runtime:
        matrix = count_matrix(Query(adata, layer, use_raw), runtime)
    cells = cells_of(stored, groups)
    sizes = np.array([np.bincount(samples.codes[rows], minlength=len(samples.categories)) for rows in cells])
    kept = sizes >= min_cells
    if not kept.any():
        raise ValueError(f"No sample has {min_cells} cells (`min_cells`) in any of these nodes.")

    group, sample = np.nonzero(kept)
    node = np.array([members[0] for members in groups])[group]
    names = pd.Index(stored.labels(node))
    obs = sample_table(adata, samples.codes).rename(columns=lambda name: _free_name(name, adata)).iloc[sample]
    obs = obs.assign(node=node, name=pd.Categorical(names, names.unique()), n_cells=sizes[kept])
    obs.index = [f"{name}_{label}" for name, label in zip(names, samples.categories[sample], strict=True)]
    return AnnData(sum_counts(matrix.values, cells, samples.codes, kept), obs=obs, var=matrix.var.copy())


def _free_name(name: str, adata: AnnData) -> str:
    new = name
    while new in ("node", "name", "n_cells") or (new != name and new in adata.obs.columns):
        new = f"sample_{new}"
    if new != name:
        warn(f"The sums have a column {name!r} of their own, so adata.obs[{name!r}] is called {new!r} there.")
    return new
