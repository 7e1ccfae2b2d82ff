"""The annotator's classifier: for each cross-validation fold, a network pooled with linear discriminants."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import optimize
from scipy.special import softmax

from sctree._train.device import seeded_generator
from sctree._train.loop import Curves, train
from sctree._train.neighbors import nearest_neighbors
from sctree._train.runtime import Runtime
from sctree.models.annotation.config import AnnotatorConfig
from sctree.models.annotation.discriminant import fit_discriminant, leading_axes
from sctree.models.annotation.labels import SAMPLE_SIZE

_CELLS_FOR_NOISE = 2000
_NEIGHBORS_FOR_NOISE = 15
_LABEL_ERROR_RATE = 1e-3

Weights = dict[str, Any]  # arrays, or tensors in training, with the members along their first axis


class TrainingSet(NamedTuple):
    """The labelled cells."""

    x: np.ndarray  # standardised features
    allowed: np.ndarray  # cells × outcomes: those that each cell's label allows
    weight: np.ndarray  # how many of the reference's cells each stands for
    folds: np.ndarray


def probabilities(weights: Weights, x: np.ndarray, added: np.ndarray | float = 0) -> np.ndarray:
    """Cells × outcomes, with logits `added`. In float64, so that rounding does not depend on the other rows."""
    x = x.astype(np.float64)
    return softmax(_network_logits(weights, x).mean(0) + x @ weights["linear_weight"].mean(0) + added, axis=1)


def partial_label_loss(logits: torch.Tensor, allowed: torch.Tensor) -> torch.Tensor:
    """Minus the log of the softmax's mass on the `allowed` outcomes, along the last axis."""
    return logits.logsumexp(-1) - logits.masked_fill(~allowed, -torch.inf).logsumexp(-1)


def train_networks(cells: TrainingSet, config: AnnotatorConfig, seed: int, runtime: Runtime) -> tuple[Weights, Curves]:
    """Train all members as one batch, each on the cells outside its fold."""
    device = runtime.device
    generator = seeded_generator(seed, device)
    x = torch.from_numpy(cells.x).to(device)
    allowed = torch.from_numpy(cells.allowed).to(device)
    chance = (cells.weight * (cells.folds != np.arange(config.n_folds)[:, None])).cumsum(1)
    cumulative = torch.from_numpy(chance / chance[:, -1:]).to(x)
    n_in = x.shape[1]
    some = x[torch.randperm(len(x), generator=generator, device=device)[:_CELLS_FOR_NOISE]]
    noise = config.noise * nearest_neighbors(some, _NEIGHBORS_FOR_NOISE, runtime=runtime)[0].mean() / n_in**0.5
    start = torch.randn(config.n_folds, n_in, config.n_hidden, generator=generator, device=device)
    weights = {
        "hidden_weight": start * 0.5 / n_in**0.5,
        "hidden_bias": x.new_zeros(config.n_folds, 1, config.n_hidden),
        "out_weight": x.new_zeros(config.n_folds, config.n_hidden, allowed.shape[1]),
        "out_bias": x.new_zeros(config.n_folds, 1, allowed.shape[1]),
    }

    def step(_: int) -> dict[str, torch.Tensor]:
        draws = torch.rand(config.n_folds, config.batch_size, generator=generator, device=device)
        rows = torch.searchsorted(cumulative, draws, right=True)
        jitter = torch.randn(config.batch_size, n_in, generator=generator, device=device)
        logits = _network_logits(weights, x[rows] + noise * jitter)
        return {"partial_label": partial_label_loss(logits, allowed[rows]).mean()}

    parameters = [part.requires_grad_() for part in weights.values()]
    optimizer = torch.optim.AdamW(parameters, config.learning_rate, fused=True)
    curves = train(step, optimizer, n_steps=config.steps_for(len(x)), label="annotate", runtime=runtime)
    return {name: part.detach().cpu().numpy() for name, part in weights.items()}, curves


def add_discriminants(network: Weights, cells: TrainingSet, views: list[np.ndarray]) -> tuple[Weights, np.ndarray]:
    """Each member pooled with a discriminant on each view's columns, and every cell's held-out posterior."""
    x, allowed, weight, folds = cells
    n_members, _, n_out = network["out_bias"].shape
    bases = [leading_axes(x[:, columns]) for columns in views]
    slopes = np.zeros((len(views), n_members, x.shape[1], n_out), dtype=np.float32)
    biases = np.zeros((len(views), n_members, 1, n_out), dtype=np.float32)
    logits = np.empty((1 + len(views), len(x), n_out), dtype=np.float32)
    for member in range(n_members):
        seen = folds != member
        for view, (columns, axes) in enumerate(zip(views, bases, strict=True)):
            own, biases[view, member] = fit_discriminant(x[seen][:, columns] @ axes, allowed[seen], weight[seen])
            slopes[view, member, columns] = axes @ own
        logits[0, ~seen] = _network_logits({name: part[member] for name, part in network.items()}, x[~seen])
        logits[1:, ~seen] = x[~seen] @ slopes[:, member] + biases[:, member]

    some = slice(None, None, len(x) // SAMPLE_SIZE + 1)
    factors = _pooling_factors(logits[:, some], allowed[some], weight[some]).astype(np.float32)
    pooled = {
        "out_weight": factors[0] * network["out_weight"],
        "out_bias": factors[0] * network["out_bias"] + np.tensordot(factors[1:], biases, 1),
        "linear_weight": np.tensordot(factors[1:], slopes, 1),
    }
    return network | pooled, softmax(np.tensordot(factors, logits, 1), axis=1)


def _network_logits(weights: Weights, x: Any) -> Any:
    hidden = (x @ weights["hidden_weight"] + weights["hidden_bias"]).clip(0)
    return hidden @ weights["out_weight"] + weights["out_bias"]


def _pooling_factors(logits: np.ndarray, allowed: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The factor for each classifier's held-out logits that maximises the likelihood of their sum.

    With one classifier this is temperature scaling. A log-normal prior keeps the factors finite when no cell is wrong.
    It is centred where a typical cell's best outcome leads the second by at most five nats.
    """
    lead = np.median(np.ptp(np.sort(logits)[..., -2:], axis=2), axis=1)
    prior = -np.log(len(logits) * np.maximum(lead / 5, 1), dtype=np.float64)

    def loss(log_factors: np.ndarray) -> float:
        posterior = softmax(np.tensordot(np.exp(log_factors), logits, 1), axis=1)
        likelihood = (posterior * allowed).sum(1) + _LABEL_ERROR_RATE / allowed.shape[1]
        return np.square(log_factors - prior).sum() / 2 - weight @ np.log(likelihood) / weight.mean()

    return np.exp(optimize.minimize(loss, prior, method="L-BFGS-B", options={"ftol": 1e-5}).x)
