"""Draws the cells of each training step of the Poincaré map, and gives their loss."""

import functools
import math

import numpy as np
import torch

from sctree._input.tensors.pca import leading_eigenvectors
from sctree._stats import rows_by_group
from sctree._train.neighbors import nearest_neighbors
from sctree._train.runtime import Runtime
from sctree.models.poincare import losses
from sctree.models.poincare.config import PoincareConfig
from sctree.models.poincare.graphs import connected_graph, path_lengths
from sctree.models.poincare.layers import Encoder
from sctree.models.poincare.tree_input import MapInput

_LANDMARKS_PER_STEP = 32
_CELLS_FOR_PATHS = 2000  # Dijkstra's search runs on one core of the host, and long paths need no more detail
_LINKS_TO_SAMPLE = 3  # from each other cell
_CELLS_PER_BATCH_CELL = 8  # up to this ratio, a random batch has more pairs of neighbours than it has cells


def corrupt(batch: torch.Tensor, cells: torch.Tensor, share: float, generator: torch.Generator) -> torch.Tensor:
    """`batch` with a fixed share of each row's features replaced, each from a random one of `cells`."""
    n_replaced = max(1, round(share * batch.shape[1]))
    uniform = torch.rand(batch.shape, generator=generator, device=batch.device)
    features = uniform.topk(n_replaced, sorted=False).indices
    donors = torch.randint(len(cells), features.shape, generator=generator, device=batch.device)
    return batch.scatter(1, features, cells[donors, features])


