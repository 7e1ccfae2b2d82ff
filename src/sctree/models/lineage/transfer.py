"""Places a query on stored lineages."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import entr

from sctree import _store
from sctree._input.space import InputSpace
from sctree._settings import warn
from sctree._store import tools
from sctree._store.fields import lineage_keys, tree_keys
from sctree.models.lineage.placement import Placement
from sctree.models.lineage.stored import STATES, TOOL, states_of_leaves
from sctree.models.tree.topology import Tree

if TYPE_CHECKING:
    from anndata import AnnData

    from sctree._input.space import Query


def transfer(reference: AnnData, key: str, query: Query, mapped: Mapping[_store.Field, Any]) -> _store.Result:
    """The query's pseudotime and fates on the reference's lineages."""
    entry = _store.read(reference, key, TOOL)
    keys = tree_keys(entry["depends_on"])
    tree_entry = _store.read(reference, entry["depends_on"], tools.TREE)
    state = states_of_leaves(entry, Tree(tree_entry["nodes"]["parent"]), mapped[keys.path].max(1))
    latent = mapped[keys.latent]
    features = latent if entry["features"] == "latent" else _tree_input(tree_entry, query)
    time, fates = Placement(**STATES.load(entry["states"])).place(latent, features, state)
    warn_of_unreached(time, "They fall among reference cells that have none either.")
    return _store.carried(
        entry, lineage_fields(key, [str(name) for name in entry["lineages"]["name"]], np.abs(time), fates)
    )


def _tree_input(tree_entry: Mapping[str, Any], query: Query) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the tree has just mapped this query, and has said it all
        return InputSpace.from_entry(tree_entry["input"]).transform(query)


def lineage_fields(key: str, names: list[str], time: np.ndarray, fates: np.ndarray) -> dict[_store.Field, Any]:
    """The fields of cells with these pseudotimes and fates."""
    keys = lineage_keys(key)
    return {
        keys.pseudotime: time,
        keys.branch: pd.Categorical.from_codes(np.where(np.isnan(time), -1, fates.argmax(1)), names),
        keys.entropy: entr(fates).sum(1).clip(0),
        keys.fates: fates,
    }


def warn_of_unreached(time: np.ndarray, advice: str) -> None:
    """Say how many cells have no pseudotime."""
    if n_unreached := np.isnan(time).sum():
        warn(
            f"{n_unreached} of {len(time)} cells have no credible connection to a root, so their pseudotime and "
            f"fates are NaN. {advice}"
        )
