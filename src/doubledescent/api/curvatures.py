"""`dd.curvature`: the exact curvature of any model that a user brings."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.linearization import Linearization
from doubledescent.api.subjects import NetworkSubject, Subject
from doubledescent.api.users_rows import RawRows, read_rows
from doubledescent.data.arrays import as_array
from doubledescent.errors import InputError, check_number
from doubledescent.models.mlp.network import Network


@runtime_checkable
class KnowsCurvature(Protocol):
    """A model from a run, which knows its own rows, loss, initial weights and how to retrain."""

    def curvature(
        self, data: Any, *, loss: Any, weight_decay: Any, initial: Any, parameters: Any, target: Any, groups: Any
    ) -> Curvature: ...

    def as_trained(self, found: Curvature) -> tuple[Curvature, int | None]: ...


def curvature(
    model: Any,
    data: Any = None,
    loss: Any = None,
    weight_decay: float | None = None,
    initial: Any = None,
    *,
    parameters: str | Sequence[str] | None = None,
    target: Any = None,
    groups: Any = None,
) -> Curvature:
    """The curvature of a model's loss on its training rows, in float64. The model is copied, and left as it was.

    model: a torch module, a model from a run, or a fitted scikit-learn linear or logistic model or Pipeline.
    data: (X, y), a DataLoader, a Dataset, a name, or a file or DataFrame with `target`. It is passed on unscaled.
    loss: "mse", "ce", "bce", a torch loss, or a function of (outputs, targets) on the whole data set as one batch.
    weight_decay: w in ½·w·‖θ‖². By default the model's own, which is 0 for a torch module. It is added to no matrix.
    initial: the model before training, for the analyses that compare with it.
    parameters: names of parameters or modules, patterns with *, or "last-layer". By default all that are trainable.
    groups: a label for each row, or a column's name, for leaving out whole groups.

    >>> from sklearn.linear_model import LinearRegression
    >>> X, y = np.array([[1.0, 1.0], [-1.0, -1.0]]), np.array([1.0, 2.0])
    >>> curvature(LinearRegression().fit(X, y), (X, y)).spectrum().eigenvalues.round(12)
    array([2., 1., 0.])
    """
    weight_decay = None if weight_decay is None else check_number("weight_decay", weight_decay)
    if isinstance(model, KnowsCurvature) and not is_module(model):
        if hasattr(data, "batch_sampler"):
            rows = read_rows(data)
            data = rows.X, rows.y
        return model.curvature(
            data,
            loss=loss,
            weight_decay=weight_decay,
            initial=initial,
            parameters=parameters,
            target=target,
            groups=groups,
        )

    kind, rows = _subject_type(model), read_rows(data, target, groups)
    subject = kind(model, rows, parameters)
    linearization = _with_targets(subject.linearization, rows)
    objective = subject.objective(loss, rows.y, weight_decay)

    def on_rows(other: Any) -> tuple[Linearization, np.ndarray]:
        found = read_rows(other, target if _is_table(other) else None)
        return _with_targets(subject.linearize(found), found), subject.targets(objective.loss, found.y)

    def on_inputs(other: Any) -> Linearization:
        if isinstance(other, str | os.PathLike) or hasattr(other, "batch_sampler") or _is_pair_for(other, rows):
            return on_rows(other)[0]
        return subject.linearize(RawRows([other], rows.y, columns=rows.columns if _is_table(other) else None))

    untrained = None if initial is None else _alike(initial, rows, parameters, linearization)
    return Curvature(
        linearization,
        objective.loss,
        objective.y,
        objective.weight_decay,
        unpenalised=_mask(linearization, objective.unpenalised),
        groups=rows.groups,
        index=rows.index,
        initial=None if untrained is None else lambda: untrained,
        on_rows=on_rows,
        on_inputs=on_inputs,
        outputs_of=lambda other: _outputs(other, rows),
        warnings=objective.warnings,
    )


def is_module(model: Any) -> bool:
    """Whether it is a torch module. Nobody holds one without having imported torch."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _subject_type(model: Any) -> Callable[[Any, RawRows, Any], Subject]:
    if is_module(model):
        from doubledescent.api.torch_subject import TorchSubject

        return TorchSubject
    if isinstance(model, Network):
        return NetworkSubject
    if hasattr(model, "get_params") and not isinstance(model, type):
        from doubledescent.api.sklearn_subject import EstimatorSubject

        return EstimatorSubject
    raise InputError(
        f"model is of type {type(model).__name__}, but must be a torch module, a model from a run, "
        "or a fitted scikit-learn linear or logistic model."
    )


def _outputs(model: Any, rows: RawRows) -> np.ndarray:
    """The outputs of a model, or of a plain function of the inputs."""
    if callable(model) and not is_module(model):
        return np.concatenate([as_array(model(X), "the outputs") for X in rows.numeric().batches], dtype=np.float64)
    return _subject_type(model)(model, rows, None).linearization.outputs


def _with_targets(linearization: Linearization, rows: RawRows) -> Linearization:
    if len(linearization) != len(rows.y):
        raise InputError(f"X has {len(linearization):,} rows and y has {len(rows.y):,}. They must be as many.")
    return linearization


def _alike(initial: Any, rows: RawRows, parameters: Any, trained: Linearization) -> Linearization:
    if isinstance(initial, dict):
        raise InputError("initial is a dict, but must be a model. Load those weights into a copy of the model.")
    untrained = _subject_type(initial)(initial, rows, parameters).linearization
    if (list(untrained.names.values()), untrained.shape) != (list(trained.names.values()), trained.shape):
        raise InputError("initial has other parameters than the model. Pass a copy of it from before training.")
    return untrained


def _mask(linearization: Linearization, names: tuple[str, ...]) -> np.ndarray | None:
    places = [place for name, place in linearization.names.items() if name in names]
    if not places:
        return None
    mask = np.zeros(linearization.size, dtype=bool)
    mask[np.r_[tuple(places)]] = True
    return mask


def _is_table(data: Any) -> bool:
    return hasattr(data, "columns") or (isinstance(data, str | os.PathLike) and not str(data).endswith(".npz"))


def _is_pair_for(data: Any, rows: RawRows) -> bool:
    """Whether a tuple is (X, y), and not the several inputs of a model that takes several."""
    takes_several = isinstance(rows.batches[0], tuple | list) and hasattr(rows.batches[0][0], "shape")
    return isinstance(data, tuple) and (not takes_several or isinstance(data[0], tuple | list))