class Objective:
    """Holds the training cells and their graph on the device, and gives the loss of a batch."""

    def __init__(
        self,
        encoder: Encoder,
        cells: torch.Tensor,
        layout: MapInput,
        neighbors: np.ndarray | None,
        config: PoincareConfig,
        generator: torch.Generator,
        runtime: Runtime,
    ) -> None:
        self.encoder = encoder
        self.cells = cells
        self.config = config
        self.generator = generator
        # Each step uses one of these groups of landmarks, with their paths to all cells.
        self.landmarks = [cells[:0]]
        self.paths = [cells[:, :0]]
        if config.positives == "corruption" and not config.global_weight:
            return
        order = torch.randperm(len(cells), generator=generator, device=cells.device)
        positives, paths = runtime.both(
            lambda: _within_nodes(cells, layout, config.n_neighbors, runtime) if neighbors is None else neighbors,
            lambda: _paths(cells[:, : layout.n_own], neighbors, order, config, runtime.serial),
        )
        self.neighbors = torch.tensor(positives[:, : config.n_neighbors], dtype=torch.long, device=cells.device)
        closeness = torch.arange(1, self.neighbors.shape[1] + 1, device=cells.device).rsqrt()
        self.weights = closeness / closeness.sum()
        if config.global_weight:
            n_groups = math.ceil(paths.shape[1] / _LANDMARKS_PER_STEP)
            self.landmarks = list(cells[order[: config.n_landmarks]].tensor_split(n_groups))
            self.paths = list(paths.div_(paths.max()).tensor_split(n_groups, 1))

    def __call__(self, rows: torch.Tensor, step: int = 0) -> dict[str, torch.Tensor]:
        """The weighted terms of the loss for these cells."""
        config = self.config
        if config.positives == "neighbors":
            rows = self._with_partners(rows)
        landmarks = self.landmarks[step % len(self.landmarks)]
        paths = self.paths[step % len(self.landmarks)].index_select(0, rows).T
        batch = self.cells.index_select(0, rows)
        inputs = [landmarks, batch]
        if config.positives == "corruption":
            inputs.append(corrupt(batch, self.cells, config.corruption, self.generator))
        projected = self.encoder.project(torch.cat(inputs))
        if losses.has_closed_form(config):
            tangents = self.encoder.hyperbolic[0](projected)
            return losses.default_losses(tangents, *self._neighbors_within(rows), paths, config)

        encoded = self.encoder.hyperbolic(projected)
        at_landmarks, points, *views = encoded.split([len(part) for part in inputs])
        if views:
            terms = {"contrastive": losses.view_loss(losses.distance(points, views[0]), config)}
        else:
            terms = {"contrastive": losses.neighbor_loss(points, *self._neighbors_within(rows), config)}
        if config.global_weight:
            terms |= losses.global_losses(losses.distance(at_landmarks, points), paths, config)
        return terms

    def landmark_scaling(self, radius: float = 0.3) -> tuple[torch.Tensor, torch.Tensor]:
        """Some cells, and their positions by classical scaling of their paths (pivot MDS; Brandes and Pich 2007).

        The positions are tangent vectors, and `radius` is their root mean square length as a share of the `spread`.
        """
        rows = slice(None, None, len(self.cells) // _CELLS_FOR_PATHS + 1)
        squares = torch.cat([paths[rows] for paths in self.paths], 1).square()
        squares -= squares.mean(0)
        squares -= squares.mean(1, keepdim=True)
        axes = leading_eigenvectors(squares.T @ squares, min(self.config.n_components, squares.shape[1] - 1))[1]
        positions = squares @ axes
        size = positions.square().sum(1).mean().sqrt().clamp_min(1e-30)
        return self.cells[rows], positions * (radius * self.config.spread / size)

    def _with_partners(self, rows: torch.Tensor) -> torch.Tensor:
        """The batch or, if few of its cells would be neighbours by chance, half of it and a neighbour of each."""
        if len(self.cells) <= _CELLS_PER_BATCH_CELL * len(rows):
            return rows
        rows = rows[: (len(rows) + 1) // 2]
        uniform = torch.rand(len(rows), generator=self.generator, device=rows.device)
        ranks = torch.bucketize(uniform, self.weights.cumsum(0)[:-1])
        return torch.cat([rows, self.neighbors[rows, ranks]])

    def _neighbors_within(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Ranks × batch: each neighbour's position in the batch, and its weight, which is 0 if it is absent.

        All these pairs serve as positives, since their cells are encoded anyway.
        """
        own = torch.arange(len(rows), device=rows.device)
        # The maximum makes the choice between two copies of a cell repeatable.
        position = rows.new_full((len(self.cells),), -1).scatter_reduce_(0, rows, own, "amax")
        neighbors = position.index_select(0, self.neighbors.index_select(0, rows).T.flatten()).view(-1, len(rows))
        weights = (neighbors + 1).clamp_max_(1) * self.weights[:, None]
        return neighbors.clamp_min_(0), weights.div_(weights.sum().clamp_min(1e-12))


def _neighbors(cells: torch.Tensor, k: int, runtime: Runtime) -> np.ndarray:
    return nearest_neighbors(cells, k, runtime=runtime, n_candidates=1500)[1].cpu().numpy()


def _within_nodes(cells: torch.Tensor, layout: MapInput, k: int, runtime: Runtime) -> np.ndarray:
    """Each cell's neighbours. Those within one of its nodes are replaced by neighbours in that node's coordinates.

    Links that leave a node all stay, so the border of a node makes no gap.
    """
    neighbors = _neighbors(cells[:, : layout.n_shared], k, runtime)
    for node in layout.nodes.T + 1:
        for number, rows in rows_by_group(node).items():
            if number and len(rows) > k:
                own = rows[_neighbors(cells[torch.as_tensor(rows, device=cells.device)], k, runtime)]
                neighbors[rows] = np.where(node[neighbors[rows]] == number, own, neighbors[rows])
    return neighbors


def _paths(
    cells: torch.Tensor, neighbors: np.ndarray | None, order: torch.Tensor, config: PoincareConfig, runtime: Runtime
) -> torch.Tensor:
    """Cells × landmarks, which are the first of a random `order`: the shortest paths.

    Unless `neighbors` are given, a path takes one step to a sampled cell, and goes on along the sample's graph.
    """
    if neighbors is not None:
        graph = connected_graph(cells.cpu().numpy(), neighbors[:, : config.path_neighbors])
        return cells.new_tensor(path_lengths(graph, order[: config.n_landmarks].cpu().numpy(), len(cells), np.float32))
    sample = cells[order[: max(_CELLS_FOR_PATHS, config.n_landmarks)]]
    neighbors = _neighbors(sample, config.path_neighbors, runtime)
    among = _paths(sample, neighbors, torch.arange(len(sample)), config, runtime)
    steps, entries = nearest_neighbors(sample, _LINKS_TO_SAMPLE, cells, runtime=runtime)
    lengths = (among[entry] + step[:, None] for step, entry in zip(steps.T, entries.T, strict=True))
    return functools.reduce(torch.minimum, lengths)
