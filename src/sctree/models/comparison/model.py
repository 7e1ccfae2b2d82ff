"""The comparison estimator: tests the nodes of a tree, and the lineages, between conditions."""

from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special, stats

from sctree._settings import logger, warn
from sctree._stats import cross_counts, group_sums, rows_by_group
from sctree._store import Schema
from sctree.models.comparison.abundance import AbundanceTest
from sctree.models.comparison.depth import GeneShares
from sctree.models.comparison.design import Contrast, Design
from sctree.models.comparison.options import ComparisonOptions
from sctree.models.comparison.shifts import ShiftFinder
from sctree.models.tree.topology import Tree

DESIGN = Schema("samples", "conditions", "condition", "covariates", "values", "variable")
_MIN_WEIGHT = 1e-3  # of a cell, so that a sample of uncommitted cells still has shares


class Cells(NamedTuple):
    """What a comparison knows of each cell."""

    leaf: np.ndarray
    sample: np.ndarray
    latent: np.ndarray
    shares: GeneShares | None = None
    time: np.ndarray | None = None
    fates: pd.DataFrame | None = None


class Comparison:
    """Each contrast of a design. In its `tables`, ``condition`` is the contrast's number."""

    def __init__(self, options: ComparisonOptions | None = None) -> None:
        self.options = options or ComparisonOptions()

    def fit(self, tree: Tree, cut: np.ndarray, cells: Cells, design: Design, *, seed: int) -> Self:
        """Test the abundance of the cells in each node and, if given, their pseudotime and fates."""
        self.design = design
        numbers = range(1, len(design.tested) + 1)
        tables = [self._abundance(tree, cut, cells, design.contrast(number), seed) for number in numbers]
        self.tables = {"abundance": pd.concat(tables, keys=numbers, names=["condition", "node"]).reset_index()}
        self.tables |= compare_lineages(design, cells, self.options)
        return self

    def _abundance(self, tree: Tree, cut: np.ndarray, cells: Cells, contrast: Contrast, seed: int) -> pd.DataFrame:
        """If any node differs, the test is repeated with the states of each shifted type counted as one."""
        options = self.options
        n_contrasts = len(self.design.tested)
        alpha = options.fdr / n_contrasts
        cluster = cut[tree.cluster_of(cut)[cells.leaf]]
        shares = cells.shares if cells.shares and cells.shares.depth_differs(contrast) else None
        if shares:
            logger.info(f"The sequencing depth differs in {contrast.name}, so nodes within clusters are not tested.")
        node = cells.leaf if options.within_clusters and not shares else cluster
        shape = len(tree), len(self.design.samples)
        counts = cross_counts(node, cells.sample, shape)[:, contrast.rows]
        test = AbundanceTest(tree, counts, contrast, options, alpha, seed)
        table = test.run()
        host = np.full(len(tree), -1)
        if len(changed := np.flatnonzero(table["padj"] <= alpha)) or shares:
            host[cut] = _shifted_types(test, cut, changed, cells)
        hosts = shifted = np.unique(host[host >= 0])
        n_states = tree.totals((host[:, None] == hosts).astype(int))
        divides_type = ((n_states > 0) & (n_states < n_states[0])).any(1) & (host < 0)
        if len(hosts) or shares:
            node = np.where(host[cluster] >= 0, host[cluster], cluster)
            counts = cross_counts(node, cells.sample, shape)
            test = AbundanceTest(tree, counts[:, contrast.rows], contrast, options, alpha, seed)
            linear = None
            if shares:
                products = tree.totals(group_sums(node, shares.residuals, len(tree)))
                totals = tree.totals(counts)
                linear = shares.predict(products, (totals * (1 - totals / totals[0])).sum(1), contrast)
                shifted = hosts[[shares.have_moved(contrast, node == own, alpha / len(hosts)) for own in hosts]]
            table = test.run(~divides_type, linear)
        table = table.loc[np.where(host >= 0, host, table.index)].reset_index(drop=True)
        table = table.assign(padj=np.minimum(n_contrasts * table["padj"], 1), type=host, shifted=np.isin(host, shifted))

        if (smallest := min(n_contrasts * test.scanner.smallest_pvalue, 1)) > options.fdr:
            warn(
                f"There are too few samples for any node to pass `fdr={options.fdr}` in {contrast.name}: no adjusted "
                f"p-value can be below {smallest:.2g}. The effects are estimated, but no change can be shown."
            )
        if test.baseline is None:
            warn(
                f"Almost all cells changed in {contrast.name}, so there is no unchanged population to use as a "
                "baseline, and some changes may only reflect others. If the conditions share types, fit the tree "
                "with `groupby` or `batch_key`."
            )
        logger.info(f"In {contrast.name}, {table.reported.sum()} of the nodes changed in abundance.")
        return table[((test.share > 0) & (test.share < 1) & ~divides_type) | (host >= 0)]

    def predict(self, tree: Tree, cut: np.ndarray, leaf: np.ndarray) -> pd.DataFrame:
        """For each cell, the row of the table of abundance that describes it, in the contrast with the best evidence.

        Outside the reported nodes, that is the row of the cell's cluster or, if the cluster holds a reported node, of
        the largest part of it that holds none.
        """
        rows = []
        for number in range(1, len(self.design.tested) + 1):
            table = self.tables["abundance"].query(f"condition == {number}")
            is_reported = tree.mask(table["node"][table["reported"]].to_numpy())
            is_split = (tree.totals(is_reported) | (tree.cluster_of(cut) < 0)) & ~tree.path_totals(is_reported)
            nodes = tree.cut_at(is_split[tree.splits])
            own = table.set_index("node").reindex(nodes[tree.cluster_of(nodes)])
            rows.append(own.reset_index().assign(condition=number))
        found = pd.concat(rows).sort_values(["reported", "shifted", "pvalue"], ascending=[False, False, True])
        return found[~found.index.duplicated()].loc[leaf]

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays."""
        tables = {kind: {name: table[name].to_numpy() for name in table} for kind, table in self.tables.items()}
        design = {name: part for name, part in DESIGN.dump(self.design).items() if part is not None}
        return {"design": design} | {kind: {"table": table} for kind, table in tables.items()}


def _shifted_types(test: AbundanceTest, cut: np.ndarray, changed: np.ndarray, cells: Cells) -> np.ndarray:
    """For each cluster with moved cells, the node that stands for its type, or else -1. `changed` lists nodes."""
    finder = ShiftFinder(test, cut)
    position = test.tree.cluster_of(cut)
    points = cells.latent if cells.shares is None else cells.shares.components
    kind = finder.types(position[cells.leaf], cells.sample, points)
    has_moved = np.bincount(kind)[kind] > 1
    inner = np.setdiff1d(changed[position[changed] >= 0], cut)
    for number, nodes in rows_by_group(position[inner]).items():
        baseline = finder.baseline(np.where(kind == kind[number], -1, kind))
        for part in test.totals[inner[nodes]]:
            others = np.vstack([finder.counts[number] - part, test.totals[position == number]])
            has_moved[number] |= finder.is_balanced(part, others, baseline)
    return np.where(has_moved, cut[kind], -1)


def compare_lineages(design: Design, cells: Cells, options: ComparisonOptions) -> dict[str, pd.DataFrame]:
    """Whether a condition favours a fate (the table ``"fates"``), and is further along a lineage (``"progress"``).

    Where the depth goes with the condition, a change must also show in the genes' shares.
    """
    if cells.time is None or cells.fates is None:
        return {}
    from sklearn.preprocessing import normalize

    known = np.isfinite(cells.time) & cells.fates.notna().to_numpy().all(1)
    time = np.where(known, cells.time, 0)
    fates = np.where(known[:, None], cells.fates.to_numpy(np.float64), 0)

    # A cell before the fork has the same fates in every condition, so cells are weighted by their commitment.
    entropy = special.entr(fates).sum(1)
    undecided = max(np.quantile(entropy[known], options.undecided_quantile) if known.any() else 0, _MIN_WEIGHT)
    commitment = known * np.maximum(1 - entropy / undecided, _MIN_WEIGHT)
    decided = group_sums(cells.sample, fates * commitment[:, None], len(design.samples))

    # Uncommitted cells are divided by their own sample's shares. Otherwise a sample that avoids a fate would have few
    # late cells on that lineage but as many early ones, and would seem to lag.
    preference = normalize(decided / np.maximum(decided.sum(0), _MIN_WEIGHT), "l1")
    membership = normalize(fates * preference[cells.sample], "l1")
    tables = {}
    for kind, pair in {"fates": (fates.T, commitment), "progress": (time, membership.T)}.items():
        lineages = zip(cells.fates.columns, *np.broadcast_arrays(*pair), strict=True)
        rows = [
            {"lineage": name, "condition": number, **_test_means(design, number, cells, values, weights, options)}
            for number, (name, values, weights) in product(range(1, len(design.tested) + 1), lineages)
        ]
        found = pd.DataFrame(rows, columns=["lineage", "condition", "effect", "ci_low", "ci_high", "pvalue"])
        tested = found["pvalue"].dropna()
        tables[kind] = found.assign(padj=pd.Series(stats.false_discovery_control(tested), tested.index))
    return tables


def _test_means(
    design: Design, number: int, cells: Cells, values: np.ndarray, weights: np.ndarray, options: ComparisonOptions
) -> dict[str, float]:
    """A t-test on the samples' weighted means of the cells' `values`; empty if it cannot be made."""
    sample = cells.sample
    sizes, sums, squares = (np.bincount(sample, own) for own in (weights, weights * values, weights**2))
    contrast = design.contrast(number, sizes >= options.min_lineage_cells)
    rows = contrast.rows
    if not contrast.is_estimable or np.ptp(means := sums[rows] / sizes[rows]) == 0:
        return {}
    # What each cell adds to its sample's mean, to first order.
    influence = weights * (values - sums.sum() / sizes.sum()) / weights.mean()
    influence -= (np.bincount(sample, influence) / np.bincount(sample))[sample]
    counting = np.sum(influence**2) * weights.mean() ** 2 / squares.sum() * squares[rows] / sizes[rows] ** 2
    contrast = contrast.weighted(sizes[rows], options.half_weight_cells)
    effect, error = contrast.estimate(means, counting)
    pvalue = contrast.pvalue(effect, error)
    if (shares := cells.shares) and shares.depth_differs(design.contrast(number)):
        (means,), (counting,) = shares.predict(influence[None] @ shares.residuals, np.sum(influence**2), contrast)
        linear, linear_error = contrast.estimate(means, counting)
        pvalue = max(pvalue, contrast.pvalue(linear if linear * effect > 0 else 0, linear_error))
    return contrast.interval(effect, error, pvalue)
