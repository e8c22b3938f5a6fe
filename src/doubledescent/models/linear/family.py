"""The sweep families "linear" and "random-features": least squares on nested features, solved exactly."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from doubledescent.analysis.ridge.design import Design, slices
from doubledescent.analysis.ridge.factors import quick_factors
from doubledescent.errors import InputError
from doubledescent.losses import dense_targets
from doubledescent.models.family import Cell, Family, Outcome, Problem, Shape, State
from doubledescent.models.linear.fitting import GROUP_FOLDS, Fitter, several_groups
from doubledescent.models.linear.nested import NestedRidge
from doubledescent.models.linear.outcomes import FeatureMap, held_out_outputs, outcome, outputs_from
from doubledescent.remedies.ridge.relu_features import draw_units, relu_features
from doubledescent.training import Training

if TYPE_CHECKING:
    from doubledescent.analysis.linearization import Linearization

_FLOPS = 3e10  # of matrix products on one core, for rough times
_MOST_EPOCHS = 10**7
_COSTLY_FEATURE = 5e5  # operations for one feature of all held-out rows, from which float32 pays


@dataclass(frozen=True, eq=False)
class LinearModel:
    """f(x) = features(x)·coef + intercept. `coef` is (width, K)."""

    features: FeatureMap
    coef: np.ndarray
    intercept: np.ndarray

    def outputs(self, X: np.ndarray) -> np.ndarray:
        blocks = [self.features(X[rows]) @ self.coef for rows in slices(max(len(X), 1), len(self.coef), least=256)]
        return np.concatenate(blocks) + self.intercept

    def linearize(self, X: np.ndarray) -> "Linearization":
        from doubledescent.analysis.factored import linear_linearization

        return linear_linearization(self.features(X), self.coef.T, self.intercept)


class _LeastSquaresFamily(Family):
    """Weight decay spares the intercept. Every fit is in float64; the training's dtype only lets many held-out rows
    be scored in float32, where that is checked to be accurate.
    """

    iterative = False
    closed_form = True

    @abstractmethod
    def feature_map(self, inputs: int, width: int, seed: int) -> FeatureMap:
        """From encoded rows to (n, width) features. For one seed, a narrower map gives a wider one's first columns."""

    @abstractmethod
    def feature_flops(self, inputs: int) -> float:
        """The work of one feature of one row."""

    def parameter_count(self, cell: Cell, shape: Shape) -> int:
        return (_width(cell) + 1) * shape.outputs

    def unpenalised(self, linearization: "Linearization") -> np.ndarray:
        mask = np.zeros(linearization.size, dtype=bool)
        if "bias" in linearization.names:
            mask[linearization.names["bias"]] = True
        return mask

    def settle(self, training: Training, cell: Cell, problem: Problem) -> Training:
        name, widest = self.describe()["name"], self.max_width(problem.shape(cell))
        if problem.loss.name != "mse":
            raise InputError(f'The loss is "{problem.loss.name}", but the {name} model is least squares. Use "mse".')
        if widest is not None and _width(cell) > widest:
            raise InputError(
                f"The width is {cell.width:,}, but the rows have only {widest:,} features to keep. "
                "The random-features model can be wider."
            )
        _refuse_unused(training, name, bool(cell.checkpoints))
        if not cell.checkpoints or training.epochs:
            return training
        return replace(training, epochs=self._epochs_to_converge(cell, problem))

    def _epochs_to_converge(self, cell: Cell, problem: Problem) -> int:
        """A power of ten by which the default step has fitted the slowest direction."""
        X = problem.split(cell).train.X
        features = self._features(cell, problem.shape(cell))(X)
        eigenvalues = quick_factors(Design.of(features, np.zeros((len(X), 1)))).eigenvalues
        condition = eigenvalues.max() / eigenvalues.min() if eigenvalues.size else 1.0
        return min(10 ** math.ceil(math.log10(30 * condition)), _MOST_EPOCHS)

    def seconds(self, cell: Cell, problem: Problem) -> float:
        split, width, rows = problem.split(cell), _width(cell), cell.samples
        side = min(rows, width)
        work = 0.5 * rows * width * side + (14 if cell.tuned or cell.checkpoints else 1) * side**3
        if split.test is None and cell.checkpoints:
            work *= rows
        elif split.test is None and cell.tuned:
            work = GROUP_FOLDS * work if split.train.groups is not None else work + 12 * rows**2 * (side + 200)
        scored = sum(len(part) for part in (split.train, split.validation, split.test) if part is not None)
        # Neighbouring widths share their features, so each pays for about a third of its own.
        return 2e-3 + (work + scored * width * self.feature_flops(split.train.X[0].size) / 3) / _FLOPS

    def memory(self, cell: Cell, problem: Problem) -> float:
        width, rows, shape = _width(cell), cell.samples, problem.shape(cell)
        square = rows if problem.split(cell).test is None and cell.tuned else min(rows, width)
        weights = self.feature_flops(math.prod(shape.inputs)) / 2 + 3 * shape.outputs * max(len(cell.checkpoints), 1)
        return 8.0 * (width * (3 * rows + weights) + 6 * square**2)

    def batches(self, cells: Sequence[Cell]) -> list[list[Cell]]:
        """Cells on the same rows. The threshold's two sides share only features, so they part to give threads work."""
        few = len({_shared_work(cell) for cell in cells}) < 2
        return _grouped(cells, lambda cell: (_shared_work(cell), (few or cell.tuned) and _width(cell) >= cell.samples))

    def train(self, cells: Sequence[Cell], problem: Problem) -> Iterator[Outcome]:
        outcomes: dict[Cell, Outcome] = {}
        for nested in _grouped(cells, _shared_work):
            outcomes.update(zip(nested, self._train_nested(nested, problem), strict=True))
        return (outcomes[cell] for cell in cells)

    def _train_nested(self, cells: list[Cell], problem: Problem) -> list[Outcome]:
        def check_cancelled() -> None:
            if problem.cancelled.is_set():
                raise CancelledError

        widest = cells[-1]
        split, shape = problem.split(widest), problem.shape(widest)
        features, targets = self._features(widest, shape), dense_targets(split.train.y, shape.outputs)
        leaves_out = split.test is None or split.validation is None
        nested = NestedRidge(features(split.train.X), targets, [_width(cell) for cell in cells], leaves_out)
        groups = several_groups(split.train.groups)
        fitter = Fitter(nested, targets, groups, split.test is None, check_cancelled)
        fits = [fitter.fit(cell, _width(cell)) for cell in cells]
        outputs = {split.train: outputs_from(fits, [nested.centred])}
        fits = [fit.uncentred(nested.mean) for fit in fits]
        del nested, fitter  # their memory then serves the held-out rows
        for rows in filter(None, (split.validation, split.test)):
            costly = len(rows) * self.feature_flops(math.prod(shape.inputs)) > _COSTLY_FEATURE
            quick = partial(features, dtype=np.float32) if costly and widest.training.dtype == "float32" else None
            outputs[rows] = held_out_outputs(fits, rows, features, quick)
        return [
            outcome(cell, fit, {rows: found[index] for rows, found in outputs.items()}, split, problem.loss)
            for index, (cell, fit) in enumerate(zip(cells, fits, strict=True))
        ]

    def _features(self, cell: Cell, shape: Shape) -> Callable[..., np.ndarray]:
        inputs = math.prod(shape.inputs)
        features = self.feature_map(inputs, _width(cell), cell.seed)
        return lambda X, dtype=np.float64: features(np.asarray(X, dtype=dtype).reshape(len(X), inputs))

    def initial(self, cell: Cell, shape: Shape) -> LinearModel:
        state = {"coef": np.zeros((_width(cell), shape.outputs)), "intercept": np.zeros(shape.outputs)}
        return self.restore(cell, shape, state)

    def restore(self, cell: Cell, shape: Shape, state: State) -> LinearModel:
        return LinearModel(self._features(cell, shape), state["coef"], state["intercept"])


