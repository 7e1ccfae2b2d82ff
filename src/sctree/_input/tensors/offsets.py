"""Removes the batches' offsets on the device; `sctree._input.batches` describes the method."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import normalize

from sctree._input.blocks import map_blocks
from sctree._stats import rows_by_group
from sctree._train.runtime import Runtime, joined_rows

_SOFTNESS = 0.035  # of the cosine by which a cell is assigned to the clusters; stored models depend on it


@dataclass(frozen=True)
class Offsets:
    """All that correcting a cell takes, whether its batch is known or new."""

    origin: np.ndarray
    centres: np.ndarray  # clusters × features
    of_batch: dict[int, tuple[np.ndarray, float]]  # by a moved batch's code: its offsets, and the share to remove

    def apply(self, points: np.ndarray, batch: np.ndarray, runtime: Runtime) -> np.ndarray:
        """As `remove`, for an array of any size. If no batch is moved, it is returned itself."""
        if not self.of_batch:
            return points

        def correct(rows: np.ndarray, block: np.ndarray, own: np.ndarray) -> np.ndarray:
            return self.remove(torch.as_tensor(block, device=runtime.device), own).cpu().numpy()

        blocks = map_blocks(correct, points, None, batch, label="Correcting batches", runtime=runtime)
        return joined_rows((block for _, block in blocks), len(points))

    def remove(self, points: torch.Tensor, batch: np.ndarray) -> torch.Tensor:
        """The `points` of cells with these `batch` codes, corrected in float64 so that each is on its own."""
        corrected = points.double()
        origin = corrected.new_tensor(self.origin)
        centres = corrected.new_tensor(self.centres)
        for code, own in rows_by_group(batch).items():
            if code in self.of_batch:
                stored, strength = self.of_batch[code]
                offsets = centres.new_tensor(stored)
                rows = torch.as_tensor(own, device=points.device)
                corrected[rows] -= strength * (_assign(corrected[rows] - origin, centres + offsets) @ offsets)
        return corrected.float()


def _assign(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    logits = normalize(points) @ (normalize(centres).T / _SOFTNESS)
    # The floor keeps the weights clear of subnormal numbers, which are very slow.
    return logits.clamp_(min=logits.amax(1, keepdim=True) - 30).softmax(1)
