"""Finds results in an AnnData, reads them in the current format, and refuses those that no longer hold."""

from collections.abc import Iterable, Mapping
from typing import Any

from anndata import AnnData

from sctree._arguments import DataError, NotFoundError, hint
from sctree._columns import in_memory, obs_column
from sctree._settings import warn
from sctree._store import provenance, tools
from sctree._store.entry import check_weights, fields_of, input_of, loaded, tool_of
from sctree._store.migrations import migrate

AFTER_CONCAT = (
    "`anndata.concat` drops uns, and with it the models. If the parts share one fit, as a reference and its query do, "
    "join them with `uns_merge='first'`."
)


def read(adata: AnnData, key: str, tool: str) -> dict[str, Any]:
    """The ``uns`` entry that `tool`, such as ``"tl.hdtree"``, wrote under `key`."""
    if tool_of(adata.uns.get(key)) != tool:
        raise NotFoundError(_why_missing(adata, key, tool))
    entry = current(adata, key)
    if provenance.is_joined(entry):
        raise DataError(
            f"adata.uns[{key!r}] was joined from different fits, whose cells cannot be read together. Call "
            f"`sctree.{tool}` on all the cells, or map one part onto the other with `sctree.tl.ingest` before `concat`."
        )
    check_weights(entry, f"adata.uns[{key!r}]")
    if (source := entry.get("depends_on")) in changed_sources(adata, key):
        raise DataError(
            f"adata.uns[{key!r}] was computed from an earlier {source!r}, which has since been replaced. "
            f"Call `sctree.{tool}` again."
        )
    return entry


def current(adata: AnnData, key: str) -> dict[str, Any]:
    """The entry under `key` in memory and in the current format, unchecked."""
    place = f"adata.uns[{key!r}]"
    return migrate(loaded(adata.uns[key], place), place)


def read_field(adata: AnnData, slot: str, name: str, tool: str) -> Any:
    """A per-cell or per-gene field that `tool` wrote, in memory."""
    if name not in getattr(adata, slot):
        raise NotFoundError(f"adata.{slot}[{name!r}] is missing. Call `sctree.{tool}` again to restore it.")
    for key in keys_of(adata, tool):
        if (slot, name) in fields_of(adata.uns[key]) and (problem := foreign_cells(adata, key)):
            warn(f"{problem} Call `sctree.{tool}` again. To join a reference and its query, use `uns_merge='first'`.")
    return obs_column(adata, name) if slot == "obs" else in_memory(getattr(adata, slot)[name])


def foreign_cells(adata: AnnData, key: str) -> str | None:
    """A sentence on the cells whose values the result did not write, if there are any."""
    if not (share := provenance.foreign_share(adata, adata.uns[key])):
        return None
    slot, name = provenance.anchor_of(adata.uns[key])
    return (
        f"In about {max(share, 0.01):.0%} of the cells, adata.{slot}[{name!r}] is not what the fit in "
        f"adata.uns[{key!r}] wrote: it was edited, or the cells have another fit or none."
    )


def results(adata: AnnData) -> dict[str, str]:
    """The tool behind each of sctree's entries in ``uns``."""
    return {key: tool for key, entry in adata.uns.items() if (tool := tool_of(entry))}


def keys_of(adata: AnnData, tool: str) -> list[str]:
    """The keys of all results of `tool`."""
    return [key for key, other in results(adata).items() if other == tool]


def result_on(adata: AnnData, tree_key: str, tool: str, given: str | None) -> str | None:
    """The key of a result of `tool` on this tree: the `given` one, else that of the tool's default key, else any."""
    if given is not None:
        read(adata, given, tool)  # refuses what is missing
        if (other := _tree_of(adata, given)) != tree_key:
            raise DataError(f"adata.uns[{given!r}] was computed on the tree {other!r}, not on {tree_key!r}.")
        return given
    keys = [key for key in keys_of(adata, tool) if _tree_of(adata, key) == tree_key]
    return min(keys, key=lambda key: (f"tl.{key}" != tool, key), default=None)


def _tree_of(adata: AnnData, key: str) -> str:
    """A comparison may build on lineages, which build on the tree."""
    source = adata.uns[key].get("depends_on")
    return _tree_of(adata, source) if source in keys_of(adata, tools.LINEAGE) else source


def needs(adata: AnnData, key: str) -> list[str]:
    """The results that this one builds on, or whose latent space is its input."""
    entry = adata.uns[key]
    others = (other for other in results(adata) if other != key)
    return [other for other in others if builds_on(entry, other, fields_of(adata.uns[other]))]


def builds_on(entry: Mapping[str, Any], key: str, fields: Iterable[tuple[str, str]]) -> bool:
    """Whether the entry builds on the result `key`, which has these `fields`."""
    return entry.get("depends_on") == key or input_of(entry) in list(fields)


def changed_sources(adata: AnnData, key: str) -> list[str]:
    """Those of `needs` that were fitted again or have moved since this result was computed."""
    entry = adata.uns[key]
    stamps = provenance.of(entry).get("sources", {})
    now = {other: provenance.source_stamp(entry, other, adata.uns[other]) for other in needs(adata, key)}
    return [other for other in now if now[other] != stamps.get(other, provenance.stamp({}))]


def input_has_changed(adata: AnnData, entry: Mapping[str, Any]) -> bool:
    """Whether the field of ``obsm`` that the result was fitted on is known to hold other values now."""
    source = input_of(entry)
    edited = None if source is None else provenance.edited_cells(adata, entry, source)
    if edited is None:  # a query that was mapped from its genes never held the input
        return bool(provenance.of(entry).get("mapped")) and "projection" in entry.get("input", {})
    return bool(edited.any())


def _why_missing(adata: AnnData, key: str, tool: str) -> str:
    entry = adata.uns.get(key)
    names = map(str, [*adata.obs.columns, *adata.obsm])
    has_fields = any(name == f"X_{key}" or name.startswith(f"{key}_") for name in names)
    start = f"adata.uns[{key!r}] holds no result of `{tool}`"
    if (other := tool_of(entry)) is not None:
        start += f", but one of `{other}`"
    elif isinstance(entry, Mapping) and ("fields" in entry or "provenance" in entry):
        return f"{start}: it is damaged, and lacks its 'tool' or 'format_version'. Read it again from its file."
    elif entry is None and not keys_of(adata, tool) and has_fields:
        return (
            f"{start}, though fields of that name are there. {AFTER_CONCAT} Otherwise call `sctree.{tool}` first, "
            "after deleting those fields or with another `key_added`."
        )
    others = f" For another fit, pass its key. {hint(key, keys)}" if (keys := keys_of(adata, tool)) else ""
    return f"{start}. Call `sctree.{tool}` first.{others}"
