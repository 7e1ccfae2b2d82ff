"""Reads marker lists from a dict, a GMT file, or a table in any of the layouts that people keep them in."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from sctree._arguments import listing
from sctree._ontology.files import Row, Table, opened, read_table, text_of
from sctree._ontology.terms import clean, is_blank, spelling_key, term_name

MarkerSource: TypeAlias = Mapping[str, Any] | pd.DataFrame | str | os.PathLike
GeneTest: TypeAlias = Callable[[Sequence[str]], np.ndarray]  # which of these names are genes of the data

# Patterns for headers without case or punctuation. Where several columns match, the earlier pattern wins.
_HEADERS = {
    "type": (
        "(cell|sub)+types?(name|label)?|cellname",
        "types?|terms?|labels?|annotation|population",
        "cluster|group|ident|cell",
    ),
    "genes": (
        "(pos|positive|up)(marker)?(gene)?s?|genesymbolmore1",
        "(official)?(gene)?symbols?|genenames?",
        r"(markers?|(marker)?genes?|features?)\d*",
        "names|geneids?",
    ),
    "negative": ("(neg|negative|down)(marker)?(gene)?s?|genesymbolmore2",),
    "sign": ("sign|direction|polarity|regulation|markertype|expression", "(avg)?log2?(fc|foldchanges?)|effect"),
    "index": (r"(unnamed\d+)?",),
}
_SIGNS = {
    **dict.fromkeys(["+", "pos", "positive", "up", "upregulated", "high", "yes", "x", "true"], 1),
    **dict.fromkeys(["-", "\u2212", "\u2013", "neg", "negative", "down", "downregulated", "low"], -1),
    **dict.fromkeys(["no", "false"], 0),
}
_ADVICE = "Give it the columns 'cell type' and 'gene', or one column of genes for each type, under the type's name."


class Marker(NamedTuple):
    """One gene of one type's list."""

    cell_type: str
    gene: str  # empty for a type that is listed without genes
    sign: int  # 1 if the type expresses the gene, and -1 if it does not


def read_markers(source: MarkerSource, is_gene: GeneTest) -> list[Marker]:
    """The markers in the order given. The data's genes tell a table's genes from its types, if no header does."""
    if isinstance(source, Mapping | pd.Series):
        listed = _from_mapping(source)
    elif isinstance(source, pd.DataFrame):
        has_names = source.index.names == [None] and not pd.api.types.is_numeric_dtype(source.index)
        frame = source.reset_index(names="", allow_duplicates=True) if has_names else source
        listed = _from_table(read_table(frame, _is_header), is_gene)
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        is_gmt = path.suffix.lower() == ".gmt"
        listed = _from_gmt(path) if is_gmt else _from_table(read_table(path, _is_header), is_gene)
    else:
        raise TypeError(f"`markers` must be a dict of lists, a data frame or a path, not {type(source).__name__}.")
    markers = _split(list(listed), is_gene)
    if not any(marker.gene for marker in markers):
        raise ValueError("`markers` lists no genes.")
    return list(dict.fromkeys(markers))


def _split(listed: list[Marker], is_gene: GeneTest) -> list[Marker]:
    """The markers in text such as ``"NKG7+, [GNLY, 'CD3D-']"``. A name that the data have stays whole."""
    words = [re.split(r"[,;|\s]+", marker.gene) for marker in listed]
    texts = list({*(marker.gene for marker in listed), *(word for own in words for word in own)})
    known = {text for text, found in zip(texts, is_gene(texts), strict=True) if found}
    markers = []
    for marker, own in zip(listed, words, strict=True):
        for word in [marker.gene] if marker.gene in known else own:
            bare = word if word in known else word.removeprefix("c(").strip("[](){}\"'‘’“”")
            gene = bare if bare in known else bare.strip("+-\u2212\u2013")
            is_negative = gene != bare and -1 in (_SIGNS.get(bare[0]), _SIGNS.get(bare[-1]))
            markers.append(Marker(marker.cell_type, "" if is_blank(gene) else gene, -1 if is_negative else marker.sign))
    return markers


def _from_mapping(source: Mapping[Any, Any] | pd.Series) -> Iterator[Marker]:
    for name, genes in source.items():
        yield Marker(term_name(name), "", 1)
        for side, names in genes.items() if isinstance(genes, Mapping) else [("positive", genes)]:
            if not (sign := _SIGNS.get(clean(side).casefold())):
                raise ValueError(
                    f"The markers of {name!r} may be divided into 'positive' and 'negative', not {side!r}. "
                    "Give each subtype a key of its own in `markers`, and their hierarchy as `ontology`."
                )
            for gene in names if pd.api.types.is_list_like(names) else [names]:
                yield Marker(term_name(name), clean(gene), sign)


def _from_gmt(path: Path) -> Iterator[Marker]:
    """A line for each type: its name, a description, and its genes."""
    with opened(path) as content:
        lines = [[clean(field).strip('"') for field in line.split("\t")] for line in text_of(content).split("\n")]
    rows = [Row(number, line) for number, line in enumerate(lines, 1) if any(line) and not line[0].startswith("#")]
    if short := [row.number for row in rows if len(row.cells) < 2]:
        raise ValueError(f"Line {short[0]} of {path.name} needs a name, a description and genes, separated by tabs.")
    return _from_rows(rows, 0, range(2, max(map(len, lines))))


