"""The annotator's input: the usual one, and a second view that weights weakly expressed genes more."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sctree._input.projection import N_COMPONENTS, Projection
from sctree._input.space import InputSpace, ModelInput
from sctree._train.runtime import Runtime
from sctree.models.annotation.centroids import feature_weights
from sctree.models.annotation.config import AnnotatorConfig
from sctree.models.annotation.stored import PROFILES

if TYPE_CHECKING:
    import torch

    from sctree._input.tensors.rows import Rows

MAX_DENSE_VALUES = 2 * 10**7  # in a sample of cells that is held as a dense matrix


@dataclass(frozen=True, kw_only=True)
class WithProfiles(Projection):
    """A projection, then principal components of each cell's weighted genes at unit length, then its peak.

    The peak says how far a cell's most up-regulated genes lie above the labelled cells' mean. It responds to the
    markers of a new type, which no component of the reference does.
    """

    gene_means: np.ndarray
    gene_weights: np.ndarray
    profile_loadings: np.ndarray
    peak_genes: int = AnnotatorConfig.peak_genes
    missing_variance: float = 0.0  # that of a query's imputed genes, which a cell's squared length lacks; not stored

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return super().to_dict() | PROFILES.dump(self)

    def lacking(self, noise: np.ndarray) -> Self:
        """The map for cells whose estimated genes lack this variance."""
        return replace(self, missing_variance=float(noise @ self.gene_weights**2))

    def _project(self, cells: "Rows") -> "torch.Tensor":
        import torch

        values = cells.dense().double()
        weights = values.new_tensor(self.gene_weights)
        weighted = values * weights
        profiles = weighted / ((weighted.square().sum(1, keepdim=True) + self.missing_variance).sqrt() + 1e-12)
        excess = (values - values.new_tensor(self.gene_means)) * weights
        peak = excess.topk(min(self.peak_genes, excess.shape[1]))[0].mean(1).clamp_min(0.1).log()
        return torch.column_stack([super()._project(cells), profiles @ values.new_tensor(self.profile_loadings), peak])


def cells_in_memory(space: InputSpace) -> int:
    """How many cells can be held as a dense matrix of the model's genes."""
    width = space.n_features if space.projection is None else len(space.projection.genes.used)
    return int(np.clip(MAX_DENSE_VALUES // width, 500, MAX_DENSE_VALUES // N_COMPONENTS))


def with_profiles(cells: ModelInput, rows: np.ndarray, config: AnnotatorConfig, runtime: Runtime) -> ModelInput:
    """The input with the second view and the peak, both fitted on the cells `rows`."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    assert cells.space.projection is not None
    assert cells.expression is not None
    values = cells.expression.dense(cells.space.projection.genes.used, rows)
    weights = feature_weights(values.var(0, dtype=np.float64), config.profile_floor)
    profiles = normalize(values * weights.astype(np.float32), copy=False)
    profiles -= profiles.mean(0)
    _, singular, axes = randomized_svd(profiles, min(N_COMPONENTS, *values.shape), n_iter=4, random_state=0)
    if singular[0] < 1e-4:
        return cells
    # Equal total variance, so that neither view dominates the search for each batch's offsets.
    loadings = axes.T * np.sqrt(cells.points[rows].var(0).sum() * len(rows) / np.square(singular).sum())
    both = WithProfiles(
        **vars(cells.space.projection),
        gene_means=values.mean(0, dtype=np.float64),
        gene_weights=weights,
        profile_loadings=loadings.astype(np.float32),
        peak_genes=config.peak_genes,
    )
    points = both.transform(cells.expression, runtime)
    return replace(cells, points=points, space=replace(cells.space, n_features=points.shape[1], projection=both))


def input_from_dict(entry: Mapping[str, Any]) -> InputSpace:
    """The inverse of ``InputSpace.to_dict``, with or without the second view."""
    space = InputSpace.from_dict(entry)
    profiles = PROFILES.load(entry.get("projection", {}))
    return replace(space, projection=WithProfiles(**vars(space.projection), **profiles)) if profiles else space
