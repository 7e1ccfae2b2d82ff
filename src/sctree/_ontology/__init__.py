"""Ontologies: the type, the matching of labels to terms, and the readers."""
