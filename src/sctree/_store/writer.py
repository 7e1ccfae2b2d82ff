"""The one writer: checks that keys are free, makes results safe to save, and writes all or nothing."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from anndata import AnnData

from sctree._arguments import listing
from sctree._settings import logger, warn
from sctree._store import overwrite, provenance
from sctree._store.colors import Colors, chosen_colors, set_colors
from sctree._store.encoding import check_key, storable
from sctree._store.entry import fields_of, input_of, plain, tool_of, weight_shapes
from sctree._store.fields import Field
from sctree._store.migrations import FORMAT_VERSION
from sctree._store.reader import AFTER_CONCAT, changed_sources, current, needs, results

_BOOKKEEPING = ("tool", "format_version", "depends_on", "fields", "provenance")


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
    parts = {name: value for name, value in entry.items() if name not in (*_BOOKKEEPING, "params")}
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
        others = f" The same holds for {', '.join(taken[1:])}." if taken[1:] else ""
        raise ValueError(
            f"{taken[0]} exists and is not from an earlier `{tool}` under this key. Pass another `key_added`, "
            f"or rename or delete it.{others}" + (f" {AFTER_CONCAT}" if others and key not in adata.uns else "")
        )


def write(adata: AnnData, key: str, result: Result, *, copy: bool = False) -> AnnData | None:
    """Replace the result under `key`, and all that depended on it. Returns what a tool returns."""
    target = duplicate(adata) if copy else adata
    write_all(target, {key: result})
    return target if copy else None


def write_all(adata: AnnData, new: Mapping[str, Result], colors: Colors | None = None) -> None:
    """Write several results, each after those that it needs, in the given `colors` where there are any.

    A result that repeats the stored fit leaves what was built on it. One that holds the user's work, or in a query
    is the query's own, moves to a free key with its dependents. Any other is removed with them.
    """
    entries = {key: _entry(result) for key, result in new.items()}
    for key, result in new.items():
        if (source := input_of(entries[key])) in result.fields and source is not None:
            raise ValueError(f"The result would replace its own input, obsm[{source[1]!r}]. Pass another `key_added`.")
    fresh = [key for key in new if not overwrite.is_same_fit(adata, key, entries[key], new[key].fields)]
    removed: list[str] = []
    kept: list[str] = []
    for key in fresh:
        family = [key] * (key in adata.uns) + overwrite.dependents(adata, {key: new[key].fields})
        if new[key].depends_on in family:
            raise ValueError(f"Replacing {key!r} would remove {new[key].depends_on!r}. Pass another `key_added`.")
        has_own_fit = any(not provenance.of(adata.uns[other]).get("mapped") for other in family)
        if (has_own_fit and new[key].origin is not None) or any(overwrite.holds_work(adata, other) for other in family):
            kept += [other for other in family if other not in kept]
        removed += [other for other in family if other not in removed]

    written = {field: value for key in new if key in fresh + removed for field, value in new[key].fields.items()}
    dropped = [field for key in removed for field in fields_of(adata.uns[key]) if field not in written]
    inputs = [field for field in dropped if any(overwrite.is_input(field, entry) for entry in entries.values())]
    staying = [*written, *inputs]
    lost = [name for key in removed if key not in kept for name in _lost(adata, key, entries.get(key), staying)]
    colors = {**chosen_colors(adata, written), **(colors or {})}
    with all_or_nothing(adata):
        moved = _make_room(adata, kept, removed, [field for field in dropped if field not in inputs], written)
        for key, result in new.items():
            if key in fresh + removed:
                _put(adata, key, entries[key], result.fields, [], colors)
                _record(adata, key)
                if adata.n_obs:  # not of a new reference without cells, which would read as a change to the user's
                    logger.info(f"Wrote {_places([*result.fields, ('uns', key)])}.")
            else:
                _repeat(adata, key, entries[key], result.fields)
        note = f"{_places(inputs)} is kept as the new fit's input, although the result that wrote it is removed."
        _report(moved, lost, note if inputs else "")


def amend(
    adata: AnnData,
    key: str,
    parts: Mapping[str, Any],
    fields: Mapping[Field, Any] | None = None,
    *,
    copy: bool = False,
    edit: bool = False,
    keep_copy: bool = False,
    recomputed: Collection[str] = (),
) -> AnnData | None:
    """Add or replace parts of a result, and leave the rest. Returns what a tool returns.

    A part of ``None`` is removed. `edit` marks a change to the structure that a refit must preserve. If the user's
    work would be lost, or with `keep_copy`, the result as it was is copied to a free key. When a field of ``obsm``
    changes, dependent results are removed or go with that copy; those that only have it as input stay, outdated.
    The `recomputed` ones always go, and without a warning, since the caller writes them again.
    """
    target = duplicate(adata) if copy else adata
    fields = fields or {}
    old = plain(current(target, key))
    parts = storable({name: part for name, part in parts.items() if name not in _BOOKKEEPING})
    entry = {name: part for name, part in (old | parts).items() if part is not None or name not in parts}
    arrays = [name for slot, name in fields if slot == "obsm" and name in target.obsm]
    shifted = [name for name in arrays if overwrite.differs(target, ("obsm", name), fields["obsm", name])]
    has_cell_fields = any(slot in ("obs", "obsm") for slot, _ in fields)
    flags = {"amended": has_cell_fields or "decoder" in parts, "edited": edit}
    entry["provenance"] = provenance.moved(old, parts, shifted) | {name: True for name in flags if flags[name]}

    outdated = [other for other in results(target) if _is_outdated_by(target, other, key, entry)]
    removed = [other for other in outdated if target.uns[other].get("depends_on") == key and other not in recomputed]
    removed += recomputed
    removed += [other for other in overwrite.dependents(target, dict.fromkeys(removed, ())) if other != key]
    # An edit may carry the decoder over to the new structure, whereas any other change to it is a new training.
    is_retrained = not edit and provenance.digest(old.get("decoder")) != provenance.digest(entry.get("decoder"))
    remaining = {name: part for name, part in entry.items() if name != "decoder" or not is_retrained}
    is_kept = keep_copy or overwrite.loses_work(target, key, remaining, fields)
    is_kept = is_kept or any(overwrite.holds_work(target, other) for other in removed)

    # The record of the fields that stay must go on showing the user's edits.
    staying = [field for field in [*fields_of(old), input_of(old)] if field is not None and field not in fields]
    edits = {field: provenance.edited_cells(target, old, field) for field in staying if has_cell_fields}
    edited = {field: cells for field, cells in edits.items() if cells is not None}
    dropped = [field for other in removed for field in fields_of(target.uns[other])]
    colors = chosen_colors(target, fields)
    with all_or_nothing(target):
        moved = _make_room(target, [key, *removed] if is_kept else [], removed, dropped, fields)
        _put(target, key, entry, fields, fields_of(old), colors)
        if has_cell_fields:
            entry["provenance"]["cells"] = provenance.record(target, entry, [*fields_of(entry), *edited], edited)
        lost = [repr(other) for other in removed if not is_kept and other not in recomputed]
        unmapped = listing(other for other in outdated if other not in removed)
        note = f"The input of {unmapped} has changed. Before mapping a query with it, fit it again or undo this call."
        _report(moved, lost, note if unmapped else "")
    return target if copy else None


def duplicate(adata: AnnData) -> AnnData:
    """A copy in memory."""
    return adata.to_memory(copy=True) if adata.isbacked else adata.copy()


@contextmanager
def all_or_nothing(adata: AnnData) -> Iterator[None]:
    """Undo every write within the block if it fails or is interrupted."""
    obs = {name: adata.obs[name] for name in adata.obs.columns}
    slots = {slot: dict(getattr(adata, slot)) for slot in ("obsm", "obsp", "varm", "uns")}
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
    header = {"tool": result.tool, "format_version": FORMAT_VERSION, "depends_on": result.depends_on}
    entry = storable({**header, "params": result.params, **result.parts})
    if result.origin is None:
        return entry | {"provenance": {"fit": provenance.digest(entry), "mapped": False}}
    shared = {name: part for name, part in result.origin.items() if name in ("fit", "versions", "history", "sources")}
    return entry | {"provenance": storable(shared) | {"mapped": True}}


def _repeat(adata: AnnData, key: str, entry: Mapping[str, Any], fields: Mapping[Field, Any]) -> None:
    """Restore what later calls changed of the same fit, such as its cut, and keep their additions and names."""
    old = plain(current(adata, key))
    skipped = [*_BOOKKEEPING] if entry["provenance"]["mapped"] else [*_BOOKKEEPING, "names"]
    if overwrite.has_named_clusters(adata, key, fields.get(("obs", key))):
        skipped.append("cuts")
        fields = {field: value for field, value in fields.items() if field[1] not in adata.obs.columns}
    merged = {name: _merged(old.get(name), part) for name, part in entry.items() if name not in skipped}
    parts = {name: part for name, part in merged.items() if provenance.digest(part) != provenance.digest(old.get(name))}
    has_changed = any(overwrite.differs(adata, field, value) for field, value in fields.items())
    amend(adata, key, parts, fields if has_changed else None)
    logger.info(f"uns[{key!r}] already holds this fit, so its names and the results that build on it are kept.")


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{name: _merged(old.get(name), part) for name, part in new.items()}}


def _is_outdated_by(adata: AnnData, other: str, key: str, amended: Mapping[str, Any]) -> bool:
    """Whether `other` agrees with the entry under `key`, but would not with the `amended` one."""
    stamps = [provenance.source_stamp(adata.uns[other], key, source) for source in (adata.uns[key], amended)]
    return stamps[0] != stamps[1] and key in needs(adata, other) and key not in changed_sources(adata, other)


def _lost(adata: AnnData, key: str, entry: Mapping[str, Any] | None, staying: list[Field]) -> list[str]:
    """A removed result's key or, if a new `entry` replaces it, what later calls had added, such as markers and cuts."""
    if entry is None:
        return [repr(key)]
    old = adata.uns[key]
    parts = [name for name, part in old.items() if isinstance(part, Mapping) and "params" in part and name not in entry]
    columns = [name for slot, name in fields_of(old) if slot == "obs" and (slot, name) not in staying]
    return [f"uns[{key!r}][{name!r}]" for name in parts] + [f"obs[{name!r}]" for name in columns]


