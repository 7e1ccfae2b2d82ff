"""The one training loop, and the minibatches that it draws on the device."""

import hashlib
import math
import time
from collections.abc import Callable, Mapping

import numpy as np
import torch

from sctree._settings import logger
from sctree._train.checkpoint import Checkpoint
from sctree._train.runtime import SERIAL, Runtime

Losses = Mapping[str, torch.Tensor]
Curves = dict[str, np.ndarray]
_CHECK_EVERY = 50  # reading a loss makes the host wait for the GPU
_WARM_UP = 0.1
_CURVE_POINTS = 500


class Batches:
    """Endless shuffled minibatches of one size; the remainder of a pass is left to later shuffles."""

    def __init__(self, n_rows: int, size: int, generator: torch.Generator) -> None:
        self.n_rows = n_rows
        self.size = min(size, n_rows)
        self.generator = generator
        self.order = torch.empty(0, dtype=torch.long, device=generator.device)

    def __next__(self) -> torch.Tensor:
        if len(self.order) < self.size:
            self.order = torch.randperm(self.n_rows, generator=self.generator, device=self.generator.device)
        batch = self.order[: self.size]
        self.order = self.order[self.size :]
        return batch


def train(
    step: Callable[[int], Losses],
    optimizer: torch.optim.Optimizer,
    *,
    n_steps: int,
    label: str,
    anneal: bool = True,
    schedule: Callable[[int, int], float] | None = None,
    should_stop: Callable[[int], bool] | None = None,
    batches: Batches | None = None,
    runtime: Runtime = SERIAL,
    checkpoint: Checkpoint | None = None,
) -> Curves:
    """Minimise the sum of the weighted loss terms that ``step(number)`` returns.

    With `anneal`, each learning rate warms up and then follows a cosine to zero, or else the `schedule`.
    ``should_stop(steps_done)`` is asked after every step. A `checkpoint` needs the `batches`, whose generator must be
    the step's only one. Returns each term's curve, averaged down to at most 500 points, and ``"step"``.
    """
    started = time.perf_counter()
    rates = [group["lr"] for group in optimizer.param_groups]
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    stage = _Stage(checkpoint, optimizer, weights, batches) if checkpoint and checkpoint.path and batches else None
    names, history, finished = ([], [], False) if stage is None else stage.restore()
    first = n_steps if finished else sum(map(len, history))
    pending: list[torch.Tensor] = []
    with runtime.bar(n_steps, label) as bar, torch.enable_grad():
        bar.update(first)
        for number in range(first, n_steps):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * ((schedule or _cosine)(number, n_steps) if anneal else 1)
            losses = step(number)
            names = list(losses)
            terms = torch.stack(list(losses.values()))
            for weight in weights:  # `zero_grad` takes up to a twentieth of a step
                weight.grad = None
            terms.sum().backward()
            optimizer.step()
            pending.append(terms.detach())
            last = number + 1 == n_steps or (should_stop is not None and should_stop(number + 1))
            if last or len(pending) == _CHECK_EVERY:
                history.append(torch.stack(pending).float().cpu().numpy())
                _check_finite(history[-1], weights, label, number + 1)
                bar.set_postfix(loss=f"{history[-1].sum(1).mean():.3f}", refresh=False)
                bar.update(len(pending))
                pending.clear()
                if stage is not None:
                    stage.save(names, history, finished=last)
            if last:
                break
    done = np.concatenate(history)
    last_losses = ", ".join(f"{name} {value:.4g}" for name, value in zip(names, done[-1], strict=True))
    logger.debug(f"{label}: {len(done)} steps in {time.perf_counter() - started:.1f} s; {last_losses}.")
    return _curves(names, done)


class _Stage:
    """The state of one call to `train` in a checkpoint."""

    def __init__(
        self, checkpoint: Checkpoint, optimizer: torch.optim.Optimizer, weights: list[torch.Tensor], batches: Batches
    ) -> None:
        self.checkpoint = checkpoint
        self.optimizer = optimizer
        self.weights = weights
        self.batches = batches
        first_weights = b"".join(_array(weight).tobytes() for weight in weights)
        self.start = hashlib.sha256(first_weights + batches.generator.device.type.encode()).hexdigest()

    def save(self, names: list[str], history: list[np.ndarray], *, finished: bool) -> None:
        if not finished and time.monotonic() < self.checkpoint.due_at:
            return
        state = {"start": self.start, "finished": finished, "names": names, "losses": np.concatenate(history)}
        state |= {"order": self.batches.order, "generator": self.batches.generator.get_state()}
        for number, weight in enumerate(self.weights):
            state[f"weight.{number}"] = weight
            state |= {f"moment.{number}.{name}": value for name, value in self.optimizer.state[weight].items()}
        self.checkpoint.save({name: _array(value) for name, value in state.items()})

    @torch.no_grad()
    def restore(self) -> tuple[list[str], list[np.ndarray], bool]:
        """Load the saved state, if any. Returns the losses' names and history, and whether the stage was finished."""
        state = self.checkpoint.next_stage(self.start)
        if not state:
            return [], [], False
        saved = self.optimizer.state_dict()
        for name, value in state.items():
            kind, *where = name.split(".", 2)
            if kind == "weight":
                self.weights[int(where[0])].copy_(torch.from_numpy(value))
            elif kind == "moment":
                moment = value.item() if value.dtype.kind == "i" and value.ndim == 0 else torch.tensor(value)
                saved["state"].setdefault(int(where[0]), {})[where[1]] = moment
        self.optimizer.load_state_dict(saved)
        self.batches.order = torch.tensor(state["order"], device=self.batches.generator.device)
        self.batches.generator.set_state(torch.tensor(state["generator"]))
        return list(map(str, state["names"])), [state["losses"]], bool(state["finished"])


def _array(value: object) -> np.ndarray:
    return value.detach().cpu().numpy().copy() if isinstance(value, torch.Tensor) else np.array(value)


def _cosine(number: int, n_steps: int) -> float:
    progress = (number + 0.5) / n_steps
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


def _check_finite(losses: np.ndarray, weights: list[torch.Tensor], label: str, steps_done: int) -> None:
    if not (np.isfinite(losses).all() and all(weight.isfinite().all() for weight in weights)):
        raise ValueError(
            f"Training diverged ({label}, within {steps_done} steps), and nothing was written. "
            "Lower the learning rate, or look for extreme values in the input."
        )


def _curves(names: list[str], losses: np.ndarray) -> Curves:
    starts = np.arange(0, len(losses), math.ceil(len(losses) / _CURVE_POINTS))
    ends = np.append(starts[1:], len(losses))
    means = (np.add.reduceat(losses, starts) / (ends - starts)[:, None]).astype(np.float32)
    return {"step": ends, **dict(zip(names, means.T, strict=True))}
