"""Plots of stored results."""

from ._generated import generated, generated_path
from ._lineage import lineage
from ._ontology import ontology
from ._poincare import poincare
from ._tree import tree
from ._trends import trends

__all__ = ["generated", "generated_path", "lineage", "ontology", "poincare", "tree", "trends"]
