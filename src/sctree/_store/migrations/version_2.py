"""The steps from format version 1 to 2."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sctree._store import tools


def tree_step(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """In version 1, codes route every split, no split has been tested, and only clusters have names."""
    n_splits = len(entry["nodes"]["parent"]) // 2
    splits = {**entry["splits"], "refit": np.full(n_splits, -1), "bimodality": np.full(n_splits, np.nan)}
    names = {"node": np.zeros(0, dtype=np.int64), "name": np.zeros(0, dtype=object)}
    return {**entry, "splits": splits, "names": names, "provenance": entry.get("provenance", {})}


def lineage_step(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 1 had a state for each leaf, took gradients in the latent space, and had no support and no routes."""
    states = entry["states"]
    n_states = len(states["root"])
    n_lineages = len(entry["lineages"]["name"])
    return {
        **entry,
        "features": "latent",
        "leaf_state": np.arange(n_states),
        "states": {**states, "centre": states["position"], "route": np.full(n_states, -1)},
        "lineages": {**entry["lineages"], "support": np.full(n_lineages, np.nan)},
        "routes": {"lineage": np.zeros(0, dtype=np.int64), "states": np.zeros((0, 1), dtype=np.int64)},
    }


STEPS = {tools.TREE: [tree_step], tools.LINEAGE: [lineage_step]}
