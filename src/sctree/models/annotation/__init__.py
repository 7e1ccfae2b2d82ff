"""Stop-at-node annotation: a posterior over an ontology, and the answers chosen from it."""
