"""Batch correction as part of a model's frozen input.

Cells are softly assigned to clusters, and each batch has its own offset in each cluster, as in Harmony (Korsunsky et
al. 2019). A technical effect is much the same in all clusters and a biological difference is not, so each offset is
drawn towards the batch's overall shift. The fit is then frozen: a cell of a known batch is corrected alone, and
a new batch gets its offsets against the fixed clusters.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from sctree._arguments import check_number
from sctree._columns import obs_column
from sctree._input import stored

if TYPE_CHECKING:
    from anndata import AnnData

_UNNAMED = "\0query"
_MOST_CLUSTERS = 100
_CELLS_PER_CLUSTER = 30
_MOST_CELLS = 30_000
_ROWS_PER_BLOCK = 20_000
_ROUNDS = 6
_SOFTNESS = 0.035
_SHRINKAGE = 0.5  # the weight of the overall shift in a cluster's offset, as a share of the cells expected there
_CELLS_AGAINST_SHIFT = 10.0  # a new batch much smaller than this is hardly moved
_FULL_BREADTH = 0.75  # of the variance between clusters; whole samples have over 0.8, and one type under 0.4
_FULL_LENGTH = 2.0  # times the variance within clusters; the shift to a related type reaches about 1
_CELLS_FOR_PAIRS = 1000
_MUTUAL_NEIGHBORS = 10


def read_batches(adata: AnnData, batch_key: str) -> pd.Categorical:
    """Each cell's batch, by name."""
    column = obs_column(adata, batch_key)
    missing = np.flatnonzero(column.isna().to_numpy() | (column.astype(str).str.strip() == "").to_numpy())
    if len(missing):
        raise ValueError(
            f"adata.obs[{batch_key!r}] is missing for cell {adata.obs_names[missing[0]]!r} "
            f"({len(missing)} such cells in all). Give every cell a batch, or remove those cells."
        )
    return pd.Categorical(column.astype(str).to_numpy(dtype=object))


