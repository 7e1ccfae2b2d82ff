"""Finds a node's informative genes and their components in a sample of its cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse
from scipy.ndimage import median_filter

from sctree._input.batches import BatchCorrection
from sctree._input.tensors.pca import leading_eigenvectors, subspace_iteration
from sctree._input.tensors.rows import Rows
from sctree._stats import group_means, group_sums
from sctree._train.kmeans import kmeans
from sctree._train.runtime import Runtime
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.differences import variance_floor
from sctree.models.tree.encoder import noise_whitening
from sctree.models.tree.features import Features, Sample
from sctree.models.tree.privacy import without_single_cells
from sctree.models.tree.refit import Components, Refit
from sctree.models.tree.training import training_neighbors

_MOST_GROUPS = 128


@dataclass(frozen=True)
class NodePCA:
    """A sample of one node's cells, in that node's components and without batch effects."""

    components: Components
    batches: BatchCorrection | None
    scores: np.ndarray  # cells × components
    genes: sparse.csr_array | None  # the normalised values of all genes that may be used, if the features are genes
    config: HDTreeConfig
    runtime: Runtime
    batch: np.ndarray | None = None  # each cell's, as a number

    @classmethod
    def fit(
        cls, sample: Features, config: HDTreeConfig, seed: int, runtime: Runtime, is_root: bool = False
    ) -> Self | None:
        """From a `sample` that `Features.read` gave; None if the cells are identical.

        The root has `n_latent` components, and any other node those that rise above noise.
        """
        used = np.flatnonzero(sample.column >= 0).astype(np.int32)
        cells = Rows.load(sample.values, sample.normalization, sample.column[used], device=runtime.device)
        genes = None
        if sample.are_genes:
            genes = cells.as_scipy()
            chosen, scale, depth = _weighted_genes(genes, sample, config, seed, runtime)
        else:  # a representation, whose variances already say what matters
            chosen, scale, depth = np.arange(len(used)), np.ones(len(used), np.float32), np.zeros(len(used))
        scaled = cells.select(chosen).dense()
        if (scaled == scaled[:1]).all():
            return None
        mean = scaled.mean(0)
        scaled.sub_(mean).div_(scaled.new_tensor(scale))
        direction = scaled.new_tensor(depth)
        scaled.addr_(scaled @ direction, direction, alpha=-1)
        variances, axes = _principal_axes(scaled, config.n_latent if is_root else config.max_components, seed, runtime)
        if sample.are_genes and not is_root:
            axes = axes[:, : max(config.min_components, int((variances > _noise_edge(scaled)).sum()))]
        axes = axes - torch.outer(direction, direction @ axes)
        components = Components(sample.are_genes, used[chosen], mean.cpu().numpy(), scale, axes.cpu().numpy())
        scores = (scaled @ axes).cpu().numpy()
        if sample.batch is None or sample.correction is None or sample.cluster is None:
            return cls(components, None, scores, genes, config, runtime)
        batches = sample.correction.within(scores, sample.batch, sample.cluster, runtime)
        scores = batches.apply(scores, sample.batch, 0, runtime=runtime)
        return cls(components, batches, scores, genes, config, runtime, sample.batch.codes)

    @cached_property
    def whitening(self) -> np.ndarray:
        """The matrix under which the noise between neighbours is the same in every direction."""
        scores = torch.as_tensor(self.scores, device=self.runtime.device)
        return noise_whitening(scores, self.config, self.runtime).cpu().numpy()

    def sample(self) -> Sample:
        """The cells with their neighbours after whitening. Angles would scatter a large type at the origin."""
        whitened = self.scores @ self.whitening
        neighbors = training_neighbors(torch.as_tensor(whitened, device=self.runtime.device), self.config, self.runtime)
        return Sample(self.scores, whitened, neighbors.cpu().numpy())

    def refit(self, group: np.ndarray, exits: np.ndarray) -> Refit:
        """The refit that sends cells like those of each `group` to that group's node in `exits`."""
        whitened = self.scores @ self.whitening
        centres = group_means(group, without_single_cells(whitened, group))
        variance = float(np.square(whitened - centres[group]).mean()) + 1e-12
        return Refit(self.components, self.batches, self.whitening, centres.astype(np.float32), variance, exits)


