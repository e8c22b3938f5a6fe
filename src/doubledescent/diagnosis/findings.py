"""Everything that can be said of one trained model, gathered and put in sentences."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.rows.assumptions import Assumptions, HeldOut, check_assumptions
from doubledescent.analysis.rows.damping import is_convex, is_linear
from doubledescent.analysis.rows.estimates import needs_blocks
from doubledescent.analysis.rows.inverse import System
from doubledescent.analysis.rows.inverses import operations
from doubledescent.analysis.rows.left_out import LeaveOneOut, SaturatedError, Settings, leave_rows_out
from doubledescent.analysis.rows.risk import PopulationRisk, expand_risk
from doubledescent.analysis.spectrum import Spectrum
from doubledescent.diagnosis.advice import next_steps
from doubledescent.diagnosis.regime import Fit, place
from doubledescent.results import Result, jsonable

# Each part is left out where it would take more than about half a minute of one core.
_LARGEST_SPECTRUM, _LARGEST_RISK = 5000, 3500  # the side of the matrix to decompose
_MOST_OPERATIONS = 1e12
_LISTED_SUSPECTS = 10
_TOO_OFTEN_WRONG = 1 / 3


@dataclass(frozen=True, eq=False, repr=False)
class Findings(Result):
    """`regime` is "below", "at" or "above" the interpolation threshold, with "high", "medium" or "low" `confidence`.

    `capacity_ratio` is 1 at the threshold. A part that was left out is None, and `test_loss` is NaN with no test rows.
    """

    regime: str
    confidence: str
    capacity_ratio: float
    reasons: tuple[str, ...]
    rows: int
    parameters: int
    loss: str
    training_loss: float
    training_error: float
    test_loss: float
    spectrum: Spectrum | None
    leave_one_out: LeaveOneOut | None
    risk: PopulationRisk | None
    assumptions: Assumptions
    advice: tuple[str, ...]

    @classmethod
    def of(cls, curvature: Curvature, held_out: HeldOut | None, settings: Settings, everything: bool) -> Self:
        skipped = [] if everything else _too_slow(curvature, held_out is not None, settings)
        risk = None
        if held_out is not None and "risk expansion" not in skipped:
            risk = expand_risk(curvature, held_out, project=True)  # first, since it leaves the spectrum behind
        spectrum = None if "spectrum" in skipped else curvature.spectrum(project=True)
        try:
            left_out = None if "leave-one-out estimate" in skipped else leave_rows_out(curvature, settings)
            doubts = left_out.warnings if left_out else ()
        except SaturatedError as error:
            left_out, doubts = None, (str(error),)
        fit = Fit.of(curvature)
        placement, cheap = place(curvature, spectrum, fit), curvature if spectrum else replace(curvature, initial=None)
        return cls(
            regime=placement.regime,
            confidence=placement.confidence,
            capacity_ratio=placement.ratio,
            reasons=placement.reasons,
            rows=len(curvature.y),
            parameters=curvature.linearization.size,
            loss=curvature.loss.name,
            training_loss=curvature.mean_loss,
            training_error=fit.error,
            test_loss=np.nan if held_out is None else curvature.loss.mean(held_out[0].outputs, held_out[1]),
            spectrum=spectrum,
            leave_one_out=left_out,
            risk=risk,
            assumptions=risk.assumptions if risk else check_assumptions(cheap, held_out),
            advice=next_steps(curvature, placement, fit, left_out),
            warnings=(*curvature.warnings, *_warnings(fit, skipped), *doubts),
        )

    @property
    def suspects(self) -> np.ndarray:
        """The rows whose label looks wrong, the worst first, numbered as in the data that they came from."""
        left_out = self.leave_one_out
        return np.zeros(0, dtype=int) if left_out is None else left_out.index[left_out.suspects]

    def headline(self) -> list[str]:
        """The regime, and the reasons for it."""
        finding = f"This model is {self.regime} the interpolation threshold ({self.confidence} confidence)"
        return [f"{finding}: its capacity is {self.capacity_ratio:.2g} times what interpolation takes.", *self.reasons]

    def loss_sentences(self) -> list[str]:
        known = [] if self.leave_one_out else [f"Training loss {self.training_loss:.4g}."]
        if not np.isnan(self.test_loss):
            known.append(f"Test loss {self.test_loss:.4g}.")
        return [*(self.leave_one_out.sentences() if self.leave_one_out else []), *known]

    def suspect_sentences(self) -> list[str]:
        if self.leave_one_out is None:
            return []
        if not len(self.suspects):
            is_weak = self.leave_one_out.error > _TOO_OFTEN_WRONG
            return ["The model is too often wrong to judge labels." if is_weak else "No label looks wrong."]
        listed = ", ".join(map(str, self.suspects[:_LISTED_SUSPECTS]))
        more = ", …" if len(self.suspects) > _LISTED_SUSPECTS else "."
        return [
            f"Labels that look wrong: {len(self.suspects):,}. The rows, counted from 0 and worst first: {listed}{more}"
        ]

    def sentences(self) -> list[str]:
        return [
            *self.headline(),
            *self.loss_sentences(),
            *self.suspect_sentences(),
            *(self.spectrum.sentences()[:2] if self.spectrum else []),
            *(f"Next: {step}" for step in self.advice),
        ]

    def to_json(self) -> dict[str, Any]:
        """Every number and sentence in plain types, but for the arrays over rows and eigenvalues."""
        left_out, spectrum, risk = self.leave_one_out, self.spectrum, self.risk
        parts = {
            "spectrum": spectrum and _plain(spectrum),
            "leave_one_out": left_out
            and _plain(left_out) | {"mean": left_out.mean, "standard_error": left_out.standard_error},
            "risk": risk and _plain(risk) | {"asymptotic": asdict(risk.asymptotic)},
            "assumptions": _plain(self.assumptions) | {"lambda_r_ratio": self.assumptions.lambda_r_ratio},
        }
        return jsonable(_plain(self) | parts | {"suspects": self.suspects, "sentences": self.sentences()})


def _plain(result: Result) -> dict[str, Any]:
    values = {each.name: getattr(result, each.name) for each in fields(result)}
    return {name: value for name, value in values.items() if isinstance(value, str | int | float | tuple)}


def _too_slow(curvature: Curvature, has_test: bool, settings: Settings) -> list[str]:
    """The names of the parts to leave out."""
    system, linearization = System.of(curvature), curvature.linearization
    side = min(linearization.size, len(linearization) * system.factors.shape[1])
    least_squares = curvature.loss.constant_hessian is not None and is_linear(curvature)
    separable = linearization.shape[1] if least_squares and linearization.kronecker() else 1
    retrains = settings.retrains > 1 and (settings.retrain or curvature.retrain) and not is_convex(curvature)
    has_shortcut = separable > 1 or needs_blocks(system) or retrains
    slow = {
        "spectrum": side > _LARGEST_SPECTRUM * separable,
        "leave-one-out estimate": operations(system) > _MOST_OPERATIONS and not has_shortcut,
        "risk expansion": has_test and side > _LARGEST_RISK,
    }
    return [name for name, is_slow in slow.items() if is_slow]


def _warnings(fit: Fit, skipped: list[str]) -> list[str]:
    warnings = []
    if fit.is_useless:
        warnings.append(
            "The model does no better on these rows than a constant. See that its weights are loaded, "
            "and that the rows are scaled as in training."
        )
    if skipped:
        warnings.append(
            f"Left out for the model's size: the {', the '.join(skipped)}. "
            "everything=True (--everything) computes all that fits in memory."
        )
    return warnings
