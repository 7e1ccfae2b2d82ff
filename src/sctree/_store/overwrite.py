"""Finds the user's work in what a write would overwrite, and keeps it under names that end in ``_previous``."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._columns import in_memory, obs_column
from sctree._store import provenance, tools
from sctree._store.entry import fields_of, input_of, names_a_field, plain, tool_of
from sctree._store.fields import Field
from sctree._store.reader import builds_on, changed_sources, needs, results


def dependents(adata: AnnData, changed: Mapping[str, Iterable[Field]]) -> list[str]:
    """The other results that build, directly or not, on the `changed` ones, which are given with any new fields."""
    reached = {key: [*fields, *fields_of(adata.uns.get(key, {}))] for key, fields in changed.items()}
    while found := [
        other
        for other in results(adata)
        if other not in reached and any(builds_on(adata.uns[other], key, fields) for key, fields in reached.items())
    ]:
        reached |= {other: fields_of(adata.uns[other]) for other in found}
    return [key for key in reached if key not in changed]


def is_input(field: Field, entry: Mapping[str, Any]) -> bool:
    """Whether a new entry's fit has read the field: its ``obsm``, or a column or graph that an argument names."""
    named = [value for name, values in entry["params"].items() if names_a_field(name) for value in np.ravel(values)]
    graphs = [f"{name}_{part}" for name in named for part in ("distances", "connectivities")]
    return field == input_of(entry) or field[1] in [*named, *graphs]


def differs(adata: AnnData, field: Field, value: Any) -> bool:
    """Whether writing `value` would change a field of ``obs`` or ``obsm``."""
    slot, name = field
    if slot not in ("obs", "obsm") or name not in getattr(adata, slot):
        return slot in ("obs", "obsm")
    present = obs_column(adata, name) if slot == "obs" else in_memory(adata.obsm[name])
    if isinstance(value, pd.Categorical) or np.asarray(present).dtype.kind == "O":
        return not np.array_equal(_text(present), _text(value))
    return not np.array_equal(present, value, equal_nan=True)


def is_same_fit(adata: AnnData, key: str, entry: Mapping[str, Any], fields: Mapping[Field, Any]) -> bool:
    """Whether a new entry repeats the fit under `key` or, for a query, the mapping with it."""
    old = adata.uns.get(key, {})
    if provenance.fit_id(old) != provenance.fit_id(entry) or provenance.is_joined(old) or _is_restructured(old):
        return False
    if not entry["provenance"]["mapped"]:
        return not provenance.of(old).get("mapped")
    has_moved = any(differs(adata, field, value) for field, value in fields.items() if field[0] == "obsm")
    return provenance.stamp(old) == provenance.stamp(entry) and not has_moved and not holds_work(adata, key)


def holds_work(adata: AnnData, key: str) -> bool:
    """Whether the user has named or edited the result, or has trained a decoder on it."""
    entry = adata.uns[key]
    if _is_restructured(entry) or _has_own_decoder(entry) or _own_names(entry):
        return True
    columns = [name for slot, name in fields_of(entry) if slot == "obs" and name in adata.obs.columns]
    return provenance.foreign_share(adata, entry) > 0 or any(_own_cells(adata, entry, name).any() for name in columns)


def loses_work(adata: AnnData, key: str, amended: Mapping[str, Any], fields: Mapping[Field, Any]) -> bool:
    """Whether names, edited cells or a decoder would be gone once the entry is `amended` and `fields` are written."""
    entry = adata.uns[key]
    if _has_own_decoder(entry) and "decoder" not in amended:
        return True
    names = _names(amended)
    if len(_node_names(amended)) < len(_node_names(entry)) and (_own_names(entry) & _node_names(entry)) - names:
        return True
    for (slot, name), value in fields.items():
        if slot != "obs" or name not in adata.obs.columns or not (is_own := _own_cells(adata, entry, name)).any():
            continue
        old = _text(obs_column(adata, name))
        new = _text(value)
        is_lost = is_own & (old != new)
        if name in entry.get("cuts", ()):
            # A cluster may be renamed or dropped as a whole, but a coarser cut does not rename it to an ancestor.
            is_renamed = _is_function(old, new) & pd.Index(new).isin([*names - (_node_names(entry) - set(old)), ""])
            remaining = names if _is_restructured(amended) else _node_names(amended)  # edits move cells between names
            is_lost &= ~is_renamed & ~pd.Index(old).isin(remaining)
        if is_lost.any():
            return True
    return False


def has_named_clusters(adata: AnnData, key: str, clusters: Any) -> bool:
    """Whether ``obs[key]`` holds these clusters of a tree under the user's names."""
    entry = adata.uns[key]
    if key not in entry.get("cuts", ()) or key not in adata.obs.columns or not _own_cells(adata, entry, key).any():
        return False
    return bool(_is_function(_text(clusters), _text(obs_column(adata, key))).all())


def _is_restructured(entry: Mapping[str, Any]) -> bool:
    record = provenance.of(entry)
    has_new_paths = entry.get("tool") == tools.TREE and not record.get("mapped") and record.get("versions")
    return bool(record.get("edited") or has_new_paths)


def _has_own_decoder(entry: Mapping[str, Any]) -> bool:
    return "decoder" in entry and (not provenance.of(entry).get("mapped") or provenance.is_amended(entry))


