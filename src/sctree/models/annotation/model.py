"""The stop-at-node annotator: a posterior over an ontology's terms, learnt from coarse and exact labels.

Its classifier has a member for each cross-validation fold: a network pooled with linear discriminants.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import optimize
from scipy.special import softmax
from sklearn.preprocessing import normalize

from sctree._input.blocks import spread_rows
from sctree._input.space import MIN_CELLS
from sctree._stats import leading_axes, shuffled_ranks, slices, stratified_folds
from sctree._train.conformal import error_bounds
from sctree._train.device import seeded_generator
from sctree._train.loop import Curves, train
from sctree._train.neighbors import nearest_neighbors
from sctree._train.runtime import SERIAL, Runtime
from sctree.models.annotation.config import AnnotatorConfig
from sctree.models.annotation.discriminant import adaptation, fit_discriminant, outcome_shares
from sctree.models.annotation.labels import SAMPLE_SIZE, Labels, find_unnamed_subtypes
from sctree.models.annotation.novelty import Novelty
from sctree.models.annotation.stored import MODEL, OPTIONS

_STEP_RANGE = (300, 3000)
_CELLS_FOR_NOISE = 2000
_NEIGHBORS_FOR_NOISE = 15

Weights = dict[str, Any]  # arrays, or tensors in training, with the members along their first axis


class Annotator:
    """Its input is cells × features: one or more views side by side, then any columns that serve only the novelty."""

    def __init__(self, config: AnnotatorConfig) -> None:
        self.config = config

    def fit(
        self,
        points: np.ndarray,
        labels: Labels,
        ancestors: np.ndarray,
        *,
        widths: Sequence[int] | None = None,
        given: Labels | None = None,
        rng: int = 0,
        runtime: Runtime = SERIAL,
    ) -> Self:
        """Train on a stratified sample of the labelled cells. `widths` are those of the views.

        If some `labels` were inferred, only those that were `given` by the user calibrate the error bounds.
        """
        config = self.config
        random = np.random.default_rng(rng)
        given = labels if given is None else given
        is_reserved = _reserve(given, config.calibration_share, random)
        rows, weight = labels.sample((labels.term >= 0) & ~is_reserved, config.max_cells, random)
        self.n_terms = len(ancestors)
        self.widths = np.array(widths or [points.shape[1]])
        x, peaks = np.hsplit(points[rows], [self.widths.sum()])
        self.centre = x.mean(0)
        scales = [np.sqrt(x[:, columns].var(0).mean()) or 1 for columns in self.views]
        self.scale = np.repeat(scales, self.widths).astype(np.float32)
        x = (x - self.centre) / self.scale

        labels = labels.take(rows)
        if config.pockets:
            is_unnamed = find_unnamed_subtypes(x, labels, ancestors, config.subtype_alpha, config.subtype_cells, random)
            labels = Labels(labels.term, labels.is_exact | is_unnamed)
        # The terms that can hold probability: one for each outcome of the classifier.
        self.stops = np.arange(self.n_terms) if config.stop_anywhere else np.unique(labels.term[labels.is_exact])
        views = self.views if config.discriminants else []
        folds = stratified_folds(labels.groups(), config.n_folds, random)
        cells = TrainingSet(x, labels.allowed(ancestors, self.stops), weight, folds, labels.groups(), views)
        network, self.losses = _train_networks(cells, config, rng, runtime)
        self.weights, held_out = _add_discriminants(network, cells, config)
        self.prior = (weight @ held_out + config.prior_cells) / weight.sum()  # about each outcome's share
        types = self.stops[np.where(cells.allowed, held_out, -1).argmax(1)]
        self.novelty = Novelty.fit([x[:, columns] for columns in self.views], peaks, types, ancestors, config, rng)

        posterior = held_out @ np.eye(self.n_terms, dtype=np.float32)[self.stops]
        if is_reserved.any():
            rows = random.permutation(np.flatnonzero(is_reserved))[: config.max_cells]
            posterior = self.predict(points[rows], runtime)[0]
            weight = np.ones(len(rows))
        is_given = given.term[rows] >= 0
        self.calibration = None
        if is_given.sum() >= MIN_CELLS or is_reserved.any():
            term, is_exact = given.take(rows[is_given])
            self.calibration = error_bounds(posterior[is_given], term, is_exact, weight[is_given], ancestors)
        return self

    @property
    def views(self) -> list[np.ndarray]:
        """The columns of each view."""
        return np.split(np.arange(self.widths.sum()), self.widths.cumsum()[:-1])

    def predict(
        self, points: np.ndarray, runtime: Runtime = SERIAL, experiment: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The probability that each cell stops at each term, and its novelty from 0 to 1.

        `experiment` numbers the batches of cells from other experiments than the reference's, and is -1 for the rest.
        Their posteriors are adapted to it.
        """
        experiment = np.full(len(points), -1) if experiment is None else experiment.astype(np.int64)
        posterior = np.zeros((len(points), self.n_terms), dtype=np.float32)
        distance = np.zeros(len(points))
        foreign = np.flatnonzero(experiment >= 0)
        x = self._standardised(points[foreign[spread_rows(len(foreign), self.config.max_cells)]])
        weights, biases = adaptation(x, _probabilities(self.weights, x), self.prior, self.config)

        def fill(rows: slice) -> None:
            x = self._standardised(points[rows])
            added = (normalize(x) @ weights + biases) * (experiment[rows, None] >= 0)
            posterior[rows, self.stops] = _probabilities(self.weights, x, added)
            distance[rows] = self.novelty.distance([x[:, view] for view in self.views], points[rows, x.shape[1] :])

        width = self.weights["hidden_bias"].size + self.weights["out_bias"].size
        list(runtime.map(fill, slices(len(points), width)))
        return posterior, self.novelty.score(distance, experiment, self.config.query_quantile)

    def _standardised(self, points: np.ndarray) -> np.ndarray:
        return (points[:, : self.widths.sum()] - self.centre) / self.scale

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        model = MODEL.dump(self) | {"novelty_model": self.novelty.to_dict()}
        entry = {"config": OPTIONS.dump(self.config), "model": model, "losses": self.losses}
        return entry | ({"calibration": self.calibration} if self.calibration else {})

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        model = cls(AnnotatorConfig(**OPTIONS.load(entry["config"])))
        vars(model).update(MODEL.load(entry["model"]), losses=entry["losses"], calibration=entry.get("calibration"))
        model.novelty = Novelty.from_dict(entry["model"]["novelty_model"])
        return model


