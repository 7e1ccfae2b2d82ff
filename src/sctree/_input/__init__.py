"""From an AnnData to a model's input: genes, scale, projection, batches and row blocks."""
