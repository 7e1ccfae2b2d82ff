"""The options of the Poincaré map, and its two presets."""

from dataclasses import dataclass

import numpy as np

from sctree._arguments import choice, integer, number
from sctree._input.options import InputOptions


@dataclass(frozen=True)
class PoincareConfig(InputOptions):
    """Everything that decides a fit but the data and the seed. ``docs/poincare.md`` describes each option."""

    n_components: int = integer(2, high=128)
    # The encoder
    node_noise: float = number(0.1)  # a node's unit of noise in the input, as a share of the spread of all cells
    rescale: bool = choice(True, False)
    width: int = integer(64, 2, 8192)
    n_layers: int = integer(3, 0, 32)
    n_mobius_layers: int = integer(0, 0, 32)
    # The loss
    positives: str = choice("neighbors", "corruption")
    n_neighbors: int = integer(15, high=1000)
    n_negatives: int = integer(128, low=2)  # more of them hardly keep types together better
    corruption: float = number(0.2, high=1, strict=True)
    similarity: str = choice("cauchy", "inverse")
    kernel_width: float = number(0.05, strict=True)
    temperature: float = number(1.0, low=0.01)
    global_weight: float = number(3.0)
    n_landmarks: int = integer(64, 2, 4096)
    path_neighbors: int = integer(20, high=1000)  # of the graph on which paths are measured
    spread: float = number(2.5, high=10, strict=True)
    # Training
    optimizer: str = choice("muon", "riemannian_adam")
    learning_rate: float = number(0.045, strict=True)
    hyperbolic_learning_rate: float = number(0.02, strict=True)
    batch_size: int = integer(1024, 2, 16_384)
    n_steps: int | None = integer(None)
    n_epochs: int | None = integer(None)
    patience: int | None = integer(None)
    max_cells: int | None = integer(20_000, low=10)

    def steps(self, n_cells: int, steps_per_epoch: int) -> int:
        """`n_steps` or `n_epochs`. By default 90 steps, rising to 180 so that each cell is drawn about 10 times."""
        by_epochs = (self.n_epochs or 0) * steps_per_epoch
        return self.n_steps or by_epochs or int(np.interp(n_cells, [3000, 20_000], [90, 180]))


PRESETS = {
    "default": PoincareConfig(),
    "paper": PoincareConfig(
        rescale=False,
        width=128,
        n_layers=1,
        n_mobius_layers=2,
        positives="corruption",
        similarity="inverse",
        global_weight=0.0,
        optimizer="riemannian_adam",
        learning_rate=1e-3,
        hyperbolic_learning_rate=1e-5,
        batch_size=128,
        n_epochs=1000,
        patience=10,
        max_cells=None,
    ),
}
