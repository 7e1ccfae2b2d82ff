"""Finds the directions of cell types so rare that they add too little variance to reach the principal components."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from sctree._input.blocks import Block, dense

FEWEST_CELLS = 10_000
_MOST_AXES = 10
_MEMBERS = 10  # the cells whose mean gives a direction
_WITNESSES = 5  # further cells that must lie far out along it, though they had no part in it
_CANDIDATES = 64
_ROUNDS = 3
_GENES_PER_CHUNK = 512
_STANDING_OUT = 3.0  # times the 99th percentile of all cells
_MOST_FROM_ONE_GENE = 0.3


def rare_axes(sample: Sequence[Block], mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """`axes` (genes × components), followed by orthogonal ones along which a small group of cells stands apart.

    The cells in which a rare type's marker is highest are alike in its other markers too, so their mean is long.
    """
    mean = mean.astype(np.float32)
    most = axes.shape[1] + _MOST_AXES
    starts = np.cumsum([0, *(block.shape[0] for block in sample)])

    def beyond_axes(cells: np.ndarray) -> np.ndarray:
        centred = cells - mean
        return centred - (centred @ axes) @ axes.T

    def means_of(members: np.ndarray) -> np.ndarray:
        groups = np.arange(len(members)).repeat(_MEMBERS)
        weights = np.full(members.size, 1 / _MEMBERS, dtype=np.float32)
        chosen = sparse.csc_array((weights, (groups, members.ravel())), shape=(len(members), starts[-1]))
        parts = (chosen[:, starts[i] : starts[i + 1]].tocsr() @ block for i, block in enumerate(sample))
        return beyond_axes(np.asarray(sum(dense(part) for part in parts)))

    members = _highest((beyond_axes(dense(block)) for block in sample), _MEMBERS)
    chunks = np.split(members, range(_GENES_PER_CHUNK, len(members), _GENES_PER_CHUNK))
    lengths = np.concatenate([np.linalg.norm(means_of(chunk), axis=1) for chunk in chunks])
    members = _distinct(members[np.argsort(-lengths, kind="stable")])[:_CANDIDATES]
    for _ in range(_ROUNDS):
        directions = means_of(members)
        scores = np.concatenate([block @ directions.T for block in sample]) - directions @ mean
        members = _highest([scores], _MEMBERS)

    witnesses = np.argsort(-scores, axis=0)[_MEMBERS : _MEMBERS + _WITNESSES].T
    witness = scores[witnesses[:, -1], np.arange(len(witnesses))]
    standing = witness / np.quantile(np.abs(scores), 0.99, axis=0).clip(1e-3)
    explained = np.zeros(len(scores), dtype=bool)
    for best in np.argsort(-standing, kind="stable")[: (standing > _STANDING_OUT).sum()]:
        new = directions[best] - axes @ (directions[best] @ axes)
        if explained[witnesses[best]].mean() < 0.5 and np.square(new).max() < _MOST_FROM_ONE_GENE * (new @ new):
            axes = np.c_[axes, new / np.linalg.norm(new)]
            explained |= scores[:, best] > witness[best] / 2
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


def _highest(blocks: Iterable[np.ndarray], count: int) -> np.ndarray:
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
    return np.take_along_axis(np.hstack(rows), np.argpartition(np.hstack(values), -count, axis=1)[:, -count:], 1)
