"""A float64 copy of a user's module, as a function from rows to outputs that autograd can follow."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from doubledescent.analysis.factored import name_spans
from doubledescent.analysis.subsets import LAST_LAYER, chosen_names, patterns_of
from doubledescent.data.arrays import seeded_global_generators
from doubledescent.errors import InputError
from doubledescent.models.torch.backend import TorchBackend
from doubledescent.models.torch.costs import PROBE_ROWS, probe_rows
from doubledescent.models.torch.derivatives import agree, differentiating, flatten, gradients, noise, unflatten
from doubledescent.models.torch.devices import cudnn_settings
from doubledescent.models.torch.inputs import Inputs, row_count
from doubledescent.models.torch.precision import Float64, first_line, float64_copy, leaves, map_leaves
from doubledescent.models.torch.seeding import TORCH_LOCK, seeded_accelerator


class Forward:
    """The module in evaluation mode. `tensors` are the parameters under study, in the module's own order."""

    @differentiating()
    def __init__(self, module: torch.nn.Module) -> None:
        module = getattr(module, "_orig_mod", module)  # what torch.compile wraps
        module = module.module if isinstance(module, torch.nn.DataParallel) else module
        trainable = [tensor for tensor in module.parameters() if tensor.requires_grad]
        if not trainable:
            raise InputError("The model has no trainable parameters. Call requires_grad_() on those to analyse.")
        self.backend = TorchBackend(trainable[0].device)
        size = sum(tensor.numel() for tensor in module.parameters())
        self.backend.require(3.0 * size, f"A float64 copy of {size:,} parameters", "Analyse the model's head alone.")
        self.module = float64_copy(module, self.backend.device)
        self.tensors: dict[str, torch.Tensor] = {
            name: tensor for name, tensor in self.module.named_parameters() if tensor.requires_grad
        }
        self.overwrites = False  # it changes in place a tensor that the backward pass needs

    @cached_property
    def places(self) -> dict[str, slice]:
        return name_spans([(name, tensor.numel()) for name, tensor in self.tensors.items()])

    def keep(self, names: Sequence[str]) -> None:
        """Freeze every other parameter."""
        for name in self.tensors.keys() - set(names):
            self.tensors.pop(name).requires_grad_(False)

    def __call__(self, batch: Any, mode: Float64 | None = None) -> torch.Tensor:
        """The outputs as the module shapes them, with rows first."""
        count, batch = row_count(batch), map_leaves(lambda leaf: leaf.clone() if torch.is_tensor(leaf) else leaf, batch)
        with ExitStack() as stack:
            for context in (TORCH_LOCK, seeded_global_generators(), seeded_accelerator(self.backend.device)):
                stack.enter_context(context)
            # Fused attention has no second derivative, nor cuDNN's recurrent layers a first in evaluation mode.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            stack.enter_context(cudnn_settings(enabled=False))
            if self.overwrites:
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved))
            with mode or Float64():
                outputs = _logits(self._call(batch))
        if outputs.ndim and len(outputs) == count:
            return outputs
        if count == 1:  # a squeeze() has dropped the only row's axis
            return outputs[None]
        raise InputError(f"The model returned shape {tuple(outputs.shape)} for {count} rows. Rows must come first.")

    def _call(self, batch: Any) -> Any:
        """Dicts and tuples are spread over the arguments if `forward` takes them so, and else passed whole."""
        if not isinstance(batch, dict | list | tuple):
            return self.module(batch)
        args, kwargs = ((), batch) if isinstance(batch, dict) else (batch, {})
        try:
            inspect.signature(self.module.forward).bind(*args, **kwargs)
        except TypeError:
            return self.module(batch)
        except ValueError:  # TorchScript shows no signature
            pass
        return self.module(*args, **kwargs)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A module on a data set."""

    forward: Forward
    inputs: Inputs
    shape: tuple[int, ...]  # of one row's outputs
    row_cost: float  # numbers that the forward pass makes for one row
    used: tuple[str, ...]  # the parameters, in the order in which the forward pass first needs them

    @classmethod
    @differentiating()
    def of(cls, forward: Forward, inputs: Inputs) -> "Evaluation":
        """Try the module on a few rows, and refuse it if they are not independent."""
        rows = probe_rows(inputs.ends[0])
        batch, watch = inputs.batch(rows, forward.backend.device), _Watch(forward.tensors)
        try:
            outputs = forward(batch, watch)
            if not outputs.isfinite().all():
                raise InputError("The model's outputs are not finite. Has its training diverged?")
            _check_independence(forward, inputs, rows, outputs)
        except InputError:
            raise
        except (RuntimeError, TypeError, ValueError, IndexError, KeyError, AttributeError, AssertionError) as error:
            tensors = [leaf for leaf in leaves(batch) if torch.is_tensor(leaf)]
            given = ", ".join(f"{tuple(leaf.shape[1:])} {str(leaf.dtype)[6:]}" for leaf in tensors)
            raise InputError(
                f"The model fails on rows of {given}: {first_line(error)}. Pass the inputs that it was trained on."
            ) from error
        return cls(forward, inputs, tuple(outputs.shape[1:]), watch.numbers / PROBE_ROWS, tuple(watch.used))

    @property
    def count(self) -> int:
        """K."""
        return int(np.prod(self.shape))

    @cached_property
    @differentiating()
    def twice_differentiable(self) -> bool:
        """Whether autograd can follow the backward pass. Some layers raise, and some drop terms without a word."""
        tensors = list(self.forward.tensors.values())
        outputs = self.outputs(self.inputs.batch(probe_rows(self.inputs.ends[0]), self.forward.backend.device))
        weights = noise(outputs).requires_grad_()
        first, second = (noise(flatten(tensors), seed) for seed in (1, 2))
        try:
            slopes = gradients([outputs], tensors, [weights], graph=True)
            moved, *bent = gradients(slopes, [weights, *tensors], unflatten(first, tensors))
            bent_back = flatten(gradients(slopes, tensors, unflatten(second, tensors)))
        except RuntimeError:
            return False
        # uᵀ(Jv) = (Jᵀu)ᵀv, and the Hessian is symmetric.
        pairs = [(weights * moved, flatten(slopes) * first), (flatten(bent) * second, bent_back * first)]
        floor = flatten(slopes).norm()  # where the Hessian is nothing but rounding error
        return all((a.sum() - b.sum()).abs() <= 1e-9 * (a.norm() + b.norm() + floor) for a, b in pairs)

    def batches(self, rows: np.ndarray, numbers_per_row: float = 0) -> Iterator[tuple[slice, Any]]:
        """The rows in pieces that leave room for one pass, and for that many more numbers a row."""
        limit = 2 * self.forward.backend.chunk / (self.row_cost + numbers_per_row + 1)
        for span in self.inputs.pieces(rows, limit):
            yield span, self.inputs.batch(rows[span], self.forward.backend.device)

    def outputs(self, batch: Any, mode: Float64 | None = None) -> torch.Tensor:
        """(rows, K)."""
        outputs = self.forward(batch, mode).reshape(row_count(batch), -1)
        if outputs.shape[1] != self.count:
            raise InputError("The number of outputs changes between batches. Pad the rows to one length.")
        return outputs

    def chosen(self, parameters: str | Sequence[str] | None) -> list[str]:
        """The parameters that a user names. The last layer is the last to run, wherever it was defined."""
        names = list(self.forward.tensors)
        if parameters is not None and LAST_LAYER in patterns_of(parameters):
            return chosen_names([*(name for name in names if name not in self.used), *self.used], parameters)
        return chosen_names(names, parameters)


class _Watch(Float64):
    """Counts the numbers that a forward pass makes, and notes the order of its parameters."""

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.names = {id(tensor): name for name, tensor in tensors.items()}
        self.numbers, self.used = 0, dict[str, None]()

    def apply(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        made = sum(leaf.numel() for leaf in leaves(result) if torch.is_tensor(leaf))
        # Attention and recurrent layers keep several times more than they return.
        self.numbers += made * (10 if isinstance(result, tuple) else 1)
        if made:
            self.used |= {self.names[id(leaf)]: None for leaf in leaves((args, kwargs)) if id(leaf) in self.names}
        return result


def _logits(result: Any) -> torch.Tensor:
    if isinstance(result, Mapping) and not hasattr(result, "logits"):
        result = result.get("logits")
    result = getattr(result, "logits", result)
    result = result[0] if isinstance(result, tuple | list) and result else result
    if not torch.is_tensor(result) or not result.is_floating_point():
        raise InputError("The model must return a tensor of real outputs, or an object or dict with its logits.")
    return result


def _check_independence(forward: Forward, inputs: Inputs, rows: np.ndarray, outputs: torch.Tensor) -> None:
    """Some rows must give the same outputs and gradients in other company."""
    tensors, some = list(forward.tensors.values()), [3, 0, 1]
    weights = torch.zeros_like(outputs)
    weights[some] = noise(outputs[some])
    try:
        together = flatten(gradients([outputs], tensors, [weights]))
    except RuntimeError as error:
        if forward.overwrites or "inplace operation" not in str(error):
            raise
        forward.overwrites = True
        _check_independence(forward, inputs, rows, forward(inputs.batch(rows, forward.backend.device)))
        return
    apart = forward(inputs.batch(rows[some], forward.backend.device))
    if not together.isfinite().all():
        raise InputError("The model's derivatives are not finite on the first rows. Is there a root or a log of zero?")
    if not agree(apart, outputs[some], 1e-9) or not agree(
        flatten(gradients([apart], tensors, [weights[some]])), together, 1e-8
    ):
        raise InputError(
            "In evaluation mode a row's outputs still depend on the other rows of its batch, or on chance, so no "
            "per-row result exists. Give BatchNorm running statistics, and let dropout follow self.training."
        )
