"""Whether a module's steps can be replayed without its Python code, judged by watching it run."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from doubledescent.models.identity import Identity
from doubledescent.models.torch.building import named_tensors
from doubledescent.models.torch.precision import map_leaves


def runs_cleanly(work: Callable[[], None], module: torch.nn.Module) -> bool:
    """Do the work, and say if it changed nothing but the values of the module's tensors and torch's generator."""
    held: list[torch.Tensor] = []  # so that no address is used again
    before = _python_state(module, held)
    work()
    return before == _python_state(module, held)


def _python_state(module: torch.nn.Module, held: list[torch.Tensor]) -> str:
    """A digest of the module's attributes, the globals that its code names, and Python's and NumPy's generators."""
    own = set(map(id, named_tensors(module).values()))

    def place(leaf: Any) -> Any:
        if not torch.is_tensor(leaf):
            return leaf
        held.extend([leaf, leaf.detach()])
        return id(leaf), leaf.layout == torch.strided and leaf.data_ptr(), id(leaf) in own or leaf._version

    parts = [(type(part), map_leaves(place, vars(part) | {"_modules": None})) for part in module.modules()]
    draws = hash(random.getstate()), np.random.get_state()  # noqa: NPY002
    return Identity([parts, draws]).digest
