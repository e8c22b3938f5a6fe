"""A stand-in for a CUDA device. It computes on the CPU, and refuses the mixing of devices that CUDA refuses.

It shows nothing about CUDA's kernels, their rounding or their speed.
"""

from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

from doubledescent.models.torch.precision import leaves, map_leaves

GPU = torch.device("cuda", 0)
_MAY_MIX = {"copy_", "__set__", "__setitem__", "_has_compatible_shallow_copy_type"}


REAL = torch.cuda.is_available()
needs_cuda = pytest.mark.skipif(not REAL, reason="needs a CUDA device")


def only_on_cuda(cases, *others):
    """Parameters of which only `others` are also worth their time on the stand-in."""
    return [each if each in others else pytest.param(each, marks=needs_cuda) for each in cases]


def gpu():
    """A context with the real device if there is one, and otherwise the stand-in."""
    return nullcontext() if REAL else pretend_gpu()


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _on_gpu(value):
    return torch.is_tensor(value) and getattr(_storage(value), "on_gpu", False)


def _on_host(value):
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0 and not _on_gpu(value)


def _place(value):
    if torch.is_tensor(value):
        _storage(value).on_gpu = True
    return value


def _moved(tensor, *args, copy=False, **kwargs):
    if args and torch.is_tensor(args[0]):
        args = (GPU if _on_gpu(args[0]) else "cpu", args[0].dtype)
    device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
    to_gpu = _on_gpu(tensor) if device is None else device.type == "cuda"
    moved = tensor.to(dtype or tensor.dtype, copy=copy or to_gpu != _on_gpu(tensor))
    return _place(moved) if to_gpu else moved


class _Devices(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if func in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return _moved(*args, **kwargs) if name == "to" else _moved(args[0], name)
        if kwargs.get("device") is not None:
            to_gpu = torch.device(kwargs["device"]).type == "cuda"
            made = func(*args, **kwargs | {"device": "cpu"})
            return _place(made) if to_gpu else made
        operands = leaves((args[:1] if name == "__deepcopy__" else args, kwargs))
        if not any(map(_on_gpu, operands)):
            return func(*args, **kwargs)
        if func in (Tensor.device.__get__, Tensor.is_cpu.__get__):
            return GPU if func == Tensor.device.__get__ else False
        if name in ("numpy", "__array__"):
            pytest.fail("a tensor on the GPU was read as a NumPy array")
        indexes = name == "__getitem__" and _on_gpu(args[0])
        if any(map(_on_host, operands)) and not indexes and name not in _MAY_MIX:
            pytest.fail(f"{name} was given values on two devices")  # no `except Exception` in the product can hide this
        result = func(*args, **kwargs)
        if name not in _MAY_MIX:
            map_leaves(_place, tuple(result) if isinstance(result, tuple) else result)
        return result


@contextmanager
def pretend_gpu(free_bytes=2**33):
    """The device shares the CPU's random stream, so that both give the same numbers."""
    generator, devices = torch.Generator, _Devices()
    with (
        mock.patch.multiple(
            torch.cuda,
            get_rng_state=lambda device: torch.get_rng_state(),
            set_rng_state=lambda state, device: torch.set_rng_state(state),
            mem_get_info=lambda device: (free_bytes, free_bytes),
            memory_reserved=lambda device: 0,
            memory_allocated=lambda device: 0,
        ),
        mock.patch.object(torch, "Generator", type("Generator", (), {"__new__": lambda *_, **__: generator()})),
        devices,
    ):
        yield
