"""The annotator's options and presets."""

from __future__ import annotations

from dataclasses import dataclass

from sctree._arguments import check_integer, check_number


@dataclass(frozen=True)
class AnnotatorConfig:
    """The annotator's options; docs/annotation.md describes each."""

    n_steps: int | None = None
    batch_size: int = 192
    learning_rate: float = 0.01
    n_hidden: int = 128
    noise: float = 0.8
    n_folds: int = 5
    max_cells: int = 30_000
    calibration_share: float = 0.0
    discriminants: bool = True
    gene_profiles: bool = True
    pockets: bool = True
    stop_anywhere: bool = False

    def __post_init__(self) -> None:
        if self.n_steps is not None:
            check_integer("n_steps", self.n_steps)
        check_integer("batch_size", self.batch_size)
        check_number("learning_rate", self.learning_rate, strict=True)
        check_integer("n_hidden", self.n_hidden, high=8192)
        check_number("noise", self.noise)
        check_integer("n_folds", self.n_folds, 2, 20)
        check_integer("max_cells", self.max_cells, 100)
        check_number("calibration_share", self.calibration_share, 0, 0.5)
        for name in ("discriminants", "gene_profiles", "pockets", "stop_anywhere"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"`{name}` must be True or False, not {getattr(self, name)!r}.")


PRESETS = {
    "default": AnnotatorConfig(),
    "paper": AnnotatorConfig(noise=0, discriminants=False, gene_profiles=False, pockets=False, stop_anywhere=True),
}
