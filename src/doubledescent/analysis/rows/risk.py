"""The add-one-in expansion of the population risk, and the bounds on its trace term.

    test loss ≈ one-sample loss + T/(n + 1),   T = held-out mean of ∇ℓᵀ(H + wI)⁻¹∇ℓ

With u = g/‖g‖ and z = Jᵀu, a row adds ‖g‖²·zᵀ(H + wI)⁻¹z. Keep the share α of rows with ‖g‖² ≥ τ, and let C̃ be their
mean zzᵀ and C that of all rows, both on the range of H. Then

    max‖g‖²·λ_max(C)·Tr(H + wI)⁻¹ ≥ T ≥ τα·λ_min(C̃)·Tr(H + wI)⁻¹ ≥ τα·λ_min(C̃)/(λ_r + w).
"""

from dataclasses import dataclass

import numpy as np

from doubledescent.analysis.backend import NUMPY
from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.lanczos import top_eigenvalue
from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.rows.assumptions import Assumptions, HeldOut, check_assumptions, minimum_warnings
from doubledescent.analysis.rows.asymptotics import Asymptotic
from doubledescent.analysis.rows.damping import is_linear
from doubledescent.analysis.rows.inverse import System
from doubledescent.analysis.rows.inverses import OnRange, require_operations
from doubledescent.analysis.spectra import output_basis
from doubledescent.analysis.spectrum import Spectrum, gram_resolution
from doubledescent.results import Result

_SMALL_LEVERAGE, _SMALL_GAP = 0.2, 0.1
_ROUNDING = 1e-9  # of ‖J‖²: less than this outside the range of H is the eigenvectors' error


@dataclass(frozen=True, eq=False, repr=False)
class PopulationRisk(Result):
    """The expansion's terms. `trace_term` and every bound are divided by n + 1, so they are on the scale of a loss.

    The bounds bound `trace_term`. They say something of the test loss only where `expansion_holds`.
    """

    test_loss: float
    training_loss: float
    one_sample_loss: float  # a held-out row's mean loss once it has joined the training rows
    trace: float  # T
    trace_term: float  # T/(n + 1)
    outside_term: float  # the part of it from outside the range of H. With no penalty it is infinite, and left out.
    outside_gradient: float  # the held-out mean of ‖P⊥∇ℓ‖²
    lower_bound: float
    lower_bound_lambda_r: float
    upper_bound: float
    tolerance: float  # τ
    kept_share: float  # α
    lambda_min: float  # of C̃
    lambda_r: float
    rank: int
    inverse_trace: float  # Tr(H + wI)⁻¹ on the range
    held_out_leverage: float  # the mean of ‖ΛS‖, which the expansion takes to be far below 1
    expansion_holds: bool
    takeuchi: float  # the training loss plus the training rows' own T/n
    effective_parameters: float  # Tr H(H + wI)⁻¹, which is the rank at w = 0
    damping: float
    asymptotic: Asymptotic
    assumptions: Assumptions

    @property
    def expansion(self) -> float:
        """The one-sample loss plus the trace term."""
        return self.one_sample_loss + self.trace_term

    def sentences(self) -> list[str]:
        lines = [
            f"Test loss {self.test_loss:.4g}. The add-one-in expansion gives {self.expansion:.4g}: a one-sample loss "
            f"of {self.one_sample_loss:.4g} and a trace term of {self.trace_term:.4g}. "
            f"It {'holds' if self.expansion_holds else 'does not hold'} here.",
            f"The trace term lies between {self.lower_bound:.3g} and {self.upper_bound:.3g}, and λ_r = "
            f"{self.lambda_r:.3g} alone puts it above {self.lower_bound_lambda_r:.3g}.",
            f"Takeuchi's criterion, from the training rows alone, gives {self.takeuchi:.4g}.",
        ]
        return lines[::2] if np.isnan(self.lower_bound) else lines


@dataclass(frozen=True, eq=False)
class _Rows:
    """What the expansion needs of each held-out row."""

    residuals: np.ndarray  # (n′,) ‖g‖²
    directions: np.ndarray  # (n′, r) z on the range
    outside: np.ndarray  # (n′,) ‖P⊥z‖²
    leverage: np.ndarray  # (n′,) ‖ΛS‖
    joined: np.ndarray  # (n′,) the loss after joining


