"""A user's torch loss, which means that very function on the whole data set as one batch."""

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from doubledescent.analysis.backend import NUMPY
from doubledescent.errors import InputError
from doubledescent.losses import LOSSES, Loss
from doubledescent.models.torch.derivatives import agree, differentiating, gradients
from doubledescent.models.torch.precision import Float64, first_line

_FAILURES = (RuntimeError, ValueError, TypeError, IndexError, UserWarning)
_ROUNDING = 1e-12
_tensor = partial(torch.tensor, device="cpu")  # whatever the caller's default device


class _OnHost(Float64):
    """Also brings tensors that the loss holds, such as class weights, to main memory.

    With `summed`, a loss that would average sums instead, so that it divides by nothing that depends on the batch.
    """

    def __init__(self, summed: bool = False) -> None:
        super().__init__()
        self.summed = summed

    def apply(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.summed and kwargs.get("reduction") == "mean":
            kwargs = kwargs | {"reduction": "sum"}
        return func(*args, **kwargs)

    def _widen(self, value: Any) -> Any:
        return super()._widen(value.cpu() if isinstance(value, torch.Tensor) else value)


@dataclass(frozen=True, eq=False)
class TorchLoss(Loss):
    """Row i's loss is `scale` times the function on that row alone, where that adds up to the function on all rows.

    Where it does not, as with a root of a mean, `scale` is None and only whole-data results exist.
    """

    name: str
    function: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    shape: tuple[int, ...]  # of one row's outputs
    target_shape: tuple[int, ...]
    real_targets: bool
    y: np.ndarray  # the training targets
    scale: float | None = None
    summed: bool = False

    @differentiating()
    def row_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        self.require_rows("A loss per row")
        stack = _tensor(outputs.reshape(-1, outputs.shape[-1]))
        targets = np.concatenate([y] * (len(stack) // len(y)))
        return self._rows(stack, targets).detach().numpy().reshape(outputs.shape[:-1])

    @differentiating()
    def mean(self, outputs: np.ndarray, y: np.ndarray) -> float:
        return float(self._total(_tensor(outputs), y).detach()) / len(y)

    @differentiating()
    def gradients(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._slopes(outputs, y)[1].detach().numpy()

    @differentiating()
    def hessian_product(self, outputs: np.ndarray, y: np.ndarray, moves: np.ndarray) -> np.ndarray:
        point, slopes = self._slopes(outputs, y)
        products = [gradients([slopes], [point], [move])[0] for move in _tensor(moves).unbind(dim=2)]
        return torch.stack(products, dim=2).numpy()

    def hessians(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        self.require_rows("A Hessian per row")
        rows, count = outputs.shape
        NUMPY.require(4.0 * rows * count**2, f"The loss's Hessians in {count:,} outputs", "Use operator().")
        return self.hessian_product(outputs, y, np.broadcast_to(np.eye(count), (rows, count, count)))

    def factors(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self.softmax:  # autograd's 1 − q cancels where a row is saturated, and ours does not
            weights = self._softmax_weights(y)
            return np.sqrt(weights)[:, None, None] * LOSSES["ce"].factors(outputs, np.zeros(len(y), dtype=int))
        values, vectors = np.linalg.eigh(self.hessians(outputs, y))
        if not _semidefinite(values):
            raise InputError(f"The loss {self.name} is not convex in the outputs here. This needs a convex loss.")
        return np.sqrt(np.maximum(values, 0))[:, :, None] * vectors.mT

    def has_factors(self, outputs: np.ndarray, y: np.ndarray) -> bool:
        if self.scale is None:
            return False
        return self.softmax or _semidefinite(np.linalg.eigvalsh(self.hessians(outputs, y)))

    def require_rows(self, purpose: str) -> None:
        if self.scale is None:
            raise InputError(
                f"{purpose} needs a loss that is a sum or mean of one function of each row, and {self.name} is not. "
                "Use such a loss, or the spectra and matrices."
            )

    @cached_property
    def constant_hessian(self) -> float | None:  # type: ignore[override]
        if self.scale is None:
            return None
        outputs, moves = self._probe()
        found = _tensor(self.hessian_product(outputs, self.y, moves))
        ratio = float((found.numpy() * moves).sum() / (moves**2).sum())
        if ratio <= 0 or not agree(found, ratio * _tensor(moves)):
            return None
        # Far out on both sides as well, where a robust or a hinge loss stops being quadratic.
        far = (self.hessian_product(side * outputs, self.y, moves) for side in (1e12, -1e12))
        return ratio if all(agree(_tensor(each), found) for each in far) else None

    @cached_property
    def softmax(self) -> bool:  # type: ignore[override]
        """Whether Λᵢ is softmax's, times a weight that depends on the target alone."""
        outputs, moves = self._probe()
        if self.scale is None or outputs.shape[1] == 1 or self.constant_hessian:
            return False
        weights = self._softmax_weights(self.y)
        expected = weights[:, None, None] * LOSSES["ce"].hessian_product(outputs, np.zeros(len(moves), int), moves)
        found = self.hessian_product(outputs, self.y, moves)
        return bool(weights.any() and weights.min() >= 0 and agree(_tensor(found), _tensor(expected)))

    def _probe(self) -> tuple[np.ndarray, np.ndarray]:
        """Outputs at which any loss is defined, even one on probabilities, and a direction."""
        generator, shape = np.random.default_rng(0), (len(self.y), int(np.prod(self.shape)))
        return generator.uniform(0.05, 0.95, shape), generator.standard_normal((*shape, 1))

    def _softmax_weights(self, y: np.ndarray) -> np.ndarray:
        count = int(np.prod(self.shape))
        first = np.zeros((len(y), count, 1))
        first[:, 0] = 1
        return self.hessian_product(np.full((len(y), count), 0.5), y, first)[:, 0, 0] * count**2 / (count - 1)

    def _slopes(self, outputs: np.ndarray, y: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        point = _tensor(outputs, requires_grad=True)
        total = self._total(point, y)
        return point, gradients([total], [point], [torch.ones_like(total)], graph=True)[0]

    def _total(self, outputs: torch.Tensor, y: np.ndarray) -> torch.Tensor:
        """The sum of the rows' losses. Other rows than the training rows are normalised as those were."""
        if self.scale is None or np.array_equal(y, self.y):
            return len(y) * self._call(outputs, self._targets(y))
        return self._rows(outputs, y).sum()

    def _rows(self, outputs: torch.Tensor, y: np.ndarray) -> torch.Tensor:
        def alone(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            return self._call(output[None], target[None], self.summed)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a squeeze() on one row makes torch suspect broadcasting
            try:
                values = torch.vmap(alone)(outputs, self._targets(y))
            except RuntimeError:  # vmap cannot follow masks and branches; the loop gives the same numbers
                values = torch.stack([alone(*pair) for pair in zip(outputs, self._targets(y), strict=True)])
        return (self.scale or 1.0) * values

    def _targets(self, y: np.ndarray) -> torch.Tensor:
        return _tensor(y, dtype=torch.float64 if self.real_targets else None).reshape(len(y), *self.target_shape)

    def _call(self, outputs: torch.Tensor, targets: torch.Tensor, summed: bool = False) -> torch.Tensor:
        with _OnHost(summed):
            value = self.function(outputs.reshape(len(outputs), *self.shape).clone(), targets)
        if not torch.is_tensor(value) or value.numel() != 1:
            raise InputError(f'The loss {self.name} must return one number as a tensor. Use reduction="mean" or "sum".')
        return value.reshape(())


@differentiating()
def torch_loss(function: Any, shape: tuple[int, ...], y: np.ndarray) -> TorchLoss:
    """Wrap a loss module or a function of (outputs, targets). `shape` is that of one row's outputs."""
    if isinstance(function, type) or not callable(function):
        raise InputError(f'loss is {function!r}, but must be "mse", "ce", "bce", a torch loss or a function.')
    name = getattr(function, "__name__", type(function).__name__)
    function = copy.deepcopy(function) if isinstance(function, torch.nn.Module) else function
    if np.prod(shape) == 1 and (isinstance(function, torch.nn.CrossEntropyLoss) or name == "cross_entropy"):
        raise InputError(f"The loss {name} is always 0 on a model with one output. Use BCEWithLogitsLoss.")
    loss = _fitting_targets(TorchLoss(name, function, shape, y.shape[1:], y.dtype.kind == "f", y))
    for summed in (True, False):
        with suppress(*_FAILURES):
            if (scale := _row_scale(replace(loss, summed=summed))) is not None:
                return replace(loss, scale=scale, summed=summed)
    return loss


@differentiating()
def reads_parameters(loss: TorchLoss) -> bool:
    """Whether the loss depends on trainable tensors other than through the outputs, as a penalty does."""
    return loss._call(_tensor(loss._probe()[0]), loss._targets(loss.y)).requires_grad


def _fitting_targets(given: TorchLoss) -> TorchLoss:
    """The first form of the targets that the function accepts and does not broadcast against the outputs."""
    forms = [given]
    if np.prod(given.shape) == np.prod(given.target_shape):
        shapes = [given.shape, given.target_shape, *([(), (1,)] if np.prod(given.shape) == 1 else [])]
        forms = [replace(given, target_shape=shape, real_targets=True) for shape in shapes] + forms
    elif np.prod(given.target_shape) == 1:
        forms.append(replace(given, target_shape=()))
    outputs, problems = _tensor(given._probe()[0]), []
    for form in forms:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "Using a target size")
                if len(forms) > 2 and _broadcasts(form, outputs):
                    problems.append("it compares every row's outputs with every target")
                    continue
                form._call(outputs, form._targets(form.y))
            return form
        except InputError:
            raise
        except _FAILURES as error:
            problems.append(first_line(error).partition(". ")[0])
    raise InputError(
        f"The loss {given.name} fails on outputs of shape {(len(given.y), *given.shape)} and {given.y.dtype} targets "
        f"of shape {given.y.shape}: {problems[0]}. Pass the targets that the model was trained on."
    )


def _broadcasts(loss: TorchLoss, outputs: torch.Tensor) -> bool:
    """A loss that pairs every output with every target does not notice when the targets change places."""
    outputs = outputs[:2000]  # a broadcast takes the square of this
    targets = loss._targets((np.arange(outputs.numel()) % 2).reshape(outputs.shape))
    try:
        before, after = (loss._call(outputs, each) for each in (targets, targets.roll(1, dims=0)))
        flipped = loss._call(outputs, torch.zeros_like(targets))
    except RuntimeError:  # it holds a weight for each row, say, and runs on all of them or none
        return False
    return not torch.equal(targets, targets.roll(1, dims=0)) and agree(after, before) and not agree(flipped, before)


def _row_scale(loss: TorchLoss) -> float | None:
    """The c for which c times the rows' own losses average to the whole, in value and in gradient."""
    outputs = _tensor(loss._probe()[0], requires_grad=True)
    totals = [len(loss.y) * loss._call(outputs, loss._targets(loss.y)), loss._rows(outputs, loss.y).sum()]
    whole, rows = (gradients([total], [outputs], [torch.ones_like(total)])[0] for total in totals)
    scale = float((whole * rows).sum() / (rows * rows).sum())
    matches = agree(scale * rows, whole) and agree(scale * totals[1].detach(), totals[0].detach(), 1e-9)
    return scale if scale > 0 and matches else None


def _semidefinite(values: np.ndarray) -> bool:
    return bool(values.min() >= -_ROUNDING * np.abs(values).max())
