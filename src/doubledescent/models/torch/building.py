"""Build a user's module reproducibly, and call it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from doubledescent.errors import InputError
from doubledescent.models.family import Cell, Shape, State
from doubledescent.models.torch.costs import evaluated_rows
from doubledescent.models.torch.seeding import seeded

if TYPE_CHECKING:
    from doubledescent.analysis.linearization import Linearization

Builder = Callable[[Cell, Shape], Any]


def build_module(builder: Builder, cell: Cell, shape: Shape) -> torch.nn.Module:
    """A fresh module on the CPU. It is a copy, since the builder may hand out parts that its caller still holds."""
    width, seed, dtype = cell.width, cell.seed, cell.training.dtype
    with seeded(seed):
        built = builder(cell, shape)
        if not isinstance(built, torch.nn.Module):
            raise InputError(
                f"The model function returned a {type(built).__name__} for width {width}. "
                "It must return a torch.nn.Module."
            )
        if (device := next(built.parameters(), torch.empty(0)).device).type not in ("cpu", "meta"):
            with seeded(seed, device):  # its weights may have come from that device's generator
                built = builder(cell, shape)
        module = copy_module(built).to("cpu", getattr(torch, dtype))
        if any(map(torch.nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
            module.eval()(torch.zeros(2, *shape.inputs, dtype=getattr(torch, dtype), device="cpu"))
    if not trainable(module):
        raise InputError(f"The model of width {width} has no trainable parameters. Set requires_grad on some.")
    return module


def copy_module(module: torch.nn.Module, replacements: dict[int, Any] | None = None) -> torch.nn.Module:
    """A deep copy, with `replacements` for some of its objects by their id."""
    # deepcopy refuses the computed weights that hooks such as weight norm leave on a module.
    values = (value for part in module.modules() for value in vars(part).values())
    computed = {id(value): value.detach().clone() for value in values if torch.is_tensor(value) and not value.is_leaf}
    duplicate = copy.deepcopy(module, computed | (replacements or {}))
    for part in duplicate.modules():
        if isinstance(part, torch.nn.RNNBase):
            part.flatten_parameters()  # cuDNN wants them in one block, and would warn and repack them at every call
    return duplicate


def trainable(module: torch.nn.Module) -> list[torch.Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def named_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters and buffers, each once."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def hooks(part: torch.nn.Module) -> list[Any]:
    kinds = (part._forward_pre_hooks, part._forward_hooks, part._backward_pre_hooks, part._backward_hooks)
    return [hook for kind in kinds for hook in kind.values()]


def simple_attributes(module: torch.nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if isinstance(value, bool | int | float | str)}


def module_state(module: torch.nn.Module) -> State:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in named_tensors(module).items()}


def load_state(module: torch.nn.Module, state: State) -> None:
    tensors = named_tensors(module)
    if {name: tuple(each.shape) for name, each in tensors.items()} != {
        name: each.shape for name, each in state.items()
    }:
        raise InputError("The stored weights do not fit the model. Pass the model function that the run was made with.")
    with torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(torch.tensor(state[name]))


def as_inputs(X: np.ndarray, module: torch.nn.Module) -> torch.Tensor:
    """A copy of the rows on the module's device: in its precision, or as indices if it takes them."""
    like = trainable(module)[0]
    convert = partial(torch.tensor, np.ascontiguousarray(X), device=like.device)
    if X.dtype.kind in "iu" and _accepts(module, indices := convert(dtype=torch.long)):
        return indices
    return convert(dtype=like.dtype)


def _accepts(module: torch.nn.Module, inputs: torch.Tensor) -> bool:
    """Whole numbers are tokens to an embedding and counts or pixels to other layers, and only the module knows."""
    training = module.training
    try:
        with torch.no_grad():
            module.eval()(inputs[:2].clone())
    except RuntimeError:
        return False
    finally:
        module.train(training)
    return True


def call(module: torch.nn.Module, inputs: torch.Tensor, outputs: int) -> torch.Tensor:
    """The module's (n, K) outputs."""
    result = module(inputs)
    result = getattr(result, "logits", result)
    found = tuple(result.shape) if isinstance(result, torch.Tensor) else f"a {type(result).__name__}"
    if found == (inputs.shape[0], outputs):
        return result
    if found == (inputs.shape[0],) and outputs == 1:
        return result[:, None]
    binary = ', or pass loss="bce"' if outputs == 2 and found in ((len(inputs),), (len(inputs), 1)) else ""
    raise InputError(
        f"The model returned {found} for inputs of shape {tuple(inputs.shape)}, but the data and the loss need "
        f"a tensor of shape {(len(inputs), outputs)}. Give its last layer {outputs} outputs{binary}."
    )


def evaluate(module: torch.nn.Module, X: np.ndarray | torch.Tensor, outputs: int) -> np.ndarray:
    """(n, K) outputs in float64, in evaluation mode. The module is left in that mode."""
    module.eval()
    prepare: Any = torch.clone if torch.is_tensor(X) else partial(as_inputs, module=module)
    rows = evaluated_rows(X.shape[1:], next(module.parameters()).is_cpu)
    with torch.no_grad():
        parts = [call(module, prepare(X[start : start + rows]), outputs) for start in range(0, len(X), rows)]
    return torch.cat(parts).cpu().double().numpy() if parts else np.empty((0, outputs))


@dataclass(frozen=True, eq=False)
class FittedModule:
    """A torch module at given weights."""

    module: torch.nn.Module
    output_count: int

    def outputs(self, X: np.ndarray) -> np.ndarray:
        """(n, K) raw outputs, computed in the module's precision."""
        return evaluate(self.module, X, self.output_count)

    def linearize(self, X: np.ndarray) -> "Linearization":
        from doubledescent.models.torch.linearization import linearize_module

        return linearize_module(self.module, as_inputs(X, copy_module(self.module).cpu().double()))

    def to_torch(self) -> torch.nn.Module:
        """A copy of the module, in evaluation mode. It takes encoded rows."""
        return copy_module(self.module).eval()
