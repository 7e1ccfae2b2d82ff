"""Reads the cells' genes to judge the clusters of a tree."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import listing
from sctree._columns import as_list, obs_column, obs_groups
from sctree._input.blocks import Block, is_in_memory, row_blocks, spread_rows, stored_values
from sctree._input.cache import RowCache
from sctree._input.expression import Expression, GeneMatrix, InputMismatchError, Scale, detect_scale, gene_matrix
from sctree._input.survey import sampled_rows
from sctree._results.markers import check_block, read_expression
from sctree._settings import logger
from sctree._stats import rows_by_group
from sctree._train.runtime import start_runtime
from sctree.models.tree.quality import QualityOptions, cluster_quality, with_samples
from sctree.models.tree.stored import StoredTree

_DEPTH_COLUMNS = ("total_counts", "n_counts", "nCount_RNA")  # as scanpy and Seurat write them
_LARGEST_LOG = 50  # values that were only declared to be logs must not overflow
_CELLS_FOR_MESSAGE = 100  # of each cluster


def read_quality(
    adata: AnnData,
    stored: StoredTree,
    clusters: pd.Categorical,
    options: QualityOptions,
    scale: Scale | None,
    **named: Any,
) -> pd.DataFrame:
    """The `cluster_quality` in the matrix that is `named`, or else in the usual one. Of logs, ``obs`` has the depth."""
    expression = read_expression(_matrix(adata, stored.entry["params"], **named), scale, stored)
    table = _quality(expression, clusters, options)
    if expression.scale != "counts":
        depth = next((obs_column(adata, name) for name in _DEPTH_COLUMNS if name in adata.obs.columns), np.nan)
        totals = pd.to_numeric(pd.Series(depth, adata.obs_names), errors="coerce")
        table["n_counts"] = totals.groupby(clusters, observed=True).median().to_numpy()
    return table


def _matrix(adata: AnnData, params: Mapping[str, Any], **named: Any) -> GeneMatrix:
    """By default ``.raw`` if it has more genes, else ``layers["counts"]``, the fit's layer, ``.raw`` or ``X``."""
    if named.get("layer") is None and named.get("use_raw") is None:
        layer = next((name for name in ("counts", params.get("layer")) if name and name in adata.layers), None)
        use_raw = adata.raw is not None and (layer is None or adata.raw.n_vars > adata.n_vars)
        named |= {"layer": None if use_raw else layer, "use_raw": use_raw}
    return gene_matrix(adata, **named)


def _quality(expression: Expression, clusters: pd.Categorical, options: QualityOptions) -> pd.DataFrame:
    """Only the rows of cells that have a cluster are read."""
    matrix = expression.matrix

    def blocks() -> Iterator[tuple[np.ndarray, Block]]:
        for rows, block in row_blocks(matrix.values, np.flatnonzero(clusters.codes >= 0)):
            check_block(expression, block)
            if expression.scale == "log":
                values = stored_values(block)
                np.expm1((values * math.log(matrix.log_base or math.e)).clip(max=_LARGEST_LOG), out=values)
            yield rows, block

    with start_runtime():
        present = clusters.remove_unused_categories()
        return cluster_quality(blocks(), present, matrix.symbols, options, is_scaled=expression.scale == "scaled")


def report_flags(
    adata: AnnData, params: Mapping[str, Any], expression: Expression | None, clusters: pd.Categorical
) -> None:
    """Log the flagged `clusters` of a new fit. `expression` is the matrix that the fit has checked, if any.

    It reads a few cells of each cluster, and none from a file, of which `expression` holds a sample of the rows.
    """
    if not logger.isEnabledFor(logging.INFO):
        return
    is_cached = expression is not None and isinstance(expression.matrix.values, RowCache)
    at_hand = sampled_rows(len(clusters)) if is_cached else np.arange(len(clusters))
    groups = rows_by_group(clusters.codes[at_hand]).values()
    rows = np.sort(np.concatenate([at_hand[own[spread_rows(len(own), _CELLS_FOR_MESSAGE)]] for own in groups]))
    table = pd.DataFrame({"flag": ""}, clusters.categories)
    if expression is None or expression.scale == "scaled":
        expression = None
        with suppress(InputMismatchError):  # a fit on an embedding needs no genes, so they may be absent or faulty
            matrix = _matrix(adata, params)
            expression = detect_scale(matrix, rows=rows) if is_in_memory(matrix.values) else None
    if expression is not None:
        read = pd.Series(clusters)[rows].reindex(range(len(clusters))).array
        table.update(_quality(expression, read, QualityOptions()))
    if batches := [obs_groups(adata, key) for key in as_list(params["batch_key"]) if key is not None]:
        table = with_samples(table, clusters, max(batches, key=lambda own: len(own.categories)), QualityOptions())
    if found := [f"{name}: {flag}" for name, flag in table["flag"].items() if flag]:
        logger.info(f"These clusters may be artefacts: {listing(found)}. For details, call `sctree.get.cluster_qc`.")
