"""The decoder's arrays that are computed and not trained: principal axes, means, code paths and the genes' ranges."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from sctree._input.normalization import has_equal_totals
from sctree._stats import cross_counts, group_sums, slices
from sctree.models.decoder.cells import detected_range
from sctree.models.decoder.config import MIN_GROUP_SIZE, DecoderConfig
from sctree.models.tree.topology import Tree

_CELLS_FOR_CHECK = 500
_COUNT_ERROR = 0.02  # in molecules, that rounding leaves when counts are recovered from their logs
_RATIO_ERROR = 0.01  # relative, likewise, in the ratio of a cell's normalised values to its counts
_SHARE_WHOLE = 0.95  # of the cells, whose recovered counts must all be whole for the data to count as such
_MAX_CHECKED_COUNT = 100  # above it, logs in float32 may no longer tell whole numbers from others


def principal_axes(values: np.ndarray, config: DecoderConfig) -> np.ndarray:
    """Genes × components.

    By default they end with the last along which a held-out fifth of the cells has `min_axis_variance`.
    Later ones hold mostly the training cells' own noise, which the DDPM would pass on to every generated cell.
    """
    from sklearn.utils.extmath import randomized_svd

    mean = values.mean(0)

    def axes_of(is_used: np.ndarray, n_axes: int) -> np.ndarray:
        cells = values[is_used]  # the one copy
        cells -= mean
        return randomized_svd(cells, min(n_axes, len(cells) - 1, cells.shape[1]), n_iter=5, random_state=0)[2].T

    if (n_components := config.n_components) is None:
        held_out = np.arange(len(values)) % 5 == 0
        scores = values @ axes_of(~held_out, config.max_components)
        reproducible = np.flatnonzero(scores[held_out].var(0) > config.min_axis_variance * scores[~held_out].var(0))
        n_components = max(config.min_components, reproducible.max(initial=0) + 1)
    return axes_of(np.ones(len(values), dtype=bool), n_components)


def mean_tables(coords: np.ndarray, batch: np.ndarray, tree: Tree, leaf: np.ndarray) -> dict[str, np.ndarray]:
    """The terms of ``coords ≈ node mean + batch mean``, by alternating least squares, and the spread about them.

    No mean, nor a difference of means, is that of a few cells: a small node gets its parent's, and a small batch zero.
    """
    is_large = tree.sizes(leaf) >= MIN_GROUP_SIZE
    node = tree.lowest(tree.paths, is_large[tree.paths])[leaf]
    is_used = np.bincount(node)[node] >= MIN_GROUP_SIZE
    counts = cross_counts(node[is_used], batch[is_used], (len(tree), batch.max() + 1))
    node_sizes = tree.totals(counts.sum(1, keepdims=True))
    batch_sizes = np.where(counts.sum(0) >= MIN_GROUP_SIZE, counts.sum(0), np.inf)[:, None]
    source = tree.lowest(tree.paths, node_sizes[tree.paths, 0] > 0)
    parts = []
    for columns in slices(coords.shape[1], len(leaf)):  # without compression, there is one for each gene
        node_sums = group_sums(np.where(is_used, node, -1), coords[:, columns], len(tree))
        batch_sums = group_sums(np.where(is_used, batch, -1), coords[:, columns], len(batch_sizes))
        offsets = np.zeros_like(batch_sums)
        for _ in range(10):
            means = tree.totals(node_sums - counts @ offsets)[source] / node_sizes[source]
            offsets = (batch_sums - counts.T @ means) / batch_sizes
        parts.append((means, offsets, (coords[:, columns] - means[leaf] - offsets[batch]).std(0)))
    means, offsets, spread = map(np.hstack, zip(*parts, strict=True))
    return {"node_means": means, "batch_means": offsets, "spread": np.maximum(spread, 1e-3 * spread.max() + 1e-9)}


def code_scaling(codes: np.ndarray, leaf: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and the size of the cells' codes."""
    centre = codes[leaf].mean(0)
    return centre, float((codes[leaf] - centre).std()) or 1.0


def code_paths(tree: Tree, codes: np.ndarray, leaf: np.ndarray) -> np.ndarray:
    """Each node's own code beside the mean of the codes on its path, so that paths of any depth have one size."""
    centre, scale = code_scaling(codes, leaf)
    scaled = (codes - centre) / scale
    return np.hstack([scaled, tree.path_totals(scaled) / (tree.depth[:, None] + 1)])


