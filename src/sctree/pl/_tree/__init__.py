"""The tree as a dendrogram, or over an embedding."""
