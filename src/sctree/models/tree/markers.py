"""The genes that set each node of a tree apart from its sibling, from sums gathered in one pass."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from sctree.models.tree.topology import Tree

STATISTICS = ("effect", "log2_fold_change", "mean", "mean_sibling", "share", "share_sibling")
MIN_CELLS = 3
_LEAST_SPREAD = 0.1  # of a gene's deviation over all cells; keeps effects finite in small or uniform nodes
_ROUNDING = 1e-6


def group_sums(blocks: Iterable[tuple[np.ndarray, np.ndarray]], n_groups: int, n_genes: int) -> np.ndarray:
    """3 × groups × genes: sums, sums of squares and counts above zero. A block is its cells' groups and values."""
    sums = np.zeros((3, n_groups, n_genes))
    for group, block in blocks:
        if isinstance(block, np.ndarray):
            present, local = np.unique(group, return_inverse=True)
            members = sparse.csr_array((np.ones(len(group)), (local, np.arange(len(group)))))
            for total, term in zip(sums, _terms(block), strict=True):
                total[present] += members @ term
        else:
            place = np.repeat(group.astype(np.int64) * n_genes, np.diff(block.indptr)) + block.indices
            for total, term in zip(sums, _terms(block.data), strict=True):
                np.add.at(total.reshape(-1), place, term)
    return sums


def _terms(values: np.ndarray) -> Iterable[np.ndarray]:
    yield values.astype(np.float64)
    yield np.square(values, dtype=np.float64)
    yield (values > 0).astype(np.float64)


def sibling_markers(
    tree: Tree, sizes: np.ndarray, sums: np.ndarray, n_top: int, log_base: float | None
) -> dict[str, np.ndarray]:
    """A table with the `n_top` largest positive effects of each node, best first.

    `sums` are the `group_sums` of ``tree.leaves``, and are used up. Without a `log_base` the values are scaled, and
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
