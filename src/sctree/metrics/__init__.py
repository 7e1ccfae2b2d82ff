"""Scores for trees, maps, lineages and annotations."""
