"""`dd.diagnose`."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from doubledescent.analysis.rows.left_out import Settings
from doubledescent.analysis.threads import threads_for
from doubledescent.api.curvatures import KnowsCurvature, curvature, is_module
from doubledescent.api.row_analysis import checked_curvature, held_out_rows, retraining
from doubledescent.diagnosis.findings import Findings
from doubledescent.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Findings):
    """One model's findings, which also draw and save themselves."""

    def plot(self) -> "Figure":
        """The losses, the rows and the spectrum, side by side."""
        from doubledescent.report.diagnosis_page import overview

        return overview(self)

    def report(self, path: str | Path = "diagnosis.html") -> Path:
        """Write one HTML file that holds its own figures."""
        from doubledescent.report.diagnosis_page import write_diagnosis

        return write_diagnosis(self, path)

    def _repr_html_(self) -> str:
        from doubledescent.plots.style import png_bytes

        source = "data:image/png;base64," + base64.b64encode(png_bytes(self.plot())).decode()
        return f'{super()._repr_html_()}<img src="{source}" alt="Losses, rows and spectrum" style="max-width:100%">'


def diagnose(
    model: Any,
    data: Any = None,
    test: Any = None,
    *,
    loss: Any = None,
    weight_decay: float | None = None,
    initial: Any = None,
    retrain: Any = None,
    parameters: str | Sequence[str] | None = None,
    target: Any = None,
    groups: Any = None,
    everything: bool = False,
) -> Diagnosis:
    """Where one trained model stands against the interpolation threshold, its risk, its suspect rows, and what to try.

    data: its training rows. With none, a model from a run takes its own training and test rows.
    test: held-out rows, for the test loss and the risk expansion.
    retrain: as in `dd.leave_one_out`. The other keywords are those of `dd.curvature`.
    everything: also compute the parts that would take more than about half a minute.
    """
    found = curvature(model, data, loss, weight_decay, initial, parameters=parameters, target=target, groups=groups)
    found = checked_curvature(found)
    if data is None and test is None and isinstance(model, KnowsCurvature) and not is_module(model):
        with suppress(InputError):  # a run that is scored by leave-one-out has no test rows
            test = model.rows("test")  # type: ignore[attr-defined]
    held_out = None if test is None else held_out_rows(found, test)
    settings = Settings(retrain=retraining(found, retrain), retrains=0 if retrain is False else Settings.retrains)
    with threads_for(found.linearization):
        return Diagnosis.of(found, held_out, settings, bool(everything))
