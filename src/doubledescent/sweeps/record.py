"""The numbers that a finished sweep keeps: enough to judge it and draw its report without the data."""

from dataclasses import asdict, dataclass, fields
from typing import Any

import pandas as pd

from doubledescent.models.family import METRICS
from doubledescent.results import jsonable

UNFIXED = "none"
WEIGHT_DECAY = "weight-decay"
EARLY_STOPPING = "early-stopping"
STEP_SIZES = "step-sizes"
REMEDIES = (UNFIXED, WEIGHT_DECAY, EARLY_STOPPING, STEP_SIZES)

COLUMNS = (
    *("position", "remedy", "width", "samples", "epochs", "seed", "status", "parameters", "weight_decay"),
    *METRICS,
    *("rank", "lambda_r", "lambda_max", "tolerance", "learning_rate", "layer_rates"),
)
# Beside the public columns: the stored cell and checkpoint that a row shows, and the loss that it was chosen on.
PRIVATE_COLUMNS = ("cell", "checkpoint", "selection_loss")
_NOT_MEASUREMENTS = {"position", "remedy", "width", "status", "cell", "layer_rates"}


@dataclass(frozen=True)
class Setting:
    """What was swept, and what the plan knew before training."""

    data: str  # the name of the data
    fingerprint: str
    model: dict[str, Any]  # the family's description
    axis: str  # "width", "parameters" (uneven widths), "samples", "epochs" or an estimator's parameter
    loss: str
    sampling: dict[str, Any]
    training: dict[str, Any]
    scheme: str  # "held-out", "cross-validated" or "leave-one-out"
    total_rows: int  # all the rows that the user could train on
    threshold: float | None  # the forecast, on the axis
    full_threshold: float | None  # on the width axis, the forecast for all of `total_rows`
    capacity: float | None  # off the width axis, the rows that the model can fit exactly
    penalty: str | None  # the estimator's parameter that a fix tunes
    notes: tuple[str, ...]  # sentences on the data, the rows and the plan
    command: str  # repeats the run
    targets: tuple[str, ...] = ()  # the names of the target's columns
    grouped: bool = False
    group_column: str | None = None
    origin: dict[str, Any] | None = None  # the arguments that load the data again, if it came from files or by name


@dataclass(frozen=True)
class SampleSpectrum:
    """The non-zero Gauss-Newton eigenvalues of one model, descending."""

    label: str  # "below the threshold", "at the threshold", "above the threshold", or "" with no forecast
    position: float
    eigenvalues: list[float]
    tolerance: float


@dataclass(frozen=True, eq=False)
class Record:
    """`history` has the unfixed models' position, seed, epoch, train_loss and test_loss; it is empty without epochs."""

    setting: Setting
    rows: pd.DataFrame  # the public table and the private columns
    history: pd.DataFrame
    spectra: tuple[SampleSpectrum, ...]
    warnings: tuple[str, ...]
    versions: dict[str, str]

    @property
    def table(self) -> pd.DataFrame:
        """A copy of the rows, without the private columns."""
        return self.rows.drop(columns=list(PRIVATE_COLUMNS))

    def to_json(self) -> dict[str, Any]:
        return jsonable(
            {
                "setting": asdict(self.setting),
                "rows": self.rows.to_dict("list"),
                "history": self.history.to_dict("list"),
                "spectra": [asdict(spectrum) for spectrum in self.spectra],
                "warnings": self.warnings,
                "versions": self.versions,
            }
        )

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Record":
        """Raises KeyError, TypeError or ValueError if a part is missing."""
        names = {field.name for field in fields(Setting)}
        setting: dict[str, Any] = {name: value for name, value in saved["setting"].items() if name in names}
        setting.update({name: tuple(setting.get(name, ())) for name in ("notes", "targets")})
        lengths = {len(saved["rows"][name]) for name in (*COLUMNS, *PRIVATE_COLUMNS)}
        if len(lengths) > 1 or 0 in lengths or "name" not in setting["model"]:
            raise ValueError("The table or the model is incomplete.")
        rows = typed_table(saved["rows"]).astype(dict.fromkeys(("samples", "seed", "checkpoint"), "int64"))
        if not (rows["status"].isin(("ok", "diverged", "failed")) & rows["remedy"].isin(REMEDIES)).all():
            raise ValueError("A status or a remedy is unknown.")
        return cls(
            Setting(**setting),
            rows,
            typed_table(saved["history"]),
            tuple(SampleSpectrum(**spectrum) for spectrum in saved["spectra"]),
            tuple(saved["warnings"]),
            saved["versions"],
        )


def typed_table(columns: dict[str, list[Any]]) -> pd.DataFrame:
    """Plain columns as a table, with the same types whether they are fresh or come back from JSON."""

    def typed(name: str, values: list[Any]) -> pd.Series:
        if name == "position" and not all(isinstance(value, int | float) for value in values):
            return pd.Series(values, dtype=object)
        if name in _NOT_MEASUREMENTS and any(value is not None for value in values):
            return pd.Series(values)
        return pd.Series(values, dtype="int64" if values and all(type(value) is int for value in values) else "float64")

    return pd.DataFrame({name: typed(name, jsonable(values)) for name, values in columns.items()})
