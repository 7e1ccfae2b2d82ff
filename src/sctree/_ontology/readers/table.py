"""Reads a table of parents and children, or a table with one column for each level.

An empty cell can mean "as above", as merged cells leave it in a CSV file or a data frame, or "none". A column that
writes a name out in two successive rows was not merged. Where that does not settle the meaning, the table is refused.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise, product
from typing import NamedTuple

from sctree._arguments import DataError, listing
from sctree._ontology.files import Row, Table, header_key
from sctree._ontology.terms import Terms, clean, is_blank, spelling_key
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


def read_hierarchy(table: Table, columns: Sequence[str] | None) -> Terms:
    """The terms in a table."""
    if layout := find_layout(table.keys, columns):
        body = table.body()
    elif columns is None:
        body, layout = _guess_layout(table)
    else:
        raise DataError(f"No row has the headers {listing(columns)}. The first is {listing(table.header.cells)}.")
    if layout.is_levels:
        terms = read_levels(_level_paths(body, layout.path), separator="|")
    else:
        _check_empty_parents(body, *layout.path)
        terms = _read_pairs(body, layout)
    if not terms.edges:
        raise DataError("No row of the table has both a type and its parent.")
    _check_spellings(terms)
    return terms


def read_levels(paths: Iterable[Sequence[str]], separator: str | None = None) -> Terms:
    """The terms on paths from coarse to fine, without blanks or padding such as ``3_AT1`` after ``AT1``."""
    terms = Terms()
    for path in dict.fromkeys(map(tuple, paths)):
        kept: list[str] = []
        for name in path:
            padding = re.fullmatch(r"\d+_(.*)", name)
            if not is_blank(name) and not (kept and padding and padding[1] == kept[-1]):
                kept.append(name)
        levels = [[clean(part) for part in name.split(separator)] if separator else [name] for name in kept]
        for coarse, fine in pairwise([[""], *levels]):
            for link in product(coarse, fine):
                terms.add_path([name for name in link if name])
    if shared := sorted(name for name, count in Counter(child for _, child in terms.edges).items() if count > 1):
        warn(
            f"These names occur under several parents: {listing(shared)}. Each is read as one type with all those "
            "parents. If they are different types, give them different names."
        )
    return terms


def _check_spellings(terms: Terms) -> None:
    """A slip in one row would split a type in two. "Microglia" as a subtype of "microglia" is deliberate."""
    spellings = defaultdict(list)
    for term in terms.names:
        spellings[spelling_key(term)].append(term)
    for first, second in (pair for group in spellings.values() for pair in combinations(group, 2)):
        if terms.edges.isdisjoint([(first, second), (second, first)]):
            raise DataError(f"The spelling is ambiguous: {first!r} and {second!r}. Write each type in one way.")


def find_layout(keys: list[str], columns: Sequence[str] | None = None) -> Layout | None:
    """The layout under these headers, or under `columns` if they are given; None if they are not a hierarchy's."""
    if columns is None:
        return _pair_layout(keys) or _level_layout(keys)
    wanted = [header_key(name) for name in columns]
    return Layout(list(map(keys.index, wanted)), is_levels=len(columns) != 2) if set(wanted) <= set(keys) else None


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
    child, *name = (column for column in (by_id, by_name) if column is not None)
    return Layout([parent, child], name=next(iter(name), None), synonyms=_first(keys, _SYNONYMS))


def _level_layout(keys: list[str]) -> Layout | None:
    families = defaultdict(list)  # so that "level 1 colour" is not taken for a level beside "level 1"
    for column, key in enumerate(keys):
        if match := _LEVEL.fullmatch(key):
            families[match[1], match[3]].append((int(match[2]), column))
    ranked = sorted(families, key=lambda name: (-len(families[name]), len("".join(name))))
    path = [column for _, column in sorted(families[ranked[0]])] if ranked else []
    return Layout(path, is_levels=True) if len(path) > 1 else None


def _guess_layout(table: Table) -> tuple[list[Row], Layout]:
    """Without known headers, the coarser of two columns is the one with fewer different values."""
    first = table.header
    if sum(map(bool, first.cells)) < 2 or not table.below:
        raise DataError(f"The table needs at least two columns and a row below its header. {_ADVICE}")
    has_header = _has_header(table)
    body = table.body() if has_header else [first, *table.body()]
    candidates = [column for column, text in enumerate(first.cells) if text or (column and not has_header)]
    values = {column: {row.at(column) for row in body} - {""} for column in candidates}
    path = sorted(filter(values.get, candidates), key=lambda column: len(values[column]))
    if len(path) > 2 and len(values[path[0]]) == 1 and path not in (sorted(path), sorted(path, reverse=True)):
        path = path[1:]  # a remark that every row shares, not the root
    sizes = [len(values[column]) for column in path]
    nested = all(
        len({(row.at(coarse), row.at(fine)) for row in body if row.at(fine)}) == len(values[fine])
        for coarse, fine in pairwise(path)
    )
    is_ordered = len(set(sizes)) == len(sizes) > 1 and first.text(path[0])
    if not is_ordered or (len(path) > 2 and not nested):
        raise DataError(
            f"Cannot tell which of the columns {listing(first.cells)} hold the hierarchy. {_ADVICE} "
            "If names were split at a comma or another delimiter, put them in double quotes."
        )
    return body, Layout(path, is_levels=len(path) > 2)


