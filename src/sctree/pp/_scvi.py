"""A batch-corrected latent space from counts."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import Seed, configure, public, require_cells, seed_from
from sctree._input.batches import batches_to_fit
from sctree._input.expression import Scale
from sctree._input.genes import GeneSpace, choose_genes
from sctree._input.space import MIN_CELLS, Query
from sctree._results.scvi import find_counts
from sctree._settings import logger
from sctree._store import fields, tools
from sctree._train.checkpoint import Checkpoint
from sctree._train.runtime import start_runtime
from sctree.models.scvi.config import PRESETS


@public
def scvi(
    adata: AnnData,
    *,
    batch_key: str | Sequence[str] | None = None,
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
    {batch_key}
    layer
        The layer with the counts. By default ``X`` or, if that holds none, ``layers["counts"]``.
    mask_var
        The genes to model: a column of ``var`` or a Boolean array. By default the highly variable ones.
    input_scale
        ``"counts"`` declares that values which are not whole numbers are counts, as after ambient correction.
    n_latent
        The number of dimensions, 10 by default.
    n_steps
        Training steps. By default they grow with the number of cells.
    preset
        ``"scvi-tools"`` gives that library's likelihood and its longer, slower training.
    options
        Changes to the preset, by name; see :doc:`/scvi`.
    {checkpoint}
    {key_added}
    {rng}
    {device}
    {copy}

    Returns
    -------
    Writes to `adata`, or to the copy that it returns:

    ``obsm["X_scVI"]``
        The mean of each cell's posterior.
    ``uns["scVI"]``
        The parameters, genes, batches and weights, and the loss curves under ``"losses"``.

    References
    ----------
    Lopez, Regier, Cole, Jordan and Yosef (2018), *Deep generative modeling for single-cell transcriptomics*.

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200, n_batches=2)
    >>> sctree.pp.scvi(adata, batch_key="batch", n_steps=20)
    >>> adata.obsm["X_scVI"].shape
    (200, 10)
    """
    from sctree.models.scvi.adapter import Counts, Scvi

    config = configure(PRESETS, preset, options, n_latent=n_latent, n_steps=n_steps)
    _store.claim(adata, key_added, tools.SCVI, [fields.scvi_latent(key_added)], copy=copy)
    require_cells(adata, MIN_CELLS)
    seed = seed_from(rng)
    saved = Checkpoint(checkpoint)
    batches = pd.Categorical(["all"] * adata.n_obs) if batch_key is None else batches_to_fit(adata, batch_key)

    with start_runtime(device) as runtime:
        expression = find_counts(Query(adata, layer, use_raw=False, input_scale=input_scale), runtime)
        genes = GeneSpace.fit(expression, choose_genes(expression, mask_var))
        counts = Counts(expression.matrix.values, genes.used, genes.share[genes.used])
        description = f"{len(genes.used)} genes of {expression.matrix.source} (counts)"
        logger.info(f"Using {description}.")
        model = Scvi(config).fit(counts, batches.codes, rng=seed, runtime=runtime, checkpoint=saved)
        latent = model.transform(counts, batches.codes, runtime=runtime)

    params = {
        "batch_key": batch_key,
        "layer": layer,
        "mask_var": mask_var if isinstance(mask_var, str | None) else "an array",
        "input_scale": input_scale,
        "preset": preset,
        "rng": seed,
    }
    entry = model.to_dict()
    entry |= {"batches": batches.categories, "input": {"description": description, "genes": genes.to_dict()}}
    result = _store.Result(tools.SCVI, params, entry, {fields.scvi_latent(key_added): latent})
    written = _store.write(adata, key_added, result, copy=copy)
    saved.remove()
    return written
