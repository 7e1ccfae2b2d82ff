"""Plots of stored results."""

from ._comparison import abundance, volcano
from ._explore.plot import explore
from ._generated import generated, generated_path
from ._lineage import fates, lineage
from ._marker_evidence import marker_evidence
from ._ontology import ontology
from ._poincare import poincare
from ._tree.plot import tree
from ._tree.taxonomy import taxonomy
from ._trends import trends

__all__ = [
    "abundance",
    "explore",
    "fates",
    "generated",
    "generated_path",
    "lineage",
    "marker_evidence",
    "ontology",
    "poincare",
    "taxonomy",
    "tree",
    "trends",
    "volcano",
]
