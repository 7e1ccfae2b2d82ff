"""The tree of cell states, or over the user's labels."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import Seed, check_integer, configure, listing, public, seed_from
from sctree._columns import as_list, obs_groups
from sctree._input.expression import Scale
from sctree._input.neighbors import stored_neighbors
from sctree._input.space import read_input
from sctree._results.novelty import centroid_parts
from sctree._results.quality import report_flags
from sctree._results.tree import input_field, refit_genes, tree_result
from sctree._settings import logger, warn
from sctree._store.fields import TreeKeys
from sctree._train.checkpoint import Checkpoint
from sctree._train.runtime import start_runtime
from sctree.models.tree.config import MAX_CLUSTERS, MAX_CODES, PRESETS
from sctree.models.tree.stored import TOOL


@public
def hdtree(
    adata: AnnData,
    *,
    n_clusters: int | None = None,
    groupby: str | Sequence[str] | None = None,
    depth: int | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    mask_var: str | np.ndarray | None = None,
    batch_key: str | Sequence[str] | None = None,
    batch_strength: float = 1.0,
    input_scale: Scale | None = None,
    keep_genes: str | Sequence[str] = (),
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

    Genes are weighted by how well similar cells agree on them, an encoder learns to keep neighbouring cells together,
    and a tree of codes routes cells to the clusters. Each cluster is then refitted on its own genes and components,
    until :ref:`one rule <stopping-rule>` divides none. The tree continues below the clusters, so :func:`cut` can give
    more or fewer of them.

    Parameters
    ----------
    adata
        At least 10 cells: counts, log-normalised or scaled, in memory, backed or lazy.
    n_clusters
        The exact number of clusters, at most 10,000. By default it is chosen from the data. It only cuts the tree.
    groupby
        A column of ``obs`` with up to 1,000 labels of your own. Each becomes one cluster, under its own name, and
        the tree relates them. Cells without a label get the one that they resemble. With several nested columns,
        from coarse to fine, every label of every level is a named node.
    depth
        The most levels below the root, up to 32. By default the tree is as deep as the data make it.
    {use_rep}
    {fit_layer}
    {genes_and_batches}
    keep_genes
        Genes to use although they are left out by default: symbols, or the families ``"receptors"``,
        ``"mitochondrial"``, ``"cell_cycle"``, ``"sex"`` and ``"unmarked"``; see :ref:`nuisance-genes`.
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
    {checkpoint}
    {key_added}
    {rng}
    {device}
    {copy}

    Returns
    -------
    Writes these fields:

    ``obs["hdtree"]``, ``uns["hdtree_colors"]``
        The clusters, in tree order, each named by its node's number, and their colours.
    ``obs["hdtree_confidence"]``
        The estimated probability that a cell just like this one is routed to the same cluster.
    ``obsm["X_hdtree"]``
        The latent positions.
    ``obsm["hdtree_input"]``
        If the fit computed principal components from the genes: those, after any batch correction, for later calls.
    ``obsm["hdtree_path"]``
        The node at each level below the root; -1 below the cell's leaf.
    ``obsm["hdtree_turns"]``
        If a refit split any node: the probability of each step of the path that a refit decided, and else 1.
    ``uns["hdtree"]``
        The parameters, the tree, the model, and the loss curves under ``"losses"``.

    {references_hdtree}

    {examples_after_hdtree}
    >>> adata.obs["hdtree"].nunique()
    3
    """
    config = configure(PRESETS, preset, options, depth=depth, distance=distance, n_steps=n_steps)
    labels, levels = (None, None) if groupby is None else _read_levels(adata, as_list(groupby), n_clusters)
    _check_n_clusters(n_clusters if labels is None else len(labels.categories), adata.n_obs, config.depth)
    if key_added in as_list(groupby):
        raise ValueError(f"The result would replace the labels in adata.obs[{key_added!r}]. Pass another `key_added`.")
    _store.claim(adata, key_added, TOOL, TreeKeys(key_added), copy=copy)
    seed = seed_from(rng)
    neighbors = None if neighbors_key is None else stored_neighbors(adata, neighbors_key, config.n_neighbors)
    source: dict[str, Any] = {"use_rep": use_rep, "layer": layer, "mask_var": mask_var, "input_scale": input_scale}
    source |= {"batch_key": batch_key, "batch_strength": batch_strength}
    saved = Checkpoint(checkpoint)

    from sctree.models.tree.model import HDTree

    with start_runtime(device) as runtime:
        cells = read_input(adata, config, **source, seed=seed, runtime=runtime)
        cells = cells.with_expression(adata, runtime)
        genes = None
        params = {**cells.params, "keep_genes": as_list(keep_genes)}
        if config.refit or labels is not None:
            genes = refit_genes(adata, cells.space, cells.points, params, runtime, cells.expression, is_new_fit=True)
            if genes is None:
                logger.info("The nodes of the tree are fitted on this input, and do not select genes of their own.")
        model = HDTree(config)
        routed = model.fit_predict(
            cells.points,
            genes,
            labels=labels,
            neighbors=neighbors,
            n_leaves=n_clusters or 2,
            rng=seed,
            runtime=runtime,
            checkpoint=saved,
        )
        n_clusters = n_clusters or model.code_tree.n_clusters
        params |= {"n_clusters": n_clusters, "groupby": groupby, "depth": depth, "neighbors_key": neighbors_key}
        params |= {"preset": preset, "rng": seed}
        tree = model.code_tree.tree
        cluster = tree.cluster_of(tree.cut(model.code_tree.n_clusters))[routed.leaf]
        build = partial(tree_result, key_added, model, routed, params, {"input": cells.space.to_dict()}, levels)
        centroids, result = runtime.both(partial(centroid_parts, adata, cells, cluster, seed), build)
    result.parts = {**result.parts, **centroids}
    # Later calls notice a change of the genes through the encoder, provided that it reads them.
    if cells.space.use_rep is None and use_rep is None and model.components and model.components.are_genes:
        result.fields |= input_field(adata, key_added, cells.points)

    logger.info(
        f"The tree has {n_clusters} clusters, down to {tree.depth[tree.cut(n_clusters)].max()} levels deep. "
        f"For fewer or more, up to its {len(tree.leaves)} leaves, call `sctree.tl.cut`. "
        "To divide one, call `sctree.tl.split`."
    )
    report_flags(adata, params, cells.expression, result.fields["obs", key_added])
    written = _store.write(adata, key_added, result, copy=copy)
    saved.remove()
    return written


