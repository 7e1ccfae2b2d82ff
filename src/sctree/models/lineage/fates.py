"""The fates, as the probabilities with which a Markov chain on the states is absorbed in each end."""

from collections.abc import Mapping

import numpy as np

from sctree._arguments import DataError
from sctree.models.lineage.graph import StateGraph
from sctree.models.tree.paths import EPSILON, core_of


def forward_chain(graph: StateGraph, time: np.ndarray, flows: np.ndarray | None) -> np.ndarray:
    """The weights of steps along the links, or along given `flows`, that favour a gain in pseudotime."""
    links = graph.between if flows is None else flows * graph.between.sum() / flows.sum() + EPSILON * graph.between
    # The slope of a distance along an edge is the cosine between the edge and the gradient.
    lengths = graph.lengths.toarray()
    cosines = (np.nan_to_num(time - time[:, None]) / (lengths * graph.step + EPSILON)).clip(-1, 1)
    return links / (1 + lengths**2) * np.exp(graph.options.forward_bias * cosines)


def named_ends(
    named: Mapping[str, np.ndarray], sizes: np.ndarray, root: np.ndarray, starts: list[int], time: np.ndarray
) -> tuple[list[int], np.ndarray]:
    """Each named lineage's last state, and states × lineages: its absorbing states.

    `named` has the state of each named cell. An end is the latest of the states that mainly hold its cells.
    """
    is_free = root >= 0
    is_free[starts] = False
    absorbing = np.zeros((len(sizes), len(named)), dtype=bool)
    ends = [0] * len(named)
    for number, (name, states) in sorted(enumerate(named.items()), key=lambda item: len(item[1][1])):  # rare ones first
        counts = np.bincount(states, minlength=len(sizes))
        if (root[core_of(counts, sizes)] < 0).all():
            raise DataError(
                f"The terminal {name!r} has no credible connection to a root. Add a root for it, or pass `join=True`."
            )
        if not counts[is_free].any():
            other = "the root" if np.isin(states, starts).all() else "another terminal"
            raise DataError(f"The cells of the terminal {name!r} lie among those of {other}. Name another.")
        absorbing[:, number] = core_of(counts * is_free, sizes)
        ends[number] = int(np.where(absorbing[:, number], time, -np.inf).argmax())
        is_free[ends[number]] = False
    absorbing &= absorbing.sum(1, keepdims=True) == 1
    absorbing[ends] = np.eye(len(ends), dtype=bool)
    return ends, absorbing


def absorption(weights: np.ndarray, absorbing: np.ndarray, is_reached: np.ndarray) -> np.ndarray:
    """States × ends: the probability that a walk meets each end first. `absorbing` marks each end's states.

    A dead end that is no terminal can hold a walk for 10¹⁶ steps, and a linear solver then loses every digit. Removing
    one state at a time needs no subtraction (Grassmann, Taksar and Heyman 1985).
    """
    n_ends = absorbing.shape[1]
    is_transient = is_reached & ~absorbing.any(1)
    fates = absorbing.astype(np.float64)
    steps = np.hstack([weights @ fates, weights[:, is_transient]])[is_transient]
    for state in reversed(range(len(steps))):
        column = n_ends + state
        onward = steps[state, :column]
        onward /= onward.sum()
        steps[:state, :column] += np.outer(steps[:state, column], onward)
    solved = np.eye(steps.shape[1], n_ends)
    for state, onward in enumerate(steps):
        column = n_ends + state
        solved[column] = onward[:column] @ solved[:column]
    fates[is_transient] = solved[n_ends:]
    return fates