def _reserve(labels: Labels, share: float, rng: np.random.Generator) -> np.ndarray:
    """Which labelled cells are kept for calibration alone. One cell of each label is always trained on."""
    is_reserved = np.zeros(len(labels.term), dtype=bool)
    if share:
        spare = np.flatnonzero((labels.term >= 0) & (shuffled_ranks(labels.groups(), rng) > 0))
        is_reserved[rng.permutation(spare)[: round(share * (labels.term >= 0).sum())]] = True
    return is_reserved


class TrainingSet(NamedTuple):
    """The labelled cells."""

    x: np.ndarray  # standardised features
    allowed: np.ndarray  # cells × outcomes: those that each cell's label allows
    weight: np.ndarray  # how many of the reference's cells each stands for
    folds: np.ndarray
    label: np.ndarray  # a number for each different one
    views: list[np.ndarray]  # the columns of each discriminant


def _probabilities(weights: Weights, x: np.ndarray, added: np.ndarray | float = 0) -> np.ndarray:
    """Cells × outcomes, with logits `added`. In float64, so that rounding does not depend on the other rows."""
    x = x.astype(np.float64)
    return softmax(_network_logits(weights, x).mean(0) + x @ weights["linear_weight"].mean(0) + added, axis=1)


def partial_label_loss(logits: torch.Tensor, allowed: torch.Tensor) -> torch.Tensor:
    """Minus the log of the softmax's mass on the `allowed` outcomes, along the last axis."""
    return logits.logsumexp(-1) - logits.masked_fill(~allowed, -torch.inf).logsumexp(-1)


