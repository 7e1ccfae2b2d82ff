"""The stages of fitting a decoder."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from sctree._train.distributed import shared_forward
from sctree._train.loop import Curves, Losses, train
from sctree._train.minibatches import Batches
from sctree.models.decoder.config import DecoderConfig
from sctree.models.decoder.diffusion import Diffusion
from sctree.models.decoder.model import Decoder, to_states
from sctree.models.decoder.places import Places
from sctree.models.decoder.readout import Readout
from sctree.models.decoder.values import ValueRange
from sctree.models.tree.topology import Tree

_PRIOR_CELLS = 2  # a node's mean leans on its parent's with this weight, so that a leaf of one cell is no copy of it
_READOUT_BATCH = 128
_READOUT_RATE = 1e-2
_MOST_DRAWS_FOR_CALIBRATION = 8000
_VALUES_FOR_CALIBRATION = 12 * 10**6
_FEWEST_COMPONENTS = 15
_MOST_COMPONENTS = 50


@dataclass(frozen=True)
class TrainingSet:
    """The cells that a decoder learns from."""

    values: np.ndarray  # cells × genes
    unit: np.ndarray | None  # what one molecule is normalised to in each cell, if known
    batch: np.ndarray
    axes: np.ndarray  # genes × components; empty without compression
    value_range: ValueRange


@dataclass(frozen=True)
class Cells:
    """The training cells, on the device."""

    heights: torch.Tensor
    states: torch.Tensor
    batch: torch.Tensor
    n_batches: int


def choose_axes(values: np.ndarray, config: DecoderConfig) -> np.ndarray:
    """The principal axes that the diffusion runs along, genes × components; none without compression.

    By default they end with the last along which unseen cells have half the variance of those that it was fitted on.
    Later ones hold mostly the training cells' own noise, which the DDPM would pass on to every generated cell.
    """
    from sklearn.utils.extmath import randomized_svd

    if not config.compress:
        return np.zeros((0, 0))
    centred = values - values.mean(0)

    def axes_of(cells: np.ndarray, n_axes: int) -> np.ndarray:
        return randomized_svd(cells, min(n_axes, len(cells) - 1, cells.shape[1]), n_iter=5, random_state=0)[2].T

    if config.n_components is not None:
        return axes_of(centred, config.n_components)
    unseen = np.arange(len(values)) % 5 == 0
    scores = centred @ axes_of(centred[~unseen], _MOST_COMPONENTS)
    holding = np.flatnonzero(scores[unseen].var(0) > scores[~unseen].var(0) / 2)
    return axes_of(centred, max(_FEWEST_COMPONENTS, holding.max(initial=0) + 1))


def fit_decoder(
    data: TrainingSet,
    tree: Tree,
    codes: np.ndarray,
    leaf: np.ndarray,
    config: DecoderConfig,
    generator: torch.Generator,
) -> tuple[Decoder, dict[str, Curves]]:
    """Fit a decoder to a fixed tree, in which the training cells are at `leaf`."""
    model, cells = new_decoder(data, tree, codes, leaf, config, generator)
    return model, train_decoder(model, cells, leaf, generator)


def new_decoder(
    data: TrainingSet,
    tree: Tree,
    codes: np.ndarray,
    leaf: np.ndarray,
    config: DecoderConfig,
    generator: torch.Generator,
) -> tuple[Decoder, Cells]:
    """An untrained decoder, and its training cells on the generator's device."""
    device = generator.device
    heights = torch.tensor(data.values - data.value_range.floor, device=device)
    tables = {"axes": torch.tensor(data.axes, dtype=torch.float32, device=device)}
    states = to_states(heights, data.unit, tables["axes"])
    cells = Cells(heights, states, torch.tensor(data.batch, device=device), int(data.batch.max()) + 1)
    deviation = states.std(0).clamp_min(1e-6)
    # Halfway to equal variances: weak components count, but less than strong ones.
    n_scores = states.shape[1] - (data.unit is not None)
    deviation[:n_scores] = (deviation[:n_scores] * deviation[:n_scores].max()).sqrt() / 2
    tables |= {"state_mean": states.mean(0), "state_scale": deviation} | node_tables(cells, tree, codes, leaf)
    return Decoder(config, data.value_range, tables, generator), cells


def node_tables(cells: Cells, tree: Tree, codes: np.ndarray, leaf: np.ndarray) -> dict[str, torch.Tensor]:
    """The parts of a decoder that follow from the tree: mean states, the spread about them, and the code paths."""
    states = cells.states.cpu().numpy().astype(np.float64)
    batch = cells.batch.cpu().numpy()
    offsets = np.zeros((cells.n_batches, states.shape[1]))
    for _ in range(10 if cells.n_batches > 1 else 0):
        residual = states - _node_means(tree, leaf, states - offsets[batch])[leaf]
        offsets = np.stack([residual[batch == code].mean(0) for code in range(cells.n_batches)])
    means = _node_means(tree, leaf, states - offsets[batch])
    spread = (states - means[leaf] - offsets[batch]).std(0)
    tables = {"node_means": means, "batch_means": offsets, "spread": np.maximum(spread, 1e-3 * spread.max() + 1e-9)}
    tensors = {
        name: torch.tensor(table, dtype=torch.float32, device=cells.states.device) for name, table in tables.items()
    }
    centre, scale = code_scaling(codes, leaf)
    scaled = torch.tensor((codes - centre) / scale, dtype=torch.float32, device=cells.states.device)
    return tensors | {"paths": path_features(scaled, torch.tensor(tree.under, device=scaled.device).float(), scaled)}