def _check_n_clusters(n_clusters: int | None, n_cells: int, depth: int) -> None:
    if n_clusters is None:
        return
    check_integer("n_clusters", n_clusters, 1, MAX_CLUSTERS)
    if n_clusters > n_cells:
        raise ValueError(f"`n_clusters={n_clusters}` is more than the {n_cells} cells.")
    if n_clusters > 2**depth:
        raise ValueError(f"A tree of `depth={depth}` has at most {2**depth} clusters.")


def _read_levels(
    adata: AnnData, columns: Sequence[str], n_clusters: int | None
) -> tuple[pd.Categorical, pd.DataFrame | None]:
    """Each cell's finest label and, with several `columns`, a row for each such label with its coarser ones.

    A label that has none above it in some level stands for itself there.
    """
    if n_clusters is not None:
        raise ValueError(
            "`groupby` sets the clusters, so it cannot be combined with `n_clusters`. Call `sctree.tl.cut` later."
        )
    if not columns or len(set(columns)) < len(columns):
        raise ValueError(f"`groupby` needs one column, or several different ones, not {columns!r}.")
    table = pd.DataFrame({column: _read_labels(adata, column) for column in columns})
    levels = table.drop_duplicates().astype(object).dropna(subset=columns[-1])
    labels = table[columns[-1]].array
    if not 2 <= len(labels.categories) <= MAX_CODES:
        raise ValueError(
            f"`groupby` needs 2 to {MAX_CODES:,} labels, but adata.obs[{columns[-1]!r}] has {len(labels.categories):,}."
        )
    for coarse, fine in zip(columns[-2::-1], columns[:0:-1], strict=True):
        above = levels.groupby(fine)[coarse]
        if len(mixed := above.unique()[above.nunique() > 1]):
            raise ValueError(
                f"The levels of `groupby` must nest, from coarse to fine, but {listing(mixed.index)} of "
                f"adata.obs[{fine!r}] lie in several labels of adata.obs[{coarse!r}]: {mixed.index[0]!r} is in "
                f"{listing(filter(pd.notna, mixed.iloc[0]))}."
            )
        levels[coarse] = levels[fine].map(above.first().dropna()).astype(object).where(pd.notna, levels[fine])
    if n_missing := labels.isna().sum():
        warn(
            f"adata.obs[{columns[-1]!r}] is missing for {n_missing} cells, which get the label that they resemble most."
        )
    return labels, levels.drop_duplicates().set_index(columns[-1]) if len(columns) > 1 else None


def _read_labels(adata: AnnData, column: str) -> pd.Categorical:
    """The labels as text. Blank ones are missing."""
    groups = obs_groups(adata, column)
    codes, names = pd.factorize(pd.Index([str(name) if str(name).strip() else None for name in groups.categories]))
    return pd.Categorical.from_codes(np.append(codes, -1)[groups.codes], names).remove_unused_categories()
