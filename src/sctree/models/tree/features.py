"""What the nodes of a tree are refitted on: all the genes if the input came from genes, else the input itself."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from sctree._input.batches import BatchCorrection
from sctree._input.blocks import Block, Derived, row_blocks, spread_rows
from sctree._input.space import InputSpace, Query
from sctree._settings import logger

if TYPE_CHECKING:
    from anndata import AnnData

    from sctree.models.tree.model import HDTree

_FEWEST_GENES = 100  # the components of fewer genes hold nearly all that those genes show
_CELLS_FOR_CHECK = 1000
_TOLERANCE = 0.01  # of the codes' variance
_VALUES_PER_READ = 4 * 10**7


@dataclass(frozen=True)
class Features:
    """Cells × features, read on demand."""

    blocks: Callable[[np.ndarray], Iterator[tuple[np.ndarray, Block]]]  # for sorted row numbers
    column: np.ndarray  # the blocks' column for each of the reference's features; -1 if it is absent or masked
    are_genes: bool = False
    on_disk: bool = False
    batch: pd.Categorical | None = None
    correction: BatchCorrection | None = None  # of the top level, whose key and strength every level shares
    new_strength: float | None = None

    @classmethod
    def of_points(cls, points: np.ndarray) -> Features:
        """The model's own input, in which batches are corrected already."""
        return cls(partial(row_blocks, points), np.arange(points.shape[1]))

    @classmethod
    def of_genes(cls, space: InputSpace, query: Query) -> Features:
        """A query's genes, on the scale of the reference's."""
        assert space.projection is not None
        converted = space.projection.convert(query.expression(space.projection.genes))
        values = converted.query.matrix.values
        while isinstance(values, Derived):
            values = values.source
        # Rows of any other matrix cost a pass over all of it, wherever it lies.
        on_disk = not (isinstance(values, np.ndarray) or (sparse.issparse(values) and values.format == "csr"))
        batch = None if space.batches is None else space.batches.labels_of(query.adata, query.batch_key)
        return cls(converted.blocks, converted.column, True, on_disk, batch, space.batches, query.batch_strength)

    @classmethod
    def of_fitted(cls, adata: AnnData, space: InputSpace, params: Mapping[str, Any]) -> Features | None:
        """The genes behind a fit with these `params`, within its mask; None if refits are to use its input."""
        if space.projection is None or params.get("use_rep") not in (None, "X"):
            return None
        used = space.projection.genes.used
        is_masked = params.get("mask_var") is not None
        if len(used if is_masked else space.projection.genes.names) < _FEWEST_GENES:
            return None
        layer = params.get("layer")
        if space.use_rep == "X_pca":
            layer = adata.uns.get("pca", {}).get("params", {}).get("layer")
        layer = layer if layer is not None and layer in adata.layers else None
        features = cls.of_genes(space, Query(adata, layer, input_scale=params.get("input_scale")))
        is_allowed = np.isin(np.arange(len(features.column)), used) | (not is_masked)
        return replace(features, column=np.where(is_allowed, features.column, -1))

    def take(self, rows: np.ndarray) -> Features:
        """The features of the sorted `rows` alone, numbered from 0."""

        def blocks(wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Block]]:
            return ((np.searchsorted(rows, part), block) for part, block in self.blocks(rows[wanted]))

        return replace(self, blocks=blocks, batch=None if self.batch is None else self.batch[rows])

    def read(self, samples: Sequence[np.ndarray]) -> Iterator[Block]:
        """The values of each of several disjoint sets of sorted rows: sparse for genes, else dense."""
        if not self.on_disk:
            yield from (self._stack([block for _, block in self.blocks(rows)]) for rows in samples)
            return
        # One pass over the file sorts the rows into temporary files, each of which then fits in memory.
        file_of = np.cumsum([len(rows) for rows in samples]) * len(self.column) // _VALUES_PER_READ
        wanted = np.concatenate(samples)
        destination = pd.Series(file_of.repeat([len(rows) for rows in samples]), index=wanted).sort_index()
        with tempfile.TemporaryDirectory() as folder:
            for part, block in self.blocks(destination.index.to_numpy()):
                block = sparse.csr_array(block, dtype=np.float32)
                files = destination.loc[part].to_numpy()
                for file in np.unique(files):
                    _append(Path(folder, str(file)), block[files == file])
            for file in np.unique(file_of):
                values = self._stack(list(_pieces(Path(folder, str(file)), block.shape[1])))
                held = destination.index[destination == file]
                yield from (values[held.get_indexer(samples[i])] for i in np.flatnonzero(file_of == file).tolist())

    def _stack(self, blocks: list[Block]) -> Block:
        if not self.are_genes:
            return np.concatenate(blocks)
        values = sparse.vstack([sparse.csr_array(block, dtype=np.float32) for block in blocks], "csr")
        values.eliminate_zeros()
        return values


def _append(path: Path, block: sparse.csr_array) -> None:
    with path.open("ab") as file:
        for array in (block.data, block.indices, block.indptr):
            np.save(file, array)


def _pieces(path: Path, n_columns: int) -> Iterator[sparse.csr_array]:
    with path.open("rb") as file:
        while file.peek(1):
            data, indices, indptr = (np.load(file) for _ in range(3))
            yield sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, n_columns))


def refit_features(adata: AnnData, space: InputSpace, params: Mapping[str, Any], points: np.ndarray) -> Features:
    """The genes behind the input `points` of a fit, if they can be read, and else that input."""
    try:
        return Features.of_fitted(adata, space, params) or Features.of_points(points)
    except (KeyError, ValueError) as error:  # the fit has its input without them
        logger.info(f"Nodes are refitted on {space.description}, since the genes cannot be used: {error}")
        return Features.of_points(points)


def fitted_input(
    adata: AnnData, entry: Mapping[str, Any], model: HDTree, latent: np.ndarray | None = None
) -> tuple[np.ndarray, Features]:
    """The input and the features of a stored tree again, checked against its cells' `latent` positions if given."""
    space = InputSpace.from_entry(entry["input"])
    points = space.of_fitted(adata, entry["params"])
    rows = spread_rows(len(points), _CELLS_FOR_CHECK)
    error = 0 if latent is None else np.square(model.encode(points[rows]) - latent[rows]).sum(1)
    if np.median(error) > _TOLERANCE * model.codes.var(0).sum():
        raise ValueError(
            f"The tree's input, {space.description}, has changed since the fit. "
            "Restore it, or call `sctree.tl.hdtree` again."
        )
    if not model.refits:
        return points, refit_features(adata, space, entry["params"], points)
    genes = Features.of_fitted(adata, space, entry["params"]) if model.reads_genes else None
    return points, genes or Features.of_points(points)
