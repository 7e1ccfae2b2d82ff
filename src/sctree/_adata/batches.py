"""Batch correction as part of a model's frozen input.

Cells are softly assigned to states, and each batch has its own offset in each state: the mixture of linear
corrections of Harmony (Korsunsky et al. 2019). Here the fit is then frozen, so that a cell of a known batch
is corrected alone, and a new batch gets its offsets against the fixed states.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from .columns import obs_column

if TYPE_CHECKING:
    from anndata import AnnData

_UNNAMED = "\0query"
_MOST_STATES = 100
_CELLS_PER_STATE = 30
_MOST_CELLS = 30_000
_ROWS_PER_BLOCK = 20_000
_ROUNDS = 8
_SOFTNESS = 0.1
_DIVERSITY = 2.0
_RIDGE = 1.0
_RIDGE_FOR_NEW_BATCH = 10.0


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
    """The frozen states, and each known batch's offsets and weights in them."""

    key: str
    names: np.ndarray
    origin: np.ndarray
    centres: np.ndarray  # states × features
    offsets: np.ndarray  # batches × states × features
    log_weights: np.ndarray  # batches × states

    @classmethod
    def fit(cls, points: np.ndarray, labels: pd.Categorical, *, key: str, seed: int) -> BatchCorrection:
        """Alternate between states that mix the batches and the offsets that align them."""
        from sklearn.cluster import kmeans_plusplus

        rng = np.random.default_rng(seed)
        origin = points.mean(0, dtype=np.float64)
        quota = max(_MOST_CELLS // len(labels.categories), 500)
        members = (np.flatnonzero(labels.codes == code) for code in range(len(labels.categories)))
        groups = [points[rng.permutation(rows)[:quota]] - origin for rows in members]
        everyone = np.concatenate(groups)
        n_states = int(np.clip(len(everyone) // _CELLS_PER_STATE, 1, _MOST_STATES))
        centres = everyone[kmeans_plusplus(_unit(everyone), n_states, random_state=seed)[1]]
        offsets = np.zeros((len(groups), *centres.shape))
        log_weights = np.zeros(offsets.shape[:2])
        shares = np.array([len(group) for group in groups]) / len(everyone)
        for _ in range(_ROUNDS if len(groups) > 1 else 0):
            moved = [_correct(g, centres, *own) for g, *own in zip(groups, offsets, log_weights, strict=True)]
            for _ in range(5):
                soft = [_assign(g, centres, weights) for g, weights in zip(moved, log_weights, strict=True)]
                mass = np.stack([r.sum(0) for r in soft])
                surplus = np.log((mass + 1) / (shares[:, None] * mass.sum(0) + 1))
                log_weights += (-_DIVERSITY * surplus - log_weights) / (1 + _DIVERSITY)
                centres = sum(r.T @ g for r, g in zip(soft, moved, strict=True)) / (mass.sum(0)[:, None] + 1e-9)
            sums = np.stack([r.T @ g for r, g in zip(soft, groups, strict=True)])
            trust = (1 / (mass + _RIDGE))[..., None]
            centres = (sums * trust).sum(0) / ((mass[..., None] * trust).sum(0) + 1e-9)
            offsets = (sums - mass[..., None] * centres) * trust
        names = np.array(list(labels.categories), dtype=str)
        return cls(key, names, origin, centres, offsets.astype(np.float32), log_weights)

    def labels_of(self, query: AnnData, batch_key: str | None) -> pd.Categorical:
        """The query's batches: its `batch_key`, else its column of the reference's name, else one new batch."""
        if batch_key is None and self.key not in query.obs.columns:
            return pd.Categorical([_UNNAMED] * query.n_obs)
        return read_batches(query, batch_key or self.key)

    def apply(self, points: np.ndarray, labels: pd.Categorical) -> np.ndarray:
        """The points without their batch's offsets."""
        corrected = np.empty_like(points)
        known = {name: position for position, name in enumerate(self.names)}
        for code, name in enumerate(labels.categories):
            rows = np.flatnonzero(labels.codes == code)
            if name in known:
                offsets, weights = self.offsets[known[name]], self.log_weights[known[name]]
            else:
                offsets, weights = self._fit_new_batch(points[rows[:: len(rows) // _MOST_CELLS + 1]] - self.origin)
            for block in np.array_split(rows, len(rows) // _ROWS_PER_BLOCK + 1):
                corrected[block] = _correct(points[block] - self.origin, self.centres, offsets, weights) + self.origin
        return corrected

    def _fit_new_batch(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Nothing pushes a query to fill every state: it may hold only some of the reference's types.
        offsets, weights = np.zeros_like(self.centres), np.zeros(len(self.centres))
        for _ in range(3):
            soft = _assign(_correct(points, self.centres, offsets, weights), self.centres, weights)
            mass = soft.sum(0)[:, None]
            offsets = (soft.T @ points - mass * self.centres) / (mass + _RIDGE_FOR_NEW_BATCH)
        return offsets, weights

    def to_state(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> BatchCorrection:
        """The inverse of `to_state`."""
        return cls(**state)


def _unit(points: np.ndarray) -> np.ndarray:
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)


def _assign(points: np.ndarray, centres: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    return softmax(2 * _unit(points) @ _unit(centres).T / _SOFTNESS + log_weights, axis=1)


def _correct(points: np.ndarray, centres: np.ndarray, offsets: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    return points - _assign(points, centres + offsets, log_weights) @ offsets
