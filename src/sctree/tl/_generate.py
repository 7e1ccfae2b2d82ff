"""New cells from the decoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from sctree import _store
from sctree._arguments import Seed, check_choice, check_integer, check_present, public, seed_from
from sctree._columns import as_list, obs_groups, select_cells
from sctree._input.genes import GeneSpace
from sctree.models.decoder.places import Places, apportion
from sctree.models.decoder.stored import read_decoder, tree_input
from sctree.models.lineage import stored as lineages
from sctree.models.tree.stored import StoredTree, read_tree
from sctree.models.tree.transfer import load_model

if TYPE_CHECKING:
    from anndata import AnnData

    from sctree.models.decoder.model import Accept

MAX_CELLS = 1_000_000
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
        the tree would send elsewhere are drawn again.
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
    """
    check_integer("n_cells", n_cells, 1, MAX_CELLS)
    check_choice("sampler", sampler, ("flow", "ancestral"))
    check_choice("graph", graph, ("neighbors", "paper"))
    check_choice("counts", counts, (None, True, False))
    _check_one_condition(cluster, lineage, start, end, groupby)
    stored = read_tree(adata, key)
    entry = read_decoder(stored)
    genes = GeneSpace.from_entry(entry["genes"])
    sizes = np.asarray(entry["sizes"])
    seed = seed_from(rng)
    random = np.random.default_rng(seed)

    from sctree._train.device import resolve_device
    from sctree.models.decoder.model import Decoder

    model = Decoder.from_state(entry, resolve_device(device))
    counts = genes.scale == "counts" if counts is None else counts
    if counts and not model.knows_counts:
        raise ValueError(
            "`counts=True`, but the decoder was not given counts. "
            "Call `sctree.tl.decoder` with the `layer` that holds them."
        )
    accept = None
    if lineage is None and start is None:
        weights = sizes
        if cluster is not None:
            shares = _shares(adata, stored, cluster, groupby)
            weights = sizes * shares[:, None]
            accept = _routed_to(shares > 0, stored, counts=counts)
        _check_learnt(weights.sum(), cluster)
        places = Places.at(*np.divmod(apportion(weights.ravel(), n_cells, random), sizes.shape[1]))
        position = np.full(n_cells, np.nan)
    else:
        if lineage is None:
            first, last = (_nodes(adata, stored, group, groupby) for group in (start, end))
            path = lineages.path_between(adata, first, last, tree_key=stored.key, graph=graph)
        else:
            path = _lineage_path(adata, stored, lineage_key, lineage)
        on_path = stored.tree.totals(sizes)[path]
        _check_learnt(on_path.sum(1)[[0, -1]].min(), lineage or [start, end])
        position = np.linspace(0, 1, n_cells)
        batches = apportion(on_path.sum(0), n_cells, random)
        places = Places.along(path[on_path.any(1)], model.landmarks(), position, batches)
    if batch is not None:
        places.batch[:] = _batch_number(entry, batch)

    blocks = []
    units = []
    for block, unit in model.sample(places, seed=seed, ancestral=sampler == "ancestral", counts=counts, accept=accept):
        blocks.append(block if genes.scale == "scaled" else sparse.csr_matrix(block))
        units.append(unit)
    values = np.concatenate(blocks) if genes.scale == "scaled" else sparse.vstack(blocks, format="csr")
    cells = _annotated(values, adata, stored, genes, places, position)
    if counts:
        cells.obs["size_factor"] = 1 / np.concatenate(units)
    elif not np.isnan(genes.log_base):
        cells.uns["log1p"] = {"base": None if genes.log_base == np.e else genes.log_base}
    return cells


def _check_one_condition(cluster: object, lineage: object, start: object, end: object, groupby: str | None) -> None:
    if (start is None) != (end is None):
        raise ValueError("A path needs both `start` and `end`.")
    if sum(condition is not None for condition in (cluster, lineage, start)) > 1:
        raise ValueError("Pass only one of `cluster`, `lineage`, or `start` with `end`.")
    if groupby is not None and cluster is None and start is None:
        raise ValueError("`groupby` is the column whose labels `cluster`, or `start` and `end`, name. Pass those too.")


def _check_learnt(n_learnt: float, asked: object) -> None:
    if not n_learnt:
        raise ValueError(
            f"The decoder was trained on a subset that lacks cells of {asked!r}. "
            "Call `sctree.tl.decoder` on cells that include them."
        )


