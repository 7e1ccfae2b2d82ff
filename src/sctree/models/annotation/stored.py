"""The keys under which ``tl.annotate`` stores its model."""

from sctree._store import Schema, tools

TOOL = tools.ANNOTATION
OPTIONS = Schema(
    "n_steps",
    "batch_size",
    "learning_rate",
    "n_hidden",
    "noise",
    "n_folds",
    "max_cells",
    "calibration_share",
    "discriminants",
    "gene_profiles",
    "subtype_alpha",
    "stop_anywhere",
    "stop_unexplained",
    "novelty_sd",
    "novelty_quantile",
    "marker_coverage",
    "marker_detection",
    "marker_level",
    "marker_noise_spread",
    "marker_type_spread",
    "marker_noise_sd",
    pockets="unnamed_subtypes",
)
NOVEL_TYPE_OPTIONS = Schema(
    "group_size",
    "min_cells",
    "min_batch_size",
    "min_unexplained",
    "batch_factor",
    "min_known",
    "min_cosine",
    "max_unexplained",
    "n_markers",
    "min_retained",
    "min_retained_if_sorted",
    "min_z",
    "min_marker_score",
    "min_to_join",
)
MODEL = Schema("stops", "n_terms", "widths", "centre", "scale", "prior", committee="weights")
NOVELTY = Schema("median", "limit", "spread", "usual_peak", "peak_weight", "tolerance")
PROTOTYPES = Schema("whitening", "centres", "log_radius")
CENTROIDS = Schema("means", "sizes", "variance", "dispersion")
DETECTORS = Schema("mean", "weights", "biases", "targets")
PROFILES = Schema("gene_means", "gene_weights", "profile_loadings")
