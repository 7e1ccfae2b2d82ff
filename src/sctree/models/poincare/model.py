"""The Poincaré map as an estimator over arrays, and the training of its encoder."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from scipy.linalg import orthogonal_procrustes

from sctree._input.tensors.sample import training_sample
from sctree._settings import warn
from sctree._stats import slices
from sctree._train.checkpoint import Checkpoint
from sctree._train.device import seeded_generator
from sctree._train.loop import Batches, train
from sctree._train.mlp import apply_in_blocks, export_weights, load_weights
from sctree._train.runtime import Runtime
from sctree.models.poincare import geometry
from sctree.models.poincare.config import PoincareConfig
from sctree.models.poincare.layers import MAX_NORM, Encoder
from sctree.models.poincare.objective import Objective
from sctree.models.poincare.stored import FRAME, OPTIONS, WEIGHTS
from sctree.models.poincare.tree_input import MapInput

_MAX_SHARE_AT_RIM = 0.1
_HELD_OUT_SHARE = 0.1


class PoincareMap:
    """Contrastive Poincaré Maps (Bhasker et al.): an encoder into the ball, and the frame of its output.

    The encoder's output is translated so that `medoid` lies at the origin, and then turned by `rotation`. Last, it is
    translated so that `center`, which is zero after a fit, lies at the origin.
    """

    def __init__(self, config: PoincareConfig) -> None:
        self.config = config
        self.center = np.zeros(config.n_components)

    def fit(
        self,
        cells: MapInput,
        neighbors: np.ndarray | None = None,
        *,
        rng: int,
        runtime: Runtime,
        checkpoint: Checkpoint,
    ) -> Self:
        """Fit to the cells. With the row numbers of their `neighbors`, all are used and not a sample."""
        config = self.config
        points = cells.values
        rows = np.arange(len(points))
        if config.max_cells is not None and neighbors is None:
            rows = training_sample(points, config.max_cells, config, rng, runtime)
        cells = cells._replace(values=points[rows], nodes=cells.nodes[rows])
        checkpoint.begin(cells.values, OPTIONS.dump(config), rng, neighbors)
        self._train(cells, neighbors, rng, runtime, checkpoint)

        sample = points[np.random.default_rng(0).permutation(len(points))[: geometry.SAMPLE_SIZE]]
        encoded = apply_in_blocks(self.encoder, sample, runtime)
        at_rim = np.isclose(np.linalg.norm(encoded, axis=1), MAX_NORM, atol=1e-3).mean()
        if at_rim > _MAX_SHARE_AT_RIM:
            warn(
                f"{at_rim:.0%} of the cells lie at the rim of the map, where their distances are unreliable. "
                "In `options`, lower the learning rates or 'spread', and keep 'global_weight' above 0."
            )
        self.medoid = geometry.smoothed_medoid(encoded)
        self.rotation = _rotation_onto_input(geometry.recenter(encoded, self.medoid), sample[:, : cells.n_own])
        return self

    def _train(
        self, sample: MapInput, neighbors: np.ndarray | None, rng: int, runtime: Runtime, checkpoint: Checkpoint
    ) -> None:
        """Train the `encoder`, and keep the curves of its `losses`."""
        config = self.config
        generator = seeded_generator(rng, runtime.device)
        cells = torch.from_numpy(sample.values).to(runtime.device)
        self.encoder = Encoder(cells.shape[1], config, generator)
        if config.rescale:  # one scale for all features, since their variances say how much each matters
            spaced = cells[:: len(cells) // geometry.SAMPLE_SIZE + 1]
            self.encoder.shift.copy_(cells.mean(0))
            self.encoder.scale.copy_(spaced.double().var(0).mean().sqrt().clamp_min(1e-30))
        objective = Objective(self.encoder, cells, sample, neighbors, config, generator, runtime)
        if config.global_weight and config.rescale and config.optimizer == "muon" and not config.n_mobius_layers:
            self.encoder.start_at(*objective.landmark_scaling())
        rows = torch.randperm(len(cells), generator=generator, device=cells.device)
        n_held_out = max(2, round(_HELD_OUT_SHARE * len(cells))) if config.patience else 0
        batches = Batches(len(rows) - n_held_out, config.batch_size, generator)
        steps_per_epoch = batches.n_rows // batches.size
        optimizer = _optimizer(self.encoder, config)
        stopper = _EarlyStopping(objective, optimizer, rows[:n_held_out], steps_per_epoch) if config.patience else None
        self.losses = train(
            lambda step: objective(rows[n_held_out:][next(batches)], step),
            optimizer,
            n_steps=config.steps(len(cells), steps_per_epoch),
            label="Poincaré map",
            anneal=stopper is None,
            schedule=_trapezoid,
            should_stop=stopper,
            batches=batches,
            runtime=runtime,
            checkpoint=checkpoint,
        )
        if stopper is not None:
            self.losses["held_out"] = stopper.finish(int(self.losses["step"][-1]))

    def transform(self, points: np.ndarray, *, runtime: Runtime) -> np.ndarray:
        """The coordinates in the ball of the `values` of a `MapInput`."""
        placed = apply_in_blocks(self.encoder, points, runtime).astype(np.float64)
        for rows in slices(len(placed), 1, geometry.SAMPLE_SIZE):  # recentring makes several copies
            centred = geometry.recenter(placed[rows], self.medoid)
            placed[rows] = geometry.recenter(np.einsum("ij,jk->ik", centred, self.rotation), self.center)
        return placed

    def to_dict(self) -> dict[str, Any]:
        """The fitted map as plain arrays."""
        weights = export_weights(self.encoder, WEIGHTS)
        return {"config": OPTIONS.dump(self.config), "weights": weights} | FRAME.dump(self)

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any], device: str = "cpu") -> Self:
        """The inverse of `to_dict`."""
        model = cls(PoincareConfig(**OPTIONS.load(entry["config"])))
        model.encoder = Encoder(len(entry["weights"]["shift"]), model.config, seeded_generator(0, device))
        load_weights(model.encoder, entry["weights"], WEIGHTS)
        vars(model).update(FRAME.load(entry))
        return model


def _rotation_onto_input(embedding: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The rotation or reflection that aligns the map's axes with the input's leading principal components.

    Those do not depend on the seed, so two fits of the same cells have the same orientation.
    """
    from sklearn.utils.extmath import randomized_svd

    n_components = embedding.shape[1]
    scores, spreads, _ = randomized_svd(points - points.mean(0), min(n_components, *points.shape), random_state=0)
    signs = np.where((scores**3).sum(0) < 0, -1, 1)  # a component's sign is arbitrary, its skew is not
    scores = scores * signs * (spreads / spreads[0])
    scores = np.pad(scores, ((0, 0), (0, n_components - scores.shape[1])))
    return orthogonal_procrustes(embedding, scores)[0]


