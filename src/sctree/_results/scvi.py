"""Finds the counts for scVI in an AnnData, and maps a query with a stored model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._input.batches import BatchKey, joined_key, query_batches
from sctree._input.blocks import row_blocks, row_sums
from sctree._input.expression import Expression
from sctree._input.genes import GeneSpace
from sctree._input.normalization import has_equal_totals
from sctree._input.space import Query
from sctree._settings import logger, warn
from sctree._store import fields, tools
from sctree._train.runtime import Runtime


def find_counts(cells: Query, runtime: Runtime, fitted_layer: str | None = None) -> Expression:
    """The counts in the matrix that `cells` names; by default, in ``X``, a layer of counts or ``.raw``."""
    seen = []
    for found in cells.candidates([None, fitted_layer, "counts"], runtime):
        if found.scale == "counts" and (found.whole_numbers or cells.input_scale):
            return found
        seen.append(found)
    for found in seen:
        if found.scale == "counts" and not has_equal_totals(row_sums(next(row_blocks(found.matrix.values))[1])):
            warn(
                f"adata.{found.matrix.source} has values that are not whole numbers, which are taken to be estimated "
                "counts. If it was normalised, pass the `layer` with the raw counts."
            )
            return found
    scale = "normalised" if seen[0].scale == "counts" else seen[0].scale
    raise ValueError(
        f"scVI needs raw counts, but adata.{seen[0].matrix.source} holds {scale} values. Pass the `layer` with the "
        "counts. Without counts, use `batch_key` in `sctree.tl.hdtree` and the other tools instead of scVI."
    )


def load_model(entry: Mapping[str, Any]) -> Any:
    """The stored ``scvi.model.SCVI``, on the CPU. Its methods need an AnnData with the counts of its genes in ``X``."""
    from sctree.models.scvi.adapter import Scvi

    genes = GeneSpace.from_dict(entry["input"]["genes"])
    batch_key = joined_key(entry["params"].get("batch_key")) or "batch"
    return Scvi.from_dict(entry).to_scvi_tools(genes.names[genes.used].tolist(), entry["batches"], batch_key)


def transfer(reference: AnnData, key: str, query: Query, runtime: Runtime) -> _store.Result:
    """The query's latent space under the reference's model."""
    from sctree.models.scvi.adapter import Counts, Scvi

    entry = _store.read(reference, key, tools.SCVI)
    params = entry["params"]
    # Values that were declared to be counts in the reference are taken as such in the same layer of a query.
    if query.input_scale is None and query.layer == params.get("layer"):
        query = replace(query, input_scale=params.get("input_scale"))
    matrix = find_counts(query, runtime, params.get("layer")).matrix
    genes = GeneSpace.from_dict(entry["input"]["genes"])
    counts = Counts(matrix.values, genes.align(matrix, check=query.check_input)[genes.used], genes.share[genes.used])
    batch = _batch_numbers(query, params.get("batch_key"), pd.Index(entry["batches"]))
    latent = Scvi.from_dict(entry).transform(counts, batch, rng=int(params["rng"]), runtime=runtime)
    return _store.carried(entry, {fields.scvi_latent(key): latent})


def _batch_numbers(query: Query, fitted_key: BatchKey | None, known: pd.Index) -> np.ndarray:
    """Each cell's batch. New batches are numbered after the `known` ones."""
    if fitted_key is None and query.batch_key is None:
        return np.zeros(query.adata.n_obs, dtype=int)
    batches = query_batches(query.adata, query.batch_key, joined_key(fitted_key))
    if len(new := batches.categories.difference(known)):
        logger.info(f"Adapting scVI to {len(new)} new batches.")
    return batches.set_categories([*known, *new]).codes
