"""A finished sweep, fresh or opened from its folder."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from doubledescent.api.families import as_family
from doubledescent.errors import InputError
from doubledescent.models.family import Family
from doubledescent.sweeps.advice import Advice
from doubledescent.sweeps.experiment import Experiment
from doubledescent.sweeps.findings import Findings
from doubledescent.sweeps.record import UNFIXED, Record
from doubledescent.sweeps.store import RunFolder, Store
from doubledescent.verdict import Verdict

if TYPE_CHECKING:
    from doubledescent.api.run_models import RunModels
    from doubledescent.api.trained_model import TrainedModel


class Run:
    """The table, the verdict and the models of a sweep. `workers` and `progress` are for `best_model`."""

    def __init__(
        self,
        record: Record,
        store: Store,
        family: Family | None,
        experiment: Experiment | None = None,
        *,
        workers: int | None = None,
        progress: bool = False,
    ) -> None:
        self._record, self._store, self._family, self._experiment = record, store, family, experiment
        self._workers, self._progress = workers, progress

    @cached_property
    def _findings(self) -> Findings:
        return Findings.of(self._record)

    @property
    def table(self) -> pd.DataFrame:
        """One row per trained model, or per checkpoint on the epochs axis."""
        return self._record.table

    @property
    def history(self) -> pd.DataFrame:
        """Training and test loss of the unfixed models at log-spaced epochs."""
        return self._record.history.copy()

    @property
    def verdict(self) -> Verdict:
        """On the unfixed test loss."""
        return self._findings.verdict

    @property
    def error_verdict(self) -> Verdict | None:
        """On the unfixed test error, for classes."""
        return self._findings.error_verdict

    @property
    def advice(self) -> Advice | None:
        """Which remedy to use and what it gains, after `fix=True`."""
        return self._findings.advice

    @property
    def notes(self) -> tuple[str, ...]:
        """What was read, how it was split, and the plan."""
        return self._record.setting.notes

    @property
    def warnings(self) -> tuple[str, ...]:
        """Models that diverged or failed, and spectra that were left out or are in doubt."""
        return self._record.warnings

    @property
    def path(self) -> Path | None:
        """The run folder, if there is one."""
        return self._store.path

    def plot(self, y: str = "test_loss", ax: Any = None) -> Any:
        """Draw a column of the table along the axis, with its spread over seeds. Returns the axes."""
        from doubledescent.report.sweep_figures import plot_column

        return plot_column(self._findings, y, ax)

    def report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Write the report as one self-contained HTML file."""
        from doubledescent.report.sweep_page import write_report

        write_report(self._findings, Path(path))
        return Path(path)

    def save(self) -> "Run":
        """Write results.csv, report.html and figures/ into the run folder, if there is one."""
        if self.path is not None:
            from doubledescent.data.tables import write_csv
            from doubledescent.report.sweep_page import write_report

            write_csv(self.table, self.path / "results.csv")
            write_report(self._findings, self.path / "report.html", self.path / "figures")
        return self

    def to_json(self) -> dict[str, Any]:
        """The verdicts and the advice, as `--json` prints them."""
        return self._findings.to_json() | {"out": self.path and str(self.path)}

    def model(self, position: Any = ..., *, seed: int = 0, remedy: str = UNFIXED, **columns: Any) -> "TrainedModel":
        """One model, named by its position or by columns of the table, as in `model(width=12, seed=0)`."""
        wanted = {"position" if name == self._record.setting.axis else name: value for name, value in columns.items()}
        wanted |= {"seed": seed, "remedy": remedy} | ({} if position is ... else {"position": position})
        return self._models.named(wanted)

    def best_model(self) -> "TrainedModel":
        """The model with the lowest validation loss, remedies included. Test rows play no part.

        Where the run had no validation rows, the first call trains each model again on four fifths of its rows.
        A run that was opened from its folder reads its data file again for that.
        """
        return self._models.best()

    @cached_property
    def _models(self) -> "RunModels":
        from doubledescent.api.run_models import RunModels

        return RunModels(self._record, self._store, self._family, self._experiment, self._workers, self._progress)

    def __repr__(self) -> str:
        return repr(self._findings)

    def _repr_html_(self) -> str:
        return self._findings._repr_html_()


def load(path: str | os.PathLike[str], model: Any = None) -> Run:
    """Open a run folder. To get the models of your own estimator or torch function back, pass it as `model`."""
    folder = RunFolder(path)
    record = folder.record()
    family = None if model is None else as_family(model)
    if family is not None and family.describe()["name"] != record.setting.model["name"]:
        names = (family.describe()["name"], record.setting.model["name"])
        raise InputError("model is of the kind {!r}, but this run swept the kind {!r}.".format(*names))
    return Run(record, folder, family)
