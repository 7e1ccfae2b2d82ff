"""The one writer: checks that keys are free, makes results safe to save, and writes all or nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sctree._arguments import listing
from sctree._columns import default_colors, obs_groups
from sctree._settings import logger
from sctree._store.encoding import check_key, storable
from sctree._store.fields import Field
from sctree._store.migrations import FORMAT_VERSION, migrate
from sctree._store.reader import fields_of, needs, results, tool_of

if TYPE_CHECKING:
    from anndata import AnnData

_SLOTS = ("obsm", "obsp", "varm", "uns")
_BOOKKEEPING = ("tool", "format_version", "params", "depends_on", "fields")


@dataclass
class Result:
    """What one tool leaves in an AnnData."""

    tool: str
    params: Mapping[str, Any]
    parts: Mapping[str, Any]  # goes into uns[key], beside the bookkeeping
    fields: dict[Field, Any] = field(default_factory=dict)
    depends_on: str | None = None  # the key of a result whose refit makes this one stale


def carried(entry: Mapping[str, Any], fields: dict[Field, Any]) -> Result:
    """A reference's result with a query's `fields`, so that getters and plots work on the query too."""
    parts = {name: value for name, value in entry.items() if name not in _BOOKKEEPING}
    return Result(entry["tool"], entry["params"], parts, fields, entry.get("depends_on"))


def claim(adata: AnnData, key: str, tool: str, fields: Iterable[Field], *, copy: bool) -> None:
    """Refuse, before any work is done, if the result could not be written or would replace someone else's."""
    check_key(key)
    if adata.is_view and not copy:
        raise ValueError(
            "adata is a view of another AnnData, so the results would vanish with it. "
            "Make it an object of its own with `adata = adata.copy()`, or pass `copy=True`."
        )
    ours = {("uns", key), *fields_of(adata.uns[key])} if tool_of(adata.uns.get(key)) == tool else set()
    for slot, name in dict.fromkeys([*fields, ("uns", key)]):
        check_key(name)
        if name in getattr(adata, slot) and (slot, name) not in ours:
            raise ValueError(
                f"adata.{slot}[{name!r}] exists and is not from an earlier `{tool}` under this key. "
                "Pass another `key_added`, or rename or delete it."
            )


def write(adata: AnnData, key: str, result: Result, *, copy: bool = False) -> AnnData | None:
    """Replace the result under `key` and drop all that depended on it. Returns what a tool returns."""
    entry = {
        "tool": result.tool,
        "format_version": FORMAT_VERSION,
        "params": result.params,
        "depends_on": result.depends_on,
        **result.parts,
    }
    source = result.parts.get("input", {}).get("use_rep")
    if ("obsm", source) in result.fields:
        raise ValueError(f"The result would replace its own input, obsm[{source!r}]. Pass another `key_added`.")
    target = duplicate(adata) if copy else adata
    with all_or_nothing(target):
        if key in target.uns:
            remove(target, key)
        _put(target, key, storable(entry), result.fields, known=[])
    logger.info(f"Wrote {', '.join(f'{slot}[{name!r}]' for slot, name in [*result.fields, ('uns', key)])}.")
    return target if copy else None


def amend(
    adata: AnnData, key: str, parts: Mapping[str, Any], fields: Mapping[Field, Any] | None = None, *, copy: bool = False
) -> AnnData | None:
    """Add or replace parts of a result, and leave the rest and what depends on it. Returns what a tool returns."""
    target = duplicate(adata) if copy else adata
    with all_or_nothing(target):
        entry = migrate(target.uns[key], key)
        _put(target, key, {**entry, **storable(parts)}, fields or {}, known=fields_of(entry))
    return target if copy else None


def remove(adata: AnnData, key: str) -> None:
    """Drop a result, its fields and all results that depend on it."""
    stale = [other for other in results(adata) if key in needs(adata, other)]
    for slot, name in fields_of(adata.uns.pop(key)):
        _drop(adata, slot, name)
    if stale:
        logger.info(f"Removed {listing(stale)}, which depended on the earlier {key!r}.")
    for other in stale:
        if other in adata.uns:
            remove(adata, other)


def copy_colors(source: AnnData, target: AnnData, columns: Iterable[str]) -> None:
    """Give the target's categorical columns the colours that the same categories have in the source."""
    for name in columns:
        colors = source.uns.get(f"{name}_colors")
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


def _put(adata: AnnData, key: str, entry: dict[str, Any], fields: Mapping[Field, Any], known: list[Field]) -> None:
    for (slot, name), value in fields.items():
        if slot == "obs":
            _drop_derived(adata, name)
        getattr(adata, slot)[name] = storable(value) if slot == "uns" else value
        if isinstance(value, pd.Categorical) and len(value.categories):
            adata.uns[f"{name}_colors"] = storable(default_colors(len(value.categories)))
    paths = [f"{slot}/{name}" for slot, name in dict.fromkeys([*known, *fields])]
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
