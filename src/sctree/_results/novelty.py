"""Stores a fit's centroids, and finds the cells of a query that they do not explain."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from anndata import AnnData

from sctree._input.blocks import dense, row_blocks, stacked
from sctree._input.expression import InputMismatchError
from sctree._input.representation import read_representation
from sctree._input.space import MIN_CELLS, InputSpace, ModelInput, Placed, Query
from sctree._input.survey import CELLS_FOR_VARIANCE, sampled_rows
from sctree._settings import logger, warn
from sctree._stats import even_sample
from sctree._train.runtime import Runtime
from sctree.models.annotation.centroids import MIN_GROUP_SIZE, Centroids, Detectors
from sctree.models.annotation.config import NovelTypeConfig
from sctree.models.annotation.novel_types import Blocks, NoveltyTest, Reader
from sctree.models.annotation.profiles import cells_in_memory
from sctree.models.annotation.stored import CENTROIDS, DETECTORS

_SHARE_WITHOUT_WARNING = 0.05


def centroid_parts(adata: AnnData, cells: ModelInput, terms: np.ndarray, seed: int) -> dict[str, Any]:
    """The part of an entry with the centroids of each of the cells' `terms` but -1. Without the genes, it is empty."""
    projection = cells.space.projection
    if (terms >= 0).sum() < MIN_GROUP_SIZE or (projection and not cells.expression):
        return {}
    # From the cells that the check of a file on disk has kept, unless a type has too few among them.
    is_used = np.zeros(len(terms), dtype=bool)
    is_used[sampled_rows(len(terms))] = True
    is_used |= np.bincount(terms[is_used] + 1, minlength=terms.max() + 2)[terms + 1] < MIN_CELLS
    size = min(cells_in_memory(cells.space), CELLS_FOR_VARIANCE)
    rows = even_sample(np.where(is_used, terms, -1), size, seed)
    # Without the batch correction, so that each batch of the reference has centroids of its own.
    if projection and cells.expression:
        values = stacked([block for _, block in cells.expression.blocks(rows, projection.genes.used)])
        points = cells.points[rows] if cells.params["batch_key"] is None else projection.apply([values])
    else:
        values = points = read_representation(adata, str(cells.space.use_rep))[rows]
    return {"centroids": CENTROIDS.dump(Centroids.fit(values, points, terms[rows], seed))}


def feature_reader(query: Query, space: InputSpace, runtime: Runtime) -> tuple[Reader, np.ndarray]:
    """What reads the centroids' features from the query, and a mask of those that it has."""
    if space.projection is None:
        points = query.mapped.get(("obsm", str(space.use_rep)))
        points = read_representation(query.adata, str(space.use_rep)) if points is None else points
        return partial(row_blocks, points), np.ones(space.n_features, dtype=bool)
    genes = space.projection.genes
    converted = space.projection.convert(query.expression(genes, runtime))
    columns = converted.column[genes.used]
    if (columns < 0).all():
        raise InputMismatchError(
            "The query has none of the model's genes. Pass the `layer` and `gene_symbols` that `sctree.tl.ingest` "
            "was given."
        )

    def read(rows: np.ndarray | None) -> Blocks:
        blocks = converted.query.normalized(converted.normalization, rows, columns[columns >= 0], runtime.serial)
        return ((part, dense(block)) for part, block in blocks)

    return read, columns >= 0


def read_centroids(entry: Mapping[str, Any]) -> Centroids:
    """The centroids in a tree's or an annotation's `entry`."""
    if "centroids" not in entry:
        raise ValueError(
            f"This result does not hold the mean expression of the reference's types. Call `sctree.{entry['tool']}` "
            "again on a reference that has its genes, and then `sctree.tl.ingest`."
        )
    return Centroids(**CENTROIDS.load(entry["centroids"]))


def novelty_test(query: Query, entry: Mapping[str, Any], config: NovelTypeConfig, runtime: Runtime) -> NoveltyTest:
    """The test of the query against the centroids in `entry`, over the features that both have."""
    centroids = read_centroids(entry)
    space = InputSpace.from_dict(entry["input"])
    read, measured = feature_reader(query, space, runtime)
    centroids = replace(centroids, means=centroids.means[:, measured], variance=centroids.variance[measured])
    has_zero = space.projection is not None and space.projection.genes.scale != "scaled"
    return NoveltyTest(read, centroids, config, has_zero=has_zero)


def unexplained_cells(query: Query, cells: Placed, entry: Mapping[str, Any], runtime: Runtime) -> np.ndarray:
    """Which of the query's `cells` nothing in the reference explains."""
    if query.assign_all or "centroids" not in entry:
        return np.zeros(len(cells.points), dtype=bool)
    test = novelty_test(query, entry, NovelTypeConfig(), runtime)
    if "projection" not in entry["input"]:  # a representation has no markers to tell a large shift from a new type
        test.read = partial(row_blocks, cells.points)
    return test.unexplained(cells.points, cells.batch)


def added_types(query: Query, entry: Mapping[str, Any], runtime: Runtime) -> tuple[np.ndarray, np.ndarray]:
    """The terms or leaves that ``tl.extend`` has added, and cells × those of probabilities."""
    detectors = Detectors(**DETECTORS.load(entry["detectors"]))
    read, measured = feature_reader(query, InputSpace.from_dict(entry["input"]), runtime)
    return detectors.targets, np.concatenate([detectors.probabilities(block, measured) for _, block in read(None)])


def report_unexplained(is_unexplained: np.ndarray, key: str, label: str) -> None:
    """Say how many cells get no `label`."""
    if share := is_unexplained.mean():
        (warn if share > _SHARE_WITHOUT_WARNING else logger.info)(
            f"{is_unexplained.sum()} of {len(is_unexplained)} cells ({share:.1%}) are unlike all cells of the "
            f"reference, and get no {label} in obs[{key!r}]. They may be of new types. If the query has several "
            "batches, pass their `batch_key`. If it is one known type from another protocol, pass `assign_all=True`."
        )
