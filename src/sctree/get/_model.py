"""The fitted model behind a result."""

from typing import Any

from anndata import AnnData

from sctree import _store
from sctree._arguments import public
from sctree._results.sharing import METHODS
from sctree._store import tools


@public
def model(adata: AnnData, *, key: str = "hdtree") -> Any:
    """Rebuild the fitted model from the weights in ``adata.uns[key]``, on the CPU.

    Parameters
    ----------
    adata
        An AnnData with a result of :func:`~sctree.tl.hdtree`, :func:`~sctree.tl.poincare`,
        :func:`~sctree.tl.annotate` or :func:`~sctree.pp.scvi`.
    key
        The result's key.

    Returns
    -------
    A copy of the model, for inspection. To map new cells, use :func:`~sctree.tl.ingest`.

    {examples_after_hdtree}
    >>> type(sctree.get.model(adata)).__name__
    'HDTree'
    """
    tool = _store.results(adata).get(key, tools.TREE)
    entry = _store.read(adata, key, tool)
    if not hasattr(METHODS.get(tool), "load_model"):
        raise ValueError(f"adata.uns[{key!r}] is a result of `{tool}`, for which this version has no model to load.")
    return METHODS[tool].load_model(entry)
