"""scVI as an estimator over a matrix of counts, and the only module that uses scvi-tools.

scvi-tools supplies the network, the likelihood and scArches surgery. It writes to the AnnData that it is given and
keeps it alive, so it sees only a private one with a placeholder cell for each batch.
"""

import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from scipy import sparse
from torch.distributions import Distribution

from sctree._input.blocks import dense, row_blocks, row_sums
from sctree._train.checkpoint import Checkpoint
from sctree._train.device import seeded_generator
from sctree._train.loop import Batches, Curves, Losses, train
from sctree._train.mlp import training_forward
from sctree._train.runtime import SERIAL, Runtime
from sctree.models.scvi.config import MAX_QUERY_CELLS, ScviConfig
from sctree.models.scvi.stored import OPTIONS

_MIN_CELLS_PER_BATCH = 200  # in the training sample, so that no batch's weights stay untrained
_NETWORK_OPTIONS = ("n_latent", "n_hidden", "n_layers", "dropout_rate", "gene_likelihood")
_CPU = torch.device("cpu")
_GLOBAL_STATE = threading.RLock()  # fits in two threads would draw from, and restore, each other's

Sample = tuple[sparse.csr_array, np.ndarray]  # some cells' counts and batches


class Counts(NamedTuple):
    """A matrix of raw counts, and the model's genes in it, which are read in row blocks."""

    values: Any  # cells × genes, in memory, backed or lazy
    column: np.ndarray  # of each of the model's genes; negative if it is missing
    share: np.ndarray  # each of the model's genes' share of the reference's counts

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Row numbers and dense counts. A missing gene gets its usual share of the cell's counts."""
        present = self.column >= 0
        for part, block in row_blocks(self.values, rows):
            values = known = dense(block[:, self.column[present]])
            if not present.all():
                values = np.outer(row_sums(known) / self.share[present].sum(), self.share).astype(np.float32)
                values[:, present] = known
            yield part, values

    def sample(self, rows: np.ndarray, batch: np.ndarray, size: int, seed: int) -> Sample:
        """The counts and batches of `size` of the `rows`, and of some from every batch. Empty cells are left out."""
        order = np.random.default_rng(seed).permutation(rows)
        rank_in_batch = pd.Series(order).groupby(batch[order]).cumcount().to_numpy()
        rows = np.union1d(order[:size], order[rank_in_batch < _MIN_CELLS_PER_BATCH])
        counts = sparse.csr_array(sparse.vstack([sparse.csr_array(values) for _, values in self.blocks(rows)]))
        has_counts = np.diff(counts.indptr) > 0
        if not has_counts.any():
            raise ValueError("The cells have no counts in any of the model's genes.")
        return counts if has_counts.all() else counts[has_counts], batch[rows[has_counts]]


