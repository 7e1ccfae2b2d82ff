"""The keys under which ``tl.annotate`` stores its model."""

from sctree._store import Schema, tools
from sctree.models.annotation.config import AnnotatorConfig, NovelTypeConfig

TOOL = tools.ANNOTATION
OPTIONS = Schema(*(name for name in vars(AnnotatorConfig()) if name != "unnamed_subtypes"), pockets="unnamed_subtypes")
NOVEL_TYPE_OPTIONS = Schema(*vars(NovelTypeConfig()))
MODEL = Schema("stops", "n_terms", "widths", "centre", "scale", "prior", committee="weights")
NOVELTY = Schema("median", "limit", "spread", "usual_peak", "peak_weight", "tolerance")
PROTOTYPES = Schema("whitening", "centres", "log_radius")
CENTROIDS = Schema("means", "sizes", "variance", "dispersion")
DETECTORS = Schema("mean", "weights", "biases", "targets")
PROFILES = Schema("gene_means", "gene_weights", "profile_loadings")
