"""The one writer: checks that keys are free, makes results safe to save, and writes all or nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sctree._columns import default_colors, obs_column, obs_groups
from sctree._settings import logger
from sctree._store import losses, provenance
from sctree._store.encoding import check_key, storable
from sctree._store.entry import empty_parts, fields_of, in_memory, input_of, tool_of
from sctree._store.fields import Field
from sctree._store.migrations import FORMAT_VERSION
from sctree._store.reader import AFTER_CONCAT, current, needs

if TYPE_CHECKING:
    from anndata import AnnData

_SLOTS = ("obsm", "obsp", "varm", "uns")
_BOOKKEEPING = ("tool", "format_version", "params", "depends_on", "fields", "provenance")


@dataclass
class Result:
    """What one tool leaves in an AnnData."""

    tool: str
    params: Mapping[str, Any]
    parts: Mapping[str, Any]  # goes into uns[key], beside the bookkeeping
    fields: dict[Field, Any] = field(default_factory=dict)
    depends_on: str | None = None  # the key of a result whose refit makes this one stale
    origin: Mapping[str, Any] | None = None  # for a query, the provenance of the reference's result


def carried(entry: Mapping[str, Any], fields: dict[Field, Any]) -> Result:
    """A reference's result with a query's `fields`, so that getters and plots work on the query too."""
    parts = {name: value for name, value in entry.items() if name not in _BOOKKEEPING}
    return Result(entry["tool"], entry["params"], parts, fields, entry.get("depends_on"), provenance.of(entry))


def claim(adata: AnnData, key: str, tool: str, fields: Iterable[Field], *, copy: bool) -> None:
    """Refuse, before any work is done, if the result could not be written or would replace someone else's."""
    check_key(key)
    if adata.is_view and not copy:
        raise ValueError(
            "adata is a view of another AnnData, so the results would vanish with it. "
            "Make it an object of its own with `adata = adata.copy()`, or pass `copy=True`."
        )
    ours = {("uns", key), *fields_of(adata.uns[key])} if tool_of(adata.uns.get(key)) == tool else set()
    taken = []
    for slot, name in dict.fromkeys([*fields, ("uns", key)]):
        check_key(name)
        if name in getattr(adata, slot) and (slot, name) not in ours:
            taken.append(f"adata.{slot}[{name!r}]")
    if taken:
        message = (
            f"{taken[0]} exists and is not from an earlier `{tool}` under this key. "
            "Pass another `key_added`, or rename or delete it."
        )
        if len(taken) > 1:
            message += f" The same holds for {', '.join(taken[1:])}."
        if len(taken) > 1 and key not in adata.uns:
            message += f" {AFTER_CONCAT}"
        raise ValueError(message)


def write(adata: AnnData, key: str, result: Result, *, copy: bool = False) -> AnnData | None:
    """Replace the result under `key` and drop all that depended on it. Returns what a tool returns."""
    target = duplicate(adata) if copy else adata
    write_all(target, {key: result})
    return target if copy else None


def write_all(adata: AnnData, new: Mapping[str, Result]) -> None:
    """Replace several results at once, each after those that it needs. Warns first of what the user loses."""
    entries = {key: _entry(result) for key, result in new.items()}
    for key, result in new.items():
        if (source := input_of(entries[key])) in result.fields and source is not None:
            raise ValueError(f"The result would replace its own input, obsm[{source[1]!r}]. Pass another `key_added`.")
    written = {field: value for result in new.values() for field, value in result.fields.items()}
    replaced = [key for key in new if key in adata.uns]
    stale = losses.dependents(adata, {key: result.fields for key, result in new.items()})
    for key, result in new.items():
        if result.depends_on in stale:
            raise ValueError(f"Replacing {key!r} would remove {result.depends_on!r}. Pass another `key_added`.")

    going = [field for key in [*replaced, *stale] for field in fields_of(adata.uns[key])]
    dropped = [field for field in going if field not in written and field[1] in getattr(adata, field[0])]
    inputs = [field for entry in entries.values() for field in losses.inputs_among(dropped, entry)]
    going = [field for field in going if field not in inputs]
    kept: dict[str, str] = {}
    for key in [*replaced, *stale]:
        kept |= losses.columns_to_keep(adata, key, going, written, None)
    losses.warn_of_replacing(adata, {key: entries[key] for key in replaced}, stale, going, written, inputs, kept)

    colors = _own_colors(adata, written)
    with all_or_nothing(adata):
        _clear(adata, [*replaced, *stale], going, kept)
        for key, result in new.items():
            _put(adata, key, entries[key], result.fields, known=[], colors=colors)
            _record(adata, key, is_mapped=result.origin is not None)
    for key, result in new.items():
        logger.info(f"Wrote {', '.join(f'{slot}[{name!r}]' for slot, name in [*result.fields, ('uns', key)])}.")


