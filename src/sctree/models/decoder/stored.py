"""The decoder's genes, the counts behind them, and the stored decoder."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sctree import _store
from sctree._arguments import NotFoundError
from sctree._input.blocks import dense, row_blocks
from sctree._input.expression import Expression, GeneMatrix, Scale, detect_scale, gene_matrix
from sctree._input.genes import GeneSpace, choose_genes
from sctree._input.space import InputSpace
from sctree._settings import logger
from sctree.models.tree.stored import StoredTree

if TYPE_CHECKING:
    from anndata import AnnData

COUNTS_LAYER = "counts"
OPTIONS = _store.Schema(
    {
        "compress": "compress",
        "n_components": "n_components",
        "n_hidden": "n_hidden",
        "n_blocks": "n_blocks",
        "schedule": "schedule",
        "target": "target",
        "joint": "joint",
        "diffusion_weight": "diffusion_weight",
        "n_steps": "n_steps",
        "batch_size": "batch_size",
        "learning_rate": "learning_rate",
        "anneal": "anneal",
        "max_cells": "max_cells",
    },
    label="DecoderConfig",
)
WEIGHTS = {
    "axes": "axes",
    "node_means": "node_means",
    "batch_means": "batch_means",
    "spread": "spread",
    "state_mean": "state_mean",
    "state_scale": "state_scale",
    "paths": "paths",
    "denoiser": "denoiser",
    "context": "context",
    "first": "first",
    "blocks": "blocks",
    "last": "last",
    "gain": "gain",
    "readout": "readout",
    "scale": "scale",
    "trunk": "trunk",
    "logit": "logit",
    "level": "level",
    "log_spread": "log_spread",
}
_CELLS_FOR_CHECK = 500
_LARGEST_CHECKED_COUNT = 100  # above it, logs in float32 may no longer tell whole numbers from others


@dataclass(frozen=True)
class Molecules:
    """What one molecule was normalised to in each cell, before the log."""

    unit: np.ndarray
    whole: bool  # whether the values are whole multiples of it
    from_counts: bool  # whether counts confirm it


def read_decoder(stored: StoredTree) -> Mapping[str, Any]:
    """The ``uns`` entry of the tree's decoder."""
    if "decoder" not in stored.entry:
        key = "" if stored.key == "hdtree" else f", key={stored.key!r}"
        raise NotFoundError(
            f"The tree in adata.uns[{stored.key!r}] has no decoder. Call `sctree.tl.decoder(adata{key})` first, "
            "on an AnnData that still has its cells."
        )
    return stored.entry["decoder"]


def tree_input(stored: StoredTree, *, counts: bool) -> Callable[[np.ndarray, np.ndarray], np.ndarray] | None:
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


def read_unscaled(
    adata: AnnData, layer: str | None, use_raw: bool | None, scale: Scale | None, gene_symbols: str | None = None
) -> Expression:
    """The matrix that the arguments name. By default ``X``, or ``.raw`` if ``X`` is scaled."""
    expression = detect_scale(gene_matrix(adata, layer=layer, use_raw=bool(use_raw), gene_symbols=gene_symbols), scale)
    if expression.scale == "scaled" and use_raw is None and layer is None and adata.raw is not None:
        logger.info("adata.X is scaled, so genes are read from adata.raw; pass `use_raw=False` for adata.X.")
        return detect_scale(gene_matrix(adata, use_raw=True, gene_symbols=gene_symbols))
    return expression


def read_like_decoder(
    adata: AnnData,
    entry: Mapping[str, Any],
    *,
    layer: str | None,
    use_raw: bool | None,
    scale: Scale | None = None,
    gene_symbols: str | None = None,
) -> tuple[Expression, np.ndarray]:
    """Real cells, by default from where a stored decoder took its own, and the columns of its genes."""
    genes = GeneSpace.from_entry(entry["genes"])
    params = entry["params"]
    if layer is None and use_raw is None:
        layer = params["layer"] if params.get("layer") is not None and params["layer"] in adata.layers else None
        use_raw = True if params["use_raw"] and adata.raw is not None else False if genes.scale == "scaled" else None
    expression = read_unscaled(adata, layer, use_raw, scale, gene_symbols)
    if not np.array_equal(np.asarray(expression.matrix.genes, dtype=str), genes.names):
        return expression, columns_of(expression.matrix, pd.Index(genes.names[genes.used]))
    if scale is None and params.get("input_scale") is not None and layer == params.get("layer"):
        expression = replace(expression, scale=params["input_scale"])
    return expression, genes.used


def decoder_genes(
    adata: AnnData, expression: Expression, mask_var: str | np.ndarray | None, tree_entry: Mapping[str, Any]
) -> np.ndarray:
    """Columns of the masked genes, else of the highly variable ones and of any that were picked for the tree."""
    matrix = expression.matrix
    if matrix.source != "raw.X" or adata.X is None:
        used = choose_genes(expression, mask_var)
    else:  # masks and marks describe adata.var, which often has fewer genes than .raw
        own = gene_matrix(adata)
        used = choose_genes(detect_scale(own, "scaled"), mask_var)
        if not own.genes.equals(matrix.genes):
            used = columns_of(matrix, own.genes[used])
    if mask_var is None and tree_entry["params"].get("mask_var") is not None:
        genes = tree_entry["input"]["projection"]["genes"]
        used = np.union1d(used, np.flatnonzero(matrix.genes.isin(np.asarray(genes["names"])[genes["used"]])))
    return used


def columns_of(matrix: GeneMatrix, names: pd.Index) -> np.ndarray:
    """The column of each of many genes; a name that is missing or ambiguous is an error."""
    single = np.flatnonzero(~matrix.genes.duplicated(keep=False))
    found = matrix.genes[single].get_indexer(names)
    matrix.positions(list(names[found < 0]))  # raises with the cause
    return single[found]


def read_counts(adata: AnnData, expression: Expression, columns: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """The counts of some genes and cells: the matrix itself if it holds counts, else ``layers["counts"]``."""
    matrix = expression.matrix
    if expression.scale != "counts":
        if COUNTS_LAYER not in adata.layers or adata.n_vars != len(matrix.genes):
            return None
        matrix = gene_matrix(adata, layer=COUNTS_LAYER)
    return np.concatenate([dense(block[:, columns]) for _, block in row_blocks(matrix.values, rows)])


def find_molecules(values: np.ndarray, log_base: float, counts: np.ndarray | None) -> Molecules:
    """From log-normalised `values` and the `counts` that explain them; without those, from each cell's least value."""
    linear = np.expm1(values * np.float32(math.log(log_base)))
    probes = slice(None, None, len(values) // _CELLS_FOR_CHECK + 1)
    unit = _filled(linear.min(1, where=linear > 0, initial=np.inf))
    from_counts = False
    if counts is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = _filled(linear.sum(1) / counts.sum(1))
        from_counts = np.allclose(linear[probes], ratio[probes, None] * counts[probes], rtol=1e-2)
        unit = ratio if from_counts else unit
    multiples = (linear[probes] / unit[probes, None]).clip(max=_LARGEST_CHECKED_COUNT)
    is_whole = np.abs(multiples - multiples.round()).max(1) < 0.02
    return Molecules(unit, bool(is_whole.mean() > 0.95), from_counts)


def _filled(unit: np.ndarray) -> np.ndarray:
    """Cells that have none of the genes get the others' median."""
    known = np.isfinite(unit) & (unit > 0)
    return np.where(known, unit, np.median(unit[known]) if known.any() else 1).astype(np.float32)
