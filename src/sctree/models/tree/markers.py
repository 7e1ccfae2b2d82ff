"""The genes that set the nodes of a tree apart from other cells, from sums gathered in one pass."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sctree._input.blocks import Block
from sctree._stats import add_by_group, slices
from sctree.models.tree.topology import Tree

STATISTICS = ("effect", "log2_fold_change", "mean", "mean_sibling", "share", "share_sibling")
MIN_CELLS = 3
MAX_LABEL_GENES = 10
_LEAST_SPREAD = 0.1  # of a gene's deviation over all cells; keeps effects finite in small or uniform nodes
_ROUNDING = 1e-6
_SUMS_PER_PASS = 2 * 10**7
# Ribosomal proteins (but not the kinases RPS6K*), mitochondrial genes and MALAT1 follow a cell's size and quality.
_UNSPECIFIC = r"(?i)(?:RP[LS]\d+(?:[AXYL]\d?)?|RPLP\d|RPSA|MT[-:.].+|MALAT1)(?:-\d+)?"


@dataclass(frozen=True)
class MarkerInput:
    """The values that markers are found in."""

    blocks: Callable[[], Iterable[tuple[np.ndarray, Block]]]  # row numbers and their values
    genes: pd.Index
    log_base: float | None  # None if the values are scaled, and so have neither fold changes nor shares


def is_unspecific(genes: Iterable[str]) -> np.ndarray:
    """Marks the genes that make poor labels."""
    return np.asarray(pd.Index(genes, dtype=object).astype(str).str.fullmatch(_UNSPECIFIC), dtype=bool)


def sibling_markers(tree: Tree, leaf: np.ndarray, values: MarkerInput, n_top: int) -> pd.DataFrame:
    """Each node's `n_top` largest effects against its sibling, and then any other of its most specific genes.

    Those exceed both the sibling and the rest, and the best of them exceed all relatives.
    """
    may_label = ~is_unspecific(values.genes)
    parts = []
    for sums in _passes(tree, leaf, values):
        # With each node goes the highest mean and variance of any branch that leaves the path to it.
        waiting = [(0, np.full((3, len(sums.genes)), np.nan))]
        while waiting:
            parent, relatives = waiting.pop()
            pair = [(node, sums.moments(node)) for node in tree.children[parent] if node >= 0]
            for (node, own), (_, sibling) in zip(pair, pair[::-1], strict=True):
                highest = np.fmax(relatives, sibling)
                waiting.append((node, highest))
                with_both = np.minimum(sums.score(own, sibling), sums.score(own, sums.moments(0, without=node)))
                specificity = (with_both + 2 * sums.score(own, highest)) * may_label[sums.genes]
                parts.append(sums.rows(node, own, sibling, n_top, specificity))
    table = _table(parts, values)
    by_effect = table.groupby("node").cumcount()
    by_specificity = table.groupby("node")["specificity"].rank(method="first", ascending=False)
    return table[(by_effect < n_top) | (by_specificity <= MAX_LABEL_GENES)]


def markers_against(
    tree: Tree, leaf: np.ndarray, values: MarkerInput, n_top: int, nodes: np.ndarray, against: int
) -> pd.DataFrame:
    """The `n_top` largest effects of each of `nodes` against those cells of `against` that are not its own."""
    parts = []
    for sums in _passes(tree, leaf, values):
        for node in nodes:
            other = sums.moments(against, without=node if tree.is_under(node, against) else None)
            parts.append(sums.rows(node, sums.moments(node), other, n_top, np.zeros(len(sums.genes))))
    return _table(parts, values).groupby("node").head(n_top).drop(columns="specificity")


def add_moments(sums: np.ndarray, group: np.ndarray, block: Block) -> None:
    """Add to `sums` (3 × groups × genes) the values, their squares, and whether each is above zero."""
    values = block.astype(np.float64)
    for total, own in zip(sums, (values, values**2, values > 0), strict=True):
        add_by_group(total, group, own)


def group_moments(blocks: Iterable[tuple[np.ndarray, Block]], group: np.ndarray, n_genes: int) -> list[np.ndarray]:
    """The size of each group but -1, and then its `moments`, each as groups × genes."""
    sizes = np.bincount(group[group >= 0])
    sums = np.zeros((3, len(sizes), n_genes))
    for rows, block in blocks:
        add_moments(sums, group[rows], block)
    return [sizes, *moments(sums, np.maximum(sizes, 1)[:, None])]


def moments(sums: np.ndarray, n_cells: int | np.ndarray) -> np.ndarray:
    """Each gene's mean, variance and share above zero, from the sums of `add_moments`."""
    found = sums / n_cells
    found[1] = (found[1] - found[0] ** 2).clip(0) * (n_cells / np.maximum(n_cells - 1, 1))
    return found