def amend(
    adata: AnnData,
    key: str,
    parts: Mapping[str, Any],
    fields: Mapping[Field, Any] | None = None,
    *,
    copy: bool = False,
    drop_outdated: bool = False,
) -> AnnData | None:
    """Add or replace parts of a result, and leave the rest. Returns what a tool returns.

    A part of ``None`` is removed. Results that rest on a field of ``obsm`` that changes stay, marked as outdated,
    unless `drop_outdated`.
    """
    target = duplicate(adata) if copy else adata
    fields = fields or {}
    old = _plain(current(target, key))
    parts = storable({name: part for name, part in parts.items() if name not in _BOOKKEEPING or name == "params"})
    entry = {name: part for name, part in (old | parts).items() if part is not None or name not in parts}
    if fields:
        moved = [name for (slot, name), value in fields.items() if _moves(target, (slot, name), value)]
        entry["provenance"] = {**provenance.of(old), **provenance.moved(old, parts, moved), "amended": True}
    outdated = losses.outdated(target, key, entry)
    stale = []
    if drop_outdated:
        stale = [*outdated, *losses.dependents(target, dict.fromkeys(outdated, ()))]
        stale = [other for other in stale if other != key]
        outdated = []
    going = [field for other in stale for field in fields_of(target.uns[other])]
    kept = losses.columns_to_keep(target, key, fields, fields, entry)
    for other in stale:
        kept |= losses.columns_to_keep(target, other, going, {}, None)
    losses.warn_of_amending(key, stale, outdated, kept)

    # The record of the fields that stay must go on showing the user's edits.
    staying = [field for field in [*fields_of(old), input_of(old)] if field is not None and field not in fields]
    edits = {field: provenance.edited_cells(target, old, field) for field in staying if fields}
    edited = {field: cells for field, cells in edits.items() if cells is not None}
    recorded = list(dict.fromkeys([*fields_of(old), *fields, *edited]))
    colors = _own_colors(target, fields)
    with all_or_nothing(target):
        _clear(target, stale, going, kept)
        for other in outdated:  # an entry of the first release has yet to record what it built on
            target.uns[other] = provenance.with_source(target.uns[other], key, old)
        _put(target, key, entry, fields, known=fields_of(old), colors=colors)
        if fields:
            entry["provenance"]["cells"] = provenance.record(target, entry, recorded, edited)
    return target if copy else None


def copy_colors(source: AnnData, target: AnnData, columns: Iterable[str]) -> None:
    """Give the target's categorical columns the colours that the same categories have in the source."""
    for name in columns:
        colors = in_memory(source.uns.get(f"{name}_colors"))
        if colors is None or f"{name}_colors" not in target.uns or name not in source.obs.columns:
            continue
        known = dict(zip(obs_groups(source, name).categories, colors, strict=False))
        own = zip(obs_groups(target, name).categories, target.uns[f"{name}_colors"], strict=True)
        target.uns[f"{name}_colors"] = storable([known.get(category, color) for category, color in own])


def duplicate(adata: AnnData) -> AnnData:
    """A copy in memory."""
    return adata.to_memory(copy=True) if adata.isbacked else adata.copy()


@contextmanager
def all_or_nothing(adata: AnnData) -> Iterator[None]:
    """Undo every write within the block if it fails or is interrupted."""
    obs = {name: adata.obs[name] for name in adata.obs.columns}
    slots = {slot: dict(getattr(adata, slot)) for slot in _SLOTS}
    try:
        yield
    except BaseException:
        for name in list(adata.obs.columns):
            del adata.obs[name]
        for name, column in obs.items():
            adata.obs[name] = column
        for slot, content in slots.items():
            setattr(adata, slot, content)
        raise


