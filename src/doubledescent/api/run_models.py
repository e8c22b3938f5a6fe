"""The models of a run: found in its table, chosen by validation loss, and rebuilt from its store."""

import ast
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from doubledescent.api.families import built_in_family
from doubledescent.api.trained_model import TrainedModel
from doubledescent.data.source import load_source
from doubledescent.data.splits import Sampling, Splitter
from doubledescent.errors import InputError, StorageError
from doubledescent.losses import named_loss
from doubledescent.models.family import Cell, Family
from doubledescent.resources import usable_cores
from doubledescent.results import jsonable
from doubledescent.sweeps.advice import best_rows, candidates
from doubledescent.sweeps.cells import stored_cell
from doubledescent.sweeps.experiment import Experiment
from doubledescent.sweeps.fixing import carved_losses
from doubledescent.sweeps.plan import position_of
from doubledescent.sweeps.progress import Progress
from doubledescent.sweeps.raw_rows import stored_raw_rows
from doubledescent.sweeps.record import Record
from doubledescent.sweeps.runner import Runner
from doubledescent.sweeps.store import Item, Store
from doubledescent.sweeps.stored_model import StoredModel
from doubledescent.sweeps.users_models import check_built_alike, refitted
from doubledescent.sweeps.workers import LocalWorkers

_NO_VALIDATION = (
    "This run has no validation losses to choose a model on, and test rows never choose. To get some it needs its "
    "data, which {}. Sweep into its folder again, which trains nothing, and call best_model() on the result."
)


@dataclass(frozen=True, eq=False)
class RunModels:
    """`experiment` is None for a run that was opened from its folder, and `family` too unless the user passed one."""

    record: Record
    store: Store
    family: Family | None
    experiment: Experiment | None
    workers: int | None
    progress: bool

    def named(self, wanted: dict[str, Any]) -> TrainedModel:
        """The one model with these values in the table's columns."""
        rows, axis, columns = self.record.rows, self.record.setting.axis, self.record.table.columns
        for name, value in wanted.items():
            if name not in columns:
                raise InputError(f"The table has no column {name!r}. Name a model by its position and seed.")
            value = "x".join(map(str, value)) if name == "width" and isinstance(value, tuple | list) else value
            value = position_of(jsonable(value) if hasattr(value, "dtype") else value)
            matching = rows[rows[name].isna() if value is None else rows[name] == value]
            if matching.empty:
                known = ", ".join(map(str, rows[name].drop_duplicates().tolist()[:30]))
                raise InputError(f"No model of this run has {name} {value!r}. It has: {known}.")
            rows = matching
        if len(rows) > 1 and axis != "epochs":
            raise InputError(f"{len(rows)} models match. Say which, as in model({axis}=...).")
        return self._model_of(rows.iloc[-1])

    def best(self) -> TrainedModel:
        """The model with the lowest validation loss, at the position and remedy with the lowest mean."""
        best = best_rows(self._validated)
        return self._model_of(best.loc[best["selection_loss"].idxmin()])

    @cached_property
    def _validated(self) -> pd.DataFrame:
        rows = candidates(self.record)
        if rows["selection_loss"].notna().any() or (rows["status"] != "ok").all():
            return rows
        if rows["position"].map(repr).nunique() == 1:  # nothing to choose
            return rows.assign(selection_loss=0.0)
        rows, experiment = rows[rows["status"] == "ok"], self.experiment or self._reopened()
        cells = {row["cell"]: self._cell_of(row) for _, row in rows.drop_duplicates("cell").iterrows()}
        if any(experiment.cell_key(cell) != key for key, cell in cells.items()):
            raise InputError(
                "model=, or the release of a library, is not what this run was trained with, so best_model() cannot "
                "validate it. Pass the model that was swept, or sweep again."
            )
        with Progress(self.progress) as bars:
            runner = Runner(experiment, Store(), LocalWorkers(experiment, self.workers or usable_cores()), bars)
            return rows.assign(selection_loss=carved_losses(runner, rows["cell"], rows["checkpoint"]))

    def _reopened(self) -> Experiment:
        """The sweep's experiment, from the files or the named set that it read."""
        setting = self.record.setting
        if setting.origin is None:
            raise InputError(_NO_VALIDATION.format("the folder does not hold"))
        try:
            source = load_source(**setting.origin)
        except (InputError, TypeError) as error:
            raise InputError(_NO_VALIDATION.format(f"cannot be read ({str(error).rstrip('.')})")) from error
        if source.fingerprint != setting.fingerprint:
            raise InputError(
                f"{setting.data} has changed since the sweep, so best_model() cannot validate on it. "
                "Restore it, sweep again, or name a model with run.model()."
            )
        return Experiment(Splitter(source, Sampling(**setting.sampling)), self._family, setting.loss)

    @cached_property
    def _family(self) -> Family:
        family = self.family or built_in_family(self.record.setting.model)
        if family is None:
            raise InputError("A run folder holds no code. To rebuild your own model, use dd.load(path, model=...).")
        return family

    def _item_of(self, row: pd.Series) -> Item:
        item = self.store.read(row["cell"])
        if item is None:
            command = self.record.setting.command
            raise StorageError(f"cells/{row['cell']}.npz is missing or damaged. To restore it, run: {command}")
        return item

    def _cell_of(self, row: pd.Series) -> Cell:
        """The settings as they were swept. JSON cannot hold every parameter of an estimator."""
        if self.experiment is not None:
            return self.experiment.cells[row["cell"]]
        cell, axis = stored_cell(self._item_of(row))[0], self.record.setting.axis
        if not isinstance(dict(cell.parameters).get(axis), dict):  # whose keys it makes text
            return cell
        return replace(cell, parameters=tuple((dict(cell.parameters) | {axis: _literal_dict(row["position"])}).items()))

    def _model_of(self, row: pd.Series) -> TrainedModel:
        setting = self.record.setting
        if row["status"] != "ok":
            raise InputError(f"The model at {setting.axis} {row['position']}, seed {row['seed']} {row['status']}.")
        family, item = self._family, self._item_of(row)
        stored = StoredModel.of(family, named_loss(setting.loss), item, int(row["checkpoint"]))
        if not family.differentiable:
            features = stored_raw_rows(self.store, setting.fingerprint)
            stored = refitted(replace(stored, cell=self._cell_of(row)), item, features)
        elif "probe" in item.fields and self.experiment is None:
            check_built_alike(StoredModel.of(family, stored.loss, item, -1), item)
        return TrainedModel(stored, row[self.record.table.columns], setting, self.experiment)


def _literal_dict(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError) as error:
        raise InputError(f"The setting {text} cannot be rebuilt from a run folder. Sweep into it again.") from error
