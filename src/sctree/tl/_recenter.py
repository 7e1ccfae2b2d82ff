"""Moves a Poincaré map's origin."""

from collections.abc import Sequence

from anndata import AnnData

from sctree import _store
from sctree._arguments import public
from sctree._results.poincare import centred_on, map_fields, read_map
from sctree._store.fields import MapKeys
from sctree._store.tools import POINCARE


@public
def recenter(
    adata: AnnData,
    root: str | Sequence[str] | None,
    *,
    groupby: str | None = None,
    key: str = "poincare",
    copy: bool = False,
) -> AnnData | None:
    """Put a cell or a group of cells at the origin of a Poincaré map.

    All hyperbolic distances stay as they are. What lies near the origin is magnified, and the distance from it
    is the distance from the root. :func:`~sctree.tl.ingest` places new cells on the recentred map.

    Parameters
    ----------
    adata
        Cells after :func:`~sctree.tl.poincare`.
    root
        One or several cell names or, with `groupby`, labels. The mean of the ten most central of those cells goes to
        the origin. ``None`` restores the map as it was fitted.
    groupby
        The column of ``obs`` that holds the labels.
    {map_key}
    {copy}

    Returns
    -------
    Replaces these fields, shown for the default key, in `adata` or in the copy that it returns.

    ``obsm["X_poincare"]``
        Each cell's coordinates.
    ``obs["poincare_distance"]``
        Each cell's hyperbolic distance from the root.
    ``uns["poincare"]["center"]``
        Where the root lay on the map as it was fitted.

    References
    ----------
    {cite_poincare}

    {examples_after_poincare}
    >>> sctree.tl.recenter(adata, "cell7")
    >>> adata.obs["poincare_distance"].idxmin()
    'cell7'
    """
    points = read_map(adata, key)
    _store.claim(adata, key, POINCARE, MapKeys(key), copy=copy)
    points, center = centred_on(adata, key, points, root, groupby)
    return _store.amend(adata, key, {"center": center}, map_fields(key, points), copy=copy)
