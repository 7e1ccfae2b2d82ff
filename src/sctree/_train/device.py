"""Chooses the device and gives a fit its own random numbers."""

from __future__ import annotations

import os

import torch

from sctree._train.ranks import launched_together


def resolve_device(device: str | torch.device) -> torch.device:
    """``"auto"`` is CUDA when present, else the CPU. Under torchrun, each process takes its own GPU."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda" and launched_together():
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"`device` must be 'auto', 'cpu', 'cuda' or one GPU such as 'cuda:0', not {device!r}.")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"`device={device!r}`, but torch sees {torch.cuda.device_count()} CUDA devices. Pass 'cpu'.")
    return chosen


def seeded_generator(seed: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A private generator, so that torch's global one is never touched."""
    return torch.Generator(device).manual_seed(seed)
