"""Scores many nodes at once, under the true labels and under null ones."""

from typing import NamedTuple

import numpy as np

from sctree.models.comparison.design import Contrast
from sctree.models.comparison.options import ComparisonOptions

_DRAWS = (2_000, 50_000)
_DRAWS_IN_TAIL = 100  # so that a p-value near the threshold is within a tenth of the truth
_VALUES_PER_BLOCK = 2**20
_TIE = 1e-9


class Scan(NamedTuple):
    """An array over all nodes in each field."""

    score: np.ndarray  # higher for stronger evidence
    is_higher: np.ndarray
    pvalue: np.ndarray
    padj: np.ndarray  # against the best score of all competing nodes, in each null draw


class Scanner:
    """A contrast with its null draws, which are enough for the level `alpha`. `share` is each node's, of all cells."""

    def __init__(
        self, contrast: Contrast, share: np.ndarray, options: ComparisonOptions, alpha: float, rng: np.random.Generator
    ) -> None:
        self.contrast = contrast
        self.share = share
        self.options = options
        n_draws = int(np.clip(_DRAWS_IN_TAIL / alpha, *_DRAWS))
        labels = np.tile(contrast.x / np.ptp(contrast.x), (n_draws, 1))  # the first draw keeps the true ones
        for members in contrast.strata:
            labels[1:, members] = rng.permuted(labels[1:, members], axis=1)
        has_few_permutations = len(set(map(bytes, labels))) < options.min_permutations
        if has_few_permutations and contrast.n_smaller >= options.min_samples_to_rotate:
            labels[1:] = rng.normal(size=labels[1:].shape) / np.sqrt(contrast.weights)
        self.directions = _unit(contrast.residuals(labels))
        self.smallest_pvalue = np.mean(np.abs(self.directions @ self.directions[0]) > 1 - _TIE)

    def scan(
        self, values: np.ndarray, counting: np.ndarray, competes: np.ndarray, n_cells: np.ndarray | None = None
    ) -> Scan:
        """Test `values` (nodes × samples), whose variances from their numbers of cells are `counting`.

        With `n_cells`, which is 0 outside the leaves, the test is by generalised least squares: samples that are alike
        in many leaves do not give independent evidence. That covariance ignores the labels, so the test stays exact.
        """
        options = self.options
        df = self.contrast.degrees_of_freedom
        residuals = self.contrast.residuals(values)
        directions = self.directions
        if n_cells is not None:
            variances, axes = np.linalg.eigh(residuals.T * n_cells @ residuals)
            variances = np.abs(variances) + _TIE
            precision = 1 / (variances / variances.sum() * min(df + 1, np.count_nonzero(n_cells)) + options.ridge)
            whitening = axes * np.sqrt(precision / np.average(precision, weights=variances))
            residuals, directions = residuals @ whitening, _unit(directions @ whitening)
        squares = np.square(residuals).sum(1)
        # The typical variance of a node: that of counting its cells, plus the median of what nodes have beyond that.
        expected = counting @ self.contrast.weights / counting.shape[1]
        typical = expected + max(np.median((squares / (df + 1) - expected)[self.share > 0]), 0)
        scaled = residuals / np.sqrt(squares + options.prior_samples * typical + _TIE)[:, None]

        # With r = scaled @ direction, the moderated t is t² = d r² / (1 - r²), on d = df + prior degrees of freedom.
        # The log likelihood ratio plus the log prior odds is -d/2 log(1 - r²) + log(share), which rises with
        # the cheaper (r² - 1) share^(-2 / d).
        penalty = np.clip(self.share, _TIE, options.common_share) ** (-2 / (df + options.prior_samples))
        score, pvalue = np.zeros((2, len(values)))
        best = np.full(len(directions), -np.inf)
        for block in np.array_split(np.arange(len(values)), len(values) * len(best) // _VALUES_PER_BLOCK + 1):
            scores = (np.square(scaled[block] @ directions.T) - 1) * penalty[block, None]  # nodes × draws
            score[block] = scores[:, 0]
            pvalue[block] = (scores >= scores[:, :1] - _TIE).mean(1)
            best = np.maximum(best, scores[competes[block]].max(0, initial=-np.inf))
        padj = 1 - np.searchsorted(np.sort(best), score - _TIE) / len(best)
        return Scan(score, scaled @ directions[0] > 0, pvalue, np.where(competes, padj, 1))


def equal_sizes(n_cells: np.ndarray, contrast: Contrast, options: ComparisonOptions) -> np.ndarray:
    """How many cells of each sample to count, so that their number does not go with the condition.

    The logit of a few cells is biased and skewed, so small samples are not exchangeable with large ones.
    """
    medians = [np.median(np.c_[contrast.x, np.log(n_cells)][side], 0) for side in contrast.sides.T]
    step, rise = medians[1] - medians[0]
    trend = np.exp(rise / step * (contrast.x - contrast.x.mean()))
    if trend.max() <= options.unequal_sizes * trend.min():
        return n_cells
    return np.ceil(n_cells * (trend.min() / trend)).astype(int)


def _unit(directions: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    return directions / np.where(lengths > _TIE, lengths, np.inf)
