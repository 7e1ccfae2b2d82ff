"""The genes that set each node of a tree apart from its sibling, from sums gathered in one pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from sctree._input.blocks import Block, stored_values
from sctree._stats import add_by_group
from sctree.models.tree.topology import Tree

STATISTICS = ("effect", "log2_fold_change", "mean", "mean_sibling", "share", "share_sibling")
MIN_CELLS = 3
_LEAST_SPREAD = 0.1  # of a gene's deviation over all cells; keeps effects finite in small or uniform nodes
_ROUNDING = 1e-6
_SUMS_PER_PASS = 2 * 10**7


def find_markers(
    tree: Tree,
    leaf: np.ndarray,
    blocks: Callable[[], Iterable[tuple[np.ndarray, Block]]],
    n_genes: int,
    n_top: int,
    log_base: float | None,
) -> dict[str, np.ndarray]:
    """The `sibling_markers` of cells at `leaf`. One pass over their `blocks` serves unless the leaves are very many."""
    group = np.searchsorted(tree.leaves, leaf)
    step = max(1, _SUMS_PER_PASS // len(tree.leaves))
    tables = []
    for start in range(0, n_genes, step):
        sums = np.zeros((3, len(tree.leaves), min(step, n_genes - start)))
        for rows, block in blocks():
            for total, term in zip(
                sums, _terms(block if step >= n_genes else block[:, start : start + step]), strict=True
            ):
                add_by_group(total, group[rows], term)
        tables.append(sibling_markers(tree, tree.sizes(leaf), sums, n_top, log_base))
        tables[-1]["gene"] += start
    table = pd.concat(map(pd.DataFrame, tables), ignore_index=True)
    best = table.sort_values("effect", ascending=False, kind="stable").groupby("node").head(n_top)
    return {name: column.to_numpy() for name, column in best.sort_values("node", kind="stable").items()}


def _terms(block: Block) -> Iterable[Block]:
    """The values, their squares, and whether each is above zero."""
    values = block.astype(np.float64)
    yield values
    stored_values(values)[:] **= 2
    yield values
    stored_values(values)[:] = stored_values(block) > 0
    yield values


def sibling_markers(
    tree: Tree, sizes: np.ndarray, sums: np.ndarray, n_top: int, log_base: float | None
) -> dict[str, np.ndarray]:
    """A table with the `n_top` largest positive effects of each node, best first.

    `sums` are the `_terms` of each leaf, summed, and are used up. Without a `log_base` the values are scaled, and
    have neither fold changes nor shares.
    """
    mean, variance, _ = _moments(sums.sum(1), sizes[0])
    varies = np.sqrt(variance) > _ROUNDING * np.abs(mean)
    floor = np.where(varies, _LEAST_SPREAD**2 * variance, np.inf)
    row = dict(zip(tree.leaves, range(len(tree.leaves)), strict=True))
    nodes = [np.zeros(0, np.int32)]
    genes = [np.zeros(0, np.int64)]
    columns = [np.zeros((5, 0))]
    for parent in np.sort(tree.splits)[::-1]:
        pair = tree.children[parent]
        if sizes[pair].min() >= MIN_CELLS:
            means, variances, shares = np.stack([_moments(sums[:, row[node]], sizes[node]) for node in pair], axis=1)
            effect = (means[0] - means[1]) / np.sqrt(np.maximum(variances.mean(0), floor))
            for own, other, signed in ((0, 1, effect), (1, 0, -effect)):
                top = _largest(signed, n_top)
                nodes.append(np.full(len(top), pair[own], np.int32))
                genes.append(top)
                columns.append(np.stack([signed[top], *means[:, top][[own, other]], *shares[:, top][[own, other]]]))
        row[parent] = row[pair[0]]
        sums[:, row[parent]] += sums[:, row[pair[1]]]
    effect, mean, mean_sibling, *share = np.concatenate(columns, axis=1)
    if log_base is None:
        fold = np.full(len(effect), np.nan)
        share = [np.full(len(effect), np.nan)] * 2
    else:  # as in scanpy's rank_genes_groups
        linear = np.expm1(np.log(log_base) * np.stack([mean, mean_sibling])) + 1e-9
        fold = np.log2(linear[0] / linear[1])
    values = np.array([effect, fold, mean, mean_sibling, *share], dtype=np.float32)
    return {"node": np.concatenate(nodes), "gene": np.concatenate(genes), **dict(zip(STATISTICS, values, strict=True))}


def _moments(sums: np.ndarray, n_cells: int) -> np.ndarray:
    """Each gene's mean, variance and share above zero."""
    mean, square, share = sums / n_cells
    return np.stack([mean, (square - mean**2).clip(0) * n_cells / max(n_cells - 1, 1), share])


def _largest(effect: np.ndarray, n_top: int) -> np.ndarray:
    # Ranked as stored, so that rounding in the sums cannot reorder genes that tie.
    effect = effect.astype(np.float32)
    least = np.partition(effect, -n_top)[-n_top] if n_top < len(effect) else 0
    found = np.flatnonzero(effect >= max(least, _ROUNDING))
    return found[np.argsort(-effect[found], kind="stable")[:n_top]]
