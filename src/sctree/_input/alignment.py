"""Matches a query's genes to a reference's, says which are missing, and estimates those by factor analysis."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import linalg

from sctree._arguments import listing
from sctree._input.blocks import row_blocks, row_sums, spread_rows
from sctree._input.expression import GeneMatrix, InputMismatchError
from sctree._input.names import AMBIGUOUS, MISSING, are_row_numbers, as_names, positions_in, without_versions
from sctree._input.survey import CELLS_FOR_CHECK
from sctree._settings import logger, warn

if TYPE_CHECKING:
    from sctree._input.genes import GeneSpace
    from sctree._input.tensors.rows import Tensor

_FEWEST_GENES = 50  # or half the model's, if that is less
_SHARE_WITHOUT_WARNING = 0.8
_FEWEST_CELLS = 10  # in fewer, even a common gene may be 0 by chance
_GENES_PER_RUN = 200
_COMMON_GENES = 50
_COMMON_DETECTION = (0.2, 0.9)  # the 50 most widely detected genes count if above the first, and all above the second
_MOST_ABSENT = 0.1  # the share of the common genes that a query may lack without padding
_FEWEST_PADDED = 5  # genes
_ABSENT_PER_RARE = 3  # the most common genes that other cell types lack, for each that they show in one or two cells
_CORRELATION_Z = 4  # standard deviations of a correlation between unrelated genes, which the means must exceed
_SURE_CORRELATION = 0.8  # this is enough, however few the genes
_NOISE_FLOOR = 0.1  # of the mean variance; a gene that the reference hardly showed must not outweigh the others


def match_genes(genes: GeneSpace, query: GeneMatrix) -> np.ndarray:
    """The query's column for each of the reference's genes, or a negative number."""
    names = as_names(genes.names)
    if names.equals(query.genes) and not are_row_numbers(names):
        return np.arange(len(names))
    our_keys = [as_names(key) for key in (genes.names, genes.ids, genes.symbols) if len(key)]
    our_keys = [without_versions(key) for key in our_keys if not are_row_numbers(key)]
    matches = [_match(ours, theirs) for ours in our_keys for theirs in query.names.keys]
    if are_row_numbers(names) and not matches:
        return _match(names, as_names(query.var.index))  # `check_row_numbers` tests this guess on the values
    column = np.full(len(names), MISSING)
    # The pair of keys that matches most goes first, and the others add what it leaves.
    for match in sorted(matches, key=lambda match: -(match[genes.used] >= 0).sum()):
        is_new = (column < 0) & (match != MISSING) & ~np.isin(match, column[column >= 0])
        column[is_new] = match[is_new]
    return column


def _match(ours: pd.Index, theirs: pd.Index) -> np.ndarray:
    if ours.equals(theirs):
        return np.arange(len(ours))
    column = positions_in(theirs, ours)
    return np.where(ours.duplicated(keep=False) & (column != MISSING), AMBIGUOUS, column)


def padded_genes(genes: GeneSpace, query: GeneMatrix, column: np.ndarray) -> np.ndarray:
    """Which of the reference's genes the query holds only as the zeros that an outer join pads with.

    A query of other cell types lacks some common genes too, but then as many are seen in just a cell or two.
    """
    padded = np.zeros(len(column), dtype=bool)
    shared = np.flatnonzero(column >= 0)
    if genes.detection is None or len(query.cells) < _FEWEST_CELLS or not len(shared):
        return padded
    detection = genes.detection[shared]
    common = shared[detection >= np.clip(np.sort(detection)[-_COMMON_GENES:][0], *_COMMON_DETECTION)]
    n_seen = _cells_with_gene(query, spread_rows(len(query.cells), CELLS_FOR_CHECK))[column[common]]
    n_absent = (n_seen == 0).sum()
    n_rare = np.isin(n_seen, [1, 2]).sum()
    if n_absent >= _FEWEST_PADDED and n_absent > max(_MOST_ABSENT * len(common), _ABSENT_PER_RARE * n_rare):
        padded[shared] = _cells_with_gene(query, None)[column[shared]] == 0
    return padded


def _cells_with_gene(matrix: GeneMatrix, rows: np.ndarray | None) -> np.ndarray:
    return np.sum([row_sums((block != 0).T) for _, block in row_blocks(matrix.values, rows)], axis=0)


def check_overlap(genes: GeneSpace, query: GeneMatrix, column: np.ndarray, padded: np.ndarray) -> None:
    """Report how many of the model's genes the query has, and refuse it with the likely cause if they are too few."""
    used = as_names(genes.names[genes.used])
    matched = column[genes.used] >= 0
    found = matched & ~padded[genes.used]
    ambiguous = used[column[genes.used] == AMBIGUOUS]
    overlap = f"The data have {found.sum()} of the model's {len(found)} genes ({found.mean():.0%})"
    if len(ambiguous):
        overlap += f", without {len(ambiguous)} whose symbols repeat"
    if padded.any():
        overlap += f", since {(matched & ~found).sum()} are zero in all cells, as if padded"
    fewest = min(_FEWEST_GENES, len(found) / 2)
    # Species share a few symbols, such as C3, and those would pass for a panel.
    in_any_case = without_versions(used).str.upper().isin(query.symbols.str.upper())
    if matched.sum() < in_any_case.sum() / 2:
        raise InputMismatchError(
            f"{overlap}. The names differ in capitalisation, as mouse and human symbols do. Is the query of another "
            "species?"
        )
    if found.sum() < fewest:
        cause = _cause_of_low_overlap(used, query.genes, ambiguous)
        raise InputMismatchError(f"{overlap}; at least {fewest:.0f} are needed. {cause}")
    if padded.any() or found.mean() < _SHARE_WITHOUT_WARNING:
        warn(f"{overlap}. The others are estimated, which blurs fine distinctions.")
    elif not found.all():
        logger.info(f"{overlap}. The others are estimated.")


