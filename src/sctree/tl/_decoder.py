"""The diffusion decoder of a tree."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from sctree import _store
from sctree._arguments import Seed, configure, public, require_cells, seed_from
from sctree._input.expression import Scale
from sctree._input.genes import GeneSpace
from sctree._input.space import MIN_CELLS, Query
from sctree._results.decoder import decoder_batches, read_cells, read_unscaled, training_genes, training_rows
from sctree._results.tree import fitted_input, load_model, read_tree, tree_result
from sctree._stats import cross_counts
from sctree._store.tools import TREE
from sctree._train.checkpoint import Checkpoint
from sctree._train.runtime import start_runtime
from sctree.models.decoder.config import PRESETS


@public
def decoder(
    adata: AnnData,
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    mask_var: str | np.ndarray | None = None,
    batch_key: str | Sequence[str] | None = None,
    input_scale: Scale | None = None,
    joint: bool | None = None,
    n_steps: int | None = None,
    preset: Literal["default", "paper"] = "default",
    options: Mapping[str, Any] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    key: str = "hdtree",
    rng: Seed = 0,
    device: str = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Train a diffusion model that turns positions in the tree back into cells, for :func:`generate`.

    Parameters
    ----------
    adata
        An AnnData after :func:`hdtree`, with its genes.
    layer
        The layer to learn instead of ``X``. By default, the one that the tree was fitted on.
    use_raw
        Whether to learn ``.raw``. By default, only if ``X`` is scaled.
    mask_var
        The genes to learn: a column of ``var`` or a Boolean array. By default, the highly variable genes, and
        those that mark the types deep in the tree.
    batch_key
        The column of ``obs`` whose batches are modelled separately. By default, the tree's.
    {input_scale}
    joint
        First train the tree's encoder and codes together with the decoder, on the paper's joint loss. This makes a
        new tree, which replaces the old one as a new call of :func:`hdtree` would. By default, the preset's choice.
    n_steps
        Training steps of each stage. By default they grow with the number of cells.
    preset
        ``"paper"`` gives the published settings: diffusion over all genes, and the joint loss.
    options
        Changes to the preset, by name; see :doc:`/generation`.
    {checkpoint}
    key
        The tree's key. Each tree has one decoder.
    {rng}
    {device}
    {copy}

    Returns
    -------
    Writes ``uns["hdtree"]["decoder"]``: the parameters, the genes, the model, and the loss curves under
    ``"losses"``. With `joint`, it also writes all the fields of :func:`hdtree` anew.

    {references_decoder}

    {examples_after_decoder}
    >>> sctree.tl.generate(adata, 50).shape
    (50, 300)
    """
    from sctree.models.decoder.joint import fit_jointly
    from sctree.models.decoder.model import Decoder

    config = configure(PRESETS, preset, options, joint=joint, n_steps=n_steps)
    stored = read_tree(adata, key, follow_obs=False)
    _store.claim(adata, stored.key, TREE, [], copy=copy)
    require_cells(adata, MIN_CELLS)
    seed = seed_from(rng)
    fitted_with = stored.entry["params"]
    if config.joint and fitted_with.get("groupby") is not None:
        raise ValueError(
            "Joint training makes new clusters, so it cannot start from a tree over `groupby`. Pass `joint=False`."
        )
    if layer is None and not use_raw:
        fitted = Query.fitted(adata, fitted_with)
        layer = fitted.layer
        input_scale = input_scale or fitted.input_scale
    batch_key = fitted_with.get("batch_key") if batch_key is None else batch_key
    batches = decoder_batches(adata, stored, batch_key)
    saved = Checkpoint(checkpoint)
    model = Decoder(config)
    with start_runtime(device) as runtime:
        expression = read_unscaled(Query(adata, layer, use_raw, input_scale=input_scale), runtime)
        genes = GeneSpace.fit(expression, training_genes(adata, expression, mask_var, stored.entry))
        rows = training_rows(stored, batches.codes, n_genes=len(genes.used), max_cells=config.max_cells, seed=seed)
        cells = read_cells(adata, expression, genes, rows, stored.leaf, batches.codes)
        common: dict[str, Any] = {"rng": seed, "runtime": runtime, "checkpoint": saved}
        if config.joint:
            tree = load_model(stored.entry, runtime.device)
            points, features = fitted_input(adata, stored.key, stored.entry, tree, runtime)
            n_leaves = int(fitted_with["n_clusters"])
            routed = fit_jointly(model, cells, tree, points, features, rows=rows, n_leaves=n_leaves, **common)
            parts = {name: part for name, part in stored.entry.items() if name in ("input", "centroids")}
            new_tree = tree_result(stored.key, tree, routed, fitted_with, parts, levels=None)
        else:
            model.fit(cells, stored.tree, stored.entry["nodes"]["code"], **common)
    leaf = routed.leaf if config.joint else stored.leaf
    is_learnt = batches.codes >= 0
    params = {
        "layer": layer,
        "use_raw": expression.matrix.source == "raw.X",
        "mask_var": mask_var if isinstance(mask_var, str | None) else "an array",
        "batch_key": batch_key,
        "input_scale": input_scale,
        "preset": preset,
        "rng": seed,
    }
    entry = {
        "params": params,
        "genes": genes.to_dict(),
        "batches": batches.categories,
        "sizes": cross_counts(leaf[is_learnt], batches.codes[is_learnt], (len(model.paths), len(batches.categories))),
        **model.to_dict(),
        "losses": model.losses,
    }
    if config.joint:
        new_tree.parts = {**new_tree.parts, "decoder": entry}
        result = _store.write(adata, stored.key, new_tree, copy=copy)
    else:
        result = _store.amend(adata, stored.key, {"decoder": entry}, copy=copy)
    saved.remove()
    return result
