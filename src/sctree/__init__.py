"""Trees, lineages, hyperbolic maps and ontologies for single-cell data."""

from importlib.metadata import version as _version

from . import datasets, get, metrics, pl, tl
from ._settings import settings

__all__ = ["datasets", "get", "metrics", "pl", "settings", "tl"]
__version__ = _version("sctree")
