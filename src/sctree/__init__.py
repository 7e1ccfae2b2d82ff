"""Trees, lineages, hyperbolic maps and ontologies for single-cell data."""

from importlib.metadata import version as _version

from sctree._ontology.ontology import Ontology

from . import datasets, get, metrics, pl, pp, tl
from ._settings import settings

__all__ = ["Ontology", "datasets", "get", "metrics", "pl", "pp", "settings", "tl"]
__version__ = _version("sctree")
