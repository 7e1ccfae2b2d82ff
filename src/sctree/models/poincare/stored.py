"""The keys under which a Poincaré map is stored."""

from sctree import _store
from sctree._input.options import INPUT_OPTIONS

OPTIONS = _store.Schema(
    *INPUT_OPTIONS,
    "n_components",
    "node_noise",
    "rescale",
    "width",
    "n_layers",
    "n_mobius_layers",
    "positives",
    "n_neighbors",
    "n_negatives",
    "corruption",
    "similarity",
    "kernel_width",
    "temperature",
    "global_weight",
    "n_landmarks",
    "path_neighbors",
    "spread",
    "optimizer",
    "learning_rate",
    "hyperbolic_learning_rate",
    "batch_size",
    "n_steps",
    "n_epochs",
    "patience",
    "max_cells",
)
FRAME = _store.Schema("medoid", "rotation", "center")
WEIGHTS = _store.Schema("shift", "scale", "projection", "hyperbolic", "layers").keys