def _columns(keys: Sequence[str], role: str) -> list[int]:
    """The columns that match the first of the role's patterns that any does."""
    matches = ([column for column, key in enumerate(keys) if re.fullmatch(pattern, key)] for pattern in _HEADERS[role])
    return next(filter(None, matches), [])


def _is_header(keys: list[str]) -> bool:
    return bool(_columns(keys, "type") and _columns(keys, "genes"))


def _from_table(table: Table, is_gene: GeneTest) -> Iterator[Marker]:
    """Find the layout, and read the table by it."""
    if not table.below:
        raise ValueError(f"The table of markers has no rows. {_ADVICE}")
    table = _without_margin(table)
    header, rows = table.header, table.below
    has_index = 0 in _columns(table.keys, "index")
    types, genes = _columns(table.keys, "type"), _columns(table.keys, "genes")
    if types and (genes or has_index):
        return _by_header(table, genes or [0])
    is_long = genes and not has_index and (genes != [0] or _columns(table.keys, "sign"))
    if is_long and not _share_of_genes(header.cells, is_gene):  # a gene may be called "gene1"
        raise ValueError(f"None of the markers' columns {listing(header.cells)} is known to hold the types. {_ADVICE}")
    cells = [cell for row in rows for cell in row.cells[1:] if _is_filled(cell)]
    share = _share_of_genes(cells, is_gene)
    if share < 1 / 2 and _are_numbers(cells):  # numbers that are genes are Entrez ids
        return _from_matrix(header, table.body(), is_gene)
    if has_index and genes:
        return _by_header(table, genes)
    if has_index or 0 in types:
        return _row_for_each_type(table.body(is_ragged=True))

    # With no header that says so, the types are in the first row or the first column, whichever has no genes.
    in_header = _share_of_genes(header.cells[1:], is_gene) > share / 2
    in_first_column = _share_of_genes([row.at(0) for row in rows], is_gene) > share / 2
    if in_header and not in_first_column:
        last_words = [re.split(r"[;\s]", row.at(0))[1:][-1:] for row in [header, *rows]]
        if all(words and len(words[0]) > 1 and is_gene(words)[0] for words in last_words):
            raise ValueError(f"The markers have a type and a gene in one cell, as in {header.at(0)!r}. {_ADVICE}")
        return _row_for_each_type([header, *rows])
    if in_first_column and not share and len(header.cells) == 2 and _share_of_genes(header.cells[:1], is_gene):
        return _from_rows([header, *rows], 1, [0])
    # The data may lack all the first type's genes. Then the header must look like types, not like "M1", "M2".
    names_types = len({re.sub(r"\d+$", "", cell) for cell in header.cells[1:] if cell}) > 1
    if (in_first_column or names_types or not share) and (table.is_frame or not in_header):
        return _column_for_each_type(header, table.body())
    raise ValueError(f"Cannot tell the types from the genes in a table that starts {listing(header.cells)}. {_ADVICE}")


def _without_margin(table: Table) -> Table:
    """The table without the columns to its left that are empty, or in which R and pandas number the rows."""
    rows = [table.header, *table.below]
    margin = min(next(column for column, cell in enumerate(row.cells) if cell) for row in rows)
    is_numbered = all(row.at(margin).isdecimal() for row in table.below) and not table.is_known
    margin += is_numbered and margin in _columns(table.keys, "index")
    header, *below = (Row(row.number, row.cells[margin:]) for row in rows)
    return table._replace(header=header, below=below)


def _share_of_genes(cells: Iterable[str], is_gene: GeneTest) -> float:
    genes = [marker.gene for marker in _split([Marker("", cell, 1) for cell in cells], is_gene) if marker.gene]
    return float(is_gene(genes).mean()) if genes else 0.0


def _by_header(table: Table, genes: list[int]) -> Iterator[Marker]:
    """A row for each marker, or for each type with its genes in one or several columns."""
    keys = table.keys
    # Under a last header such as "markers", a row may go on with more of them.
    is_ragged = not any(keys[genes[-1] + 1 :]) and keys[genes[-1]].endswith("s")
    rows = table.body(is_ragged=is_ragged)
    if is_ragged:
        genes = [*genes, *range(genes[-1] + 1, max((len(row.cells) for row in rows), default=0))]
    sign = _sign_column(table.header, rows, _columns(keys, "sign"), genes)
    types = _columns(["" if column == sign else key for column, key in enumerate(keys)], "type") or [0]
    if len({tuple(row.at(column) for row in rows) for column in types}) > 1:
        raise ValueError(f"The columns {listing(map(table.header.text, types))} could hold the cell types. Keep one.")
    if "node" in keys:  # the table of `get.markers`, whose rows without a cluster are inner nodes
        rows = [row for row in rows if row.at(types[0])]
    return _from_rows(rows, types[0], genes, negative=_columns(keys, "negative"), sign_column=sign)


