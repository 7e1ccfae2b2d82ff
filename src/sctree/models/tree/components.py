"""The variable genes and principal components of one node's cells."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.ndimage import median_filter

from sctree._input.blocks import Block, dense

GENES_FOR_TYPES = 500  # separate types differ strongly in dozens of genes, and each further gene adds noise
GENES_FOR_STATES = 2000  # states that shade into each other differ slightly in hundreds
_MOST_COMPONENTS = 30
_FEWEST_COMPONENTS = 2
_GENES_IN_TREND = 101
_VARIANCE_FLOOR = 0.1  # of a typical expressed gene's; without it, each cell with a rare gene takes a component
_POWER_STEPS = 4
_RIDGE = 0.01


@dataclass(frozen=True)
class Components:
    """The map ``(values[genes] - mean) / scale @ axes``."""

    are_genes: bool  # or else the features are those of the model's input
    genes: np.ndarray  # positions among the reference's features
    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # genes × components, orthonormal

    @classmethod
    def fit(cls, values: Block, column: np.ndarray, n_genes: int, seed: int) -> tuple[Components, np.ndarray] | None:
        """The components of these cells, and their scaled genes; None if nothing varies.

        Sparse `values` are genes. Dense ones are a representation, whose variances already say what matters.
        """
        genes = np.flatnonzero(column >= 0)
        scale = np.ones(len(genes), dtype=np.float32)
        if sparse.issparse(values):
            genes, scale = _variable_genes(values, genes, column[genes], n_genes)
        scaled = dense(values[:, column[genes]]).astype(np.float32, copy=False)
        if not np.ptp(scaled, axis=0).any():
            return None
        mean = scaled.mean(0, dtype=np.float64).astype(np.float32)
        scaled -= mean
        scaled /= scale
        variances, axes = _principal_axes(scaled, seed)
        if sparse.issparse(values):
            axes = axes[:, : max(_FEWEST_COMPONENTS, (variances > _noise_edge(scaled)).sum())]
        return cls(sparse.issparse(values), genes.astype(np.int32), mean, scale, np.ascontiguousarray(axes)), scaled

    def for_columns(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns to read, and the weights and offset that project them: least squares if genes are absent."""
        present = column[self.genes] >= 0
        axes = self.axes[present].astype(np.float64)
        if not present.all():
            axes = linalg.solve(axes.T @ axes + _RIDGE * np.eye(axes.shape[1]), axes.T, assume_a="pos").T
        weights = axes / self.scale[present, None]
        return column[self.genes[present]], weights, self.mean[present] @ weights


def _variable_genes(
    values: sparse.csr_array, genes: np.ndarray, columns: np.ndarray, n_genes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The genes that vary most beyond others of the same mean, and the deviation expected of each."""
    n_cells, n_columns = values.shape
    mean = np.bincount(values.indices, values.data, n_columns)[columns] / n_cells
    variance = np.bincount(values.indices, np.square(values.data), n_columns)[columns] / n_cells - mean**2
    varying = np.flatnonzero(variance > 1e-6 * mean**2)
    varying = varying[np.argsort(mean[varying], kind="stable")]
    variance = variance[varying]
    if not len(varying):
        return genes[:1], np.ones(1, dtype=np.float32)
    trend = median_filter(variance, min(_GENES_IN_TREND, len(varying)), mode="reflect")
    expected = trend + _VARIANCE_FLOOR * np.average(trend, weights=trend)
    best = np.argsort((trend - variance) / expected, kind="stable")[:n_genes]
    best = best[np.argsort(varying[best])]
    return genes[varying[best]], np.sqrt(expected[best]).astype(np.float32)


def _principal_axes(centred: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.utils.extmath import randomized_svd

    n_components = min(_MOST_COMPONENTS, len(centred) - 1, centred.shape[1])
    _, singular, axes = randomized_svd(centred, n_components, n_iter=_POWER_STEPS, random_state=seed)
    return singular**2 / len(centred), axes.T


def _noise_edge(centred: np.ndarray) -> float:
    """The largest variance that a component of independent genes would have (Marchenko and Pastur)."""
    variances = np.einsum("ij,ij->j", centred, centred).astype(np.float64) / len(centred)
    typical = np.average(variances, weights=variances)
    return float(typical * (1 + np.sqrt(variances.sum() / typical / len(centred))) ** 2)
