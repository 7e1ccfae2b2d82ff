"""The cells as a tree is grown from them: their input, their latent positions and the features for refits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from sctree._input.batches import BatchCorrection
from sctree._input.blocks import row_blocks, stacked, with_cached_rows
from sctree._input.normalization import Normalization
from sctree._train.runtime import Runtime
from sctree.models.tree.communities import jaccard_graph


@dataclass(frozen=True)
class Features:
    """What refits read, on demand: all genes if the model's input came from genes, and else that input."""

    values: Any  # any matrix that `row_blocks` reads
    column: np.ndarray  # its column for each of the reference's features; -1 if that is absent or masked
    are_genes: bool = False
    normalization: Normalization | None = None
    batch: pd.Categorical | None = None
    correction: BatchCorrection | None = None  # of the top level, through whose clusters every level is corrected
    new_strength: float | None = None
    cluster: np.ndarray | None = None  # each cell's in that correction; -1 if it says nothing of its batch's offsets
    points: np.ndarray | None = None  # instead of `cluster`: the input of all `values`, from which `read` finds it
    rows: np.ndarray | None = None  # the cells' sorted, distinct rows in `values`, unless they are all

    @classmethod
    def of_points(cls, points: np.ndarray) -> Self:
        """The model's own input, in which batches are corrected already."""
        return cls(points, np.arange(points.shape[1]))

    def take(self, rows: np.ndarray) -> Self:
        """The features of the sorted `rows` alone, numbered from 0."""
        batch, cluster = (None if values is None else values[rows] for values in (self.batch, self.cluster))
        return replace(self, rows=self.stored_rows(rows), batch=batch, cluster=cluster)

    def stored_rows(self, rows: np.ndarray) -> np.ndarray:
        """Where these cells are in `values`."""
        return rows if self.rows is None else self.rows[rows]

    def read(self, samples: Sequence[np.ndarray], runtime: Runtime) -> Iterator[Self]:
        """Each of several disjoint sets of sorted rows, as one block in memory: sparse for genes, else dense.

        All of them together take at most one pass over a matrix on disk.
        """
        values = with_cached_rows(self.values, self.stored_rows(np.sort(np.concatenate(samples))), runtime)
        for rows in samples:
            blocks = [block for _, block in row_blocks(values, self.stored_rows(rows))]
            block = stacked([sparse.csr_array(block) for block in blocks] if self.are_genes else blocks)
            sample = self.take(rows)
            if self.correction is not None and self.points is not None:
                sample = replace(sample, cluster=self.correction.clusters_of(self.points[sample.rows], sample.batch))
            yield replace(sample, values=block, points=None, rows=None)


@dataclass(frozen=True)
class Sample:
    """The cells that the top or a refit is fitted on."""

    inputs: np.ndarray  # their centred components
    whitened: np.ndarray
    neighbors: np.ndarray  # as positions in the sample

    @cached_property
    def graph(self) -> sparse.csr_array:
        """The weighted links between neighbours."""
        return jaccard_graph(self.neighbors)


@dataclass(frozen=True)
class EncodedCells:
    """All cells, after the encoder was trained."""

    latent: np.ndarray
    features: Features
    rows: np.ndarray  # of the sample
    sample: Sample