def _trapezoid(step: int, n_steps: int, n_warm_up: int = 3, share_of_decay: float = 0.6) -> float:
    """The factor of the learning rates. A short run gains from the time at the full rate, which a cosine lacks."""
    return min((step + 1) / n_warm_up, 1, (n_steps - step) / (share_of_decay * n_steps))


def _optimizer(encoder: Encoder, config: PoincareConfig) -> torch.optim.Optimizer:
    first: list[torch.Tensor] = list(encoder.projection.parameters())
    second: list[torch.Tensor] = list(encoder.hyperbolic.parameters())
    if config.optimizer == "muon":
        second = [weight for weight in first if weight.ndim == 1] + second
        first = [weight for weight in first if weight.ndim == 2]
    groups = [{"params": first, "lr": config.learning_rate}, {"params": second, "lr": config.hyperbolic_learning_rate}]
    # All parameters are Euclidean, and on those Riemannian Adam is Adam.
    return Muon(groups) if config.optimizer == "muon" else torch.optim.Adam(groups)


class _EarlyStopping:
    """Scores held-out cells after each epoch. The optimiser's state holds the best weights, for checkpoints."""

    def __init__(self, objective: Objective, optimizer: torch.optim.Optimizer, rows: torch.Tensor, period: int) -> None:
        self.objective = objective
        self.optimizer = optimizer
        self.batches = rows.tensor_split(math.ceil(len(rows) / max(objective.config.batch_size, 4)))
        self.weights = list(objective.encoder.parameters())
        self.period = period

    def __call__(self, steps_done: int) -> bool:
        return steps_done % self.period == 0 and self._score() == self.objective.config.patience

    @torch.no_grad()
    def finish(self, steps_done: int) -> np.ndarray:
        """Give the encoder its best weights, and return each epoch's held-out loss."""
        if len(self._losses()) * self.period < steps_done:
            self._score()
        for weight in self.weights:
            weight.copy_(self.optimizer.state[weight]["best"])
        return self._losses().cpu().numpy()

    def _losses(self) -> torch.Tensor:
        return self.optimizer.state[self.weights[0]].get("held_out", self.weights[0].new_empty(0))

    @torch.no_grad()
    def _score(self) -> int:
        """Score the present weights, and return the number of epochs since the best."""
        generator = self.objective.generator
        state = generator.get_state()
        generator.manual_seed(0)  # the same corruption in every epoch, so that the losses are comparable
        terms = [term for rows in self.batches for term in self.objective(rows).values()]
        generator.set_state(state)
        losses = torch.cat([self._losses(), torch.stack(terms).sum(0, keepdim=True) / len(self.batches)])
        self.optimizer.state[self.weights[0]]["held_out"] = losses
        epochs_since_best = len(losses) - 1 - int(losses.argmin())
        if epochs_since_best == 0:
            for weight in self.weights:
                self.optimizer.state[weight]["best"] = weight.clone()
        return epochs_since_best


class Muon(torch.optim.Adam):
    """Orthogonalised momentum for the first group of parameters, which are matrices, and Adam for the second.

    See Jordan et al. (2024). ``torch.optim.Muon`` needs torch 2.9 and bfloat16, which many CPUs only emulate.
    """

    def __init__(self, groups: list[dict[str, Any]], momentum: float = 0.8) -> None:
        super().__init__(groups, betas=(momentum, 0.99), fused=True)
        for matrix in self.param_groups[0]["params"]:  # Adam expects a "step" in each state that it loads
            self.state[matrix] = {"step": torch.zeros(()), "momentum": torch.zeros_like(matrix)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update all weights."""
        group = self.param_groups[0]
        decay = group["betas"][0]
        for matrix in group["params"]:
            momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - decay)
            matrix.sub_(orthogonalize(matrix.grad.lerp(momentum, decay)), alpha=group["lr"])
            matrix.grad = None  # so that Adam skips it
        return super().step(closure)


def orthogonalize(matrix: torch.Tensor, n_steps: int = 3) -> torch.Tensor:
    """The matrix with the same singular vectors and singular values near 1, by Muon's Newton-Schulz polynomial."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(n_steps):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