def _entry(result: Result) -> dict[str, Any]:
    """A result as its entry in ``uns``, still without its fields and their record."""
    entry = storable(
        {
            "tool": result.tool,
            "format_version": FORMAT_VERSION,
            "params": result.params,
            "depends_on": result.depends_on,
            **result.parts,
        }
    )
    if result.origin is None:
        return entry | {"provenance": {"fit": provenance.digest(entry), "mapped": False}}
    shared = {name: part for name, part in result.origin.items() if name in ("fit", "versions", "history", "sources")}
    return entry | {"provenance": storable(shared) | {"mapped": True}}


def _record(adata: AnnData, key: str, *, is_mapped: bool) -> None:
    """Note in a new entry what it builds on, and what its fields and its input hold."""
    entry = adata.uns[key]
    if not is_mapped:
        sources = {other: provenance.source_stamp(entry, other, adata.uns[other]) for other in needs(adata, key)}
        entry["provenance"]["sources"] = sources
    fields = fields_of(entry)
    source = input_of(entry)
    if source is not None and not (is_mapped and "projection" in entry["input"]):
        fields.append(source)
    entry["provenance"]["cells"] = provenance.record(adata, entry, fields, {})


def _plain(value: Any) -> Any:
    """The same with plain dicts, the only ones that anndata can write."""
    return {name: _plain(item) for name, item in value.items()} if isinstance(value, Mapping) else value


def _moves(adata: AnnData, field: Field, value: Any) -> bool:
    slot, name = field
    return slot == "obsm" and name in adata.obsm and not np.array_equal(in_memory(adata.obsm[name]), value)


def _clear(adata: AnnData, keys: list[str], fields: list[Field], kept: Mapping[str, str]) -> None:
    """Copy the columns to be `kept`, then drop entries and fields."""
    for name, copy_name in kept.items():
        adata.obs[copy_name] = obs_column(adata, name).array.copy()
        if f"{name}_colors" in adata.uns:
            adata.uns[f"{copy_name}_colors"] = np.array(in_memory(adata.uns[f"{name}_colors"]), dtype=object)
    for key in keys:
        del adata.uns[key]
    for slot, name in fields:
        _drop(adata, slot, name)


def _own_colors(adata: AnnData, fields: Iterable[Field]) -> dict[str, dict[Any, str]]:
    """By column and category, the colours that the user has chosen in place of scanpy's."""
    chosen = {}
    for slot, name in fields:
        colors = list(in_memory(adata.uns.get(f"{name}_colors", ()))) if slot == "obs" else []
        if colors and name in adata.obs.columns and all(isinstance(color, str) for color in colors):
            usual = {color for size in (10, 20, 28, 102, 103) for color in default_colors(size)}
            if not usual.issuperset(colors):
                chosen[name] = dict(zip(obs_groups(adata, name).categories, colors, strict=False))
    return chosen


def _put(
    adata: AnnData,
    key: str,
    entry: dict[str, Any],
    fields: Mapping[Field, Any],
    known: list[Field],
    colors: Mapping[str, Mapping[Any, str]],
) -> None:
    for (slot, name), value in fields.items():
        if slot == "obs":
            _drop_derived(adata, name)
        getattr(adata, slot)[name] = storable(value) if slot == "uns" else value
        if isinstance(value, pd.Categorical) and len(value.categories):
            usual = zip(value.categories, default_colors(len(value.categories)), strict=True)
            adata.uns[f"{name}_colors"] = storable([colors.get(name, {}).get(label, color) for label, color in usual])
    paths = [f"{slot}/{name}" for slot, name in dict.fromkeys([*known, *fields])]
    empty = empty_parts({name: part for name, part in entry.items() if name != "provenance"})
    entry["provenance"] = {**provenance.of(entry), "empty": np.array(empty, dtype=object)}
    adata.uns[key] = entry | {"fields": np.array(paths, dtype=object)}


def _drop(adata: AnnData, slot: str, name: str) -> None:
    if name in getattr(adata, slot):
        del getattr(adata, slot)[name]
    if slot == "obs":
        _drop_derived(adata, name)


def _drop_derived(adata: AnnData, column: str) -> None:
    """Drop what scanpy cached for a column's old categories and would otherwise reuse."""
    for name in (f"{column}_colors", f"dendrogram_{column}"):
        adata.uns.pop(name, None)
