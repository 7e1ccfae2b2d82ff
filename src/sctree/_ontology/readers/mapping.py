"""Reads an ontology from a dict or from a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from sctree._arguments import listing
from sctree._ontology.terms import Terms, check_depth, clean, is_blank

if TYPE_CHECKING:
    import networkx as nx


def read_mapping(mapping: Mapping[Any, Any]) -> Terms:
    """``{child: parent}``, or ``{parent: children}`` with lists or further dicts as the children."""
    terms = Terms()
    groups = [name for name, value in mapping.items() if _is_group(value)]
    singles = [name for name, value in mapping.items() if not _is_group(value) and not is_blank(clean(value))]
    if groups and singles:
        raise ValueError(
            f"The dict is ambiguous: {groups[0]!r} has a list of children, but {singles[0]!r} has a single name, "
            "which stands for a parent. Write {parent: [children]} or {child: parent} throughout."
        )
    if groups:
        _add_children(terms, [], mapping)
        return terms
    for child, parent in mapping.items():
        terms.add_path([_name(child)] if is_blank(clean(parent)) else [clean(parent), _name(child)])
    return terms


def _add_children(terms: Terms, path: list[str], children: Any, depth: int = 0) -> None:
    check_depth(depth // 2 - 1)  # a level can take both a list and a dict
    if isinstance(children, Mapping):
        for name, below in children.items():
            terms.add_path([*path, _name(name)])
            _add_children(terms, [_name(name)], below, depth + 1)
    elif _is_group(children):
        for child in children:
            _add_children(terms, path, child, depth + 1)
    elif clean(children):
        terms.add_path([*path, clean(children)])


def _is_group(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _name(value: object) -> str:
    if not (name := clean(value)):
        raise ValueError(f"A term needs a name, but one is {value!r}.")
    return name


def read_graph(graph: nx.Graph) -> Terms:
    """A graph from parent to child, with the optional node attributes ``name`` and ``synonyms``."""
    if not graph.is_directed() or graph.is_multigraph():
        raise TypeError(
            f"The graph must be an nx.DiGraph from parent to child, not {type(graph).__name__}. "
            "For a graph that was read from OBO, pass the file instead."
        )
    ids = {node: _name(node) for node in graph}
    if repeated := [term for term, count in Counter(ids.values()).items() if count > 1]:
        raise ValueError(f"Several nodes of the graph read as the same text, which is ambiguous: {listing(repeated)}.")
    terms = Terms(edges={(ids[parent], ids[child]) for parent, child in graph.edges})
    for node, attributes in graph.nodes(data=True):
        terms.add(ids[node], clean(attributes.get("name")))
        synonyms = attributes.get("synonyms", [])
        terms.synonyms += [(ids[node], clean(text)) for text in (synonyms if _is_group(synonyms) else [synonyms])]
    return terms