@dataclass
class Scvi:
    """scVI (Lopez et al. 2018). It knows genes and batches only by their numbers."""

    config: ScviConfig
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    losses: Curves = field(default_factory=dict)

    @property
    def n_batches(self) -> int:
        """The number of known batches. Each has an input of the decoder, unless there is only one."""
        return max(self.weights["decoder.px_decoder.fc_layers.Layer 0.0.weight"].shape[1] - self.config.n_latent, 1)

    def fit(self, counts: Counts, batch: np.ndarray, *, rng: int, runtime: Runtime, checkpoint: Checkpoint) -> Self:
        """Train on a sample of the cells. `batch` numbers each cell's batch from 0."""
        sample, labels = counts.sample(np.arange(len(batch)), batch, self.config.max_cells, rng)
        checkpoint.begin(sample.data, sample.indices, sample.indptr, batch, OPTIONS.dump(self.config), rng)
        module = self._network(_placeholder(range(sample.shape[1]), range(int(batch.max()) + 1)), rng).module
        # If the decoder starts at the genes' means, the latent space need not learn them.
        totals = sample.sum(0, dtype=np.float64) + 1
        module.state_dict()["decoder.px_scale_decoder.0.bias"][:] = torch.tensor(np.log(totals / totals.mean()))
        module.state_dict()["px_r"][:] = 0
        self.losses = self._train(module, (sample, labels), rng, runtime, checkpoint)
        self.weights = {name: weight.numpy() for name, weight in module.cpu().state_dict().items()}
        return self

    def transform(self, counts: Counts, batch: np.ndarray, *, rng: int = 0, runtime: Runtime = SERIAL) -> np.ndarray:
        """Each cell's posterior mean. Batches from `n_batches` on are new, and are added to a copy by surgery."""
        model = self.to_scvi_tools(range(len(counts.column)), range(self.n_batches))
        module = model.module
        if len(new := np.flatnonzero(batch >= self.n_batches)):
            module = self._extended(model, int(batch.max()) + 1)
            self._train(module, counts.sample(new, batch, MAX_QUERY_CELLS, rng), rng, runtime, checkpoint=None)
        # In float64, so that rounding does not depend on which cells share a block.
        module.to(runtime.device).double().eval()
        latent = np.empty((len(batch), self.config.n_latent), dtype=np.float32)
        with torch.no_grad(), _isolated(torch.device(runtime.device)):
            for rows, block in counts.blocks(np.arange(len(batch))):
                cells = torch.tensor(block, device=runtime.device).double()
                labels = torch.tensor(batch[rows], device=runtime.device).long()[:, None]
                latent[rows] = module.inference(cells, labels)["qz"].loc.cpu().numpy()
        return latent

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return {"config": OPTIONS.dump(self.config), "weights": self.weights, "losses": self.losses}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        return cls(ScviConfig(**OPTIONS.load(entry["config"])), entry["weights"], entry["losses"])

    def to_scvi_tools(self, genes: Sequence[Any], batches: Sequence[Any], batch_key: str = "batch") -> Any:
        """A trained ``scvi.model.SCVI`` on the CPU, with these names for its genes and batches."""
        model = self._network(_placeholder(genes, batches, batch_key), 0)
        model.module.load_state_dict({name: torch.tensor(value) for name, value in self.weights.items()})
        model.module.eval()
        model.is_trained = True
        return model

    def _network(self, placeholder: AnnData, seed: int) -> Any:
        """An untrained model. Surgery needs layer norm, and an encoder that sees the batch."""
        with _isolated() as generator:
            from scvi.model import SCVI

            generator.manual_seed(seed)
            SCVI.setup_anndata(placeholder, batch_key=placeholder.obs.columns[0])
            shape = {name: getattr(self.config, name) for name in _NETWORK_OPTIONS}
            return SCVI(placeholder, **shape, use_layer_norm="both", use_batch_norm="none", encode_covariates=True)

    def _extended(self, model: Any, n_batches: int) -> Any:
        """The model's network with weights for further batches. All its other weights are frozen."""
        with _isolated():
            placeholder = _placeholder(model.adata.var_names, range(n_batches))
            module = type(model).load_query_data(placeholder, model, accelerator="cpu").module
        # A new batch starts as the mean of the known ones, since a small one gets too few steps to start at random.
        for name, weight in module.state_dict().items():
            known = torch.tensor(self.weights[name])
            if weight.shape != known.shape:
                start = known[:, -self.n_batches :].mean(1, keepdim=True) if self.n_batches > 1 else 0
                weight[:, known.shape[1] :] = start
        return module

    def _train(self, module: Any, sample: Sample, seed: int, runtime: Runtime, checkpoint: Checkpoint | None) -> Curves:
        """Minimise the negative ELBO. Except in surgery, the weight of its KL term rises to 1 over the whole fit."""
        is_surgery = checkpoint is None  # only the fit is long enough to have one
        counts, batch = sample
        config = self.config
        n_steps = config.query_steps_for(len(batch)) if is_surgery else config.steps_for(len(batch))
        device = torch.device(runtime.device)
        module.to(device).train()
        cells = _ResidentCounts(counts, device)
        labels = torch.tensor(batch, device=device).long()[:, None]
        batches = Batches(len(batch), config.batch_size, seeded_generator(seed, device))

        def terms(rows: torch.Tensor) -> torch.Tensor:
            tensors = {"X": cells[rows], "batch": labels[rows], "labels": torch.zeros_like(labels[rows])}
            inference, generative = module(tensors, compute_loss=False)
            generative["px"]._validate_sample = lambda _: None  # the ZINB checks its counts whatever the setting
            loss = module.loss(tensors, inference, generative)
            return torch.stack([*loss.reconstruction_loss.values(), loss.kl_local["kl_divergence_z"]], dim=1)

        def step(number: int) -> Losses:
            generator.manual_seed(seed + number)  # so that a resumed fit draws the same noise
            reconstruction, divergence = training_forward(terms, next(batches)).mean(0)
            kl_weight = 1 if is_surgery else (number + 1) / (n_steps + 1)
            return {"reconstruction": reconstruction, "kl": divergence * kl_weight}

        weights = [weight for weight in module.parameters() if weight.requires_grad]
        rate = config.query_learning_rate if is_surgery else config.learning_rate
        optimizer = torch.optim.Adam(weights, lr=rate, eps=0.01, fused=True)
        loop = partial(train, label="scVI", anneal=config.anneal, runtime=runtime, checkpoint=checkpoint)
        with _isolated(device) as generator:
            return loop(step, optimizer, n_steps=n_steps, batches=batches)


