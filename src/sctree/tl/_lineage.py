"""Lineages: paths, pseudotime and fates from a fitted tree."""

from collections.abc import Mapping, Sequence
from typing import get_args

from anndata import AnnData

from sctree import _store
from sctree._arguments import Seed, check_choice, check_integer, listing, public, require_cells, seed_from
from sctree._columns import as_list, group_colors, obs_groups
from sctree._results.lineage import lineage_fields
from sctree._results.lineage_input import read_cells, read_prior
from sctree._results.tree import read_tree
from sctree._settings import logger
from sctree._store import tools
from sctree._store.fields import LineageKeys
from sctree._train.runtime import start_runtime
from sctree.models.lineage.model import Lineages
from sctree.models.lineage.options import Graph, LineageOptions


@public
def lineage(
    adata: AnnData,
    root: str | Sequence[str] | None = None,
    *,
    groupby: str | None = None,
    terminals: str | Sequence[str] | Mapping[str, str] | None = None,
    time_key: str | None = None,
    transitions: str | None = None,
    min_links: int | None = None,
    join: bool = False,
    graph: Graph = "neighbors",
    key: str = "hdtree",
    key_added: str = "lineage",
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Trace lineages from a root, and give each cell a pseudotime and fate probabilities.

    The cells are grouped into small states, and an end is a state that lies further from all other paths than the
    cells' scatter explains. The search is repeated on 12 resamples of the cells, and only the ends and routes that
    most of them share are kept. A Markov chain on the states gives the fates; see :doc:`/lineages`.
    Several roots may have ends of their own, or converge.

    Cells that no continuum connects to a root get NaN. The samples of a time course can be as far apart as unrelated
    types, and then need `time_key` or `join`. The call warns of such cells, of data without a trajectory, of a closed
    loop, and of a pseudotime that runs against the collection times or the flow.

    Parameters
    ----------
    adata
        An AnnData after :func:`hdtree`.
    root
        One or several cell names or, with `groupby`, labels. Each label is a root of its own, which starts at the
        end that lies furthest from other cells. Cells that lie together make one root. Cell names are not stored.
    groupby
        The column of ``obs`` that holds the labels in `root` and `terminals`. Lineages are named after the labels
        at their ends; without it, after the clusters.
    terminals
        The cells or, with `groupby`, the labels at which lineages end, or a mapping from those to the lineages' names.
        Without a mapping, a lineage that ends at a cell is named after its cluster. By default the ends are found, as
        they are for any root that leads to none of these. An end that disagrees with the times or the flow is refused.
    time_key
        A column of ``obs`` with numbers, dates, ordered categories, or labels such as ``"D2"`` and ``"E8.5"``.
        Without `root`, the earliest cells are the root. With it, each root starts at its earliest end.
    transitions
        What directs the cells. ``"expression"``: the distance from the root alone. ``"time"``, the default with a
        `time_key`: that and the collection times, so the pseudotime is no longer independent of them. Or the key of
        a cells × cells matrix in ``obsp``, from rows to columns, as scVelo, CellRank and moscot give; it needs no root.
    min_links
        Groups of cells with fewer links between neighbouring cells are never connected. By default, the links
        between two groups are only compared with those within them.
    join
        Bridge each gap between groups where it is narrowest, so that every cell gets a pseudotime.
    graph
        ``"paper"`` takes paths and pseudotime from the published graph of codes, which joins all cells.
    {cut_key}
    {key_added}
    {rng}
    {copy}

    Returns
    -------
    Writes these fields:

    ``obs["lineage_pseudotime"]``
        The distance from the cell's root, from 0 to 1.
    ``obsm["lineage_fates"]``
        The probability of ending in each lineage; :func:`~sctree.get.fates` adds the names.
    ``obs["lineage_branch"]``, ``uns["lineage_branch_colors"]``
        The most probable lineage, and the lineages' colours.
    ``obs["lineage_entropy"]``
        The entropy of the fates in nats; 0 for a committed cell.
    ``uns["lineage"]``
        The parameters, each lineage's name, support and path, and what :func:`ingest` needs.

    {references_hdtree}

    Examples
    --------
    >>> adata = sctree.datasets.simulate_tree(200, n_tips=2, mean_counts=5)
    >>> sctree.tl.hdtree(adata, n_steps=100)
    >>> sctree.tl.lineage(adata, "B0", groupby="branch", terminals=["B1", "B2"])
    >>> list(adata.obs["lineage_branch"].cat.categories)
    ['B1', 'B2']
    """
    check_choice("graph", graph, get_args(Graph))
    check_choice("join", join, (True, False))
    check_integer("min_links", min_links, optional=True)
    if transitions is None:
        transitions = "expression" if time_key is None or graph == "paper" else "time"
    if graph == "paper" and transitions != "expression":
        raise ValueError("`graph='paper'` follows expression only, so it cannot be combined with other `transitions`.")
    seed = seed_from(rng)
    stored = read_tree(adata, key)
    require_cells(adata, 3)
    _store.claim(adata, key_added, tools.LINEAGE, LineageKeys(key_added), copy=copy)
    prior = read_prior(adata, stored, root, groupby, terminals, time_key, transitions)

    with start_runtime("cpu") as runtime:
        cells = read_cells(adata, stored, runtime)
        codes = stored.entry["nodes"]["code"] if graph == "paper" else None
        model = Lineages(LineageOptions(join or graph == "paper", min_links or 1))
        model.fit(cells, prior, stored.tree, codes=codes, rng=seed, runtime=runtime)
    bridge = "`join=True`" if time_key else "`time_key`, if they are the samples of a time course, or `join=True`"
    advice = f"Add a root among them, or pass {bridge} to bridge the gaps."
    fields = lineage_fields(key_added, model, cells.leaf, model.cell_time, model.cell_fates, advice)
    logger.info(f"Found the lineages {listing(model.names)}." if model.names else "Found no lineage.")

    if (column := groupby or key) in adata.obs.columns:
        colors = dict(zip(map(str, obs_groups(adata, column).categories), group_colors(adata, column), strict=True))
        if model.names and colors.keys() >= set(model.names):
            fields["uns", f"{key_added}_branch_colors"] = [colors[name] for name in model.names]
    params = {
        "root": [str(label) for label in as_list(root)] if prior.roots_are_labels else None,
        "groupby": groupby,
        "terminals": model.names[: len(prior.terminals)] or None,
        "time_key": time_key,
        "transitions": transitions,
        "min_links": min_links,
        "join": join,
        "graph": graph,
        "key": key,
        "rng": seed,
    }
    parts = model.to_dict() | {"features": "latent" if cells.features is cells.latent else "input"}
    result = _store.Result(tools.LINEAGE, params, parts, fields, stored.key)
    del stored, cells  # writing is the step that needs the most memory
    return _store.write(adata, key_added, result, copy=copy)
