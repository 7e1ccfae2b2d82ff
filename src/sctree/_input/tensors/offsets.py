"""Removes the batches' offsets on the device; `sctree._input.batches` describes the method."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from sctree._input.blocks import map_blocks
from sctree._input.tensors.rows import Rows
from sctree._stats import rows_by_group
from sctree._train.runtime import Runtime, joined_rows

_SOFTNESS = 0.035


@dataclass(frozen=True)
class Offsets:
    """All that correcting a cell takes, whether its batch is known or new."""

    origin: np.ndarray
    centres: np.ndarray  # clusters × features
    of_batch: dict[int, tuple[np.ndarray, float]]  # by the batch's code: its offsets, and the share that is removed

    @cached_property
    def moved(self) -> set[int]:
        """The batches that are changed at all."""
        return {code for code, (offsets, strength) in self.of_batch.items() if strength and offsets.any()}

    def apply(self, points: np.ndarray, batch: np.ndarray, runtime: Runtime) -> np.ndarray:
        """As `remove`, for an array of any size. If no batch is moved, it is returned itself."""
        if not self.moved:
            return points

        def correct(rows: np.ndarray, block: np.ndarray, own: np.ndarray) -> np.ndarray:
            return self.remove(Rows.load(block, device=runtime.device).values, own).cpu().numpy()

        blocks = map_blocks(correct, points, None, batch, label="Correcting batches", runtime=runtime)
        return joined_rows((block for _, block in blocks), len(points))

    def remove(self, points: torch.Tensor, batch: np.ndarray) -> torch.Tensor:
        """The `points` of cells with these `batch` codes, corrected in float64 so that each is on its own."""
        corrected = points.double()
        origin = corrected.new_tensor(self.origin)
        centres = corrected.new_tensor(self.centres)
        for code, own in rows_by_group(batch).items():
            if code in self.moved:
                stored, strength = self.of_batch[code]
                offsets = centres.new_tensor(stored)
                rows = torch.as_tensor(own, device=points.device)
                corrected[rows] -= strength * (_assign(corrected[rows] - origin, centres + offsets) @ offsets)
        return corrected.float()


def _unit(points: torch.Tensor) -> torch.Tensor:
    return points / (points.norm(dim=1, keepdim=True) + 1e-12)


def _assign(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    logits = _unit(points) @ (_unit(centres).T / _SOFTNESS)
    # The floor keeps the weights clear of subnormal numbers, which are very slow.
    return logits.clamp_(min=logits.amax(1, keepdim=True) - 30).softmax(1)
