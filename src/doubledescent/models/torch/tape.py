"""On the CPU, replay the kernels of a step without Python, autograd or `vmap`, which take most of a small step's time.

The tensors of one recorded step are kept and written again, so a view needs no work at all.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from doubledescent.models.torch.precision import leaves, map_leaves

Step = Callable[..., list[torch.Tensor]]

_CHECKS = 3  # steps on which a replay must equal the real thing


class Taped:
    """`step`, with the same results bit for bit. They are overwritten by the next call.

    Besides drawing from torch's generator, the step may change only `buffers`. Each shape of inputs has its own tape.
    """

    def __init__(self, step: Step, buffers: Sequence[torch.Tensor]) -> None:
        self._step, self._buffers = step, list(buffers)
        self._tapes: dict[torch.Size, _Tape] = {}

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        if inputs[0].shape not in self._tapes:
            self._tapes[inputs[0].shape] = _Tape()
            self._rehearse(partial(self._tapes[inputs[0].shape].record, self._step), inputs)
            return self._step(*inputs)
        tape = self._tapes[inputs[0].shape]
        if not tape.sound:
            return self._step(*inputs)
        if tape.checks == _CHECKS:
            return tape.replay(*inputs)
        replayed, results = self._rehearse(tape.replay, inputs), self._step(*inputs)
        tape.sound = bool(replayed) and all(map(torch.equal, replayed, self._effects(results)))
        tape.checks += 1
        return results

    def _effects(self, results: list[torch.Tensor]) -> list[torch.Tensor]:
        return [each.detach().clone() for each in (*results, *self._buffers, torch.get_rng_state())]

    def _rehearse(self, step: Step, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The step's effects, which are then undone. There are none if it fails."""
        *buffers, state = self._effects([])
        try:
            effects = self._effects(step(*inputs))
        except Exception:  # the real step follows, and raises what is the module's own fault
            effects = []
        torch.set_rng_state(state)
        for buffer, values in zip(self._buffers, buffers, strict=True):
            buffer.detach().copy_(values)
        return effects


class _Tape(TorchDispatchMode):
    """It is not `sound` if values reached Python or decided a shape."""

    def __init__(self) -> None:
        super().__init__()
        self.sound, self.checks = True, 0
        self._calls: list[Callable[[], Any]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes a second

    def record(self, step: Step, *inputs: torch.Tensor) -> list[torch.Tensor]:
        self._inputs = [each.clone() for each in inputs]
        with self, _Reads() as reads:
            self._results = step(*self._inputs)
        self.sound &= not reads.seen
        return self._results

    def replay(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        with torch.inference_mode():
            torch._foreach_copy_(self._inputs, inputs)
            for call in self._calls:
                call()
        return self._results

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given, made = leaves((args, kwargs)), [each for each in leaves(result) if each is not None]
        tensors = [each for each in given if torch.is_tensor(each)]
        plain = all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in (*tensors, *made))
        self.sound &= plain and all(each.layout == torch.strided for each in (*tensors, *made))
        self.sound &= not _shaped_by_values(func, tensors)
        if self.sound and torch.Tag.inplace_view not in func.tags and "empty" not in func.__name__:
            known = set(map(_memory, tensors))
            fresh = {place: each for place, each in enumerate(leaves(result)) if _memory(each) not in {*known, None}}
            # Aliases, since the code may later change a tensor's shape in place.
            args, kwargs, fresh = map_leaves(_alias, (args, kwargs or {}, fresh))
            self._note(func, args, kwargs, fresh, torch.is_tensor(result))
        return result

    def _note(self, func: Any, args: Any, kwargs: Any, fresh: dict[int, torch.Tensor], single: bool) -> None:
        if fresh and single and (writer := _writer(func)):
            self._calls.append(partial(writer[0], *args, **kwargs, **{writer[1]: fresh[0]}))
        elif fresh:
            call = partial(func, *args, **kwargs)
            if not single and torch.is_grad_enabled():  # the LSTM kernel saves nothing for a backward pass without it
                call = partial(torch.enable_grad()(func), *args, **kwargs)
            self._calls.append(partial(_call_and_copy, call, fresh, single))
        elif func._schema.is_mutable:
            self._calls.append(partial(func, *args, **kwargs))


class _Reads(TorchFunctionMode):
    """Notices the ways to read a tensor that go past torch's dispatcher."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen |= getattr(func, "__name__", "") in ("tolist", "numpy", "__array__", "__dlpack__", "data_ptr")
        return func(*args, **(kwargs or {}))


def _shaped_by_values(func: Any, tensors: list[torch.Tensor]) -> bool:
    if func is torch.ops.aten.index.Tensor:
        return any(each.dtype in (torch.bool, torch.uint8) for each in tensors[1:])
    return torch.Tag.dynamic_output_shape in func.tags


def _memory(tensor: torch.Tensor | None) -> int | None:
    return None if tensor is None else tensor.untyped_storage().data_ptr()


def _alias(leaf: Any) -> Any:
    return leaf.detach() if torch.is_tensor(leaf) else leaf


def _call_and_copy(call: Callable[[], Any], places: dict[int, torch.Tensor], single: bool) -> None:
    made = [call()] if single else leaves(call())
    for place, tensor in places.items():
        tensor.copy_(made[place])


@cache
def _writer(func: Any) -> tuple[Any, str] | None:
    """The operator's form that writes its result into a given tensor, and that argument's name."""
    wanted = [(each.name, str(each.type)) for each in func._schema.arguments]
    for other in (getattr(func.overloadpacket, name) for name in func.overloadpacket.overloads()):
        arguments = other._schema.arguments
        if [(each.name, str(each.type)) for each in arguments[:-1]] == wanted and arguments[-1].is_out:
            return other, arguments[-1].name
    return None
