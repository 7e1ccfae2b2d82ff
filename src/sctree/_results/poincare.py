"""Reads a stored Poincaré map from an AnnData, and maps a query with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from anndata import AnnData

from sctree import _store
from sctree._arguments import require_cells
from sctree._columns import select_cells
from sctree._input.expression import InputMismatchError
from sctree._input.space import InputSpace, ModelInput, Query
from sctree._results import tree
from sctree._settings import logger
from sctree._store.fields import Field, MapKeys, TreeKeys
from sctree._store.reader import foreign_cells
from sctree._store.tools import POINCARE, TREE
from sctree._train.runtime import Runtime
from sctree.models.poincare import geometry
from sctree.models.tree.routes import reads_genes

if TYPE_CHECKING:
    from sctree.models.poincare.model import PoincareMap
    from sctree.models.tree.features import Features
    from sctree.models.tree.model import HDTree


def read_tree_input(
    adata: AnnData, key: str, source: Mapping[str, Any], runtime: Runtime
) -> tuple[ModelInput, HDTree, Features, np.ndarray | None] | None:
    """The input, model, features and any latent space of the tree `key`, unless it does not suit this `source`."""
    entry = _store.read(adata, key, TREE)
    try:
        _check_tree(adata, entry, source)
        model = tree.load_model(entry, runtime.device)
        latent = None if foreign_cells(adata, key) else adata.obsm.get(TreeKeys(key).latent[1])
        latent = None if latent is None else np.asarray(latent, dtype=np.float32)
        points, features = tree.fitted_input(adata, key, entry, model, runtime, latent)
    except InputMismatchError as objection:
        logger.info(f"The map does not use the tree {key!r}. {objection}")
        return None
    space = InputSpace.from_dict(entry["input"])
    logger.info(f"Using the tree {key!r} and its input, {space.description}.")
    params = {name: entry["params"].get(name) for name in source}
    return ModelInput(points, space, params, None), model, features, latent


def _check_tree(adata: AnnData, entry: Mapping[str, Any], source: Mapping[str, Any]) -> None:
    """Refuse a tree that does not suit a map of this `source`, as far as that shows without reading its input."""
    params = entry["params"]
    for name, value in source.items():
        default: Any = 1.0 if name == "batch_strength" else None
        if not (np.array_equal(value, default) or np.array_equal(value, params.get(name))):
            raise InputMismatchError(f"It was fitted with another `{name}`.")
    if params.get("groupby") is not None or "components" not in entry:
        raise InputMismatchError("It was fitted on labels, or without components of its own.")
    is_mapped = entry["provenance"].get("mapped")
    if is_mapped or 2 * adata.n_obs < entry["nodes"]["size"][0] or _store.input_has_changed(adata, entry):
        raise InputMismatchError("It was fitted on other cells, or its input has changed.")


def map_fields(key: str, points: np.ndarray) -> dict[Field, Any]:
    """The values of `MapKeys` for cells at `points`."""
    keys = MapKeys(key)
    return {keys.points: points, keys.distance: geometry.distance(points, np.zeros(points.shape[1]))}


def read_map(adata: AnnData, key: str) -> np.ndarray:
    """The cells' coordinates in the ball, in float64."""
    entry = _store.read(adata, key, POINCARE)
    slot, name = MapKeys(key).points
    points = np.asarray(_store.read_field(adata, slot, name, POINCARE), dtype=np.float64)
    if points.shape[1:] != np.shape(entry["center"]) or not geometry.is_inside(points):
        raise ValueError(
            f"adata.obsm[{name!r}] was changed: it no longer holds points of the unit ball of this fit. "
            "Call `sctree.tl.poincare` again."
        )
    require_cells(adata)
    return points


def read_center(adata: AnnData, key: str) -> np.ndarray:
    """The point of the map as it was fitted that now lies at the origin."""
    return np.asarray(_store.read(adata, key, POINCARE)["center"])


def centred_on(
    adata: AnnData, key: str, points: np.ndarray, names: str | Sequence[str] | None, groupby: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The map's `points` with these cells or labels at the origin, and where that centre lay in the map as fitted.

    Going back to the fitted map first keeps a series of translations from rotating it.
    """
    fitted = geometry.recenter(points, -read_center(adata, key))
    center = np.zeros(points.shape[1])
    if names is not None:
        center = geometry.smoothed_medoid(fitted[select_cells(adata, names, groupby)])
    return geometry.recenter(fitted, center), center


def load_model(entry: Mapping[str, Any], device: str = "cpu") -> PoincareMap:
    """The fitted map in an entry of ``uns``, centred as it is now."""
    from sctree.models.poincare.model import PoincareMap

    return PoincareMap.from_dict(entry, device)


def transfer(reference: AnnData, key: str, query: Query, runtime: Runtime) -> _store.Result:
    """The query's coordinates on the reference's map."""
    from sctree.models.poincare.tree_input import TreeInput

    entry = _store.read(reference, key, POINCARE)
    space = InputSpace.from_dict(entry["input"])
    points = space.transform(query, runtime)
    fitted = load_model(entry, runtime.device)
    if (part := entry.get("tree")) is not None:
        features = tree.query_genes(query, space, False, runtime) if reads_genes(part) else None
        model = tree.load_model(part, runtime.device)
        points = TreeInput(model, fitted.config.node_noise, part["scales"]).transform(points, features, runtime).values
    return _store.carried(entry, map_fields(key, fitted.transform(points, runtime=runtime)))
