"""The stop-at-node annotator: a posterior over an ontology's terms, learnt from coarse and exact labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from sctree._arguments import check_integer, check_number
from sctree._train.device import seeded_generator
from sctree._train.loop import Curves, train
from sctree._train.mlp import apply_in_blocks, export_weights, load_weights
from sctree._train.neighbors import nearest_neighbors
from sctree.models.annotation.classifiers import Committee, fit_discriminant, fit_pooling, leading_axes, share_out
from sctree.models.annotation.decisions import Calibration
from sctree.models.annotation.labels import Labels, assign_folds, find_pockets, sample_every_group
from sctree.models.annotation.loss import partial_label_loss
from sctree.models.annotation.novelty import Novelty
from sctree.models.annotation.stored import WEIGHTS

_CELLS_FOR_NOISE = 2000
_NEIGHBORS_FOR_NOISE = 15
_CELLS_FOR_CALIBRATION = 10_000
_CELLS_PER_STEP = 10
_STEPS = (300, 3000)
_ROWS_PER_BLOCK = 8192


@dataclass(frozen=True)
class AnnotatorConfig:
    """The annotator's options; docs/annotation.md describes each."""

    n_steps: int | None = None
    batch_size: int = 192
    learning_rate: float = 0.01
    n_hidden: int = 128
    noise: float = 0.8
    n_folds: int = 5
    max_cells: int = 30_000
    calibration_share: float = 0.0
    discriminants: bool = True
    gene_profiles: bool = True
    pockets: bool = True
    stop_anywhere: bool = False

    def __post_init__(self) -> None:
        if self.n_steps is not None:
            check_integer("n_steps", self.n_steps)
        check_integer("batch_size", self.batch_size)
        check_number("learning_rate", self.learning_rate, strict=True)
        check_integer("n_hidden", self.n_hidden, high=8192)
        check_number("noise", self.noise)
        check_integer("n_folds", self.n_folds, 2, 20)
        check_integer("max_cells", self.max_cells, 100)
        check_number("calibration_share", self.calibration_share, 0, 0.5)
        for name in ("discriminants", "gene_profiles", "pockets", "stop_anywhere"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"`{name}` must be True or False, not {getattr(self, name)!r}.")


PRESETS = {
    "default": AnnotatorConfig(),
    "paper": AnnotatorConfig(noise=0, discriminants=False, gene_profiles=False, pockets=False, stop_anywhere=True),
}


