"""New cells from the decoder."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from sctree import _store
from sctree._arguments import Seed, check_choice, check_integer, public, seed_from
from sctree._columns import select_cells
from sctree._results import lineage as lineages
from sctree._results.decoder import as_anndata, batch_numbers, read_decoder, routed_to
from sctree._results.tree import read_tree
from sctree._store import tools
from sctree._train.runtime import start_runtime
from sctree.models.decoder.cells import Positions, systematic_sample
from sctree.models.tree.stored import StoredTree

Group = str | int | Sequence[str | int]


@public
def generate(
    adata: AnnData,
    n_cells: int,
    *,
    cluster: Group | None = None,
    lineage: str | None = None,
    start: Group | None = None,
    end: Group | None = None,
    groupby: str | None = None,
    graph: Literal["neighbors", "paper"] = "neighbors",
    batch: str | None = None,
    counts: bool | None = None,
    sampler: Literal["flow", "ancestral"] = "flow",
    key: str = "hdtree",
    lineage_key: str = "lineage",
    rng: Seed = 0,
    device: str = "auto",
) -> AnnData:
    """Generate cells: like all the data, like one cluster, or along a path.

    Parameters
    ----------
    adata
        An AnnData after :func:`decoder`. It is not changed, and needs no cells unless `groupby` is given.
    n_cells
        The number of cells, at most a million. With no condition, they follow the data's own proportions.
    cluster
        Generate one or several clusters, by name, or nodes at any level of the tree, by number. Cells that
        the tree would assign elsewhere are drawn again.
    lineage
        Generate along this lineage of :func:`lineage`, from its root to its end.
    start, end
        Generate along the shortest path between these clusters or nodes.
    groupby
        A column of ``obs`` whose labels `cluster`, `start` and `end` name instead.
    graph
        The graph in which the path from `start` to `end` is found, as in :func:`lineage`.
    batch
        Generate this batch alone, if the decoder has a `batch_key`. By default, batches are mixed as in the data.
    counts
        ``True`` gives counts and ``False`` log-normalised values. By default, the scale that the decoder was given.
    sampler
        ``"flow"`` takes 20 deterministic steps from the noise, ``"ancestral"`` the DDPM's 1,000 random ones.
    {cut_key}
    lineage_key
        The key of the lineages.
    {rng}
    {device}

    Returns
    -------
    A new AnnData over the decoder's genes, with

    ``X``
        The cells: a CSR matrix, or an array if the values are scaled.
    ``obs["generated"]``
        ``True``, which tells them from real cells after ``anndata.concat``.
    ``obs["node"]``, ``obs["cluster"]``, ``uns["cluster_colors"]``
        The node that each cell was made for, and that node's cluster, with the names and colours in `adata`.
    ``obs["position"]``
        The position on the path, evenly from 0 to 1; NaN without a path.
    ``obs["size_factor"]``
        With counts: what to divide them by to normalise them as the real cells were, over all their genes.
    ``obs[batch_key]``
        The batch, if the decoder has a `batch_key`.
    ``var["feature_name"]``
        The genes' symbols, if `adata` calls them by ids.
    ``uns["generated"]["fit"]``
        The id of the tree that they were generated from.

    {references_decoder}

    {examples_after_decoder}
    >>> cells = sctree.tl.generate(adata, 50, cluster="B3", groupby="branch")
    >>> path = sctree.tl.generate(adata, 5, start="B0", end="B3", groupby="branch")
    >>> path.obs["position"].tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    from sctree.models.decoder.model import Decoder

    check_integer("n_cells", n_cells, 1, 1_000_000)
    check_choice("sampler", sampler, ("flow", "ancestral"))
    check_choice("graph", graph, ("neighbors", "paper"))
    check_choice("counts", counts, (None, True, False))
    _check_one_condition(cluster, lineage, start, end, groupby)
    stored = read_tree(adata, key)
    entry = read_decoder(stored)
    seed = seed_from(rng)
    random = np.random.default_rng(seed)
    counts = entry["genes"]["scale"] == "counts" if counts is None else counts
    sizes = entry["sizes"] * (stored.tree.leaf_number >= 0)[:, None]  # no dropped cells
    with start_runtime(device) as runtime:
        model = Decoder.from_dict(entry, runtime.device)
        if counts and not model.knows_counts:
            raise ValueError(
                "`counts=True`, but the decoder was not given counts. "
                "Call `sctree.tl.decoder` with the `layer` that holds them."
            )
        accept = None
        if cluster is not None:
            shares = _shares(adata, stored, cluster, groupby)
            sizes = sizes * shares[:, None]
            _check_learnt(sizes.any(), cluster)
            accept = routed_to(shares > 0, stored, runtime, counts=counts)
        if lineage is None and start is None:
            positions = Positions.at(*np.divmod(systematic_sample(sizes.ravel(), n_cells, random), sizes.shape[1]))
        else:
            if lineage is not None:
                _store.result_on(adata, stored.key, tools.LINEAGE, lineage_key)
                found = lineages.StoredLineages(adata, lineage_key)
                path = found.model.paths[found.numbers(lineage)[0]]
                path = path[path >= 0]
            else:
                path = lineages.path_between(adata, stored, start, end, groupby, graph)
            sizes = stored.tree.totals(sizes)[path]
            _check_learnt(sizes[0].any() and sizes[-1].any(), lineage or [start, end])
            batches = systematic_sample(sizes.sum(0), n_cells, random)
            positions = Positions.along(path[sizes.any(1)], model.mean_scores(), batches)
        if batch is not None:
            if entry["params"].get("batch_key") is None:
                raise ValueError("The decoder has no batches. Call `sctree.tl.decoder` with a `batch_key`.")
            positions.batch[:] = batch_numbers(entry, [str(batch)])
        values, unit = model.sample(positions, rng=seed, counts=counts, ancestral=sampler == "ancestral", accept=accept)
    cells = as_anndata(values, positions, adata, stored, counts=counts)
    cells.obs["position"] = np.nan if lineage is None and start is None else np.linspace(0, 1, n_cells)
    if counts:
        cells.obs["size_factor"] = 1 / unit
    return cells


def _check_learnt(has_cells: bool, group: object) -> None:
    if not has_cells:
        raise ValueError(
            f"The decoder was trained on a subset that lacks cells of {group!r}. "
            "Call `sctree.tl.decoder` on cells that include them."
        )


def _check_one_condition(cluster: object, lineage: object, start: object, end: object, groupby: str | None) -> None:
    if (start is None) != (end is None):
        raise ValueError("A path needs both `start` and `end`.")
    if sum(condition is not None for condition in (cluster, lineage, start)) > 1:
        raise ValueError("Pass only one of `cluster`, `lineage`, or `start` with `end`.")
    if groupby is not None and cluster is None and start is None:
        raise ValueError(
            "`groupby` only tells where to find the labels in `cluster`, `start` and `end`. Pass those too."
        )


def _shares(adata: AnnData, stored: StoredTree, group: Any, groupby: str | None) -> np.ndarray:
    """For each leaf, the share of its cells that belong to the group."""
    tree = stored.tree
    if groupby is None:
        return tree.path_totals(tree.mask(stored.all_nodes(group))).astype(float)
    return tree.sizes(stored.leaf[select_cells(adata, group, groupby)]) / tree.sizes(stored.leaf).clip(min=1)
