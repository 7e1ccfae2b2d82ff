"""The decoder's settings."""

from __future__ import annotations

from dataclasses import dataclass

from sctree._arguments import check_choice, check_integer, check_number


@dataclass(frozen=True)
class DecoderConfig:
    """The options of ``tl.decoder``; the manual explains each."""

    compress: bool = True
    n_components: int | None = None
    n_hidden: int = 128
    n_blocks: int = 2
    schedule: str = "cosine"
    target: str = "velocity"
    joint: bool = False
    diffusion_weight: float = 1.0
    n_steps: int | None = None
    batch_size: int = 256
    learning_rate: float = 3e-3
    anneal: bool = True
    max_cells: int = 20_000

    def __post_init__(self) -> None:
        for name in ("compress", "joint", "anneal"):
            check_choice(name, getattr(self, name), (True, False))
        for name, most in (("n_hidden", 4096), ("n_blocks", 64), ("batch_size", 16_384)):
            check_integer(name, getattr(self, name), 1, most)
        for name in ("diffusion_weight", "learning_rate"):
            check_number(name, getattr(self, name), strict=True)
        check_choice("schedule", self.schedule, ("cosine", "linear"))
        check_choice("target", self.target, ("velocity", "noise"))
        check_integer("max_cells", self.max_cells, 100)
        if self.n_components is not None:
            check_integer("n_components", self.n_components, 1, 1000)
        if self.n_steps is not None:
            check_integer("n_steps", self.n_steps)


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
