"""`dd.influence`, `dd.leave_one_out` and `dd.population_risk`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.rows.assumptions import HeldOut
from doubledescent.analysis.rows.damping import Damping
from doubledescent.analysis.rows.estimates import KINDS
from doubledescent.analysis.rows.influences import Influence, row_influence
from doubledescent.analysis.rows.left_out import LeaveOneOut, Settings, leave_rows_out
from doubledescent.analysis.rows.retraining import Retrain
from doubledescent.analysis.rows.risk import PopulationRisk, expand_risk
from doubledescent.analysis.threads import threads_for
from doubledescent.analysis.ties import group_codes
from doubledescent.data.arrays import as_array
from doubledescent.errors import InputError, check_choice, check_count, check_number
from doubledescent.losses import LOSSES, Loss, named_loss


def influence(
    curvature: Curvature,
    test: Any = None,
    *,
    add: Any = None,
    order: int = 1,
    damping: float | None = None,
    kind: str = "gauss-newton",
) -> Influence:
    """How removing each training row changes each test row's loss: `.scores`, of shape (n_test, n).

    test: rows in any form that `dd.curvature` takes. By default the training rows.
    add: rows to add in place of removing any, or True for a second copy of each training row.
    order: 1 is the influence function. 2 also allows for the row's own curvature, and is exact for least squares.
    damping: added to the weight decay. By default it is chosen, and reported as `.damping`.
    kind: "gauss-newton", or "hessian" for the full Hessian.

    The fit is the mean, 1. It becomes 1.5 or 0 without a row, and a test row at 1 then has a loss of ⅛ or ½:

    >>> import doubledescent as dd
    >>> from sklearn.linear_model import LinearRegression
    >>> X, y = np.ones((3, 1)), np.array([0.0, 0.0, 3.0])
    >>> c = dd.curvature(LinearRegression(fit_intercept=False).fit(X, y), (X, y))
    >>> influence(c, (X[:1], [1.0]), order=2).scores.round(12)
    array([[0.125, 0.125, 0.5  ]])
    """
    curvature = checked_curvature(curvature, moves_outputs=order == 2)
    with threads_for(curvature.linearization, factorises=True):
        own = (curvature.linearization, curvature.y)
        options = _order(order), _damping(damping), check_choice("kind", kind, KINDS)
        added = None if add is None or add is False else own if add is True else held_out_rows(curvature, add, "add")
        found = row_influence(curvature, own if test is None else held_out_rows(curvature, test), added, *options)
    return replace(found, warnings=(*curvature.warnings, *found.warnings))


def leave_one_out(
    curvature: Curvature,
    method: str = "auto",
    order: int = 2,
    damping: float | None = None,
    retrain: Callable[[np.ndarray], Any] | bool | None = None,
    *,
    retrains: int = 5,
    groups: Any = None,
    refine: bool | None = None,
    kind: str = "gauss-newton",
    seed: int = 0,
) -> LeaveOneOut:
    """Each row's loss and outputs under a model that was trained without it.

    method: "auto" picks the best estimate for the model. "formula" is the paper's one Newton step.
    order: 2 evaluates the loss at the moved outputs. 1 linearises it.
    damping: added to the weight decay. By default it is chosen, and reported as `.damping`.
    retrain: a function from row numbers (0 to n − 1) to a model trained on those rows, its (n, K) raw outputs on all
        rows, or a function of the inputs. A model from a run has its own. False forbids retraining.
    retrains: the most calls of it. A network's calls each leave out a share of the rows.
    groups: a label for each row, to leave out whole groups. By default those given to `dd.curvature`.
    refine: whether a convex model's coarse rows are really refitted. By default, as many as take about two seconds.
    kind: "gauss-newton", or with method="formula" also "hessian".

    >>> import doubledescent as dd
    >>> from sklearn.linear_model import LinearRegression
    >>> X, y = np.ones((3, 1)), np.array([1.0, 1.0, 4.0])
    >>> leave_one_out(dd.curvature(LinearRegression().fit(X, y), (X, y))).predictions.round(12).ravel()
    array([2.5, 2.5, 1. ])
    """
    curvature = checked_curvature(curvature)
    if check_choice("method", method, ("auto", "formula")) == "auto" and check_choice("kind", kind, KINDS) == "hessian":
        raise InputError('kind is "hessian", which only the formula uses. Pass method="formula" with it.')
    if refine not in (None, True, False):
        raise InputError(f"refine is {refine!r}, but must be True, False or None.")
    if groups is not None:
        curvature = replace(curvature, groups=group_codes(groups, len(curvature.y)))
    calls = check_count("retrains", retrains, least=0) * (retrain is not False)
    options = _order(order), _damping(damping), check_choice("kind", kind, KINDS), refine
    settings = Settings(method, *options, retraining(curvature, retrain), calls, check_count("seed", seed, least=0))
    with threads_for(curvature.linearization, factorises=True):
        found = leave_rows_out(curvature, settings)
    return replace(found, warnings=(*curvature.warnings, *found.warnings))


def population_risk(
    curvature: Curvature,
    test: Any,
    *,
    tolerance: float | None = None,
    damping: float | None = None,
    kind: str = "gauss-newton",
    project: bool | None = None,
    constant: float | None = None,
) -> PopulationRisk:
    """The test loss as a one-sample loss plus a trace term, with bounds on that term and checks of the assumptions.

    test: held-out rows, in any form that `dd.curvature` takes.
    tolerance: τ, the least ‖g‖² of the rows that the lower bound keeps. By default one that makes the bound large.
    damping: added to the weight decay. By default none, as in the theory.
    kind: "gauss-newton", or "hessian" for the full Hessian.
    project: drop the one-hot dead direction. By default only for a network with no penalty, where it swamps the rest.
    constant: c in the asymptotic bound. By default it is fitted to this model's λ_r.
    """
    checked = checked_curvature(curvature)
    with threads_for(checked.linearization):
        found = expand_risk(
            checked,
            held_out_rows(curvature, test),
            tolerance=None if tolerance is None else check_number("tolerance", tolerance),
            damping=0.0 if damping is None else check_number("damping", damping),
            kind=check_choice("kind", kind, KINDS),
            project=project,
            constant=None if constant is None else check_number("constant", constant, positive=True),
        )
    return replace(found, warnings=(*curvature.warnings, *found.warnings))


def held_out_rows(curvature: Curvature, data: Any, name: str = "test") -> HeldOut:
    """The model on other rows, and their targets as its loss takes them."""
    if data is None:
        raise InputError(f"{name} is None, but must be rows that the model was not trained on, such as (X, y).")
    if curvature.on_rows is None:
        raise InputError("This curvature cannot read other rows. Make it with dd.curvature(model, data).")
    rows, y = curvature.on_rows(data)
    _require_finite(rows.outputs, f"The model's outputs on {name}", "See that those rows are like the training rows.")
    return rows, y


def checked_curvature(curvature: Any, moves_outputs: bool = True) -> Curvature:
    """The curvature, if it can be analysed row by row. With `moves_outputs`, its loss must accept any outputs."""
    if not isinstance(curvature, Curvature):
        raise InputError(f"Expected a curvature, not a {type(curvature).__name__}. Pass dd.curvature(model, data).")
    curvature.loss.require_rows("An analysis of single rows")
    loss, outputs, y = curvature.loss, curvature.outputs, curvature.y
    _require_finite(outputs, "The model's outputs", "Has its training diverged?")
    if loss.name not in LOSSES and not loss.hessian_product(outputs, y, outputs[:, :, None] + 1).any():
        return _as_cross_entropy(curvature)
    if moves_outputs and not _accepts(loss, np.full(outputs.shape, -1.0), y):
        raise InputError(
            f"The loss {loss.name} is not defined for all outputs, and this analysis moves them freely. "
            'Let the model end in logits, and pass loss="ce" or "bce".'
        )
    return curvature


def _as_cross_entropy(curvature: Curvature) -> Curvature:
    """A loss that is linear in log-probabilities hides its curvature in the model. Cross-entropy of them shows it."""
    entropy, outputs, y = named_loss("ce"), curvature.outputs, curvature.y
    has_codes = y.ndim == 1 and y.dtype.kind in "iu" and 0 <= y.min() <= y.max() < outputs.shape[1]
    if not has_codes or not np.allclose(entropy.row_losses(outputs, y), curvature.loss.row_losses(outputs, y)):
        raise InputError(
            f"The loss {curvature.loss.name} has no curvature in the outputs, which this analysis needs. "
            "Use a smooth loss, or for log-probabilities the same cross-entropy on logits."
        )
    return replace(curvature, loss=entropy)


def _accepts(loss: Loss, outputs: np.ndarray, y: np.ndarray) -> bool:
    try:
        return bool(np.isfinite(loss.mean(outputs, y)))
    except (RuntimeError, ValueError):
        return False


def _order(order: Any) -> int:
    if check_count("order", order) > 2:
        raise InputError(f"order is {order}, but must be 1 or 2.")
    return int(order)


def _damping(damping: Any) -> Damping | None:
    return None if damping is None else Damping(check_number("damping", damping), "as given")


def retraining(curvature: Curvature, retrain: Any) -> Retrain | None:
    if retrain is None or retrain is False:
        return None
    if retrain is True and curvature.retrain is not None:
        return curvature.retrain
    if not callable(retrain):
        raise InputError(f"retrain is {retrain!r}, but must be a function that trains on the row numbers it is given.")
    return lambda rows: _outputs(curvature, retrain(rows))


def _outputs(curvature: Curvature, returned: Any) -> np.ndarray:
    """(n, K) raw outputs, from whatever a user's `retrain` returned."""
    if isinstance(returned, list) or (hasattr(returned, "shape") and not callable(returned)):
        outputs = np.asarray(as_array(returned, "What retrain returned"), dtype=np.float64)
    elif returned is not None and curvature.outputs_of is not None:
        outputs = curvature.outputs_of(returned)
    else:
        raise InputError(
            f"retrain returned {type(returned).__name__}, but must return the trained model, "
            "its raw outputs on all rows, or a function of the inputs."
        )
    if np.shape(outputs)[:1] != curvature.outputs.shape[:1] or outputs.size != curvature.outputs.size:
        raise InputError(
            f"retrain gave outputs of shape {outputs.shape}, but the model's are {curvature.outputs.shape}. "
            "It must give raw outputs for all rows and all classes, the rows left out included."
        )
    _require_finite(outputs, "A retrained model's outputs", "Has its training diverged?")
    return outputs.reshape(curvature.outputs.shape)


def _require_finite(outputs: np.ndarray, what: str, remedy: str) -> None:
    if not np.isfinite(outputs).all():
        raise InputError(f"{what} are not finite. {remedy}")
