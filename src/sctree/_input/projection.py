"""The frozen map from genes to a model's input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, sparse

from sctree._input import stored
from sctree._input.blocks import Block, Derived, dense, regrouped, row_sums, spread_rows
from sctree._input.conversion import SCALED_WITHIN, Converted, convert, sample_of
from sctree._input.expression import Expression, detect_scale, gene_matrix
from sctree._input.genes import GeneSpace
from sctree._input.imputation import assumed_factors
from sctree._input.rare import FEWEST_CELLS, rare_axes
from sctree._input.scaling import clip_range, fitted_constants, has_same_floor, own_constants, unscale, unscaled
from sctree._settings import warn

if TYPE_CHECKING:
    from anndata import AnnData

N_COMPONENTS = 50
_CELLS_FOR_PCA = 50_000
_VALUES_FOR_PCA = 2 * 10**8
_CELLS_FOR_CHECK = 500
_VALUES_FOR_SCALING = 10**7
_MOST_GENES_FOR_COVARIANCE = 5000
_TOLERANCE = 0.01


@dataclass(frozen=True)
class Projection:
    """``clip((genes - shift) / spread) @ loadings - offset``. Parts that do not apply are ``None``."""

    genes: GeneSpace
    loadings: np.ndarray | None = None
    offset: np.ndarray | None = None
    shift: np.ndarray | None = None
    spread: np.ndarray | None = None
    clip: np.ndarray | None = None

    def apply(self, blocks: Iterable[Block]) -> np.ndarray:
        """Project row blocks that hold the model's genes."""
        return np.concatenate([self._project(block).astype(np.float32) for block in blocks])

    def transform(self, query: Expression) -> np.ndarray:
        """Project a query, whatever the order and scale of its genes."""
        genes = self.genes
        if genes.factors is None and self.loadings is not None and genes.scale != "scaled" and self.shift is None:
            factors, noise = assumed_factors(self.loadings, genes.mean)
            genes = replace(genes, factors=factors, noise=noise)
        converted = self._convert(query, genes.align(query.matrix))
        projection = self
        if genes.noise is not None:
            projection = self.lacking(genes.noise * (converted.column[genes.used] < 0))
        return projection.apply(genes.completed(converted))

    def lacking(self, noise: np.ndarray) -> Projection:
        """The map for cells whose estimated genes lack this variance, which matters only where it is not linear."""
        return self

    def convert(self, query: Expression) -> Converted:
        """As `GeneSpace.convert`, and also for a query that was scaled with the reference."""
        return self._convert(query, self.genes.align(query.matrix, quiet=True))

    def _convert(self, query: Expression, column: np.ndarray) -> Converted:
        if query.scale != "scaled" or self.shift is None or self.spread is None:
            return convert(self.genes, query, column)
        columns = column[self.genes.used]
        found = columns >= 0
        floor = (-self.shift / self.spread)[found]  # where the reference's scaling puts zeros
        own = own_constants(query)
        values = sample_of(self.genes, query, column)
        if own is not None:
            is_same = np.allclose(own[1][columns[found]], self.spread[found], rtol=1e-4)
            is_same = is_same and np.allclose(own[0][columns[found]], self.shift[found], rtol=1e-4)
        else:
            is_same = has_same_floor(values, floor) and bool(self.shift.any())
        if not is_same and unscaled(query) is not None:
            return convert(self.genes, query, column)
        # Undone with the reference's constants, the values come out of `_project` as they went in.
        shift = np.zeros(len(query.matrix.genes))
        spread = np.zeros(len(query.matrix.genes))
        shift[columns[found]] = self.shift[found]
        spread[columns[found]] = self.spread[found]
        logs = Derived(query.matrix.values, partial(unscale, shift, spread), query.matrix.values.shape)
        query = replace(query, matrix=replace(query.matrix, values=logs), scale="log")
        return Converted(query, column, doubts=() if is_same else (f"{SCALED_WITHIN} Pass its counts or logs.",))

    def _project(self, values: Block) -> np.ndarray:
        # In float64, so that rounding does not depend on which cells share a block.
        stays_sparse = self.shift is None and self.loadings is not None and sparse.issparse(values)
        values = (values if stays_sparse else dense(values)).astype(np.float64)
        if self.shift is not None and self.spread is not None and self.clip is not None:
            values = np.clip((values - self.shift) / self.spread, *self.clip)
        if self.loadings is not None:
            values = values @ self.loadings.astype(np.float64)
        return values if self.offset is None else values - self.offset

    def to_entry(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return {"genes": self.genes.to_entry()} | stored.PROJECTION.dump(self)

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> Projection:
        """The inverse of `to_entry`."""
        return cls(GeneSpace.from_entry(entry["genes"]), **stored.PROJECTION.load(entry))


def fit_projection(
    adata: AnnData, expression: Expression, used: np.ndarray, *, reduce: bool
) -> tuple[Projection, np.ndarray]:
    """A projection of the genes `used`, onto principal components if `reduce`, and all cells under it."""
    projection = Projection(GeneSpace.fit(expression, used))
    if reduce:
        loadings, mean = principal_axes(expression, used, N_COMPONENTS, with_rare=True)
        projection = replace(projection, loadings=loadings, offset=mean @ loadings)
    points = projection.apply(block[:, used] for _, block in expression.blocks())
    scores = points
    if not reduce and len(used) > N_COMPONENTS:
        scores = points @ principal_axes(expression, used, N_COMPONENTS)[0]
    return _for_queries(adata, expression, projection, points, scores), points


def principal_axes(
    expression: Expression, used: np.ndarray, n_components: int, *, with_rare: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Loadings (genes × components) and gene means, from at most 50,000 cells read in blocks.

    `with_rare` appends the axes of rare types, if there are cells enough to find any.
    """
    rows = spread_rows(len(expression.matrix.cells), min(_CELLS_FOR_PCA, _VALUES_FOR_PCA // len(used)))
    n_components = max(1, min(n_components, len(used), len(rows) - 1))
    sample = regrouped(block[:, used] for _, block in expression.blocks(rows))
    mean = sum(row_sums(block.T) for block in sample) / len(rows)

    def centred() -> Iterable[np.ndarray]:
        return (dense(block) - np.float32(mean) for block in sample)

    if len(used) <= min(_MOST_GENES_FOR_COVARIANCE, max(len(rows), 4 * n_components)):
        basis = None
        covariance = sum((block.T @ block).astype(np.float64) for block in centred())
    else:  # subspace iteration: a genes × genes covariance would be large or mostly empty of rank
        basis = np.random.default_rng(0).standard_normal((len(used), 3 * n_components), dtype=np.float32)
        for _ in range(7):
            basis = linalg.qr(sum(block.T @ (block @ basis) for block in centred()), mode="economic")[0]
        covariance = sum((reduced := block @ basis).T.astype(np.float64) @ reduced for block in centred())
    size = len(np.asarray(covariance))
    axes = linalg.eigh(covariance, subset_by_index=(size - n_components, size - 1))[1][:, ::-1]
    axes = axes if basis is None else basis @ axes
    signs = np.sign(axes[np.abs(axes).argmax(0), np.arange(n_components)])
    axes = (axes * signs).astype(np.float32)
    mean = np.asarray(mean)
    has_room = len(rows) >= FEWEST_CELLS and len(used) > n_components
    return rare_axes(sample, mean, axes) if with_rare and has_room else axes, mean


def recover_projection(adata: AnnData, points: np.ndarray) -> Projection | None:
    """The map behind ``obsm["X_pca"]``, if ``varm["PCs"]`` reproduces it from the genes to 1%."""
    if "PCs" not in adata.varm or adata.varm["PCs"].shape[1] < points.shape[1]:
        return None
    loadings = np.nan_to_num(np.asarray(adata.varm["PCs"], dtype=np.float32)[:, : points.shape[1]])
    used = np.flatnonzero(loadings.any(1))
    rows = spread_rows(adata.n_obs, _CELLS_FOR_CHECK)
    try:
        matrix = gene_matrix(adata, layer=adata.uns.get("pca", {}).get("params", {}).get("layer"))
        if matrix.kept is not None and matrix.whole is not None:
            if np.isin(used, matrix.kept).all():
                loadings = loadings[matrix.kept]
                used = np.flatnonzero(loadings.any(1))
            else:
                matrix = matrix.whole
                warn(
                    "obsm['X_pca'] was computed from antibody tags or other features beside the genes; see "
                    "var['feature_types']. To fit on the genes alone, delete it."
                )
        expression = detect_scale(matrix, rows=spread_rows(adata.n_obs, 4 * _CELLS_FOR_CHECK))
    except (KeyError, ValueError):  # the genes are not this fit's input, so their faults do not stop it
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        residual = expression.dense(used, rows).astype(np.float64) @ loadings[used] - points[rows]
    offset = residual.mean(0)
    if not _is_small(residual - offset, points[rows]):
        return None
    projection = Projection(GeneSpace.fit(expression, used), loadings[used], offset)
    return _for_queries(adata, expression, projection, points, points)


def _is_small(error: np.ndarray, points: np.ndarray) -> bool:
    return bool(np.linalg.norm(error) <= _TOLERANCE * np.linalg.norm(points - points.mean(0)))


def _for_queries(
    adata: AnnData, expression: Expression, projection: Projection, points: np.ndarray, scores: np.ndarray
) -> Projection:
    """The same map, with factors for missing genes. Scaled genes are traced back to their logs if that can be done."""
    if expression.scale == "scaled":
        for trace in (_from_raw, _from_constants):
            if (found := trace(adata, expression, projection, points)) is not None:
                projection, expression = found
                break
    return replace(projection, genes=projection.genes.with_factors(expression, scores))


def _from_raw(
    adata: AnnData, scaled: Expression, projection: Projection, points: np.ndarray
) -> tuple[Projection, Expression] | None:
    """The map from the values in ``.raw``, if scaling those gives the model's input."""
    if adata.raw is None:
        return None
    used = projection.genes.used
    raw = gene_matrix(adata, use_raw=True).including(scaled.matrix.genes[used])
    columns = used if raw.genes.equals(scaled.matrix.genes) else raw.find(scaled.matrix.genes[used])
    try:
        logs = detect_scale(raw, rows=spread_rows(adata.n_obs, 4 * _CELLS_FOR_CHECK))
    except ValueError:
        return None
    if (columns < 0).any() or logs.scale == "scaled":
        return None
    rows = spread_rows(adata.n_obs, _VALUES_FOR_SCALING // len(used))
    values = scaled.dense(used, rows)
    source = logs.dense(columns, rows)
    own = own_constants(scaled)
    # Seurat keeps no constants, and those in var may be of another layer.
    for constants in (own, None) if own is not None else (None,):
        shift, spread = fitted_constants(values, source) if constants is None else (part[used] for part in constants)
        rescaled = replace(projection, shift=shift, spread=spread, clip=clip_range(values))
        if _is_small(rescaled.apply([source]) - points[rows], points[rows]):
            return replace(rescaled, genes=GeneSpace.fit(logs, columns)), logs
    return None


def _from_constants(
    adata: AnnData, scaled: Expression, projection: Projection, points: np.ndarray
) -> tuple[Projection, Expression] | None:
    """The map from the logs that the constants in ``var`` lead back to."""
    constants = own_constants(scaled)
    logs = unscaled(scaled)
    if constants is None or logs is None or logs.scale != "log":
        return None
    used = projection.genes.used
    values = scaled.dense(used, spread_rows(adata.n_obs, _VALUES_FOR_SCALING // len(used)))
    shift, spread = (part[used] for part in constants)
    genes = GeneSpace.fit(logs, used)
    return replace(projection, genes=genes, shift=shift, spread=spread, clip=clip_range(values)), logs
