"""A list of the results in an AnnData."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import DataError, NotFoundError, listing, public
from sctree._store import provenance, tools
from sctree._store.reader import foreign_cells

_COLUMNS = ["tool", "input", "given", "n_cells", "builds_on", "extras", "mapped", "problem", "fields"]
# The arguments that bring in knowledge beside the expression.
_GIVEN = (
    *("groupby", "labels_key", "exact_key", "root", "terminals", "time_key", "transitions"),
    *("condition_key", "reference", "sample_key", "covariates", "batch_key", "neighbors_key"),
)
# What later calls add to an entry, by its key there.
_EXTRAS = {
    tools.TREE: {"markers": "markers", "decoder": "decoder"},
    tools.LINEAGE: {"genes": "branch_genes"},
    tools.COMPARISON: {"genes": "compare_genes"},
    tools.ANNOTATION: {"novel_types": "novel_types"},
}


@public
def results(adata: AnnData) -> pd.DataFrame:
    """Which results of sctree an AnnData holds, what each was fitted on, and whether it still holds.

    Parameters
    ----------
    adata
        Any AnnData. A result that is damaged or out of date is listed too, with its problem.

    Returns
    -------
    One row for each result, indexed by the `key` that getters and plots take:

    ``tool``
        The call that made it, such as ``"tl.hdtree"``.
    ``input``
        What it was fitted on, in words.
    ``given``
        The labels, roots, times, conditions and batches that the call was given. ``uns[key]["params"]`` has all of
        its arguments.
    ``n_cells``
        The number of cells at the fit, if that is on record. It differs from ``adata.n_obs`` in a subset or a query.
    ``builds_on``
        The keys of the results that this one was computed from.
    ``extras``
        What later calls have added, such as markers, support and further cuts.
    ``mapped``
        Whether :func:`~sctree.tl.ingest` or :func:`~sctree.get.reference` brought it here from another AnnData.
    ``problem``
        Why it cannot be read or is out of date; missing if nothing is known to be wrong. Changes to ``X`` and to
        layers are not noticed.
    ``fields``
        What it wrote beside ``uns[key]``.

    {examples_after_hdtree}
    >>> sctree.tl.markers(adata)
    >>> sctree.get.results(adata).loc["hdtree", ["tool", "n_cells", "extras"]].astype(str).tolist()
    ['tl.hdtree', '200', 'markers']
    """
    found = _store.results(adata)
    rows = [_describe(adata, key, tool) for key, tool in found.items()]
    table = pd.DataFrame(rows, pd.Index(list(found), name="key"), _COLUMNS)
    return table.astype({"n_cells": "Int64", "mapped": "boolean"})


def _describe(adata: AnnData, key: str, tool: str) -> dict[str, Any]:
    try:
        entry = _store.read(adata, key, tool)
        needed = _store.needs(adata, key)
        return {
            "tool": tool,
            "input": entry["input"]["description"] if "input" in entry else f"the tree {entry['depends_on']!r}",
            "given": _given(entry["params"]),
            "n_cells": int(entry["nodes"]["size"][0]) if tool == tools.TREE else provenance.n_fitted(entry),
            "builds_on": ", ".join(needed),
            "extras": ", ".join(_extras(key, entry)),
            "mapped": bool(provenance.of(entry).get("mapped")),
            "problem": _problem(adata, key, entry),
            "fields": ", ".join(f"{slot}[{name!r}]" for slot, name in _store.fields_of(entry)),
        }
    except (DataError, NotFoundError) as error:
        return {"tool": tool, "problem": str(error)}


def _given(params: Mapping[str, Any]) -> str:
    given = {name: np.ravel(params[name]) for name in _GIVEN if params.get(name) is not None}
    return "; ".join(f"{name}: {listing(values)}" for name, values in given.items() if len(values))


def _extras(key: str, entry: Mapping[str, Any]) -> list[str]:
    extras = [name for part, name in _EXTRAS.get(entry["tool"], {}).items() if part in entry]
    if entry["tool"] == tools.TREE:
        extras += ["support"] if "support" in entry["splits"] else []
        extras += [f"cut {column!r}" for column in entry["cuts"] if column != key]
    return extras


def _problem(adata: AnnData, key: str, entry: Mapping[str, Any]) -> str | None:
    source = entry.get("depends_on")
    if source is not None and source not in _store.results(adata):
        return f"The result {source!r} that it builds on is missing."
    if changed := _store.changed_sources(adata, key):
        return f"{listing(changed)} has changed since this was computed."
    if not provenance.of(entry).get("mapped") and _store.input_has_changed(adata, entry):
        return f"obsm[{entry['input']['use_rep']!r}] has changed since the fit."
    for slot, name in _store.fields_of(entry):
        if name not in getattr(adata, slot):
            return f"{slot}[{name!r}] is missing."
    return foreign_cells(adata, key)
