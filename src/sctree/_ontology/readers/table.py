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
from sctree._ontology.terms import Terms, check_depth, clean, is_blank
from sctree._settings import warn

HEADER_WITHIN = 100  # rows

# Headers in lower case without spaces or punctuation, the likeliest first.
_PARENT = re.compile(r"(parents?|isa|subclassof|supertype|superclass)(id|name|term|label|node|type|celltype|class)?s?")
_CHILD = re.compile(r"(child|children|subtype|subclass)(id|name|term|label|node|type|celltype|class)?s?")
_IDS = ("id", "termid", "nodeid", "clid", "ontologyid", "celltypeid")
_NAMES = ("term", "name", "termname", "celltype", "celltypes", "celltypename", "label", "node", "type", "annotation")
_SYNONYMS = ("synonyms", "synonym", "aliases", "alias")
_LEVEL = re.compile(r"(.*(?:level|lvl|tier)|(?:celltype|annotation|predictedcelltype)?l)(\d{1,3})(\D*)")
_PADDING = re.compile(r"\d+_(.*)")
_ADVICE = (
    "Call the columns 'parent' and 'child', or 'level 1', 'level 2' and so on, or name them from coarse to fine "
    "with `sctree.Ontology(table, columns=[...])`."
)


class Row(NamedTuple):
    """A row's cleaned cells, and its number for error messages."""

    number: int
    cells: list[str]

    def at(self, column: int | None) -> str:
        """The text in a column; empty if there is none."""
        text = self.cells[column] if column is not None and column < len(self.cells) else ""
        return "" if is_blank(text) else text


class Layout(NamedTuple):
    """Which columns hold the hierarchy."""

    path: list[int]  # from coarse to fine
    is_levels: bool = False  # otherwise `path` is the parent's column and the child's
    name: int | None = None  # where the child is given by id
    synonyms: int | None = None


def read_frame(table: pd.DataFrame, columns: Sequence[str] | None) -> Terms:
    """The terms in a data frame."""
    if any(name is not None for name in table.index.names) and not set(table.index.names) & set(table.columns):
        table = table.reset_index()
    lines = [list(table.columns), *table.itertuples(index=False)]
    rows = [Row(number, [clean(value) for value in line]) for number, line in enumerate(lines)]
    return read_rows(rows, columns, has_header=True)


def read_rows(rows: list[Row], columns: Sequence[str] | None, *, has_header: bool = False) -> Terms:
    """The terms in a table's rows, which may include titles, comments and blank rows."""
    rows = [row for row in rows if any(row.cells)]
    found = find_header(rows, columns)
    if found is None and columns is not None:
        first = next((row.cells for row in rows if sum(map(bool, row.cells)) > 1), [])
        raise ValueError(f"No row has the headers {listing(columns)}. The table starts with {listing(first)}.")
    if found is None:
        body, layout = _guess_layout(rows if has_header else _without_comments(rows), has_header)
    else:
        start, layout = found
        body = _body(rows[start], rows[start + 1 :])
    if layout.is_levels:
        terms = read_levels(_fill_down([row.at(column) for column in layout.path] for row in body))
    else:
        terms = _read_pairs(body, layout)
    if not terms.edges:
        raise ValueError("No row of the table has both a type and its parent.")
    _check_spellings(terms)
    return terms


def find_header(rows: list[Row], columns: Sequence[str] | None) -> tuple[int, Layout] | None:
    """The position of the first row that is a known header, and what it says."""
    for position, row in enumerate(rows[:HEADER_WITHIN]):
        keys = [_key(cell) for cell in row.cells]
        if columns is None:
            layout = _pair_layout(keys) or _level_layout(keys)
        elif all(_key(name) in keys for name in columns):
            layout = Layout([keys.index(_key(name)) for name in columns], is_levels=len(columns) != 2)
        else:
            layout = None
        if layout is not None:
            return position, layout
    return None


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


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", str(header).casefold())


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


def _without_comments(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not re.match(r"#(\s|#|$)", next(filter(None, row.cells)))]


def _body(header: Row, rows: list[Row]) -> list[Row]:
    body = [row for row in _without_comments(rows) if row.cells != header.cells]
    if body and re.fullmatch(r"(grand )?(total|sum):?[\d\s.,%]*", " ".join(body[-1].cells).strip().casefold()):
        body.pop()
    is_wider = all(len(row.cells) == len(header.cells) + 1 for row in body)
    if is_wider and (all(row.cells[-1] for row in body) or all(row.cells[0].isdigit() for row in body)):
        return [Row(row.number, row.cells[1:]) for row in body]  # R gives its row names no header
    for row in body:
        if any(row.cells[len(header.cells) :]):
            raise ValueError(
                f"Line {row.number} has more values than the header: {listing(row.cells)}. "
                "Put names that contain the delimiter in double quotes."
            )
    return body


def _guess_layout(rows: list[Row], has_header: bool) -> tuple[list[Row], Layout]:
    """Without known headers, the coarser of two columns is the one with fewer different values."""
    start = next((position for position, row in enumerate(rows) if sum(map(bool, row.cells)) > 1), None)
    if start is None or len(rows) - start < 2:
        raise ValueError(f"The table needs at least two columns and a row below its header. {_ADVICE}")
    first = rows[start]
    body = rows[start + 1 :]
    later = {cell for row in body if row.cells != first.cells for cell in row.cells if cell}
    body = _body(first, body) if has_header or later.isdisjoint(first.cells) else [first, *_body(first, body)]
    values = {column: {row.at(column) for row in body} - {""} for column, text in enumerate(first.cells) if text}
    path = sorted((column for column in values if values[column]), key=lambda column: len(values[column]))
    if len(path) > 2 and len(values[path[0]]) == 1 and path not in (sorted(path), sorted(path, reverse=True)):
        path = path[1:]  # a remark that every row shares, not the root
    sizes = [len(values[column]) for column in path]
    nested = all(
        len({(row.at(coarse), row.at(fine)) for row in body if row.at(fine)}) == len(values[fine])
        for coarse, fine in pairwise(path)
    )
    if len(path) < 2 or len(set(sizes)) < len(sizes) or (len(path) > 2 and not nested):
        raise ValueError(f"Cannot tell which of the columns {listing(first.cells)} hold the hierarchy. {_ADVICE}")
    return body, Layout(path, is_levels=len(path) > 2)


def _fill_down(paths: Iterable[list[str]]) -> Iterable[list[str]]:
    """Blanks at the start of a row repeat the row above, as in an outline or under merged cells."""
    above: list[str] = []
    for path in filter(any, paths):
        indent = next(column for column, name in enumerate(path) if name)
        above = above[:indent] + path[indent:] if above else path
        yield above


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
    for row in body:
        parent = row.at(parent_column)
        if parent and parent not in terms.names and parent in ids_of:
            if len(ids_of[parent]) > 1:
                raise ValueError(f"The parent {parent!r} in row {row.number} is ambiguous: {listing(ids_of[parent])}.")
            (parent,) = ids_of[parent]
        terms.add_path(filter(None, [parent, row.at(child_column) or row.at(layout.name)]))
    return terms
