"""Turns ``use_rep``, ``layer``, ``mask_var`` and ``batch_key`` into a model's input, for a fit or for a query."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree import _store
from sctree._arguments import check_number, listing, require_cells
from sctree._input import representation
from sctree._input.batches import BatchCorrection, BatchKey, batches_to_fit, joined_key, query_batches
from sctree._input.expression import Expression, GeneMatrix, InputMismatchError, Scale, detect_scale, gene_matrix
from sctree._input.genes import GeneSpace, choose_genes, read_mask
from sctree._input.matching import BatchOptions
from sctree._input.options import InputOptions
from sctree._input.projection import Projection, fit_projection, recover_projection
from sctree._input.representation import FIT_ON_GENES, read_representation
from sctree._input.survey import CELLS_FOR_MEANS, CELLS_FOR_PCA, sampled_rows
from sctree._settings import logger, warn
from sctree._store.provenance import digest
from sctree._train.runtime import SERIAL, Runtime

MIN_CELLS = 10
RECORDED = ("layer", "use_raw", "gene_symbols", "input_scale", "assign_all")  # of a `Query`, by `tl.ingest`
_STORED = _store.Schema("description", "n_features", "use_rep", "landmarks", "pca_variance")


@dataclass(frozen=True)
class Placed:
    """A query in a model's input space. Other models may be given the same arrays, so they must not be changed."""

    points: np.ndarray
    batch: np.ndarray  # each cell's, as a number
    is_shifted: np.ndarray  # whether that batch is new and shows a technical shift


@dataclass(frozen=True)
class Query:
    """The cells that a model is to read, and where their genes and batches are."""

    adata: AnnData
    layer: str | None = None
    use_raw: bool | None = None  # None: only if X is scaled and the model starts from logs
    gene_symbols: str | None = None
    input_scale: Scale | None = None
    batch_key: BatchKey | None = None
    mapped: Mapping[tuple[str, str], Any] = field(default_factory=dict)  # its fields from the models mapped so far
    batch_strength: float | None = None  # for new batches; None: as in the fit
    check_input: bool = True  # whether to refuse values that do not seem to be in the reference's space
    assign_all: bool = False  # whether cells that are unlike the reference get its labels too
    is_sampled: bool = False  # whether a sample tells the scale, since the values are checked as they are projected
    # What one model has read serves the others of the same call.
    _expressions: dict[tuple, Expression] = field(default_factory=dict, init=False)
    _inputs: dict[str, Placed] = field(default_factory=dict, init=False)

    @classmethod
    def fitted(cls, adata: AnnData, params: Mapping[str, Any], *, is_sampled: bool = False) -> Self:
        """The cells of the AnnData that holds the fit with these `params`."""
        layer = params.get("layer")
        layer = layer if layer is not None and layer in adata.layers else None
        # `tl.ingest` records how it read a query. The cells of a fit without batches are not corrected.
        strength = params.get("query_batch_strength", 0 if params.get("batch_key") is None else None)
        used: dict[str, Any] = {"layer": layer, "input_scale": params.get("input_scale")}
        if "query_assign_all" in params:
            used |= {name: params.get(f"query_{name}") for name in RECORDED}
        used |= {"batch_key": params.get("query_batch_key"), "batch_strength": strength}
        return cls(adata, check_input=False, is_sampled=is_sampled, **used)

    def expression(self, genes: GeneSpace, runtime: Runtime = SERIAL) -> Expression:
        """The query's matrix that suits a model's `genes`.

        That is the one named, else the layer that the model was fitted on, else ``X`` or, if that is scaled, ``.raw``.
        """
        adata = self.adata
        is_unspecified = self.layer is None and self.use_raw is None
        layer = self.layer
        if is_unspecified and genes.layer is not None and genes.layer in adata.layers:
            layer = genes.layer
        matrix = gene_matrix(adata, layer=layer, use_raw=bool(self.use_raw), gene_symbols=self.gene_symbols)
        expression = self._checked(matrix.including(genes.names), self.input_scale, runtime)
        if self.input_scale is None:
            expression = genes.as_fitted(expression)
        if is_unspecified and expression.scale == "scaled" and genes.scale != "scaled" and adata.raw is not None:
            symbols = self.gene_symbols if self.gene_symbols in adata.raw.var.columns else None
            raw = gene_matrix(adata, use_raw=None, gene_symbols=symbols)
            return self._checked(raw.including(genes.names), None, runtime)
        return expression

    def candidates(self, layers: Sequence[str | None], runtime: Runtime) -> Iterator[Expression]:
        """The matrix that is named, or else each of those `layers` that exist (None is ``X``), and then ``.raw``."""
        sources = [(self.layer, bool(self.use_raw))]
        if self.layer is None and not self.use_raw and self.input_scale is None:
            sources = [(name, False) for name in dict.fromkeys(layers) if name is None or name in self.adata.layers]
            sources += [(None, True)] * (self.use_raw is None and self.adata.raw is not None)
        for layer, use_raw in sources:
            matrix = gene_matrix(self.adata, layer=layer, use_raw=use_raw, gene_symbols=self.gene_symbols)
            yield detect_scale(matrix, self.input_scale, runtime=runtime)

    def _checked(self, matrix: GeneMatrix, scale: Scale | None, runtime: Runtime) -> Expression:
        key = (matrix.source, matrix.values.shape, scale)
        if key not in self._expressions:
            rows = sampled_rows(len(matrix.cells), CELLS_FOR_MEANS) if self.is_sampled else None
            self._expressions[key] = detect_scale(matrix, scale, rows, runtime=runtime)
        return self._expressions[key]


