"""Reads marker lists from a dict, or from a table in any of the layouts that people keep them in."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from sctree._arguments import listing
from sctree._ontology.rows import Row, Table, read_table
from sctree._ontology.terms import clean, is_blank

MarkerSource: TypeAlias = "Mapping[str, Any] | pd.DataFrame | str | os.PathLike"
GeneTest: TypeAlias = Callable[[Sequence[str]], np.ndarray]  # which of these names are genes of the data

# Patterns for headers without case or punctuation. Where several columns match, the earlier pattern wins.
_TYPE = ("celltypes?(name|label)?|cellname", "types?|terms?|labels?|annotation|population", "cluster|group|ident|cell")
_POSITIVE = ("(pos|positive|up)(marker)?(gene)?s?", "genesymbolmore1")
_NEGATIVE = ("(neg|negative|down)(marker)?(gene)?s?", "genesymbolmore2")
_GENE = (r"(official)?(gene)?symbols?|genenames?", r"(markers?|(marker)?genes?|features?)\d*", "names|geneids?")
_SIGN = ("sign|direction|polarity|regulation|markertype|expression", r"(avg)?log2?(fc|foldchanges?)")
_UNNAMED = r"(unnamed\d+)?"
_SIGNS = {
    **dict.fromkeys(["+", "pos", "positive", "up", "high", "yes", "x", "true"], 1),
    **dict.fromkeys(["-", "\u2212", "\u2013", "neg", "negative", "down", "low"], -1),
    **dict.fromkeys(["no", "false"], 0),
}
_SIGNED_GENE = re.compile(r"([-+\u2212\u2013]?)(.+?)([-+\u2212\u2013]?)")
_LAYOUTS = "Give it the columns 'cell type' and 'gene', or one column of genes for each type, under the type's name."


class Marker(NamedTuple):
    """One gene of one type's list."""

    cell_type: str
    gene: str  # empty for a type that is listed without genes
    sign: int  # 1 if the type expresses the gene, and -1 if it does not


def read_markers(source: MarkerSource, is_gene: GeneTest) -> list[Marker]:
    """The markers in the order given. The data's genes tell a table's genes from its types, if no header does."""
    if isinstance(source, Mapping | pd.Series):
        listed = list(_from_mapping(source))
    elif isinstance(source, pd.DataFrame):
        listed = list(_from_table(read_table(_as_text(source), _is_header), is_gene))
    elif isinstance(source, str | os.PathLike):
        listed = list(_from_table(read_table(source, _is_header), is_gene))
    else:
        raise TypeError(
            "`markers` must be a dict such as {'B': ['MS4A1', 'CD79A']}, a data frame or the path of a table, "
            f"not {type(source).__name__}."
        )
    is_verbatim = is_gene([marker.gene for marker in listed])
    markers = [
        one
        for marker, verbatim in zip(listed, is_verbatim, strict=True)
        for one in ([marker] if verbatim else _split(marker))
    ]
    if not any(marker.gene for marker in markers):
        raise ValueError("`markers` lists no genes.")
    return list(dict.fromkeys(markers))


def _split(marker: Marker) -> list[Marker]:
    """The markers in text such as ``"NKG7+, GNLY, CD3D-"``."""
    markers = []
    for word in re.split(r"[,;|\s]+", marker.gene):
        if (parts := _SIGNED_GENE.fullmatch(word)) and not is_blank(word):
            before, gene, after = parts.groups()
            markers.append(Marker(marker.cell_type, gene, min(marker.sign, _SIGNS[before or after or "+"])))
    return markers or [Marker(marker.cell_type, "", 1)]


