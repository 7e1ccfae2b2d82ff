"""Brings an entry of ``uns`` from the format that it was written in to the current one, a version at a time.

Each version has a module with the ``STEPS`` that lead to it, by tool. They leave the stored entry as it is.
"""

from collections.abc import Mapping
from typing import Any

from sctree._arguments import DataError
from sctree._store.entry import loaded
from sctree._store.migrations import version_2, version_3

FORMAT_VERSION = 3
_STEPS_FROM = {1: version_2.STEPS, 2: version_3.STEPS}


def migrate(entry: Mapping[str, Any], place: str) -> dict[str, Any]:
    """The entry in the current format. `place` is what errors call it."""
    if entry["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"{place} has format version {entry['format_version']}, but this sctree reads up to "
            f"version {FORMAT_VERSION}. Upgrade sctree."
        )
    for version in range(int(entry["format_version"]), FORMAT_VERSION):
        for step in _STEPS_FROM[version].get(entry["tool"], ()):
            entry = loaded(step(entry), place)  # so that a missing key is reported with its place
    return loaded({**entry, "format_version": FORMAT_VERSION}, place)
