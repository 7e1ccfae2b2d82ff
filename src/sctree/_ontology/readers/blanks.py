"""Empty cells in a table of a hierarchy, which can mean "as above" or "none".

Merged cells leave such blanks in a CSV file or a data frame. A column that writes a name out in two successive rows
was not merged, and that is all the evidence there is.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from sctree._arguments import listing
from sctree._ontology.rows import Row
from sctree._ontology.terms import Terms
from sctree._settings import warn

_ADVICE = "Write each name out in every row, and 'NA' where there is none."


def level_paths(body: list[Row], columns: Sequence[int]) -> list[list[str]]:
    """Each row's names from coarse to fine. Empty cells at its start repeat the row above, as in an outline."""
    repeats = [_repeats(body, column) for column in columns]
    paths = []
    filled = []  # names placed by the row above, though the table has no such habit
    skipped = []  # names whose gap looks like a merged cell
    above = [""] * len(columns)
    for row in body:
        path = [row.at(column) for column in columns]
        if not any(path):
            continue
        indent = next(level for level, column in enumerate(columns) if not row.is_empty(column))
        finest = max(level for level, name in enumerate(path) if name)
        if any(above[level] and repeats[level] for level in range(indent)):
            filled.append(path[finest])
        path[:indent] = above[:indent]
        for level in range(indent, finest):
            if row.is_empty(columns[level]) and above[level] and path[:level] == above[:level] and not repeats[level]:
                skipped.append(path[finest])
        paths.append(path)
        above = path
    if filled:
        warn(f"The rows of {listing(filled)} have no top level, and take that of the row above. {_ADVICE}")
    if skipped:
        warn(f"The rows of {listing(skipped)} have an empty level, read as none and not as a merged cell. {_ADVICE}")
    return paths


def warn_of_merged_parents(body: list[Row], parent_column: int, child_column: int, terms: Terms) -> None:
    """A row with an empty parent is a top term. Say so if the table could as well have had merged cells."""
    if _repeats(body, parent_column):
        return
    first = next((position for position, row in enumerate(body) if row.at(parent_column)), len(body))
    tops = [row.at(child_column) for row in body[first:] if row.is_empty(parent_column) and row.at(child_column)]
    parents = {parent for parent, _ in terms.edges}
    # Where every parent has a row of its own, the top terms need an empty cell. Merging would leave leaves empty too,
    # unless the parents stand to the right, where nobody merges.
    lists_every_term = parents <= {row.at(child_column) for row in body}
    if lists_every_term and (parents.issuperset(tops) or parent_column > child_column):
        return
    if tops:
        warn(
            f"The rows of {listing(tops)} have no parent, and are read as top terms. If their parent is the one above, "
            f"as under a merged cell, they are misplaced. {_ADVICE}"
        )


def _repeats(body: list[Row], column: int) -> bool:
    return any(row.at(column) and row.at(column) == below.at(column) for row, below in pairwise(body))