def molecule_sizes(values: np.ndarray, log_base: float, counts: np.ndarray | None) -> tuple[np.ndarray, bool]:
    """What one molecule was normalised to in each cell, and whether the `detected_range` of `counts` confirms it.

    Without such counts, a cell's lowest value is taken for one molecule.
    """
    linear = np.expm1(detected_range(values) * math.log(log_base))
    is_known = linear[:, 1] > 0
    unit = linear[:, 0]
    is_confirmed = False
    if counts is not None and counts[is_known, 1].all():
        ratios = linear[is_known] / counts[is_known]
        is_confirmed = np.allclose(ratios[:, 0], ratios[:, 1], rtol=_RATIO_ERROR)
        unit = unit / np.where(is_known & is_confirmed, counts[:, 0], 1)
    return np.where(is_known, unit, np.median(unit[is_known]) if is_known.any() else 1), is_confirmed


@dataclass(frozen=True)
class ValueRange:
    """The networks model expression above each gene's `floor`, so that "not detected" is always 0."""

    floor: np.ndarray  # 0, or the gene's lowest value in scaled data
    lowest: np.ndarray  # each gene's least expression above its floor
    highest: np.ndarray
    log_base: float
    whole: bool  # whether the values are logs of normalised whole counts
    total: float  # what every cell's normalised values of these genes add up to; NaN if that varies

    @classmethod
    def fit(cls, values: np.ndarray, unit: np.ndarray | None, *, scaled: bool, log_base: float) -> Self:
        """Describe cells × genes `values`. `unit` holds their `molecule_sizes`, if they are logs of a known base."""
        floor = values.min(0) if scaled else np.zeros(values.shape[1], dtype=np.float32)
        highest = values.max(0) - floor
        lowest = np.minimum(values.min(0, where=values > floor, initial=np.inf) - floor, highest)
        if unit is None:
            return cls(floor, lowest, highest, log_base, False, math.nan)
        checked = slice(None, None, len(values) // _CELLS_FOR_CHECK + 1)
        linear = np.expm1(values[checked] * math.log(log_base))
        counts = (linear / unit[checked, None]).clip(max=_MAX_CHECKED_COUNT)
        is_whole = np.isclose(counts, counts.round(), rtol=0, atol=_COUNT_ERROR).all(1)
        totals = linear.sum(1, dtype=np.float64)
        total = float(totals.mean()) if has_equal_totals(totals) else math.nan
        return cls(floor, lowest, highest, log_base, bool(is_whole.mean() > _SHARE_WHOLE), total)

    def above_floor(self, values: np.ndarray) -> np.ndarray:
        """The values less the `floor`; the same array if that is zero."""
        return values - self.floor if self.floor.any() else values

    def one_molecule(self, unit: torch.Tensor) -> torch.Tensor:
        """The value of one molecule in cells where it is normalised to `unit`; 0 if values are not whole counts."""
        return unit.log1p() / math.log(self.log_base) if self.whole else torch.zeros_like(unit)

    def counts(self, expression: torch.Tensor, unit: torch.Tensor) -> torch.Tensor:
        """The counts behind log-normalised values."""
        counts = (expression * math.log(self.log_base)).expm1() / unit
        return counts.round() if self.whole else counts

    def nearest(self, expression: torch.Tensor, unit: torch.Tensor) -> torch.Tensor:
        """The nearest values that real cells could have where a gene is detected."""
        expression = expression.clamp(expression.new_tensor(self.lowest), expression.new_tensor(self.highest))
        return self.one_molecule(self.counts(expression, unit).clamp_min(1) * unit) if self.whole else expression

    def quantize(self, expression: torch.Tensor, score: torch.Tensor, unit: torch.Tensor) -> torch.Tensor:
        """The `nearest` values where the `score` of detection is positive, and else 0."""
        # The likeliest gene is always detected, since scanpy cannot normalise an empty cell.
        detected = (score > 0).scatter(1, score.argmax(1, keepdim=True), True)
        return self.nearest(expression, unit) * (detected & (score.new_tensor(self.highest) > 0))

    def normalized(self, expression: torch.Tensor) -> torch.Tensor:
        """The expression with exactly the real cells' total, if those all have the same."""
        if math.isnan(self.total):
            return expression
        linear = (expression * math.log(self.log_base)).expm1()
        return (linear * (self.total / linear.sum(1, keepdim=True))).log1p() / math.log(self.log_base)