@dataclass(frozen=True)
class LinearFamily(_LeastSquaresFamily):
    """Least squares on `width` of the encoded columns: the first in an order that each seed draws, or in their own."""

    shuffle: bool = True

    def describe(self) -> dict[str, Any]:
        return {"name": "linear", "shuffle": self.shuffle}

    def max_width(self, shape: Shape) -> int:
        return math.prod(shape.inputs)

    def feature_map(self, inputs: int, width: int, seed: int) -> FeatureMap:
        kept = (np.random.default_rng(seed).permutation(inputs) if self.shuffle else np.arange(inputs))[:width]
        return lambda X: X.take(kept, axis=1)

    def feature_flops(self, inputs: int) -> float:
        return 2.0


@dataclass(frozen=True)
class RandomFeaturesFamily(_LeastSquaresFamily):
    """Least squares on `width` fixed ReLU units: those of `RandomReLUFeatures(width, random_state=seed)`."""

    def describe(self) -> dict[str, Any]:
        return {"name": "random-features"}

    def feature_map(self, inputs: int, width: int, seed: int) -> FeatureMap:
        weights, biases = draw_units(inputs, width, seed)
        units = cache(lambda dtype: (weights.astype(dtype, copy=False), biases.astype(dtype)))
        return lambda X: relu_features(X, *units(X.dtype))

    def feature_flops(self, inputs: int) -> float:
        return 2.0 * inputs


def _width(cell: Cell) -> int:
    if not isinstance(cell.width, int):
        raise InputError(f"The width is {cell.width}, but this model has one layer, so it must be a whole number.")
    return cell.width


def _shared_work(cell: Cell) -> Hashable:
    return cell.samples, cell.replicate, cell.seed, cell.carved, cell.training.dtype


def _grouped(cells: Sequence[Cell], key: Callable[[Cell], Hashable]) -> list[list[Cell]]:
    """The cells of each key, in order of width."""
    groups = defaultdict(list)
    for cell in sorted(cells, key=_width):
        groups[key(cell)].append(cell)
    return list(groups.values())


def _refuse_unused(training: Training, name: str, descends: bool) -> None:
    unused = ["batch_size", "optimizer", "momentum", *(() if descends else ("epochs", "learning_rate"))]
    how = "runs plain full-batch gradient descent" if descends else "is solved exactly except on the epochs axis"
    for setting in unused:
        if (value := getattr(training, setting)) != getattr(Training(), setting):
            raise InputError(f"{setting} is {value}, but the {name} model {how}. Leave {setting} out.")
    if isinstance(training.learning_rate, tuple):
        raise InputError(f"learning_rate is {training.learning_rate}, but the {name} model has one layer. Give one.")
