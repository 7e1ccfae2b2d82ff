"""The tree of cell states."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sctree import _store
from sctree._arguments import Seed, check_integer, configure, public, seed_from
from sctree._input.neighbors import stored_neighbors
from sctree._input.space import prepare_input
from sctree._store.fields import tree_keys
from sctree.models.tree.merging import choose_n_clusters
from sctree.models.tree.stored import OPTIONS, TOOL, Cut
from sctree.models.tree.transfer import fit_entry, tree_fields

if TYPE_CHECKING:
    from os import PathLike

    from anndata import AnnData

    from sctree._input.expression import Scale


@public
def hdtree(
    adata: AnnData,
    *,
    n_clusters: int | None = None,
    depth: int | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    mask_var: str | np.ndarray | None = None,
    batch_key: str | None = None,
    input_scale: Scale | None = None,
    neighbors_key: str | None = None,
    distance: Literal["euclidean", "hyperbolic"] | None = None,
    n_steps: int | None = None,
    preset: Literal["default", "paper"] = "default",
    options: Mapping[str, Any] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    key_added: str = "hdtree",
    rng: Seed = 0,
    device: str = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Fit a tree of cell states with HDTree.

    An encoder learns to keep neighbouring cells together, and a tree of codes divides its latent space. Each
    cluster is a node of that tree, which goes on below the clusters, so :func:`cut` can give more or fewer of them.

    Parameters
    ----------
    adata
        At least 10 cells: counts, log-normalised or scaled, in memory, backed or lazy.
    n_clusters
        The exact number of clusters, at most 500. By default it is chosen from the data.
    depth
        The most levels below the root, up to 32. By default the tree is as deep as the data make it.
    {use_rep}
    {fit_layer}
    {mask_var}
    {batch_key}
    {input_scale}
    neighbors_key
        Train on the neighbours that scanpy stored under this key, such as ``"neighbors"``, instead of searching.
    distance
        The distance in the contrastive loss. By default, the preset's.
    n_steps
        Training steps. By default 18 times the square root of the number of cells, from 200 to 1,000.
    preset
        ``"paper"`` gives the published settings.
    options
        Changes to the preset, by name; see :doc:`/tree`.
    {checkpoint}
    {key_added}
    {rng}
    {device}
    {copy}

    Returns
    -------
    Writes these fields, and removes results that depended on an earlier fit under the same key:

    ``obs["hdtree"]``, ``uns["hdtree_colors"]``
        The clusters, in tree order, each named by its node's number, and their colours.
    ``obs["hdtree_confidence"]``
        The estimated chance that a cell just like this one is routed to the same cluster.
    ``obsm["X_hdtree"]``
        The latent positions.
    ``obsm["hdtree_path"]``
        The node at each level below the root; -1 below the cell's leaf.
    ``uns["hdtree"]``
        The parameters, the tree, the model, and the loss curves under ``"losses"``.

    References
    ----------
    {cite_hdtree}

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200, n_tips=2, mean_counts=5)
    >>> sctree.tl.hdtree(adata, n_clusters=3)
    >>> adata.obs["hdtree"].nunique()
    3
    """
    from sctree.models.tree.config import MAX_CLUSTERS, PRESETS

    config = configure(PRESETS, OPTIONS.keys, preset, options, depth=depth, distance=distance, n_steps=n_steps)
    if n_clusters is not None:
        check_integer("n_clusters", n_clusters, 1, MAX_CLUSTERS)
        if n_clusters > adata.n_obs:
            raise ValueError(f"`n_clusters={n_clusters}` is more than the {adata.n_obs} cells.")
        if n_clusters > 2**config.depth:
            raise ValueError(f"A tree of `depth={config.depth}` has at most {2**config.depth} clusters.")
    _store.check_key(key_added)
    _store.claim(adata, key_added, TOOL, tree_keys(key_added), copy=copy)
    seed = seed_from(rng)
    neighbors = None if neighbors_key is None else stored_neighbors(adata, neighbors_key, config.n_neighbors)

    from sctree._train.device import resolve_device
    from sctree._train.run import training_run
    from sctree.models.tree.fit import fit_hdtree

    target = resolve_device(device)
    points, space = prepare_input(
        adata, use_rep=use_rep, layer=layer, mask_var=mask_var, batch_key=batch_key, input_scale=input_scale, seed=seed
    )
    with training_run(target, checkpoint, points, OPTIONS.identity(config), n_clusters, seed, neighbors):
        fit = fit_hdtree(points, config, n_clusters=n_clusters, seed=seed, device=target, given_neighbors=neighbors)
    tree = fit.model.tree
    cut = Cut.at(tree.cut(n_clusters or choose_n_clusters(tree, fit.links, adata.n_obs)))
    params = {
        "n_clusters": len(cut.nodes),
        "depth": depth,
        "use_rep": use_rep,
        "layer": layer,
        "mask_var": mask_var if isinstance(mask_var, str | None) else "an array",
        "batch_key": batch_key,
        "input_scale": input_scale,
        "neighbors_key": neighbors_key,
        "preset": preset,
        "rng": seed,
    }
    entry = fit_entry(fit) | {"input": space.to_entry(), "cuts": {key_added: cut.to_entry()}}
    fields = tree_fields(entry, key_added, {key_added: cut}, fit.model, fit.latent, fit.leaf)
    return _store.write(adata, key_added, _store.Result(TOOL, params, entry, fields), copy=copy)
