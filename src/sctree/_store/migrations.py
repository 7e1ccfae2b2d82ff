"""Brings an entry of ``uns`` from the format that it was written in to the current one, a version at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

FORMAT_VERSION = 1
Entry = Mapping[str, Any]

# The step from each version to the next. A step returns a new entry and leaves the stored one as it is.
_STEPS: dict[int, Callable[[Entry], Entry]] = {}


def migrate(entry: Entry, key: str) -> Entry:
    """The entry under `key` in the current format."""
    if entry["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"adata.uns[{key!r}] has format version {entry['format_version']}, but this sctree reads up to "
            f"version {FORMAT_VERSION}. Upgrade sctree."
        )
    for version in range(int(entry["format_version"]), FORMAT_VERSION):
        entry = {**_STEPS[version](entry), "format_version": version + 1}
    return entry
