"""A conditional DDPM (Ho et al. 2020): its noise schedule, network, loss, samplers and likelihood bound."""

import math
from collections.abc import Callable

import torch
from torch import nn

from sctree._train.mlp import linear, mlp

N_TIMES = 1000
_FREQUENCIES = 8

# From noisy points and their angles (a column) to the predicted velocity.
Field = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Denoiser(nn.Module):
    """Predicts the velocity ``cos(angle) noise - sin(angle) clean`` (Salimans and Ho 2022).

    It starts at zero, which is exact for standard normal data, so it learns only the departures from those.
    """

    def __init__(self, n_in: int, n_context: int, n_hidden: int, n_blocks: int, generator: torch.Generator) -> None:
        super().__init__()
        self.context = mlp([n_context + 2 * _FREQUENCIES, n_hidden, n_hidden], generator, nn.SiLU)
        self.first = linear(n_in, n_hidden, generator)
        self.blocks = nn.ModuleList(mlp([n_hidden] * 3, generator, nn.SiLU) for _ in range(n_blocks))
        self.last = linear(n_hidden, n_in, generator)
        self.gain = linear(n_hidden, n_in, generator)  # lets each coordinate have a spread of its own
        for weight in (*self.last.parameters(), *self.gain.parameters()):
            nn.init.zeros_(weight)

    def forward(self, noisy: torch.Tensor, angle: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        """The velocity of each row."""
        phases = angle * torch.arange(1, _FREQUENCIES + 1, device=angle.device)
        context = self.context(torch.cat([condition, phases.sin(), phases.cos()], dim=1))
        hidden = self.first(noisy)
        for block in self.blocks:
            hidden = hidden + block(hidden + context)
        return self.last(hidden) + self.gain(hidden + context) * noisy


class Diffusion:
    """The forward process ``cos(angle) clean + sin(angle) noise``, where ``cos(angle)²`` is the DDPM's ᾱ."""

    def __init__(self, schedule: str, generator: torch.Generator) -> None:
        if schedule == "linear":
            beta = torch.linspace(1e-4, 0.02, N_TIMES, dtype=torch.float64)
        else:  # Nichol and Dhariwal 2021
            kept = ((torch.arange(N_TIMES + 1).double() / N_TIMES + 0.008) / 1.008 * math.pi / 2).cos().square()
            beta = (1 - kept[1:] / kept[:-1]).clamp_max(0.999)
        self.beta = beta
        self.kept = (1 - beta).cumprod(0)
        self.angles = self.kept.sqrt().acos().float().to(generator.device)
        self.generator = generator

    def loss(self, field: Field, clean: torch.Tensor, target: str) -> torch.Tensor:
        """The mean squared error, at random times, of the predicted ``"velocity"`` or ``"noise"``."""
        times = torch.randint(N_TIMES, (len(clean), 1), generator=self.generator, device=clean.device)
        angle = self.angles[times]
        error = self._velocity_error(field, clean, angle)
        return (error * angle.cos() if target == "noise" else error).square().mean()

    def sample_ancestral(self, field: Field, points: torch.Tensor) -> torch.Tensor:
        """Turn standard normal `points` into samples by all 1,000 reverse steps, each with variance β."""
        for time in reversed(range(N_TIMES)):
            beta = float(self.beta[time])
            angle = self.angles[time].expand(len(points), 1)
            noise = angle.cos() * field(points, angle) + angle.sin() * points
            points = (points - beta / angle.sin() * noise) / math.sqrt(1 - beta)
            if time:
                points = points + math.sqrt(beta) * self.noise(*points.shape)
        return points

    def sample_flow(self, field: Field, points: torch.Tensor, n_steps: int = 20) -> torch.Tensor:
        """Turn standard normal `points` into samples along the flow ``d points / d angle = velocity``.

        Two-step Adams-Bashforth. Unlike a few steps of DDIM, it does not shrink the variance.
        """
        step = self.angles[-1] / n_steps
        previous = None
        for remaining in range(n_steps, 0, -1):
            velocity = field(points, (remaining * step).expand(len(points), 1))
            points = points - step * (velocity if previous is None else 1.5 * velocity - 0.5 * previous)
            previous = velocity
        return points

    def bound(self, field: Field, clean: torch.Tensor, n_draws: int) -> torch.Tensor:
        """An unbiased estimate of the variational bound on each row's negative log density, in nats.

        Every term is a constant plus a weighted squared error of the noise, so `n_draws` times are drawn by weight.
        """
        beta = self.beta
        kept = self.kept
        weights = beta / (2 * (1 - beta) * (1 - kept))
        ratio = (1 - kept[:-1]) / (1 - kept[1:])  # of the true reverse step's variance to the model's
        constant = (ratio - 1 - ratio.log()).sum() + (2 * math.pi * beta[0]).log() - kept[-1] - (-kept[-1]).log1p()
        total = (float(constant) + float(kept[-1]) * clean.double().square()).sum(1) / 2
        edges = (weights.cumsum(0) / weights.sum())[:-1].float().to(clean.device)
        for draw in range(n_draws):
            within = torch.rand(len(clean), 1, generator=self.generator, device=clean.device)
            angle = self.angles[torch.bucketize((draw + within) / n_draws, edges)]
            error = self._velocity_error(field, clean, angle) * angle.cos()
            total += float(weights.sum()) / n_draws * error.square().sum(1)
        return total

    def noise(self, *shape: int) -> torch.Tensor:
        """Standard normal values from the private generator."""
        return torch.randn(shape, generator=self.generator, device=self.generator.device)

    def _velocity_error(self, field: Field, clean: torch.Tensor, angle: torch.Tensor) -> torch.Tensor:
        noise = self.noise(*clean.shape)
        cos = angle.cos()
        sin = angle.sin()
        return field(cos * clean + sin * noise, angle) - (cos * noise - sin * clean)
