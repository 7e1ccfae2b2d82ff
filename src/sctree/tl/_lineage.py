"""Lineages: paths, pseudotime and fates from a fitted tree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

import numpy as np
import pandas as pd

from sctree import _store
from sctree._arguments import check_choice, check_integer, listing, public
from sctree._columns import as_list, group_colors, obs_column, obs_groups, select_cells
from sctree._settings import logger, warn
from sctree._store.fields import lineage_keys
from sctree.models.lineage.fit import LineageFit, Root, find_roots, fit_lineages
from sctree.models.lineage.stored import STATES, TOOL, Graph, state_graph
from sctree.models.lineage.transfer import lineage_fields, warn_of_unreached
from sctree.models.tree.stored import StoredTree, read_latent, read_tree

if TYPE_CHECKING:
    from anndata import AnnData


_MOST_STORED_NAMES = 100
_NEARLY_ALL = 0.9


@public
def lineage(
    adata: AnnData,
    root: str | Sequence[str] | None = None,
    *,
    groupby: str | None = None,
    terminals: str | Sequence[str] | None = None,
    time_key: str | None = None,
    min_links: int | None = None,
    join: bool = False,
    graph: Graph = "neighbors",
    key: str = "hdtree",
    key_added: str = "lineage",
    copy: bool = False,
) -> AnnData | None:
    """Trace lineages from a root, and give each cell a pseudotime and fate probabilities.

    Nothing is trained and nothing is random, so another root costs only another call. Several roots give a forest.
    Cells with no credible connection to a root get NaN, with a warning.

    Parameters
    ----------
    adata
        An AnnData after :func:`hdtree`.
    root
        One or several cell names or, with `groupby`, labels. Each label is a root of its own, which starts at the
        end that lies furthest from other cells. Cells that lie together make one root.
    groupby
        The column of ``obs`` that holds the labels in `root` and `terminals`. Lineages are named after the labels
        at their ends; without it, after the clusters.
    terminals
        The cells or, with `groupby`, the labels at which lineages end. By default they are found, as they are for
        any root that leads to none of these.
    time_key
        A column of ``obs`` with numbers, dates or ordered categories. Without `root`, the earliest cells are the
        root. With it, each root starts at its earliest end. Time has no other influence on the result.
    min_links
        The fewest links between neighbouring cells that make a connection between two groups of cells credible.
        By default 3, or 1 if the tree was fitted on fewer than 80 cells.
    join
        Tie groups without such a connection together where they are closest, so that every cell gets a pseudotime.
    graph
        ``"paper"`` takes paths and pseudotime from the published graph of codes, which joins all cells.
    {cut_key}
    {key_added}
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
        The parameters, each lineage's name and path, and what :func:`ingest` needs.

    References
    ----------
    {cite_hdtree}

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
    if min_links is not None:
        check_integer("min_links", min_links)
    stored = read_tree(adata, key)
    _store.check_key(key_added)
    _store.claim(adata, key_added, TOOL, lineage_keys(key_added), copy=copy)
    if not adata.n_obs:
        raise ValueError("adata has no cells, so none can be the root.")
    labels = None if groupby is None else obs_groups(adata, groupby)
    clock = None if time_key is None else _read_clock(adata, time_key)
    starts = _root_cells(adata, root, groupby, clock)
    ends = {} if terminals is None else _cells_by_name(adata, terminals, groupby)
    for name, cells in ends.items():
        if any(np.array_equal(cells, start) for start in starts):
            raise ValueError(f"{name!r} is both a root and a terminal.")

    states = state_graph(stored, min_links=min_links, join=join or graph == "paper")
    state = np.searchsorted(stored.tree.leaves, stored.leaf)
    roots = find_roots(states, state, starts, clock, are_labels=root is not None and groupby is not None)
    codes = np.asarray(stored.entry["nodes"]["code"]) if graph == "paper" else None
    fit = fit_lineages(states, stored.tree, read_latent(adata, stored), state, roots, ends, codes)

    names = _names(fit, stored, labels)
    params = {
        "root": None if root is None else [str(name) for name in as_list(root)][:_MOST_STORED_NAMES],
        "groupby": groupby,
        "terminals": list(ends) or None,
        "time_key": time_key,
        "min_links": min_links,
        "join": join,
        "graph": graph,
        "key": key,
    }
    lineages = {"name": names, "path": _padded(fit.paths, -1), "pseudotime": _padded(fit.path_times, np.nan)}
    fields = lineage_fields(key_added, names, fit.time, fit.fates)
    if colors := _label_colors(adata, groupby or key, names):
        fields["uns", f"{key_added}_branch_colors"] = colors
    logger.info(f"Lineages: {listing(names)}.")
    warn_of_unreached(fit.time, "Add a root among them, or pass `join=True` to bridge the gaps.")
    _warn_of_undirected(roots, fit.placement.root[state], clock)
    result = _store.Result(
        TOOL, params, {"lineages": lineages, "states": STATES.dump(fit.placement)}, fields, stored.key
    )
    return _store.write(adata, key_added, result, copy=copy)


