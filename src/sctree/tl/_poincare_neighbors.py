"""A neighbour graph by hyperbolic distance."""

from anndata import AnnData

from sctree import _store
from sctree._arguments import check_integer, public
from sctree._results.poincare import read_map
from sctree._stats import neighbor_matrix
from sctree._store.fields import MapKeys, NeighborKeys
from sctree._store.tools import POINCARE
from sctree.models.poincare import geometry
from sctree.models.poincare.graphs import connectivities


@public
def poincare_neighbors(
    adata: AnnData, *, n_neighbors: int = 15, key: str = "poincare", copy: bool = False
) -> AnnData | None:
    """Find each cell's exact neighbours by hyperbolic distance on a Poincaré map.

    The graph is in scanpy's format: run ``sc.tl.leiden(adata, neighbors_key="poincare_neighbors")`` on it.
    Recentring leaves it valid, and a new fit of the map removes it.

    Parameters
    ----------
    adata
        Cells after :func:`~sctree.tl.poincare`.
    n_neighbors
        The size of a neighbourhood. As in scanpy, it counts the cell itself.
    {map_key}
    {copy}

    Returns
    -------
    Writes these fields, shown for the default key, to `adata` or to the copy that it returns.

    ``obsp["poincare_neighbors_distances"]``
        The hyperbolic distances to each cell's neighbours.
    ``obsp["poincare_neighbors_connectivities"]``
        Symmetric edge weights, by UMAP's rule.
    ``uns["poincare_neighbors"]``
        The parameters, and the keys of both matrices.

    References
    ----------
    McInnes, Healy and Melville (2018), *UMAP: Uniform manifold approximation and projection for dimension
    reduction*.

    {examples_after_poincare}
    >>> sctree.tl.poincare_neighbors(adata, n_neighbors=10)
    >>> adata.obsp["poincare_neighbors_distances"][0].nnz
    9
    """
    points = read_map(adata, key)
    check_integer("n_neighbors", n_neighbors, 2, len(points))
    keys = NeighborKeys(key)
    _store.claim(adata, key, POINCARE, keys, copy=copy)
    distances, neighbors = geometry.nearest_neighbors(points, n_neighbors - 1)
    params = {"n_neighbors": n_neighbors, "method": "umap", "metric": "poincare", "use_rep": MapKeys(key).points[1]}
    summary = {"distances_key": keys.distances[1], "connectivities_key": keys.connectivities[1], "params": params}
    fields = {
        keys.distances: neighbor_matrix(distances, neighbors),
        keys.connectivities: connectivities(distances, neighbors),
        keys.summary: summary,
    }
    return _store.amend(adata, key, {}, fields, copy=copy)
