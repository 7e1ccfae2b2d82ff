"""Where each tool's fields are, given its key."""

from __future__ import annotations

from typing import NamedTuple

from sctree._adata.store import Field


class TreeKeys(NamedTuple):
    """The fields of ``tl.hdtree``."""

    latent: Field
    path: Field
    cluster: Field
    confidence: Field


def tree_keys(key: str) -> TreeKeys:
    """The fields of the tree `key`; a further cut has its own `cluster` and `confidence`."""
    return TreeKeys(("obsm", f"X_{key}"), ("obsm", f"{key}_path"), ("obs", key), ("obs", f"{key}_confidence"))
