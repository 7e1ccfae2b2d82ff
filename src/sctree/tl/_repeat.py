"""Repeats the calls whose results build on a tree, from their stored arguments, once the tree is edited."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import NotFoundError
from sctree._columns import obs_groups
from sctree._results.lineage import cell_states, likeliest, read_lineages
from sctree._results.markers import matrix_arguments
from sctree._settings import warn
from sctree._store import provenance, tools
from sctree.models.tree.stored import StoredTree
from sctree.tl._branch_genes import branch_genes
from sctree.tl._compare import compare
from sctree.tl._compare_genes import compare_genes
from sctree.tl._dendrogram import dendrogram
from sctree.tl._lineage import lineage


def amend_and_repeat(
    adata: AnnData, old: StoredTree, new: StoredTree, parts: Mapping[str, Any], fields: Mapping[_store.Field, Any]
) -> None:
    """Write the edited tree and all that builds on it. If a call fails, the earlier results are kept in a copy."""
    calls = {key: _lineage(adata, key, new) for key in _built_on(adata, tools.LINEAGE, [old.key])}
    calls |= {key: _comparison(adata, key, old, new) for key in _built_on(adata, tools.COMPARISON, [old.key, *calls])}
    orders = [column for column in old.entry["cuts"] if ("uns", f"dendrogram_{column}") in _store.fields_of(old.entry)]

    def attempt(tolerated: tuple[type[Exception], ...]) -> None:
        with _store.all_or_nothing(adata):
            _store.amend(adata, old.key, parts, fields, edit=True, keep_copy=bool(tolerated), recomputed=list(calls))
            for column in orders:
                adata.uns.pop(f"dendrogram_{column}", None)
                if len(fields["obs", column].categories) > 1:
                    dendrogram(adata, key=column)
            for key, call in calls.items():
                try:
                    call()
                except tolerated as error:
                    warn(f"{key!r} could not be computed again for the edited tree. {error}")

    try:
        attempt(())
    except (ValueError, NotFoundError):
        attempt((ValueError, NotFoundError))


def _built_on(adata: AnnData, tool: str, keys: list[str]) -> list[str]:
    """The results of `tool` that depend on one of `keys`, unless they were already outdated."""
    found = [key for key in _store.keys_of(adata, tool) if adata.uns[key].get("depends_on") in keys]
    return [key for key in found if not _store.changed_sources(adata, key)]


def _lineage(adata: AnnData, key: str, new: StoredTree) -> Callable[[], None]:
    """Labels that no longer exist, and cells' names, which are not stored, are found from the lineages themselves."""
    stored = read_lineages(adata, key)
    params = dict(stored.entry["params"])
    is_cut = params.get("groupby") in new.entry["cuts"]
    labels = set(new.entry["cuts"][params["groupby"]]["names"] if is_cut else ())
    if not is_cut and params.get("groupby") in adata.obs.columns:
        labels = set(map(str, obs_groups(adata, params["groupby"])[~new.is_dropped].unique()))
    cells = pd.DataFrame({"time": stored.time, "fate": likeliest(stored.fates)}, adata.obs_names)
    cells = cells.assign(root=stored.model.placement.root[cell_states(adata, stored)]).dropna()
    root = params.get("root")
    if stored.model.has_named_root and (root is None or (is_cut and not labels.issuperset(root))):
        params |= {"root": cells.groupby("root")["time"].idxmin().tolist(), "groupby": None}
    if (ends := params.get("terminals")) is not None and not (params.get("groupby") and labels.issuperset(ends)):
        last = cells.groupby("fate")["time"].idxmax()
        last = last[last.isin(adata.obs_names[~new.is_dropped])]  # a lineage goes with its dropped end
        params["terminals"] = {cell: ends[fate] for fate, cell in last.items() if fate < len(ends)} or None

    def repeat() -> None:
        if provenance.of(stored.entry).get("mapped"):
            raise ValueError(
                "It was mapped from a reference. Edit the reference's tree, and then map or share it again."
            )
        lineage(adata, key_added=key, **params)
        if used := stored.entry.get("genes", {}).get("params"):
            matrix = matrix_arguments(adata, used)
            branch_genes(adata, key=key, n_knots=used["n_knots"], input_scale=used["scale"], **matrix)

    return repeat


def _comparison(adata: AnnData, key: str, old: StoredTree, new: StoredTree) -> Callable[[], None]:
    entry = _store.read(adata, key, tools.COMPARISON)
    params = dict(entry["params"])
    if (covariates := params.get("covariates")) is not None and len(covariates) == 1:
        params["covariates"] = str(covariates[0])  # which may be a formula
    lineage_key = params.pop("lineage_key", None)

    def repeat() -> None:
        compare(adata, key_added=key, lineage_key=lineage_key if lineage_key in adata.uns else None, **params)
        if genes := entry.get("genes"):
            tested = np.asarray(genes["members"]["node"])
            is_default = np.isin(tested, old.entry["cuts"][params["tree_key"]]["nodes"]).all()
            nodes = None if is_default else tested[new.tree.holds[tested]].tolist()
            matrix = matrix_arguments(adata, genes["params"])
            compare_genes(adata, key=key, nodes=nodes, min_cells=genes["params"]["min_cells"], **matrix)

    return repeat
