"""Hands a source to the reader of its format. A new format is added here."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import networkx as nx
import pandas as pd

from sctree._arguments import DataError
from sctree._ontology import files
from sctree._ontology.readers.newick import is_newick, read_newick
from sctree._ontology.readers.objects import read_graph, read_json, read_objects
from sctree._ontology.readers.obo import read_obo
from sctree._ontology.readers.table import find_layout, read_hierarchy
from sctree._ontology.terms import Terms


def read_source(source: object, columns: Sequence[str] | None) -> Terms:
    """The terms in anything that an `Ontology` is built from."""
    if isinstance(columns, str):
        raise TypeError(f"`columns` must be a list of column names, not {columns!r}.")
    if isinstance(source, pd.DataFrame):
        return read_hierarchy(files.read_table(source, partial(find_layout, columns=columns)), columns)
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not is_newick(source)):
        return _read_file(Path(source).expanduser(), columns)
    if columns is not None:
        raise DataError("`columns` applies to tables only.")
    if isinstance(source, str):
        return read_newick(source)
    if isinstance(source, Terms):
        return source
    if isinstance(source, nx.Graph):
        return read_graph(source)
    if isinstance(source, Mapping):
        return read_objects(source)
    raise TypeError(
        f"An ontology is a file, Newick text, a data frame, a dict or an nx.DiGraph, not {type(source).__name__}. "
        "For columns of adata.obs, use `Ontology.from_obs`."
    )


def _read_file(path: Path, columns: Sequence[str] | None) -> Terms:
    if not os.path.isfile(path):  # noqa: PTH113, since `Path.is_file` raises if text is too long for a name
        raise files.MissingFileError(
            f"There is no ontology file {str(path)!r}. To build one from adata.obs, pass a list of its columns. "
            "Newick text must end in ';'."
        )
    suffix = path.suffix.lower()
    with files.opened(path) as content:
        if content.startswith(files.ZIP_SIGNATURE):
            return read_hierarchy(files.workbook_table(content, partial(find_layout, columns=columns)), columns)
        text = files.text_of(content)
        if suffix == ".obo" or re.search(r"^[ \t]*\[Term\]", text, re.MULTILINE):
            return read_obo(text)
        is_named_newick = suffix in (".nwk", ".newick", ".tree", ".tre", ".nw")
        if is_named_newick or (suffix not in (".csv", ".tsv") and is_newick(text)):
            return read_newick(text)
        if suffix == ".json":
            return read_json(text)
        if suffix == ".owl" or text.lstrip().startswith("<?xml"):
            raise DataError("OWL and other XML files are not read. Use the ontology's .obo release.")
        return read_hierarchy(files.text_table(text, partial(find_layout, columns=columns)), columns)
