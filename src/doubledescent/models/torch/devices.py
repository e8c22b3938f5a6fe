"""Find a torch device, its free memory and its settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.backends import cudnn

from doubledescent.errors import InputError


def find_device(name: str | None) -> torch.device:
    """The named device, if a tensor can be put on it and read back."""
    try:
        device = torch.empty(0, device=name or "cpu").device
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0].rstrip(".")
        raise InputError(f'device is {name!r}, which torch cannot use here: {reason}. Use "cpu".') from error
    return device


def free_on_device(device: torch.device) -> int | None:
    """The bytes that tensors can still take on a CUDA device, with what torch's allocator holds in reserve."""
    if device.type != "cuda":
        return None
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


@contextmanager
def cudnn_settings(**settings: bool) -> Iterator[None]:
    """Set only these. `cudnn.flags` resets all the others, and raises once a user has set `fp32_precision`."""
    with ExitStack() as stack:
        for name, value in settings.items():
            stack.callback(setattr, cudnn, name, getattr(cudnn, name))
            setattr(cudnn, name, value)
        yield
