"""Scoped seeding, saving and restoring of PyTorch's global random number generators."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

_RNG_LOCK = threading.RLock()
"""Concurrent seeded blocks would consume each other's random numbers."""


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed the global generators with `seed`, and restore their previous state on exit."""
    # By default `fork_rng` starts CUDA to save each GPU's state. That wastes memory, and on ZeroGPU it raises.
    gpus_in_use = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with _RNG_LOCK, torch.random.fork_rng(gpus_in_use):
        torch.manual_seed(seed)
        yield


def get_rng_states() -> dict[str, torch.Tensor]:
    """Return the states of PyTorch's default generators, by device type. This does not initialize CUDA."""
    states = {"cpu": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        states["cuda"] = torch.cuda.get_rng_state()
    return states


def set_rng_states(states: Mapping[str, torch.Tensor]) -> None:
    """Restore the result of `get_rng_states`, for the device types that are in use."""
    if "cpu" in states:
        torch.set_rng_state(states["cpu"])
    if "cuda" in states and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(states["cuda"])
