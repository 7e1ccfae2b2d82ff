"""The one resolver for genes: finds them by name, symbol or id, whichever column of ``var`` holds those."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import NotFoundError, hint, listing
from sctree._columns import in_memory
from sctree._input.blocks import spread_rows

MISSING = -1
AMBIGUOUS = -2
_ID_COLUMNS = ("gene_ids", "gene_id", "ensembl_id", "feature_id")
_SYMBOL_COLUMNS = ("symbol", "^feature_name$", "^_index$", "^features$", "name|hgnc|mgi|^genes?$")  # best first
_STABLE_ID = re.compile(r"ENS[A-Z]*\d{6}|WBGene\d|FBgn\d|AT[1-5CM]G\d{5}|\d+$")
_VERSIONED = re.compile(r"^(ENS[A-Z]*\d+)\.\d+$")
_MOST_ROWS = 100_000  # no matrix has more genes, while Entrez ids run to nine digits
_NAMES_FOR_GUESS = 200


class GeneNames:
    """Every name that a ``var`` table gives its genes.

    Attributes
    ----------
    names
        What the genes are called in the AnnData: the column `gene_symbols`, else the index or, if that only numbers
        the rows, the column that holds the names.
    """

    def __init__(self, var: Any, gene_symbols: str | None = None) -> None:
        self.var: pd.DataFrame = in_memory(var)
        self._is_chosen = gene_symbols is not None
        self._index = as_names(self.var.index)
        self.names = self._index
        if gene_symbols is not None:
            self.names = self._filled(self.var[gene_symbols])
        elif are_row_numbers(self._index):
            columns = [*self._symbol_columns, self.ids]
            self.names = next((names for names in columns if len(names)), self._index)

    @cached_property
    def ids(self) -> pd.Index:
        """The genes' stable ids from a column; empty if there is none."""
        for column in _ID_COLUMNS:
            if column in self.var.columns:
                return as_names(self.var[column])
        return next((names for names in self._columns.values() if _are_ids(names)), as_names([]))

    @cached_property
    def plain_symbols(self) -> pd.Index:
        """The genes' symbols, which may repeat. Where there are none, their names."""
        if self._is_chosen or not (_are_ids(self.names) or self.names.equals(self.ids)):
            return self.names
        return next((names for names in self._symbol_columns if not _are_ids(names)), self.names)

    @cached_property
    def symbols(self) -> pd.Index:
        """What to print. A repeated symbol is followed by the gene's id, so that `find` leads back to the gene."""
        symbols = self.plain_symbols
        if symbols.is_unique:
            return symbols
        for ids in (self._index, self.ids):
            if len(ids) and ids.is_unique and not are_row_numbers(ids):
                return symbols.where(~symbols.duplicated(keep=False), symbols + "_" + ids)
        return symbols

    @cached_property
    def keys(self) -> list[pd.Index]:
        """Each way to name all the genes, best first and without Ensembl versions. Row numbers are not among them."""
        keys: list[pd.Index] = []
        for names in (self.names, self._index, self.ids, self.plain_symbols, *self._columns.values()):
            if len(names) and not are_row_numbers(names):
                names = without_versions(names)
                if not any(names.equals(known) for known in keys):
                    keys.append(names)
        return keys

    def find(self, names: Iterable[object]) -> np.ndarray:
        """The position of each gene, given by name, symbol or id; `MISSING` or `AMBIGUOUS` where there is no one."""
        wanted = as_names(list(names))
        found = positions_in(self.names, wanted)
        if (found == MISSING).any():
            bare = without_versions(wanted)
            found = np.where(found == MISSING, positions_in(self.symbols, wanted), found)
            for key in self.keys:
                found = np.where(found == MISSING, positions_in(key, bare), found)
        return found

    def positions(self, names: Iterable[object], where: str) -> np.ndarray:
        """As `find`, but a gene that is missing from `where`, or ambiguous, is an error."""
        wanted = [str(name) for name in names]
        found = self.find(wanted)
        if (found >= 0).all():
            return found
        first = int(np.argmax(found < 0))
        name = wanted[first]
        if found[first] == MISSING:
            raise NotFoundError(f"{name!r} is not in {where}. {hint(name, self.symbols.union(self.names, sort=False))}")
        bare = without_versions(as_names([name]))[0]
        rows = np.flatnonzero(np.any([self.names == name, *(key == bare for key in self.keys)], axis=0))
        if self.symbols[rows].is_unique and name not in self.symbols[rows]:
            raise ValueError(f"{len(rows)} genes are called {name!r}. Name one of {listing(self.symbols[rows])}.")
        raise ValueError(f"{len(rows)} genes are called {name!r}. Call `adata.var_names_make_unique()` first.")

    @cached_property
    def _columns(self) -> dict[str, pd.Index]:
        """The columns of text that tell most genes apart."""
        columns = {}
        for label, column in self.var.items():
            is_text = column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype)
            if is_text and column.nunique() > max(column.count() / 2, 2):
                names = self._filled(column)
                if not are_row_numbers(names):
                    columns[str(label)] = names
        return columns

    @cached_property
    def _symbol_columns(self) -> list[pd.Index]:
        return [
            names
            for pattern in _SYMBOL_COLUMNS
            for label, names in self._columns.items()
            if re.search(pattern, label, re.IGNORECASE)
        ]

    def _filled(self, column: pd.Series) -> pd.Index:
        """A column's names, and the index for the genes that it leaves blank."""
        names = as_names(column)
        return names.where(~(column.isna().to_numpy() | names.isin(["", "nan", "NA"])), self._index)


