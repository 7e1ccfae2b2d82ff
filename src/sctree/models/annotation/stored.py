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
    "stop_anywhere",
    "stop_unexplained",
    "shrinkage",
    "query_quantile",
    "query_weight",
    "pockets",
)
MODEL = Schema("stops", "n_terms", "widths", "centre", "scale", "prior", committee="weights")
NOVELTY = Schema("median", "limit", "spread", "usual_peak", "peak_weight", "tolerance")
PROTOTYPES = Schema("whitening", "centres", "log_radius", "radius_weight")
CENTROIDS = Schema("means", "sizes", "variance")
DETECTORS = Schema("mean", "weights", "biases", "targets")
PROFILES = Schema("gene_means", "gene_weights", "profile_loadings", "peak_genes")
