"""Replaces what lies below one node of a fitted tree with a refit on that node's own genes."""

import numpy as np
import torch

from sctree._input.tensors.sample import training_sample
from sctree._train.kmeans import kmeans
from sctree._train.runtime import Runtime
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.deepening import split_root
from sctree.models.tree.descent import apply_refits
from sctree.models.tree.draft import Draft
from sctree.models.tree.encoder import as_angles
from sctree.models.tree.features import EncodedCells, Features
from sctree.models.tree.growth import finish
from sctree.models.tree.merging import count_links
from sctree.models.tree.node_pca import NodePCA
from sctree.models.tree.refit import CELLS_PER_REFIT, node_sample
from sctree.models.tree.stopping import find_clusters
from sctree.models.tree.stored import CodeTree, link_table
from sctree.models.tree.topology import Tree
from sctree.models.tree.training import training_neighbors


def count_new_links(
    latent: np.ndarray, leaf: np.ndarray, tree: Tree, node: int, config: HDTreeConfig, seed: int, runtime: Runtime
) -> dict[str, np.ndarray]:
    """The links of the new leaves below `node`, as they are stored. Neighbours are those in the latent space."""
    sample = training_sample(latent, config.max_cells, config, seed, runtime)
    neighbors = training_neighbors(torch.as_tensor(latent[sample], device=runtime.device), config, runtime)
    links = link_table(count_links(leaf[sample], neighbors.cpu().numpy(), len(tree)))
    ends = np.array([links["source"], links["target"]])
    is_new = tree.is_under(ends, node).any(0) & tree.holds[ends].all(0)
    return {name: column[is_new] for name, column in links.items()}


def grow_subtree(
    latent: np.ndarray,
    features: Features,
    config: HDTreeConfig,
    n_clusters: int,
    n_leaves: int,
    seed: int,
    runtime: Runtime,
) -> CodeTree:
    """The tree of one node's cells: its separate types if they are enough, and else k-means in its own components."""
    priority = np.random.default_rng(seed).random(len(latent), dtype=np.float32)
    rows = node_sample(np.arange(len(latent)), CELLS_PER_REFIT, priority, latent)
    (values,) = features.read([rows], runtime)
    pca = NodePCA.fit(values, config, seed, runtime)
    if pca is None:
        raise ValueError("The cells of this cluster are identical, so it cannot be split.")
    sample = pca.sample()
    group, kind = find_clusters(sample, pca, config, seed)
    if kind.max() + 1 < n_clusters:
        angles = as_angles(torch.as_tensor(sample.whitened, device=runtime.device))
        group = _best_kmeans(angles, n_clusters, config.min_cells, seed)
        kind = np.arange(group.max() + 1)
    if kind.max() + 1 < n_clusters:
        raise ValueError(f"The cells of this cluster form only {kind.max() + 1} distinct groups, not {n_clusters}.")

    draft = Draft.start(len(latent), config.depth)
    split_root(draft, pca, sample, group, kind, config, seed)
    apply_refits(draft.as_tree(), draft.refits, draft.leaf, features, runtime)
    cells = EncodedCells(latent, features, rows, sample)
    return finish(draft, cells, config, n_clusters, n_leaves, seed, runtime)


def _best_kmeans(points: torch.Tensor, k: int, min_cells: int, seed: int, n_runs: int = 10) -> np.ndarray:
    """The run of least squared error among those whose smallest group has `min_cells`, or comes closest to that."""
    runs = [kmeans(points, k, (seed + restart) % 2**32) for restart in range(n_runs)]
    smallest = [min(int(group.bincount(minlength=k).min()), min_cells) for _, group in runs]
    errors = [float((points - centres[group]).square().sum()) for centres, group in runs]
    return runs[np.lexsort((np.array(errors), -np.array(smallest)))[0]][1].cpu().numpy()
