"""CUDA graphs and streams. A small model's kernels take less time than launching them, and leave most of a GPU idle."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import torch

from doubledescent.models.torch.costs import LANES


def captured(work: Callable[[], None], generator: torch.Generator) -> Callable[[], None] | None:
    """A function that launches all of the work's kernels at once, drawing from `generator`. The work is not done now.

    Call both on one stream, which is not the default one: the graph uses that stream's cuBLAS workspace.
    It is None if the work does what CUDA cannot capture, such as reading the generator's state.
    """
    default = torch.cuda.default_generators[torch.cuda.current_device()]
    graph, before = torch.cuda.CUDAGraph(), default.graphsafe_get_state()
    default.graphsafe_set_state(generator)
    try:
        # Not torch.cuda.graph, which waits for every stream and empties the allocator's cache.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            work()
        finally:
            graph.capture_end()
    except RuntimeError:  # launching the kernels one by one gives the same numbers
        return None
    finally:
        default.graphsafe_set_state(before)
    return graph.replay


def take_turns(jobs: Sequence[Iterator[None]], device: torch.device) -> None:
    """Run generators that yield whenever they have queued work. On CUDA each has a stream, so they run side by side."""
    if device.type != "cuda":
        for job in jobs:
            for _ in job:
                pass
        return
    waiting, running = list(jobs), dict[int, Iterator[None]]()
    with torch.cuda.device(device):
        torch.cuda.synchronize()
        try:
            while waiting or running:
                for lane in range(LANES):
                    if lane not in running and waiting:
                        running[lane] = waiting.pop(0)
                    if lane in running:
                        with torch.cuda.stream(_stream(device, lane)):
                            if next(running[lane], "done"):
                                del running[lane]
        finally:
            torch.cuda.synchronize()
    torch.cuda.empty_cache()  # nothing else can use the memory of these graphs and streams


@cache
def _stream(device: torch.device, lane: int) -> torch.cuda.Stream:
    """They are kept, since torch holds on to a cuBLAS workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)
