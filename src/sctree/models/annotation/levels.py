"""The levels of an annotation, without the chains of terms that divide no cells."""

import numpy as np


def essential_terms(ancestors: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The root, the `wanted` terms, and the lowest terms that join any. `ancestors` has them in its rows."""
    n_wanted = ancestors[:, wanted].sum(1)
    below = ancestors & ~np.eye(len(ancestors), dtype=bool)
    joins = n_wanted > (below * n_wanted).max(1)  # it holds more wanted terms than any one term below it
    return wanted | joins | (np.arange(len(ancestors)) == 0)


def has_long_chains(ancestors: np.ndarray, is_parent: np.ndarray, used: np.ndarray) -> bool:
    """Whether a term that is no leaf, is not `used` and joins no such terms stands directly above another."""
    is_leaf = ~is_parent.any(0)
    redundant = ~essential_terms(ancestors, is_leaf | np.isin(np.arange(len(ancestors)), used))
    return bool(is_parent[np.ix_(redundant, redundant)].any())


def short_paths(is_parent: np.ndarray, depths: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Terms × levels: the dividing terms from the root down to each term, which then repeats.

    A term with several parents goes under the deepest, so that the levels form a tree.
    """
    ancestors = np.eye(len(depths), dtype=bool)
    for term in range(1, len(depths)):  # each comes after its parents
        ancestors[:, term] |= ancestors[:, np.where(is_parent[term], depths, -1).argmax()]
    is_leaf = ~is_parent.any(0)
    wanted = is_leaf | np.isin(np.arange(len(depths)), used)
    # A term above all the leaves divides nothing.
    kept = essential_terms(ancestors, wanted) & (is_leaf | ~ancestors[:, is_leaf].all(1))
    paths = [np.flatnonzero(ancestors[:, term] & kept) for term in range(len(depths))]
    table = np.tile(np.arange(len(depths))[:, None], max(map(len, paths)))
    for term, path in enumerate(paths):
        table[term, : len(path)] = path
    return table
