"""Routes cells from the root to the leaves, by the codes and through the refits, in row blocks on the device."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from sctree._input.blocks import Block, map_blocks
from sctree._input.cache import RowCache
from sctree._input.normalization import Normalization
from sctree._input.tensors.offsets import Offsets
from sctree._input.tensors.rows import Rows
from sctree._stats import group_sums, rows_by_group
from sctree._train.runtime import Runtime, joined_rows
from sctree.models.tree.confidence import Routed
from sctree.models.tree.features import Features
from sctree.models.tree.refit import Components, Refit
from sctree.models.tree.routing import route
from sctree.models.tree.stored import CodeTree
from sctree.models.tree.topology import Tree


class CacheRequest(NamedTuple):
    """A pass copies to `target` each cell whose `priority` is below the `limit` of the node that it reaches."""

    priority: np.ndarray
    limit: np.ndarray
    target: RowCache


class Placement(NamedTuple):
    """A pass adds to `totals` each cell's coordinates in each refit that it meets, times that node's affine matrix."""

    matrices: Mapping[int, np.ndarray]
    totals: np.ndarray


def descend(
    code_tree: CodeTree,
    latent: np.ndarray,
    features: Features,
    runtime: Runtime,
    target: np.ndarray | None = None,
    placement: Placement | None = None,
) -> Routed:
    """Each cell's leaf. The features are read once, unless refits meet batches that they have not seen."""
    tree = code_tree.tree
    stops = tree.mask(list(code_tree.refits))
    turns = np.ones((len(latent), tree.paths.shape[1]), dtype=np.float32) if code_tree.refits else None
    node = route(tree, code_tree.codes, latent, runtime, stops=stops)
    while stops[node].any():
        apply_refits(tree, code_tree.refits, node, features, runtime, target=target, turns=turns, placement=placement)
        node = route(tree, code_tree.codes, latent, runtime, start=node, stops=stops)
    return Routed(latent, node, turns)


def apply_refits(
    tree: Tree,
    refits: Mapping[int, Refit],
    node: np.ndarray,
    features: Features,
    runtime: Runtime,
    *,
    target: np.ndarray | None = None,
    turns: np.ndarray | None = None,
    cache: CacheRequest | None = None,
    placement: Placement | None = None,
) -> None:
    """Move each cell whose `node` has a refit through that one and any that follow it, in one pass over the cells.

    A cell goes towards its `target` node where a refit leads there. The probability of each step goes into `turns`.
    """
    rows = np.flatnonzero(tree.mask(list(refits))[node])
    routers = {at: _Router(tree, at, refit, features, runtime.device) for at, refit in sorted(refits.items())}
    batch = np.zeros(len(rows), dtype=np.int8)
    if features.batch is not None:
        batch = features.batch.codes[rows]
        routers = _with_offsets(routers, node, features, runtime)
    target = np.zeros_like(rows) if target is None else target[rows]
    priority = np.ones(len(rows), dtype=np.float32) if cache is None else cache.priority[rows]
    matrices = {} if placement is None else placement.matrices
    task = partial(_route_block, tree, routers, matrices, np.zeros(len(tree)) if cache is None else cache.limit)
    for stored, routed in _over_cells(task, features, runtime, rows, node[rows], batch, target, priority):
        own = stored if features.rows is None else features.rows.searchsorted(stored)
        node[own] = routed.node
        if turns is not None:
            turns[own] *= routed.turns
        if placement is not None:
            placement.totals[own] += routed.placed
        if cache is not None:
            cache.target.add(stored[routed.is_cached], routed.cached)


def project(components: Components, features: Features, runtime: Runtime) -> np.ndarray:
    """Every cell's scores on the `components`, before batch correction."""
    n_rows, n_columns = features.values.shape
    columns, weights, shift = components.for_columns(features.column)
    if 2 * len(columns) > n_columns:  # weights of zero then cost less than selecting the columns
        columns, weights = np.arange(n_columns), group_sums(columns, weights, n_columns)
    task = partial(_scores, features.normalization, columns, weights, shift, runtime.device)
    blocks = map_blocks(task, features.values, features.rows, label="Projecting", runtime=runtime, on_workers=True)
    parts = chain([components.axes[:0]], (scores.cpu().numpy() for _, scores in blocks))
    return joined_rows(parts, n_rows if features.rows is None else len(features.rows))


def _scores(
    normalization: Normalization | None,
    columns: np.ndarray,
    weights: np.ndarray,
    shift: np.ndarray,
    device: str,
    _: np.ndarray | None,
    block: Block,
) -> torch.Tensor:
    scores = Rows.load(block, normalization, columns, device=device).times(torch.tensor(weights, device=device))
    return scores - scores.new_tensor(shift)