def expand_risk(
    curvature: Curvature,
    held_out: HeldOut,
    *,
    tolerance: float | None = None,
    damping: float = 0.0,
    kind: str = "gauss-newton",
    project: bool | None = None,
    constant: float | None = None,
) -> PopulationRisk:
    """`project=None` drops the one-hot dead direction where it would swamp T: in a network with no penalty."""
    system, (count, outputs) = System.of(curvature, damping), curvature.outputs.shape
    require_operations(system)
    if project is None:
        project = not system.ridge and not is_linear(curvature)
    spectrum = curvature.spectrum(kind, project=project, vectors=True)
    inverse, basis = OnRange(system, spectrum), output_basis(curvature.loss, curvature.y, outputs, project)
    rows = _held_out_rows(curvature, inverse, basis, *held_out)
    values = inverse.values / count  # of H + wI
    outside_gradient = float(rows.residuals @ rows.outside) / len(rows.outside)
    outside = outside_gradient * count / system.ridge if system.ridge else 0.0
    trace = float(rows.residuals @ (np.square(rows.directions) @ (1 / values))) / len(rows.outside) + outside
    tolerance = _default_tolerance(rows.residuals, len(values)) if tolerance is None else tolerance
    kept = (rows.residuals >= tolerance) & (rows.residuals > 0)
    least_of_all, most = _extremes(rows.directions)
    least = _extremes(rows.directions[kept])[0] if len(values) <= kept.sum() else 0.0
    floor, inverse_trace = tolerance * float(kept.mean()) * least, float((1 / values).sum())
    bounds = np.array(
        [floor * inverse_trace, floor / values.min(initial=np.inf), rows.residuals.max() * most * inverse_trace]
    )
    lower, by_lambda_r, upper = ((bounds + outside) / (count + 1) * (np.nan if (values < 0).any() else 1)).tolist()
    test_loss, one_sample = curvature.loss.mean(held_out[0].outputs, held_out[1]), float(rows.joined.mean())
    unbounded = bool(outside_gradient and not system.ridge)
    gap = abs(one_sample + trace / (count + 1) - test_loss)
    holds = bool(rows.leverage.mean() <= _SMALL_LEVERAGE and gap <= _SMALL_GAP * abs(test_loss) + 1e-300)
    lengths = np.square(rows.directions).sum(axis=1) + rows.outside
    constraints = count * min(len(basis), system.factors.shape[1])
    asymptotic = Asymptotic.of(
        spectrum, count, constraints, system.ridge, floor, (least_of_all, most), float(lengths.mean()), constant
    )
    return PopulationRisk(
        test_loss=test_loss,
        training_loss=curvature.mean_loss,
        one_sample_loss=one_sample,
        trace=trace,
        trace_term=trace / (count + 1),
        outside_term=np.inf if unbounded else outside / (count + 1),
        outside_gradient=outside_gradient,
        lower_bound=lower,
        lower_bound_lambda_r=by_lambda_r,
        upper_bound=upper,
        tolerance=tolerance,
        kept_share=float(kept.mean()),
        lambda_min=least,
        lambda_r=spectrum.smallest_nonzero,
        rank=spectrum.rank,
        inverse_trace=inverse_trace,
        held_out_leverage=float(rows.leverage.mean()),
        expansion_holds=holds,
        takeuchi=_takeuchi(curvature, inverse, basis),
        effective_parameters=len(values) - float(system.ridges @ np.square(inverse.basis) @ (1 / inverse.values)),
        damping=damping,
        asymptotic=asymptotic,
        assumptions=check_assumptions(curvature, held_out),
        warnings=_warnings(curvature, spectrum, values, int(kept.sum()), least, holds, unbounded),
    )


def _held_out_rows(
    curvature: Curvature, inverse: OnRange, basis: np.ndarray, rows: Linearization, y: np.ndarray
) -> _Rows:
    loss, rank = curvature.loss, len(inverse.values)
    NUMPY.require(3.0 * len(rows) * rank, f"The risk on {len(rows):,} held-out rows", "Pass fewer of them.")
    gradients, hessians = loss.gradients(rows.outputs, y) @ basis.T, basis @ loss.hessians(rows.outputs, y) @ basis.T
    residuals, projected = np.square(gradients).sum(axis=1), rows.mix(basis)
    units = gradients / np.sqrt(np.where(residuals > 0, residuals, 1.0))[:, None]
    directions, forms, outside = np.empty((len(rows), rank)), np.zeros_like(hessians), projected.quadratic_forms()
    noise = _ROUNDING * np.einsum("ikk->i", outside)
    for span, part in inverse.coordinates(projected):
        directions[:, span] = (units[:, None] @ part)[:, 0]
        forms += (part / inverse.values[span]) @ part.mT
        outside -= part @ part.mT
    if loss.softmax and len(basis) > 1:  # a shift of all outputs lies outside the range, and changes no loss
        centring = np.eye(len(basis)) - 1 / len(basis)
        outside = centring @ outside @ centring
    outside[np.einsum("ikk->i", outside) <= noise] = 0  # the usual case below the threshold, and quick to decompose
    spreads, axes = np.linalg.eigh(outside)
    spreads[spreads <= noise[:, None]] = 0
    moves, leverage = _joining(forms, spreads, axes, hessians, gradients, inverse.system.ridge)
    before, after = loss.row_losses(np.stack([rows.outputs, rows.outputs + moves @ basis]), y)
    if loss.constant_hessian is None and not inverse.system.ridge:
        # Free to move every output, a classifier drives the row's loss to zero, which one Newton step does not reach.
        after[(spreads > 0).sum(axis=1) >= inverse.system.factors.shape[1]] = 0
    beyond = (np.square(units[:, None] @ axes)[:, 0] * spreads).sum(axis=1)
    return _Rows(residuals, directions, beyond, leverage, np.minimum(before, after))


