"""The keys under which a model's input is stored, and the attribute behind each."""

from sctree._store import Schema

GENES = Schema(
    {
        "names": "names",
        "ids": "ids",
        "used": "used",
        "mean": "mean",
        "scale": "scale",
        "log_base": "log_base",
        "share": "share",
        "totals": "totals",
        "symbols": "symbols",
        "likely_base": "likely_base",
        "guessed_scale": "guessed_scale",
        "layer": "layer",
        "detection": "detection",
        "floor": "floor",
        "factors": "factors",
        "noise": "noise",
    },
    added={"symbols": []}
    | dict.fromkeys(["likely_base", "guessed_scale", "layer", "detection", "floor", "factors", "noise"]),
)
PROJECTION = Schema(
    {"loadings": "loadings", "offset": "offset", "shift": "shift", "spread": "spread", "clip": "clip"},
    added=dict.fromkeys(["loadings", "offset", "shift", "spread", "clip"]),  # a part that is None is left out
)
BATCHES = Schema(
    {
        "key": "key",
        "names": "names",
        "origin": "origin",
        "centres": "centres",
        "offsets": "offsets",
        "strength": "strength",
    },
    added={"strength": 1.0},
)
SPACE = Schema(
    {
        "description": "description",
        "n_features": "n_features",
        "use_rep": "use_rep",
        "landmarks": "landmarks",
        "pca_variance": "pca_variance",
    },
    added=dict.fromkeys(["landmarks", "pca_variance"]),
)
