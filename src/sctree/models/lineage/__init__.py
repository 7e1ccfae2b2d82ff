"""Lineages: paths, pseudotime and fates over the leaves of a tree, and their genes."""
