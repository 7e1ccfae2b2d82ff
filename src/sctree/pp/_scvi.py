"""A batch-corrected latent space from counts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from sctree import _store
from sctree._arguments import Seed, configure, listing, public, seed_from
from sctree._input.batches import read_batches
from sctree._input.genes import GeneSpace, choose_genes
from sctree._input.space import MIN_CELLS, Query
from sctree._settings import logger
from sctree.models.scvi.config import PRESETS
from sctree.models.scvi.counts import Counts, find_counts

if TYPE_CHECKING:
    from os import PathLike

    from anndata import AnnData

    from sctree._input.expression import Scale
    from sctree.models.scvi.adapter import Scvi

TOOL = "pp.scvi"
_MOST_QUERY_CELLS = 20_000
_CELLS_OF_EVERY_BATCH = 200


@public
def scvi(
    adata: AnnData,
    *,
    batch_key: str | None = None,
    layer: str | None = None,
    mask_var: str | np.ndarray | None = None,
    input_scale: Scale | None = None,
    n_latent: int | None = None,
    n_steps: int | None = None,
    preset: Literal["default", "scvi-tools"] = "default",
    options: Mapping[str, Any] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    key_added: str = "scVI",
    rng: Seed = 0,
    device: str = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Learn a batch-corrected latent space from counts with scVI, for ``use_rep="X_scVI"``.

    :func:`~sctree.tl.ingest` brings new cells into the same space, and new batches by scArches surgery.

    Parameters
    ----------
    adata
        At least 10 cells with raw counts, in memory, backed or lazy.
    batch_key
        The column of ``obs`` whose differences are removed.
    layer
        The layer with the counts. By default ``X`` or, if that holds none, ``layers["counts"]``.
    mask_var
        The genes to model: a column of ``var`` or a Boolean array. By default the highly variable ones.
    input_scale
        ``"counts"``, if counts that are not whole numbers are misjudged.
    n_latent
        The number of dimensions, 10 by default.
    n_steps
        Training steps. By default they grow with the number of cells.
    preset
        ``"scvi-tools"`` gives that library's likelihood and its longer, slower training.
    options
        Changes to the preset, by name; see :doc:`/scvi`.
    checkpoint
        A file to resume from if the process is killed, as in :func:`~sctree.tl.hdtree`.
    key_added
        The key of the result, and the stem of the latent's name.
    rng
        Seed or generator.
    device
        ``"auto"`` (CUDA when present), ``"cpu"`` or a GPU such as ``"cuda:0"``.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    Writes these fields, and removes results that were fitted on an earlier latent under the same key:

    ``obsm["X_scVI"]``
        The mean of each cell's posterior.
    ``uns["scVI"]``
        The parameters, genes, batches and weights, and the loss curves under ``"losses"``.
    """
    config = configure(PRESETS, preset, options, n_latent=n_latent, n_steps=n_steps)
    _store.check_key(key_added)
    _store.claim(adata, key_added, TOOL, [_latent(key_added)], copy=copy)
    if adata.n_obs < MIN_CELLS:
        raise ValueError(f"scVI needs at least {MIN_CELLS} cells; adata has {adata.n_obs}.")
    seed = seed_from(rng)
    labels = pd.Categorical(["all"] * adata.n_obs) if batch_key is None else read_batches(adata, batch_key)
    expression = find_counts(adata, layer=layer, input_scale=input_scale)
    genes = GeneSpace.fit(expression, choose_genes(expression, mask_var))
    counts = Counts(expression.matrix, genes, genes.used)
    description = f"{len(genes.used)} genes of {expression.matrix.source} (counts)"
    logger.info(f"Using {description}.")

    from sctree._train.device import resolve_device
    from sctree._train.run import training_run
    from sctree.models.scvi.adapter import Scvi

    target = resolve_device(device)
    sample, rows = counts.sample(_training_rows(labels.codes, config.max_cells, seed))
    model = Scvi.new(config, genes.names[genes.used].tolist(), list(labels.categories), batch_key or "batch", seed)
    with training_run(target, checkpoint, sample.data, sample.indices, sample.indptr, labels.codes, config, seed):
        losses = model.fit(sample, labels.codes[rows], seed, target)
    latent = _encode(model, counts, labels.codes, np.arange(adata.n_obs))

    params = {
        "batch_key": batch_key,
        "layer": layer,
        "mask_var": mask_var if isinstance(mask_var, str | None) else "an array",
        "input_scale": input_scale,
        "preset": preset,
        "rng": seed,
    }
    state = model.to_state() | {"input": {"description": description, "genes": genes.to_state()}, "losses": losses}
    return _store.write(adata, key_added, _store.Result(TOOL, params, state, {_latent(key_added): latent}), copy=copy)


