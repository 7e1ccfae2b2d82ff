"""Reads a networkx graph."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from sctree._arguments import listing
from sctree._ontology.readers.mapping import is_group, term_name
from sctree._ontology.terms import Terms, clean

if TYPE_CHECKING:
    import networkx as nx


def read_graph(graph: nx.Graph) -> Terms:
    """A graph from parent to child, with the optional node attributes ``name`` and ``synonyms``."""
    if not graph.is_directed() or graph.is_multigraph():
        raise TypeError(
            f"The graph must be an nx.DiGraph from parent to child, not {type(graph).__name__}. "
            "For a graph that was read from OBO, pass the file instead."
        )
    ids = {node: term_name(node) for node in graph}
    if repeated := [term for term, count in Counter(ids.values()).items() if count > 1]:
        raise ValueError(f"Several nodes of the graph read as the same text, which is ambiguous: {listing(repeated)}.")
    terms = Terms(edges={(ids[parent], ids[child]) for parent, child in graph.edges})
    for node, attributes in graph.nodes(data=True):
        terms.add(ids[node], clean(attributes.get("name")))
        synonyms = attributes.get("synonyms", [])
        terms.synonyms += [(ids[node], clean(text)) for text in (synonyms if is_group(synonyms) else [synonyms])]
    return terms
