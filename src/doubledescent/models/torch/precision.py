"""Run a user's module in float64, whatever precision its code spells out."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from doubledescent.errors import InputError
from doubledescent.models.torch.building import copy_module

_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_SIMPLE = {torch.Tensor, torch.nn.Parameter, int, float, bool, type(None)}  # hold nothing else


def _weight_norm(v: torch.Tensor, g: torch.Tensor, dim: int = 0) -> torch.Tensor:
    """torch's fused kernel holds the norm constant in its second derivative, which comes out wrong."""
    return v * (g / torch.norm_except_dim(v, 2, dim))


_REPLACED: dict[Any, Any] = {
    **dict.fromkeys((torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16), torch.Tensor.double),
    torch._weight_norm: _weight_norm,
}


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply a function to what nested dicts, lists and tuples hold, taking `others` of the same build alongside."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, item, *(other[key] for other in others)) for key, item in tree.items()}
    if type(tree) in (list, tuple) or hasattr(tree, "_make"):
        items = [map_leaves(function, *items) for items in zip(tree, *others, strict=True)]
        return getattr(tree, "_make", type(tree))(items)
    return function(tree, *others)


def leaves(tree: Any) -> list[Any]:
    """What nested dicts, lists and tuples hold, in order."""
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def float64_copy(module: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    """A copy in evaluation mode that shares no tensor with the module. Tied weights stay tied."""
    copies: dict[int, Any] = {}
    for name, parameter in module.named_parameters():
        if torch.nn.parameter.is_lazy(parameter) or parameter.is_meta or parameter.is_complex():
            raise InputError(f"The parameter {name} holds no real numbers. Load or initialise the model first.")
        values = parameter.detach().to(device)  # first, since Apple's GPUs have no float64
        values = values.to(torch.float64 if values.is_floating_point() else values.dtype, copy=True)
        copies[id(parameter)] = torch.nn.Parameter(values, parameter.requires_grad)
    try:
        with torch.no_grad():  # TorchScript clones its parameters itself, and would tie them to the caller's
            duplicate = copy_module(module, copies).to(device).double().eval()
    except (TypeError, RuntimeError) as error:
        raise InputError(f"The model cannot be copied ({first_line(error)}). Remove that attribute first.") from error
    for original, parameter in zip(module.parameters(), duplicate.parameters(), strict=True):
        parameter.requires_grad_(original.requires_grad)
    for part in duplicate.modules():
        if isinstance(part, torch.nn.Embedding | torch.nn.EmbeddingBag):
            part.sparse = False
    return duplicate


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


class Float64(TorchFunctionMode):
    """Widens every tensor and dtype that passes through torch, such as `x.float()` or a fresh hidden state.

    `substitutes` replaces tensors by their id, which reaches a parameter under all of its names.
    """

    def __init__(self, substitutes: dict[int, torch.Tensor] | None = None) -> None:
        super().__init__()
        self.substitutes = substitutes or {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = [self._widen(each) if type(each) in _SIMPLE else map_leaves(self._widen, each) for each in args]
        kwargs = map_leaves(self._widen, kwargs) if kwargs else {}
        result = self.apply(_REPLACED.get(func, func), args, kwargs)
        return self._widen(result) if isinstance(result, torch.Tensor) else result

    def apply(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Make the call. Subclasses watch or change it."""
        return func(*args, **kwargs)

    def _widen(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.double() if value.dtype in _NARROW else self.substitutes.get(id(value), value)
        return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW else value
