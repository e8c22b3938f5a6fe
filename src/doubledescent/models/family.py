"""The Family seam: all that a sweep knows about models."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from doubledescent.errors import InputError
from doubledescent.training import Training

if TYPE_CHECKING:
    from doubledescent.analysis.linearization import Linearization
    from doubledescent.data.rows import Split
    from doubledescent.losses import Loss

Width = int | tuple[int, ...]
State = dict[str, np.ndarray]

METRICS = ("train_loss", "validation_loss", "test_loss", "train_error", "test_error")


@dataclass(frozen=True)
class Cell:
    """One training. Its outcome is a pure function of these settings and the data."""

    width: Width | None  # a tuple gives each hidden layer's own; None where the family has no width
    samples: int
    seed: int  # for the initial weights and the batch order
    replicate: int  # which draw of the rows
    training: Training
    checkpoints: tuple[int, ...] = ()  # epochs to score at; training halts at the last. Empty: fit to the end
    snapshots: bool = False  # keep the weights of every checkpoint, and not only of the last
    carved: bool = False  # validation rows are carved out of the training rows
    tuned: bool = False  # the family chooses its own penalty, on training rows alone
    parameters: tuple[tuple[str, Any], ...] = ()  # settings of a scikit-learn estimator


@dataclass(frozen=True)
class Shape:
    """The shape of one encoded row, and the number of outputs."""

    inputs: tuple[int, ...]
    outputs: int


@dataclass(frozen=True, eq=False)
class Problem:
    """The data and the loss that cells train on. A trainer that sees `cancelled` set raises CancelledError."""

    loss: "Loss"
    split: Callable[[Cell], "Split"]
    cancelled: threading.Event = field(default_factory=threading.Event)

    def shape(self, cell: Cell) -> Shape:
        """One-hot and ordinal encodings are fitted per split, so the shape belongs to the cell."""
        split = self.split(cell)
        classes = split.encoder.classes
        outputs = split.train.y.shape[1] if classes is None else 1 if self.loss.name == "bce" else len(classes)
        return Shape(split.train.X.shape[1:], outputs)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What training a cell gave. Each metric has one entry per checkpoint (one in all if there are none)."""

    status: str  # "ok", "diverged" or "failed"
    metrics: dict[str, np.ndarray]  # by the names in METRICS; NaN where undefined, and from a divergence on
    state: State = field(default_factory=dict)  # each array has a leading axis over the kept checkpoints
    parameters: int | None = None
    learning_rate: float | tuple[float, ...] | None = None  # as used, where the cell left it to the family
    weight_decay: float | None = None  # as chosen, where the cell is tuned
    message: str = ""


class Fitted(Protocol):
    """A model at given weights. It takes encoded rows and works in the encoder's scaled target units."""

    def outputs(self, X: np.ndarray) -> np.ndarray:
        """(n, K) raw outputs, in float64."""

    def linearize(self, X: np.ndarray) -> "Linearization":
        """The model's linearization on these rows."""


class Family(ABC):
    """Builds and trains a model of a given size."""

    iterative = True  # trains by epochs on every axis, so it has checkpoints and can stop early
    closed_form = False  # scores by exact leave-one-out where a split has no test rows, and takes tuned cells
    threaded = True  # batches may train in several threads at once
    differentiable = True  # its models can be linearised
    built_in = True  # `describe` is enough to rebuild it
    forecast_tested = True  # the threshold forecast has been checked against sweeps of it

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """JSON with a "name", from which a built-in family is rebuilt."""

    def default_loss(self, classifies: bool) -> str:
        """The loss where the user names none."""
        return "ce" if classifies and not self.closed_form else "mse"

    def on(self, device: str) -> "Family":
        """The same family on a torch device."""
        if device != "cpu":
            raise InputError(f"device is {device!r}, but only networks train off the CPU. Leave it out.")
        return self

    def identity(self, cell: Cell, problem: Problem) -> str:
        """What a cell's hash must cover beyond `describe`: for a user's model, what was really built."""
        return ""

    def settle(self, training: Training, cell: Cell, problem: Problem) -> Training:
        """Fill in the epochs and the batch size from the data, and refuse settings that the family cannot honour."""
        return training

    @abstractmethod
    def parameter_count(self, cell: Cell, shape: Shape) -> int | None:
        """The number of trainable parameters, if it is known before training."""

    def max_width(self, shape: Shape) -> int | None:
        """The widest that a model can be on these rows, if there is a limit."""
        return None

    @abstractmethod
    def seconds(self, cell: Cell, problem: Problem) -> float:
        """A rough time to train the cell on one core."""

    def jacobian_seconds(self, cell: Cell, problem: Problem) -> float:
        """A rough time on one core for the Jacobians of layers that are not dense, and so cannot stay factored."""
        return 0.0

    def unpenalised(self, linearization: "Linearization") -> np.ndarray | None:
        """A (p,) mask of the parameters that weight decay spares, if there are any."""
        return None

    def memory(self, cell: Cell, problem: Problem) -> float:
        """Roughly the bytes that training the cell takes, beside the data."""
        return 32.0 * (self.parameter_count(cell, problem.shape(cell)) or 0)

    def batches(self, cells: Sequence[Cell]) -> list[list[Cell]]:
        """Group the cells that are faster to train together. Grouping never changes an outcome."""
        return [[cell] for cell in cells]

    @abstractmethod
    def train(self, cells: Sequence[Cell], problem: Problem) -> Iterator[Outcome]:
        """Train one batch, and yield the outcomes in order."""

    @abstractmethod
    def initial(self, cell: Cell, shape: Shape) -> Fitted:
        """The cell's model before training."""

    @abstractmethod
    def restore(self, cell: Cell, shape: Shape, state: State) -> Fitted:
        """The cell's model at one kept checkpoint: `state` is an outcome's without the leading axis."""
