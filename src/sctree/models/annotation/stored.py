"""The keys under which ``tl.annotate`` stores its model."""

from sctree._input.batches import BATCH_OPTIONS
from sctree._store import Schema, tools

TOOL = tools.ANNOTATION
_TRAINING = ("n_steps", "batch_size", "learning_rate", "n_hidden", "noise", "n_folds", "max_cells", "calibration_share")
_POOLING = ("discriminants", "shrinkage", "label_error", "gene_profiles", "profile_floor")
_STOPS = ("subtype_alpha", "subtype_cells", "stop_anywhere", "stop_unexplained")
_NOVELTY = ("novelty_sd", "novelty_quantile", "novelty_radius", "novelty_tolerance", "peak_genes", "peak_sd")
_QUERIES = ("query_quantile", "query_weight", "prior_cells", *BATCH_OPTIONS.keys)
_SCORES = ("marker_neighbors", "marker_own_weight", "marker_temperature", "marker_short_list", "marker_background")
_TYPES = ("marker_rival", "marker_coverage", "marker_detection", "marker_level")
_SPREAD = ("marker_noise_spread", "marker_type_spread", "marker_noise_sd")
OPTIONS = Schema(
    *_TRAINING, *_POOLING, *_STOPS, *_NOVELTY, *_QUERIES, *_SCORES, *_TYPES, *_SPREAD, pockets="unnamed_subtypes"
)
_GROUPS = ("group_size", "min_cells", "profile_floor", "min_batch_size", "min_cosine", "min_to_join")
_RESIDUALS = ("min_unexplained", "batch_factor", "min_known", "min_breadth", "max_unexplained", "min_z")
_MARKERS = ("n_markers", "background", "min_retained", "min_retained_if_sorted", "min_marker_score")
NOVEL_TYPE_OPTIONS = Schema(*_GROUPS, *_RESIDUALS, *_MARKERS)
MODEL = Schema("stops", "n_terms", "widths", "centre", "scale", "prior", committee="weights")
NOVELTY = Schema("median", "limit", "spread", "usual_peak", "peak_weight", "tolerance")
PROTOTYPES = Schema("whitening", "centres", "log_radius", "radius_weight")
CENTROIDS = Schema("means", "sizes", "variance")
DETECTORS = Schema("mean", "weights", "biases", "targets")
PROFILES = Schema("gene_means", "gene_weights", "profile_loadings", "peak_genes")
