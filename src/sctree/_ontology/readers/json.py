"""Reads JSON, or the same content as Python objects, in whichever shape it describes a hierarchy."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from sctree._ontology.readers.mapping import SHAPES, read_mapping, term_name
from sctree._ontology.readers.obo_graphs import is_obo_graphs, read_obo_graphs
from sctree._ontology.readers.table import header_test, read_frame
from sctree._ontology.rows import header_key
from sctree._ontology.terms import Terms, check_depth, clean

_NAME_KEYS = ("name", "label", "id")


def read_json(text: str) -> Terms:
    """The terms in JSON text."""
    try:
        return read_objects(json.loads(text, object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        raise ValueError(f"It is not valid JSON: {error}.") from None
    except (RecursionError, TypeError) as error:
        raise ValueError(f"It does not describe a hierarchy: {error}") from None


def read_objects(content: object) -> Terms:
    """The terms in OBO Graphs, in nested nodes, in a table's records or in a dict of names."""
    tops: list[Any] = content if isinstance(content, list) else [content]
    if not all(isinstance(top, Mapping) for top in tops):
        raise ValueError(f"It does not describe a hierarchy. {SHAPES}")
    if is_obo_graphs(content):
        return read_obo_graphs(tops[0])
    if any(_is_node(top) and isinstance(top.get("children"), list) for top in tops):
        terms = Terms()
        for top in tops:
            _add_node(terms, [], top, depth=0)
        return terms
    if isinstance(content, Mapping):
        return read_mapping(content)
    frame = pd.DataFrame(tops, dtype=object)
    if not header_test(None)([header_key(name) for name in frame.columns]):
        raise ValueError(f"Its records have neither a 'parent' nor numbered levels. {SHAPES}")
    return read_frame(frame, None)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep only the last value of a key."""
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) != value:
            raise ValueError(f"The key {key!r} stands twice in one object, with different values. Join them.")
    return content


def _is_node(value: Mapping[str, Any]) -> bool:
    return any(isinstance(value.get(key), str | int) for key in _NAME_KEYS)


def _add_node(terms: Terms, path: list[str], node: object, depth: int) -> None:
    """``{"name": ..., "children": [...]}``, where a child may be its name or id alone."""
    check_depth(depth)
    if not isinstance(node, Mapping):
        terms.add_path([*path, term_name(node)])
        return
    children = node.get("children") or []
    name = next((node[key] for key in _NAME_KEYS if key in node), None)
    if isinstance(name, list) or not isinstance(children, list):
        raise ValueError(f"Each node needs one 'name', and a list as its 'children'. See {name!r}.")
    term = clean(node.get("id")) or term_name(name)
    if terms.names.get(term, term) not in (term, clean(name)):
        raise ValueError(f"The id {term!r} names both {terms.names[term]!r} and {name!r}.")
    terms.add(term, term_name(name))
    terms.add_path([*path, term])
    for child in children:
        _add_node(terms, [term], child, depth + 1)