def _read_clock(adata: AnnData, name: str) -> np.ndarray:
    """A column as numbers that rise with time; NaN where it is missing."""
    column = obs_column(adata, name)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        clock = np.where(column.isna(), np.nan, column.cat.codes)
    elif column.dtype.kind in "mM":
        clock = column.rank(method="dense").to_numpy(dtype=float)
    else:
        clock = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        if (text := column[np.isnan(clock) & column.notna().to_numpy()]).size:
            raise ValueError(
                f"adata.obs[{name!r}] holds {text.iloc[0]!r}, which has no place in time. Use numbers, or an ordered "
                "categorical: `pd.Categorical(values, categories=[...], ordered=True)`."
            )
    if len(np.unique(clock[np.isfinite(clock)])) < 2:
        raise ValueError(f"adata.obs[{name!r}] needs at least two different times to tell which cells are early.")
    return clock


def _root_cells(
    adata: AnnData, root: str | Sequence[str] | None, groupby: str | None, clock: np.ndarray | None
) -> list[np.ndarray]:
    if root is not None:
        return (
            [select_cells(adata, root, None)] if groupby is None else [*_cells_by_name(adata, root, groupby).values()]
        )
    if clock is None:
        raise ValueError(
            "Expression alone does not tell where a lineage starts. Pass `root` (cell names, or labels with "
            "`groupby`) or `time_key`."
        )
    return [np.flatnonzero(clock == clock[np.isfinite(clock)].min())]


def _cells_by_name(adata: AnnData, names: str | Sequence[str], groupby: str | None) -> dict[str, np.ndarray]:
    if not (wanted := as_list(names)):
        raise ValueError("The list of cells or labels is empty.")
    return {str(name): select_cells(adata, name, groupby) for name in wanted}


def _names(fit: LineageFit, stored: StoredTree, labels: pd.Categorical | None) -> list[str]:
    """The given names; for an end that was found, the commonest label there or else its cluster."""
    names = [name for name in fit.names if name is not None]
    for path in fit.paths[len(names) :]:
        stem = stored.cut.names[stored.tree.cluster_of(stored.cut.nodes)[path[-1]]]
        if labels is not None and (there := labels[stored.leaf == path[-1]].value_counts()).any():
            stem = str(there.idxmax())
        options = (stem, *(f"{stem} ({number + 2})" for number in range(len(names))))
        names.append(next(name for name in options if name not in names))
    return names


def _label_colors(adata: AnnData, column: str, names: list[str]) -> list[str]:
    """The colours of the labels that the lineages are named after, if each has one of its own."""
    if column not in adata.obs.columns:
        return []
    colors = dict(zip(map(str, obs_groups(adata, column).categories), group_colors(adata, column), strict=True))
    return [colors[name] for name in names] if colors.keys() >= set(names) else []


def _padded(rows: list[np.ndarray], fill: float) -> np.ndarray:
    width = max(map(len, rows))
    return np.array([np.pad(row, (0, width - len(row)), constant_values=fill) for row in rows])


def _warn_of_undirected(roots: list[Root], root_of_cell: np.ndarray, clock: np.ndarray | None) -> None:
    for number, root in enumerate(roots):
        is_timed = clock is not None and pd.Series(clock[root.cells]).nunique() > 1
        if not is_timed and (root_of_cell[root.cells] == number).sum() > _NEARLY_ALL * (root_of_cell == number).sum():
            warn(
                "A root holds nearly all cells of its lineages, so their direction is arbitrary. "
                "Name a single cell as that root, or pass `time_key`."
            )
            return