def gene_columns(adata: AnnData, names: Iterable[object]) -> dict[str, np.ndarray]:
    """The columns of a table that lists these genes: ``gene``, a symbol wherever adata has one.

    If adata calls its genes by ids, ``var_name`` holds those, for indexing it.
    """
    given = as_names(list(names))
    symbols = given.to_numpy(copy=True)
    var_names = symbols.copy()
    has_symbols = False
    for source in (adata.raw, adata):
        if source is not None:
            genes = GeneNames(source.var)
            if not genes.symbols.equals(genes.names):
                has_symbols = True
                found = genes.find(given)
                rows = np.flatnonzero(found >= 0)
                var_names[rows] = genes.names[found[rows]]
                by_id = rows[var_names[rows] == given[rows]]
                symbols[by_id] = genes.symbols[found[by_id]]
    return {"gene": symbols, "var_name": var_names} if has_symbols else {"gene": symbols}


def as_names(values: Any) -> pd.Index:
    """Text of one type, whichever pandas and whichever file it comes from."""
    return pd.Index([str(value) for value in np.asarray(values, dtype=object)], dtype=object)


def are_row_numbers(names: pd.Index) -> bool:
    """Whether the names only number the rows of a matrix, or did so before it was cut down."""
    return len(names) > 0 and all(name.isdecimal() and int(name) < _MOST_ROWS for name in names)


def without_versions(names: pd.Index) -> pd.Index:
    """``ENSG00000141510.17`` as ``ENSG00000141510``. Symbols keep their dots."""
    return as_names([found[1] if (found := _VERSIONED.match(name)) else name for name in names.tolist()])


def positions_in(known: pd.Index, wanted: pd.Index) -> np.ndarray:
    """Where each wanted name stands in `known`, or `MISSING`, or `AMBIGUOUS`."""
    first = np.flatnonzero(~known.duplicated())
    positions = np.where(known.duplicated(keep=False)[first], AMBIGUOUS, first)
    return np.append(positions, MISSING)[known[first].get_indexer(wanted)]


def _are_ids(names: pd.Index) -> bool:
    sample = names[spread_rows(len(names), _NAMES_FOR_GUESS)]
    return sum(bool(_STABLE_ID.match(name)) for name in sample) > len(sample) / 2
