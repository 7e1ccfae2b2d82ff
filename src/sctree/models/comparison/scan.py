"""Scores many nodes at once, under the true labels and under null ones."""

from typing import NamedTuple

import numpy as np

from sctree._stats import slices
from sctree.models.comparison.design import Contrast
from sctree.models.comparison.options import ComparisonOptions
from sctree.models.tree.topology import Tree

_DRAWS = (2_000, 50_000)
_DRAWS_IN_TAIL = 100  # so that a p-value near the threshold is within a tenth of the truth
_TIE = 1e-9


class Scan(NamedTuple):
    """An array over all nodes in each field."""

    score: np.ndarray  # higher for stronger evidence
    is_higher: np.ndarray
    pvalue: np.ndarray
    padj: np.ndarray  # against the best score of all competing nodes, in each null draw


class Scanner:
    """A contrast with its null draws. `n_cells` is the number of cells that are counted in each leaf."""

    def __init__(
        self, contrast: Contrast, tree: Tree, n_cells: np.ndarray, options: ComparisonOptions, alpha: float, seed: int
    ) -> None:
        self.contrast = contrast
        self.tree = tree
        self.share = tree.totals(n_cells) / n_cells.sum()
        self.n_cells = n_cells
        self.options = options
        rng = np.random.default_rng(seed)
        n_draws = int(np.clip(_DRAWS_IN_TAIL / alpha, *_DRAWS))
        labels = np.tile(contrast.x / np.ptp(contrast.x), (n_draws, 1))  # the first draw keeps the true ones
        for members in contrast.strata:
            labels[1:, members] = rng.permuted(labels[1:, members], axis=1)
        has_few_permutations = len(set(map(bytes, labels))) < options.min_permutations
        if has_few_permutations and contrast.n_smaller >= options.min_samples_to_rotate:
            labels[1:] = rng.normal(size=labels[1:].shape) / np.sqrt(contrast.weights)
        directions = contrast.residuals(labels)
        self.directions = directions / np.linalg.norm(directions, axis=1, keepdims=True).clip(_TIE)
        self.smallest_pvalue = np.mean(np.abs(self.directions @ self.directions[0]) > 1 - _TIE)

    def scan(self, values: np.ndarray, counting: np.ndarray, competes: np.ndarray) -> Scan:
        """Test `values` (nodes × samples), whose variances from their numbers of cells are `counting`.

        Each node is scored with and without the adjustment for related samples, and keeps the better score. The
        adjustment reveals a change in one population, but can hide one that many populations share.
        """
        options = self.options
        residuals = self.contrast.residuals(values)
        axes, discount = self._related_samples(residuals)
        adjusted = residuals - np.einsum("nk,nkl->nl", residuals @ axes, discount) @ axes.T
        scaled = np.stack([self._scaled(own, residuals, counting) for own in (adjusted, residuals)])
        along = self.directions @ axes
        products = np.einsum("dk,dl->kld", along, along).reshape(-1, len(along))

        # With r = scaled @ direction, the moderated t is t² = d r² / (1 - r²), on d = df + prior degrees of freedom.
        # The log likelihood ratio plus the log prior odds is -d/2 log(1 - r²) + log(odds), which rises with
        # the cheaper (r² - 1) odds^(-2 / d).
        odds = np.outer([1, options.unadjusted_odds], np.clip(self.share, _TIE, options.common_share))
        penalty = odds ** (-2 / (self.contrast.degrees_of_freedom + options.prior_samples))
        score, pvalue = np.zeros((2, len(values)))
        best = np.full(len(along), -np.inf)
        for block in slices(len(values), len(best)):
            explained = np.square(scaled[:, block] @ self.directions.T)  # 2 × nodes × draws
            explained[0] /= 1 - discount[block].reshape(-1, len(products)) @ products
            scores = ((explained - 1) * penalty[:, block, None]).max(0)
            score[block] = scores[:, 0]
            pvalue[block] = (scores >= scores[:, :1] - _TIE).mean(1)
            best = np.maximum(best, scores[competes[block]].max(0, initial=-np.inf))
        padj = 1 - np.searchsorted(np.sort(best), score - _TIE) / len(best)
        return Scan(score, scaled.sum(0) @ self.directions[0] > 0, pvalue, np.where(competes, padj, 1))

    def _scaled(self, adjusted: np.ndarray, residuals: np.ndarray, counting: np.ndarray) -> np.ndarray:
        """Divide by the root of each node's sum of squares, which is moderated by the variance of a typical node.

        That is the variance of counting its cells, plus the median of what nodes have beyond that.
        """
        squares = (adjusted * residuals).sum(1)
        unit = (self.n_cells @ squares + _TIE) / (self.n_cells @ np.square(residuals).sum(1) + _TIE)
        expected = unit * counting @ self.contrast.weights / counting.shape[1]
        beyond = np.median((squares / (self.contrast.degrees_of_freedom + 1) - expected)[self.share > 0])
        return adjusted / np.sqrt(squares + self.options.prior_samples * (expected + max(beyond, 0)) + _TIE)[:, None]

    def _related_samples(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The samples' main axes over the leaves, and for each node the identity less the samples' precision on them.

        Samples that are alike in many leaves do not give independent evidence. A node's own leaves are left out, or it
        would explain its change away. The labels are not used, so the permutations stay exact.
        """
        # Leaves are standardised, or one large change would explain all others away.
        residuals = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + _TIE)
        rank = min(self.options.n_factors, self.contrast.degrees_of_freedom + 1, len(np.flatnonzero(self.n_cells)))
        axes = np.linalg.eigh(residuals.T * self.n_cells @ residuals)[1][:, -rank:]
        scores = np.c_[np.ones(len(residuals)), residuals @ axes]
        inside = self.tree.totals(np.einsum("n,nk,nl->nkl", self.n_cells, scores, scores))
        outside = inside[0] - inside
        covariance = outside[:, 1:, 1:] - outside[:, 1:, :1] * outside[:, :1, 1:] / outside[:, :1, :1].clip(1)
        ridge = self.options.ridge * np.trace(outside[:, 1:, 1:], axis1=1, axis2=2) / rank + np.sqrt(_TIE)
        return axes, np.linalg.solve(covariance + ridge[:, None, None] * np.eye(rank), covariance)


def equal_sizes(n_cells: np.ndarray, contrast: Contrast, options: ComparisonOptions) -> np.ndarray:
    """How many cells of each sample to count, so that their number does not go with the condition.

    The logit of a few cells is biased and skewed, so small samples are not exchangeable with large ones.
    """
    medians = [np.median(np.c_[contrast.x, np.log(n_cells)][side], 0) for side in contrast.sides.T]
    step, rise = medians[1] - medians[0]
    trend = np.exp(rise / step * (contrast.x - contrast.x.mean()))
    kept = trend.min() / trend
    return np.ceil(n_cells * kept).astype(int) if kept.min() * options.unequal_sizes < 1 else n_cells
