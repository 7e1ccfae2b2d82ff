"""The frozen map from genes to a model's input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from anndata import AnnData

from sctree._input import conversion
from sctree._input.blocks import Block, Derived, map_blocks, row_blocks, spread_rows, stored_values
from sctree._input.conversion import SCALED_WITHIN, Converted, clip_range, convert, own_constants, unscaled
from sctree._input.expression import Expression, GeneMatrix, InputMismatchError, detect_scale, gene_matrix
from sctree._input.genes import GeneReader, GeneSpace
from sctree._input.normalization import FaultyCellsError
from sctree._input.options import InputOptions
from sctree._input.survey import CELLS_FOR_CHECK, CELLS_FOR_PCA, CELLS_FOR_VARIANCE, sampled_rows
from sctree._settings import warn
from sctree._store import Schema
from sctree._train.runtime import SERIAL, Runtime, joined_rows

if TYPE_CHECKING:
    from sctree._input.tensors.pca import GeneSample
    from sctree._input.tensors.rows import Rows, Tensor

N_COMPONENTS = 50
_VALUES_FOR_PCA = 2 * 10**8
_VALUES_FOR_SCALING = 10**7
_TOLERANCE = 0.01
_STORED = Schema("loadings", "offset", "shift", "spread", "clip")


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
        from sctree._input.tensors.rows import Rows

        parts = (self._project(Rows.load(block)) for values in blocks for _, block in row_blocks(values))
        return np.concatenate([part.float().cpu().numpy() for part in parts])

    def of_all(self, expression: Expression, reader: GeneReader, runtime: Runtime) -> np.ndarray:
        """Every cell under this map, in one pass that also checks the values."""
        values = expression.matrix.values
        task = partial(self._project_block, reader, expression.scale == "counts", runtime.device)
        blocks = map_blocks(task, values, None, label="Projecting", runtime=runtime, on_workers=True)
        with expression.naming_faults():
            return joined_rows((points for _, points in blocks), values.shape[0])

    def _project_block(
        self, reader: GeneReader, are_counts: bool, device: str, rows: np.ndarray, block: Block
    ) -> np.ndarray:
        values = stored_values(block)
        if not np.isfinite(values).all() or (are_counts and values.min(initial=0) < 0):
            raise FaultyCellsError(rows)
        return self._project(reader.read(rows, block, device)).float().cpu().numpy()

    def transform(self, query: Expression, runtime: Runtime = SERIAL, *, check: bool = True) -> np.ndarray:
        """Project a query, whatever the order and scale of its genes. `check` refuses one that cannot be converted."""
        genes = self.genes
        converted = self.convert(query, quiet=False, check=check)
        projection = self
        if genes.noise is not None:
            projection = self.lacking(genes.noise * (converted.column[genes.used] < 0))
        return projection.of_all(converted.query, genes.reader(converted, check=check), runtime)

    def lacking(self, noise: np.ndarray) -> Projection:
        """The map for cells whose estimated genes lack this variance, which matters only where it is not linear."""
        return self

    def convert(self, query: Expression, *, quiet: bool = True, check: bool = True) -> Converted:
        """`GeneSpace.align` and then `conversion.convert`, also for a query that was scaled with the reference."""
        column = self.genes.align(query.matrix, quiet=quiet, check=check)
        if query.scale != "scaled" or self.shift is None or self.spread is None:
            return convert(self.genes, query, column)
        columns = column[self.genes.used]
        found = columns >= 0
        floor = (-self.shift / self.spread)[found]  # where the reference's scaling puts zeros
        own = own_constants(query)
        values = conversion.sample_of(self.genes, query, column)
        if own is not None:
            is_same = np.allclose(own[1][columns[found]], self.spread[found], rtol=1e-4)
            is_same = is_same and np.allclose(own[0][columns[found]], self.shift[found], rtol=1e-4)
        else:
            is_same = conversion.has_same_floor(values, floor) and bool(self.shift.any())
        if not is_same and unscaled(query) is not None:
            return convert(self.genes, query, column)
        # Undone with the reference's constants, the values come out of `_project` as they went in.
        shift, spread = np.zeros((2, len(query.matrix.genes)))
        shift[columns[found]] = self.shift[found]
        spread[columns[found]] = self.spread[found]
        logs = Derived(query.matrix.values, partial(conversion.unscale, shift, spread), query.matrix.values.shape)
        query = replace(query, matrix=replace(query.matrix, values=logs), scale="log")
        return Converted(query, column, objection=None if is_same else f"{SCALED_WITHIN} Pass its counts or logs.")

    def _project(self, cells: Rows) -> Tensor:
        if self.shift is not None and self.spread is not None and self.clip is not None:
            scaled = cells.dense().double()
            scaled.sub_(scaled.new_tensor(self.shift)).div_(scaled.new_tensor(self.spread))
            cells = type(cells)(scaled.clamp_(*self.clip.tolist()).float(), cells.shape)
        values = cells.dense() if self.loadings is None else cells.times(cells.values.new_tensor(self.loadings))
        return values if self.offset is None else values - values.new_tensor(self.offset)

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return {"genes": self.genes.to_dict()} | _STORED.dump(self)

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Projection:
        """The inverse of `to_dict`."""
        return cls(GeneSpace.from_dict(entry["genes"]), **_STORED.load(entry))


def fit_projection(
    adata: AnnData, expression: Expression, used: np.ndarray, options: InputOptions, runtime: Runtime, *, reduce: bool
) -> tuple[Projection, np.ndarray]:
    """A projection of the genes `used`, onto principal components if `reduce`, and all cells under it."""
    from sctree._input.tensors.pca import GeneSample

    rows = spread_rows(adata.n_obs, CELLS_FOR_PCA)
    sample = GeneSample(expression, used, rows[spread_rows(len(rows), _VALUES_FOR_PCA // len(used))], runtime)
    loadings, genes = runtime.both(partial(_axes, sample, options), partial(GeneSpace.fit, expression, used))
    projection = Projection(genes, loadings, sample.mean.cpu().numpy() @ loadings) if reduce else Projection(genes)
    kept = sample if sample.values.shape[0] == adata.n_obs <= CELLS_FOR_VARIANCE else None
    del sample  # a large one would add to the peak of the pass
    points = projection.of_all(expression, GeneReader(expression.normalization, used), runtime)
    scores = points if reduce or len(used) <= N_COMPONENTS else points @ loadings
    return _for_queries(adata, expression, projection, points, scores, runtime, kept), points


def _axes(sample: GeneSample, options: InputOptions) -> np.ndarray:
    """Loadings (genes × components): the principal axes, and then the axes of rare types."""
    from sctree._input.tensors.pca import CELLS_FOR_RARE_AXES, principal_axes, rare_axes

    n_cells, n_genes = sample.values.shape
    axes = principal_axes(sample, N_COMPONENTS)
    has_room = n_cells > CELLS_FOR_RARE_AXES and n_genes > axes.shape[1]
    return rare_axes(sample, axes, options) if has_room else axes.cpu().numpy()


def _checked_sample(matrix: GeneMatrix, runtime: Runtime = SERIAL) -> Expression | None:
    """The matrix, checked in the samples that describe its genes. It is not the fit's input, so a fault gives None."""
    try:
        return detect_scale(matrix, rows=sampled_rows(len(matrix.cells), CELLS_FOR_VARIANCE), runtime=runtime)
    except InputMismatchError:
        return None


