"""Refits each cluster on its own genes, and each type found in it again, until no node has separate types."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sctree._input.blocks import client_for, is_in_memory
from sctree._input.cache import RowCache
from sctree._stats import rows_by_group
from sctree._train.dask import map_on_workers
from sctree._train.runtime import Runtime
from sctree.models.tree.bimodality import score_splits
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.descent import CacheRequest, apply_refits
from sctree.models.tree.draft import Draft
from sctree.models.tree.features import Features, Sample
from sctree.models.tree.merging import relate
from sctree.models.tree.node_pca import NodePCA
from sctree.models.tree.refit import CELLS_PER_REFIT, Refit, node_sample
from sctree.models.tree.stopping import find_clusters


@dataclass(frozen=True)
class _Job:
    """A node to divide."""

    features: Features  # of a sample of its cells
    profiles: np.ndarray  # of the sample
    n_cells: int
    share: float  # of all cells
    depth: int  # the levels left below it


def deepen(
    draft: Draft,
    features: Features,
    profiles: np.ndarray,
    config: HDTreeConfig,
    seed: int,
    runtime: Runtime,
    share: float = 1.0,
) -> None:
    """Divide each leaf of `draft` into the clusters within it. It holds this `share` of all cells.

    A node whose sample is all its cells grows its whole subtree in one task. Larger ones are divided a round at a
    time, and each round takes one pass, which routes their cells and caches the next samples.
    """
    priority = np.random.default_rng(seed).random(len(draft.leaf), dtype=np.float32)
    # Without genes, the root's sample favours rare types in the same features already.
    size = CELLS_PER_REFIT if features.are_genes else CELLS_PER_REFIT // 3
    source = features
    client = client_for(source.values)
    task = partial(_grow_subtree, config=config, seed=seed, runtime=runtime.serial)
    waiting = set(range(len(draft.nodes)))
    while rows := {
        at: own
        for at, own in rows_by_group(draft.leaf).items()
        if at in waiting and len(own) >= config.min_refit_size * config.min_cells and draft.levels_left(at)
    }:
        sampled = [node_sample(own, size, priority, profiles) for own in rows.values()]
        jobs = (
            _Job(sample, profiles[own], len(rows[at]), share * len(rows[at]) / len(profiles), draft.levels_left(at))
            for at, own, sample in zip(rows, sampled, features.read(sampled, runtime), strict=True)
        )
        subtrees = runtime.map(task, jobs) if client is None else map_on_workers(task, jobs, client, "subtree")
        unapplied: dict[int, Refit] = {}
        expected: dict[int, float] = {}  # the number of cells at each exit of those
        with runtime.bar(len(rows), "Refits") as bar:
            for (at, own), subtree in zip(rows.items(), subtrees, strict=True):
                bar.update()
                number = draft.attach(at, subtree)
                if len(subtree.leaf) == len(own):
                    draft.leaf[own] = number[subtree.leaf]
                elif subtree.refits:
                    unapplied[at] = draft.refits[at]
                    sizes = np.bincount(subtree.leaf) * len(own) / len(subtree.leaf)
                    expected |= dict(zip(number.tolist(), sizes, strict=False))
        if not unapplied:
            return
        cache = None
        if not is_in_memory(source.values):
            sizes = np.array([expected.get(number, 0) for number in range(len(draft.nodes))])
            limit = 1.5 * size / np.maximum(sizes, 1)  # with a margin, since the sizes are estimates
            cache = CacheRequest(priority, limit, RowCache(source.values))
            features = replace(source, values=cache.target)
        apply_refits(draft.as_tree(), unapplied, draft.leaf, source, runtime, cache=cache)
        waiting = {node for refit in unapplied.values() for node in refit.exits}


def _grow_subtree(job: _Job, config: HDTreeConfig, seed: int, runtime: Runtime) -> Draft:
    """The subtree of a node's sample: one refit, or all of them if the sample is all the node's cells."""
    draft = Draft.start(len(job.profiles), job.depth)
    if (pca := NodePCA.fit(job.features, config, seed, runtime)) is None:
        return draft
    sample = pca.sample()
    group, kind = find_clusters(sample, pca, config, seed, job.profiles, job.share)
    if kind.max() == 0:
        return draft
    split_root(draft, pca, sample, group, kind, config, seed, n_cells=job.n_cells)
    del pca
    if len(draft.leaf) < job.n_cells:
        return replace(draft, leaf=draft.refits[0].exits[group])
    apply_refits(draft.as_tree(), draft.refits, draft.leaf, job.features, runtime)
    deepen(draft, job.features, job.profiles, config, seed, runtime, job.share)
    return draft


def split_root(
    draft: Draft,
    pca: NodePCA,
    sample: Sample,
    group: np.ndarray,
    kind: np.ndarray,
    config: HDTreeConfig,
    seed: int,
    n_cells: float = np.inf,
) -> None:
    """Make each `kind` of the sample's groups a leaf below the root, with the refit that routes cells to them.

    The splits come in the order of their smaller halves among the node's `n_cells`; by default before all others.
    """
    subtree, leaf = relate(kind[group], sample, replace(config, depth=draft.max_depth))
    cell_leaf = leaf[kind[group]]
    smaller_half = subtree.sizes(cell_leaf)[1:].reshape(-1, 2).min(1) * n_cells / len(group)
    bimodality = score_splits(subtree, cell_leaf, sample.inputs, config, seed)
    number = draft.graft(subtree, smaller_half, bimodality=bimodality)
    draft.refits[0] = pca.refit(group, number[leaf[kind]])
