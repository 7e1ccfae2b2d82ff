"""Reads a hierarchy from Python objects: dicts and lists, as JSON gives them too, or a networkx graph."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

import networkx as nx
import pandas as pd
from pandas.api.types import is_list_like

from sctree._arguments import DataError, listing
from sctree._ontology.files import read_table
from sctree._ontology.readers.obo import read_obo_graphs
from sctree._ontology.readers.table import find_layout, read_hierarchy
from sctree._ontology.terms import Terms, check_depth, clean, is_blank, term_name

_SHAPES = (
    "Dicts and JSON can be {parent: [children]}, nested names, {child: parent}, nodes with 'name' and 'children', "
    "or OBO Graphs. A file can also list records with 'name' and 'parent'."
)
# Keys that name a field of some other layout, and hardly a cell type.
_FIELD = re.compile(
    r"(child|children|parent|subtype|name|id|label|node|edge|link|graph|column|index|data|metadata|version"
    r"|description|definition|synonym|marker|gene|colou?r|count|size|value)s?"
)
_NAME_KEYS = ("name", "label", "id")


def read_json(text: str) -> Terms:
    """The terms in JSON text."""
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"The file is not valid JSON: {error}.") from None
    return read_objects(content)


def read_objects(content: object) -> Terms:
    """The terms in OBO Graphs, in nested nodes, in a table's records or in a dict of names."""
    tops: list[Any] = content if isinstance(content, list) else [content]
    if not all(isinstance(top, Mapping) for top in tops):
        raise DataError(f"The content does not describe a hierarchy. {_SHAPES}")
    graphs = content.get("graphs") if isinstance(content, Mapping) else None
    if isinstance(graphs, list) and any(isinstance(graph, Mapping) and "nodes" in graph for graph in graphs):
        return read_obo_graphs(graphs)
    named = [top for top in tops if any(isinstance(top.get(key), str | int) for key in _NAME_KEYS)]
    if any(isinstance(top.get("children"), list) for top in named):
        terms = Terms()
        for top in tops:
            _add_node(terms, [], top, depth=0)
        return terms
    if isinstance(content, Mapping):
        return _read_mapping(content)
    table = read_table(pd.DataFrame(tops, dtype=object), find_layout)
    if not table.is_known:
        raise DataError(f"The records have neither a 'parent' nor numbered levels. {_SHAPES}")
    return read_hierarchy(table, None)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep only the last value of a key."""
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) != value:
            raise DataError(f"The key {key!r} occurs twice in one object, with different values. Combine them.")
    return content


def _add_node(terms: Terms, path: list[str], node: object, depth: int) -> None:
    """``{"name": ..., "children": [...]}``, where a child may be its name or id alone."""
    check_depth(depth)
    if not isinstance(node, Mapping):
        terms.add_path([*path, term_name(node)])
        return
    children = node.get("children") or []
    name = next((node[key] for key in _NAME_KEYS if key in node), None)
    if isinstance(name, list) or not isinstance(children, list):
        raise DataError(f"Each node needs one 'name', and a list as its 'children'. See {name!r}.")
    term = clean(node.get("id")) or term_name(name)
    terms.add(term, term_name(name))
    terms.add_path([*path, term])
    for child in children:
        _add_node(terms, [term], child, depth + 1)


def _read_mapping(mapping: Mapping[Any, Any]) -> Terms:
    """``{child: parent}``, or ``{parent: children}`` with lists or further dicts as the children."""
    groups = [name for name, value in mapping.items() if is_list_like(value)]
    singles = [name for name, value in mapping.items() if not is_list_like(value) and not is_blank(clean(value))]
    if groups and singles:
        raise DataError(
            f"The dict is ambiguous: {groups[0]!r} has a list of children, but {singles[0]!r} has a single name, "
            f"which stands for a parent. Keep to one shape. {_SHAPES}"
        )
    terms = Terms()
    if groups:
        _add_children(terms, [], mapping, {}, depth=0)
        return terms
    for child, parent in mapping.items():
        terms.add_path([term_name(child)] if is_blank(clean(parent)) else [clean(parent), term_name(child)])
    return terms


def _add_children(terms: Terms, path: list[str], children: Any, seen: dict[str, str], depth: int) -> None:
    check_depth(depth // 2 - 1)  # a level can take both a list and a dict
    if isinstance(children, Mapping):
        for key, below in children.items():
            name = term_name(key)
            # Any dict can be read as nested names. A field holds a number, or something else under each parent.
            holds_number = isinstance(below, Real) and clean(below)
            varies = isinstance(below, list | Mapping) and below and seen.setdefault(name, repr(below)) != repr(below)
            if _FIELD.fullmatch(name.casefold()) or holds_number or varies:
                raise DataError(f"The key {name!r} seems to name a field, and not a cell type. {_SHAPES}")
            terms.add_path([*path, name])
            _add_children(terms, [name], below, seen, depth + 1)
    elif is_list_like(children):
        for child in children:
            _add_children(terms, path, child, seen, depth + 1)
    elif clean(children):
        terms.add_path([*path, clean(children)])


def read_graph(graph: nx.Graph) -> Terms:
    """A graph from parent to child, with the optional node attributes ``name`` and ``synonyms``."""
    if not graph.is_directed() or graph.is_multigraph():
        raise TypeError(f"The graph must be an nx.DiGraph, not {type(graph).__name__}. For OBO, pass the file itself.")
    ids = {node: term_name(node) for node in graph}
    if repeated := [term for term, count in Counter(ids.values()).items() if count > 1]:
        raise DataError(f"Several nodes of the graph read as the same text, which is ambiguous: {listing(repeated)}.")
    terms = Terms(edges={(ids[parent], ids[child]) for parent, child in graph.edges})
    for node, attributes in graph.nodes(data=True):
        terms.add(ids[node], clean(attributes.get("name")))
        synonyms = attributes.get("synonyms", [])
        terms.synonyms += [(ids[node], clean(text)) for text in (synonyms if is_list_like(synonyms) else [synonyms])]
    return terms
