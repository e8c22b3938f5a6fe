"""Take derivatives with autograd, and test one route to them against another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

AGREEMENT = 1e-11  # two routes to one derivative differ by rounding alone


@contextmanager
def differentiating() -> Iterator[None]:
    """Autograd works inside, although the caller may be under `no_grad` or `inference_mode`."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def gradients(
    values: Sequence[torch.Tensor],
    tensors: Sequence[torch.Tensor],
    weights: Sequence[torch.Tensor],
    graph: bool = False,
) -> list[torch.Tensor]:
    """The gradient of Σ weights·values in each tensor: zeros where it has no effect. The graph is kept."""
    # One scalar, since passing cotangents to autograd makes it import SymPy, which takes half a second.
    live = [(value * weight).sum() for value, weight in zip(values, weights, strict=True) if value.requires_grad]
    if not live:
        return [torch.zeros_like(tensor) for tensor in tensors]
    found = torch.autograd.grad(live, tensors, retain_graph=True, create_graph=graph, allow_unused=True)
    return [torch.zeros_like(tensor) if part is None else part for tensor, part in zip(tensors, found, strict=True)]


def flatten(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """The tensors laid end to end."""
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def unflatten(vector: torch.Tensor, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """A vector cut into the tensors' shapes."""
    parts = vector.split([tensor.numel() for tensor in tensors])
    return [part.reshape(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def noise(like: torch.Tensor, seed: int = 0) -> torch.Tensor:
    """Repeatable normal numbers, with which one product tests a whole linear map."""
    return torch.tensor(np.random.default_rng(seed).standard_normal(tuple(like.shape)), device=like.device)


def agree(found: torch.Tensor, expected: torch.Tensor, tolerance: float = AGREEMENT) -> bool:
    """Whether they are equal but for rounding."""
    return found.shape == expected.shape and bool((found - expected).norm() <= tolerance * expected.norm())
