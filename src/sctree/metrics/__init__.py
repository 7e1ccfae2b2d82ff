"""Scores for trees, maps, lineages and annotations."""

from ._annotation import calibration_error, specificity, tree_distance, wrong_share
from ._embedding import embedding_scores
from ._lineage import edge_f1, same_time_share, time_order
from ._reconstruction import reconstruction
from ._tree import tree_scores

__all__ = [
    "calibration_error",
    "edge_f1",
    "embedding_scores",
    "reconstruction",
    "same_time_share",
    "specificity",
    "time_order",
    "tree_distance",
    "tree_scores",
    "wrong_share",
]
