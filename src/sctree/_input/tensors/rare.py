"""Finds the directions of cell types so rare that they add too little variance to reach the principal components."""

import numpy as np
import torch

from sctree._input.tensors.pca import GeneSample

FEWEST_CELLS = 20_000  # smaller data are not sampled, so the tree sees all their rare cells
_MOST_AXES = 10
_MEMBERS = 10  # the cells whose mean gives a direction
_HELD_OUT = 5  # further cells that must lie far out along it, though they had no part in it
_CANDIDATES = 64
_ROUNDS = 3
_GENES_PER_CHUNK = 128
_MIN_SEPARATION = 3.0  # times the 99th percentile of all cells
_MOST_FROM_ONE_GENE = 0.3


def rare_axes(sample: GeneSample, axes: torch.Tensor) -> np.ndarray:
    """`axes` (genes × components), followed by orthogonal ones along which a small group of cells stands apart.

    The cells in which a rare type's marker is highest are alike in its other markers too, so their mean is long.
    """

    def residuals(centred: torch.Tensor) -> torch.Tensor:
        return centred.addmm_(centred @ axes, axes.T, alpha=-1)

    def means_of(members: torch.Tensor) -> torch.Tensor:
        return residuals(sample.take(members.flatten()).view(len(members), _MEMBERS, -1).mean(1))

    def highest(run: slice, block: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        values, rows = residuals(block).topk(min(_MEMBERS, len(block)), dim=0)
        return values, rows + run.start

    # Candidates: for each gene, the cells with its highest residuals.
    values, rows = (torch.cat(parts) for parts in zip(*sample.map(highest), strict=True))
    members = rows.gather(0, values.topk(_MEMBERS, dim=0)[1]).T
    lengths = torch.cat([means_of(chunk).norm(dim=1) for chunk in members.split(_GENES_PER_CHUNK)])
    members = members[lengths.argsort(descending=True, stable=True)]
    members = members[_distinct(members.tolist())[:_CANDIDATES]]

    # Refine: a group's mean gives a direction, and the direction gives a new group.
    for _ in range(_ROUNDS):
        directions = means_of(members)
        scores = sample.times(directions.T).T  # candidates × cells
        furthest = scores.topk(_MEMBERS + _HELD_OUT)[1]
        members = furthest[:, :_MEMBERS]
    usual = scores.abs().topk(scores.shape[1] // 100)[0][:, -1]
    parts = (axes, directions, scores, furthest[:, _MEMBERS:], usual)
    return _with_separate(*(part.cpu().numpy() for part in parts))


def _with_separate(
    axes: np.ndarray, directions: np.ndarray, scores: np.ndarray, held_out: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """Test each direction on the next cells along it, and append those that no earlier one explains."""
    most = axes.shape[1] + _MOST_AXES
    held_out_score = scores[np.arange(len(held_out)), held_out[:, -1]]
    separation = held_out_score / usual.clip(1e-3)
    explained = np.zeros(scores.shape[1], dtype=bool)
    for best in np.argsort(-separation, kind="stable")[: (separation > _MIN_SEPARATION).sum()]:
        new = directions[best] - axes @ (directions[best] @ axes)
        is_new = explained[held_out[best]].mean() < 0.5
        has_several_genes = np.square(new).max() < _MOST_FROM_ONE_GENE * (new @ new)
        if is_new and has_several_genes:
            axes = np.c_[axes, new / np.linalg.norm(new)]
            explained |= scores[best] > held_out_score[best] / 2
    return axes[:, :most]


def _distinct(groups: list[list[int]]) -> list[int]:
    """The groups that are mostly new cells, so that one type's many markers do not crowd out another's."""
    seen: set[int] = set()
    kept = []
    for number, group in enumerate(groups):
        if len(seen.intersection(group)) < len(group) / 2:
            kept.append(number)
            seen.update(group)
    return kept
