"""The options of the annotator and of the search for new types. docs/annotation.md and markers.md describe them."""

from dataclasses import dataclass, replace

from sctree._arguments import Options, choice, integer, number
from sctree._input.matching import BatchOptions

EDGE = 0.5  # the novelty at the limit of the labelled cells, by the construction of its scale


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
    shrinkage: float = number(0.05, high=1)  # the share of a discriminant's covariance that is spherical
    label_error: float = number(1e-3, high=1, strict=True)  # the share of labels that calibration takes to be wrong
    gene_profiles: bool = choice(True, False)
    profile_floor: float = number(0.3, strict=True)  # of the genes' mean standard deviation, added to each one's
    pockets: bool = choice(True, False)  # whether to look for unnamed subtypes
    subtype_alpha: float = number(1e-4, high=1, strict=True)  # the chance of no finely labelled neighbour by accident
    subtype_cells: int = integer(10)  # the fewest neighbours in that test, and cells in such a subtype
    stop_anywhere: bool = choice(False, True)
    stop_unexplained: bool = choice(True, False)  # whether a query's unexplained groups stop at the root
    novelty_sd: float = number(2.5)  # robust standard deviations above the labelled cells' median, for a novelty of 0.5
    novelty_quantile: float = number(0.97, high=1)  # the least share of labelled cells with a novelty below 0.5
    novelty_radius: float = number(0.25, high=1)  # the power of a prototype's radius by which distances are divided
    novelty_tolerance: float = number(0.1, high=1)  # the quantile of distances between a term's known subtypes
    peak_genes: int = integer(5)  # a cell's most up-regulated genes, whose mean is its peak
    peak_sd: float = number(3.0)  # robust standard deviations above the median, from which the peak adds to novelty
    query_quantile: float = number(0.95, high=1)  # the share of another experiment's cells that is taken to be usual
    query_weight: float = number(0.2)  # the power of its own discriminant, which repeats much of the evidence
    prior_cells: float = number(3.0, strict=True)  # added to each type's size, by which its posteriors are divided
    marker_neighbors: int = integer(10, high=100)  # cells that are pooled, and whose mean is a score's highest level
    marker_own_weight: float = number(0.3, high=1)  # of a cell beside those; without it, tiny types are smoothed away
    marker_temperature: float = number(0.1, strict=True)  # types whose scores are this close share a cell
    marker_short_list: int = integer(5)  # genes; up to this many are averaged, and more are summed
    marker_background: float = number(0.25, high=1)  # the quantile of the cells that gives a gene's background
    marker_rival: float = number(2.0, low=1)  # times its own share of markers, at which another type's drop a type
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
    profile_floor: float = number(0.3, strict=True)  # as in the annotator, for the components that group the cells
    min_batch_size: int = integer(100, 3)  # cells; smaller batches are pooled, since their shift cannot be estimated
    min_unexplained: float = number(0.07, high=1, strict=True)  # of a group's squared distance from the mean profile
    batch_factor: float = number(7.0)  # times the known groups' unexplained share, which is added to `min_unexplained`
    min_known: float = number(0.25, high=0.5, strict=True)  # the share of each batch that is taken to be of known types
    min_breadth: float = number(0.28)  # of the centroids' variance; a batch that spans less is a sorted sample
    max_unexplained: float = number(0.22, high=1, strict=True)  # as `min_unexplained`, if a group lacks known markers
    n_markers: int = integer(30)  # genes of each centroid
    background: float = number(0.25, high=1)  # the quantile of the centroids above which those genes stand
    min_retained: float = number(0.55, high=1, strict=True)  # the share of a centroid's markers that a known type shows
    min_retained_if_sorted: float = number(0.78, high=1, strict=True)  # the same, if no other type is there to compare
    min_z: float = number(3.0)  # standard errors by which a group's share, or its own marker, must exceed zero
    min_marker_score: float = number(0.9, strict=True)  # that marker's z, times the lost share of known markers
    min_cosine: float = number(0.4, high=1, strict=True)  # between the residuals of two groups of one new type
    min_to_join: float = number(0.8, high=1)  # the share of a threshold at which such a group joins a new type


PRESETS = {
    "default": AnnotatorConfig(),
    "paper": AnnotatorConfig(noise=0, discriminants=False, gene_profiles=False, pockets=False, stop_anywhere=True),
}
# Markers have already settled where cells stop, and the outermost 3% of their cells are mostly whole rare types.
MARKER_PRESETS = {name: replace(config, pockets=False, novelty_quantile=0.999) for name, config in PRESETS.items()}
