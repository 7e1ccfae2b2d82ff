"""Trees, lineages, hyperbolic maps and ontologies for single-cell data."""

from importlib.metadata import version as _version

from . import datasets, get, metrics, pl, pp, tl
from ._settings import settings

__all__ = ["datasets", "get", "metrics", "pl", "pp", "settings", "tl"]
__version__ = _version("sctree")


def __getattr__(name: str) -> type:
    if name == "Ontology":
        from ._graph.ontology import Ontology

        return Ontology
    raise AttributeError(name)
