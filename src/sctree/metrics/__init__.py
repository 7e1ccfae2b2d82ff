"""Scores for trees, maps, lineages and annotations."""

from ._embedding import embedding_scores
from ._lineage import edge_f1, same_time_share, time_order
from ._reconstruction import reconstruction
from ._tree import tree_scores

__all__ = ["edge_f1", "embedding_scores", "reconstruction", "same_time_share", "time_order", "tree_scores"]
