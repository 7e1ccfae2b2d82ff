"""Estimates of samples' means that do not depend on how deeply the samples were sequenced.

Fewer counts move cells between nodes, and along lineages. But they leave the expected share of each gene in a cell's
counts as it is, and so the mean of any linear function of those shares.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sctree._input.blocks import row_blocks, spread_rows
from sctree._input.normalization import unlog
from sctree._stats import group_means, group_sums
from sctree.models.comparison.design import Contrast
from sctree.models.comparison.options import ComparisonOptions


@dataclass(frozen=True)
class GeneShares:
    """Some `rows` of a matrix of counts, or of their logs to a `base`, with each row's `sample`."""

    matrix: Any
    base: float
    rows: np.ndarray
    sample: np.ndarray
    options: ComparisonOptions

    @cached_property
    def n_genes(self) -> np.ndarray:
        """The number of genes that each cell has detected."""
        return np.concatenate([(block != 0).sum(1) for _, block in row_blocks(self.matrix, self.rows)])

    @cached_property
    def components(self) -> np.ndarray:
        """The cells' principal components of the standardised shares."""
        from sklearn.utils.extmath import randomized_svd

        cells = spread_rows(len(self.rows), self.options.cells_for_components)
        some = sparse.vstack(list(self._shares(cells)))
        # Cells count by their precision. Otherwise the axes would fit the noise of shallow cells, and bias their means.
        precision = self.n_genes[cells] ** 2 / np.sum(self.n_genes[cells] ** 2)
        spread = np.sqrt(np.maximum(precision @ some.power(2) - (precision @ some) ** 2, 0))
        is_used = (spread > 0) & ((some > 0).mean(0) >= self.options.min_detected)
        weights = is_used / np.where(is_used, spread, 1)
        weighted = sparse.csr_array(some * weights * np.sqrt(precision)[:, None])
        axes = randomized_svd(weighted, self.options.n_components, n_iter=3, random_state=0)[2]
        return np.concatenate([block @ (axes * weights).T for block in self._shares(slice(None))])

    @cached_property
    def scores(self) -> np.ndarray:
        """The `components`, whitened within samples."""
        within = self.components - group_means(self.sample, self.components)[self.sample]
        squares, axes = np.linalg.eigh(within.T @ within)
        is_kept = squares > np.sqrt(np.finfo(float).eps) * squares.max()
        return self.components @ axes[:, is_kept] / np.sqrt(squares[is_kept])

    @cached_property
    def residuals(self) -> np.ndarray:
        """The `scores`, less their sample's mean."""
        return self.scores - group_means(self.sample, self.scores)[self.sample]

    def depth_differs(self, contrast: Contrast) -> bool:
        """Whether the number of detected genes goes with the condition."""
        depth = group_means(self.sample, np.log1p(self.n_genes)[:, None])[contrast.rows, 0]
        effect, error = contrast.estimate(depth, np.zeros(len(depth)))
        is_large = abs(effect) * np.ptp(contrast.x) > self.options.depth_difference
        return is_large and contrast.pvalue(effect, error) <= self.options.fdr

    def predict(self, products: np.ndarray, squares: np.ndarray, contrast: Contrast) -> tuple[np.ndarray, np.ndarray]:
        """The means of some quantities in each sample, up to a constant, and their counting variances.

        Each quantity is regressed on the scores within samples, which tells nothing of the conditions. It is given by
        its sums of `products` with the `residuals`, and its sum of `squares` within samples.
        """
        explained = np.square(products).sum(1)
        slopes = products * (squares / np.maximum(explained, np.finfo(float).eps))[:, None]  # undoes the attenuation
        samples = (self.residuals[self.sample == row] for row in contrast.rows)
        counting = [(slopes @ (own.T @ own) * slopes).sum(1) / len(own) ** 2 for own in samples]
        return slopes @ group_means(self.sample, self.scores)[contrast.rows].T, np.transpose(counting)

    def have_moved(self, contrast: Contrast, members: np.ndarray, alpha: float) -> bool:
        """Whether, in some score, the condition moves these cells significantly, and further than they spread."""
        own = self.scores[members]
        spread = self.residuals[members].std(0)
        sizes = np.bincount(self.sample, members)[contrast.rows] + 1  # a sample without members gets the mean
        sums = group_sums(self.sample[members], own - own.mean(0), self.sample.max() + 1)[contrast.rows]
        contrast = contrast.weighted(sizes, self.options.half_weight_cells)
        effect, error = contrast.estimate(sums.T / sizes, spread[:, None] ** 2 / sizes)
        is_far = np.abs(effect) * np.ptp(contrast.x) > self.options.min_shift * spread
        return bool((is_far & (contrast.pvalue(effect, error) * len(spread) <= alpha)).any())

    def _shares(self, cells: np.ndarray | slice) -> Iterator[sparse.csr_array]:
        from sklearn.preprocessing import normalize

        for _, block in row_blocks(self.matrix, self.rows[cells]):
            yield normalize(unlog(sparse.csr_array(block), self.base), "l1")
