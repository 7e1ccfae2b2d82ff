"""Brings an entry of ``uns`` from the format that it was written in to the current one, a version at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from sctree._store import tools
from sctree._store.migrations import lineage, tree

FORMAT_VERSION = 2
Entry = Mapping[str, Any]

# The step from each version to the next, for each tool whose entry changed. It leaves the stored entry as it is.
_STEPS: dict[int, dict[str, Callable[[Entry], Entry]]] = {
    1: {
        tools.LINEAGE: lineage.to_version_2,
        tools.TREE: tree.to_version_2,
    },
}


def migrate(entry: Entry, key: str) -> Entry:
    """The entry under `key` in the current format."""
    if entry["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"adata.uns[{key!r}] has format version {entry['format_version']}, but this sctree reads up to "
            f"version {FORMAT_VERSION}. Upgrade sctree."
        )
    for version in range(int(entry["format_version"]), FORMAT_VERSION):
        step = _STEPS[version].get(entry["tool"], dict)
        entry = {**step(entry), "format_version": version + 1}
    return entry