def _make_room(
    adata: AnnData, kept: list[str], removed: list[str], dropped: list[Field], written: Mapping[Field, Any]
) -> dict[str, str]:
    """Copy the `kept` results, then delete the `removed` entries and `dropped` fields. Returns the keys that moved."""
    changing = [field for field in written if field[0] == "obs" and overwrite.differs(adata, field, written[field])]
    columns = [name for slot, name in [*dropped, *changing] if slot == "obs" and name in adata.obs.columns]
    moved = overwrite.keep_previous(adata, kept, columns, list(written))
    caches = [f"dendrogram_{name}" for name in columns] + [f"{name}_colors" for slot, name in dropped if slot == "obs"]
    for slot, name in [*dropped, *(("uns", name) for name in [*removed, *caches])]:
        if name in getattr(adata, slot):
            del getattr(adata, slot)[name]
    return moved


def _put(
    adata: AnnData, key: str, entry: dict[str, Any], fields: Mapping[Field, Any], earlier: list[Field], colors: Colors
) -> None:
    for (slot, name), value in fields.items():
        getattr(adata, slot)[name] = storable(value) if slot == "uns" else value
        if slot == "obs":
            set_colors(adata, name, value, entry, colors)
    own = [(slot, name) for slot, name in dict.fromkeys([*earlier, *fields]) if slot != "uns" or name in adata.uns]
    entry["fields"] = np.array([f"{slot}/{name}" for slot, name in own], dtype=object)
    entry["provenance"]["shapes"] = np.array(weight_shapes(entry), object)
    adata.uns[key] = entry


def _record(adata: AnnData, key: str) -> None:
    """Note in a new entry what it builds on, and what its fields and its input hold."""
    entry = adata.uns[key]
    is_mapped = entry["provenance"]["mapped"]
    if not is_mapped:
        sources = {other: provenance.source_stamp(entry, other, adata.uns[other]) for other in needs(adata, key)}
        entry["provenance"]["sources"] = sources
    fields = fields_of(entry)
    source = input_of(entry)
    if source is not None and not (is_mapped and "projection" in entry["input"]):
        fields.append(source)
    entry["provenance"]["cells"] = provenance.record(adata, entry, fields, {})


def _report(moved: Mapping[str, str], lost: list[str], note: str) -> None:
    """Warn of what a write has moved or removed. If warnings are errors, that undoes the write."""
    places = ", ".join(f"{old!r} as {new!r}" for old, new in moved.items())
    sentences = [f"Earlier results are kept under new keys: {places}."] if moved else []
    if lost:
        sentences.append(f"This call removes {', '.join(lost)}, which built on the earlier result.")
    if message := " ".join([*sentences, note]).strip():
        warn(message)


def _places(fields: Iterable[Field]) -> str:
    return ", ".join(f"{slot}[{name!r}]" for slot, name in fields)
