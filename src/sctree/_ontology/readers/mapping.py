"""Reads a dict of names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from sctree._arguments import listing
from sctree._ontology.terms import Terms, check_depth, clean, is_blank
from sctree._settings import warn

SHAPES = (
    "Dicts and JSON can be {parent: [children]}, nested names, {child: parent}, nodes with 'name' and 'children', "
    "or OBO Graphs. A file can also list records with 'name' and 'parent'."
)
# Keys that name a field of some other layout, and hardly a cell type.
_FIELD = re.compile(
    r"(child|children|parent|subtype|name|id|label|node|edge|link|graph|column|index|data|metadata|version"
    r"|description|definition|synonym|marker|gene|colou?r|count|size|value)s?"
)


def read_mapping(mapping: Mapping[Any, Any]) -> Terms:
    """``{child: parent}``, or ``{parent: children}`` with lists or further dicts as the children."""
    terms = Terms()
    groups = [name for name, value in mapping.items() if is_group(value)]
    singles = [name for name, value in mapping.items() if not is_group(value) and not is_blank(clean(value))]
    if groups and singles:
        raise ValueError(
            f"The dict is ambiguous: {groups[0]!r} has a list of children, but {singles[0]!r} has a single name, "
            f"which stands for a parent. Keep to one shape. {SHAPES}"
        )
    values_of: dict[str, list[Any]] = defaultdict(list)  # for each key, at any depth
    if groups:
        _add_children(terms, [], mapping, values_of)
    else:
        for child, parent in mapping.items():
            terms.add_path([term_name(child)] if is_blank(clean(parent)) else [clean(parent), term_name(child)])
            values_of[term_name(child)].append(None)
    _check_keys(values_of)
    return terms


def _add_children(
    terms: Terms, path: list[str], children: Any, values_of: dict[str, list[Any]], depth: int = 0
) -> None:
    check_depth(depth // 2 - 1)  # a level can take both a list and a dict
    if isinstance(children, Mapping):
        for key, below in children.items():
            name = term_name(key)
            values_of[name].append(below)
            terms.add_path([*path, name])
            _add_children(terms, [name], below, values_of, depth + 1)
    elif is_group(children):
        for child in children:
            _add_children(terms, path, child, values_of, depth + 1)
    elif clean(children):
        terms.add_path([*path, clean(children)])


def _check_keys(values_of: Mapping[str, list[Any]]) -> None:
    """Any dict can be read as nested names, so look for signs that its keys are fields of another layout."""
    fields = [key for key in values_of if _FIELD.fullmatch(key.casefold())]
    if repeated := [key for key in fields if len(values_of[key]) > 1]:
        raise ValueError(f"The keys {listing(repeated)} would be read as cell types. {SHAPES}")
    fields += [key for key, values in values_of.items() if key not in fields and _are_attributes(values)]
    if fields:
        warn(f"The keys {listing(fields)} are read as cell types, and their values as other types. {SHAPES}")


def _are_attributes(values: list[Any]) -> bool:
    """Whether a key holds a number, such as a count, or something else under each parent."""
    if any(isinstance(value, Real) and clean(value) for value in values):
        return True
    return len(values) > 1 and len({repr(value) for value in values} - {"None", "[]", "{}", "''"}) > 1


def is_group(value: object) -> bool:
    """Whether the value holds several names."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def term_name(value: object) -> str:
    """The value as cleaned text, which must not be empty."""
    if not (name := clean(value)):
        raise ValueError(f"A term needs a name, but one is {value!r}.")
    return name
