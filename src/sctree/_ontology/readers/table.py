"""Reads a table of parents and children, or a table with one column for each level."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from sctree._arguments import listing
from sctree._ontology.readers.blanks import level_paths, warn_of_merged_parents
from sctree._ontology.rows import HeaderTest, Row, Table, header_key, read_table
from sctree._ontology.terms import Terms, check_depth, clean, is_blank, warn_of_unknown_parents
from sctree._settings import warn

# Headers in lower case without spaces or punctuation, the likeliest first.
_PARENT = re.compile(r"(parents?|isa|subclassof|supertype|superclass)(id|name|term|label|node|type|celltype|class)?s?")
_CHILD = re.compile(r"(child|children|subtype|subclass)(id|name|term|label|node|type|celltype|class)?s?")
_IDS = ("id", "termid", "nodeid", "clid", "ontologyid", "celltypeid")
_NAMES = ("term", "name", "termname", "celltype", "celltypes", "celltypename", "label", "node", "type", "annotation")
_SYNONYMS = ("synonyms", "synonym", "aliases", "alias")
_LEVEL = re.compile(r"(.*(?:level|lvl|tier)|(?:celltype|annotation|predictedcelltype)?l)(\d{1,3})(\D*)")
# Words for a column, not for a cell type. Numbers are left out, since "cluster 1" could be either.
_HEADER_WORDS = re.compile(
    r"(cell)?(major|minor|main|broad|coarse|fine|general|specific|detailed|high|low|mid|sub|super|top|res|resolution"
    r"|celltype|type|class|category|cluster|group|lineage|compartment|family|population|subset|state|label"
    r"|annotation|name|term|level|source|target|from|to)+s?"
)
_PADDING = re.compile(r"\d+_(.*)")
_ADVICE = (
    "Call the columns 'parent' and 'child', or 'level 1', 'level 2' and so on, or name them from coarse to fine "
    "with `sctree.Ontology(table, columns=[...])`."
)


class Layout(NamedTuple):
    """Which columns hold the hierarchy."""

    path: list[int]  # from coarse to fine
    is_levels: bool = False  # otherwise `path` is the parent's column and the child's
    name: int | None = None  # where the child is given by id
    synonyms: int | None = None


def header_test(columns: Sequence[str] | None) -> HeaderTest:
    """Knows the headers of a hierarchy, or only `columns` if they are given."""
    return lambda keys: _layout(keys, columns)


def read_frame(frame: pd.DataFrame, columns: Sequence[str] | None) -> Terms:
    """The terms in a data frame. A list of parents, children or synonyms stands for a row with each."""
    wanted = [] if columns is None else list(columns)
    for position, name in enumerate(frame.columns):
        key = header_key(name)
        is_used = _PARENT.fullmatch(key) or _CHILD.fullmatch(key) or key in _SYNONYMS or name in wanted
        if is_used and any(map(pd.api.types.is_list_like, frame.iloc[:, position])):
            frame = frame.explode(name)
    return read_hierarchy(read_table(frame, header_test(columns)), columns)


def read_hierarchy(table: Table, columns: Sequence[str] | None) -> Terms:
    """The terms in a table."""
    if layout := _layout(table.keys, columns):
        body = table.body()
    elif columns is None:
        body, layout = _guess_layout(table)
    else:
        first = listing(table.header.cells)
        raise ValueError(f"No row has the headers {listing(columns)}. The table starts with {first}.")
    terms = read_levels(level_paths(body, layout.path)) if layout.is_levels else _read_pairs(body, layout)
    if not terms.edges:
        raise ValueError("No row of the table has both a type and its parent.")
    _check_spellings(terms)
    if not layout.is_levels:
        warn_of_merged_parents(body, layout.path[0], layout.path[1], terms)
    return terms


def read_levels(paths: Iterable[Sequence[str]]) -> Terms:
    """The terms on paths from coarse to fine, without blanks or padding such as ``3_AT1`` after ``AT1``."""
    terms = Terms()
    for path in dict.fromkeys(map(tuple, paths)):
        kept: list[str] = []
        for name in path:
            padding = _PADDING.fullmatch(name)
            if not is_blank(name) and not (kept and padding and padding[1] == kept[-1]):
                kept.append(name)
        check_depth(len(kept) - 1)
        terms.add_path(kept)
    if shared := sorted(name for name, count in Counter(child for _, child in terms.edges).items() if count > 1):
        warn(
            f"These names stand under several parents, and each is read as one type with all of them: "
            f"{listing(shared)}. If they are different types, give them different names."
        )
    return terms


def _check_spellings(terms: Terms) -> None:
    """A slip in one row would split a type in two. "Microglia" as a subtype of "microglia" is deliberate."""
    spellings = defaultdict(list)
    for term in terms.names:
        spellings[unicodedata.normalize("NFKC", term).casefold().rstrip(".")].append(term)
    twins = [
        " and ".join(map(repr, group))
        for group in spellings.values()
        if len(group) > 2 or (len(group) == 2 and terms.edges.isdisjoint([tuple(group), tuple(group[::-1])]))
    ]
    if twins:
        raise ValueError(
            f"These names are ambiguous, since they differ only in how they are typed: {'; '.join(twins[:20])}. "
            "Spell one type the same way in every row, and give different types different names."
        )


def _layout(keys: list[str], columns: Sequence[str] | None) -> Layout | None:
    if columns is None:
        return _pair_layout(keys) or _level_layout(keys)
    wanted = [header_key(name) for name in columns]
    if not set(wanted) <= set(keys):
        return None
    return Layout([keys.index(key) for key in wanted], is_levels=len(columns) != 2)


def _first(keys: list[str], wanted: Sequence[str]) -> int | None:
    return next((keys.index(key) for key in wanted if key in keys), None)


def _pair_layout(keys: list[str]) -> Layout | None:
    parents = [column for column, key in enumerate(keys) if _PARENT.fullmatch(key)]
    children = [column for column, key in enumerate(keys) if _CHILD.fullmatch(key)]
    if not parents:
        return None
    parent = next((column for column in parents if keys[column].endswith("id")), parents[0])
    by_id = next((column for column in children if keys[column].endswith("id")), _first(keys, _IDS))
    by_name = next((column for column in children if column != by_id), _first(keys, _NAMES))
    if by_id is None and by_name is None:
        others = [column for column, key in enumerate(keys) if key and column != parent]
        return Layout([parent, others[0]]) if len(others) == 1 else None
    child = by_id if by_id is not None else by_name
    assert child is not None
    return Layout([parent, child], name=by_name if by_id is not None else None, synonyms=_first(keys, _SYNONYMS))


def _level_layout(keys: list[str]) -> Layout | None:
    families = defaultdict(list)  # so that "level 1 colour" is not taken for a level beside "level 1"
    for column, key in enumerate(keys):
        if match := _LEVEL.fullmatch(key):
            families[match[1], match[3]].append((int(match[2]), column))
    best = max(families, key=lambda name: (len(families[name]), -len("".join(name))), default=None)
    if best is None or len(families[best]) < 2:
        return None
    return Layout([column for _, column in sorted(families[best])], is_levels=True)


def _guess_layout(table: Table) -> tuple[list[Row], Layout]:
    """Without known headers, the coarser of two columns is the one with fewer different values."""
    first = table.header
    if sum(map(bool, first.cells)) < 2 or not table.below:
        raise ValueError(f"The table needs at least two columns and a row below its header. {_ADVICE}")
    has_header, is_certain = _judge_first_row(table)
    body = table.body() if has_header else [first, *table.body()]
    values = {column: {row.at(column) for row in body} - {""} for column, text in enumerate(first.cells) if text}
    if not has_header:
        _add_finer_levels(values, body)
    path = sorted((column for column in values if values[column]), key=lambda column: len(values[column]))
    if len(path) > 2 and len(values[path[0]]) == 1 and path not in (sorted(path), sorted(path, reverse=True)):
        path = path[1:]  # a remark that every row shares, not the root
    sizes = [len(values[column]) for column in path]
    nested = all(
        len({(row.at(coarse), row.at(fine)) for row in body if row.at(fine)}) == len(values[fine])
        for coarse, fine in pairwise(path)
    )
    if len(path) < 2 or len(set(sizes)) < len(sizes) or (len(path) > 2 and not nested):
        raise ValueError(
            f"Cannot tell which of the columns {listing(first.cells)} hold the hierarchy. {_ADVICE} "
            "If names were split at a comma or another delimiter, put them in double quotes."
        )
    if not is_certain:
        warn(
            f"The first row, {listing(first.cells)}, is taken for the table's header. If it holds cell types, they "
            f"are lost: add a header. {_ADVICE}"
        )
    return body, Layout(path, is_levels=len(path) > 2)


def _add_finer_levels(values: dict[int, set[str]], body: list[Row]) -> None:
    """Without a header, the first row's path may end early. A later column is a level if it has more names."""
    for column in range(max(values) + 1, len(body[0].cells)):
        names = {row.at(column) for row in body} - {""}
        if len(names) > max(map(len, values.values())):
            values[column] = names
        elif names:
            warn(f"The table has no header, and its column of {listing(sorted(names))} is left out. {_ADVICE}")


