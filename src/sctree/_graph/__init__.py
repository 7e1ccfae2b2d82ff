"""Trees, ontologies, paths and layouts: numpy, scipy and networkx only."""
