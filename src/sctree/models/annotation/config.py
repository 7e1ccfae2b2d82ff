"""The options of the annotator and of the search for new types. docs/annotation.md and markers.md describe them."""

from dataclasses import dataclass, replace

from sctree._arguments import Options, choice, integer, number
from sctree._input.matching import BatchOptions


@dataclass(frozen=True)
class AnnotatorConfig(BatchOptions):
    """The options of ``tl.annotate``."""

    n_steps: int | None = integer(None)
    batch_size: int = integer(192)
    learning_rate: float = number(0.01, strict=True)
    n_hidden: int = integer(128, high=8192)
    noise: float = number(0.8)  # relative to the distance between neighbouring cells
    n_folds: int = integer(5, 2, 20)
    max_cells: int = integer(30_000, 100)
    calibration_share: float = number(0.0, high=0.5)
    discriminants: bool = choice(True, False)
    gene_profiles: bool = choice(True, False)
    unnamed_subtypes: bool = choice(True, False)
    subtype_alpha: float = number(1e-4, high=1, strict=True)  # the chance of no finely labelled neighbour by accident
    stop_anywhere: bool = choice(False, True)
    stop_unexplained: bool = choice(True, False)  # whether a query's unexplained groups stop at the root
    novelty_sd: float = number(2.5)  # robust standard deviations above the labelled cells' median, for a novelty of 0.5
    novelty_quantile: float = number(0.97, high=1)  # the least share of labelled cells with a novelty below 0.5
    marker_coverage: float = number(0.25)  # of a list that the data must hold, relative to the median list's share
    marker_detection: float = number(0.2)  # the share of a type's markers that its cells must express
    marker_level: float = number(0.25)  # of the way from the background to the highest score, that a cell must reach
    # Pooling with neighbours leaves 0.37 of a score's standard deviation if it is noise, and nearly all for a type.
    marker_noise_spread: float = number(0.55)
    marker_type_spread: float = number(0.8)
    marker_noise_sd: float = number(2.0)  # standard deviations above the background, for a noise-like score


@dataclass(frozen=True)
class NovelTypeConfig(Options):
    """The options of ``tl.novel_types``."""

    group_size: int = integer(18, 3)  # cells whose mean is tested together
    min_cells: int = integer(10, 3)  # in a new type
    min_batch_size: int = integer(100, 3)  # cells; smaller batches are pooled, since their shift cannot be estimated
    min_unexplained: float = number(0.07, high=1, strict=True)  # of a group's squared distance from the mean profile
    batch_factor: float = number(6.0)  # times the known groups' unexplained share, which is added to `min_unexplained`
    min_known: float = number(0.25, high=0.5, strict=True)  # the share of each batch that is taken to be of known types
    min_breadth: float = number(0.28)  # of the centroids' variance; a batch that spans less is a sorted sample
    max_unexplained: float = number(0.22, high=1, strict=True)  # as `min_unexplained`, if a group lacks known markers
    n_markers: int = integer(30)  # genes of each centroid
    min_retained: float = number(0.55, high=1, strict=True)  # the share of a centroid's markers that a known type shows
    min_retained_if_sorted: float = number(0.78, high=1, strict=True)  # the same, if no other type is there to compare
    min_z: float = number(3.0)  # standard errors by which a group's share, or its own marker, must exceed zero
    min_marker_score: float = number(0.9, strict=True)  # that marker's z, times the lost share of known markers
    min_cosine: float = number(0.4, high=1, strict=True)  # between the residuals of two groups of one new type
    min_to_join: float = number(0.8, high=1)  # the share of a threshold at which such a group joins a new type


PRESETS = {
    "default": AnnotatorConfig(),
    "paper": AnnotatorConfig(
        noise=0, discriminants=False, gene_profiles=False, unnamed_subtypes=False, stop_anywhere=True
    ),
}
# Markers have already settled where cells stop, and the outermost 3% of their cells are mostly whole rare types.
MARKER_PRESETS = {
    name: replace(config, unnamed_subtypes=False, novelty_quantile=0.999) for name, config in PRESETS.items()
}