def _weighted_genes(
    genes: sparse.csr_array, sample: Features, config: HDTreeConfig, seed: int, runtime: Runtime
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The genes on which similar cells agree, a divisor for each, and the direction of sequencing depth among them.

    Similar cells are small k-means groups in the components of the most variable genes. A gene's agreement is the
    share of its variance that lies between those groups, beyond chance and beyond the share between batches.
    """
    n_cells = genes.shape[0]
    mean = np.ones(n_cells) @ genes / n_cells
    variance = (np.ones(n_cells) @ genes.power(2) / n_cells - mean**2).clip(0)
    floor = variance_floor(variance, config)
    variable, deviation = _variable_genes(mean, variance, floor, config.variable_genes)
    scaled = torch.as_tensor(genes[:, variable].toarray(), device=runtime.device)
    scaled.sub_(scaled.mean(0)).div_(scaled.new_tensor(deviation))
    variances, axes = _principal_axes(scaled, config.max_components, seed, runtime)
    axes = axes[:, : max(2, int((variances > _noise_edge(scaled)).sum()))]
    n_groups = int(np.clip(n_cells // config.cells_per_group, 2, _MOST_GROUPS))
    group = kmeans(scaled @ axes, n_groups, seed, rounds=3)[1].cpu().numpy()

    def explained(group: np.ndarray) -> np.ndarray:
        sizes = np.bincount(group)
        between = (1 / sizes) @ group_sums(group, genes, len(sizes)) ** 2 / n_cells - mean**2
        return (between / (variance + 1e-6 * floor) * (n_cells - 1) - len(sizes) + 1) / max(n_cells - len(sizes), 1)

    agreement = explained(group)
    if sample.batch is not None and len(sample.batch.categories) > 1:
        # What sets a sorted sample apart is its type, so cells that say nothing of their batch form one group.
        batch = sample.batch.codes if sample.cluster is None else np.where(sample.cluster < 0, -1, sample.batch.codes)
        agreement -= explained(np.unique(batch, return_inverse=True)[1])
    n_significant = (agreement > config.min_agreement * np.sqrt(2 * n_groups) / n_cells).sum()
    n_chosen = np.clip(n_significant, config.min_node_genes, config.max_node_genes)
    chosen = np.sort(np.argsort(-agreement, kind="stable")[:n_chosen])
    scale = np.sqrt(variance[chosen] + floor) / agreement[chosen].clip(1e-3) ** config.agreement_power
    # Slopes within the groups, since types differ in depth too.
    depth = np.log1p((genes > 0).sum(1))
    slope = ((depth - (np.bincount(group, depth) / np.bincount(group))[group]) @ genes)[chosen] / scale
    return chosen, scale.astype(np.float32), slope / (np.linalg.norm(slope) + 1e-6)


def _variable_genes(
    mean: np.ndarray, variance: np.ndarray, floor: float, n_genes: int, window: int = 101
) -> tuple[np.ndarray, np.ndarray]:
    """The genes that vary most beyond others of the same mean, and the deviation expected of each."""
    by_mean = np.argsort(mean, kind="stable")
    trend = median_filter(variance[by_mean], min(window, len(mean)), mode="reflect")[np.argsort(by_mean)]
    best = np.sort(np.argsort((trend - variance) / (trend + floor), kind="stable")[:n_genes])
    return best, np.sqrt(trend[best] + floor).astype(np.float32)


def _principal_axes(centred: torch.Tensor, most: int, seed: int, runtime: Runtime) -> tuple[torch.Tensor, torch.Tensor]:
    def multiply(basis: torch.Tensor) -> torch.Tensor:
        blocks = centred.tensor_split(2 * (len(centred) // 2000) or 1)  # for the threads, whatever their number
        return torch.stack(list(runtime.map(lambda block: block.T @ (block @ basis), blocks))).sum(0)

    n_cells, n_features = centred.shape
    count = min(most, max(n_cells - 1, 1), n_features)
    if n_features <= 4 * most:  # up to here the exact axes are also the cheaper
        squares, axes = leading_eigenvectors(centred.T @ centred, count)
    else:
        start = centred.new_tensor(np.random.default_rng(seed).standard_normal((n_features, count * 4 // 3)))
        squares, axes = subspace_iteration(multiply, start, count, n_steps=3)
    return squares / n_cells, axes


def _noise_edge(centred: torch.Tensor) -> torch.Tensor:
    """The largest variance that a component of independent genes would have (Marchenko and Pastur)."""
    variances = centred.square().mean(0).double() + 1e-30
    typical = variances @ variances / variances.sum()
    return typical * (1 + (variances.sum() / typical / len(centred)).sqrt()) ** 2