def recover_projection(adata: AnnData, points: np.ndarray, runtime: Runtime) -> Projection | None:
    """The map behind ``obsm["X_pca"]``, if ``varm["PCs"]`` reproduces it from the genes to 1%."""
    layer = adata.uns.get("pca", {}).get("params", {}).get("layer")
    has_genes = adata.X is not None if layer is None else layer in adata.layers
    if "PCs" not in adata.varm or adata.varm["PCs"].shape[1] < points.shape[1] or not (has_genes and adata.n_vars):
        return None
    loadings = np.nan_to_num(np.asarray(adata.varm["PCs"], dtype=np.float32)[:, : points.shape[1]])
    matrix = gene_matrix(adata, layer=layer)
    if matrix.whole is not None and matrix.kept is not None and np.delete(loadings, matrix.kept, 0).any():
        matrix = matrix.whole
        warn(
            "obsm['X_pca'] was computed from antibody tags or other features beside the genes; see "
            "var['feature_types']. To fit on the genes alone, delete it."
        )
    if (expression := _checked_sample(matrix, runtime)) is None:
        return None
    loadings = loadings if matrix.kept is None else loadings[matrix.kept]
    used = np.flatnonzero(loadings.any(1))
    rows = spread_rows(adata.n_obs, CELLS_FOR_CHECK)
    residual = expression.dense(used, rows).astype(np.float64) @ loadings[used] - points[rows]
    offset = residual.mean(0)
    if not _is_small(residual - offset, points[rows]):
        return None
    projection = Projection(GeneSpace.fit(expression, used), loadings[used], offset)
    return _for_queries(adata, expression, projection, points, points, runtime)


