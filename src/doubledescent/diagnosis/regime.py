"""Whether one model is below, at or above the interpolation threshold, and how sure that is.

Under squared loss the threshold is where the rank reaches the number of targets to fit. Under other losses it is near
one parameter per row, where training error first nears zero, so size and fit are two witnesses that should agree.
"""

from dataclasses import dataclass

import numpy as np

from doubledescent.analysis.blocks import Block
from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.dense_layers import DenseBlock
from doubledescent.analysis.rows.labels import class_codes
from doubledescent.analysis.spectra import output_basis
from doubledescent.analysis.spectrum import Spectrum
from doubledescent.analysis.ties import distinct_rows

REGIMES = ("below", "at", "above")

# Capacity over constraints. At either end of the first band, least squares has three times the variance that it has
# far from the threshold. The peak under cross-entropy is broader, and leans to the right.
_SQUARED_BAND, _OTHER_BAND = (2 / 3, 1.5), (0.6, 2.0)
_NEAR_EDGE = 1.2
_FITTED_ERROR, _NEARLY_FITTED_ERROR, _FITTED_LOSS = 0.01, 0.15, 0.05


@dataclass(frozen=True)
class Fit:
    """How well the training rows are fitted. Errors are NaN for real targets."""

    error: float
    majority_error: float  # of always naming the commonest class
    loss_share: float  # the loss over that of giving every row the mean output, or under squared loss the mean target

    @classmethod
    def of(cls, curvature: Curvature) -> "Fit":
        loss, outputs, y = curvature.loss, curvature.outputs, curvature.y
        constant = np.tile(outputs.mean(axis=0), (len(outputs), 1))
        if loss.constant_hessian is not None:
            constant -= loss.gradients(constant, y).mean(axis=0) / loss.constant_hessian
        share = curvature.mean_loss / (loss.mean(constant, y) or np.nan)
        labels, predicted = class_codes(curvature, outputs)
        if labels is None:
            return cls(np.nan, np.nan, share)
        return cls(float((labels != predicted).mean()), 1 - float(np.bincount(labels).max()) / len(labels), share)

    @property
    def interpolates(self) -> bool:
        return self.loss_share <= _FITTED_LOSS and not self.error > _FITTED_ERROR

    @property
    def is_useless(self) -> bool:
        return self.loss_share >= 0.99 and not self.error < 0.9 * self.majority_error

    def sentence(self) -> str:
        if np.isnan(self.error):
            return f"Its training loss is {self.loss_share:.1%} of a constant prediction's."
        return f"It gets {self.error:.1%} of the training rows wrong."


@dataclass(frozen=True)
class Placement:
    """`ratio` is the model's capacity over the number of things that it must fit: 1 at the threshold."""

    regime: str
    confidence: str  # "high", "medium" or "low"
    ratio: float
    reasons: tuple[str, ...]


def place(curvature: Curvature, spectrum: Spectrum | None, fit: Fit) -> Placement:
    rows, live = _constraining_rows(curvature), _live_parameters(curvature)
    if curvature.loss.constant_hessian is None:
        return _by_size_and_fit(rows, int(live.sum()), fit, curvature.weight_decay > 0)
    count = curvature.outputs.shape[1]
    per_row = len(output_basis(curvature.loss, curvature.y, count, project=True))
    blocks = curvature.linearization.blocks
    usable = sum(min(int(live[block.columns].sum()), _most_directions(block)) for block in blocks)
    if curvature.linearization.kronecker():  # each output has parameters of its own, the dead direction included
        usable = usable * per_row // count
    return _by_rank(rows, rows * per_row, usable, spectrum, fit)


def _by_rank(rows: int, constraints: int, usable: int, spectrum: Spectrum | None, fit: Fit) -> Placement:
    needs = f"Fitting {rows:,} distinct rows exactly takes {constraints:,} directions"
    if spectrum is not None and spectrum.rank < 0.95 * constraints:
        ratio, reason = spectrum.rank / constraints, f"{needs}, and its curvature has rank {spectrum.rank:,}."
    else:
        ratio, reason = usable / constraints, f"{needs}, and it has {usable:,} usable parameters."
    regime, confidence = _in_band(ratio, _SQUARED_BAND)
    reasons = [reason, fit.sentence()]
    if spectrum is None and ratio > _SQUARED_BAND[0]:
        confidence = "medium"
        reasons.append("The rank was not measured, and may be lower than the count of parameters.")
    elif ratio < 0.95 and usable > _SQUARED_BAND[1] * constraints and spectrum is not None and spectrum.warnings:
        confidence = "low"
        reasons.append("It has parameters to spare, but its eigenvalues fade into rounding error before they suffice.")
    elif regime == "above" and not fit.interpolates:
        confidence = "medium"
        reasons.append("It could interpolate but does not: a penalty or short training holds it back.")
    return Placement(regime, confidence, ratio, tuple(reasons))


def _by_size_and_fit(rows: int, live: int, fit: Fit, penalised: bool) -> Placement:
    ratio = live / rows
    regime, confidence = _in_band(ratio, _OTHER_BAND)
    reasons = [f"It has {live:,} parameters that act on {rows:,} distinct rows.", fit.sentence()]
    if regime == "below" and fit.interpolates:
        regime, confidence = ("below", "medium") if penalised else ("at", "low")
        reasons.append("The rows are easy to fit, so the threshold lies well under one parameter per row.")
    elif regime == "at" and fit.error > _NEARLY_FITTED_ERROR:
        confidence = "low"
        reasons.append("That is far from interpolation: a penalty, short training or a narrow layer holds it back.")
    elif regime == "above" and not fit.interpolates:
        confidence = "low" if fit.error > _NEARLY_FITTED_ERROR else "medium"
        reasons.append("It is large enough to interpolate but does not: a penalty or short training holds it back.")
    return Placement(regime, confidence, ratio, tuple(reasons))


def _in_band(ratio: float, band: tuple[float, float]) -> tuple[str, str]:
    """
    >>> _in_band(1.0, (0.5, 2.0)), _in_band(2.1, (0.5, 2.0))
    (('at', 'high'), ('above', 'medium'))
    """
    near_edge = any(edge / _NEAR_EDGE < ratio < edge * _NEAR_EDGE for edge in band)
    return REGIMES[(ratio >= band[0]) + (ratio > band[1])], "medium" if near_edge else "high"


def _constraining_rows(curvature: Curvature) -> int:
    """Copies of a row add no constraint. Rows that switch all units off share a Jacobian, so inputs count too."""
    linearization, generator = curvature.linearization, np.random.default_rng(0)
    signatures = linearization.jvp(generator.standard_normal(linearization.size)).sum(axis=1)
    for block in linearization.blocks:
        if isinstance(block, DenseBlock):
            signatures += block.backend.numpy(block.inputs) @ generator.standard_normal(block.inputs.shape[1])
    return distinct_rows(signatures)


def _live_parameters(curvature: Curvature) -> np.ndarray:
    """A (p,) mask. Dead units, blank inputs and unused layers change no output."""
    return curvature.linearization.vjp(np.random.default_rng(0).standard_normal(curvature.outputs.shape)) != 0


def _most_directions(block: Block) -> int:
    """However many inputs a hidden unit has, it adds at most one direction for each row on which it is active."""
    if isinstance(block, DenseBlock) and len(block.sensitivities) > 1:
        return int(block.backend.numpy(block.sensitivities).any(axis=1).sum())
    return len(block.columns)
