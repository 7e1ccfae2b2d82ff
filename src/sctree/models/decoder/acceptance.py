"""Tests whether the tree routes generated cells back to the nodes that they were made for."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from sctree._input.genes import GeneSpace
from sctree._input.space import InputSpace
from sctree.models.decoder.stored import read_decoder
from sctree.models.tree.stored import StoredTree
from sctree.models.tree.transfer import load_model

# From cells' values and batch numbers to whether each is kept.
Accept = Callable[[np.ndarray, np.ndarray], np.ndarray]


def routed_to(wanted: np.ndarray, stored: StoredTree, *, counts: bool) -> Accept | None:
    """The test of whether the tree sends cells to the `wanted` leaves, if it can place cells by these genes."""
    transform = _tree_input(stored, counts=counts)
    if transform is None:
        return None
    model = load_model(stored.entry)
    return lambda values, batch: wanted[model.route(model.encode(transform(values, batch)))]


def _tree_input(stored: StoredTree, *, counts: bool) -> Callable[[np.ndarray, np.ndarray], np.ndarray] | None:
    """The map from generated cells and their batch numbers to the tree's input; None if there is no such map."""
    entry = read_decoder(stored)
    space = InputSpace.from_entry(stored.entry["input"])
    projection = space.projection
    correction = space.batches
    ours = GeneSpace.from_entry(entry["genes"])
    if projection is None or (correction is not None and correction.key != entry["params"].get("batch_key")):
        return None
    theirs = projection.genes
    names = pd.Index(ours.names[ours.used])
    if np.array_equal(ours.names, theirs.names):
        columns = pd.Index(ours.used).get_indexer(theirs.used)
    else:
        columns = names.get_indexer(theirs.names[theirs.used]) if names.is_unique else np.array([-1])
    # Other means show that the two were fitted on differently normalised values.
    if (columns < 0).any() or np.linalg.norm(ours.mean[columns] - theirs.mean) > 0.05 * np.linalg.norm(theirs.mean):
        return None

    def transform(values: np.ndarray, batch: np.ndarray) -> np.ndarray:
        if counts:  # as `tl.ingest` normalises a query that has only these genes
            total = ours.totals[1] * ours.share[ours.used].sum()
            values = np.log1p(values * (total / values.sum(1, keepdims=True))) / math.log(ours.log_base)
        points = projection.apply([values[:, columns]])
        if correction is None:
            return points
        labels = pd.Categorical.from_codes(batch, list(entry["batches"]))
        return correction.apply(points, labels.remove_unused_categories())

    return transform