def _is_small(error: np.ndarray, points: np.ndarray) -> bool:
    return bool(np.linalg.norm(error) <= _TOLERANCE * np.linalg.norm(points - points.mean(0)))


def _for_queries(
    adata: AnnData,
    expression: Expression,
    projection: Projection,
    points: np.ndarray,
    scores: np.ndarray,
    runtime: Runtime,
    sample: GeneSample | None = None,  # of all cells, if it is at hand
) -> Projection:
    """The same map, with factors for missing genes. Scaled genes are traced back to their logs if that can be done."""
    from sctree._input.tensors.pca import GeneSample

    if expression.scale == "scaled":
        traced = _from_raw(adata, expression, projection, points) or _from_constants(expression, projection)
        projection, expression = traced or (projection, expression)
        sample = None
    rows = spread_rows(len(scores), CELLS_FOR_VARIANCE)
    sample = sample or GeneSample(expression, projection.genes.used, rows, runtime)
    return replace(projection, genes=projection.genes.with_factors(sample, scores[rows]))


def _from_raw(
    adata: AnnData, scaled: Expression, projection: Projection, points: np.ndarray
) -> tuple[Projection, Expression] | None:
    """The map from the values in ``.raw``, if scaling those gives the model's input."""
    if adata.raw is None:
        return None
    used = projection.genes.used
    raw = gene_matrix(adata, use_raw=True).including(scaled.matrix.genes[used])
    columns = used if raw.genes.equals(scaled.matrix.genes) else raw.find(scaled.matrix.genes[used])
    logs = _checked_sample(raw)
    if logs is None or logs.scale == "scaled" or (columns < 0).any():
        return None
    rows = spread_rows(adata.n_obs, _VALUES_FOR_SCALING // len(used))
    values = scaled.dense(used, rows)
    source = logs.dense(columns, rows)
    own = own_constants(scaled)
    # Seurat keeps no constants, and those in var may be of another layer.
    for constants in (own, None) if own is not None else (None,):
        shift, spread = (part[used] for part in constants) if constants else conversion.fitted_constants(values, source)
        rescaled = replace(projection, shift=shift, spread=spread, clip=clip_range(values))
        if _is_small(rescaled.apply([source]) - points[rows], points[rows]):
            return replace(rescaled, genes=GeneSpace.fit(logs, columns)), logs
    return None


def _from_constants(scaled: Expression, projection: Projection) -> tuple[Projection, Expression] | None:
    """The map from the logs that the constants in ``var`` lead back to."""
    constants = own_constants(scaled)
    logs = unscaled(scaled)
    if constants is None or logs is None or logs.scale != "log":
        return None
    used = projection.genes.used
    values = scaled.dense(used, spread_rows(len(scaled.matrix.cells), _VALUES_FOR_SCALING // len(used)))
    shift, spread = (part[used] for part in constants)
    genes = GeneSpace.fit(logs, used)
    return replace(projection, genes=genes, shift=shift, spread=spread, clip=clip_range(values)), logs