def _joining(
    forms: np.ndarray, spreads: np.ndarray, axes: np.ndarray, hessians: np.ndarray, gradients: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """The moves −S(I + ΛS)⁻¹g and the norms ‖ΛS‖, for S = forms + axes·diag(spreads)·axesᵀ/ridge.

    They solve (I + SΛ)Δ = −Sg. Along the axes, each equation is divided by 1 + spread/ridge, which holds at ridge 0.
    """
    inside, stiffness, pulls = axes.mT @ forms @ axes, axes.mT @ hessians @ axes, axes.mT @ gradients[:, :, None]
    identity = np.eye(forms.shape[1])
    shares = (ridge / (ridge + spreads) if ridge else (spreads == 0) * 1.0)[:, :, None]
    scaled = shares * inside + (1 - shares) * identity
    system = shares * identity + scaled @ stiffness
    moves = -axes @ (np.linalg.solve(system, scaled @ pulls) if ridge else np.linalg.pinv(system) @ scaled @ pulls)
    whole = inside + spreads[:, :, None] * identity / (ridge or 1.0)
    norms = np.abs(np.linalg.eigvals(stiffness @ whole)).max(axis=1)
    return moves[:, :, 0], norms if ridge else np.where(spreads.any(axis=1), np.inf, norms)


def _default_tolerance(residuals: np.ndarray, rank: int) -> float:
    """The τ that makes τα largest, among those that keep enough rows for λ_min(C̃): twice the rank, if there are."""
    descending = np.sort(residuals[residuals > 0])[::-1]
    if not len(descending):
        return 0.0
    fewest = min(2 * rank, (len(descending) + rank) // 2, len(descending)) if len(descending) >= rank else 1
    products = descending * np.arange(1, len(descending) + 1)
    return float(descending[max(fewest - 1, 0) + products[max(fewest - 1, 0) :].argmax()])


def _extremes(directions: np.ndarray) -> tuple[float, float]:
    """λ_min and λ_max of the rows' mean outer product."""
    if not directions.size:
        return 0.0, 0.0
    if len(directions) < directions.shape[1]:
        gram = directions @ directions.T
        return 0.0, top_eigenvalue(gram.__matmul__, len(gram), 1e-8) / len(directions)
    values = NUMPY.eigenvalues(directions.T @ directions) / len(directions)
    is_singular = values[0] <= gram_resolution(*directions.shape) * values[-1]
    return 0.0 if is_singular else float(values[0]), float(values[-1])


def _takeuchi(curvature: Curvature, inverse: OnRange, basis: np.ndarray) -> float:
    gradients = curvature.loss.gradients(curvature.outputs, curvature.y) @ basis.T @ basis
    return curvature.mean_loss + float(inverse.forms(curvature.linearization.mix(gradients[:, None])).mean())


def _warnings(
    curvature: Curvature, spectrum: Spectrum, values: np.ndarray, kept: int, least: float, holds: bool, unbounded: bool
) -> tuple[str, ...]:
    warnings = [*spectrum.warnings, *minimum_warnings(curvature)]
    if not holds:
        warnings.append(
            "The expansion does not hold: one more row changes the fit too much. "
            "The bounds hold for the trace term, and say nothing of the test loss."
        )
    if unbounded:
        warnings.append(
            "Held-out gradients reach outside the range of H, where with no penalty the trace is infinite. "
            "The trace term and its bounds leave that part out."
        )
    if (values < 0).any():
        warnings.append('The Hessian has negative eigenvalues, so there are no bounds. Use kind="gauss-newton".')
    elif not least:
        warnings.append(
            f"The lower bounds gain nothing from the range of H: the {kept:,} held-out rows above the tolerance do not "
            f"span its {len(values):,} directions. Pass more held-out rows."
        )
    return tuple(warnings)
