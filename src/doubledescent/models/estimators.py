"""The family of a scikit-learn estimator or Pipeline, swept over samples or over one of its parameters."""

import difflib
import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import ThreadpoolController

from doubledescent.data.arrays import seeded_global_generators
from doubledescent.data.names import listed
from doubledescent.data.rows import Split
from doubledescent.errors import InputError
from doubledescent.losses import Loss
from doubledescent.models.estimator_ensembles import first_members, size_parameter
from doubledescent.models.estimator_outputs import FittedEstimator, estimator_inputs
from doubledescent.models.family import METRICS, Cell, Family, Outcome, Problem, Shape, State
from doubledescent.models.identity import Identity
from doubledescent.models.processes import UnfaithfulCopyError, run_alone
from doubledescent.models.scoring import score
from doubledescent.training import Training

_ENCODERS = {"ColumnTransformer", "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}
_NEED_OWN_UNITS = {"TransformedTargetRegressor", "PoissonRegressor", "GammaRegressor", "TweedieRegressor"}
_shared_generators = threading.Lock()


class EstimatorFamily(Family):
    """Each cell fits a clone. No fitted estimator is stored, since that would take a pickle: `refit` makes it again."""

    iterative = False
    differentiable = False
    built_in = False

    def __init__(self, estimator: Any) -> None:
        self.label = type(estimator).__name__
        try:
            self.estimator = clone(estimator)
        except (TypeError, RuntimeError, AttributeError) as error:
            raise InputError(f"{self.label} cannot be cloned, as every fit needs: {error}") from error
        if not any(hasattr(kind, "predict") for kind in (self.estimator, type(self.estimator))):
            raise InputError(f"{self.label} has no predict method. Pass a classifier or a regressor.")
        self.takes_raw_columns = _prepares_its_own_rows(self.estimator)
        identity = Identity(self.estimator)
        self._digest = identity.digest
        self._draws_globally = any("rand" in name and name != "random_state" for name in identity.names)
        # Code that draws from the global generators while it predicts would see them in another state.
        self._size_parameter = None if self._draws_globally else size_parameter(self.estimator)

    def describe(self) -> dict[str, Any]:
        return {"name": "estimator", "estimator": self.label}

    def identity(self, cell: Cell, problem: Problem) -> str:
        return self._digest + Identity(cell.parameters).digest

    def default_loss(self, classifies: bool) -> str:
        """Cross-entropy needs probabilities. A classifier without them is scored by squared loss."""
        return "ce" if classifies and hasattr(self.estimator, "predict_proba") else "mse"

    def check_parameter(self, name: str) -> None:
        """Refuse a name that `set_params` would not take."""
        known = list(self.estimator.get_params())
        if name not in known:
            close = [each for each in known if each.endswith(f"__{name}")] or difflib.get_close_matches(
                str(name), known
            )
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {listed(known, 20)}."
            raise InputError(f"{self.label} has no parameter {name!r}. {hint}")

    def settle(self, training: Training, cell: Cell, problem: Problem) -> Training:
        if training != Training():
            raise InputError(f"{self.label} trains itself, so training options do not apply. Set its own parameters.")
        estimator, has_classes = self._configured(cell), problem.split(cell).encoder.classes is not None
        classifier, regressor = _kinds(estimator)
        if classifier and not has_classes:
            raise InputError(
                f"{self.label} is a classifier, but the targets are read as real numbers. "
                "Use a regressor, or pass task='classification' (--task)."
            )
        if regressor and has_classes:
            raise InputError(
                f"{self.label} is a regressor, but the targets are read as classes. "
                "Use a classifier, or pass task='regression' (--task)."
            )
        scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        if problem.loss.name != "mse" and not scores:
            raise InputError(
                f'{self.label} gives no probabilities or scores for {problem.loss.name!r}. Use loss="mse".'
            )
        return training

    def parameter_count(self, cell: Cell, shape: Shape) -> None:
        return None

    def seconds(self, cell: Cell, problem: Problem) -> float:
        """Nothing is known of the estimator, so this is a linear solve, or a tree's cost for each of its members."""
        rows, features = cell.samples, math.prod(problem.shape(cell).inputs)
        settings = self.estimator.get_params() | dict(cell.parameters)
        members = sum(
            value for name, value in settings.items() if name.endswith("n_estimators") and isinstance(value, int)
        )
        return (
            5e-3 + 1e-9 * rows * features * min(rows, features) + members * (1e-3 + 1e-6 * rows * math.sqrt(features))
        )

    def memory(self, cell: Cell, problem: Problem) -> float:
        return 32.0 * cell.samples * math.prod(problem.shape(cell).inputs)

    def batches(self, cells: Sequence[Cell]) -> list[list[Cell]]:
        """Ensembles that differ only in size come from one fit of the largest."""
        batches = defaultdict(list)
        for place, cell in enumerate(cells):
            others = dict(cell.parameters)
            size = others.pop(self._size_parameter or "", None)
            shares = type(size) is int and size > 0
            batches[repr(replace(cell, parameters=tuple(others.items()))) if shares else place].append(cell)
        return list(batches.values())

    def train(self, cells: Sequence[Cell], problem: Problem) -> Iterator[Outcome]:
        done: dict[int, Outcome] = {}
        for batch in self.batches(cells):
            if problem.cancelled.is_set():
                raise CancelledError
            work = partial(
                self._outcomes, batch, problem.split(batch[0]), problem.loss, self.identity(batch[0], problem)
            )
            done.update(zip(map(id, batch), run_alone(work, problem.cancelled, __name__), strict=True))
        yield from (done[id(cell)] for cell in cells)

    def refit(self, cell: Cell, problem: Problem) -> FittedEstimator:
        """The cell's model, fitted again from the same rows and seed."""
        estimator = self._configured(cell)
        with self._repeatable(estimator, cell.seed):
            return self._fit(estimator, problem.split(cell), problem.loss.name)

    def initial(self, cell: Cell, shape: Shape) -> NoReturn:
        raise InputError(f"{self.label} has no state before it is fitted.")

    def restore(self, cell: Cell, shape: Shape, state: State) -> NoReturn:
        raise InputError(f"A fitted {self.label} is not stored. It has to be fitted again.")

    def _outcomes(
        self, batch: list[Cell], split: Split, loss: Loss, identity: str, _: Any, in_helper: bool
    ) -> list[Outcome]:
        # A helper imports the user's code afresh, and so may find other code or other globals.
        if in_helper and Identity(self.estimator).digest + Identity(batch[0].parameters).digest != identity:
            raise UnfaithfulCopyError
        sizes = [dict(cell.parameters).get(self._size_parameter or "", 0) for cell in batch]
        largest = batch[sizes.index(max(sizes))]
        estimator = self._configured(largest)
        with self._repeatable(estimator, largest.seed):
            fitted = self._fit(estimator, split, loss.name)
            if len(batch) == 1:
                return [_scored(fitted, split, loss)]
            return [_scored(replace(fitted, estimator=first_members(estimator, size)), split, loss) for size in sizes]

    def _configured(self, cell: Cell) -> Any:
        """A clone with the cell's parameters, in which each unset random_state comes from the cell's seed."""
        for name, _ in cell.parameters:
            self.check_parameter(name)
        estimator = clone(self.estimator)
        if cell.parameters:
            estimator.set_params(**{name: clone(value, safe=False) for name, value in cell.parameters})
        unseeded = [part for part in _parts(estimator) if getattr(part, "random_state", 0) is None]
        for place, part in enumerate(unseeded):  # splitters, too, have a random_state, but no set_params
            part.random_state = (cell.seed + 7919 * place) % 2**32
        return estimator

    @contextmanager
    def _repeatable(self, estimator: Any, seed: int) -> Iterator[None]:
        """One OpenMP thread, since cells fill the cores, and no other fit on a generator that this one uses."""
        with ExitStack() as stack:
            stack.enter_context(_openmp().limit(limits=1))
            if self._draws_globally or any(map(_uses_libsvm_generator, _parts(estimator))):
                stack.enter_context(_shared_generators)
                stack.enter_context(seeded_global_generators(seed))
            yield

    def _fit(self, estimator: Any, split: Split, loss: str) -> FittedEstimator:
        rows, encoder = split.train, split.encoder
        labels, own_units = encoder.classes, any(map(_needs_own_units, _parts(estimator)))
        if labels is not None:
            # The user's own labels, which class_weight refers to. scikit-learn takes fractions for real targets.
            labels = np.arange(len(labels)) if labels.dtype.kind == "f" else labels
            y = labels[rows.y]
        else:
            y = rows.y * encoder.target_scale + encoder.target_offset if own_units else rows.y.copy()
            if own_units:
                y[np.abs(y) < 1e-12 * encoder.target_scale] = 0  # rounding must not make a count of 0 negative
            y = y[:, 0] if y.shape[1] == 1 else y
        grouped = rows.groups is not None and has_fit_parameter(estimator, "groups")
        estimator.fit(
            estimator_inputs(rows.X, self.takes_raw_columns), y, **({"groups": rows.groups} if grouped else {})
        )
        return FittedEstimator(estimator, loss, encoder, labels, own_units, self.takes_raw_columns)


def _scored(fitted: FittedEstimator, split: Split, loss: Loss) -> Outcome:
    metrics = score(lambda rows: fitted.outputs(rows.X)[None], split, loss)
    scored = ["train_loss"] + ["test_loss"] * (split.test is not None)
    if not all(np.isfinite(metrics[name]).all() for name in scored):
        undefined = {name: np.full(1, np.nan) for name in METRICS}
        return Outcome("diverged", undefined, message="The estimator's predictions are not finite.")
    return Outcome("ok", metrics, parameters=fitted.parameter_count())


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _parts(estimator: Any) -> list[Any]:
    """The estimator and the values of all its nested parameters."""
    return [estimator, *(value for value in estimator.get_params().values() if not isinstance(value, type))]


def _is_one_of(part: Any, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(part).__mro__)


def _kinds(estimator: Any) -> tuple[bool, bool]:
    """Whether it declares itself a classifier, and a regressor. A user's own class may declare neither."""
    tagged = all(hasattr(part, "__sklearn_tags__") for part in _parts(estimator) if hasattr(part, "fit"))
    return tagged and is_classifier(estimator), tagged and is_regressor(estimator)


def _prepares_its_own_rows(estimator: Any) -> bool:
    """Whether it picks or encodes columns, or starts with code of the user's own that may do so."""
    parts = _parts(estimator)
    firsts = [
        part[0] for part in parts if isinstance(part, Pipeline) and len(part) > 1 and hasattr(part[0], "get_params")
    ]
    starts = [part for first in firsts for part in _parts(first) if hasattr(part, "transform")]
    return any(_is_one_of(part, _ENCODERS) for part in parts) or any(
        _is_one_of(part, {"FunctionTransformer"})
        or not type(part).__module__.startswith(("sklearn.", "doubledescent."))
        for part in starts
    )


def _needs_own_units(part: Any) -> bool:
    """Centred targets would be negative, or would reach the user's own transform in other units."""
    return part in ("poisson", "gamma") if isinstance(part, str) else _is_one_of(part, _NEED_OWN_UNITS)


def _uses_libsvm_generator(part: Any) -> bool:
    """liblinear and libsvm keep one generator for the whole process."""
    if isinstance(part, str):
        return part == "liblinear"
    return _is_one_of(part, {"LinearSVC", "LinearSVR"}) or getattr(part, "probability", False) is True
