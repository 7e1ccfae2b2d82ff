"""Smooth curves of genes along lineages."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import ndtri

from sctree._arguments import check_integer, check_number, public
from sctree._columns import at_least_one
from sctree._input.blocks import dense
from sctree._input.expression import Expression, GeneMatrix, Scale, detect_scale, gene_matrix
from sctree._results.lineage import StoredLineages
from sctree._train.runtime import start_runtime
from sctree.models.lineage.options import GeneOptions
from sctree.models.lineage.regression import FEWEST_CELLS, Smoother


@public
def trends(
    adata: AnnData,
    genes: str | Sequence[str],
    *,
    lineage: str | Sequence[str] | None = None,
    n_points: int = 100,
    bandwidth: float = GeneOptions.bandwidth,
    level: float = 0.95,
    key: str = "lineage",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    input_scale: Scale | None = None,
) -> pd.DataFrame:
    """Each gene's smooth curve along each lineage, with a confidence interval.

    Parameters
    ----------
    adata
        An AnnData after :func:`~sctree.tl.lineage`. Counts are normalised and logged as they are read.
    genes
        One or several genes.
    lineage
        One or several lineages. By default, all that have at least 10 cells.
    n_points
        The points of each curve, evenly spaced over the pseudotimes of the lineage's middle 98% of cells.
    bandwidth
        The standard deviation, in pseudotime, of the window in which a line is fitted around each point. A smaller
        one follows quicker changes, and more noise. It widens where cells are scarce.
    level
        The interval's confidence level.
    {lineage_key}
    {gene_source}
    {input_scale}

    Returns
    -------
    One row for each lineage, gene and point:

    ``lineage``, ``gene``, ``pseudotime``
        Which curve, and where on it.
    ``mean``
        The fitted log-normalised (or scaled) value.
    ``lower``, ``upper``
        The pointwise interval of the mean. It takes pseudotimes and lineages as known, and cells as independent.

    {examples_after_lineage}
    >>> sctree.get.trends(adata, "gene0", lineage="B1", n_points=20).shape
    (20, 6)
    """
    check_integer("n_points", n_points, 2, 10_000)
    check_number("bandwidth", bandwidth, strict=True)
    check_number("level", level, 0, 1, strict=True)
    stored = StoredLineages(adata, key)
    numbers = stored.with_cells(stored.numbers(lineage), FEWEST_CELLS)
    matrix = gene_matrix(adata, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols)
    with start_runtime():
        expression, columns = find_genes(matrix, genes, input_scale)
        return curve_table(stored, numbers, expression, columns, bandwidth, n_points, level)


def find_genes(matrix: GeneMatrix, genes: str | Sequence[str], scale: Scale | None) -> tuple[Expression, np.ndarray]:
    """The checked matrix, and the columns of these genes or antibody tags in it."""
    names = list(dict.fromkeys(map(str, at_least_one(genes, "genes"))))
    matrix = matrix.including(names)
    columns = pd.unique(matrix.positions(names))  # a gene may have been named by both its symbol and its id
    return detect_scale(matrix, scale), columns


def curve_table(
    stored: StoredLineages,
    numbers: list[int],
    expression: Expression,
    columns: np.ndarray,
    bandwidth: float,
    n_points: int = 100,
    level: float = 0.95,
) -> pd.DataFrame:
    """The table of `trends`, for the lineages with these `numbers`."""
    options = GeneOptions(bandwidth=bandwidth)
    smoothers = {number: Smoother(stored.time, stored.cells_on(number), len(columns), options) for number in numbers}
    for rows, block in expression.blocks(columns=columns):
        values = dense(block)
        for smoother in smoothers.values():
            smoother.add(rows, values)

    tables = []
    genes = np.repeat(np.asarray(expression.matrix.symbols[columns]), n_points)
    floor = -np.inf if expression.scale == "scaled" else 0
    for number, smoother in smoothers.items():
        grid = np.linspace(smoother.span[0], smoother.span[1], n_points)
        mean, error = (part.T.ravel() for part in smoother.curves(grid))
        margin = ndtri((1 + level) / 2) * error
        where = {"lineage": stored.names[number], "gene": genes, "pseudotime": np.tile(grid, len(columns))}
        curve = {"mean": mean, "lower": mean - margin, "upper": mean + margin}
        curve = {name: part.clip(floor) for name, part in curve.items()}
        tables.append(pd.DataFrame(where | curve))
    return pd.concat(tables, ignore_index=True)
