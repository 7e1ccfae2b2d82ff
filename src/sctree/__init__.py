"""Trees, lineages, hyperbolic maps and ontologies for single-cell data."""

from importlib.metadata import version as _version

from . import datasets, get, metrics, pl, pp, tl
from ._graph.ontology import Ontology
from ._settings import settings

__all__ = ["Ontology", "datasets", "get", "metrics", "pl", "pp", "settings", "tl"]
__version__ = _version("sctree")
