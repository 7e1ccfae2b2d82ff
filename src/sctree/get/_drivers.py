"""The genes that tell one fate from the others."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import check_integer, listing, public
from sctree._input.expression import Scale, detect_scale, gene_matrix
from sctree._input.names import gene_columns
from sctree._results.lineage import StoredLineages
from sctree._settings import warn
from sctree._train.runtime import start_runtime
from sctree.models.lineage.options import GeneOptions
from sctree.models.lineage.regression import Spline, against_each_other, collect, committed_cells

_FEWEST_CELLS = 3


@public
def drivers(
    adata: AnnData,
    *,
    n_genes: int | None = 20,
    lineage: str | Sequence[str] | None = None,
    key: str = "lineage",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    input_scale: Scale | None = None,
) -> pd.DataFrame:
    """The genes that are higher in one fate than in each of the others.

    Each lineage is represented by the latest and most committed of the cells that end in it. A gene that rises in
    several lineages scores low. The genes are associated with a fate; whether they cause it takes an experiment.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.lineage`, with two lineages or more. Counts are normalised and logged as
        they are read.
    n_genes
        The most genes for each lineage; ``None`` gives all.
    lineage
        Only these lineages' genes. They are still compared with all others.
    {lineage_key}
    {gene_source}
    {input_scale}

    Returns
    -------
    One row for each lineage and gene, the best first within each lineage:

    ``lineage``, ``gene``
        Their names.
    ``versus``
        The other lineage from which this gene distinguishes it least.
    ``effect``, ``change``
        The difference from that lineage in standard deviations (a moderated Cohen's *d*), and in log-normalised units.
    ``mean``
        The gene's mean in the lineage.

    {examples_after_lineage}
    >>> sctree.get.drivers(adata, n_genes=1)[["lineage", "versus"]].to_numpy().tolist()
    [['B1', 'B2'], ['B2', 'B1']]
    """
    check_integer("n_genes", n_genes, optional=True)
    stored = StoredLineages(adata, key)
    wanted = stored.numbers(lineage)
    stands_for = committed_cells(stored.time, stored.fates, GeneOptions())
    kept = [number for number in stored.numbers(None) if (stands_for == number).sum() >= _FEWEST_CELLS]
    names = np.array(stored.names, dtype=object)
    if len(kept) < 2 or set(kept).isdisjoint(wanted):
        raise ValueError(
            "Finding drivers takes two lineages with committed cells, but such cells were found for "
            f"{listing(names[kept]) or 'none'}. For the genes along one lineage, use `sctree.tl.branch_genes`."
        )
    if small := [number for number in wanted if number not in kept]:
        warn(f"These lineages have too few late, committed cells and were left out: {listing(names[small])}.")
    matrix = gene_matrix(adata, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols)
    groups = [(stands_for == number, Spline()) for number in kept]
    with start_runtime() as runtime:
        sums = collect(detect_scale(matrix, input_scale, runtime=runtime).blocks(), stored.time, groups)

    tables = []
    for number in (number for number in wanted if number in kept):
        test = against_each_other(sums, kept.index(number))
        best = np.argsort(-test["effect"], kind="stable")[:n_genes]
        about = {"lineage": names[number], **gene_columns(adata, matrix.symbols[best])}
        numbers = {name: test[name][best] for name in ("effect", "change", "mean")}
        tables.append(pd.DataFrame({**about, "versus": names[kept][test["rival"][best]], **numbers}))
    return pd.concat(tables, ignore_index=True)