def _own_cells(adata: AnnData, entry: Mapping[str, Any], column: str) -> np.ndarray:
    """The cells whose value in one of the result's columns is the user's: edited, or a name for their cluster."""
    edited = provenance.edited_cells(adata, entry, ("obs", column))
    is_own = np.zeros(adata.n_obs, dtype=bool) if edited is None else edited
    if column in entry.get("cuts", ()):
        written = set(map(str, in_memory(entry["cuts"][column].get("names", ())))) - _own_names(entry)
        codes, labels = pd.factorize(obs_column(adata, column))
        is_name = [str(label) not in written and not str(label).isdecimal() for label in labels]
        is_own = is_own | np.array([*is_name, False])[codes]
    return is_own


def _own_names(entry: Mapping[str, Any]) -> set[str]:
    """A tree's names, unless they came with the fit: from `groupby`, or from a reference."""
    return _names(entry) if provenance.is_amended(entry) else set()


def _names(entry: Mapping[str, Any]) -> set[str]:
    """All names in a tree other than the nodes' numbers."""
    cuts = plain(entry.get("cuts", {})).values()
    pairs = [pair for cut in cuts for pair in zip(cut.get("nodes", ()), cut.get("names", ()), strict=False)]
    return {str(name) for node, name in pairs if name not in (str(node), "")} | _node_names(entry)


def _node_names(entry: Mapping[str, Any]) -> set[str]:
    return set(map(str, in_memory(entry.get("names", {}).get("name", ())))) if "cuts" in entry else set()


def _is_function(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each cell, whether all cells with its `first` label share their `second` label."""
    return pd.Series(second).groupby(first).transform("nunique").to_numpy() == 1


def _text(values: Any) -> np.ndarray:
    codes, labels = pd.factorize(pd.Series(values))
    return np.array([*map(str, labels), ""], dtype=object)[codes]


def keep_previous(adata: AnnData, keys: list[str], columns: Collection[str], reserved: list[Field]) -> dict[str, str]:
    """Copy the results `keys`, and move scanpy's results on the `columns`, to free names. Returns their new keys.

    The copies refer to each other, so each works as its original did.
    """
    analyses = {name: column for name, value in adata.uns.items() if (column := _grouped_by(value)) in list(columns)}
    fields = [("uns", name) for name in [*keys, *analyses]] + [("obs", column) for column in analyses.values()]
    fields += [field for key in keys for field in fields_of(adata.uns[key]) if field[1] in getattr(adata, field[0])]
    cuts = [cut for key in keys for cut in adata.uns[key].get("cuts", ())]
    taken = {*adata.obs.columns, *adata.obsm, *adata.obsp, *adata.uns, *(name for _, name in reserved)}
    for number in itertools.count(1):
        suffix = "_previous" if number == 1 else f"_previous_{number}"
        names = {name: _with_suffix(name, keys if slot == "obsm" else keys + cuts, suffix) for slot, name in fields}
        names |= {cut: cut + suffix for cut in cuts}
        if taken.isdisjoint(names.values()):
            break

    for slot, name in fields:
        if slot == "obs":
            adata.obs[names[name]] = obs_column(adata, name).array.copy()
            for part in ("colors", "sizes"):
                if f"{name}_{part}" in adata.uns:
                    adata.uns[f"{names[name]}_{part}"] = plain(adata.uns[f"{name}_{part}"]).copy()
        elif slot == "uns":
            adata.uns[names[name]] = _renamed(plain(adata.uns[name]), names)
        else:
            getattr(adata, slot)[names[name]] = getattr(adata, slot)[name].copy()
    for key in keys:
        _rename_records(adata, key, names)
    for name in analyses:
        del adata.uns[name]
    return {name: names[name] for name in [*keys, *analyses]}


def _grouped_by(value: Any) -> str | None:
    """The column that a result of ``rank_genes_groups`` or ``paga`` describes."""
    if not isinstance(value, Mapping) or tool_of(value):
        return None
    column = value["params"].get("groupby") if isinstance(value.get("params"), Mapping) else value.get("groups")
    return column if isinstance(column, str) else None


def _with_suffix(name: str, stems: list[str], suffix: str) -> str:
    """A field's name as its tool would have chosen it, had the key in it ended in `suffix`."""
    for stem in sorted(stems, key=len, reverse=True):
        if match := re.fullmatch(f"((?:X_|dendrogram_)?{re.escape(stem)})(_.+)?", name):
            return match[1] + suffix + (match[2] or "")
    return name + suffix


def _renamed(value: Any, names: Mapping[str, str], part: str = "") -> Any:
    """A value of ``uns`` whose references to other results and fields use their new `names`."""
    if isinstance(value, Mapping):
        return {name: _renamed(item, names, str(name)) for name, item in value.items()}
    if not names_a_field(part) or value is None:
        return value
    return names.get(value, value) if np.ndim(value) == 0 else [names.get(item, item) for item in value]


def _rename_records(adata: AnnData, key: str, names: Mapping[str, str]) -> None:
    """Bring the copy's list of fields, its cuts and its provenance in line with the new `names`."""
    entry = adata.uns[names[key]]
    entry["fields"] = np.array([f"{slot}/{names[name]}" for slot, name in fields_of(entry) if name in names], object)
    if "cuts" in entry:
        entry["cuts"] = {names[column]: cut for column, cut in entry["cuts"].items()}
    entry["provenance"] = {"sources": {}} | provenance.renamed(provenance.of(entry), names)
    # A stamp covers the names of the fields that have moved.
    for source in set(needs(adata, key)) - set(changed_sources(adata, key)):
        moved = {"provenance": provenance.renamed(provenance.of(adata.uns[source]), names)}
        source_key = names.get(source, source)
        entry["provenance"]["sources"][source_key] = provenance.source_stamp(entry, source_key, moved)
