"""Finds results in an AnnData, and reads them in the current format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sctree._arguments import NotFoundError, hint
from sctree._store.fields import Field
from sctree._store.migrations import migrate

if TYPE_CHECKING:
    from anndata import AnnData


def read(adata: AnnData, key: str, tool: str) -> Mapping[str, Any]:
    """The ``uns`` entry that `tool`, such as ``"tl.hdtree"``, wrote under `key`."""
    entry = adata.uns.get(key)
    if tool_of(entry) != tool:
        others = f" For another fit, pass its key. {hint(key, keys)}" if (keys := keys_of(adata, tool)) else ""
        raise NotFoundError(f"adata.uns[{key!r}] holds no result of `{tool}`. Call `sctree.{tool}` first.{others}")
    return migrate(entry, key)


def read_field(adata: AnnData, slot: str, name: str, tool: str) -> Any:
    """A per-cell or per-gene field that `tool` wrote."""
    if name not in getattr(adata, slot):
        raise NotFoundError(f"adata.{slot}[{name!r}] is missing. Call `sctree.{tool}` again to restore it.")
    return getattr(adata, slot)[name]


def results(adata: AnnData) -> dict[str, str]:
    """The tool behind each of sctree's entries in ``uns``."""
    return {key: tool for key, entry in adata.uns.items() if (tool := tool_of(entry))}


def keys_of(adata: AnnData, tool: str) -> list[str]:
    """The keys of all results of `tool`."""
    return [key for key, other in results(adata).items() if other == tool]


def needs(adata: AnnData, key: str) -> list[str]:
    """The results that this one builds on, or whose latent space is its input."""
    entry = adata.uns[key]
    source = ("obsm", entry.get("input", {}).get("use_rep"))
    others = (other for other in results(adata) if other != key)
    return [other for other in others if other == entry.get("depends_on") or source in fields_of(adata.uns[other])]


def tool_of(entry: Any) -> str | None:
    """The tool that signed a value of ``uns``, or ``None`` if sctree did not write it."""
    return entry.get("tool") if isinstance(entry, Mapping) and "format_version" in entry else None


def fields_of(entry: Mapping[str, Any]) -> list[Field]:
    """The fields that belong to a ``uns`` entry."""
    return [(slot, name) for slot, name in (str(path).split("/", 1) for path in entry["fields"])]


def fit_id(entry: Mapping[str, Any]) -> str:
    """What tells this fit from any other. A query has its reference's. Empty for the files of the first release."""
    return str(entry.get("provenance", {}).get("fit", ""))
