"""Sums counts by sample, and tests the sums between conditions with PyDESeq2, which is imported here only."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from sctree._input.blocks import Derived, row_blocks
from sctree._stats import add_by_group, slices
from sctree.models.comparison.design import Contrast, Design
from sctree.models.comparison.options import GeneOptions

_SUMS_PER_PASS = 2**25  # 0.5 GB, with the sums of squares
# Our name for each of PyDESeq2's columns.
_COLUMNS = {"log2_fold_change": "log2FoldChange", "standard_error": "lfcSE", "mean": "baseMean", "pvalue": "pvalue"}
STATISTICS = (*_COLUMNS, "padj")


def sum_counts(matrix: Any, cells: Sequence[np.ndarray], sample: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Summed counts over all genes, with a row for each true entry of `kept` (groups × samples), in that order."""
    row_of = np.where(kept, kept.cumsum().reshape(kept.shape) - 1, -1)
    pairs = np.hstack([[members, row_of[group, sample[members]]] for group, members in enumerate(cells)])
    cell, row = pairs[:, np.argsort(pairs[0], kind="stable")]
    totals = np.zeros((kept.sum(), matrix.shape[1]))
    for part, block in row_blocks(matrix, np.unique(cell)):
        own = slice(*np.searchsorted(cell, [part[0], part[-1] + 1]))
        add_by_group(totals, row[own], block[np.searchsorted(part, cell[own])])
    return totals.astype(np.int64)


def unmeasured_genes(sums: np.ndarray, contrast: Contrast, options: GeneOptions) -> np.ndarray:
    """Marks the genes that one side was not measured for, from the samples' `sums` over all their cells.

    Such genes have no counts there at all. Genes that are switched off more often have a few counts than none.
    """
    observed = np.stack([sums[contrast.rows[side]].sum(0) for side in contrast.sides.T])
    is_zero = observed == 0
    depth = observed[:, ~is_zero.any(0)].sum(1, keepdims=True) + 1
    is_off = (observed / depth)[::-1] * depth >= options.min_counts * np.maximum(observed, 1)
    most_by_chance = np.maximum((is_off & ~is_zero).sum(1), options.max_knocked_out)
    return is_zero[(is_off & is_zero).sum(1) > most_by_chance].any(0) & ~is_zero.all(0)


def compare_groups(
    matrix: Any, design: Design, sample: np.ndarray, cells: list[np.ndarray], measured: np.ndarray, options: GeneOptions
) -> Iterator[list[pd.DataFrame]]:
    """For each group of `cells`, a table for each contrast that can be tested there. ``gene`` is a column number.

    `measured` marks contrasts × genes.
    """
    n_samples = len(design.samples)
    for part in slices(len(cells), n_samples * matrix.shape[1], _SUMS_PER_PASS):
        groups = cells[part]
        everywhere = np.ones((len(groups), n_samples), dtype=bool)
        powers = (matrix, Derived(matrix, lambda block: block * block, matrix.shape))
        sums = (np.split(sum_counts(values, groups, sample, everywhere), len(groups)) for values in powers)
        for members, counts, squares in zip(groups, *sums, strict=True):
            sizes = np.bincount(sample[members], minlength=n_samples)
            tables = []
            for number, is_measured in enumerate(measured, start=1):
                contrast = design.contrast(number, (sizes >= options.min_cells) & counts[:, is_measured].any(1))
                own = counts[contrast.rows]
                is_seen = (own.sum(0) >= max(options.min_counts, len(own))) & (np.count_nonzero(own, axis=0) >= 2)
                genes = np.flatnonzero(is_measured & is_seen)
                if contrast.is_estimable and len(genes) >= options.min_genes:
                    rows = np.ix_(contrast.rows, genes)
                    table = _test(counts[rows], squares[rows], sizes[contrast.rows], contrast, options)
                    tables.append(table.assign(gene=genes, condition=number))
            yield tables


