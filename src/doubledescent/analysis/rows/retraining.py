"""What a few real retrainings add to an estimate: a check for a convex model, and a correction for a network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.rows.estimates import Estimate
from doubledescent.analysis.ties import equal_groups

Retrain = Callable[[np.ndarray], np.ndarray]  # from the rows to train on, to the (n, K) outputs on all rows

# A few folds are noisy, and the estimate without retraining errs in other ways. It gets this weight, once it has been
# brought within this share of the folds' rise over the training loss. Both were fitted on the development cases of
# benchmarks/studies/leave_one_out.py.
_WEIGHT, _LEEWAY = 1 / 3, 0.3


@dataclass(frozen=True, eq=False)
class Check:
    """Rows that real retrainings left out: their losses then, and as estimated beforehand (NaN if they were not)."""

    retrainings: int
    rows: np.ndarray
    retrained: np.ndarray
    estimated: np.ndarray

    @property
    def ratio(self) -> float:
        """The estimate's mean loss on these rows, over retraining's."""
        estimated, retrained = float(self.estimated.mean()), float(self.retrained.mean())
        return 1.0 if abs(estimated - retrained) < 1e-300 else estimated / (retrained or 1e-300)

    @property
    def rank_correlation(self) -> float:
        ranks = [np.argsort(np.argsort(losses)) for losses in (self.estimated, self.retrained)]
        return (
            float(np.corrcoef(ranks[0], ranks[1])[0, 1]) if len(self.rows) > 1 and np.isfinite(self.ratio) else np.nan
        )

    def sentence(self) -> str:
        found = f"{self.retrainings} retrainings left out {len(self.rows):,} rows"
        found += f", at a mean loss of {self.retrained.mean():.4g}."
        if np.isnan(self.ratio):
            return found
        agreement = f"{self.ratio:.3g} times that (rank correlation {self.rank_correlation:.2f})"
        return f"{found} The estimate without them gave {agreement}."


def left_out_sets(curvature: Curvature) -> list[np.ndarray]:
    """Each row alone, or each group's rows."""
    return [rows for batch in equal_groups(curvature.groups, len(curvature.outputs)) for rows in batch]


def spot_check(curvature: Curvature, predictions: np.ndarray, retrain: Retrain, calls: int) -> Check:
    """Retrain without single rows or groups, spread over the changes in loss from the median one to the largest."""
    sets = left_out_sets(curvature)
    before, after = curvature.loss.row_losses(np.stack([curvature.outputs, predictions]), curvature.y)
    order = np.argsort([(before - after)[rows].sum() for rows in sets])
    places = np.linspace(0, max(len(sets) // 2, calls - 1), calls).round().astype(int)
    chosen = [sets[place] for place in order[places]]
    return _check(curvature, chosen, retrained_outputs(curvature, chosen, retrain), predictions)


def retrained_outputs(curvature: Curvature, folds: Sequence[np.ndarray], retrain: Retrain) -> np.ndarray:
    """(n, K), with each fold's outputs from a model that never saw it."""
    outputs = curvature.outputs.copy()
    for fold in folds:
        outputs[fold] = retrain(np.delete(np.arange(len(outputs)), fold))[fold]
    return outputs


def cross_validated(
    curvature: Curvature, estimate: Estimate | None, retrain: Retrain, calls: int, seed: int
) -> tuple[np.ndarray, Check]:
    """Leave-one-out predictions from one retraining per fold, helped by an estimate without retraining if there is one.

    Folds train on fewer rows, which overstates the rise over the training loss by up to the share of rows lacking. The
    full share applies to a model that uses all its parameters, and none to one with many to spare. Each row's move is
    the mean of the real and the estimated one, with one factor for all rows that sets the mean loss.
    """
    folds, sets = deal_folds(curvature, calls, seed), len(left_out_sets(curvature))
    outputs, start = retrained_outputs(curvature, folds, retrain), curvature.mean_loss
    check = _check(curvature, folds, outputs, estimate.predictions if estimate else None)
    rise = float(check.retrained.mean()) - start
    if estimate is None or len(folds) == sets or rise <= 0:
        return outputs, check
    lacking = (1 - 1 / sets) / (1 - 1 / len(folds)) - 1
    rise /= 1 + lacking * (estimate.leverage.sum() / curvature.linearization.size) ** 2
    disagreement = np.clip(check.estimated.mean() - start - rise, -_LEEWAY * rise, _LEEWAY * rise)
    target = start + rise + _WEIGHT * float(disagreement)
    moves = sum(_scaled(curvature, each - curvature.outputs, target) for each in (outputs, estimate.predictions)) / 2
    return curvature.outputs + _scaled(curvature, np.asarray(moves), target), check


def deal_folds(curvature: Curvature, count: int, seed: int) -> list[np.ndarray]:
    """Folds of whole groups and of near-equal size, each with its share of every class or of a target's range."""
    sets = left_out_sets(curvature)
    targets = curvature.y.reshape(len(curvature.y), -1)
    strata = targets[:, 0] if targets.shape[1] == 1 else targets.argmax(axis=1)
    shuffled = [sets[place] for place in np.random.default_rng(seed).permutation(len(sets))]
    folds: list[list[int]] = [[] for _ in range(min(count, len(sets)))]
    for rows in sorted(shuffled, key=lambda rows: (-len(rows), strata[rows[0]])):
        min(folds, key=len).extend(rows)
    return [np.sort(fold) for fold in folds]


def _scaled(curvature: Curvature, moves: np.ndarray, target: float) -> np.ndarray:
    """The multiple of the moves, at most 4, that gives this mean loss. It is found by bisection."""
    low, high = 0.0, 4.0
    for _ in range(24):
        middle = (low + high) / 2
        too_short = curvature.loss.mean(curvature.outputs + middle * moves, curvature.y) < target
        low, high = (middle, high) if too_short else (low, middle)
    return high * moves


def _check(
    curvature: Curvature, folds: Sequence[np.ndarray], outputs: np.ndarray, predictions: np.ndarray | None
) -> Check:
    rows = np.sort(np.concatenate(folds))
    retrained = curvature.loss.row_losses(outputs, curvature.y)[rows]
    estimated = retrained * np.nan if predictions is None else curvature.loss.row_losses(predictions, curvature.y)[rows]
    return Check(len(folds), rows, retrained, estimated)
