"""Rebuilds a stored tree, and maps a query with it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sctree import _store
from sctree._input.space import InputSpace, Query
from sctree._store.fields import tree_keys
from sctree.models.tree.stored import TOOL, Cut, cut_fields, read_tree

if TYPE_CHECKING:
    from anndata import AnnData

    from sctree.models.tree.fit import TreeFit
    from sctree.models.tree.model import HDTree


def load_model(entry: Mapping[str, Any]) -> HDTree:
    """The stored model, on the CPU."""
    from sctree.models.tree.model import HDTree

    return HDTree.from_entry(entry)


def transfer(reference: AnnData, key: str, query: Query, mapped: Mapping[_store.Field, Any]) -> _store.Result:
    """The query's place in the reference's tree, for each of its cuts."""
    entry = _store.read(reference, key, TOOL)
    model = load_model(entry)
    latent = model.encode(InputSpace.from_entry(entry["input"]).transform(query))
    has_paths = tree_keys(key).path[1] in reference.obsm
    cuts = {column: read_tree(reference if has_paths else reference[:0], column).cut for column in entry["cuts"]}
    entry = {**entry, "cuts": {column: cut.to_entry() for column, cut in cuts.items()}}
    return _store.carried(entry, tree_fields(entry, key, cuts, model, latent, model.route(latent)))


def fit_entry(fit: TreeFit) -> dict[str, Any]:
    """A fit as the parts of its entry in ``uns``."""
    entry = fit.model.to_entry()
    tree = fit.model.tree
    entry["nodes"] |= {"size": tree.sizes(fit.leaf), "centroid": tree.means(fit.leaf, fit.latent).astype(np.float32)}
    source, target = np.nonzero(np.triu(fit.links))
    links = {"source": source, "target": target, "count": fit.links[source, target].astype(np.int64)}
    return entry | {"links": links, "losses": fit.losses}


def tree_fields(
    entry: Mapping[str, Any], key: str, cuts: Mapping[str, Cut], model: HDTree, latent: np.ndarray, leaf: np.ndarray
) -> dict[_store.Field, Any]:
    """The fields of cells at `latent` and `leaf`, for each of the `cuts`."""
    keys = tree_keys(key)
    fields: dict[_store.Field, Any] = {keys.latent: latent, keys.path: model.tree.paths[leaf]}
    for column, cut in cuts.items():
        fields |= cut_fields(entry, column, cut, latent, leaf)
    return fields
