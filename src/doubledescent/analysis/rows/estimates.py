"""Each row's outputs had it been left out, without retraining: by the formula, by refits, or for a network."""

from dataclasses import dataclass, field

import numpy as np

from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.rows.class_blocks import ClassBlocks, shared_features
from doubledescent.analysis.rows.damping import Damping, implied_damping, initial_parameters, is_linear
from doubledescent.analysis.rows.inverse import Inverse, System
from doubledescent.analysis.rows.inverses import OnRange, invert, operations
from doubledescent.analysis.rows.labels import saturates
from doubledescent.analysis.rows.least_squares import LeastSquares
from doubledescent.analysis.rows.refits import converge, is_separated, refit_seconds, refit_without
from doubledescent.analysis.ties import equal_groups

KINDS = ("gauss-newton", "hessian")
HIGH_LEVERAGE = 0.5
EXACT_OPERATIONS = 1e11  # about three seconds of one core
_REFINING_SECONDS = 2.0
_RUNAWAY = 5.0  # times the largest output of the full fit
_LONGEST_MOVE = 4.0  # in units of the outputs' and residuals' root mean square


@dataclass(frozen=True, eq=False)
class Estimate:
    method: str
    predictions: np.ndarray  # (n, K)
    leverage: np.ndarray  # (n,)
    damping: Damping | None = None
    refined: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    doubts: tuple[str, ...] = ()  # each makes the estimate unreliable
    notes: tuple[str, ...] = ()
    at_minimum: bool = True  # whether the model is the minimum that the estimate describes


def inverse_of(curvature: Curvature, damping: float, kind: str = "gauss-newton") -> Inverse:
    """The exact inverse of M, by the route that suits the model."""
    system = System.of(curvature, damping)
    if kind == "hessian" and not is_linear(curvature):
        return OnRange(system, curvature.spectrum("hessian", vectors=True))
    return LeastSquares.of(curvature, system, None if system.ridge else initial_parameters(curvature)) or invert(system)


def formula_moves(curvature: Curvature, inverse: Inverse, groups: np.ndarray | None) -> np.ndarray:
    """Sᵢ(I − ΛᵢSᵢ)⁻¹gᵢ. For least squares at its minimum this takes the limit at interpolation, where it is 0/0."""
    if isinstance(inverse, LeastSquares) and _is_close(inverse.fitted_outputs(), curvature.outputs, 1e-5):
        return inverse.left_out_outputs(groups) - curvature.outputs
    return inverse.left_out_moves(curvature.loss.gradients(curvature.outputs, curvature.y), groups)


def convex_estimate(curvature: Curvature, refine: bool | None) -> Estimate | None:
    """For a model that is linear in its parameters, what refits to convergence give. None if it has no minimum."""
    system = System.of(curvature)
    exact = LeastSquares.of(curvature, system, None if system.ridge else initial_parameters(curvature))
    if exact is not None:
        notes = _distance_notes(curvature, exact.fitted_outputs())
        predictions = exact.left_out_outputs(curvature.groups)
        return Estimate("exact", predictions, exact.leverage(), notes=notes, at_minimum=not notes)
    if needs_blocks(system):
        separated = not system.ridge and is_separated(curvature)
        return None if separated else _refined(curvature, ClassBlocks(system, curvature.loss.softmax), bool(refine), ())
    converged = converge(curvature)
    if converged is None or (not system.ridge and converged[1].leverage().max() > system.factors.shape[1] - 1e-6):
        return None
    estimate = _refined(*converged, refine, _distance_notes(curvature, converged[0].outputs))
    # Without one row the classes may be separable, and that refit then runs off as far as it is let.
    runs_off = np.abs(estimate.predictions).max() > _RUNAWAY * np.abs(converged[0].outputs).max()
    return None if runs_off and not system.ridge and saturates(curvature) else estimate


def needs_blocks(system: System) -> bool:
    return system.factors.shape[2] > 1 and operations(system) > EXACT_OPERATIONS and shared_features(system) is not None


def _refined(curvature: Curvature, inverse: Inverse, refine: bool | None, notes: tuple[str, ...]) -> Estimate:
    """One Newton step for every row, and then real refits for those where it is coarsest."""
    gradients = curvature.loss.gradients(curvature.outputs, curvature.y)
    moves, leverage = inverse.left_out_moves(gradients, curvature.groups), inverse.leverage()
    coarse = [] if curvature.loss.constant_hessian else _coarse_sets(curvature, moves, leverage)
    count = int(_REFINING_SECONDS / refit_seconds(curvature)) if refine is None else refine * len(coarse)
    chosen, doubts = coarse[:count], []
    if chosen:
        moves, converged = refit_without(curvature, inverse, chosen, moves)
        if not converged.all():
            doubts.append(f"{(~converged).sum():,} refits did not converge. A larger penalty would pin them down.")
    predictions = curvature.outputs + moves
    before, after = curvature.loss.row_losses(np.stack([curvature.outputs, predictions]), curvature.y)
    skipped = [row for rows in coarse[count:] if leverage[rows].sum() > HIGH_LEVERAGE for row in rows]
    if (share := (after - before)[skipped].sum() / (after.sum() or 1.0)) > 0.1:
        doubts.append(
            f"{len(skipped):,} rows of high leverage, whose changes make up {share:.0%} of the mean, took one Newton "
            "step only. The ranking holds up better than the mean. refine=True refits them all."
        )
    refined = np.sort(np.concatenate([np.zeros(0, dtype=int), *chosen]))
    method = "class-blocks" if isinstance(inverse, ClassBlocks) else "newton"
    return Estimate(method, predictions, leverage, None, refined, tuple(doubts), notes, at_minimum=not notes)


