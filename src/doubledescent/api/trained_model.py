"""A model from a run, which takes rows as the user has them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.ties import group_codes
from doubledescent.api.curvatures import is_module
from doubledescent.api.run_curvature import RunReader, stored_curvature
from doubledescent.data.arrays import as_array
from doubledescent.data.rows import Rows
from doubledescent.errors import InputError, check_choice, check_number
from doubledescent.losses import softmax
from doubledescent.sweeps.experiment import Experiment
from doubledescent.sweeps.record import Setting
from doubledescent.sweeps.stored_model import StoredModel


class TrainedModel:
    """`row` is its row of the run's table, and `classes` its labels in the order of its outputs."""

    def __init__(self, stored: StoredModel, row: pd.Series, setting: Setting, experiment: Experiment | None) -> None:
        self._stored, self.row, self._setting, self._experiment = stored, row, setting, experiment
        self.classes = stored.encoder.classes

    def predict(self, X: Any) -> np.ndarray:
        """Class labels, or targets in their own units, for raw rows."""
        return self.decode(self._stored.fitted.outputs(self.encode(X)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, classes) probabilities of a model that was trained with "ce" or "bce"."""
        if self._stored.loss.name == "mse":
            raise InputError("A model that was trained with squared loss gives no probabilities. Use outputs().")
        logits = self.outputs(X)
        return softmax(np.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits)

    def outputs(self, X: Any) -> np.ndarray:
        """(n, K) logits, scores or real targets, for raw rows."""
        return self._stored.outputs(self.encode(X))

    def encode(self, X: Any) -> np.ndarray:
        """Raw rows as the network takes them: filled, one-hot encoded and scaled as in training."""
        if isinstance(X, str | os.PathLike):
            from doubledescent.data.tables import read_table

            X = read_table(Path(X).expanduser())
        return self._stored.encoder.transform(X)

    def decode(self, outputs: Any) -> np.ndarray:
        """Labels, or targets in their own units, from the network's outputs."""
        return self._stored.encoder.decode(np.asarray(outputs))

    def to_torch(self) -> Any:
        """The network as a torch module. It takes `encode(X)`, and `decode` reads its outputs."""
        if not hasattr(self._stored.fitted, "to_torch"):
            raise InputError("Only a network converts to a torch module. Use predict() for this model.")
        return self._stored.fitted.to_torch()

    def rows(self, role: str = "train") -> tuple[Any, np.ndarray]:
        """The raw (X, y) of its "train", "validation" or "test" rows, with the label noise that it saw."""
        rows = self._own_rows(check_choice("role", role, ("train", "validation", "test")))
        assert self._experiment is not None
        y = self.decode(rows.y) if self.classes is None else self.classes[rows.y]
        return self._experiment.splitter.source.raw_rows(rows.index)[0], y

    def initial(self) -> "TrainedModel":
        """The same model before training."""
        stored = self._stored
        untrained = replace(stored, rebuilt=stored.family.initial(stored.cell, stored.shape))
        return TrainedModel(untrained, self.row, self._setting, self._experiment)

    def curvature(
        self,
        data: Any = None,
        *,
        loss: Any = None,
        weight_decay: float | None = None,
        initial: Any = None,
        parameters: Any = None,
        target: Any = None,
        groups: Any = None,
    ) -> Curvature:
        """What `dd.curvature(model, data)` returns. By default: its own training rows, loss and weight decay."""
        if initial is not None and not (isinstance(initial, TrainedModel) and initial.row.equals(self.row)):
            raise InputError(
                "A model from a run knows its initial weights. Leave initial out, or pass model.initial()."
            )
        reader = RunReader(self._stored, self._setting, target)
        if data is not None:
            rows, raw, warnings = reader.training_rows(data, groups)
        else:
            rows, raw, warnings = self._own_rows("train"), None, ()
            rows = rows if groups is None else replace(rows, groups=group_codes(groups, len(rows)))
        decay = None if weight_decay is None else check_number("weight_decay", weight_decay)
        found = stored_curvature(reader, rows, loss, decay, parameters)
        return replace(
            found,
            outputs_of=lambda other: _outputs_of(other, self.rows()[0] if raw is None else raw),
            warnings=(*warnings, *found.warnings),
        )

    def as_trained(self, found: Curvature) -> tuple[Curvature, int | None]:
        """The curvature as the trainer met it, at the start and on standardised targets, and the batch size."""
        scale, training = self._stored.encoder.target_scale, self._stored.cell.training
        start = found.initial() if found.initial else found.linearization
        y = found.y if self.classes is not None else found.y / scale
        scaled = replace(
            found, linearization=start.rescaled(1 / scale), y=y, weight_decay=found.weight_decay / scale**2
        )
        return scaled, training.batch_size

    def _own_rows(self, role: str) -> Rows:
        if self._experiment is None:
            raise InputError("A run folder does not hold the data. Pass the model's rows, or sweep into it again.")
        rows = getattr(self._experiment.split(self._stored.cell), role)
        if rows is None:
            raise InputError(f"This run has no {role} rows.")
        return rows

    def __repr__(self) -> str:
        named = self.row[["width", "samples", "epochs", "seed", "remedy"]].dropna().to_dict()
        named = {self._setting.axis: self.row["position"]} | named
        return f"TrainedModel({', '.join(f'{name}={value}' for name, value in named.items())})"


def _outputs_of(retrained: Any, X: Any) -> np.ndarray:
    """The outputs on raw rows of what a user's `retrain` returned."""
    if isinstance(retrained, TrainedModel) and not retrained._stored.family.differentiable:
        on_inputs = retrained.curvature().on_inputs  # a classifier's own scores, where `outputs` has one per class
        assert on_inputs is not None
        return on_inputs(X).outputs
    outputs = retrained.outputs if isinstance(retrained, TrainedModel) else retrained
    if not callable(outputs) or is_module(outputs):
        raise InputError(
            f"retrain returned a {type(retrained).__name__}, but must return a model from a run, the raw outputs on "
            "all rows, or a function of the raw rows. Or leave it out: a network from a run retrains itself."
        )
    return as_array(outputs(X), "the outputs").astype(np.float64)
