"""Train a team of torch modules, and again at a lower rate those that blow up."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager

import torch

from doubledescent.losses import Loss
from doubledescent.models.descent import Attempt, run_backing_off
from doubledescent.models.family import Outcome
from doubledescent.models.torch import building, seeding
from doubledescent.models.torch.devices import cudnn_settings
from doubledescent.models.torch.epochs import descend
from doubledescent.models.torch.learner import Learner, Start

_TURN_SECONDS = 0.04  # between looks for a cancellation, and for other threads that need torch


def train_modules(members: Sequence[Start], route: str, loss: Loss, cancelled: Callable[[], bool]) -> list[Outcome]:
    """Train copies of the modules, on their device.

    Only a "stacked" team has several. They differ in their seeds and rows alone, and in their replicates modulo SLOTS.
    """
    starts = {start.cell: start for start in members}
    device, lent = members[0].device, time.monotonic()

    def between_steps() -> None:
        nonlocal lent
        if time.monotonic() - lent > _TURN_SECONDS:
            if cancelled():
                raise CancelledError
            seeding.lend_lock()
            lent = time.monotonic()

    def run(attempts: list[Attempt]) -> None:
        descend([Learner(each, starts[each.cell], loss) for each in attempts], route, between_steps)

    with (
        seeding.seeded(0, device),
        _subnormals_flushed(),
        cudnn_settings(deterministic=True, benchmark=False),  # or it may pick convolutions whose sums change order
        torch.autograd.set_multithreading_enabled(False),  # a GPU's backward pass would go to another thread
    ):
        attempts = run_backing_off([start.first_attempt(loss) for start in starts.values()], run)
    counts = [sum(each.numel() for each in building.trainable(start.module)) for start in starts.values()]
    return [attempt.outcome(count) for attempt, count in zip(attempts, counts, strict=True)]


@contextmanager
def _subnormals_flushed() -> Iterator[None]:
    already = math.ulp(0.0) * 2 == 0  # torch has no way to ask
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)
