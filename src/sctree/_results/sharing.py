"""Which of a reference's results can travel to a query or to another person, and what they may hold."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import check_present, listing
from sctree._columns import as_list, obs_groups
from sctree._results import annotation, lineage, poincare, scvi, tree
from sctree._settings import warn
from sctree._store import tools
from sctree._store.reader import AFTER_CONCAT

# The module for each tool whose model can map a query, by the tool's name in the file.
# Each has a `transfer` for `tl.ingest`, and most have a `load_model` for `get.model`.
METHODS = {
    tools.TREE: tree,
    tools.LINEAGE: lineage,
    tools.POINCARE: poincare,
    tools.ANNOTATION: annotation,
    tools.SCVI: scvi,
}


def model_keys(reference: AnnData, key: str | Sequence[str] | None) -> list[str]:
    """The wanted results, each after those that it needs. Of all results, those that map no query are left out."""
    tool_of = _store.results(reference)
    ordered: dict[str, None] = {}
    for name in tool_of if key is None else as_list(key):
        check_present(name, tool_of, "the reference's results")
        chain = _with_sources(reference, name, ())
        obstacle = next(filter(None, (_obstacle(reference, other) for other in chain)), None)
        if obstacle is None:
            ordered |= dict.fromkeys(chain)
        elif key is not None:
            raise ValueError(obstacle)
        elif tool_of[name] != tools.COMPARISON:
            warn(f"{name!r} is left out. {obstacle}")
    if not ordered:
        raise ValueError(
            "The reference holds no model. Call a tool such as `sctree.tl.hdtree` on it first, or check the order of "
            f"the arguments: in `tl.ingest`, the query comes first. {AFTER_CONCAT}"
        )
    for name in ordered:
        _store.read(reference, name, tool_of[name])
    return list(ordered)


def anonymized(result: _store.Result, reference: AnnData, known_batches: Collection[str] = ()) -> _store.Result:
    """A reference's result without its novel types, and with numbers for the names of its cells and batches.

    `known_batches` are those that the recipient has itself. A hash would not hide a patient's id, since there are
    few ids to try.
    """
    parts = _numbered_batches(result.parts, known_batches)
    parts.pop("novel_types", None)  # they are groups of the cells that they were found in, and no part of the model
    if result.tool != tools.LINEAGE:
        return replace(result, parts=parts)
    # Any label may be that of a cell or a sample. A query needs none of the root's, but it does need the lineages'.
    params = {**result.params, "root": None, "terminals": None}
    names = lineage_aliases(reference, parts["lineages"]["name"])
    parts["lineages"]["name"] = list(names.values())
    fields = {
        field: value.rename_categories(names) if isinstance(value, pd.Categorical) else value
        for field, value in result.fields.items()
    }
    return replace(result, params=params, parts=parts, fields=fields)


def lineage_aliases(adata: AnnData, names: Sequence[str]) -> dict[str, str]:
    """Each lineage's name or, if it is named after a cell, a sample or a batch, its number."""
    private = {*_sample_names(adata), *adata.obs_names}
    return {
        name: f"lineage {number + 1}" if not name.isdecimal() and {name, name.rpartition(" (")[0]} & private else name
        for number, name in enumerate(map(str, names))
    }


def _sample_names(reference: AnnData) -> set[str]:
    """The labels in each column of ``obs`` that any result was given as its batches or samples."""
    params = [reference.uns[key]["params"] for key in _store.results(reference)]
    given = [np.asarray(own.get(name)) for own in params for name in ("batch_key", "sample_key")]  # a list may be lazy
    columns = [column for one_or_more in given for column in one_or_more.ravel().tolist()]
    names = [obs_groups(reference, column).categories for column in reference.obs.columns.intersection(columns)]
    return {str(name) for own in names for name in own}


def _numbered_batches(parts: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """A copy of the parts in which each batch but the `known` ones has one number, wherever it is named."""
    numbers: dict[str, int] = {}

    def anonymous(name: str) -> str:
        number = numbers.setdefault(name, len(numbers) + 1)
        return name if name in known or not name else f"reference batch {number}"

    def copy(value: Any, name: str, is_batches: bool) -> Any:
        if isinstance(value, Mapping):
            return {part: copy(value[part], part, is_batches or part == "batches") for part in value}
        if is_batches and name in ("batches", "names"):
            return np.array([anonymous(str(batch)) for batch in value], dtype=object)
        return value

    return copy(parts, "", False)


def _with_sources(reference: AnnData, key: str, above: tuple[str, ...]) -> list[str]:
    needed = [other for other in _store.needs(reference, key) if other not in above]
    return [*(name for other in needed for name in _with_sources(reference, other, (key, *above))), key]


def _obstacle(reference: AnnData, key: str) -> str | None:
    """Why a result cannot map a query, if it cannot."""
    entry = reference.uns[key]
    tool = entry["tool"]
    place = f"reference.uns[{key!r}]"
    if tool == tools.COMPARISON:
        return f"{place} describes the reference's own cells and cannot be mapped. Call `sctree.{tool}` on the query."
    if tool not in METHODS:
        return f"{place} is from `{tool}`, which this version does not know. Upgrade sctree."
    if changed := _store.changed_sources(reference, key):
        return (
            f"{place} was fitted on {listing(changed)}, which has since been recentred or fitted again. "
            f"Undo that, or call `sctree.{tool}` again."
        )
    if (source := entry.get("depends_on")) is not None and source not in _store.results(reference):
        return f"{place} builds on {source!r}, which is no longer there. Fit both again."
    return None