def _coarse_sets(curvature: Curvature, moves: np.ndarray, leverage: np.ndarray) -> list[np.ndarray]:
    """The rows or groups whose one-step loss may be off by a noticeable part of the mean, the worst first.

    The step's error is of second order: about the change in the loss times how far the fit leans on the rows.
    """
    before, after = curvature.loss.row_losses(np.stack([curvature.outputs, curvature.outputs + moves]), curvature.y)
    batches = list(equal_groups(curvature.groups, len(moves)))
    risks = np.concatenate([np.abs(after - before)[rows].mean(axis=1) * leverage[rows].sum(axis=1) for rows in batches])
    sets = [each for rows in batches for each in rows]
    return [sets[place] for place in np.argsort(-risks) if risks[place] > 0.01 * before.mean()]


def _distance_notes(curvature: Curvature, minimum: np.ndarray) -> tuple[str, ...]:
    reached, least = curvature.mean_loss, curvature.loss.mean(minimum, curvature.y)
    if abs(reached - least) <= 0.1 * abs(reached) or _is_close(minimum, curvature.outputs, 1e-3):
        return ()
    return (
        f"The model is not at its minimum: its training loss is {reached:.4g}, and {least:.4g} at convergence. "
        "These figures describe converged fits. Pass retrain= to assess the training as it was run.",
    )


def _is_close(outputs: np.ndarray, others: np.ndarray, tolerance: float) -> bool:
    return bool(np.abs(outputs - others).max() <= tolerance * np.abs(others).max())


def trained_estimate(curvature: Curvature, damping: Damping | None) -> Estimate:
    """For a model that training left short of a minimum, as it does any network.

    Under squared loss the linearised model is refitted from the initial weights, since the residuals of an
    interpolating fit no longer tell how hard each row pulled. Under cross-entropy the gradients shrink in proportion
    and still do, so the formula serves, at the damping that balances them.
    """
    initial = initial_parameters(curvature)
    damping = damping or implied_damping(curvature, initial)
    system, outputs = System.of(curvature, damping.value), curvature.outputs
    gradients = curvature.loss.gradients(outputs, curvature.y)
    inverse: Inverse
    if saturates(curvature):
        inverse = ClassBlocks(system, curvature.loss.softmax) if needs_blocks(system) else invert(system)
        moves = inverse.left_out_moves(gradients, curvature.groups)
    else:
        centre = None if initial is None else initial * damping.value / (curvature.weight_decay + damping.value or 1.0)
        inverse = LeastSquares.of(curvature, system, centre) or invert(system)
        moves = _refit_moves(curvature, inverse, gradients, centre)
    return Estimate("linearised", outputs + _capped(moves, curvature, gradients), inverse.leverage(), damping)


def _refit_moves(
    curvature: Curvature, inverse: Inverse, gradients: np.ndarray, centre: np.ndarray | None
) -> np.ndarray:
    """Exact leave-one-out of the linearised model, whose penalty pulls toward `centre`."""
    if isinstance(inverse, LeastSquares):
        return inverse.left_out_outputs(curvature.groups) - curvature.outputs
    linearization, system = curvature.linearization, inverse.system
    learned = (
        linearization.parameters * _learned_share(inverse) if centre is None else linearization.parameters - centre
    )
    step = inverse.solve((linearization.vjp(gradients) + system.ridges * learned)[:, None])[:, 0]
    to_minimum = -linearization.jvp(step)
    return to_minimum + inverse.left_out_moves(gradients + system.weigh(to_minimum), curvature.groups)


def _learned_share(inverse: Inverse) -> float:
    """How much of Jθ training added, where θ₀ is unknown.

    It added all if the weights grew from nothing, and 1/L if they hardly moved, as Jθ ≈ L·f for L layers. Random
    weights lie mostly outside the range of H, which tells their share of ‖θ‖².
    """
    linearization, system = inverse.system.linearization, inverse.system
    parameters, centred = linearization.parameters, linearization.outputs - linearization.outputs.mean(axis=0)
    if not parameters.any() or not centred.any():
        return 1.0
    outside = inverse.solve((system.ridges * parameters)[:, None])[:, 0]
    random_share = float(np.clip(parameters @ outside / (parameters @ parameters), 0, 1))
    layers = max(float((linearization.jvp(parameters) * centred).sum() / np.square(centred).sum()), 1.0)
    return float(np.sqrt(1 - (1 - layers**-2) * random_share))


def _capped(moves: np.ndarray, curvature: Curvature, gradients: np.ndarray) -> np.ndarray:
    """A linearisation says nothing of moves far longer than the outputs themselves."""
    stiffness, outputs = curvature.loss.constant_hessian, curvature.outputs
    spread = np.square(outputs - outputs.mean(axis=0)).sum(axis=1).mean()
    misfit = np.square(gradients / stiffness).sum(axis=1).mean() if stiffness else 1.0
    longest, lengths = _LONGEST_MOVE * np.sqrt(spread + misfit), np.linalg.norm(moves, axis=1, keepdims=True)
    return moves * np.divide(longest, lengths, out=np.ones_like(lengths), where=lengths > longest)
