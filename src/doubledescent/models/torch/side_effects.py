"""Whether a module's steps can be replayed without its Python code, judged by watching it run."""

import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from doubledescent.models.identity import Identity
from doubledescent.models.torch.building import named_tensors
from doubledescent.models.torch.precision import map_leaves

_WAITED = "called a synchronizing CUDA operation"


def runs_cleanly(work: Callable[[], None], module: torch.nn.Module, device: torch.device) -> bool:
    """Do the work, and say if it changed nothing but the values of the module's tensors and the device's generator.

    On CUDA it must also never have waited for the device, as it does to read a value or to send one.
    """
    held: list[torch.Tensor] = []  # so that no address is used again
    before = _host_state(module, device, held)
    if device.type != "cuda":
        work()
    elif _waits(work):
        return False
    return before == _host_state(module, device, held)


def _host_state(module: torch.nn.Module, device: torch.device, held: list[torch.Tensor]) -> str:
    """A digest of the module's attributes, the globals that its code names, and the generators in main memory."""
    own = set(map(id, named_tensors(module).values()))

    def place(leaf: Any) -> Any:
        if not torch.is_tensor(leaf):
            return leaf
        held.extend([leaf, leaf.detach()])
        return id(leaf), leaf.layout == torch.strided and leaf.data_ptr(), id(leaf) in own or leaf._version

    parts = [(type(part), map_leaves(place, vars(part) | {"_modules": None})) for part in module.modules()]
    draws = hash(random.getstate()), np.random.get_state()  # noqa: NPY002
    return Identity([parts, draws, device.type != "cpu" and torch.get_rng_state().numpy()]).digest


def _waits(work: Callable[[], None]) -> bool:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _WAITED)
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    others = [each for each in caught if _WAITED not in str(each.message)]
    for each in others:
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    return len(others) < len(caught)
