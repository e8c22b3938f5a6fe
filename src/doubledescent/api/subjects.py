"""A user's model on their rows, and the loss that fits both."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.subsets import chosen_names
from doubledescent.api.users_rows import RawRows
from doubledescent.data.arrays import feature_array
from doubledescent.errors import InputError, import_extra
from doubledescent.losses import LOSSES, Loss, named_loss
from doubledescent.models.mlp.network import Network


@dataclass(frozen=True, eq=False)
class Objective:
    """What a model was trained to minimise."""

    loss: Loss
    y: np.ndarray
    weight_decay: float = 0.0
    unpenalised: tuple[str, ...] = ()  # parameter names
    warnings: tuple[str, ...] = ()


class Subject(ABC):
    """One kind of model, at the weights that it had when it was handed over."""

    linearization: Linearization  # on the training rows
    classes: np.ndarray | None = None  # of text labels, sorted

    @abstractmethod
    def linearize(self, rows: RawRows) -> Linearization:
        """The model on other rows."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.linearization.shape[1:]

    def objective(self, loss: Any, y: np.ndarray, weight_decay: float | None) -> Objective:
        """The loss as the user names it, or else the usual one for these targets."""
        if y.dtype.kind not in "biuf":
            self.classes = np.unique(y.astype(str))
        if loss is None or isinstance(loss, str):
            chosen = named_loss(loss or _usual_loss(self._numbers(y), self.linearization.shape[1]))
            return Objective(chosen, self.targets(chosen, y), weight_decay or 0.0)
        import_extra("torch", "torch", "A loss that is not given by name")
        from doubledescent.models.torch.loss import reads_parameters, torch_loss

        wrapped = torch_loss(loss, self.output_shape, self._numbers(y))
        warning = "The loss reads trainable parameters itself. They count as constants: give a penalty as weight_decay."
        return Objective(wrapped, wrapped.y, weight_decay or 0.0, warnings=(warning,) * reads_parameters(wrapped))

    def targets(self, loss: Loss, y: np.ndarray) -> np.ndarray:
        """Raw targets as the loss takes them."""
        y = self._numbers(y)
        return _named_targets(loss.name, y, self.output_shape) if loss is LOSSES.get(loss.name) else y

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        if y.dtype.kind in "biuf":
            return y.astype(np.float64 if y.dtype.kind == "f" else np.int64)
        return label_codes(y.astype(str), np.zeros(0) if self.classes is None else self.classes)


class NetworkSubject(Subject):
    """Our MLP, which takes rows that are already encoded."""

    def __init__(self, network: Network, rows: RawRows, parameters: Any) -> None:
        self.network, self.parameters = replace(network, parameters=network.parameters.astype(np.float64)), parameters
        self.linearization = self.linearize(rows)

    def linearize(self, rows: RawRows) -> Linearization:
        X = feature_array(rows.numeric().X, "X")
        if X[0].size != self.network.sizes[0]:
            raise InputError(f"The rows have {X[0].size} values, but the network takes {self.network.sizes[0]}.")
        return selected(self.network.linearize(X.astype(np.float64)), self.parameters)


def selected(linearization: Linearization, parameters: Any) -> Linearization:
    """The linearization in the parameters that the user names."""
    return linearization if parameters is None else linearization.select(chosen_names(linearization.names, parameters))


def label_codes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position among a model's classes."""
    positions = {label: code for code, label in enumerate(classes.tolist())}
    try:
        return np.array([positions[label] for label in labels.reshape(len(labels)).tolist()], dtype=np.int64)
    except KeyError as error:
        raise InputError(f"y has the class {error}, which the model does not know. Remove those rows.") from None
    except ValueError:
        raise InputError(f"y has shape {labels.shape}, but must hold one class for each row.") from None


def _usual_loss(y: np.ndarray, outputs: int) -> str:
    if outputs == 1:
        return "bce" if y.dtype.kind == "i" and np.isin(y, (0, 1)).all() else "mse"
    return "ce" if y.size == len(y) else "mse"


def _named_targets(name: str, y: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(n,) class codes or (n, K) floats."""
    count, flat = int(np.prod(shape)), y.reshape(len(y), -1)
    if name == "ce" and (count == 1 or max(shape) != count):
        remedy = 'Use loss="bce".' if count == 1 else "Pass a torch loss or a function."
        raise InputError(f'The loss "ce" needs one logit per class, but each row has outputs {shape}. {remedy}')
    if flat.shape[1] == count:
        if name != "mse" and (flat.min() < 0 or flat.max() > 1):
            raise InputError(f'y runs from {flat.min():g} to {flat.max():g}, but the loss "{name}" needs 0 to 1.')
        return flat[:, 0] if name == "bce" and count == 1 and y.dtype.kind == "i" else flat.astype(np.float64)
    if flat.shape[1] != 1:
        raise InputError(
            f"y has {flat.shape[1]} values a row, but the model has {count} outputs. They must be as many."
        )
    if (wrong := ~np.isin(flat[:, 0], np.arange(count))).any():
        raise InputError(
            f"y is {flat[wrong.argmax(), 0]:g} in row {wrong.argmax()}, but a model with {count} outputs takes the "
            f"classes 0 to {count - 1}. Renumber them, or pass a torch loss with ignore_index."
        )
    return flat[:, 0].astype(np.int64)