def _has_header(table: Table) -> bool:
    """Whether the first row is a header and not data. Where that is unclear, the table is refused."""
    first = table.header.cells
    recurs = any(cell and cell in first for row in table.below if row.cells != first for cell in row.cells)
    n_words = sum(bool(_HEADER_WORDS.fullmatch(key)) for key in table.keys)
    if n_words >= (2 if recurs else 1):  # "compartment" could be a term too, if it comes again
        return True
    if recurs == table.is_frame:  # a file's first row may be data, and a frame's header is suspect if it recurs
        raise DataError(f"Cannot tell whether the first row, {listing(first)}, is a header or holds types. {_ADVICE}")
    return table.is_frame


def _read_pairs(body: list[Row], layout: Layout) -> Terms:
    terms = Terms()
    parent_column, child_column = layout.path
    ids_of = defaultdict(set)
    links = [(row, _parts(row.at(child_column) or row.at(layout.name), r"\|")) for row in body]
    for row, children in links:
        name = row.at(layout.name)
        for child in children:
            terms.add(child, name)
            ids_of[name].add(child)
            terms.synonyms += [(child, text) for text in _parts(row.at(layout.synonyms), "[|;]")]
    own_rows = {*terms.names, *ids_of}
    parent_cells = {row.at(parent_column) for row in body}
    are_ids = layout.name is not None and not parent_cells.isdisjoint(terms.names)
    known = own_rows | parent_cells
    for row, children in links:
        for parent in _parents(row.at(parent_column), children, own_rows, known):
            if are_ids and parent not in own_rows:
                raise DataError(f"Line {row.number} has the parent {parent!r}, but no row has that id.")
            ids = {parent} if parent in terms.names else ids_of.get(parent, {parent})
            if len(ids) > 1:
                raise DataError(f"The parent {parent!r} in line {row.number} is ambiguous: {listing(sorted(ids))}.")
            terms.add(*ids)
            for child in children:
                terms.add_path([*ids, child])
    return terms


def _parents(text: str, children: list[str], own_rows: set[str], known: set[str]) -> list[str]:
    """The parents in one cell. Names have commas too, so those separate only names that the table has elsewhere."""
    if text in own_rows:
        return [text] if text else []
    if re.fullmatch(r"\[.*\]", text):  # a list as pandas saves it
        return re.findall(r"""['"](.+?)['"](?=[,\] ])""", text) or _parts(text[1:-1], "[|;,]")
    parts = _parts(text, "[|;,]")
    return parts if known.issuperset(parts) and set(parts).isdisjoint(children) else _parts(text, "[|;]")


def _parts(text: str, separators: str) -> list[str]:
    return [part.strip() for part in re.split(separators, text) if part.strip()]


def _level_paths(body: list[Row], columns: Sequence[int]) -> Iterator[list[str]]:
    """Each row's names from coarse to fine. Empty cells at its start repeat the row above, as in an outline."""
    is_written_out = [_has_repeats(body, column) for column in columns]
    above = [""] * len(columns)
    for row in body:
        path = [row.at(column) for column in columns]
        finest = max((level for level, name in enumerate(path) if name), default=0)
        for level in range(finest):
            if above[level] and not row.text(columns[level]) and path[:level] == above[:level]:
                is_leading = not any(map(row.text, columns[:level]))
                if is_leading == is_written_out[level]:  # an outline's gap in a full column, or the reverse
                    raise _ambiguous(row, path[finest], above[level])
                path[level] = above[level] if is_leading else ""
        if any(path):
            above = path
            yield path


def _check_empty_parents(body: list[Row], parent_column: int, child_column: int) -> None:
    """A row with an empty parent is a top term. Refuse it if the table could as well have had merged cells."""
    parents = {row.at(parent_column) for row in body} - {""}
    lists_every_term = parents <= {row.at(child_column) for row in body}
    above = ""
    for row in [] if _has_repeats(body, parent_column) else body:
        child = row.at(child_column)
        # Where every parent has a row of its own, the top terms need an empty cell. Merging would leave leaves empty
        # too, unless the parents stand to the right, where nobody merges.
        is_top = lists_every_term and (child in parents or parent_column > child_column)
        if child and above and not row.text(parent_column) and not is_top:
            raise _ambiguous(row, child, above)
        above = row.at(parent_column) or above


def _has_repeats(body: list[Row], column: int) -> bool:
    """Whether the column has the same name in two successive rows."""
    return any(row.at(column) and row.at(column) == below.at(column) for row, below in pairwise(body))


def _ambiguous(row: Row, name: str, above: str) -> DataError:
    return DataError(
        f"Line {row.number} has an empty cell beside {name!r}, which could mean {above!r}, as under a merged cell, or "
        "none. Write each name out in every row, and 'NA' where there is none."
    )
