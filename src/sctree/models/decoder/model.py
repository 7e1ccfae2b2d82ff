"""The decoder as an estimator over arrays: from a position in the tree to a cell's genes."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import nn

from sctree._input.blocks import Block, stacked
from sctree._stats import add_by_group, slices
from sctree._train.checkpoint import Checkpoint
from sctree._train.device import seeded_generator
from sctree._train.loop import Batches, Curves, Losses, train
from sctree._train.mlp import export_weights, load_weights, training_forward
from sctree._train.runtime import Runtime
from sctree.models.decoder.cells import Accept, Cells, Positions
from sctree.models.decoder.config import DecoderConfig
from sctree.models.decoder.diffusion import Denoiser, Diffusion, Field
from sctree.models.decoder.readout import Loop, Readout, fit_shifts
from sctree.models.decoder.stored import OPTIONS, SHIFTS, VALUE_RANGE, WEIGHTS
from sctree.models.decoder.tables import ValueRange, code_paths, mean_tables, molecule_sizes, principal_axes
from sctree.models.tree.topology import Tree

_DRAWS_FOR_ESTIMATE = 64  # of a mean cell, or of the likelihood bound
_DRAWS_FOR_CALIBRATION = 8000
_CALIBRATION_ROUNDS = 3
_MAX_ATTEMPTS = 20


class Decoder(nn.Module):
    """A DDPM of a cell's coordinates, given its code path, and a readout from coordinates to genes.

    The coordinates are a cell's scores on `axes` (or its genes, without compression) and, if counts are known, the
    log of what one molecule is normalised to. The DDPM models ``(coords - node mean - batch mean) / spread``.
    """

    axes: torch.Tensor  # genes × components
    node_means: torch.Tensor
    batch_means: torch.Tensor
    spread: torch.Tensor
    coords_mean: torch.Tensor
    coords_scale: torch.Tensor
    paths: torch.Tensor  # nodes × features of the code path
    values: ValueRange

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config = config
        self.losses: dict[str, Curves] = {}

    def fit(
        self, cells: Cells, tree: Tree, codes: np.ndarray, *, rng: int, runtime: Runtime, checkpoint: Checkpoint
    ) -> Self:
        """Fit to the cells of a fixed tree, whose nodes have these `codes`."""
        checkpoint.begin(cells.values, cells.leaf, cells.batch, codes, OPTIONS.dump(self.config), rng)
        generator = seeded_generator(rng, runtime.device)
        coords = self.initialize(cells, tree, codes, generator)
        return self.train_stages(cells, coords, tree, generator, partial(train, runtime=runtime, checkpoint=checkpoint))

    def initialize(self, cells: Cells, tree: Tree, codes: np.ndarray, generator: torch.Generator) -> np.ndarray:
        """Compute the tables and make untrained networks. Returns the cells' coordinates."""
        values = cells.values
        unit, is_confirmed = None, False
        if not math.isnan(cells.log_base):
            unit, is_confirmed = molecule_sizes(values, cells.log_base, cells.counts)
        self.values = ValueRange.fit(values, unit, scaled=cells.is_scaled, log_base=cells.log_base)
        unit = unit if is_confirmed or self.values.whole else None
        axes = principal_axes(values, self.config) if self.config.compress else np.zeros((0, 0))
        coords = _to_coords(self.values.above_floor(values), unit, axes)
        scale = coords.std(0).clip(min=1e-6)
        # Halfway to equal variances: weak components count, but less than strong ones.
        scores = slice(None if unit is None else -1)
        scale[scores] = np.sqrt(scale[scores] * scale[scores].max()) / 2
        self._set_tables({"axes": axes, "coords_mean": coords.mean(0), "coords_scale": scale}, generator.device)
        self.set_tree(cells, coords, tree, codes)
        self._make_networks(generator)
        return coords

    def set_tree(self, cells: Cells, coords: np.ndarray, tree: Tree, codes: np.ndarray) -> None:
        """Compute the tables that depend on the tree."""
        tables = mean_tables(coords, cells.batch, tree, cells.leaf) | {"paths": code_paths(tree, codes, cells.leaf)}
        self._set_tables(tables, self.axes.device)
        self.shifts = sparse.csr_array((len(tree), 2 * len(self.values.floor)), dtype=np.float32)

    def _set_tables(self, tables: Mapping[str, np.ndarray], device: torch.device | str) -> None:
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table, dtype=torch.float32, device=device))

    def _make_networks(self, generator: torch.Generator) -> None:
        config = self.config
        n_context = self.paths.shape[1] + len(self.batch_means)
        self.n_scores = self.axes.shape[1] if config.compress else len(self.values.floor)
        self.knows_counts = len(self.spread) > self.n_scores
        self.denoiser = Denoiser(len(self.spread), n_context, config.n_hidden, config.n_blocks, generator)
        self.readout = Readout(len(self.spread), len(self.values.floor), config, generator) if config.compress else None

    def train_stages(self, cells: Cells, coords: np.ndarray, tree: Tree, generator: torch.Generator, run: Loop) -> Self:
        """Train the DDPM and then the readout, and calibrate both."""
        config = self.config
        leaf = cells.leaf
        points, node, batch = (torch.as_tensor(array, device=generator.device) for array in (coords, leaf, cells.batch))
        diffusion = Diffusion(config.schedule, generator)
        batches = Batches(len(leaf), config.batch_size, generator)

        def step(_: int) -> Losses:
            rows = next(batches)
            return {"diffusion": self.loss(diffusion, points[rows], node[rows], batch[rows], self.paths[node[rows]])}

        optimizer = torch.optim.AdamW(self.denoiser.parameters(), lr=config.learning_rate, fused=True)
        n_steps = config.diffusion_steps(len(leaf))
        curves = run(step, optimizer, n_steps=n_steps, label="Diffusion", anneal=config.anneal, batches=batches)
        self.losses["diffusion"] = curves
        if self.readout is not None:
            expression = torch.as_tensor(self.values.above_floor(cells.values), device=generator.device)
            features, one = self._features(points)
            run = partial(run, n_steps=config.readout_steps(len(leaf)))
            self.losses["readout"] = self.readout.fit(features, expression, one, generator, run)
            self.shifts = fit_shifts(self.readout, features, expression, one, tree, leaf)
            self._calibrate(self.readout, expression, Positions.at(leaf, cells.batch), diffusion)
        return self

    def loss(
        self, diffusion: Diffusion, coords: torch.Tensor, node: torch.Tensor, batch: torch.Tensor, path: torch.Tensor
    ) -> torch.Tensor:
        """The DDPM's loss on one minibatch."""
        residuals = (coords - self.node_means[node] - self.batch_means[batch]) / self.spread
        return diffusion.loss(partial(training_forward, self._field(path, batch)), residuals, self.config.target)

    @torch.no_grad()
    def _calibrate(self, readout: Readout, expression: torch.Tensor, cells: Positions, diffusion: Diffusion) -> None:
        """Remove the bias that training, and rounding to whole molecules, leave in the means of generated cells."""
        n_draws = min(10 * len(expression), _DRAWS_FOR_CALIBRATION)
        rows = np.lexsort((cells.batch, cells.first))[np.arange(n_draws) * len(expression) // n_draws]
        blocks = [cells.take(rows[part]) for part in self._blocks(n_draws)]
        coords = [self._draw_coords(block, diffusion) for block in blocks]
        offset = self.coords_mean - torch.cat(coords).mean(0)
        self.node_means += offset
        real_share = torch.linalg.vector_norm(expression, 0, dim=0) / len(expression)  # counts without a copy
        for _ in range(_CALIBRATION_ROUNDS):
            # Probabilities of detection are summed, since draws of it would add their noise to the correction.
            share, mean = expression.new_zeros(2, expression.shape[1])
            for block, positions in zip(coords, blocks, strict=True):
                features, one = self._features(block + offset)
                logit, level, spread = readout(features, self._shifts_at(positions))
                drawn = one + (level + spread * diffusion.noise(*level.shape)) * readout.scale
                share += logit.sigmoid().sum(0) / n_draws
                mean += (logit.sigmoid() * self.values.nearest(drawn, self._unit(block + offset))).sum(0) / n_draws
            readout.logit.bias.add_((real_share.logit(eps=1e-6) - share.logit(eps=1e-6)).clamp(-1, 1))
            level_gap = expression.mean(0) / real_share - mean / share
            readout.level.bias.add_((level_gap / readout.scale).nan_to_num().clamp(-1, 1))

    @torch.no_grad()
    def sample(
        self, positions: Positions, *, rng: int, counts: bool, ancestral: bool, accept: Accept | None
    ) -> tuple[Block, np.ndarray]:
        """A cell for each position, and what one molecule is normalised to in it. Rejected cells are drawn again."""
        diffusion = self._diffusion(rng)
        blocks = []
        units = np.empty(len(positions.first))
        for part in self._blocks(len(units)):
            block = positions.take(part)
            cells = np.empty((len(block.first), len(self.values.floor)), dtype=np.float32)
            rows = np.arange(len(cells))
            for _ in range(_MAX_ATTEMPTS):
                coords = self._draw_coords(block.take(rows), diffusion, ancestral=ancestral)
                expression = self._draw_genes(coords, block.take(rows), diffusion)
                unit = self._unit(coords)
                values = self.values.counts(expression, unit) if counts else self.values.normalized(expression)
                cells[rows] = values.cpu().numpy() + self.values.floor
                units[part][rows] = unit[:, 0].cpu().numpy()
                if accept is None or not len(rows := rows[~accept(cells[rows], block.batch[rows])]):
                    break
            blocks.append(cells if self.values.floor.any() else sparse.csr_array(cells))
        return stacked(blocks), units

    @torch.no_grad()
    def expected(self, node: np.ndarray, batch: np.ndarray, *, rng: int) -> np.ndarray:
        """The mean cell of each pair of node and batch."""
        pair = np.arange(len(node)).repeat(_DRAWS_FOR_ESTIMATE)
        diffusion = self._diffusion(rng)
        sums = np.zeros((len(node), len(self.values.floor)))
        for part in self._blocks(len(pair)):
            positions = Positions.at(node[pair[part]], batch[pair[part]])
            coords = self._draw_coords(positions, diffusion)
            expression = coords[:, : self.n_scores]
            if self.readout is not None:
                expression = self.readout.mean(*self._features(coords), self._shifts_at(positions))
            add_by_group(sums, pair[part], expression.cpu().numpy())
        return sums / _DRAWS_FOR_ESTIMATE + self.values.floor

    @torch.no_grad()
    def bound(self, values: np.ndarray, counts: np.ndarray | None, positions: Positions, *, rng: int) -> np.ndarray:
        """The DDPM's bound on -log p(coords | position) for each cell, in nats a dimension."""
        unit = molecule_sizes(values, self.values.log_base, counts)[0] if self.knows_counts else None
        mean, field = self._mean_and_field(positions)
        coords = mean.new_tensor(_to_coords(self.values.above_floor(values), unit, self.axes.cpu().numpy()))
        nats = self._diffusion(rng).bound(field, (coords - mean) / self.spread, _DRAWS_FOR_ESTIMATE)
        return (nats / len(self.spread) + self.spread.log().mean()).cpu().numpy()

    def mean_scores(self) -> np.ndarray:
        """Each node's mean scores, between which distances are those of gene expression."""
        return self.node_means[:, : self.n_scores].cpu().numpy()

    def _diffusion(self, seed: int) -> Diffusion:
        return Diffusion(self.config.schedule, seeded_generator(seed, self.spread.device))

    def _blocks(self, n_cells: int) -> list[slice]:
        return slices(n_cells, max(len(self.values.floor), self.config.n_hidden))

    def _field(self, path: torch.Tensor, batch: torch.Tensor) -> Field:
        """The denoiser, conditioned on each cell's code path and batch."""
        one_hot = batch[:, None] == torch.arange(len(self.batch_means), device=batch.device)
        return partial(self.denoiser, condition=torch.cat([path, one_hot.float()], dim=1))

    def _mean_and_field(self, positions: Positions) -> tuple[torch.Tensor, Field]:
        first, second, share, batch = (torch.tensor(column, device=self.spread.device) for column in positions)
        mean = torch.lerp(self.node_means[first], self.node_means[second], share[:, None].float())
        path = torch.lerp(self.paths[first], self.paths[second], share[:, None].float())
        return mean + self.batch_means[batch], self._field(path, batch)

    def _shifts_at(self, positions: Positions) -> torch.Tensor:
        share = positions.share[:, None]
        shifts = self.shifts[positions.first] * (1 - share) + self.shifts[positions.second] * share
        return self.spread.new_tensor(shifts.toarray())

    def _unit(self, coords: torch.Tensor) -> torch.Tensor:
        """A column with what one molecule is normalised to in each cell; 1 if counts are not known."""
        return coords[:, self.n_scores :].sum(1, keepdim=True).exp()

    def _features(self, coords: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The readout's input, and the expression of one molecule."""
        return (coords - self.coords_mean) / self.coords_scale, self.values.one_molecule(self._unit(coords))

    def _draw_coords(self, positions: Positions, diffusion: Diffusion, *, ancestral: bool = False) -> torch.Tensor:
        mean, field = self._mean_and_field(positions)
        sampler = diffusion.sample_ancestral if ancestral else diffusion.sample_flow
        return mean + self.spread * sampler(field, diffusion.noise(*mean.shape))

    def _draw_genes(self, coords: torch.Tensor, positions: Positions, diffusion: Diffusion) -> torch.Tensor:
        scores = coords[:, : self.n_scores]
        features, one = self._features(coords)
        quantize = partial(self.values.quantize, unit=self._unit(coords))
        if self.readout is None:
            return quantize(scores, scores - one.maximum(one.new_tensor(self.values.lowest)) / 2)
        heads = self.readout(features, self._shifts_at(positions))
        return self.readout.sample(heads, one, self.axes, scores, quantize, diffusion.generator)

    def to_dict(self) -> dict[str, Any]:
        """The fitted decoder as plain arrays."""
        return {
            "config": OPTIONS.dump(self.config),
            "values": VALUE_RANGE.dump(self.values),
            "weights": export_weights(self, WEIGHTS),
            "shifts": SHIFTS.dump(self.shifts),
        }

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any], device: str = "cpu") -> Self:
        """The inverse of `to_dict`."""
        model = cls(DecoderConfig(**OPTIONS.load(entry["config"])))
        model.values = ValueRange(**VALUE_RANGE.load(entry["values"]))
        model._set_tables({WEIGHTS[key]: table for key, table in entry["weights"].items() if "." not in key}, device)
        model._make_networks(seeded_generator(0, device))
        load_weights(model, entry["weights"], WEIGHTS)
        shifts = tuple(entry["shifts"][name] for name in SHIFTS.keys)
        model.shifts = sparse.csr_array(shifts, shape=(len(model.paths), 2 * len(model.values.floor)))
        return model


def _to_coords(expression: np.ndarray, unit: np.ndarray | None, axes: np.ndarray) -> np.ndarray:
    """Cells' coordinates. Empty `axes` leave the genes as they are."""
    scores = expression @ axes if axes.size else expression
    return scores if unit is None else np.column_stack([scores, np.log(unit, dtype=np.float32)])