def code_scaling(codes: np.ndarray, leaf: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and the size of the cells' codes."""
    centre = codes[leaf].mean(0)
    return centre, float((codes[leaf] - centre).std()) or 1.0


def path_features(own: torch.Tensor, under: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
    """Each node's own code beside the mean of the codes on its path, so that paths of any depth have one size."""
    return torch.cat([own, under @ codes / under.sum(1, keepdim=True)], dim=1)


def _node_means(tree: Tree, leaf: np.ndarray, states: np.ndarray) -> np.ndarray:
    means = np.nan_to_num(tree.means(leaf, states))
    sizes = tree.sizes(leaf)
    for node in range(1, len(tree)):
        means[node] += (means[tree.parent[node]] - means[node]) * _PRIOR_CELLS / (sizes[node] + _PRIOR_CELLS)
    return means


def diffusion_steps(config: DecoderConfig, n_cells: int) -> int:
    """The DDPM's training steps. Few cells get few, or it would learn them by heart."""
    return config.n_steps or int(np.clip(0.6 * n_cells, 100, 4000))


def diffusion_loss(
    model: Decoder, diffusion: Diffusion, residuals: torch.Tensor, condition: torch.Tensor
) -> torch.Tensor:
    """The DDPM's loss on one minibatch."""
    return diffusion.loss(
        lambda noisy, angle: shared_forward(model.denoiser, noisy, angle, condition), residuals, model.config.target
    )


def train_decoder(model: Decoder, cells: Cells, leaf: np.ndarray, generator: torch.Generator) -> dict[str, Curves]:
    """Train the DDPM on a fixed tree, and then the readout."""
    config = model.config
    nodes = torch.tensor(leaf, device=generator.device)
    residuals = model.residuals(cells.states, nodes, cells.batch)
    conditions = model.condition(model.paths[nodes], cells.batch)
    diffusion = Diffusion(config.schedule, generator)
    batches = Batches(len(leaf), config.batch_size, generator)

    def step(_: int) -> Losses:
        rows = next(batches)
        return {"diffusion": diffusion_loss(model, diffusion, residuals[rows], conditions[rows])}

    optimizer = torch.optim.AdamW(model.denoiser.parameters(), lr=config.learning_rate, fused=True)
    n_steps = diffusion_steps(config, len(leaf))
    curves = train(step, optimizer, n_steps=n_steps, label="Diffusion", anneal=config.anneal, batches=batches)
    losses = {"diffusion": curves}
    if model.readout is not None:
        losses["readout"] = _train_readout(model, model.readout, cells, generator)
        _calibrate(model, model.readout, cells, leaf, diffusion)
    return losses


def _train_readout(model: Decoder, readout: Readout, cells: Cells, generator: torch.Generator) -> Curves:
    features, one = model.features(cells.states)
    readout.start_from(cells.heights, one)
    batches = Batches(len(features), _READOUT_BATCH, generator)

    def step(_: int) -> Losses:
        rows = next(batches)
        return readout.losses(features[rows], cells.heights[rows], one[rows])

    weights = [weight for weight in readout.parameters() if weight.ndim > 1]
    biases = [bias for bias in readout.parameters() if bias.ndim == 1]
    decay = float(np.clip(800 / len(features), 0.5, 2))  # few cells show many chance correlations
    groups = [{"params": weights, "weight_decay": decay}, {"params": biases, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, lr=_READOUT_RATE, eps=1e-10, fused=True)
    n_steps = model.config.n_steps or int(np.clip(8 * len(features) ** 0.5, 100, 1200))
    return train(step, optimizer, n_steps=n_steps, label="Readout", batches=batches)


@torch.no_grad()
def _calibrate(model: Decoder, readout: Readout, cells: Cells, leaf: np.ndarray, diffusion: Diffusion) -> None:
    """Remove what bias training has left in the means of generated states and genes."""
    batch = cells.batch.cpu().numpy()
    n_draws = min(10 * len(leaf), _MOST_DRAWS_FOR_CALIBRATION, _VALUES_FOR_CALIBRATION // cells.heights.shape[1])
    rows = np.lexsort((batch, leaf))[np.arange(n_draws) * len(leaf) // n_draws]
    states = model.draw_states(Places.at(leaf, batch), rows, diffusion, ancestral=False)
    shift = cells.states.mean(0) - states.mean(0)
    model.node_means += shift
    states += shift
    features, one = model.features(states)
    snap = partial(model.values.snap, unit=model.unit(states))
    readout.calibrate(features, cells.heights, one, snap, diffusion.generator)
