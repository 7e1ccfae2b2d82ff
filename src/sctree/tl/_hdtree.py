"""The tree of cell states."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sctree import _store
from sctree._arguments import Seed, check_integer, configure, public, seed_from
from sctree._input.neighbors import stored_neighbors
from sctree._input.space import InputSpace, Query, prepare_input
from sctree._store.fields import tree_keys
from sctree.models.tree.merging import choose_n_clusters
from sctree.models.tree.stored import TOOL, Cut, cut_fields, read_tree

if TYPE_CHECKING:
    from os import PathLike

    from anndata import AnnData

    from sctree._input.expression import Scale
    from sctree.models.tree.fit import TreeFit
    from sctree.models.tree.model import HDTree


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
    use_rep
        The ``obsm`` key to fit on, or ``"X"`` for the variable genes. By default ``"X_pca"`` if present, else 50
        principal components computed here.
    layer
        The layer to project instead of ``X``.
    mask_var
        The genes to project: a column of ``var`` or a Boolean array.
    batch_key
        The column of ``obs`` whose differences are removed within the model.
    input_scale
        ``"counts"``, ``"log"`` or ``"scaled"``, if the genes' scale is misjudged.
    neighbors_key
        Train on the neighbours that scanpy stored under this key, such as ``"neighbors"``, instead of searching.
    distance
        The distance in the contrastive loss. By default, the preset's.
    n_steps
        Training steps. By default they grow with the number of cells.
    preset
        ``"paper"`` gives the published settings.
    options
        Changes to the preset, by name; see :doc:`/tree`.
    checkpoint
        A file that holds the progress of training, so that the same call resumes after the process is killed. It is
        removed when the fit ends.
    key_added
        The key of the result, and the stem of its fields' names.
    rng
        Seed or generator.
    device
        ``"auto"`` (CUDA when present), ``"cpu"`` or a GPU such as ``"cuda:0"``.
    copy
        Return a copy instead of writing to `adata`.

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
    """
    from sctree.models.tree.config import MAX_CLUSTERS, PRESETS

    config = configure(PRESETS, preset, options, depth=depth, distance=distance, n_steps=n_steps)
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
    with training_run(target, checkpoint, points, config, n_clusters, seed, neighbors):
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
    state = _state(fit) | {"input": space.to_state(), "cuts": {key_added: cut.to_state()}}
    fields = _fields(state, key_added, {key_added: cut}, fit.model, fit.latent, fit.leaf)
    return _store.write(adata, key_added, _store.Result(TOOL, params, state, fields), copy=copy)


def load_model(entry: Mapping[str, Any]) -> HDTree:
    """The stored model, on the CPU."""
    from sctree.models.tree.model import HDTree

    return HDTree.from_state(entry)


def transfer(reference: AnnData, key: str, query: Query, mapped: Mapping[_store.Field, Any]) -> _store.Result:
    """The query's place in the reference's tree, for each of its cuts."""
    entry = _store.read(reference, key, TOOL)
    model = load_model(entry)
    latent = model.encode(InputSpace.from_state(entry["input"]).transform(query))
    has_paths = tree_keys(key).path[1] in reference.obsm
    cuts = {column: read_tree(reference if has_paths else reference[:0], column).cut for column in entry["cuts"]}
    entry = {**entry, "cuts": {column: cut.to_state() for column, cut in cuts.items()}}
    return _store.carried(entry, _fields(entry, key, cuts, model, latent, model.route(latent)))


def _state(fit: TreeFit) -> dict[str, Any]:
    state, tree = fit.model.to_state(), fit.model.tree
    state["nodes"] |= {"size": tree.sizes(fit.leaf), "centroid": tree.means(fit.leaf, fit.latent).astype(np.float32)}
    source, target = np.nonzero(np.triu(fit.links))
    links = {"source": source, "target": target, "count": fit.links[source, target].astype(np.int64)}
    return state | {"links": links, "losses": fit.losses}


def _fields(
    entry: Mapping[str, Any], key: str, cuts: Mapping[str, Cut], model: HDTree, latent: np.ndarray, leaf: np.ndarray
) -> dict[_store.Field, Any]:
    keys = tree_keys(key)
    fields: dict[_store.Field, Any] = {keys.latent: latent, keys.path: model.tree.paths[leaf]}
    for column, cut in cuts.items():
        fields |= cut_fields(entry, column, cut, latent, leaf)
    return fields
