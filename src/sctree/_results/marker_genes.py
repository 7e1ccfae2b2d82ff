"""Finds the listed markers among the data's genes, says which cannot be used, and labels cells by them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sctree._arguments import listing
from sctree._input.expression import Expression, GeneMatrix, detect_scale, gene_matrix
from sctree._input.names import AMBIGUOUS, MISSING, as_names, positions_in
from sctree._input.space import Query
from sctree._results.vocabulary import Vocabulary
from sctree._settings import logger, warn
from sctree._train.runtime import Runtime
from sctree.models.annotation.config import AnnotatorConfig
from sctree.models.annotation.labels import Labels
from sctree.models.annotation.markers.table import MarkerSource, read_markers

MAX_MARKER_GENES = 5000


class MarkerGenes(NamedTuple):
    """The markers that the data have."""

    types: list[str]  # all that are listed, as the user spelt them
    expression: Expression
    columns: np.ndarray  # the genes' places in it
    signs: np.ndarray  # types × genes: 1, -1, or 0 for no marker

    def label_cells(
        self, vocabulary: Vocabulary, points: np.ndarray, rows: np.ndarray, options: AnnotatorConfig, runtime: Runtime
    ) -> tuple[Labels, dict[str, Any]]:
        """The given labels with those that the markers imply for the cells `rows`, which lie at `points`.

        The second value has a row for each marker, for ``uns``.
        """
        from sctree.models.annotation.markers.labels import label_from_markers

        ontology, ancestors, given, terms = vocabulary
        signs = np.zeros((len(ontology), len(self.columns)))
        np.add.at(signs, terms, self.signs)  # two spellings of one term pool their lists
        signs = np.sign(signs)
        values = self.expression.dense(self.columns, rows)
        labels = Labels(given.term.copy(), given.is_exact.copy())
        labels.term[rows] = label_from_markers(points, values, signs, given.take(rows), ancestors, options, runtime)
        labels.is_exact[rows] = True
        has_cells = ancestors[:, np.unique(labels.term[rows])].any(1)
        if not has_cells[1:].any():
            warn("No cells express the markers of any listed type, so every cell's answer is the root.")
        elif len(absent := np.array(ontology.names)[signs.any(1) & ~has_cells]):
            logger.info(f"No cells express the markers of {listing(absent)}.")
        term, gene = np.nonzero(signs)
        symbols = self.expression.matrix.symbols[self.columns]
        return labels, {"term": term, "gene": symbols[gene], "sign": signs[term, gene].astype(np.int8)}


def find_markers(cells: Query, source: MarkerSource, options: AnnotatorConfig, runtime: Runtime) -> MarkerGenes:
    """Read the lists and match their genes. One warning tells of all that cannot be used."""
    matrix = gene_matrix(cells.adata, layer=cells.layer, use_raw=cells.use_raw, gene_symbols=cells.gene_symbols)
    table = pd.DataFrame(read_markers(source, lambda names: _find(matrix.including(names), names) != MISSING))
    types = pd.Index(table["cell_type"].unique())
    table = table[table["gene"] != ""]
    matrix = matrix.including(table["gene"])
    table = table.assign(column=_find(matrix, list(table["gene"])))
    matrix.positions(table["gene"][table["column"] == AMBIGUOUS])  # raises, with the remedy
    found = table[table["column"] >= 0]
    if found.empty:
        raise ValueError(
            f"None of the markers, such as {listing(table['gene'][:3])}, is among the genes of adata.{matrix.source}, "
            f"such as {listing(matrix.symbols[:3])}. If a column of adata.var has such names, pass `gene_symbols`."
        )
    columns = found["column"].unique()
    if len(columns) > MAX_MARKER_GENES:
        raise ValueError(f"`markers` lists {len(columns):,} genes; the limit is {MAX_MARKER_GENES:,}.")

    is_contradicted = found.groupby(["cell_type", "column"])["sign"].transform("nunique") > 1
    used = found[~is_contradicted]
    signs = np.zeros((len(types), len(columns)), dtype=np.int8)
    signs[types.get_indexer(used["cell_type"]), pd.Index(columns).get_indexer(used["column"])] = used["sign"]
    # A list of which almost nothing is left is no evidence. Nor are the negative markers that would remain of it.
    n_listed = table[table["sign"] > 0].groupby("cell_type").size().reindex(types)
    coverage = (signs > 0).sum(1) / n_listed
    signs[coverage.to_numpy() <= options.marker_coverage * coverage.median()] = 0
    if not signs.any():
        raise ValueError(f"adata.{matrix.source} has no usable positive marker of any of the types {listing(types)}.")

    both = found[is_contradicted & (found["sign"] > 0)]
    problems = {
        f"Markers that are not in adata.{matrix.source} are left out": table["gene"][table["column"] < 0].unique(),
        "Markers listed both for and against a type are left out": both["gene"] + " in " + both["cell_type"],
        "Types with almost none of their markers in the data get no cells": types[~signs.any(1)],
    }
    if notes := [f"{problem}: {listing(names)}." for problem, names in problems.items() if len(names)]:
        warn("\n".join(notes))
    scale = None if matrix.source == "raw.X" else cells.input_scale  # `input_scale` describes the model's input
    return MarkerGenes(list(types), detect_scale(matrix, scale, runtime=runtime), columns, signs)


def _find(matrix: GeneMatrix, names: Sequence[str]) -> np.ndarray:
    """Each gene's column. A name that matches only in another case, as SOX9 does Sox9, must match a single gene."""
    found = matrix.find(names)
    any_case = positions_in(matrix.symbols.map(str.casefold), as_names([name.casefold() for name in names]))
    return np.where((found == MISSING) & (any_case >= 0), any_case, found)
