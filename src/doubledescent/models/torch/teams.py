"""Run one seed's module forward and backward, or several seeds' in one pass.

A small model's step is nearly all overhead, which seeds can share. A seed's numbers are the same bit for bit whichever
others are there. A team's inputs and outputs have a leading axis of slots, and `owners` says whose rows each takes.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from doubledescent.models.torch import building
from doubledescent.models.torch.costs import SLOTS


class Single:
    """A team of one, which works for any module."""

    slots = owners = (0,)

    def __init__(self, module: torch.nn.Module, outputs: int) -> None:
        self.module, self._outputs, self._trainable = module, outputs, building.trainable(module)
        self.tensors = _tensors(module)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """(1, n, K) outputs of (1, n, ...) inputs, detached."""
        self._result = building.call(self.module, inputs[0], self._outputs)
        return self._result.detach().contiguous()[None]

    def backward(self, deltas: torch.Tensor) -> list[torch.Tensor]:
        """The parameters' gradients, given those of the last outputs."""
        return _gradients(vars(self).pop("_result"), self._trainable, deltas[0])


class Stacked:
    """One vectorised pass for all modules, whose tensors become views into stacks.

    Rounding depends on a stack's size and on the place in it. So there are always SLOTS places, each seed has its own,
    and spare ones take the first module's rows.
    """

    def __init__(self, modules: Sequence[torch.nn.Module], slots: Sequence[int], outputs: int) -> None:
        self.slots, self._outputs = tuple(slots), outputs
        self.owners = tuple(self.slots.index(slot) if slot in slots else 0 for slot in range(SLOTS))
        self.module = building.copy_module(modules[0])  # whose code runs
        self.tensors = [self._stack(same) for same in zip(*map(_tensors, modules), strict=True)]
        self._trainable = [stack for stack in self.tensors if stack.requires_grad]
        self._own = _tensors(self.module)
        places = {id(tensor): place for place, tensor in enumerate(self._own)}
        # What torch.func.functional_call works out on every call, at the cost of a fifth of a step.
        self._homes = [
            (home, name, places[id(tensor)])
            for part in self.module.modules()
            for home in (part._parameters, part._buffers)
            for name, tensor in home.items()
            if tensor is not None
        ]

    def _stack(self, same: Sequence[torch.Tensor]) -> torch.Tensor:
        stack = torch.stack([same[owner].detach() for owner in self.owners])
        for tensor, slot in zip(same, self.slots, strict=True):
            tensor.data = stack[slot]
        return stack.detach().requires_grad_(same[0].requires_grad)

    def _lodge(self, tensors: Sequence[Any]) -> None:
        for home, name, place in self._homes:
            home[name] = tensors[place]

    def _call(self, inputs: torch.Tensor, *tensors: Any) -> torch.Tensor:
        self._lodge(tensors)
        with _PlainLinear():
            return building.call(self.module, inputs, self._outputs)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """(SLOTS, n, K) outputs of (SLOTS, n, ...) inputs, detached."""
        self._result = torch.vmap(self._call)(inputs, *self.tensors)
        self._lodge(self._own)
        return self._result.detach().contiguous()

    def backward(self, deltas: torch.Tensor) -> list[torch.Tensor]:
        """The gradients of one module after another, given those of the last outputs."""
        stacks = [stack.unbind() for stack in _gradients(vars(self).pop("_result"), self._trainable, deltas)]
        return [stack[slot] for slot in self.slots for stack in stacks]


class _PlainLinear(TorchFunctionMode):
    """Under `vmap`, torch multiplies a bias and its gradient by 1, which makes up a fifth of a small MLP's kernels."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and len(args) == 3 and args[2] is not None and args[0].ndim == 2:
            return func(*args[:2]) + args[2]
        return func(*args, **(kwargs or {}))


Team = Single | Stacked


def _gradients(result: torch.Tensor, tensors: list[torch.Tensor], deltas: torch.Tensor) -> list[torch.Tensor]:
    return [each.to_dense() for each in torch.autograd.grad(result, tensors, deltas, materialize_grads=True)]


def _tensors(module: torch.nn.Module) -> list[torch.Tensor]:
    return list(building.named_tensors(module).values())


def can_stack(module: torch.nn.Module, sibling: torch.nn.Module, inputs: torch.Tensor, outputs: int) -> bool:
    """Whether a vectorised step does what a plain one does, to outputs, gradients, buffers and attributes.

    `vmap` refuses random layers and control flow that reads values, and warns of operations that it has to loop over.
    The sibling has another seed. It leads the stack, which shows up whatever a seed keeps outside its tensors.
    """
    plain, leader, stacked = (building.copy_module(each).train() for each in (module, sibling, module))
    found, count = [], len(building.trainable(module))
    try:
        with warnings.catch_warnings(action="error"):
            warnings.filterwarnings("ignore", "Attempting to run cuBLAS")  # said once, in a process's first backward
            for team, last in ((Single(plain, outputs), plain), (Stacked([leader, stacked], [0, 1], outputs), stacked)):
                result = team.forward(torch.stack([inputs] * len(team.owners)))
                found.append([result[team.slots[-1]], *team.backward(result.cos())[-count:], *last.buffers()])
        close = all(torch.allclose(one, other, rtol=1e-3, atol=1e-4) for one, other in zip(*found, strict=True))
    except Exception:  # any refusal means the same: train them one by one
        return False
    settings = [list(map(building.simple_attributes, each.modules())) for each in (plain, leader, stacked)]
    return close and settings[0] == settings[1] == settings[2]
