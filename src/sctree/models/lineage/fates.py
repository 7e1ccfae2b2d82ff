"""Stage 3: the fates, as the chances of being absorbed in each terminal state."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sctree.models.lineage.transitions import Transitions


def sharpened(chain: Transitions) -> Transitions:
    """The chain with its weights squared.

    A walk on states forgets where in a state it is, so it crosses to a neighbouring lineage far more often than a walk
    on cells would. Squaring favours the main routes again.
    """
    return replace(chain, weights=chain.matrix**2)


def absorption(chain: Transitions, cores: np.ndarray) -> np.ndarray:
    """States × ends: the chance that the walk meets each end first. `cores` marks each end's states in a column."""
    free = chain.reached & ~cores.any(1)
    chances = cores.astype(np.float64)
    steps = chain.matrix[free]
    chances[free] = np.linalg.solve(np.eye(free.sum()) - steps[:, free], steps @ chances).clip(0)
    return chances / np.where(chain.reached, chances.sum(1), 1)[:, None]
