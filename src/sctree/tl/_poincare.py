"""Fits a Poincaré map."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from sctree import _store
from sctree._arguments import Seed, configure, public, seed_from
from sctree._input.expression import Scale
from sctree._input.neighbors import stored_neighbors
from sctree._input.space import read_input
from sctree._results.poincare import map_fields, read_tree_input
from sctree._results.tree import refit_genes
from sctree._store.fields import MapKeys
from sctree._store.tools import POINCARE, TREE
from sctree._train.checkpoint import Checkpoint
from sctree._train.runtime import start_runtime
from sctree.models.poincare.config import PRESETS
from sctree.models.tree.config import HDTreeConfig


@public
def poincare(
    adata: AnnData,
    *,
    n_components: int = 2,
    n_steps: int | None = None,
    preset: Literal["default", "paper"] = "default",
    options: Mapping[str, Any] | None = None,
    tree_key: str | None = "hdtree",
    use_rep: str | None = None,
    layer: str | None = None,
    mask_var: str | np.ndarray | None = None,
    batch_key: str | Sequence[str] | None = None,
    batch_strength: float = 1.0,
    input_scale: Scale | None = None,
    neighbors_key: str | None = None,
    checkpoint: str | PathLike[str] | None = None,
    key_added: str = "poincare",
    rng: Seed = 0,
    device: str = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Embed cells in the Poincaré disk, a hyperbolic map with room for branches.

    A small network learns to keep each cell's neighbours near it, and long distances proportional to paths through
    the data. It is stored, so :func:`~sctree.tl.ingest` can place new cells. The most central cells lie at the origin
    until :func:`~sctree.tl.recenter` puts others there. After :func:`hdtree`, the map also shows the types that only
    the tree's nodes tell apart. No tree is needed. See :doc:`/poincare`.

    Parameters
    ----------
    adata
        The cells.
    n_components
        The dimensions of the map, at most 128.
    n_steps
        Training steps. By default 90 to 180, set by the number of cells; more give finer detail.
    preset
        ``"paper"`` gives Contrastive Poincaré Maps as published.
    options
        Changes to the preset, such as ``{"global_weight": 12}``. :doc:`/poincare` lists them.
    tree_key
        The tree whose input, batch correction, latent space and nodes the map uses, if it was fitted on these cells
        without labels and the arguments below name no other input. ``None`` ignores it.
    {use_rep}
    {fit_layer}
    {genes_and_batches}
    neighbors_key
        Train on the neighbours that scanpy stored under this key, such as ``"neighbors"``, instead of searching.
        All cells then train, so the time grows with their number.
    {checkpoint}
    {key_added}
    {rng}
    {device}
    {copy}

    Returns
    -------
    Writes these fields, shown for the default key, to `adata` or to the copy that it returns.

    ``obsm["X_poincare"]``
        Each cell's coordinates, strictly inside the unit ball.
    ``obs["poincare_distance"]``
        Each cell's hyperbolic distance from the origin.
    ``uns["poincare"]``
        The parameters, the model with its own copy of the tree, and its loss curves.

    References
    ----------
    {cite_poincare}

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200)
    >>> sctree.tl.poincare(adata, n_steps=30)
    >>> bool(np.linalg.norm(adata.obsm["X_poincare"], axis=1).max() < 1)
    True
    """
    from sctree.models.poincare.model import PoincareMap
    from sctree.models.poincare.tree_input import MapInput, TreeInput
    from sctree.models.tree.model import HDTree

    # The argument's default must not hide a value in `options`.
    dimensions = None if n_components == 2 and isinstance(n_components, int) else n_components
    config = configure(PRESETS, preset, options, n_components=dimensions, n_steps=n_steps)
    seed = seed_from(rng)
    _store.claim(adata, key_added, POINCARE, MapKeys(key_added), copy=copy)
    saved = Checkpoint(checkpoint)
    n_neighbors = max(config.n_neighbors, config.path_neighbors)
    neighbors = None if neighbors_key is None else stored_neighbors(adata, neighbors_key, n_neighbors)
    source: dict[str, Any] = {"use_rep": use_rep, "layer": layer, "mask_var": mask_var, "input_scale": input_scale}
    source |= {"batch_key": batch_key, "batch_strength": batch_strength}
    is_plain = config.positives != "neighbors" or neighbors is not None
    if is_plain or (tree_key == "hdtree" and tree_key not in _store.keys_of(adata, TREE)):
        tree_key = None
    with start_runtime(device) as runtime:
        found = None if tree_key is None else read_tree_input(adata, tree_key, source, runtime)
        cells = found[0] if found else read_input(adata, config, **source, seed=seed, runtime=runtime)
        tree, genes, latent = found[1:] if found else (None, None, None)
        if tree is None and not is_plain:
            genes = refit_genes(adata, cells.space, cells.points, cells.params, runtime, cells.expression)
            if genes is not None:
                tree = HDTree(HDTreeConfig())
                latent = tree.fit_encoder(cells.points, genes, rng=seed, runtime=runtime)
        extension = None if tree is None else TreeInput(tree, config.node_noise)
        inputs = extension.transform(cells.points, genes, runtime, latent) if extension else MapInput.of(cells.points)
        model = PoincareMap(config).fit(inputs, neighbors, rng=seed, runtime=runtime, checkpoint=saved)
        fields = map_fields(key_added, model.transform(inputs.values, runtime=runtime))
    params = {"n_components": config.n_components, "preset": preset, "neighbors_key": neighbors_key, "rng": seed}
    params["tree_key"] = tree_key if found else None
    entry = {**model.to_dict(), "input": cells.space.to_dict(), "losses": model.losses}
    entry |= {"tree": extension.to_dict()} if extension else {}
    result = _store.write(adata, key_added, _store.Result(POINCARE, params | cells.params, entry, fields), copy=copy)
    saved.remove()
    return result