def _nodes(adata: AnnData, stored: StoredTree, group: Any, groupby: str | None) -> np.ndarray:
    """The nodes of some clusters, or the leaves in which some labels are at home."""
    if groupby is not None:
        return lineages.leaves_of(stored, _labelled(adata, group, groupby))
    if not as_list(group):
        raise ValueError("The list of clusters is empty.")
    return np.concatenate([stored.nodes_of(name) for name in as_list(group)])


def _shares(adata: AnnData, stored: StoredTree, group: Any, groupby: str | None) -> np.ndarray:
    """For each leaf, the share of its cells that belong to the group."""
    tree = stored.tree
    if groupby is None:
        return tree.under[:, _nodes(adata, stored, group, None)].any(1).astype(float)
    return tree.sizes(stored.leaf[_labelled(adata, group, groupby)]) / tree.sizes(stored.leaf).clip(min=1)


def _labelled(adata: AnnData, labels: Any, groupby: str) -> np.ndarray:
    if not adata.n_obs:
        raise ValueError("`groupby` needs the cells, and adata has none. Name clusters or nodes instead.")
    return select_cells(adata, labels, groupby)


def _routed_to(wanted: np.ndarray, stored: StoredTree, *, counts: bool) -> Accept | None:
    """The test of whether the tree sends cells to the `wanted` leaves, if it can place cells by these genes."""
    transform = tree_input(stored, counts=counts)
    model = load_model(stored.entry)
    if transform is None:
        return None
    return lambda values, batch: wanted[model.route(model.encode(transform(values, batch)))]


def _lineage_path(adata: AnnData, stored: StoredTree, key: str, name: str) -> np.ndarray:
    tree_key = _store.read(adata, key, lineages.TOOL)["depends_on"]
    if tree_key != stored.key:
        raise ValueError(
            f"The lineages in adata.uns[{key!r}] run through the tree {tree_key!r}, not {stored.key!r}. "
            "Pass a matching `key` and `lineage_key`."
        )
    return lineages.lineage_nodes(adata, key, name)


def _batch_number(entry: Mapping[str, Any], batch: str) -> int:
    if entry["params"].get("batch_key") is None:
        raise ValueError("The decoder knows no batches. Call `sctree.tl.decoder` with a `batch_key`.")
    names = [str(name) for name in entry["batches"]]
    check_present(str(batch), names, "the decoder's batches")
    return names.index(str(batch))


def _annotated(
    values: Any, adata: AnnData, stored: StoredTree, genes: GeneSpace, places: Places, position: np.ndarray
) -> AnnData:
    from anndata import AnnData

    entry = read_decoder(stored)
    cut = stored.cut
    names = np.array([*cut.names, None], dtype=object)[stored.tree.cluster_of(cut.nodes)[places.nearest]]
    clusters = pd.Categorical(names, categories=cut.categories).remove_unused_categories()
    obs = pd.DataFrame(
        {"generated": True, "node": places.nearest, "cluster": clusters, "position": position},
        index=[f"generated-{number}" for number in range(len(position))],
    )
    if (batch_key := entry["params"].get("batch_key")) not in (None, *obs.columns):
        obs[batch_key] = pd.Categorical.from_codes(places.batch, list(entry["batches"])).remove_unused_categories()
    cells = AnnData(values, obs=obs, var=_gene_table(adata, genes))
    if stored.column in adata.obs.columns:
        known = obs_groups(adata, stored.column).categories.astype(str)
        colors = dict(zip(known, adata.uns.get(f"{stored.column}_colors", ()), strict=False))
        if colors.keys() >= set(clusters.categories):
            cells.uns["cluster_colors"] = _store.storable([colors[name] for name in clusters.categories])
    return cells


def _gene_table(adata: AnnData, genes: GeneSpace) -> pd.DataFrame:
    """The genes with their symbols and ids. The numbers in ``var`` describe the real cells, so they stay behind."""
    names = pd.Index(genes.names[genes.used].tolist())
    var = adata.var.to_memory() if hasattr(adata.var, "to_memory") else adata.var
    text = var.select_dtypes(exclude=["number", "bool"])
    if np.array_equal(np.asarray(var.index, dtype=str), genes.names):
        return text.iloc[genes.used].copy()
    return text.loc[names].copy() if var.index.is_unique and names.isin(var.index).all() else pd.DataFrame(index=names)
