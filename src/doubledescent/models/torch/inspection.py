"""What a module is and what it costs, found by running it on a few rows."""

import random
import re
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import nn

from doubledescent.models.identity import Identity
from doubledescent.models.torch.building import (
    as_inputs,
    call,
    copy_module,
    hooks,
    module_state,
    simple_attributes,
    trainable,
)
from doubledescent.models.torch.costs import Profile
from doubledescent.models.torch.recognition import plain_layout
from doubledescent.models.torch.seeding import seeded
from doubledescent.models.torch.teams import can_stack


def profile(module: nn.Module, sibling: nn.Module, rows: np.ndarray, outputs: int) -> Profile:
    """Raises what the module raises on these probe rows. The sibling is the same model from another seed."""
    with seeded(0):
        inputs = as_inputs(rows, copy_module(module))
        calls, multiplications, activations = _counts(copy_module(module).train(), inputs.clone(), outputs)
        draws = random.random(), np.random.random()  # noqa: NPY002
        plain = plain_layout(module, inputs)
        stackable = plain is not None or can_stack(module, sibling, inputs, outputs)
    parameters = sum(each.numel() for each in trainable(module))
    dense = sum(each.numel() for part in module.modules() if type(part) is nn.Linear for each in trainable(part))
    return Profile(
        fingerprint=fingerprint(module, rows, outputs),
        parameters=parameters,
        unfactored=max(parameters - dense, 0),
        layers=max(layer_numbers(module)) + 1,
        calls=calls,
        multiplications=multiplications,
        activations=activations,
        plain=plain,
        stackable=stackable,
        foreign_randomness=draws != (random.Random(0).random(), np.random.RandomState(0).random()),
    )


def _counts(module: nn.Module, inputs: torch.Tensor, outputs: int) -> list[float]:
    """Calls, and multiplications and activations per row. It leaves hooks on the module."""
    counts = np.zeros(3)

    def count(part: nn.Module, _: Any, result: Any) -> None:
        size = result.numel() / len(inputs) if torch.is_tensor(result) else 0
        matrices = [] if isinstance(part, nn.Embedding) else [each for each in part.parameters(False) if each.ndim > 1]
        uses = sum(max(size / len(each), 1) * each.numel() for each in matrices)
        counts[:] += 5 if type(part) in (nn.Conv1d, nn.Conv2d, nn.Conv3d) else 1, uses, size

    for part in module.modules():
        part.register_forward_hook(count)
    call(module, inputs, outputs)
    return counts.tolist()


def layer_numbers(module: nn.Module) -> list[int]:
    """For each trainable parameter, the place of its module among those that have any."""
    owners = [name.rpartition(".")[0] for name, each in module.named_parameters() if each.requires_grad]
    places = {owner: place for place, owner in enumerate(dict.fromkeys(owners))}
    return [places[owner] for owner in owners]


def fingerprint(module: nn.Module, rows: np.ndarray, outputs: int) -> str:
    """A hash of the module's structure, code, settings, weights and behaviour, the same in every process."""
    definitions = list(map(_definition, module.modules()))
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(module))
    learning = [each.requires_grad for each in module.parameters()]
    return Identity(
        [text, definitions, learning, module_state(module), _behaviour(copy_module(module), rows, outputs)]
    ).digest


def _definition(part: nn.Module) -> list[Any]:
    """A module's class, settings and functions, whose edits may only start to matter late in training."""
    functions = [value for value in (*vars(part).values(), *hooks(part)) if isinstance(value, FunctionType)]
    return [type(part), simple_attributes(part), functions]


def _behaviour(module: nn.Module, rows: np.ndarray, outputs: int) -> list[np.ndarray]:
    """Outputs in both modes, and gradients, which also show what a layer that starts at zero hides."""
    with seeded(0):
        results = [call(module.train(mode), as_inputs(rows, module), outputs) for mode in (False, True)]
        gradients = torch.autograd.grad(results[1], trainable(module), torch.randn_like(results[1]), allow_unused=True)
    return [each.detach().to_dense().numpy() for each in (*results, *gradients) if each is not None]
