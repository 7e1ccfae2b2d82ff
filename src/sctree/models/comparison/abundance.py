"""Finds the nodes whose abundance differs with a condition, at any level, against the cells that changed least."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sctree.models.comparison.design import Contrast
from sctree.models.comparison.options import ComparisonOptions
from sctree.models.comparison.scan import Scanner, equal_sizes
from sctree.models.tree.topology import Tree


class AbundanceTest:
    """Picks disjoint nodes that describe the changes. `counts` is nodes × samples, each cell in one node.

    If nothing differs, the probability that any node is reported is at most `alpha`.
    """

    def __init__(
        self, tree: Tree, counts: np.ndarray, contrast: Contrast, options: ComparisonOptions, alpha: float, seed: int
    ) -> None:
        self.tree = tree
        self.options = options
        self.alpha = alpha
        self.rng = np.random.default_rng(seed + 1)  # apart from that of the permutations
        sizes = equal_sizes(counts.sum(0), contrast, options)
        self.kept = sizes / counts.sum(0)
        drawn = np.transpose(list(map(self.rng.multivariate_hypergeometric, counts.T, sizes)))
        self.totals = tree.totals(drawn.astype(float))
        self.contrast = contrast.weighted(sizes, options.half_weight_cells)
        self.scanner = Scanner(self.contrast, tree, counts.sum(1), options, alpha, seed)
        self.share = self.scanner.share
        # Shares sum to one, so against all other cells one change would show everywhere. Effects use a baseline.
        in_halves = self.share[tree.pairs].sum(1)  # none, if cells are counted no finer than this node
        small = tree.cut_at(in_halves > max(options.baseline_node_share, options.baseline_node_cells / sizes.sum()))
        self.baseline = find_baseline(self.totals[small], self.totals[0], self.contrast, options)

    def run(self, tested: np.ndarray | bool = True, linear: Sequence[np.ndarray] | None = None) -> pd.DataFrame:
        """A row for each node, with the effects and tests of those that are `tested` and have cells.

        A change must also show in `linear`, if given: the nodes' shares whatever the depth, and their variances.
        """
        is_tested = tested & (self.share > 0) & (self.share < 1)
        others = self.totals[0] - self.totals
        outside = others if self.baseline is None else self.baseline
        effect, error = fold_changes(self.totals, outside, self.contrast)
        least_pvalue, least_padj = (0, 0) if linear is None else self._confirm(linear[0], linear[1], is_tested)
        # The choice of the baseline depends on the labels, so the test of whether anything differs does not use it.
        is_smaller = is_tested & (self.share <= 1 - self.share)  # a larger node repeats the test of the rest
        first = self.scanner.scan(*logits(self.totals, others, self.options.pseudo_share), is_smaller)
        overall = np.maximum(first.padj, least_padj).min()
        scan = self.scanner.scan(*logits(self.totals, outside, self.options.pseudo_share), is_tested)
        padj = np.where(scan.is_higher == (effect > 0), np.maximum(scan.padj, least_padj), 1).clip(overall)
        estimates = self.contrast.interval(effect, error, np.maximum(scan.pvalue, least_pvalue).clip(max=padj))
        reported = self._highest(np.where(padj <= self.alpha, scan.score, -np.inf), effect)
        return pd.DataFrame(estimates | {"padj": padj, "reported": reported})

    def shows(self, effect: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Whether each `effect` has the direction of the `expected` one, and enough of its size."""
        return effect * expected > self.options.min_effect_ratio * expected**2

    def _confirm(self, values: np.ndarray, counting: np.ndarray, tested: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The p-values of another estimate of the shares, and the adjusted ones where it shows the counted change."""
        # Large samples get the noise that they would have with as few cells as were counted.
        values = values + self.rng.normal(0, np.sqrt(counting / self.kept - counting))
        counting = counting / self.kept
        (effect, counted), _ = self.contrast.estimate(np.stack([values, self.totals / self.totals[0]]), counting)
        unit = np.maximum(counting.mean(1, keepdims=True), np.finfo(float).eps)
        scan = self.scanner.scan(values / np.sqrt(unit), counting / unit, tested)
        return scan.pvalue, np.where(self.shows(effect, counted), scan.padj, 1)

    def _highest(self, score: np.ndarray, effect: np.ndarray) -> np.ndarray:
        """The highest nodes with a finite `score` that change alike in both children, or outscore all nodes below."""
        best = score.copy()
        for parent, pair in zip(self.tree.splits[::-1], self.tree.pairs[::-1], strict=True):
            best[parent] = max(best[parent], *best[pair])
        halves = effect[self.tree.children]
        is_whole = np.isfinite(score) & ((score == best) | self.shows(halves, halves[:, ::-1]).all(1))
        return is_whole & (self.tree.path_totals(is_whole.astype(int)) == 1)


def find_baseline(
    counts: np.ndarray, total: np.ndarray, contrast: Contrast, options: ComparisonOptions
) -> np.ndarray | None:
    """Each sample's cells in those of some disjoint nodes (`counts`) whose fold changes are typical.

    A node's weight is its share of the reference, but less if the other side has lost it, so that the loss of a large
    type does not move the median. There is no baseline if it would hold few of either side's `total`.
    """
    shares = counts @ contrast.sides / (total @ contrast.sides)
    weights = np.minimum(shares[:, 0], options.baseline_weight_ratio * shares[:, 1])
    effects, _ = fold_changes(counts, total, contrast)
    distance = np.abs(effects - _median(effects, weights))
    is_typical = distance <= options.baseline_deviations * _median(distance, weights)
    return counts[is_typical].sum(0) if shares[is_typical].sum(0).min() >= options.min_baseline_share else None


def _median(values: np.ndarray, sizes: np.ndarray) -> float:
    order = np.argsort(values)
    return values[order[np.searchsorted(sizes[order].cumsum(), sizes.sum() / 2)]]


def fold_changes(inside: np.ndarray, outside: np.ndarray, contrast: Contrast) -> tuple[np.ndarray, np.ndarray]:
    """The log2 fold change of each node's cells per cell `outside` it, and its standard error."""
    values, counting = logits(inside, outside)
    return contrast.estimate(values / np.log(2), counting / np.log(2) ** 2)


def logits(inside: np.ndarray, outside: np.ndarray, pseudo_share: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """The logit of each node's share in each sample (nodes × samples), and its binomial variance.

    Half a cell of the median sample is added to each share, and so is `pseudo_share` times the node's mean share.
    """
    total = inside + outside + 1
    mean = (inside.sum(1, keepdims=True) + 0.5) / ((inside + outside).sum(1, keepdims=True) + 1)
    share = (inside + mean) / total  # a sample without any of these cells gets the mean
    pseudo = 0.5 / np.median(total, 1, keepdims=True) + pseudo_share * np.minimum(mean, 1 - mean)
    slope = 1 / (mean + pseudo) + 1 / (1 - mean + pseudo)
    return np.log((share + pseudo) / (1 - share + pseudo)), slope**2 * mean * (1 - mean) / total