class _ResidentCounts:
    """Sparse counts on the device, made dense one minibatch at a time."""

    def __init__(self, counts: sparse.csr_array, device: torch.device) -> None:
        self.values = torch.as_tensor(counts.data, device=device)
        self.genes = torch.as_tensor(counts.indices, device=device)
        self.starts = torch.tensor(counts.indptr, device=device).long()
        self.steps = torch.arange(int(np.diff(counts.indptr).max()), device=device)
        self.n_genes = counts.shape[1]

    def __getitem__(self, rows: torch.Tensor) -> torch.Tensor:
        indices = self.starts[rows, None] + self.steps
        inside = indices < self.starts[rows + 1, None]
        indices = indices * inside
        columns = self.genes.take(indices).long().where(inside, self.n_genes)  # the padding goes to a spare column
        block = self.values.new_zeros(len(rows), self.n_genes + 1)
        return block.scatter_(1, columns, self.values.take(indices))[:, :-1]


@contextmanager
def _isolated(device: torch.device = _CPU) -> Iterator[torch.Generator]:
    """Set the global state that scvi-tools depends on, and restore it. Yields the generator that it draws from."""
    gpus = [torch.cuda.current_device() if device.index is None else device.index] if device.type == "cuda" else []
    with _GLOBAL_STATE, torch.random.fork_rng(gpus), warnings.catch_warnings(), ExitStack() as restore:
        warnings.simplefilter("ignore")  # they are about its imports and the placeholder cells
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002  (it samples cells to check them)
        # Checking a distribution's arguments makes the host wait for a GPU at every step. The loop finds NaN instead.
        restore.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        Distribution.set_default_validate_args(False)
        if "SLURM_NTASKS" in os.environ:  # Lightning, which it asks for a device, refuses jobs with --ntasks
            restore.callback(os.environ.update, SLURM_NTASKS=os.environ.pop("SLURM_NTASKS"))
        yield torch.cuda.default_generators[gpus[0]] if gpus else torch.default_generator


def _placeholder(genes: Sequence[Any], batches: Sequence[Any], batch_key: str = "batch") -> AnnData:
    names = [str(name) for name in batches]
    obs = pd.DataFrame({batch_key: pd.Categorical(names, names)}, index=names)
    return AnnData(np.ones((len(names), len(genes)), np.float32), obs, pd.DataFrame(index=list(map(str, genes))))
