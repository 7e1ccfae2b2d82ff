"""The stop-at-node annotator: a posterior over an ontology's terms, learnt from coarse and exact labels."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.preprocessing import normalize

from sctree._input.blocks import spread_rows
from sctree._input.space import MIN_CELLS
from sctree._train.conformal import error_bounds
from sctree._train.runtime import SERIAL, Runtime
from sctree.models.annotation.config import AnnotatorConfig
from sctree.models.annotation.decisions import row_slices
from sctree.models.annotation.discriminant import adaptation
from sctree.models.annotation.ensemble import TrainingSet, add_discriminants, probabilities, train_networks
from sctree.models.annotation.labels import Labels, find_unnamed_subtypes, shuffled_ranks
from sctree.models.annotation.novelty import Novelty
from sctree.models.annotation.stored import MODEL, OPTIONS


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
        if config.unnamed_subtypes:
            is_unnamed = find_unnamed_subtypes(x, labels, ancestors, config.subtype_alpha, random)
            labels = Labels(labels.term, labels.is_exact | is_unnamed)
        # The terms that can hold probability: one for each outcome of the classifier.
        self.stops = np.arange(self.n_terms) if config.stop_anywhere else np.unique(labels.term[labels.is_exact])
        cells = TrainingSet(x, labels.allowed(ancestors, self.stops), weight, labels.folds(config.n_folds, random))
        network, self.losses = train_networks(cells, config, rng, runtime)
        self.weights, held_out = add_discriminants(network, cells, self.views if config.discriminants else [])
        self.prior = (weight @ held_out + 3) / weight.sum()  # about each outcome's share of the labelled cells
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
        chances = probabilities(self.weights, x)
        # If the query lacked most of the reference's types, those would take cells from the others.
        is_adapted = len(x) and np.minimum(chances.mean(0), self.prior).sum() > 1 / 2
        weights, biases = adaptation(x, chances, self.prior) if is_adapted else (np.zeros((x.shape[1], 1)), 0)

        def fill(rows: slice) -> None:
            x = self._standardised(points[rows])
            added = (normalize(x) @ weights + biases) * (experiment[rows, None] >= 0)
            posterior[rows, self.stops] = probabilities(self.weights, x, added)
            distance[rows] = self.novelty.distance([x[:, view] for view in self.views], points[rows, x.shape[1] :])

        width = self.weights["hidden_bias"].size + self.weights["out_bias"].size
        list(runtime.map(fill, row_slices(len(points), width)))
        return posterior, self.novelty.score(distance, experiment)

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