def _test(
    counts: np.ndarray, squares: np.ndarray, n_cells: np.ndarray, contrast: Contrast, options: GeneOptions
) -> pd.DataFrame:
    """A change must exceed both the variation between samples and that between cells."""
    # The ratio of two small counts is biased, so the size factors rest on genes that the smallest sample shows well.
    expected = counts.sum(0) * counts.sum(1).min() / counts.sum()
    is_control = expected >= min(options.min_counts, np.sort(expected)[-options.min_control_genes :][0])
    table = deseq2(counts, is_control, contrast, options.n_jobs)
    pvalue = np.maximum(table["pvalue"], sampling_pvalues(counts, squares, n_cells, is_control, contrast))
    padj = stats.false_discovery_control(pvalue.fillna(1))
    return table.assign(pvalue=pvalue, padj=np.where(pvalue.isna(), np.nan, padj))


def sampling_pvalues(
    counts: np.ndarray, squares: np.ndarray, n_cells: np.ndarray, is_control: np.ndarray, contrast: Contrast
) -> np.ndarray:
    """The score test of each gene against the variance of drawing cells, from their summed counts and `squares`.

    A sum of few cells varies more than one of many, whereas DESeq2 gives all samples one dispersion.
    """
    ratios = counts[:, is_control] / counts[:, is_control].sum(0)
    size = np.where(np.median(ratios, 1) > 0, np.median(ratios, 1), counts.sum(1) / counts.sum())
    expected = np.outer(size / size.sum(), counts.sum(0))
    x = replace(contrast, weights=size).residuals(contrast.x) / np.sqrt(size)
    # The dispersion between cells, weighted by their depth or, if that gives more, all alike.
    spread = expected**2 / n_cells[:, None]
    pairs = squares - counts
    dispersion = np.maximum(pairs.sum(0) / spread.sum(0), n_cells @ (pairs / spread) / n_cells.sum()) - 1
    sides = np.maximum([x, -x], 0)
    high, low = sides @ counts / (sides @ expected)
    z = (high - low) * (sides[0] @ expected) / np.sqrt(x**2 @ (expected + dispersion.clip(0) * spread))
    # Small counts are skewed to the right, so a rise is judged on the scale of their square roots.
    return 2 * stats.norm.sf(np.abs(z) / np.maximum((np.sqrt(high) + np.sqrt(low)) / 2, 1))


def deseq2(counts: np.ndarray, is_control: np.ndarray, contrast: Contrast, n_jobs: int) -> pd.DataFrame:
    """The Wald test of the condition, with a row for each column of `counts` (samples × genes)."""
    samples = pd.Index(contrast.rows.astype(str))
    covariates = contrast.covariates / np.abs(contrast.covariates).max(0)  # PyDESeq2 bounds its coefficients
    span = np.ptp(contrast.x)
    model = pd.DataFrame(np.c_[covariates, (contrast.x - contrast.x.min()) / span], samples).rename(columns=str)
    # Importing PyDESeq2 changes the warning filters, and its own warnings name options that sctree does not have.
    with warnings.catch_warnings(action="ignore"):
        from pydeseq2.dds import DeseqDataSet
        from pydeseq2.ds import DeseqStats

        fit = DeseqDataSet(
            counts=pd.DataFrame(counts, samples).rename(columns=str),
            metadata=pd.DataFrame(index=samples),
            design=model,
            size_factors_fit_type="poscounts",  # in a small node, nearly every gene is zero in some sample
            control_genes=is_control,
            n_cpus=n_jobs,
            quiet=True,
        )
        fit.deseq2()
        test = DeseqStats(fit, np.eye(model.shape[1])[-1], independent_filter=False, n_cpus=n_jobs, quiet=True)
        test.summary()
    table = pd.DataFrame({ours: test.results_df[theirs].to_numpy() for ours, theirs in _COLUMNS.items()})
    table[["log2_fold_change", "standard_error"]] /= span
    return table