class _NodeSums:
    """The sums of some genes in any node, as differences of running sums over the leaves from left to right."""

    def __init__(self, tree: Tree, leaf: np.ndarray, values: MarkerInput, genes: np.ndarray) -> None:
        self.genes = genes
        has_leaf = tree.leaf_number[leaf] >= 0  # dropped cells and a query's unexplained ones have none
        self.sizes = tree.sizes(leaf[has_leaf])
        ranks = np.sort(tree.rank[tree.leaves])
        self.start = np.searchsorted(ranks, tree.rank)
        self.stop = np.searchsorted(ranks, tree.rank + tree.n_below)
        group = np.where(has_leaf, self.stop[leaf], -1)
        self.running = np.zeros((3, len(ranks) + 1, len(genes)))
        for rows, block in values.blocks():
            add_moments(self.running, group[rows], block if len(genes) == len(values.genes) else block[:, genes])
        np.cumsum(self.running, axis=1, out=self.running)
        mean, variance, _ = self.moments(0)
        varies = np.sqrt(variance) > _ROUNDING * np.abs(mean)
        self.least_variance = np.where(varies, _LEAST_SPREAD**2 * variance, np.inf)

    def moments(self, node: int, without: int | None = None) -> np.ndarray:
        """The `moments` of a node's cells, `without` those of a node below it; NaN if they are too few."""
        n_cells = self.sizes[node]
        sums = self.running[:, self.stop[node]] - self.running[:, self.start[node]]
        if without is not None:
            n_cells = n_cells - self.sizes[without]
            sums -= self.running[:, self.stop[without]] - self.running[:, self.start[without]]
        return moments(sums, n_cells) if n_cells >= MIN_CELLS else sums * np.nan

    def effect(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Cohen's d."""
        return (own[0] - other[0]) / np.sqrt(np.maximum((own[1] + other[1]) / 2, self.least_variance))

    def score(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """High for a gene that most of a node's cells express, and the others only at a far lower, ambient level."""
        gain = ((own[0] - other[0]) / np.abs(own[0]).clip(_ROUNDING)).clip(0, 1)
        return self.effect(own, other).clip(0) * own[2] * gain**2

    def rows(self, node: int, own: np.ndarray, other: np.ndarray, n_top: int, specificity: np.ndarray) -> np.ndarray:
        """The statistics of the genes with the largest effects, and of the most specific ones."""
        effect = self.effect(own, other)
        top = np.union1d(_largest(effect, n_top), _largest(specificity, MAX_LABEL_GENES))
        columns = (self.genes, own[0], other[0], own[2], other[2], effect, specificity)
        return np.stack([np.full(len(top), node), *(column[top] for column in columns)], axis=1)


def _passes(tree: Tree, leaf: np.ndarray, values: MarkerInput) -> Iterator[_NodeSums]:
    """One pass over the cells serves all genes, unless the leaves are very many."""
    for part in slices(len(values.genes), len(tree.leaves), _SUMS_PER_PASS):
        yield _NodeSums(tree, leaf, values, np.arange(len(values.genes))[part])


def _largest(scores: np.ndarray, n_top: int) -> np.ndarray:
    # Ranked as stored, so that rounding in the sums cannot reorder genes that tie.
    scores = scores.astype(np.float32)
    least = np.partition(scores, -n_top)[-n_top] if n_top < len(scores) else 0
    found = np.flatnonzero(scores >= max(_ROUNDING, least))
    return found[np.argsort(-scores[found], kind="stable")[:n_top]]


def _table(parts: list[np.ndarray], values: MarkerInput) -> pd.DataFrame:
    """The `rows` by node and falling effect."""
    columns = ["node", "gene", "mean", "mean_sibling", "share", "share_sibling", "effect", "specificity"]
    table = pd.DataFrame(np.vstack([np.zeros((0, len(columns))), *parts]), columns=columns)
    if values.log_base is None:
        table[["log2_fold_change", "share", "share_sibling"]] = np.nan
    else:  # as in scanpy's rank_genes_groups
        linear = np.expm1(np.log(values.log_base) * table[["mean", "mean_sibling"]].clip(lower=0)) + 1e-9
        table["log2_fold_change"] = np.log2(linear["mean"] / linear["mean_sibling"])
    table = table.astype(dict.fromkeys(table, np.float32) | {"node": np.int32, "gene": np.int64})
    table = table.sort_values(["node", "effect", "gene"], ascending=[True, False, True])
    return table.assign(gene=np.asarray(values.genes, dtype=object)[table["gene"]])
