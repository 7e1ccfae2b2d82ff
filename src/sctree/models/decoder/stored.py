"""The keys under which a decoder is stored."""

from sctree import _store

OPTIONS = _store.Schema(
    "compress",
    "n_components",
    "min_components",
    "max_components",
    "min_axis_variance",
    "n_hidden",
    "n_blocks",
    "schedule",
    "target",
    "joint",
    "diffusion_weight",
    "n_steps",
    "batch_size",
    "learning_rate",
    "anneal",
    "max_cells",
    "readout_decay",
    "min_axes_to_tilt",
)
VALUE_RANGE = _store.Schema("floor", "lowest", "highest", "log_base", "whole", "total")
SHIFTS = _store.Schema("data", "indices", "indptr")
WEIGHTS = _store.Schema(
    "axes",
    "node_means",
    "batch_means",
    "spread",
    "paths",
    "denoiser",
    "context",
    "first",
    "blocks",
    "last",
    "gain",
    "readout",
    "scale",
    "trunk",
    "logit",
    "level",
    "log_spread",
    state_mean="coords_mean",
    state_scale="coords_scale",
).keys
