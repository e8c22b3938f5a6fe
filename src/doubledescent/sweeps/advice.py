"""Which model and remedy to use. Choices rest on validation rows; test rows only measure what they gain."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from doubledescent.errors import InputError
from doubledescent.results import Result, jsonable
from doubledescent.sweeps.grid_curves import judge, seed_curves
from doubledescent.sweeps.record import EARLY_STOPPING, STEP_SIZES, UNFIXED, WEIGHT_DECAY, Record, Setting
from doubledescent.verdict import Verdict
from doubledescent.verdict.result import number

# A remedy must lower validation loss by this share to be worth recommending.
_LEAST_GAIN = 0.01
_NAMES = {WEIGHT_DECAY: "The tuned penalty", EARLY_STOPPING: "Early stopping", STEP_SIZES: "Changing the step sizes"}


@dataclass(frozen=True)
class FixedPeak:
    """Mean test loss at a peak of the unfixed curve, without a remedy and with it."""

    position: float
    remedy: str
    before: float
    after: float


@dataclass(frozen=True, eq=False, repr=False)
class Advice(Result):
    """The recommended remedy ("none" if none helped), and the test loss with it and without."""

    remedy: str
    position: Any
    setting: str  # the remedy and its value, in words
    test_loss: float
    unfixed_position: Any
    unfixed_test_loss: float
    peak: FixedPeak | None  # the highest of the unfixed curve
    verdict: Verdict  # on the curve of the recommended remedy, or failing that of the best one at the peak
    standardised: str = ""  # what has to be scaled, as in the sweep, for the setting to hold
    by_fold: bool = False  # `test_loss` is the mean over the folds' own choices, and so in no row of the table

    def sentences(self) -> list[str]:
        scaling = [f"The setting is for standardised {self.standardised}."] if self.standardised else []
        folds = ["Each fold chose for itself, and the first test loss is the mean over their choices."] * self.by_fold
        return [self._recommendation(), *self._on_the_peak(), *scaling, *folds]

    def _recommendation(self) -> str:
        chosen, loss = self._place(self.position), number(self.test_loss)
        if self.remedy == UNFIXED:
            return f"No remedy helped the best model on the validation rows. At {chosen}, its test loss is {loss}."
        change = 1 - self.test_loss / self.unfixed_test_loss if self.unfixed_test_loss else 0.0
        unfixed = (
            f"the lowest without a remedy ({number(self.unfixed_test_loss)}, at {self._place(self.unfixed_position)})"
        )
        stops_itself = self.remedy == EARLY_STOPPING and self.verdict.axis == "epochs"
        choice = self.setting if stops_itself else f"{self.setting}, at {chosen}"
        if change >= _LEAST_GAIN:
            return f"Use {choice}: test loss {loss}, {change:.0%} below {unfixed}."
        relation = f"{-change:.0%} above" if change <= -_LEAST_GAIN else "not clearly below"
        return (
            f"The validation rows favour {choice}. The test rows do not confirm a gain: "
            f"its test loss of {loss} is {relation} {unfixed}."
        )

    def _on_the_peak(self) -> list[str]:
        peak = self.peak
        if peak is None or peak.remedy == UNFIXED:
            return []
        outcomes = {"peak": "leaves a peak", "unsure": "leaves no clear peak"}
        return [
            f"{_NAMES[peak.remedy]} {outcomes.get(self.verdict.shape, 'removes the peak')}: "
            f"at {self._place(peak.position)}, test loss goes from {number(peak.before)} to {number(peak.after)}."
        ]

    def _place(self, position: Any) -> str:
        return self.verdict.place(position) if isinstance(position, int | float) else f"{self.verdict.axis} {position}"

    def to_json(self) -> dict[str, Any]:
        names = ("remedy", "position", "setting", "test_loss", "unfixed_position", "unfixed_test_loss")
        found = {name: getattr(self, name) for name in names}
        return jsonable(found | {"shape": self.verdict.shape, "sentences": self.sentences()})


def best_rows(rows: pd.DataFrame, column: str = "selection_loss") -> pd.DataFrame:
    """The rows, one per seed, of the remedy and position with the lowest mean loss: by default, validation loss."""
    if (rows["status"] != "ok").all():
        raise InputError("Every model of this run diverged or failed, so none is best. Lower the learning rate.")
    usable = rows[(rows["status"] == "ok") & rows[column].notna()]
    if usable.empty:
        raise InputError("No model of this run has a finite validation loss, so none is best. Name one with model().")
    points = [usable["remedy"], usable["position"].map(repr)]
    grouped = usable[column].groupby(points)
    # A point where some seeds diverged would be judged on its lucky ones.
    counts = grouped.transform("size")
    scores = grouped.transform("mean").where(counts == counts.max())
    scores += _LEAST_GAIN * scores.abs() * (usable["remedy"] != UNFIXED)
    best = scores.idxmin()
    return usable[(points[0] == points[0][best]) & (points[1] == points[1][best])]


def candidates(record: Record) -> pd.DataFrame:
    """The rows that a model is recommended from. Fewer samples never are: they only win by a noisier validation."""
    rows = record.rows
    return rows[rows["samples"] == rows["samples"].max()]


def advise(record: Record, unfixed_verdict: Verdict) -> Advice | None:
    """Compare the best model with a remedy and the best without."""
    rows, setting = candidates(record), record.setting
    unfixed = rows[rows["remedy"] == UNFIXED]
    if len(unfixed) == len(rows) or unfixed["selection_loss"].isna().all():
        return None
    best = best_rows(rows)
    remedy = best["remedy"].iloc[0]
    # Measured against the luckiest unfixed model, the gain is never overstated. Nothing is chosen by this.
    rival = best_rows(record.rows[record.rows["remedy"] == UNFIXED], "test_loss")
    peak = _highest_peak(record.rows, remedy, unfixed_verdict)
    return Advice(
        remedy=remedy,
        position=best["position"].tolist()[0],
        setting=_setting_in_words(best, setting),
        test_loss=_test_loss_of_choice(unfixed if remedy == UNFIXED else rows, setting),
        unfixed_position=rival["position"].tolist()[0],
        unfixed_test_loss=float(rival["test_loss"].mean()),
        peak=peak,
        verdict=judge(record, peak.remedy if peak else remedy),
        standardised=_standardised(best, setting),
        by_fold=setting.scheme == "cross-validated" and rows["seed"].nunique() > 1,
    )


def _standardised(best: pd.DataFrame, setting: Setting) -> str:
    """A penalty or a step size means something else on other units. Ridge alone does not mind those of the targets."""
    if best["remedy"].iloc[0] in (UNFIXED, EARLY_STOPPING) or not all(map(setting.sampling.get, ("scale", "encode"))):
        return ""
    is_ridge = best["epochs"].isna().all() and not setting.penalty
    return "features" if is_ridge or best["test_error"].notna().any() else "features and targets"


def _test_loss_of_choice(rows: pd.DataFrame, setting: Setting) -> float:
    if setting.scheme != "cross-validated":
        return float(best_rows(rows)["test_loss"].mean())
    # One fold's test rows are another's validation rows, so each fold is scored on its own choice.
    folds = rows.dropna(subset="selection_loss").groupby("seed")
    return float(pd.concat(best_rows(fold) for _, fold in folds)["test_loss"].mean())


def _highest_peak(rows: pd.DataFrame, remedy: str, verdict: Verdict) -> FixedPeak | None:
    if not verdict.peaks:
        return None
    before = seed_curves(rows, UNFIXED, "test_loss").mean()
    position = before.loc[list(verdict.peaks)].idxmax()
    there = rows[rows["position"] == position]
    if remedy == UNFIXED and there["selection_loss"].notna().any():
        remedy = best_rows(there)["remedy"].iloc[0]
    after = seed_curves(there, remedy, "test_loss").mean()
    return FixedPeak(float(position), remedy, float(before[position]), float(after[position]))


def _setting_in_words(best: pd.DataFrame, setting: Setting) -> str:
    def middle(column: str) -> Any:
        return best[column].quantile(0.5, interpolation="lower")

    remedy, first = best["remedy"].iloc[0], best.iloc[0]
    if remedy == UNFIXED:
        return "no remedy"
    if remedy == EARLY_STOPPING:
        return f"early stopping after {middle('epochs'):,.0f} epochs"
    if remedy == STEP_SIZES:
        rates = first.get("layer_rates")
        return f"a step size per layer ({rates})" if isinstance(rates, str) else "a step size per feature direction"
    decay = middle("weight_decay")
    if setting.penalty:
        return f"{setting.penalty} = {decay:.3g}"
    if pd.isna(first["epochs"]):
        return f"a ridge penalty of {decay * first['samples']:.3g} (weight decay {decay:.3g})"
    return f"weight decay {decay:.3g}"
