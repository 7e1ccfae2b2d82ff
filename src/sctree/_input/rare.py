"""Finds the directions of cell types so rare that they add too little variance to reach the principal components."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from sctree._input.blocks import Block, dense

FEWEST_CELLS = 10_000
_MOST_AXES = 10
_MEMBERS = 10  # the cells whose mean gives a direction
_HELD_OUT = 5  # further cells that must lie far out along it, though they had no part in it
_CANDIDATES = 64
_ROUNDS = 3
_GENES_PER_CHUNK = 512
_MIN_SEPARATION = 3.0  # times the 99th percentile of all cells
_MOST_FROM_ONE_GENE = 0.3


def rare_axes(sample: Sequence[Block], mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """`axes` (genes × components), followed by orthogonal ones along which a small group of cells stands apart.

    The cells in which a rare type's marker is highest are alike in its other markers too, so their mean is long.
    """
    mean = mean.astype(np.float32)
    most = axes.shape[1] + _MOST_AXES
    starts = np.cumsum([0, *(block.shape[0] for block in sample)])

    def residuals(cells: np.ndarray) -> np.ndarray:
        centred = cells - mean
        return centred - (centred @ axes) @ axes.T

    def means_of(members: np.ndarray) -> np.ndarray:
        groups = np.arange(len(members)).repeat(_MEMBERS)
        weights = np.full(members.size, 1 / _MEMBERS, dtype=np.float32)
        chosen = sparse.csc_array((weights, (groups, members.ravel())), shape=(len(members), starts[-1]))
        parts = (chosen[:, starts[i] : starts[i + 1]].tocsr() @ block for i, block in enumerate(sample))
        return residuals(np.asarray(sum(dense(part) for part in parts)))

    # Candidates: for each gene, the cells with its highest residuals.
    members = _top_rows((residuals(dense(block)) for block in sample), _MEMBERS)
    chunks = np.split(members, range(_GENES_PER_CHUNK, len(members), _GENES_PER_CHUNK))
    lengths = np.concatenate([np.linalg.norm(means_of(chunk), axis=1) for chunk in chunks])
    members = _distinct(members[np.argsort(-lengths, kind="stable")])[:_CANDIDATES]
    # Refine: a group's mean gives a direction, and the direction gives a new group.
    for _ in range(_ROUNDS):
        directions = means_of(members)
        scores = np.concatenate([block @ directions.T for block in sample]) - directions @ mean
        members = _top_rows([scores], _MEMBERS)

    # Test each direction on the next cells along it, and keep those that no earlier one explains.
    held_out = np.argsort(-scores, axis=0)[_MEMBERS : _MEMBERS + _HELD_OUT].T
    held_out_score = scores[held_out[:, -1], np.arange(len(held_out))]
    separation = held_out_score / np.quantile(np.abs(scores), 0.99, axis=0).clip(1e-3)
    explained = np.zeros(len(scores), dtype=bool)
    for best in np.argsort(-separation, kind="stable")[: (separation > _MIN_SEPARATION).sum()]:
        new = directions[best] - axes @ (directions[best] @ axes)
        is_new = explained[held_out[best]].mean() < 0.5
        has_several_genes = np.square(new).max() < _MOST_FROM_ONE_GENE * (new @ new)
        if is_new and has_several_genes:
            axes = np.c_[axes, new / np.linalg.norm(new)]
            explained |= scores[:, best] > held_out_score[best] / 2
    return axes[:, :most]


def _distinct(groups: np.ndarray) -> np.ndarray:
    """The groups that are mostly new cells, so that one type's many markers do not crowd out another's."""
    seen: set[int] = set()
    kept = []
    for group in groups:
        if len(seen.intersection(group)) < len(group) / 2:
            kept.append(group)
            seen.update(group)
    return np.array(kept)


def _top_rows(blocks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Columns × `count`: the rows, numbered through all blocks, that hold each column's highest values."""
    values = []
    rows = []
    start = 0
    for block in blocks:
        columns = np.ascontiguousarray(block.T)
        best = np.argpartition(columns, -min(count, len(block)), axis=1)[:, -count:]
        values.append(np.take_along_axis(columns, best, 1))
        rows.append(best + start)
        start += len(block)
    best = np.argpartition(np.hstack(values), -count, axis=1)[:, -count:]
    return np.take_along_axis(np.hstack(rows), best, 1)
