"""What differs in expression between conditions, within nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import DataError, check_integer, listing, public
from sctree._input.space import Query
from sctree._results.comparison import StoredComparison, cells_of, count_matrix, group_name
from sctree._settings import logger, warn
from sctree._store import tools
from sctree._train.runtime import start_runtime
from sctree.models.comparison.genes import compare_groups, sum_counts, unmeasured_genes
from sctree.models.comparison.options import GeneOptions


@public
def compare_genes(
    adata: AnnData,
    *,
    nodes: str | int | Sequence[str | int] | None = None,
    min_cells: int = 10,
    key: str = "compare",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    n_jobs: int = 1,
    copy: bool = False,
) -> AnnData | None:
    """Test each gene, within each cluster or node, between the conditions of :func:`compare`.

    The counts of each sample's cells in a node are summed, and PyDESeq2 tests the sums with the same reference and
    covariates. A change must also exceed what drawing that many cells gives by chance. ``padj`` controls the false
    discovery rate (Benjamini and Hochberg) over the genes of one node and condition.

    Parameters
    ----------
    adata
        An AnnData after :func:`compare`, in memory, backed or lazy.
    nodes
        Names or numbers of nodes. By default, the clusters. The states of a shifted type are tested as one.
    min_cells
        A sample with fewer cells in a node is left out there. A node needs two samples in each condition.
    {comparison_key}
    {counts_layer}
    {gene_symbols}
    n_jobs
        The number of processes that share a node's genes.
    {copy}

    Returns
    -------
    Writes ``uns["compare"]["genes"]``, which keeps the other nodes that were tested before.
    :func:`sctree.get.comparison` and :func:`sctree.pl.volcano` read it.

    References
    ----------
    Love, Huber and Anders (2014), *Moderated estimation of fold change and dispersion for RNA-seq data with DESeq2*,
    Genome Biology 15, 550.

    Muzellec et al. (2023), *PyDESeq2: a python package for bulk RNA-seq differential expression analysis*,
    Bioinformatics 39, btad547.

    {examples_after_compare}
    >>> sctree.tl.compare_genes(adata, nodes=0)
    >>> len(sctree.get.comparison(adata, "genes", node=0))
    40
    """
    check_integer("min_cells", min_cells)
    check_integer("n_jobs", n_jobs)
    stored = StoredComparison(adata, key)
    _store.claim(adata, key, tools.COMPARISON, [], copy=copy)
    groups = stored.groups(nodes)
    cells = cells_of(stored.tree, groups)
    sample = stored.sample_of(adata)
    design = stored.design
    options = GeneOptions(min_cells, n_jobs)

    tested = {}
    with start_runtime() as runtime, runtime.bar(len(groups), "Genes") as bar:
        matrix = count_matrix(Query(adata, layer, use_raw, gene_symbols), runtime)
        sums = sum_counts(matrix.values, [np.arange(adata.n_obs)], sample, np.ones((1, len(design.samples)), bool))
        contrasts = (design.contrast(number) for number in range(1, len(design.tested) + 1))
        is_padded = np.array([unmeasured_genes(sums, contrast, options) for contrast in contrasts])
        results = compare_groups(matrix.values, design, sample, cells, ~is_padded, options)
        for group, tables in zip(groups, results, strict=True):
            if tables:
                table = pd.concat(tables)
                tested[tuple(group)] = table.assign(gene=matrix.symbols[table["gene"]])
            bar.update()
    reason = f"too few samples have {min_cells} cells (`min_cells`) there, or too few genes are expressed"
    if not tested:
        raise DataError(f"No node can be tested, because {reason}. Pass larger `nodes`.")
    if skipped := [group_name(stored.tree, group.tolist()) for group in groups if tuple(group) not in tested]:
        tell = logger.info if nodes is None else warn
        tell(f"The genes of {listing(skipped)} were not tested, because {reason}.")
    if is_padded.any():
        warn(
            f"One condition has no counts at all of {listing(matrix.symbols[is_padded.any(0)])}, as after an outer "
            "join. These genes are taken as not measured, and are not tested."
        )
    params = {"min_cells": min_cells, "source": matrix.source, "gene_symbols": gene_symbols}
    return _store.amend(adata, key, {"genes": {"params": params, **_parts(_earlier(stored) | tested)}}, copy=copy)


def _earlier(stored: StoredComparison) -> dict[tuple[int, ...], pd.DataFrame]:
    """The stored table of each group of nodes, with the genes' names."""
    if (genes := stored.entry.get("genes")) is None:
        return {}
    table = pd.DataFrame(dict(genes["table"])).assign(gene=genes["names"][genes["table"]["gene"]])
    members = pd.DataFrame(dict(genes["members"])).groupby("group")["node"].agg(tuple)
    return {members[number]: own for number, own in table.groupby("group")}


def _parts(tables: dict[tuple[int, ...], pd.DataFrame]) -> dict[str, Any]:
    """The inverse of `_earlier`."""
    table = pd.concat(own.assign(group=number) for number, own in enumerate(tables.values()))
    table["gene"], names = pd.factorize(table["gene"])
    members = {"group": np.repeat(range(len(tables)), list(map(len, tables))), "node": np.concatenate(list(tables))}
    return {"names": names, "members": members, "table": dict(table)}
