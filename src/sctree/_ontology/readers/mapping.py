"""Reads a dict of names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from sctree._ontology.terms import Terms, check_depth, clean, is_blank


def read_mapping(mapping: Mapping[Any, Any]) -> Terms:
    """``{child: parent}``, or ``{parent: children}`` with lists or further dicts as the children."""
    terms = Terms()
    groups = [name for name, value in mapping.items() if is_group(value)]
    singles = [name for name, value in mapping.items() if not is_group(value) and not is_blank(clean(value))]
    if groups and singles:
        raise ValueError(
            f"The dict is ambiguous: {groups[0]!r} has a list of children, but {singles[0]!r} has a single name, "
            "which stands for a parent. Write {parent: [children]} or {child: parent} throughout."
        )
    if groups:
        _add_children(terms, [], mapping)
        return terms
    for child, parent in mapping.items():
        terms.add_path([term_name(child)] if is_blank(clean(parent)) else [clean(parent), term_name(child)])
    return terms


def _add_children(terms: Terms, path: list[str], children: Any, depth: int = 0) -> None:
    check_depth(depth // 2 - 1)  # a level can take both a list and a dict
    if isinstance(children, Mapping):
        for name, below in children.items():
            terms.add_path([*path, term_name(name)])
            _add_children(terms, [term_name(name)], below, depth + 1)
    elif is_group(children):
        for child in children:
            _add_children(terms, path, child, depth + 1)
    elif clean(children):
        terms.add_path([*path, clean(children)])


def is_group(value: object) -> bool:
    """Whether the value holds several names."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def term_name(value: object) -> str:
    """The value as cleaned text, which must not be empty."""
    if not (name := clean(value)):
        raise ValueError(f"A term needs a name, but one is {value!r}.")
    return name
