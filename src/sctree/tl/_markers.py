"""The genes behind each split of the tree."""

from typing import Any

import numpy as np
from anndata import AnnData

from sctree import _store
from sctree._arguments import check_integer, public
from sctree._input.expression import GeneMatrix, Scale, gene_matrix
from sctree._input.genes import choose_genes, read_mask
from sctree._results.markers import find_markers, marker_input, read_expression
from sctree._results.tree import read_tree
from sctree._settings import logger
from sctree.models.tree.stored import TOOL


@public
def markers(
    adata: AnnData,
    *,
    n_genes: int = 50,
    mask_var: str | np.ndarray | None = None,
    key: str = "hdtree",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    input_scale: Scale | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the genes that are higher in each node of the tree than in its sibling.

    Genes are ranked by effect size: the difference of the two means over the root of the mean of the two variances
    (Cohen's *d*). There are no p-values, since the same cells chose the splits; :func:`support` says whether a split
    is real. All nodes are done in one pass, also those below the clusters, so markers stay valid after :func:`cut`.
    The same pass chooses the genes that label each node in plots, which also tell it from the rest.

    Parameters
    ----------
    adata
        An AnnData after :func:`hdtree`, in memory, backed or lazy. Counts are normalised and logged as they are read.
    n_genes
        The most genes to keep for each node.
    mask_var
        The genes that may be markers: a Boolean column of ``var``, or an array. Counts are still normalised over all
        genes. If ``.raw`` is read, a mask over ``adata.var`` serves too, and leaves out the genes not in it.
    {tree_key}
    {gene_source}
    {input_scale}
    {copy}

    Returns
    -------
    Writes ``uns["hdtree"]["markers"]``, which :func:`sctree.get.markers` and :func:`sctree.pl.tree` read. A split
    with fewer than three cells on either side gets none.

    References
    ----------
    The tree is that of
    {cite_hdtree}

    {examples_after_hdtree}
    >>> sctree.tl.markers(adata, n_genes=5)
    >>> len(sctree.get.markers(adata, node=1))
    5
    >>> sctree.tl.markers(adata, mask_var=~adata.var_names.str.match("RP[LS]|MT-"))
    """
    check_integer("n_genes", n_genes)
    stored = read_tree(adata, key, follow_obs=False)
    _store.claim(adata, stored.key, TOOL, [], copy=copy)
    matrix = gene_matrix(adata, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols)
    expression = read_expression(matrix, input_scale, stored)
    columns = None if mask_var is None else choose_genes(expression, _over_matrix(adata, matrix, mask_var))
    if expression.scale == "scaled":
        logger.info(f"adata.{matrix.source} is scaled, so the markers have no fold changes or shares.")

    values = marker_input(expression, columns)
    params = {"n_genes": n_genes, "source": matrix.source, "gene_symbols": gene_symbols}
    params |= {"input_scale": input_scale, "scale": expression.scale}
    part: dict[str, Any] = {"params": params, "table": find_markers(stored, values, n_genes)}
    if mask_var is not None:
        params["mask_var"] = mask_var if isinstance(mask_var, str) else "an array"
        part["genes"] = values.genes.to_numpy()
    return _store.amend(adata, stored.key, {"markers": part}, copy=copy)


def _over_matrix(adata: AnnData, matrix: GeneMatrix, mask_var: str | np.ndarray) -> str | np.ndarray:
    """The mask for the genes of `matrix`. One that describes ``adata.var`` is widened to those of ``.raw``."""
    var = (matrix.whole or matrix).var
    is_own = mask_var in var.columns if isinstance(mask_var, str) else np.shape(mask_var) == (len(var),)
    if is_own or matrix.source != "raw.X":
        return mask_var
    return var.index.isin(adata.var_names[read_mask(gene_matrix(adata), mask_var)])
