"""Annotation from marker genes: reading the lists, finding their genes, and labelling cells by them."""
