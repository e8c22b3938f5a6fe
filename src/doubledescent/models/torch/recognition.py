"""Recognise a module that is a plain MLP, so that our own trainer and derivatives can take it."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from doubledescent.models.mlp.network import Network
from doubledescent.models.torch.building import copy_module, hooks, named_tensors, simple_attributes, trainable

_Tensor: Any = torch.Tensor
_ACTIVATIONS = {
    **dict.fromkeys((functional.relu, torch.relu, torch.relu_, _Tensor.relu, _Tensor.relu_), "relu"),
    **dict.fromkeys((torch.tanh, _Tensor.tanh), "tanh"),
}
_RESHAPES = (
    torch.flatten,
    torch.reshape,
    torch.squeeze,
    _Tensor.flatten,
    _Tensor.reshape,
    _Tensor.squeeze,
    _Tensor.view,
)
_QUERIES = (_Tensor.size, _Tensor.dim, _Tensor.__len__, _Tensor.shape.__get__, _Tensor.ndim.__get__)


class _Chain(TorchFunctionMode):
    """Notes the steps of a forward pass, while each takes the last one's result and is one that a `Network` has."""

    def __init__(self, inputs: torch.Tensor) -> None:
        super().__init__()
        self.value, self.rows = inputs, len(inputs)
        self.steps: list[str] = []
        self.parameters: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _QUERIES:
            return result
        if not (args and args[0] is self.value and torch.is_grad_enabled()):  # gradients are off in a custom Function
            self.steps.append("other")
        elif func is functional.linear and args[0].shape[:-1] == (self.rows,):
            self.steps.append("linear")
            self.parameters += args[1:]
        elif func not in _RESHAPES:
            self.steps.append(_ACTIVATIONS.get(func, "other"))
        self.value = result
        return result


def plain_layout(module: torch.nn.Module, inputs: torch.Tensor) -> tuple[tuple[int, ...], str] | None:
    """The layer sizes and the activation, if in both modes the module does just what a `Network` does."""
    twin = copy_module(module)
    if any(map(hooks, twin.modules())) or len(named_tensors(twin)) != len(trainable(twin)):
        return None
    found = {_traced_layout(twin.train(mode), inputs.clone()) for mode in (True, False)}
    before, after = ([*map(simple_attributes, each.eval().modules())] for each in (copy_module(module), twin))
    return found.pop() if len(found) == 1 and before == after else None


def _traced_layout(module: torch.nn.Module, inputs: torch.Tensor) -> tuple[tuple[int, ...], str] | None:
    with _Chain(inputs) as chain:
        result = module(inputs)
    activations, weights = set(chain.steps[1::2]), chain.parameters[::2]
    plain = (
        result is chain.value
        and len(chain.steps) % 2
        and set(chain.steps[::2]) == {"linear"}
        and activations in ({"relu"}, {"tanh"})
        and len(chain.parameters) == len(chain.steps) + 1
        and list(map(id, chain.parameters)) == list(map(id, trainable(module)))
        and all(bias.shape == weight.shape[:1] for weight, bias in zip(weights, chain.parameters[1::2], strict=True))
    )
    return ((weights[0].shape[1], *map(len, weights)), activations.pop()) if plain else None


def sequential_layout(module: torch.nn.Module) -> tuple[tuple[int, ...], str] | None:
    """As `plain_layout`, for torch's own layers in a `Sequential`. That takes no copy and no forward pass."""
    layers: list[Any] = list(module) if type(module) is nn.Sequential else []
    kinds, dense = set(map(type, layers[1::2])), layers[::2]
    if not len(layers) % 2 or set(map(type, dense)) != {nn.Linear} or kinds not in ({nn.ReLU}, {nn.Tanh}):
        return None
    names = [f"{2 * depth}.{kind}" for depth in range(len(dense)) for kind in ("weight", "bias")]
    if names != [name for name, each in module.named_parameters() if each.requires_grad and type(each) is nn.Parameter]:
        return None
    sizes = (dense[0].weight.shape[-1], *(len(layer.bias) for layer in dense))
    altered = nn.modules.module._has_any_global_hook() or any(
        hooks(part) or "forward" in vars(part) for part in module.modules()
    )
    fits = [tuple(layer.weight.shape)[::-1] for layer in dense] == list(pairwise(sizes))
    return (sizes, kinds.pop().__name__.lower()) if fits and not altered else None


def as_network(module: torch.nn.Module, sizes: tuple[int, ...], activation: str) -> Network:
    """A module of that plain layout, at its present weights."""
    flat = np.concatenate([each.detach().double().numpy() for each in trainable(module)], axis=None)
    return Network(sizes, activation, flat)