@dataclass(frozen=True)
class Annotator:
    """A fitted annotator.

    Its input is cells × features: one or more views side by side, then any columns that serve only the novelty.
    """

    committee: Committee
    stops: np.ndarray  # the terms that can hold mass, one for each of the committee's outcomes
    n_terms: int
    widths: np.ndarray  # of the views
    centre: np.ndarray
    scale: np.ndarray
    novelty_model: Novelty

    def posterior(self, points: np.ndarray) -> np.ndarray:
        """Cells × terms: the probability that each cell stops at each term."""
        posterior = np.zeros((len(points), self.n_terms), dtype=np.float32)
        for start in range(0, len(points), 8 * _ROWS_PER_BLOCK):
            rows = slice(start, start + 8 * _ROWS_PER_BLOCK)
            posterior[rows, self.stops] = apply_in_blocks(self.committee, self._standard(points[rows]))
        return posterior

    def novelty(self, points: np.ndarray) -> np.ndarray:
        """Each cell's novelty from 0 to 1. Above one half, it is outside the range of the labelled cells."""
        return self.novelty_model.score(_views(self._standard(points), self.widths), points[:, len(self.centre) :])

    def _standard(self, points: np.ndarray) -> np.ndarray:
        return (points[:, : len(self.centre)] - self.centre) / self.scale

    def to_state(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return vars(self) | {
            "committee": export_weights(self.committee, WEIGHTS),
            "novelty_model": self.novelty_model.to_state(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device | str = "cpu") -> Annotator:
        """The inverse of `to_state`."""
        n_members, n_in, n_hidden = state["committee"]["hidden_weight"].shape
        committee = Committee(n_members, n_in, n_hidden, len(state["stops"]), seeded_generator(0, device))
        load_weights(committee, state["committee"], WEIGHTS)
        return cls(**{**state, "committee": committee, "novelty_model": Novelty.from_state(state["novelty_model"])})


def fit_annotator(
    points: np.ndarray,
    widths: Sequence[int],
    labels: Labels,
    ancestors: np.ndarray,
    config: AnnotatorConfig,
    *,
    seed: int,
    device: torch.device,
) -> tuple[Annotator, Calibration, Curves]:
    """Fit on the labelled cells, or a sample of them with every label."""
    rng = np.random.default_rng(seed)
    labelled, reserved = _reserve(labels, config.calibration_share, rng)
    sample, weight = sample_every_group(labels.take(labelled).groups(), config.max_cells, rng)
    given = labels.take(labelled[sample])
    x, peaks = np.hsplit(points[labelled[sample]], [sum(widths)])
    centre = x.mean(0)
    scale = np.repeat([np.sqrt(view.var(0).mean()) or 1 for view in _views(x, widths)], widths).astype(np.float32)
    x = (x - centre) / scale

    used = given
    if config.pockets:
        used = Labels(given.term, given.is_exact | find_pockets(x, given, ancestors, rng))
    stops = np.arange(len(ancestors)) if config.stop_anywhere else np.unique(used.term[used.is_exact])
    allowed = used.allowed(ancestors, stops)
    folds = assign_folds(used.groups(), config.n_folds, rng)
    committee, curves = _train_networks(
        x, allowed, used.groups(), weight, folds, config, seeded_generator(seed, device)
    )
    held_out = _pool(committee, x, widths if config.discriminants else [], allowed, weight, folds)

    types = stops[np.where(allowed, held_out, -1).argmax(1)]
    novelty = Novelty.fit(_views(x, widths), peaks, types, ancestors, seed)
    model = Annotator(committee, stops, len(ancestors), np.array(widths), centre, scale, novelty)
    if len(reserved):
        rows = reserved[:_CELLS_FOR_CALIBRATION]
        return model, Calibration(model.posterior(points[rows]), *labels.take(rows), np.ones(len(rows))), curves
    rows, thinning = sample_every_group(given.groups(), _CELLS_FOR_CALIBRATION, rng)
    posterior = np.zeros((len(rows), len(ancestors)), dtype=np.float32)
    posterior[:, stops] = held_out[rows]
    return model, Calibration(posterior, *given.take(rows), weight[rows] * thinning), curves


def _views(points: np.ndarray, widths: Sequence[int] | np.ndarray) -> list[np.ndarray]:
    return np.split(points, np.cumsum(widths)[:-1], axis=1)


def _reserve(labels: Labels, share: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows to train on, and those kept for calibration alone. One cell of each label always trains."""
    rows = np.flatnonzero(labels.term >= 0)
    if not share:
        return rows, rows[:0]
    rows = rng.permutation(rows)
    spare = np.delete(rows, np.unique(labels.take(rows).groups(), return_index=True)[1])
    reserved = spare[: round(share * len(rows))]
    return np.setdiff1d(rows, reserved), reserved


def _train_networks(
    x: np.ndarray,
    allowed: np.ndarray,
    groups: np.ndarray,
    weight: np.ndarray,
    folds: np.ndarray,
    config: AnnotatorConfig,
    generator: torch.Generator,
) -> tuple[Committee, Curves]:
    """Train each member on the cells outside its fold."""
    device = generator.device
    cells = torch.from_numpy(x).to(device)
    outcomes = torch.from_numpy(allowed).to(device)
    # Labels are drawn by the square root of their size, so that rare ones are seen; the bias is undone below.
    chance = weight / np.sqrt(np.bincount(groups, weight))[groups]
    per_member = torch.from_numpy(chance * (folds != np.arange(config.n_folds)[:, None])).to(device).cumsum(1)
    per_member = (per_member / per_member[:, -1:]).float()
    some = cells[torch.randperm(len(x), generator=generator, device=device)[:_CELLS_FOR_NOISE]]
    noise = config.noise * nearest_neighbors(some, _NEIGHBORS_FOR_NOISE)[0].mean() / x.shape[1] ** 0.5
    committee = Committee(config.n_folds, x.shape[1], config.n_hidden, allowed.shape[1], generator)

    def step(_: int) -> dict[str, torch.Tensor]:
        draws = torch.rand(config.n_folds, config.batch_size, generator=generator, device=device)
        rows = torch.searchsorted(per_member, draws, right=True)
        jitter = torch.randn(config.batch_size, x.shape[1], generator=generator, device=device)
        logits = committee.network_logits(cells[rows] + noise * jitter)
        return {"partial_label": partial_label_loss(logits, outcomes[rows]).mean()}

    n_steps = config.n_steps or int(np.clip(len(x) // _CELLS_PER_STEP, *_STEPS))
    trained = [parameter for parameter in committee.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, config.learning_rate, fused=True)
    curves = train(step, optimizer, n_steps=n_steps, label="annotate")
    true_sizes, seen_sizes = (w @ share_out(allowed, w) / w.sum() + 1e-12 for w in (weight, chance))
    committee.requires_grad_(False)
    committee.out_bias.add_(torch.from_numpy(np.log(true_sizes / seen_sizes)).to(committee.out_bias))
    return committee, curves


def _pool(
    committee: Committee,
    x: np.ndarray,
    widths: Sequence[int],
    allowed: np.ndarray,
    weight: np.ndarray,
    folds: np.ndarray,
) -> np.ndarray:
    """Add a discriminant for each view to each member, weight all by held-out likelihood, and return that posterior."""
    n_members, n_in, n_out = committee.linear_weight.shape
    if n_out == 1:
        return np.ones((len(x), 1), dtype=np.float32)
    weights = np.zeros((len(widths), n_members, n_in, n_out), dtype=np.float32)
    biases = np.zeros((len(widths), n_members, 1, n_out), dtype=np.float32)
    for view, stop in enumerate(np.cumsum(widths)):
        columns = slice(stop - widths[view], stop)
        axes = leading_axes(x[:, columns])
        reduced = x[:, columns] @ axes
        for member in range(n_members):
            seen = folds != member
            own, biases[view, member] = fit_discriminant(reduced[seen], allowed[seen], weight[seen])
            weights[view, member, columns] = axes @ own

    logits = np.empty((1 + len(widths), len(x), n_out), dtype=np.float32)
    for member in range(n_members):
        rows = np.flatnonzero(folds == member)
        logits[0, rows] = committee.logits(torch.from_numpy(x[rows]).to(committee.out_bias))[member].cpu().numpy()
        logits[1:, rows] = x[rows] @ weights[:, member] + biases[:, member]
    some = np.arange(0, len(x), len(x) // _CELLS_FOR_CALIBRATION + 1)
    factors = fit_pooling(logits[:, some], allowed[some], weight[some]).astype(np.float32)
    committee.out_weight.mul_(float(factors[0]))
    committee.out_bias.mul_(float(factors[0]))
    committee.out_bias.add_(torch.from_numpy(np.tensordot(factors[1:], biases, 1)).to(committee.out_bias))
    committee.linear_weight.add_(torch.from_numpy(np.tensordot(factors[1:], weights, 1)).to(committee.out_bias))
    return softmax(np.tensordot(factors, logits, 1), axis=1)