@dataclass(frozen=True)
class InputSpace:
    """How a model's input was made, frozen so that new cells land in the same space."""

    description: str
    n_features: int
    use_rep: str | None  # the obsm key that the input came from, if any
    projection: Projection | None  # None if nothing leads from genes to `use_rep`
    batches: BatchCorrection | None  # None only in fits of formats 1 and 2 that had no batches
    landmarks: np.ndarray | None = None  # without a `projection`: centroids of cells in `use_rep`
    pca_variance: np.ndarray | None = None  # and the variances of its PCA; both tell it from a query's own

    def transform(self, query: Query, runtime: Runtime = SERIAL) -> np.ndarray:
        """The model's input for new cells, which must not be changed."""
        return self.place(query, runtime).points

    def place(self, query: Query, runtime: Runtime = SERIAL) -> Placed:
        """The model's input for new cells, and how they stand to the reference."""
        key = digest(self.to_dict())
        if key not in query._inputs:
            query._inputs[key] = self._corrected(self._uncorrected(query, runtime), query, runtime)
        return query._inputs[key]

    def of_fitted(
        self, adata: AnnData, entry: Mapping[str, Any], runtime: Runtime = SERIAL, cells: Query | None = None
    ) -> np.ndarray:
        """The model's input again, for the cells of the AnnData that holds the fit with this `entry`.

        It takes at most one pass over the genes. A caller who reads those again passes its own query of the `cells`.
        """
        cells = cells or Query.fitted(adata, entry["params"], is_sampled=True)
        if self.use_rep is not None and self.use_rep in adata.obsm:
            if not _store.input_has_changed(adata, entry):
                return self._corrected(read_representation(adata, self.use_rep), cells, runtime).points
            if self.projection is None:
                raise InputMismatchError(
                    f"The fit's input, obsm[{self.use_rep!r}], has changed since the fit. Restore it, or fit again."
                )
            logger.info(f"obsm[{self.use_rep!r}] has changed since the fit, so it is computed from the genes again.")
        return self.transform(cells, runtime)

    def _corrected(self, points: np.ndarray, query: Query, runtime: Runtime) -> Placed:
        if self.batches is None:
            if query.batch_key is not None and query.batch_strength != 0:
                raise ValueError(
                    "`batch_key` cannot be used, since this model was fitted by an earlier release and without "
                    "batches. Fit it again, or pass `batch_strength=0` to map the query without a correction."
                )
            return Placed(points, np.zeros(len(points), dtype=np.int8), np.zeros(len(points), dtype=bool))
        labels = query_batches(query.adata, query.batch_key, self.batches.key)
        corrected = self.batches.apply(points, labels, query.batch_strength, runtime=runtime)
        is_shifted = self.batches.is_new(labels) & (corrected is not points and (corrected != points).any(1))
        return Placed(corrected, labels.codes, is_shifted)

    def _uncorrected(self, query: Query, runtime: Runtime) -> np.ndarray:
        adata = query.adata
        if self.projection is not None:
            expression = query.expression(self.projection.genes, runtime)
            return self.projection.transform(expression, runtime, check=query.check_input)
        if ("obsm", self.use_rep) in query.mapped:
            return np.asarray(query.mapped["obsm", str(self.use_rep)], dtype=np.float32)
        if self.use_rep not in adata.obsm or adata.obsm[self.use_rep].shape[1] != self.n_features:
            raise InputMismatchError(
                f"The model was fitted on obsm[{self.use_rep!r}], which cannot be computed from genes. The query needs "
                f"obsm[{self.use_rep!r}] with {self.n_features} columns in the reference's own space. Or "
                f"{FIT_ON_GENES}."
            )
        key = str(self.use_rep)
        if not query.check_input:
            return read_representation(adata, key)
        has_batches = query.batch_key is not None or bool(self.batches and self.batches.key)
        return representation.read_in_same_space(adata, key, self.pca_variance, self.landmarks, may_shift=has_batches)

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        parts = {"projection": self.projection, "batches": self.batches}
        return _STORED.dump(self) | {name: part.to_dict() for name, part in parts.items() if part is not None}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        projection = Projection.from_dict(entry["projection"]) if "projection" in entry else None
        batches = BatchCorrection.from_dict(entry["batches"]) if "batches" in entry else None
        # A file may leave out a value of None.
        values = _STORED.load({"use_rep": None, **entry})
        return cls(projection=projection, batches=batches, **values)


