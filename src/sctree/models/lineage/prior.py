"""What the user knows about the cells."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Prior:
    """Labels, times, roots and ends. Groups of cells are given as row numbers."""

    labels: pd.Categorical  # to name the lineages
    times: np.ndarray  # the rank of each cell's collection time, or NaN
    roots: Sequence[np.ndarray] = ()  # without any, the earliest cells or the sources of `matrix`
    roots_are_labels: bool = False
    terminals: Mapping[str, np.ndarray] = field(default_factory=dict)
    names: Sequence[str] = ()  # of the first lineages
    follow_times: bool = False
    matrix: Any = None  # cells × cells: given transitions
    expression: Callable[[np.ndarray], np.ndarray] = np.zeros_like  # of sorted rows: the depth, then any genes

    def label_of(self, cells: np.ndarray) -> str:
        """The commonest label of these cells."""
        counts = self.labels[cells].value_counts()
        return str(counts.idxmax()) if counts.any() else "unlabelled"
