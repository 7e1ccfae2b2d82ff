"""The terms of the Poincaré map's loss, and the cells that each draws for a step."""

from __future__ import annotations

import numpy as np
import torch

from .._graph.manifold import connected_graph, path_lengths
from .._nn.hyperbolic import distance, pairwise_distances
from .._nn.neighbors import nearest_neighbors
from .._train.distributed import from_first_rank
from .poincare import Encoder
from .poincare_config import GRAPH_NEIGHBORS, PoincareConfig

_NEGATIVES = 128
_LANDMARKS_PER_STEP = 64


def log_similarity(distances: torch.Tensor, config: PoincareConfig) -> torch.Tensor:
    """The logits of InfoNCE."""
    if config.similarity == "inverse":
        return (1 + distances).reciprocal() / config.temperature
    return (distances.square() + config.kernel_width**2).log() * (-1 / config.temperature)


def corrupt(batch: torch.Tensor, cells: torch.Tensor, share: float, generator: torch.Generator) -> torch.Tensor:
    """`batch` with a fixed share of each row's features replaced, each from a random one of `cells`."""
    n_replaced = max(1, round(share * batch.shape[1]))
    lots = torch.rand(batch.shape, generator=generator, device=batch.device)
    features = lots.topk(n_replaced, sorted=False).indices
    donors = torch.randint(len(cells), features.shape, generator=generator, device=batch.device)
    return batch.scatter(1, features, cells[donors, features])


def view_loss(points: torch.Tensor, views: torch.Tensor, config: PoincareConfig) -> torch.Tensor:
    """InfoNCE: each point must pick out its own view among those of the batch."""
    return -log_similarity(pairwise_distances(points, views), config).log_softmax(1).diagonal().mean()


def neighbor_loss(
    points: torch.Tensor, neighbors: torch.Tensor, weights: torch.Tensor, config: PoincareConfig
) -> torch.Tensor:
    """InfoNCE with each point's weighted `neighbors` as positives and the batch's other points as negatives."""
    attraction = log_similarity(distance(points[:, None], neighbors), config) @ weights
    negatives = log_similarity(pairwise_distances(points, points[:_NEGATIVES]), config)
    negatives.diagonal().fill_(-torch.inf)
    return (negatives.logsumexp(1) - attraction).mean()


def correlation(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Pearson's correlation of all entries; zero if either side is constant."""
    a, b = a - a.mean(), b - b.mean()
    return (a * b).mean() / (a.square().mean() * b.square().mean() + 1e-12).sqrt()


class Objective:
    """Holds the training cells and their graph on the device, and gives the loss of a batch."""

    def __init__(
        self, cells: torch.Tensor, config: PoincareConfig, generator: torch.Generator, neighbors: np.ndarray | None
    ) -> None:
        self.cells, self.config, self.generator = cells, config, generator
        if config.positives == "corruption" and not config.global_weight:
            return
        if neighbors is None:
            neighbors = from_first_rank(nearest_neighbors(cells, config.graph_neighbors)[1].cpu().numpy())
        self.neighbors = torch.tensor(neighbors[:, : config.n_neighbors], device=cells.device)
        closeness = 1 / torch.arange(1, self.neighbors.shape[1] + 1, device=cells.device)
        self.weights = closeness / closeness.sum()
        if config.global_weight:
            self.landmarks = self._draw(config.n_landmarks, len(cells))
            graph = connected_graph(cells.cpu().numpy(), neighbors[:, :GRAPH_NEIGHBORS])
            self.paths = torch.from_numpy(path_lengths(graph, self.landmarks.cpu().numpy(), len(cells), np.float32))
            self.paths = self.paths.div_(self.paths.max()).to(cells.device)

    def __call__(self, encoder: Encoder, rows: torch.Tensor) -> dict[str, torch.Tensor]:
        """The weighted terms of the loss for these cells."""
        config = self.config
        chosen = self._draw(_LANDMARKS_PER_STEP, len(self.landmarks)) if config.global_weight else rows[:0]
        landmarks = self.landmarks[chosen] if config.global_weight else chosen
        if config.positives == "corruption":
            batch = self.cells[rows]
            corrupted = corrupt(batch, self.cells, config.corruption, self.generator)
            encoded = encoder.in_training(torch.cat([batch, corrupted, self.cells[landmarks]]))
            points, views, marks = encoded.split([len(rows), len(rows), len(landmarks)])
            losses = {"contrastive": view_loss(points, views, config)}
        else:
            neighbors, weights = self._positives(rows)
            encoded = self._encode(encoder, torch.cat([rows, neighbors.ravel(), landmarks]))
            points, near, marks = encoded.split([len(rows), neighbors.numel(), len(landmarks)])
            losses = {"contrastive": neighbor_loss(points, near.view(*neighbors.shape, -1), weights, config)}
        if config.global_weight:
            on_map = pairwise_distances(points, marks)
            paths = self.paths.index_select(0, rows).index_select(1, chosen)
            losses["global"] = config.global_weight * (1 - correlation(on_map, paths))
            # A correlation leaves the size free. Squares count far groups more, which keeps them off the rim.
            losses["spread"] = (on_map.square().mean().sqrt() - config.spread).square()
        return losses

    def _draw(self, size: int, n_rows: int) -> torch.Tensor:
        return torch.randperm(n_rows, generator=self.generator, device=self.cells.device)[:size]

    def _positives(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """All neighbours if encoding every cell costs no more than a batch; otherwise one, drawn by weight."""
        if len(self.cells) <= 2 * len(rows):
            return self.neighbors[rows], self.weights
        lots = torch.rand(len(rows), generator=self.generator, device=rows.device)
        ranks = torch.bucketize(lots, self.weights.cumsum(0)[:-1])
        return self.neighbors[rows, ranks][:, None], self.weights.new_ones(1)

    def _encode(self, encoder: Encoder, rows: torch.Tensor) -> torch.Tensor:
        if len(self.cells) <= len(rows):
            return encoder.in_training(self.cells).index_select(0, rows)
        return encoder.in_training(self.cells.index_select(0, rows))
