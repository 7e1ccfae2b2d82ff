"""The values that a gene can take: its zero, its range and, for counts, whole multiples of one molecule."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch


@dataclass(frozen=True)
class ValueRange:
    """Models see each value as its height above the gene's `floor`, so that "not detected" is always 0."""

    floor: np.ndarray  # 0, or the gene's lowest value in scaled data
    lowest: np.ndarray  # each gene's smallest height above 0
    highest: np.ndarray
    log_base: float
    whole: bool  # whether the values are logs of normalised whole counts
    total: float  # what every cell's normalised values of these genes add up to; NaN if that varies

    @classmethod
    def fit(cls, values: np.ndarray, *, scaled: bool, log_base: float, whole: bool) -> ValueRange:
        """Describe cells × genes `values`."""
        floor = values.min(0) if scaled else np.zeros(values.shape[1], dtype=np.float32)
        highest = values.max(0) - floor
        lowest = np.minimum(values.min(0, where=values > floor, initial=np.inf) - floor, highest)
        total = math.nan
        if not scaled and not math.isnan(log_base):
            totals = np.expm1(values[:1000].astype(np.float64) * math.log(log_base)).sum(1)
            total = float(totals.mean()) if np.ptp(totals) < 1e-3 * totals.mean() else math.nan
        return cls(floor, lowest, highest, log_base, whole, total)

    def height_of_one(self, unit: torch.Tensor) -> torch.Tensor:
        """The value of one molecule in cells where it is normalised to `unit`; 0 if values are not whole counts."""
        return unit.log1p() / math.log(self.log_base) if self.whole else torch.zeros_like(unit)

    def counts(self, heights: torch.Tensor, unit: torch.Tensor) -> torch.Tensor:
        """The counts behind log-normalised values."""
        counts = (heights * math.log(self.log_base)).expm1() / unit
        return counts.round() if self.whole else counts

    def snap(self, heights: torch.Tensor, detected: torch.Tensor, unit: torch.Tensor) -> torch.Tensor:
        """The nearest heights that real cells could have: positive where `detected`, else 0."""
        lowest, highest = (torch.tensor(limit, device=heights.device) for limit in (self.lowest, self.highest))
        heights = heights.clamp(lowest, highest)
        detected = detected & (highest > 0)
        if self.whole:
            heights = self.height_of_one(self.counts(heights, unit).clamp_min(1) * unit)
        return heights * detected

    def normalized(self, heights: torch.Tensor) -> torch.Tensor:
        """The heights with exactly the real cells' total, if those all have the same."""
        if math.isnan(self.total):
            return heights
        linear = (heights * math.log(self.log_base)).expm1()
        return (linear * (self.total / linear.sum(1, keepdim=True))).log1p() / math.log(self.log_base)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> ValueRange:
        """The inverse of ``dataclasses.asdict``."""
        arrays = [np.asarray(state[name], dtype=np.float32) for name in ("floor", "lowest", "highest")]
        return cls(
            arrays[0], arrays[1], arrays[2], float(state["log_base"]), bool(state["whole"]), float(state["total"])
        )