@dataclass(frozen=True)
class BatchCorrection:
    """The frozen clusters, and each known batch's offsets in them."""

    key: str
    names: np.ndarray
    origin: np.ndarray
    centres: np.ndarray  # clusters × features
    offsets: np.ndarray  # batches × clusters × features
    strength: float = 1.0  # the share of the offsets that is removed

    @classmethod
    def fit(
        cls, points: np.ndarray, labels: pd.Categorical, *, key: str, seed: int, strength: float = 1.0
    ) -> BatchCorrection:
        """Alternate between clusters of the corrected cells and the offsets that align the batches in them."""
        from sklearn.cluster import kmeans_plusplus

        check_number("batch_strength", strength, 0, 1)
        rng = np.random.default_rng(seed)
        origin = points.mean(0, dtype=np.float64)
        quota = max(_MOST_CELLS // len(labels.categories), 500)
        members = (np.flatnonzero(labels.codes == code) for code in range(len(labels.categories)))
        groups = [(points[rng.permutation(rows)[:quota]] - origin).astype(np.float32) for rows in members]
        shares = np.array([len(group) for group in groups]) / sum(map(len, groups))
        shifts = _shifts_between_mutual_neighbors(groups, rng)
        shifts -= shares @ shifts
        moved = [group - shift for group, shift in zip(groups, shifts, strict=True)]
        everyone = np.concatenate(moved)
        n_clusters = int(np.clip(len(everyone) // _CELLS_PER_CLUSTER, 1, _MOST_CLUSTERS))
        centres = everyone[kmeans_plusplus(_unit(everyone), n_clusters, random_state=seed)[1]]
        for _ in range(_ROUNDS):
            for _ in range(4):
                soft = [_assign(group, centres) for group in moved]
                mass = np.stack([r.sum(0) for r in soft])[..., None]
                centres = sum(r.T @ group for r, group in zip(soft, moved, strict=True)) / (mass.sum(0) + 1e-9)
            sums = np.stack([r.T @ group for r, group in zip(soft, groups, strict=True)])
            centres, shifts, offsets = _fit_offsets(sums, mass, shares, shifts)
            moved = [_correct(group, centres, own) for group, own in zip(groups, offsets, strict=True)]
        return cls(key, np.array(list(labels.categories), dtype=str), origin, centres, offsets, float(strength))

    def labels_of(self, query: AnnData, batch_key: str | None) -> pd.Categorical:
        """The query's batches: its `batch_key`, else its column of the reference's name, else one new batch."""
        if batch_key is None and self.key not in query.obs.columns:
            return pd.Categorical([_UNNAMED] * query.n_obs)
        return read_batches(query, batch_key or self.key)

    def apply(self, points: np.ndarray, labels: pd.Categorical, new_strength: float | None = None) -> np.ndarray:
        """The points without their batch's offsets. `new_strength` replaces `strength` for new batches."""
        corrected = np.empty_like(points)
        known = {name: position for position, name in enumerate(self.names)}
        for code, name in enumerate(labels.categories):
            rows = np.flatnonzero(labels.codes == code)
            if name in known:
                offsets = self.offsets[known[name]]
                strength = self.strength
            elif len(rows):
                offsets, trust = self._fit_new_batch(points, rows)
                strength = trust * (self.strength if new_strength is None else new_strength)
            else:
                continue
            for block in np.array_split(rows, len(rows) // _ROWS_PER_BLOCK + 1):
                corrected[block] = _correct(points[block] - self.origin, self.centres, offsets, strength) + self.origin
        return corrected

    def _fit_new_batch(self, points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """A new batch's offsets, and the share of them that can be told from biology."""
        sample = points[rows[:: len(rows) // _MOST_CELLS + 1]] - self.origin
        offsets = np.zeros(self.centres.shape)
        for _ in range(_ROUNDS):
            soft = _assign(_correct(sample, self.centres, offsets), self.centres)
            mass = soft.sum(0)[:, None]
            residual = soft.T @ sample - mass * self.centres
            shift = residual.sum(0) / (len(sample) + _CELLS_AGAINST_SHIFT)
            offsets = shift + (residual - mass * shift) / ((1 + _SHRINKAGE) * mass + _CELLS_AGAINST_SHIFT)
        # A sorted batch's shift may be its difference from a related type. It counts as technical as far as it is
        # shared by much of the reference's range, or is too long for that.
        breadth = ((soft @ self.centres).var(0).sum() + 1e-12) / (self.centres.var(0).sum() + 1e-12)
        length = shift @ shift / ((sample - soft @ (self.centres + offsets)).var(0).sum() + 1e-12)
        return offsets, min(1, max(breadth / _FULL_BREADTH, length / _FULL_LENGTH)) ** 2

    def to_entry(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return stored.BATCHES.dump(self)

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> BatchCorrection:
        """The inverse of `to_entry`."""
        return cls(**stored.BATCHES.load(entry))


def _shifts_between_mutual_neighbors(groups: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Each batch's shift from the larger ones (Haghverdi et al. 2018), which needs only one type in common."""
    shifts = np.zeros((len(groups), groups[0].shape[1]), dtype=np.float32)
    first, *others = np.argsort([-len(group) for group in groups], kind="stable")
    pool = groups[first][:_CELLS_FOR_PAIRS]
    for batch in others:
        cells = groups[batch][:_CELLS_FOR_PAIRS]
        for _ in range(3):
            similarity = (cells - shifts[batch]) @ pool.T
            similarity -= (np.square(cells - shifts[batch]).sum(1)[:, None] + np.square(pool).sum(1)) / 2
            own, other = np.nonzero(_among_best(similarity) & _among_best(similarity.T).T)
            shifts[batch] = (cells[own] - pool[other]).mean(0)
        pool = rng.permutation(np.concatenate([pool, cells - shifts[batch]]))[: 2 * _CELLS_FOR_PAIRS]
    return shifts


def _among_best(similarity: np.ndarray) -> np.ndarray:
    k = min(_MUTUAL_NEIGHBORS, similarity.shape[1])
    return similarity >= np.partition(similarity, -k, axis=1)[:, [-k]]


def _fit_offsets(sums: np.ndarray, mass: np.ndarray, shares: np.ndarray, shifts: np.ndarray) -> list[np.ndarray]:
    """Centres, shifts and offsets by ridge regression, from the `sums` and `mass` of each batch in each cluster."""
    ridge = 1 + _SHRINKAGE * shares[:, None, None] * mass.sum(0)
    weight = ridge / (mass + ridge)
    for _ in range(30):
        centres = (weight * (sums - mass * shifts[:, None])).sum(0) / ((weight * mass).sum(0) + 1e-9)
        shifts = (weight * (sums - mass * centres)).sum(1) / (weight * mass).sum(1)
        centres = centres + shares @ shifts
        shifts = shifts - shares @ shifts
    offsets = shifts[:, None] + (sums - mass * (centres + shifts[:, None])) / (mass + ridge)
    return [part.astype(np.float32) for part in (centres, shifts, offsets)]


def _unit(points: np.ndarray) -> np.ndarray:
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)


def _assign(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    # The floor keeps the weights clear of subnormal numbers, which are very slow.
    logits = _unit(points) @ _unit(centres).T / _SOFTNESS
    return softmax(np.maximum(logits, logits.max(1, keepdims=True) - 30), axis=1)


def _correct(points: np.ndarray, centres: np.ndarray, offsets: np.ndarray, strength: float = 1.0) -> np.ndarray:
    return points - strength * (_assign(points, centres + offsets) @ offsets)