@dataclass(frozen=True)
class ModelInput:
    """All that a fit reads from an AnnData."""

    points: np.ndarray  # cells × features in float32; it may be adata's own array, so it must not be changed
    space: InputSpace
    params: dict[str, Any]  # the arguments that chose the input, as they are stored
    expression: Expression | None  # the checked genes, if the points were computed from them here

    def corrected(
        self, batch_key: BatchKey | None, labels: pd.Categorical, options: BatchOptions, seed: int, runtime: Runtime
    ) -> Self:
        """The same input without the offsets of the batches in `labels`, and able to correct a query."""
        batches = BatchCorrection.fit(self.points, labels, seed, options)
        batches = replace(batches, key=joined_key(batch_key), strength=float(self.params["batch_strength"]))
        description = self.space.description + ("" if batch_key is None else f", corrected for obs[{batch_key!r}]")
        logger.info(f"Using {description}.")
        if len(batches.names) > 1 and batches.strength and batches.is_sorted.any():
            report = warn if batches.is_sorted.all() else logger.info
            report(
                f"These batches share too few populations with others to tell a technical difference from another cell "
                f"type, and are not corrected: {listing(batches.names[batches.is_sorted].tolist())}. If all batches "
                "hold the same cells, as after subsetting to one type, pass `options={'batch_min_shared': 0}`."
            )
        space = replace(self.space, description=description, batches=batches)
        points = batches.apply(self.points, labels, 0, runtime=runtime)
        batch_key = batch_key if isinstance(batch_key, str | None) else list(batch_key)
        return replace(self, points=points, space=space, params=self.params | {"batch_key": batch_key})

    def with_expression(self, adata: AnnData, runtime: Runtime) -> Self:
        """The same with the matrix that the points were projected from, or with none if adata no longer has it."""
        projection = self.space.projection
        if projection is None:
            return replace(self, expression=None)
        genes = projection.genes
        expression = self.expression
        if expression is None or expression.scale != genes.scale:
            params = self.params if expression is not None else adata.uns.get("pca", {}).get("params", {})
            expression = Query.fitted(adata, params).expression(genes, runtime)
        if expression.scale == "scaled" and genes.scale != "scaled":
            expression = projection.convert(expression).query  # with the scaling undone
        is_same = expression.scale == genes.scale and np.array_equal(expression.matrix.genes.astype(str), genes.names)
        return replace(self, expression=expression if is_same else None)


