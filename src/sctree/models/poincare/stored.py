"""Reads a Poincaré map from an AnnData, and names its fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sctree import _store
from sctree._columns import select_cells
from sctree._input.blocks import spread_rows
from sctree._store import tools
from sctree._store.fields import Field, map_keys
from sctree.models.poincare import geometry

if TYPE_CHECKING:
    from anndata import AnnData

TOOL = tools.POINCARE
OPTIONS = _store.Schema(
    {
        "n_components": "n_components",
        "rescale": "rescale",
        "width": "width",
        "n_layers": "n_layers",
        "n_mobius_layers": "n_mobius_layers",
        "positives": "positives",
        "n_neighbors": "n_neighbors",
        "corruption": "corruption",
        "similarity": "similarity",
        "kernel_width": "kernel_width",
        "temperature": "temperature",
        "global_weight": "global_weight",
        "n_landmarks": "n_landmarks",
        "spread": "spread",
        "optimizer": "optimizer",
        "learning_rate": "learning_rate",
        "hyperbolic_learning_rate": "hyperbolic_learning_rate",
        "batch_size": "batch_size",
        "n_steps": "n_steps",
        "n_epochs": "n_epochs",
        "patience": "patience",
        "max_cells": "max_cells",
    },
    label="PoincareConfig",
)
WEIGHTS = {
    "shift": "shift",
    "scale": "scale",
    "projection": "projection",
    "hyperbolic": "hyperbolic",
    "layers": "layers",
}
_CELLS_FOR_MEDOID = 20_000


def map_fields(key: str, points: np.ndarray) -> dict[Field, Any]:
    """The values of `map_keys` for cells at `points`."""
    keys = map_keys(key)
    return {keys.points: points, keys.distance: geometry.distance(points, np.zeros(points.shape[1]))}


def read_map(adata: AnnData, key: str) -> np.ndarray:
    """The cells' places in the ball, in float64."""
    entry = _store.read(adata, key, TOOL)
    slot, name = map_keys(key).points
    points = np.asarray(_store.read_field(adata, slot, name, TOOL), dtype=np.float64)
    if points.shape[1:] != np.shape(entry["center"]) or not geometry.is_inside(points):
        raise ValueError(
            f"adata.obsm[{name!r}] was changed: it no longer holds points of the unit ball of this fit. "
            f"Call `sctree.{TOOL}` again."
        )
    if not len(points):
        raise ValueError("adata has no cells.")
    return points


def medoid_of(points: np.ndarray) -> np.ndarray:
    """The most central of these points, or of 20,000 of them."""
    points = points[spread_rows(len(points), _CELLS_FOR_MEDOID)]
    return points[geometry.medoid(points)]


def locate(adata: AnnData, points: np.ndarray, names: str | Sequence[str], groupby: str | None) -> np.ndarray:
    """The place of the named cell, or the medoid of the named cells or labels."""
    return medoid_of(points[select_cells(adata, names, groupby)])


def shift_center(points: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`points` of a map that is centred on `old`, centred on `new`; both are points of the map as it was fitted.

    Going back to the fitted map first means that a series of shifts does not turn the picture.
    """
    return geometry.recenter(geometry.recenter(points, -old), new)


def read_center(adata: AnnData, key: str) -> np.ndarray:
    """The point of the map as it was fitted that now lies at the origin."""
    return np.asarray(_store.read(adata, key, TOOL)["center"])


def as_fitted(adata: AnnData, key: str, point: np.ndarray) -> np.ndarray:
    """Where a point of the map, as it is centred now, lay when the map was fitted."""
    return geometry.recenter(point, -read_center(adata, key))
