"""The genes that change along lineages and differ at forks."""

from typing import Any

import numpy as np
from anndata import AnnData

from sctree import _store
from sctree._arguments import check_integer, listing, public
from sctree._input.expression import Scale, detect_scale, gene_matrix
from sctree._results.lineage import StoredLineages
from sctree._settings import logger, warn
from sctree._store import tools
from sctree._train.runtime import start_runtime
from sctree.models.lineage.options import GeneOptions
from sctree.models.lineage.regression import FEWEST_CELLS, Spline, along, at_forks, collect


@public
def branch_genes(
    adata: AnnData,
    *,
    n_knots: int = GeneOptions.n_knots,
    key: str = "lineage",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    input_scale: Scale | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the genes that change along each lineage, and those that differ between the sides of each fork.

    Along a lineage, a spline in pseudotime is compared with a constant. At a fork, all cells beyond it on one side
    are compared with those on the other sides. The same genes built the tree, so the p-values only rank them.

    Parameters
    ----------
    adata
        An AnnData after :func:`lineage`, in memory, backed or lazy. Counts are normalised and logged as they are read.
    n_knots
        The spline's knots, from 2 (a straight line) to 20.
    {lineage_key}
    {gene_source}
    {input_scale}
    {copy}

    Returns
    -------
    Writes ``uns["lineage"]["genes"]``, which :func:`sctree.get.branch_genes` and :func:`sctree.pl.trends` read.
    A lineage or a side with fewer than 10 cells is left out, with a warning.

    References
    ----------
    The tests are set out in :doc:`/lineages`.

    {examples_after_lineage}
    >>> sctree.tl.branch_genes(adata)
    >>> "genes" in adata.uns["lineage"]
    True
    """
    check_integer("n_knots", n_knots, 2, 20)
    stored = StoredLineages(adata, key)
    _store.claim(adata, key, tools.LINEAGE, [], copy=copy)
    matrix = gene_matrix(adata, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols)
    numbers = stored.with_cells(stored.numbers(None), FEWEST_CELLS)
    groups = [(cells, Spline.over(stored.time[cells], GeneOptions(n_knots))) for cells in map(stored.cells_on, numbers)]
    groups += [(stored.segment == number, Spline()) for number in range(len(stored.segments))]
    with start_runtime() as runtime:
        expression = detect_scale(matrix, input_scale, runtime=runtime)
        sums = collect(expression.blocks(), stored.time, groups)
        curves = {number: along(own) for number, own in zip(numbers, sums, strict=False)}
        sides, too_small = at_forks(stored.segments, sums[len(numbers) :])
    if small := [stored.names[number] for number in numbers if number in too_small]:
        warn(f"Fewer than {FEWEST_CELLS} cells lie beyond a fork towards {listing(small)}, so that side is not tested.")

    params = {"n_knots": n_knots, "source": matrix.source, "gene_symbols": gene_symbols, "scale": expression.scale}
    genes = {
        "params": params,
        "names": matrix.symbols,
        "lineage": _stacked(curves, len(matrix.genes)),
        "fork": _stacked(sides, len(matrix.genes)),
    }
    logger.info(f"Wrote uns[{key!r}]['genes']; read it with `sctree.get.branch_genes`.")
    return _store.amend(adata, key, {"genes": genes}, copy=copy)


def _stacked(tests: dict[int, dict[str, np.ndarray]], n_genes: int) -> dict[str, Any]:
    """Comparisons × genes for each statistic, and the number of each comparison's lineage or segment."""
    types = {"effect": np.float32, "change": np.float32, "pval": np.float64}
    tables = {name: np.array([test[name] for test in tests.values()], kind) for name, kind in types.items()}
    return {"number": np.array(list(tests), dtype=np.int64)} | {n: t.reshape(-1, n_genes) for n, t in tables.items()}