def _train_networks(cells: TrainingSet, config: AnnotatorConfig, seed: int, runtime: Runtime) -> tuple[Weights, Curves]:
    """Train all members as one batch, each on the cells outside its fold."""
    device = runtime.device
    generator = seeded_generator(seed, device)
    x = torch.from_numpy(cells.x).to(device)
    allowed = torch.from_numpy(cells.allowed).to(device)
    # Labels are drawn by the square root of their size, so that rare ones are seen. The biases undo that in the end.
    drawn = cells.weight / np.sqrt(np.bincount(cells.label, cells.weight))[cells.label]
    chance = (drawn * (cells.folds != np.arange(config.n_folds)[:, None])).cumsum(1)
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
    n_steps = config.n_steps or int(np.clip(len(x) // 10, *_STEP_RANGE))  # one for every ten labelled cells
    curves = train(step, optimizer, n_steps=n_steps, label="annotate", runtime=runtime)
    network = {name: part.detach().cpu().numpy() for name, part in weights.items()}
    network["out_bias"] += np.log(outcome_shares(cells.allowed, cells.weight) / outcome_shares(cells.allowed, drawn))
    return network, curves


def _add_discriminants(network: Weights, cells: TrainingSet, config: AnnotatorConfig) -> tuple[Weights, np.ndarray]:
    """Each member pooled with a discriminant on each view's columns, and every cell's held-out posterior."""
    x, allowed, weight, folds, _, views = cells
    n_members, _, n_out = network["out_bias"].shape
    bases = [leading_axes(x[:, columns]) for columns in views]
    slopes = np.zeros((len(views), n_members, x.shape[1], n_out), dtype=np.float32)
    biases = np.zeros((len(views), n_members, 1, n_out), dtype=np.float32)
    logits = np.empty((1 + len(views), len(x), n_out), dtype=np.float32)
    for member in range(n_members):
        seen = folds != member
        for view, (columns, axes) in enumerate(zip(views, bases, strict=True)):
            reduced = x[seen][:, columns] @ axes
            own, biases[view, member] = fit_discriminant(reduced, allowed[seen], weight[seen], config.shrinkage)
            slopes[view, member, columns] = axes @ own
        logits[0, ~seen] = _network_logits({name: part[member] for name, part in network.items()}, x[~seen])
        logits[1:, ~seen] = x[~seen] @ slopes[:, member] + biases[:, member]

    some = slice(None, None, len(x) // SAMPLE_SIZE + 1)
    factors = _pooling_factors(logits[:, some], allowed[some], weight[some], config.label_error).astype(np.float32)
    pooled = {
        "out_weight": factors[0] * network["out_weight"],
        "out_bias": factors[0] * network["out_bias"] + np.tensordot(factors[1:], biases, 1),
        "linear_weight": np.tensordot(factors[1:], slopes, 1),
    }
    return network | pooled, softmax(np.tensordot(factors, logits, 1), axis=1)


def _network_logits(weights: Weights, x: Any) -> Any:
    hidden = (x @ weights["hidden_weight"] + weights["hidden_bias"]).clip(0)
    return hidden @ weights["out_weight"] + weights["out_bias"]


def _pooling_factors(logits: np.ndarray, allowed: np.ndarray, weight: np.ndarray, label_error: float) -> np.ndarray:
    """The factor for each classifier's held-out logits that maximises the likelihood of their sum.

    With one classifier this is temperature scaling. A log-normal prior keeps the factors finite when no cell is wrong.
    """
    prior = np.full(len(logits), -np.log(len(logits)))  # their mean

    def loss(log_factors: np.ndarray) -> float:
        posterior = softmax(np.tensordot(np.exp(log_factors), logits, 1), axis=1)
        likelihood = (posterior * allowed).sum(1) + label_error / allowed.shape[1]
        return np.square(log_factors - prior).sum() / 2 - weight @ np.log(likelihood) / weight.mean()

    return np.exp(optimize.minimize(loss, prior, method="L-BFGS-B", options={"ftol": 1e-5}).x)