def read_input(
    adata: AnnData, options: InputOptions, batch_key: BatchKey | None, seed: int, runtime: Runtime, **source: Any
) -> ModelInput:
    """Check, read and correct a model's input. `source` has the other arguments of `read_uncorrected`."""
    labels = batches_to_fit(adata, batch_key)
    cells = read_uncorrected(adata, options, **source, runtime=runtime)
    return cells.corrected(batch_key, labels, options, seed, runtime)


def read_uncorrected(
    adata: AnnData,
    options: InputOptions,
    *,
    use_rep: str | None,
    layer: str | None,
    mask_var: str | np.ndarray | None,
    input_scale: Scale | None,
    batch_strength: float = 1.0,
    runtime: Runtime = SERIAL,
) -> ModelInput:
    """Check and read a model's input.

    ``use_rep="X"`` gives the variable genes themselves, log-normalised if they are counts.
    """
    if use_rep is not None and (layer is not None or mask_var is not None):
        raise ValueError("`layer` and `mask_var` choose genes to project, so they cannot be combined with `use_rep`.")
    if use_rep not in (None, "X") and input_scale is not None:
        raise ValueError("`input_scale` describes genes, so it cannot be combined with `use_rep`.")
    require_cells(adata, MIN_CELLS)
    check_number("batch_strength", batch_strength, 0, 1)
    params = {
        "use_rep": use_rep,
        "layer": layer,
        "mask_var": mask_var if isinstance(mask_var, str | None) else "an array",
        "batch_strength": batch_strength,
        "input_scale": input_scale,
    }
    if use_rep is None and layer is None and mask_var is None and input_scale is None and "X_pca" in adata.obsm:
        use_rep = "X_pca"

    if use_rep is None or use_rep == "X":
        matrix = gene_matrix(adata, layer=layer)
        if mask_var is not None and matrix.whole is not None:  # tags that the user selects are wanted
            matrix = matrix.including(matrix.whole.genes[read_mask(matrix, mask_var)])
        expression = detect_scale(matrix, input_scale, runtime=runtime, largest_kept=CELLS_FOR_PCA)
        used = choose_genes(expression, mask_var)
        projection: Projection | None
        projection, points = fit_projection(adata, expression, used, options, runtime, reduce=use_rep is None)
        scale = "counts, normalised and logged" if expression.scale == "counts" else f"{expression.scale} values"
        description = f"{len(used)} genes of {expression.matrix.source} ({scale})"
        if use_rep is None:
            description = f"{points.shape[1]} principal components of {description}"
        use_rep = None
    else:
        expression = None
        points = read_representation(adata, use_rep)
        projection = recover_projection(adata, points, runtime) if use_rep == "X_pca" else None
        description = f"obsm[{use_rep!r}]"
    if (points[:MIN_CELLS] == points[0]).all() and not np.ptp(points, axis=0).any():
        raise ValueError(f"All cells are identical in {description}, so there is nothing to fit.")

    landmarks = representation.fit_landmarks(points) if projection is None else None
    variance = representation.pca_variance(adata, str(use_rep), points) if projection is None else None
    space = InputSpace(description, points.shape[1], use_rep, projection, None, landmarks, variance)
    return ModelInput(points, space, params, expression)