def check_row_numbers(genes: GeneSpace, query: GeneMatrix, column: np.ndarray) -> None:
    """Refuse genes that were matched by row number, unless the same ones are high in the reference and the query.

    One dropped gene shifts all later ones, so the means must correlate beyond chance in every run of genes.
    """
    from scipy.stats import spearmanr

    if not are_row_numbers(as_names(genes.names)) or (len(genes.ids) and query.names.keys):
        return
    if genes.scale == "scaled" and len(query.genes) == len(genes.names):  # its scaling is checked gene by gene
        return
    found = column[genes.used] >= 0
    rows = spread_rows(len(query.cells), CELLS_FOR_CHECK)
    totals = np.sum([row_sums(block.T) for _, block in row_blocks(query.values, rows)], axis=0)
    pairs = np.column_stack([genes.mean[found], totals[column[genes.used][found]]])
    for run in np.array_split(pairs, max(len(pairs) // _GENES_PER_RUN, 1)):
        needed = min(_CORRELATION_Z / np.sqrt(len(run)), _SURE_CORRELATION)
        if np.ptp(run[:, 0]) and not (np.ptp(run[:, 1]) and spearmanr(run).statistic > needed):
            raise InputMismatchError(
                "The reference's genes have only row numbers for names, and the query's values do not confirm that the "
                "same number is the same gene. Give both their genes' names, as `var_names`, and fit again. If the "
                "genes are in the same order, pass `check_input=False` to `tl.ingest`."
            )


def _cause_of_low_overlap(ours: pd.Index, theirs: pd.Index, ambiguous: pd.Index) -> str:
    if len(ambiguous) > len(ours) / 2:
        return "Call `var_names_make_unique()` on the reference and the query, before fitting."
    if are_row_numbers(ours) or are_row_numbers(theirs):
        side = "reference" if are_row_numbers(ours) else "query"
        return f"The {side}'s genes have only row numbers for names. Put their names in its `var_names`."
    ours_ensembl, theirs_ensembl = (names.str.startswith("ENS").mean() > 0.5 for names in (ours, theirs))
    if ours_ensembl != theirs_ensembl:
        return (
            f"The {'reference' if ours_ensembl else 'query'} names genes by Ensembl id and the other by symbol. "
            "Add a column with names like the reference's to the query's var, and pass it as `gene_symbols`."
        )
    return (
        f"The model's genes look like {listing(ours[:3])} and the query's like {listing(theirs[:3])}. "
        "If the query was cut down to its own variable genes, pass it with all genes."
    )


class Completion:
    """Gives the genes that are not `measured` their posterior mean or, without factors, the reference's `mean`.

    The model is ``genes = mean + factors @ z + noise``, with standard normal ``z`` and independent noise for each gene.
    """

    def __init__(self, measured: np.ndarray, mean: np.ndarray, factors: Any, noise: Any) -> None:
        if factors is None or noise is None:
            factors, noise = np.zeros((len(mean), 1)), np.ones(len(mean))
        self.known = np.flatnonzero(measured)
        self.mean = mean
        self.factors = factors
        loadings = factors[measured].astype(np.float64)
        weighted = loadings / noise[measured, None]
        precision = np.eye(factors.shape[1]) + loadings.T @ weighted
        self.weights = linalg.solve(precision, weighted.T, assume_a="pos").T  # from centred genes to the mean of z

    def apply(self, values: Tensor) -> Tensor:
        """All genes, from the `values` of the measured ones."""
        centred = (values - values.new_tensor(self.mean[self.known])).double()
        z = centred @ centred.new_tensor(self.weights)
        completed = (z @ z.new_tensor(self.factors.T) + z.new_tensor(self.mean)).float()
        completed[:, self.known] = values
        return completed


def noise_variances(factors: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """What the `factors` leave of each gene's `variance`."""
    noise = np.maximum(variance - np.square(factors).sum(1), 0) + _NOISE_FLOOR * variance.mean() + 1e-12
    return noise.astype(np.float32)
