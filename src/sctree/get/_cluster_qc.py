"""The quality of each cluster."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from anndata import AnnData

from sctree._arguments import DataError, configure, public
from sctree._columns import obs_groups
from sctree._input.expression import Scale
from sctree._results.quality import read_quality
from sctree._results.tree import read_tree
from sctree.models.tree.quality import QualityOptions, with_samples


@public
def cluster_qc(
    adata: AnnData,
    *,
    sample_key: str | None = None,
    key: str = "hdtree",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    input_scale: Scale | None = None,
    options: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Describe each cluster's quality, and flag those that look like doublets, damaged cells or one sample's.

    A flag is a reason to look at a cluster, and removes nothing; see :doc:`/curation`. The genes are read once.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.hdtree` or :func:`~sctree.tl.ingest`. Scaled values give no measures of
        single cells, and no flags for doublets or damage.
    sample_key
        The column of ``obs`` with each cell's sample or donor.
    {cut_key}
    layer, use_raw
        The matrix to read. By default ``.raw`` if it has more genes, else ``layers["counts"]`` or the fit's matrix.
    {gene_symbols}
    {input_scale}
    options
        Changes to the thresholds, by name; see :doc:`/curation`.

    Returns
    -------
    One row for each cluster that has cells, in tree order and indexed by name:

    ``n_cells``
        Its size.
    ``n_counts``, ``n_genes``, ``mito_share``
        The medians of its cells' total counts, genes detected, and share of counts in genes called ``MT-…``. For log
        values, the counts are those of ``obs["total_counts"]``, ``obs["n_counts"]`` or ``obs["nCount_RNA"]``.
    ``nearest``, ``n_separating_genes``
        The cluster with the most similar mean expression, and the number of genes that differ at least twofold.
    ``top_sample``, ``top_sample_share``
        With `sample_key`: the sample that has most of its cells, and their share.
    ``flag``
        Empty, or any of ``"doublets of A and B"``, ``"low quality (…)"`` and ``"one sample (…)"``.

    {examples_after_hdtree}
    >>> sctree.get.cluster_qc(adata)["flag"].tolist()
    ['', '', '']
    """
    thresholds = configure({"default": QualityOptions()}, "default", options)
    stored = read_tree(adata, key)
    samples = None if sample_key is None else obs_groups(adata, sample_key).remove_unused_categories()
    if samples is not None and not len(samples.categories):
        raise DataError(f"No cell has a value in adata.obs[{sample_key!r}].")
    clusters = pd.Categorical.from_codes(stored.cluster, stored.cut.nodes).map(stored.cut.named, na_action="ignore")
    clusters = pd.Categorical(clusters, stored.cut.categories).remove_unused_categories()
    named = {"layer": layer, "use_raw": use_raw, "gene_symbols": gene_symbols}
    table = read_quality(adata, stored, clusters, thresholds, input_scale, **named).rename_axis("cluster")
    if samples is not None:
        table = with_samples(table, clusters, samples, thresholds)
    return table[[*table.columns.drop("flag"), "flag"]]
