"""The forks of a set of lineages, and the segments between them."""

from dataclasses import dataclass

import numpy as np

from sctree.models.lineage.options import LineageOptions


@dataclass(frozen=True)
class Segment:
    """A part of the paths that the same lineages share, from a root or fork to the next fork or end."""

    lineages: list[int]
    parent: int  # the segment before it; -1 at a root
    stop: float  # the pseudotime of its last node


def segments_of(paths: np.ndarray, times: np.ndarray) -> list[Segment]:
    """The segments, parents first, of lineages given as rows of nodes, padded with -1, and their pseudotimes."""
    segments: list[Segment] = []

    def follow(lineages: list[int], step: int, parent: int) -> None:
        nodes = paths[lineages, step] if step < paths.shape[1] else np.full(len(lineages), -1)
        for node in dict.fromkeys(nodes[nodes >= 0]):
            together = [lineage for lineage, own in zip(lineages, nodes, strict=True) if own == node]
            shared = (paths[together] == paths[together[0]]).all(0) & (paths[together[0]] >= 0)
            length = int(np.append(shared, False).argmin())
            segments.append(Segment(together, parent, float(times[together[0], length - 1])))
            follow(together, length, len(segments) - 1)

    follow(list(range(len(paths))), 0, -1)
    return segments


def children_of(segments: list[Segment], parent: int) -> list[int]:
    """The segments that follow `parent`; for -1, those at the roots."""
    return [number for number, segment in enumerate(segments) if segment.parent == parent]


def assign_segments(
    segments: list[Segment], time: np.ndarray, fates: np.ndarray, committed: np.ndarray | None = None
) -> np.ndarray:
    """Each cell's segment, or -1 without a pseudotime. Past a fork, a cell takes its most probable side.

    A cell is past a fork if it is later, or if its probability of one side exceeds that side's value in `committed`.
    """
    place = np.full(len(time), -1)
    for parent in range(-1, len(segments)):
        if children := children_of(segments, parent):
            rows = np.flatnonzero((place == parent) & np.isfinite(time))
            chances = np.array([fates[rows[:, None], segments[child].lineages].sum(1) for child in children])
            is_past = time[rows] > (segments[parent].stop if parent >= 0 else -np.inf)
            if committed is not None:
                is_past |= (chances > committed[children, None]).any(0)
            place[rows[is_past]] = np.array(children)[chances.argmax(0)[is_past]]
    return place


def commitment(segments: list[Segment], time: np.ndarray, fates: np.ndarray) -> np.ndarray:
    """For each segment, the probability that shows commitment: halfway from the median before its fork to 1.

    `time` and `fates` are those of the states.
    """
    place = assign_segments(segments, time, fates)
    needed = np.full(len(segments), np.inf)
    for number, segment in enumerate(segments):
        before = fates[np.ix_(place == segment.parent, segment.lineages)].sum(1)
        if segment.parent >= 0 and len(before) and np.median(before) < LineageOptions.dominant_fate:
            needed[number] = (1 + np.median(before)) / 2
    return needed
