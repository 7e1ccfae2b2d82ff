"""A fitted decoder: from a place in the tree to a cell's genes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from sctree._train.device import seeded_generator
from sctree._train.mlp import export_weights, load_weights
from sctree.models.decoder.config import DecoderConfig
from sctree.models.decoder.diffusion import Denoiser, Diffusion
from sctree.models.decoder.places import Places
from sctree.models.decoder.readout import Readout
from sctree.models.decoder.stored import OPTIONS, WEIGHTS
from sctree.models.decoder.values import ValueRange

_VALUES_PER_BLOCK = 2**20
_FLOW_STEPS = 20
_DRAWS_FOR_BOUND = 64
_MOST_DRAWS = 20

# From cells' values and batches to whether each is kept.
Accept = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Decoder(nn.Module):
    """A DDPM of a cell's state, given its code path, and a readout from states to genes.

    A state is a cell's scores on `axes` (or its genes, without compression) and, if counts are known, the log of
    what one molecule is normalised to. The DDPM models its difference from the node's mean, in units of `spread`.
    """

    axes: torch.Tensor  # genes × components
    node_means: torch.Tensor
    batch_means: torch.Tensor
    spread: torch.Tensor
    state_mean: torch.Tensor
    state_scale: torch.Tensor
    paths: torch.Tensor  # nodes × features of the code path

    def __init__(
        self,
        config: DecoderConfig,
        values: ValueRange,
        tables: Mapping[str, torch.Tensor],
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.config = config
        self.values = values
        for name, table in tables.items():
            self.register_buffer(name, table)
        n_state = len(self.spread)
        n_genes = len(values.floor)
        self.n_scores = self.axes.shape[1] if config.compress else n_genes
        n_context = self.paths.shape[1] + len(self.batch_means)
        self.denoiser = Denoiser(n_state, n_context, config.n_hidden, config.n_blocks, generator)
        self.readout = Readout(n_state, n_genes, generator) if config.compress else None

    @property
    def knows_counts(self) -> bool:
        """Whether states hold the size of one molecule, so that values can be turned into counts."""
        return len(self.spread) > self.n_scores

    def landmarks(self) -> np.ndarray:
        """Each node's mean scores, between which distances are those of gene expression."""
        return self.node_means[:, : self.n_scores].cpu().numpy()

    def condition(self, path: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """What the denoiser is told about each cell."""
        batches = torch.arange(len(self.batch_means), device=batch.device)
        return torch.cat([path, (batch[:, None] == batches).float()], dim=1)

    def residuals(self, states: torch.Tensor, node: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """What the DDPM models of each cell."""
        return (states - self.node_means[node] - self.batch_means[batch]) / self.spread

    def unit(self, states: torch.Tensor) -> torch.Tensor:
        """A column with what one molecule is normalised to in each cell; 1 if counts are not known."""
        return states[:, self.n_scores :].sum(1, keepdim=True).exp()

    def features(self, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The readout's input, and the height of one molecule."""
        return (states - self.state_mean) / self.state_scale, self.values.height_of_one(self.unit(states))

    @torch.no_grad()
    def sample(
        self, places: Places, *, seed: int, ancestral: bool, counts: bool, accept: Accept | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A cell for each place, in dense row blocks, with what one molecule is normalised to in each.

        Cells that `accept` turns down are drawn again, up to a limit.
        """
        diffusion = Diffusion(self.config.schedule, seeded_generator(seed, self.spread.device))
        for rows in self._blocks(len(places.first)):
            cells = np.empty((len(rows), len(self.values.floor)), dtype=np.float32)
            units = np.empty(len(rows))
            waiting = np.arange(len(rows))
            for _ in range(_MOST_DRAWS):
                states = self.draw_states(places, rows[waiting], diffusion, ancestral=ancestral)
                heights = self._draw_heights(states, diffusion.generator)
                unit = self.unit(states)
                values = self.values.counts(heights, unit) if counts else self.values.normalized(heights)
                cells[waiting] = values.cpu().numpy() + self.values.floor
                units[waiting] = unit[:, 0].cpu().numpy()
                if accept is not None:
                    waiting = waiting[~accept(cells[waiting], places.batch[rows[waiting]])]
                if accept is None or not len(waiting):
                    break
            yield cells, units

    @torch.no_grad()
    def expected(self, node: np.ndarray, batch: np.ndarray, *, n_draws: int, seed: int) -> np.ndarray:
        """The mean cell of each pair of node and batch, over `n_draws` states."""
        places = Places.at(node.repeat(n_draws), batch.repeat(n_draws))
        diffusion = Diffusion(self.config.schedule, seeded_generator(seed, self.spread.device))
        sums = np.zeros((len(node), len(self.values.floor)))
        for rows in self._blocks(len(places.first)):
            states = self.draw_states(places, rows, diffusion, ancestral=False)
            heights = states[:, : self.n_scores] if self.readout is None else self.readout.mean(*self.features(states))
            pairs, starts = np.unique(rows // n_draws, return_index=True)
            sums[pairs] += np.add.reduceat(heights.cpu().numpy(), starts)
        return sums / n_draws + self.values.floor

    @torch.no_grad()
    def bound(
        self, values: np.ndarray, unit: np.ndarray | None, node: np.ndarray, batch: np.ndarray, *, seed: int
    ) -> np.ndarray:
        """The DDPM's bound on each state's negative log density, given its node and batch, in nats a dimension."""
        device = self.spread.device
        states = to_states(torch.tensor(values - self.values.floor, device=device), unit, self.axes)
        mean, condition = self._describe(Places.at(node, batch), np.arange(len(node)))
        diffusion = Diffusion(self.config.schedule, seeded_generator(seed, device))
        field = partial(self.denoiser, condition=condition)
        nats = diffusion.bound(field, (states - mean) / self.spread, _DRAWS_FOR_BOUND)
        return (nats / len(self.spread) + self.spread.log().mean()).cpu().numpy()

    def _blocks(self, n_cells: int) -> list[np.ndarray]:
        step = max(1, _VALUES_PER_BLOCK // max(len(self.values.floor), self.config.n_hidden))
        return np.split(np.arange(n_cells), range(step, n_cells, step))

    def draw_states(self, places: Places, rows: np.ndarray, diffusion: Diffusion, *, ancestral: bool) -> torch.Tensor:
        """A state for each of the `rows` of `places`."""
        mean, condition = self._describe(places, rows)
        field = partial(self.denoiser, condition=condition)
        noise = diffusion.noise(*mean.shape)
        if ancestral:
            return mean + self.spread * diffusion.sample_ancestral(field, noise)
        return mean + self.spread * diffusion.sample_flow(field, noise, _FLOW_STEPS)

    def _draw_heights(self, states: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        unit = self.unit(states)
        scores = states[:, : self.n_scores]
        snap = partial(self.values.snap, unit=unit)
        if self.readout is not None:
            return self.readout.sample(
                *self.features(states), axes=self.axes, scores=scores, snap=snap, generator=generator
            )
        least = torch.tensor(self.values.lowest, device=scores.device).maximum(self.values.height_of_one(unit))
        return snap(scores, (scores > least / 2).scatter(1, scores.argmax(1, keepdim=True), True))

    def _describe(self, places: Places, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean state at some places, and the denoiser's condition there."""
        device = self.spread.device
        first, second, batch = (
            torch.tensor(part[rows], dtype=torch.long, device=device)
            for part in (places.first, places.second, places.batch)
        )
        share = torch.tensor(places.share[rows, None], dtype=torch.float32, device=device)
        mean, path = (torch.lerp(table[first], table[second], share) for table in (self.node_means, self.paths))
        return mean + self.batch_means[batch], self.condition(path, batch)

    def to_state(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return {
            "config": OPTIONS.dump(self.config),
            "values": asdict(self.values),
            "weights": export_weights(self, WEIGHTS),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device | str = "cpu") -> Decoder:
        """The inverse of `to_state`."""
        config = DecoderConfig(**OPTIONS.load(state["config"]))
        tables = {name: torch.tensor(np.asarray(array)) for name, array in state["weights"].items() if "." not in name}
        model = cls(config, ValueRange.from_state(state["values"]), tables, seeded_generator(0))
        load_weights(model, state["weights"], WEIGHTS)
        return model.to(device)


def to_states(heights: torch.Tensor, unit: np.ndarray | None, axes: torch.Tensor) -> torch.Tensor:
    """Cells' states. Empty `axes` leave the genes as they are."""
    scores = heights @ axes if axes.numel() else heights
    if unit is None:
        return scores
    return torch.cat([scores, torch.tensor(np.log(unit)[:, None], dtype=torch.float32, device=scores.device)], dim=1)
