"""Points along the shortest path between two places on a Poincaré map."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import check_integer, public
from sctree._columns import select_cells
from sctree._results.poincare import read_map
from sctree.models.poincare import geometry


@public
def geodesic(
    adata: AnnData,
    start: str | Sequence[str],
    end: str | Sequence[str],
    *,
    groupby: str | None = None,
    n_points: int = 50,
    key: str = "poincare",
) -> pd.DataFrame:
    """Evenly spaced points on the shortest hyperbolic path between two cells or groups.

    Parameters
    ----------
    adata
        Cells after :func:`~sctree.tl.poincare`.
    start, end
        One or several cell names or, with `groupby`, labels. The path joins the medoids of those cells.
    groupby
        The column of ``obs`` that holds the labels.
    n_points
        The number of points, with both ends; at most 10,000.
    {map_key}

    Returns
    -------
    One row for each point, with its coordinates (``poincare1``, ``poincare2``, … for the default key), its
    ``distance`` from the start, the name of the nearest ``cell``, and the ``gap`` to that cell. A large gap
    means that the path crosses empty space.

    {examples_after_poincare}
    >>> path = sctree.get.geodesic(adata, "B0", "B3", groupby="branch")
    >>> list(path.columns)
    ['poincare1', 'poincare2', 'distance', 'cell', 'gap']
    """
    points = read_map(adata, key)
    check_integer("n_points", n_points, 2, 10_000)
    first, last = (geometry.medoid(points[select_cells(adata, names, groupby)]) for names in (start, end))
    path = geometry.geodesic(first, last, n_points)
    nearest = [int(geometry.distance(points, point).argmin()) for point in path]
    table = pd.DataFrame(path, columns=[f"{key}{axis + 1}" for axis in range(path.shape[1])])
    return table.assign(
        distance=np.linspace(0, geometry.distance(first, last), n_points),
        cell=adata.obs_names[nearest],
        gap=geometry.distance(path, points[nearest]),
    )
