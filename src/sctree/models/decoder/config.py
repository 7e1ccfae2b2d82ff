"""The decoder's settings."""

from dataclasses import dataclass

import numpy as np

from sctree._arguments import Options, choice, integer, number

MIN_GROUP_SIZE = 5  # cells behind each stored mean or shift, so that none reveals a single cell


@dataclass(frozen=True)
class DecoderConfig(Options):
    """The options of ``tl.decoder``; the manual explains each."""

    compress: bool = choice(True, False)
    n_components: int | None = integer(None, high=1000)
    min_components: int = integer(15, high=1000)
    max_components: int = integer(50, high=1000)
    min_axis_variance: float = number(0.5, high=1)  # of held-out cells along an axis, over that of the others
    n_hidden: int = integer(128, high=4096)
    n_blocks: int = integer(2, high=64)
    schedule: str = choice("cosine", "linear")
    target: str = choice("velocity", "noise")
    joint: bool = choice(False, True)
    diffusion_weight: float = number(1.0, strict=True)
    n_steps: int | None = integer(None)
    batch_size: int = integer(256, high=16_384)
    learning_rate: float = number(3e-3, strict=True)
    anneal: bool = choice(True, False)
    max_cells: int = integer(20_000, low=100)
    readout_decay: float = number(800.0)  # in cells; over their number, it is the weight decay, from 0.5 to 2
    min_axes_to_tilt: float = number(0.02)  # for each gene; with fewer, a draw is not matched to its scores

    def diffusion_steps(self, n_cells: int) -> int:
        """`n_steps`, or by default fewer for few cells, which the DDPM would otherwise memorise."""
        return self.n_steps or int(np.clip(0.6 * n_cells, 100, 4000))

    def readout_steps(self, n_cells: int) -> int:
        """`n_steps`, or by default a number that grows with the root of the cells."""
        return self.n_steps or int(np.clip(8 * n_cells**0.5, 100, 1200))


PRESETS = {
    "default": DecoderConfig(),
    "paper": DecoderConfig(
        compress=False,
        n_hidden=500,
        schedule="linear",
        target="noise",
        joint=True,
        n_steps=5000,
        batch_size=128,
        learning_rate=1e-4,
        anneal=False,
    ),
}
