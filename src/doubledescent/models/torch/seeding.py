"""Borrow torch's global generators and thread count, and give them back as they were."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from doubledescent.data.arrays import seeded_global_generators

# Threads share torch's generator and its thread count, so whoever seeds or sets them holds this.
TORCH_LOCK = threading.RLock()
_thread_counts: dict[int, int] = {}


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Make what runs inside depend on the seed alone, and leave generators and the thread count as they were."""
    with (
        TORCH_LOCK,
        _one_thread(),
        seeded_global_generators(seed % 2**32),
        seeded_accelerator(device, seed),
        torch.inference_mode(False),
    ):
        yield


@contextmanager
def seeded_accelerator(device: torch.device | None, seed: int = 0) -> Iterator[None]:
    """Seed the device's own generator, if it is not the CPU's, and put it back afterwards."""
    with ExitStack() as stack:
        if device is not None and device.type != "cpu":
            stack.callback(set_generator_state, device, generator_state(device))
            set_generator_state(device, torch.Generator(device).manual_seed(seed).get_state())
        yield


@contextmanager
def _one_thread() -> Iterator[None]:
    """A new thread inherits the count that was last set, so only the first to come knows the caller's own."""
    me = threading.get_ident()
    if me in _thread_counts:
        yield
        return
    _thread_counts[me] = next(iter(_thread_counts.values()), torch.get_num_threads())
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(_thread_counts.pop(me))


def lend_lock() -> None:
    """From inside `seeded`, let in any thread that waits for TORCH_LOCK. Each puts back what it changes."""
    threading.Condition(TORCH_LOCK).wait(timeout=2e-4)


def generator_state(device: torch.device) -> torch.Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def set_generator_state(device: torch.device, state: torch.Tensor) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)