class _Router:
    """The refit at one node, prepared for the columns of one matrix."""

    def __init__(self, tree: Tree, node: int, refit: Refit, features: Features, device: str) -> None:
        self.refit = refit
        self.device = device
        self.offsets: Offsets | None = None
        projection = refit.components.for_columns(features.column)
        self.scores = partial(_scores, features.normalization, *projection, device, None)
        self.levels = slice(tree.depth[node], tree.depth[refit.exits].max())
        below = tree.paths[refit.exits, self.levels]
        paths = np.c_[np.full(len(below), node), np.where(below >= 0, below, refit.exits[:, None])]
        nodes, positions = np.unique(paths, return_inverse=True)
        self.paths = positions.reshape(paths.shape)  # centres × (1 + levels), as positions in `nodes`
        self.is_under = tree.is_under(refit.exits[:, None], nodes)

    def decide(self, block: Block, batch: np.ndarray, is_excluded: np.ndarray) -> tuple[np.ndarray, ...]:
        """The exit of each cell's nearest centre that is not excluded, each step's probability, and its coordinates."""
        scores = self.scores(block)
        scores = (scores if self.offsets is None else self.offsets.remove(scores, batch)).double()
        scores = scores @ scores.new_tensor(self.refit.whitening)
        centres = scores.new_tensor(self.refit.centres)
        # The squared distances, but for a term that is the same for all centres.
        distances = torch.addmm(centres.square().sum(1), scores, centres.T, alpha=-2)
        centre = distances.masked_fill(torch.as_tensor(is_excluded, device=self.device), torch.inf).argmin(1)
        posterior = distances.div_(-2 * self.refit.variance).softmax(1).add_(1e-30)
        within = (posterior @ scores.new_tensor(self.is_under)).gather(1, centre.new_tensor(self.paths)[centre])
        turns = (within[:, 1:] / within[:, :-1]).float()
        return self.refit.exits[centre.cpu().numpy()], turns.cpu().numpy(), scores.cpu().numpy()


@dataclass(frozen=True)
class _RoutedBlock:
    node: np.ndarray
    turns: np.ndarray
    is_cached: np.ndarray
    cached: sparse.csr_array
    placed: np.ndarray


def _route_block(
    tree: Tree,
    routers: Mapping[int, _Router],
    matrices: Mapping[int, np.ndarray],
    limit: np.ndarray,
    _: np.ndarray,
    block: Block,
    *per_row: np.ndarray,
) -> _RoutedBlock:
    node, batch, target, priority = per_row
    node = node.copy()
    turns = np.ones((len(node), tree.paths.shape[1]), dtype=np.float32)
    placed = np.zeros((len(node), max((matrix.shape[1] for matrix in matrices.values()), default=0)), np.float32)
    for at, router in routers.items():  # parents come before their children
        if len(own := np.flatnonzero(node == at)):
            leads_there = tree.is_under(target[own, None], router.refit.exits)
            is_excluded = ~leads_there & leads_there.any(1, keepdims=True)
            node[own], turns[own, router.levels], scores = router.decide(block[own], batch[own], is_excluded)
            if matrices:
                placed[own] += scores @ matrices[at][:-1] + matrices[at][-1]
    is_cached = priority < limit[node]
    return _RoutedBlock(node, turns, is_cached, sparse.csr_array(block[np.flatnonzero(is_cached)]), placed)


def _score_block(routers: Mapping[int, _Router], _: np.ndarray, block: Block, node: np.ndarray) -> dict:
    return {at: routers[at].scores(block[own]).cpu().numpy() for at, own in rows_by_group(node).items()}


def _over_cells(
    task: Callable[..., Any], features: Features, runtime: Runtime, rows: np.ndarray, *per_row: np.ndarray
) -> Iterator[tuple[np.ndarray, Any]]:
    # A block is divided among the nodes, so it is as large as memory allows.
    stored = features.stored_rows(rows)
    return map_blocks(
        task, features.values, stored, *per_row, label="Routing", runtime=runtime, on_workers=True, large=True
    )


def _with_offsets(
    routers: Mapping[int, _Router], node: np.ndarray, features: Features, runtime: Runtime
) -> dict[int, _Router]:
    """The routers that can correct all their cells' batches, with the offsets for that.

    The offsets of a batch that a refit has not seen are estimated from its cells in that node, in a pass of their
    own. So such a refit has to wait until its cells have reached it.
    """
    assert features.batch is not None
    cluster = np.full(len(node), -1) if features.cluster is None else features.cluster
    is_usable = (cluster >= 0) & (features.new_strength != 0)
    usable_batches = features.batch.categories[np.unique(features.batch.codes[is_usable])]
    members = rows_by_group(node)
    corrections = {
        at: batches
        for at, router in routers.items()
        if (batches := router.refit.batches) and (at in members or usable_batches.isin(batches.names).all())
    }
    members = {at: members.get(at, node[:0]) for at in corrections}
    new = {at: corrections[at].new_rows(features.batch[own], is_usable[own]) for at, own in members.items()}
    rows = np.sort(np.concatenate([members[at][own] for at, own in new.items()]))
    scores = {at: [routers[at].refit.centres[:0]] for at in corrections}
    blocks = _over_cells(partial(_score_block, routers), features, runtime, rows, node[rows]) if len(rows) else ()
    for _, found in blocks:
        for at, part in found.items():
            scores[at].append(part)
    for at, own in members.items():
        cells = features.batch[own], new[at], np.concatenate(scores[at])
        routers[at].offsets = corrections[at].for_cells(*cells, features.new_strength, cluster[own])
    return {at: routers[at] for at in corrections}
