"""The levels of an annotation, without the chains of terms that divide no cells."""

from __future__ import annotations

import numpy as np

from sctree._ontology.outline import essential_terms


def has_long_chains(is_parent: np.ndarray, kept: np.ndarray) -> bool:
    """Whether some term that is not `kept` stands directly above another."""
    return bool(is_parent[np.ix_(~kept, ~kept)].any())


def dividing_terms(ancestors: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The root, the leaves, the terms `used`, and the lowest terms that join any of these."""
    wanted = ancestors.sum(1) == 1
    wanted[used] = True
    return essential_terms(ancestors, wanted)


def shortened(ancestors: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Parents (``[v, u]``: u is directly above v) and depths, once only the terms `kept` are left.

    A term above all the leaves divides nothing, so it has the root's depth.
    """
    above = (ancestors & kept[:, None] & kept & ~np.eye(len(kept), dtype=bool)).astype(np.float32)
    is_parent = ((above > 0) & (above @ above == 0)).T
    holds_all = ancestors[:, ancestors.sum(1) == 1].all(1) & (ancestors.sum(1) > 1)
    depths = np.zeros(len(kept), dtype=np.int64)
    for term in np.flatnonzero(kept & ~holds_all):  # each comes after its parents
        depths[term] = depths[is_parent[term]].max(initial=0) + 1
    return is_parent, depths