def _judge_first_row(table: Table) -> tuple[bool, bool]:
    """Whether the first row is a header, and whether that is certain."""
    first = table.header.cells
    recurs = any(cell and cell in first for row in table.below if row.cells != first for cell in row.cells)
    n_words = sum(bool(_HEADER_WORDS.fullmatch(key)) for key in table.keys)
    if n_words >= (2 if recurs else 1):  # "compartment" could be a term too, if it comes again
        return True, True
    if table.is_frame:  # its owner has seen its headers, so only one that is also a value is suspect
        return True, not recurs
    return not recurs, recurs


def _read_pairs(body: list[Row], layout: Layout) -> Terms:
    terms = Terms()
    parent_column, child_column = layout.path
    ids_of = defaultdict(set)
    for row in body:
        if child := row.at(child_column) or row.at(layout.name):
            name = row.at(layout.name)
            if name and terms.names.get(child, name) not in (name, child):
                raise ValueError(f"The id {child!r} names both {terms.names[child]!r} and {name!r} (row {row.number}).")
            terms.add(child, name)
            ids_of[name].add(child)
            terms.synonyms += [(child, clean(text)) for text in re.split("[|;]", row.at(layout.synonyms)) if text]
    if layout.name is not None and any(row.at(parent_column) in terms.names for row in body):  # parents are ids
        known = {"", *terms.names, *ids_of}
        links = [(row.at(layout.name) or row.at(child_column), row.at(parent_column)) for row in body]
        warn_of_unknown_parents([(child, parent) for child, parent in links if parent not in known])
    for row in body:
        parent = row.at(parent_column)
        if parent and parent not in terms.names and parent in ids_of:
            if len(ids_of[parent]) > 1:
                raise ValueError(f"The parent {parent!r} in row {row.number} is ambiguous: {listing(ids_of[parent])}.")
            (parent,) = ids_of[parent]
        terms.add_path(filter(None, [parent, row.at(child_column) or row.at(layout.name)]))
    return terms