def load_model(entry: Mapping[str, Any]) -> Any:
    """The stored ``scvi.model.SCVI``, on the CPU. Its methods need an AnnData with the counts of its genes in ``X``."""
    return _load(entry).model


def transfer(reference: AnnData, key: str, query: Query, mapped: Mapping[_store.Field, Any]) -> _store.Result:
    """The query's latent: known batches through the model as it is, new ones after surgery on a copy of it."""
    entry = _store.read(reference, key, TOOL)
    params, n_cells = entry["params"], query.adata.n_obs
    where: dict[str, Any] = {"layer": query.layer, "use_raw": query.use_raw, "gene_symbols": query.gene_symbols}
    # Values that the reference's owner declared to be counts are taken as such in the same place of a query.
    scale = query.input_scale or (params.get("input_scale") if params.get("layer") == query.layer else None)
    expression = find_counts(query.adata, input_scale=scale, usual_layer=params.get("layer"), **where)
    counts = Counts.aligned(expression.matrix, GeneSpace.from_state(entry["input"]["genes"]))
    labels = _query_batches(query, params.get("batch_key"), [str(name) for name in entry["batches"]])

    model = _load(entry)
    n_known, latent = len(model.batches), np.empty((n_cells, model.config.n_latent), dtype=np.float32)
    known, new = np.flatnonzero(labels.codes < n_known), np.flatnonzero(labels.codes >= n_known)
    if len(known):
        latent[known] = _encode(model, counts, labels.codes, known)
    if len(new):
        names, seed = list(labels.categories[n_known:]), int(params["rng"])
        logger.info(f"Adapting scVI to the new batches {listing(names)}.")
        sample, rows = counts.sample(new[_training_rows(labels.codes[new], _MOST_QUERY_CELLS, seed)])
        adapted = model.adapted(names, sample, labels.codes[rows] - n_known, seed)
        latent[new] = _encode(adapted, counts, labels.codes, new)
    return _store.carried(entry, {_latent(key): latent})


def _latent(key: str) -> _store.Field:
    return "obsm", f"X_{key}"


def _load(entry: Mapping[str, Any]) -> Scvi:
    from sctree.models.scvi.adapter import Scvi

    genes = GeneSpace.from_state(entry["input"]["genes"])
    return Scvi.from_state(entry, genes.names[genes.used].tolist(), entry["params"].get("batch_key") or "batch")


def _encode(model: Scvi, counts: Counts, batch: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return model.encode((values, batch[part]) for part, values in counts.blocks(rows))


def _query_batches(query: Query, fitted_key: str | None, known: list[str]) -> pd.Categorical:
    """Each cell's batch, with the model's own as the first categories."""
    if fitted_key is None:
        return pd.Categorical.from_codes(np.zeros(query.adata.n_obs, dtype=int), known)
    if query.batch_key is None and fitted_key not in query.adata.obs.columns:
        name = "query"
        while name in known:
            name += "*"
        labels = pd.Categorical([name] * query.adata.n_obs)
    else:
        labels = read_batches(query.adata, query.batch_key or fitted_key)
    return labels.set_categories([*known, *labels.categories.difference(known)])


def _training_rows(batch: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Sorted rows of a uniform sample of `size` cells, and some of every batch so that none goes untrained."""
    order = np.random.default_rng(seed).permutation(len(batch))
    within_batch = pd.Series(order).groupby(batch[order]).cumcount().to_numpy()
    return np.union1d(order[:size], order[within_batch < _CELLS_OF_EVERY_BATCH])