def _from_mapping(source: Mapping[Any, Any] | pd.Series) -> Iterator[Marker]:
    for name, genes in source.items():
        cell_type = clean(name)
        if not cell_type:
            raise ValueError("`markers` has a type without a name.")
        yield Marker(cell_type, "", 1)
        for side, names in genes.items() if isinstance(genes, Mapping) else [("positive", genes)]:
            sign = _SIGNS.get(clean(side).casefold())
            if not sign:
                raise ValueError(
                    f"The markers of {cell_type!r} may be divided into 'positive' and 'negative', not {side!r}. "
                    "Give each subtype a key of its own in `markers`, and their hierarchy as `ontology`."
                )
            for gene in names if pd.api.types.is_list_like(names) else [names]:
                yield Marker(cell_type, clean(gene), sign)


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with lists joined, and with an index of names as its first column."""
    frame = frame.astype(object).map(lambda cell: ", ".join(map(clean, cell)) if _is_list(cell) else cell)
    if frame.index.names == [None] and not pd.api.types.is_numeric_dtype(frame.index):
        frame.insert(0, "Unnamed: 0", frame.index, allow_duplicates=True)
    return frame


def _is_list(cell: object) -> bool:
    return isinstance(cell, list | tuple | set | np.ndarray)


def _columns(keys: Sequence[str], patterns: Iterable[str]) -> list[int]:
    """The columns that match the first pattern that any does."""
    for pattern in patterns:
        if found := [column for column, key in enumerate(keys) if re.fullmatch(pattern, key)]:
            return found
    return []


def _is_header(keys: list[str]) -> bool:
    return bool(_columns(keys, _TYPE) and _columns(keys, _GENE + _POSITIVE))


def _from_table(table: Table, is_gene: GeneTest) -> Iterator[Marker]:
    """Tell the layout, and read the table by it."""
    if not table.below:
        raise ValueError(f"The table of markers has no rows. {_LAYOUTS}")
    table = _without_margin(table)
    keys = table.keys
    type_columns = _columns(keys, _TYPE)
    gene_columns = _columns(keys, _POSITIVE + _GENE)
    if table.is_known:
        return _by_header(table, type_columns[0], gene_columns)

    header, *rows = _without_row_numbers(table)
    starts_with_names = header is table.header and bool(re.fullmatch(_UNNAMED, keys[0]))  # a frame's index
    if starts_with_names and type_columns:
        return _by_header(table, type_columns[0], [0])
    if _is_matrix(rows):
        return _from_matrix(header, rows, is_gene)
    if starts_with_names and gene_columns:
        return _by_header(table, 0, gene_columns)
    if starts_with_names or type_columns[:1] == [0]:
        return _row_for_each_type(rows)
    return _by_content(table, header, rows, is_gene)


def _by_content(table: Table, header: Row, rows: list[Row], is_gene: GeneTest) -> Iterator[Marker]:
    """With no header that says so, the types are in the first row or the first column, whichever has no genes."""
    usual = _share_of_genes([cell for row in rows for cell in row.cells[1:]], is_gene)
    in_header = _share_of_genes(header.cells[1:], is_gene) > usual / 2
    in_first_column = _share_of_genes([row.at(0) for row in rows], is_gene) > usual / 2
    if in_header and not in_first_column:
        last_words = [re.split(r"[;\s]", row.at(0))[1:][-1:] for row in [header, *rows]]
        if all(words and len(words[0]) > 1 and is_gene(words)[0] for words in last_words):
            raise ValueError(f"The markers have a type and a gene in one cell, as in {header.at(0)!r}. {_LAYOUTS}")
        return _row_for_each_type([header, *rows])
    if in_first_column and not usual and len(header.cells) == 2 and _share_of_genes(header.cells[:1], is_gene):
        return _row_for_each_type(Row(row.number, [row.at(1), row.at(0)]) for row in [header, *rows])
    # The data may lack all the first type's genes. Then the header must look like types, not like "M1", "M2".
    names_types = len({re.sub(r"\d+$", "", cell) for cell in header.cells[1:] if cell}) > 1
    if (in_first_column or names_types or not usual) and (table.is_frame or not in_header):
        return _column_for_each_type(header, table.body() if header is table.header else rows)
    raise ValueError(
        f"Cannot tell the types from the genes in a table of markers that starts with {listing(header.cells)}. "
        f"{_LAYOUTS}"
    )


def _without_margin(table: Table) -> Table:
    """The table less the empty columns to its left."""
    rows = [table.header, *table.below]
    margin = min(next(column for column, cell in enumerate(row.cells) if cell) for row in rows)
    header, *below = (Row(row.number, row.cells[margin:]) for row in rows)
    return replace(table, header=header, below=below)


def _without_row_numbers(table: Table) -> list[Row]:
    """The header and the rows, less a first column such as R and pandas number their rows in."""
    rows = [table.header, *table.below]
    if re.fullmatch(_UNNAMED, table.keys[0]) and all(row.at(0).isdecimal() for row in table.below):
        return [Row(row.number, row.cells[1:]) for row in rows]
    return rows


def _share_of_genes(cells: Iterable[str], is_gene: GeneTest) -> float:
    genes = [marker.gene for cell in cells for marker in _split(Marker("", cell, 1)) if marker.gene]
    return float(is_gene(genes).mean()) if genes else 0.0


def _by_header(table: Table, type_column: int, positive: list[int]) -> Iterator[Marker]:
    """A row for each marker, or for each type with its genes in one or several columns."""
    keys = table.keys
    negative = _columns(keys, _NEGATIVE)
    sign_column = next(iter(_columns(keys, _SIGN)), None)
    # Under a last header such as "markers", a row may go on with more of them.
    is_open = positive[-1] == max(column for column, key in enumerate(keys) if key) and sign_column is None
    is_open = is_open and keys[positive[-1]].endswith("s")
    cell_type = ""
    for row in [row for row in table.below if row.cells != table.header.cells] if is_open else table.body():
        cell_type = row.at(type_column) or cell_type  # a type is often written beside its first gene only
        if not cell_type:
            raise ValueError(f"Line {row.number} of the markers names no type: {listing(row.cells)}.")
        sign = 1 if sign_column is None else _sign(row, sign_column, blank=1)
        further = range(positive[-1] + 1, len(row.cells)) if is_open else ()
        for column in [*positive, *further] if sign else ():
            yield Marker(cell_type, row.at(column), sign)
        for column in negative:
            yield Marker(cell_type, row.at(column), -1)


def _sign(row: Row, column: int, *, blank: int) -> int:
    sign = _as_sign(row.cells[column] if column < len(row.cells) else "", blank)
    if sign is None:
        raise ValueError(
            f"Line {row.number} of the markers has {row.cells[column]!r} for a sign. "
            "Write '+' or '-', 'positive' or 'negative', or a number."
        )
    return sign


def _as_sign(text: str, blank: int) -> int | None:
    if text.casefold() in _SIGNS:
        return _SIGNS[text.casefold()]
    if is_blank(text):
        return blank
    try:
        return int(np.sign(float(text.replace(",", ".").replace("\u2212", "-"))))
    except ValueError:
        return None


def _is_matrix(rows: Sequence[Row]) -> bool:
    """Whether all but the first column holds signs. Larger numbers are Entrez ids."""
    cells = {cell for row in rows for cell in row.cells[1:] if cell}
    return bool(cells) and all(_as_sign(cell, 0) is not None and not re.fullmatch(r"\d\d+", cell) for cell in cells)


def _from_matrix(header: Row, rows: Sequence[Row], is_gene: GeneTest) -> Iterator[Marker]:
    """Genes × types, or types × genes, with a sign for each marker."""
    genes_in_rows = _share_of_genes([row.at(0) for row in rows], is_gene) >= _share_of_genes(header.cells[1:], is_gene)
    for row in rows:
        for column, name in enumerate(header.cells[1:], 1):
            cell_type, gene = (name, row.at(0)) if genes_in_rows else (row.at(0), name)
            if cell_type and (sign := _sign(row, column, blank=0)):
                yield Marker(cell_type, gene, sign)


def _row_for_each_type(rows: Iterable[Row]) -> Iterator[Marker]:
    cell_type = ""
    for row in rows:
        cell_type = row.at(0) or cell_type
        if not cell_type:
            raise ValueError(f"Line {row.number} of the markers names no type: {listing(row.cells)}.")
        for column in range(1, max(len(row.cells), 2)):
            yield Marker(cell_type, row.at(column), 1)


def _column_for_each_type(header: Row, rows: Sequence[Row]) -> Iterator[Marker]:
    for column in range(len(header.cells)):
        genes = [row.at(column) for row in rows]
        if header.at(column):
            yield from (Marker(header.at(column), gene, 1) for gene in genes)
        elif any(genes):
            raise ValueError(f"The markers {listing(filter(None, genes))} stand in a column without a type's name.")