def _sign_column(header: Row, rows: Sequence[Row], by_header: list[int], genes: Sequence[int]) -> int | None:
    """The column whose header says that it holds signs, or else the one whose values do."""
    found: dict[int, tuple[bool, ...] | None] = {}
    for column in set(range(len(header.cells))).difference(genes):
        texts = {row.text(column).casefold() for row in rows if _is_filled(row.text(column))}
        if not _are_numbers(texts) or (texts - _SIGNS.keys() and "-" in texts):  # among numbers, a dash is a blank
            continue
        signs = {np.sign(number) for number in map(_as_number, texts) if number is not None}
        is_flag = signs == {0, 1} and texts <= {*_SIGNS, "0", "1"} and re.search("(?i)neg|posit", header.text(column))
        if is_flag or "low" in texts or (signs == {-1} and "-" in texts and not all(r.text(column) for r in rows)):
            found[column] = None  # "low" may be a confidence, and a dash a blank
        elif signs >= {-1, 1} or texts & {"neg", "negative", "down"}:
            found[column] = tuple((_as_number(row.text(column)) or 0) < 0 for row in rows)
    if not by_header and (None in found.values() or len(set(found.values())) > 1):
        raise ValueError(
            f"Cannot tell whether the markers' signs are in {listing(map(header.text, sorted(found)))}. Call the "
            "column of signs 'sign', with '+' and '-'; if there is none, drop those columns."
        )
    return next(iter(by_header or sorted(found)), None)


def _as_number(text: str) -> float | None:
    """A number, or a sign as 1, 0 or -1. Spreadsheets may write -1 as "(1)" or "1-"."""
    text = spelling_key(text).removesuffix(" marker")
    number = re.sub(r"^\(?([\d.]+)[-)]$", r"-\1", text.replace(",", ".").replace("\u2212", "-"))
    return float(number) if re.fullmatch(r"[-+]?(\d*\.?\d+(e[-+]?\d+)?|inf)", number) else _SIGNS.get(text)


def _is_filled(text: str) -> bool:
    return text == "-" or not is_blank(text)


def _are_numbers(texts: Collection[str]) -> bool:
    """Whether most are. One stray word in a column of signs must be refused, and not change the table's layout."""
    return sum(_as_number(text) is not None for text in texts) > len(texts) / 2


def _from_rows(
    rows: Iterable[Row], types: int, genes: Sequence[int], negative: Sequence[int] = (), sign_column: int | None = None
) -> Iterator[Marker]:
    cell_type = ""
    spellings: dict[str, str] = {}  # "NK" and "nk" in two rows are one type
    for row in rows:
        cell_type = row.at(types) or ("" if row.text(types) else cell_type)  # often beside its first gene only
        if not cell_type:
            raise ValueError(f"Line {row.number} of the markers names no type: {listing(row.cells)}.")
        cell_type = spellings.setdefault(spelling_key(cell_type), cell_type)
        text = row.text(sign_column)
        number = _as_number(text) if _is_filled(text) else 1
        if number is None:
            raise ValueError(f"Line {row.number} of the markers has {text!r} for a sign. Write '+', '-' or a number.")
        yield from (Marker(cell_type, row.at(column) if number else "", int(np.sign(number))) for column in genes)
        yield from (Marker(cell_type, row.at(column), -1) for column in negative)


def _row_for_each_type(rows: Sequence[Row]) -> Iterator[Marker]:
    """The type, then its genes; or the type, one gene and its sign."""
    width = max(len(row.cells) for row in rows)
    if width == 3 and all(_as_number(row.text(2)) in (-1, 1) for row in rows):
        return _from_rows(rows, 0, [1], sign_column=2)
    return _from_rows(rows, 0, range(1, max(width, 2)))


def _from_matrix(header: Row, rows: Sequence[Row], is_gene: GeneTest) -> Iterator[Marker]:
    """Genes × types, or types × genes, with a sign for each marker."""
    genes_in_rows = _share_of_genes([row.at(0) for row in rows], is_gene) >= _share_of_genes(header.cells[1:], is_gene)
    for row in rows:
        for column, name in enumerate(header.cells[1:], 1):
            sign = _as_number(row.text(column)) if _is_filled(row.text(column)) else 0
            if sign not in (-1, 0, 1):
                raise ValueError(
                    f"The matrix of markers has {row.text(column)} in column {name!r}, row {row.at(0)!r}, but it must "
                    "hold signs (1, 0 or -1), and not means or scores. Choose each type's genes first."
                )
            cell_type, gene = (name, row.at(0)) if genes_in_rows else (row.at(0), name)
            if cell_type and sign:
                yield Marker(cell_type, gene, int(sign))


def _column_for_each_type(header: Row, rows: Sequence[Row]) -> Iterator[Marker]:
    for column, row in product(range(len(header.cells)), rows):
        if header.at(column):
            yield Marker(header.at(column), row.at(column), 1)
        elif row.at(column):
            raise ValueError(f"The marker {row.at(column)!r} is in a column without a type's name.")
