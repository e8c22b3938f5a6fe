"""A model from a named function and a file of weights. No code that such a file holds is ever run."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from doubledescent.api.curvatures import is_module
from doubledescent.api.importing import import_object
from doubledescent.errors import InputError, import_extra, one_line

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


def build_model(reference: str, width: int | None = None) -> Any:
    """What "package.module:name" gives: a model itself, or a function or class that makes one."""
    found = import_object(reference)
    if is_module(found) or not callable(found):
        return found
    try:
        return found() if width is None else found(width)
    except Exception as error:
        call = f"{reference}({'' if width is None else width})"
        reason = f"{type(error).__name__}: {one_line(error)}"
        raise InputError(
            f"{call} failed ({reason}). It must return the model, and take nothing but --width."
        ) from error


def with_weights(model: Any, path: Path) -> Any:
    """A copy of a torch module with the file's weights."""
    if not is_module(model):
        raise InputError(
            f"Weights go into a torch module, and the model is a {type(model).__name__}. Return it fitted."
        )
    import torch

    weights, model = _unprefixed(_read(path), set(model.state_dict())), copy.deepcopy(model)
    _require_match(weights, model.state_dict(), path)
    if any(tensor.dtype == torch.float64 for tensor in weights.values()):
        model.double()
    model.load_state_dict(weights)
    return model


def _read(path: Path) -> dict[str, Any]:
    """Named tensors from a .safetensors or .npz file, or from what `torch.save` wrote."""
    import torch

    if not path.is_file():
        raise InputError(f"There is no file of weights at {path}.")
    suffix = path.suffix.lower()
    try:
        if suffix == ".safetensors":
            found = import_extra("safetensors.torch", "torch", "Reading safetensors").load_file(path)
        elif suffix == ".npz":
            with path.open("rb") as file:
                found = {name: torch.as_tensor(values) for name, values in np.load(file, allow_pickle=False).items()}
        else:
            found = torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__}). Code in a file is never run, "
            "so save the weights alone: torch.save(model.state_dict(), path)."
        ) from error
    if isinstance(found, Mapping):
        found = next((found[key] for key in _CHECKPOINT_KEYS if isinstance(found.get(key), Mapping)), found)
    if not isinstance(found, Mapping) or not found or not all(map(torch.is_tensor, found.values())):
        raise InputError(f"{path} does not hold named tensors. Save model.state_dict().")
    return {str(name): tensor for name, tensor in found.items()}


def _unprefixed(weights: dict[str, Any], wanted: set[str]) -> dict[str, Any]:
    """DataParallel, torch.compile and Lightning put a prefix such as "module." before every name."""
    stripped = weights
    while set(stripped) != wanted and len({name.partition(".")[0] for name in stripped}) == 1 and "" not in stripped:
        stripped = {name.partition(".")[2]: tensor for name, tensor in stripped.items()}
    return stripped if set(stripped) == wanted else weights


def _require_match(weights: dict[str, Any], wanted: Mapping[str, Any], path: Path) -> None:
    problems = [f"it lacks {name!r}" for name in wanted if name not in weights]
    for name, tensor in weights.items():
        if name not in wanted:
            problems.append(f"the model has no {name!r}")
        elif tensor.shape != wanted[name].shape:
            problems.append(
                f"its {name!r} has shape {tuple(tensor.shape)}, and the model's {tuple(wanted[name].shape)}"
            )
        elif tensor.is_complex() or (name.endswith(("weight", "bias")) and not tensor.isfinite().all()):
            problems.append(f"its {name!r} holds values that are not finite real numbers")
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise InputError(f"{path} does not fit the model: {problems[0]}{more}. Build the model that it was saved from.")
