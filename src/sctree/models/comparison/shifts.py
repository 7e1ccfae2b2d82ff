"""Finds the types whose cells have moved between the conditions, so that one state seems lost and another gained."""

import numpy as np

from sctree._input.blocks import spread_rows
from sctree._stats import group_sums, rows_by_group
from sctree.models.comparison.abundance import AbundanceTest, find_baseline, fold_changes


class ShiftFinder:
    """Reads the counts of a `test` by the clusters of a `cut`. A state is a cluster that one side nearly lacks."""

    def __init__(self, test: AbundanceTest, cut: np.ndarray) -> None:
        self.test = test
        self.counts = test.totals[cut]
        self.sides = test.contrast.sides

    def types(self, cluster: np.ndarray, sample: np.ndarray, points: np.ndarray) -> np.ndarray:
        """For each cluster, the position of the one that stands for its type. The arguments describe the cells."""
        if self._is_present(self.counts[self.counts.any(1)]).all():
            return np.arange(len(self.counts))
        # The first round, centred on the clusters that both sides have, finds the types that centre the second.
        apart = np.arange(len(self.counts))
        kind = self._join(self._flows(cluster, sample, points, apart), self.test.totals[0])
        return self._join(self._flows(cluster, sample, points, kind), self.baseline(kind))

    def baseline(self, kind: np.ndarray) -> np.ndarray:
        """The baseline among the clusters' types other than -1 or, if they have none, all cells."""
        test = self.test
        own = find_baseline(group_sums(kind, self.counts, len(kind)), test.totals[0], test.contrast, test.options)
        return test.totals[0] if own is None else own

    def is_balanced(self, part: np.ndarray, others: np.ndarray, baseline: np.ndarray) -> bool:
        """Whether any row of `others` changes significantly, and makes up for the change of `part`."""
        makes_up = self.test.shows(-self._changes(others, baseline), self._changes(part, baseline))
        return bool((makes_up & self._is_significant(others, baseline)).any())

    def _flows(self, cluster: np.ndarray, sample: np.ndarray, points: np.ndarray, kind: np.ndarray) -> np.ndarray:
        """Sides × clusters × clusters: how many cells of one have their neighbours on the other side in another."""
        from sklearn.neighbors import NearestNeighbors

        options = self.test.options
        sizes = self.counts @ self.sides
        shares = (group_sums(kind, sizes, len(kind)) + 1) / sizes.sum(0)
        cells = []
        for side, is_present in enumerate(self._is_present(self.counts).T):
            rows = np.flatnonzero(np.isin(sample, self.test.contrast.rows[self.sides[:, side]]) & is_present[cluster])
            groups = rows_by_group(cluster[rows]).values()
            rows = rows[np.concatenate([own[spread_rows(len(own), options.cells_to_match)] for own in groups])]
            own = cluster[rows]
            weight = sizes[own, side] / np.bincount(own)[own]
            # Centring removes the part of a shift that all types share. A type that one side lacks has no part in it.
            centred = points[rows] - np.average(points[rows], 0, weight * (shares.min(1) / shares[:, side])[kind[own]])
            search = NearestNeighbors(n_neighbors=min(options.n_neighbors, len(rows)), metric="cosine").fit(centred)
            cells.append((own, weight, centred, search))
        flows = np.zeros((2, len(kind), len(kind)))
        for side, (own, weight, centred, search) in enumerate(cells):
            other, other_weight, _, other_search = cells[1 - side]
            distance, neighbors = other_search.kneighbors(centred)
            is_similar = 1 - distance > options.min_similarity * (1 - search.kneighbors(centred)[0][:, -1:])
            votes = other_weight[neighbors] / other_weight[neighbors].sum(1, keepdims=True)
            np.add.at(flows[side], (own[:, None], other[neighbors]), weight[:, None] * votes * is_similar)
        return flows

    def _join(self, flows: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """Join two types at a time, as long as the cells that move between them explain a significant change."""
        counts = self.counts.copy()
        kind = np.arange(len(counts))
        flows = flows / (baseline @ self.sides)[:, None, None]
        # Entry (a, b) of each matrix is about the cells that have left type a of the reference for type b.
        forward, backward = flows[0], flows[1].T
        while True:
            is_state = self._is_present(counts).sum(1) < 2
            is_joined = np.bincount(kind, minlength=len(kind)) > 1
            is_significant = self._is_significant(counts, baseline)
            change = self._changes(counts, baseline) * (is_significant | is_state)
            mutual = np.minimum(forward, backward)
            # A lost type has neighbours too, so the cells of one side count only as far as the numbers agree. A state
            # of a few samples shows no loss or gain, and may go with any shifted type that it resembles.
            limit = np.minimum.outer(-change, change) * _either(is_state | is_joined)
            limit[_either(is_state & ~is_significant) & _either(is_joined)] = np.inf
            moved = np.maximum((mutual - mutual.T) * _either(is_joined), np.maximum(forward, backward).clip(max=limit))
            # The change to explain is that of the smaller state or, between two shared types, the larger one.
            size = np.where(is_state, np.abs(change), np.inf)
            needed = np.where(_either(is_state), np.minimum.outer(size, size), np.maximum.outer(-change, change))
            explains = (needed > 0) & (moved >= self.test.options.min_effect_ratio * needed)
            explains &= _either(is_significant | is_joined)  # else two states of single patients could be joined
            np.fill_diagonal(explains, False)
            if not explains.any():
                return kind
            first, second = divmod(int(np.where(explains, mutual, -1).argmax()), len(kind))
            kind[kind == second] = first
            for table in (counts, forward, backward, forward.T, backward.T):
                table[first] += table[second]
                table[second] = 0

    def _is_significant(self, counts: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        contrast = self.test.contrast
        return contrast.pvalue(*fold_changes(counts, baseline, contrast)) < self.test.options.unadjusted_level

    def _is_present(self, counts: np.ndarray) -> np.ndarray:
        shares = counts @ self.sides / (self.test.totals[0] @ self.sides)
        return shares * self.test.options.absent_ratio > shares[:, ::-1]

    def _changes(self, counts: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        return np.diff(counts @ self.sides / (baseline @ self.sides))[..., 0]


def _either(marks: np.ndarray) -> np.ndarray:
    return np.logical_or.outer(marks, marks)
