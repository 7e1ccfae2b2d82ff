"""Trains a Poincaré map and gives it its standard frame."""

from __future__ import annotations

import copy
import math

import numpy as np
import torch

from .. import _disk
from .._nn.hyperbolic import LARGEST_NORM, riemannian_adam
from .._nn.mlp import apply_in_blocks
from .._settings import warn
from .._train.batches import Batches
from .._train.device import seeded_generator
from .._train.loop import Curves, train
from .._train.muon import Muon
from .._train.sample import training_sample
from .poincare import Encoder, PoincareMap
from .poincare_config import PoincareConfig
from .poincare_losses import Objective

_CELLS_FOR_FRAME = 20_000
_HELD_OUT_SHARE = 0.1
_MOST_AT_RIM = 0.1


def fit_poincare(
    points: np.ndarray, config: PoincareConfig, *, seed: int, device: torch.device
) -> tuple[PoincareMap, np.ndarray, Curves]:
    """The fitted map, the places of all `points` on it, and the loss curves."""
    sample = points if config.max_cells is None else points[training_sample(points, config.max_cells, seed)]
    encoder, curves = _train_encoder(torch.from_numpy(sample).to(device), config, seeded_generator(seed, device))
    encoded = apply_in_blocks(encoder, points)
    at_rim = np.mean(np.linalg.norm(encoded, axis=1) > LARGEST_NORM - 1e-3)
    if at_rim > _MOST_AT_RIM:
        warn(
            f"{at_rim:.0%} of the cells pile up at the rim of the ball, where their distances mean little. "
            "In `options`, lower the learning rates or 'spread', and keep 'global_weight' above 0."
        )
    rows = np.random.default_rng(0).permutation(len(points))[:_CELLS_FOR_FRAME]
    placed = encoded[rows].astype(np.float64)
    medoid = placed[_disk.medoid(placed)]
    rotation = _rotation_onto_input(_disk.recenter(placed, medoid), points[rows])
    model = PoincareMap(config, encoder, medoid, rotation, np.zeros(config.n_components))
    return model, model.arrange(encoded), curves


def _train_encoder(cells: torch.Tensor, config: PoincareConfig, generator: torch.Generator) -> tuple[Encoder, Curves]:
    encoder = Encoder(cells.shape[1], config, generator)
    if config.rescale:  # one scale for all features, since their variances say how much each matters
        encoder.shift.copy_(cells.mean(0))
        encoder.scale.copy_(cells.double().var(0).mean().sqrt().clamp_min(1e-30))
    objective = Objective(cells, config, generator)
    rows = torch.randperm(len(cells), generator=generator, device=cells.device)
    n_held_out = max(2, round(_HELD_OUT_SHARE * len(cells))) if config.patience else 0
    held_out, rows = rows[:n_held_out], rows[n_held_out:]
    batches = Batches(len(rows), config.batch_size, generator)
    steps_per_epoch = len(rows) // batches.size
    stopper = _EarlyStopping(encoder, objective, held_out, steps_per_epoch) if config.patience else None
    curves = train(
        lambda _: objective(encoder, rows[next(batches)]),
        _optimizer(encoder, config),
        n_steps=config.n_steps or (config.n_epochs or 0) * steps_per_epoch or _default_steps(len(cells)),
        label="Poincaré map",
        anneal=stopper is None,
        should_stop=stopper,
    )
    if stopper is not None and stopper.best_weights is not None:
        encoder.load_state_dict(stopper.best_weights)
        curves["held_out"] = np.array(stopper.losses, dtype=np.float32)
    return encoder, curves


def _default_steps(n_cells: int) -> int:
    return int(np.clip(n_cells, 200, 500))


def _optimizer(encoder: Encoder, config: PoincareConfig) -> torch.optim.Optimizer:
    projection: list[torch.Tensor] = list(encoder.projection.parameters())
    hyperbolic = [weight for weight in encoder.hyperbolic.parameters() if weight.requires_grad]
    if config.optimizer == "riemannian_adam":
        rates = ((projection, config.learning_rate), (hyperbolic, config.hyperbolic_learning_rate))
        return riemannian_adam([{"params": weights, "lr": rate} for weights, rate in rates if weights])
    return Muon(
        [weight for weight in projection if weight.ndim == 2],
        [*(weight for weight in projection if weight.ndim == 1), *hyperbolic],
        matrix_rate=config.learning_rate,
        other_rate=config.hyperbolic_learning_rate,
    )


class _EarlyStopping:
    """Scores held-out cells after each epoch, and remembers the best weights."""

    def __init__(self, encoder: Encoder, objective: Objective, rows: torch.Tensor, steps_per_epoch: int) -> None:
        self.encoder, self.objective, self.steps_per_epoch = encoder, objective, steps_per_epoch
        self.batches = rows.tensor_split(math.ceil(len(rows) / max(objective.config.batch_size, 4)))
        self.losses: list[float] = []
        self.best_weights: dict[str, torch.Tensor] | None = None

    @torch.no_grad()
    def __call__(self, steps_done: int) -> bool:
        if steps_done % self.steps_per_epoch:
            return False
        generator = self.objective.generator
        state = generator.get_state()
        generator.manual_seed(0)  # the same corruption in every epoch, so that the losses compare
        terms = [term for rows in self.batches for term in self.objective(self.encoder, rows).values()]
        generator.set_state(state)
        self.losses.append(float(torch.stack(terms).sum()) / len(self.batches))
        epochs_since_best = len(self.losses) - 1 - int(np.argmin(self.losses))
        if epochs_since_best == 0:
            self.best_weights = copy.deepcopy(self.encoder.state_dict())
        return epochs_since_best == self.objective.config.patience


def _rotation_onto_input(placed: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The rotation or reflection that lines the map's axes up with the input's leading principal components.

    Those do not depend on the seed, so two fits of the same cells face the same way.
    """
    from sklearn.utils.extmath import randomized_svd

    n_components = placed.shape[1]
    scores, spreads, _ = randomized_svd(points - points.mean(0), min(n_components, *points.shape), random_state=0)
    scores = scores * np.where((scores**3).sum(0) < 0, -1, 1) * (spreads / spreads[0])
    left, _, right = np.linalg.svd(placed.T @ np.pad(scores, ((0, 0), (0, n_components - scores.shape[1]))))
    return left @ right
