"""The closed-form families against scikit-learn fits, real refits and real iteration."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import doubledescent as dd
from doubledescent.data.encoding import Encoder
from doubledescent.data.rows import Rows, Split
from doubledescent.losses import named_loss
from doubledescent.models.family import Cell, Problem
from doubledescent.models.linear.family import LinearFamily, RandomFeaturesFamily

N = 24
WIDTHS = [1, 7, 21, 22, 23, 24, 25, 40]
ORDERED = LinearFamily(shuffle=False)


def problem_of(test=True, groups=None, n=N, edit=lambda X: X, loss="mse"):
    generator = np.random.default_rng(0)
    X = edit(generator.normal(size=(n + 30, 40)))
    y = X[:, :2] + 1 + generator.normal(size=(n + 30, 2))
    held_out = Rows(X[n:], y[n:], np.arange(n, n + 30)) if test else None
    split = Split(Rows(X[:n], y[:n], np.arange(n), groups), None, held_out, Encoder((40,), target_scale=3.0))
    return Problem(named_loss(loss), lambda _: split), split


def cell_of(width, n=N, checkpoints=(), tuned=False, **training):
    return Cell(width, n, 5, 0, dd.Training(**training), checkpoints, bool(checkpoints), tuned=tuned)


def loss_of(outputs, y):
    return 9 * np.square(outputs - y).sum(axis=-1).mean(axis=-1) / 2


def ridge(penalty):
    def predict(X, y, new, _=None):
        if penalty:
            return Ridge(penalty, solver="svd").fit(X, y).predict(new)
        return (new - X.mean(0)) @ np.linalg.lstsq(X - X.mean(0), y - y.mean(0), rcond=1e-12)[0] + y.mean(0)

    return predict


def left_out_loss(predict, X, y, groups=None):
    units, outputs = np.arange(len(y)) if groups is None else groups, np.empty_like(y)
    for unit in np.unique(units):
        kept = units != unit
        outputs[~kept] = predict(X[kept], y[kept], X[~kept], None if groups is None else groups[kept])
    return loss_of(outputs, y)


def with_rare_columns(X):
    X[:, 3], X[:, 4] = 2.0, np.arange(len(X)) == 6
    return X


def with_dependence(X):
    X[:, 9], X[1] = X[:, 0] + X[:, 1], X[0]
    return with_rare_columns(X)


@pytest.mark.parametrize("decay", [0.0, 0.01])
@pytest.mark.parametrize(
    "edit", [lambda X: X, with_rare_columns, with_dependence, lambda X: X * np.logspace(0, -5, 40)]
)
@pytest.mark.parametrize("family", [ORDERED, RandomFeaturesFamily()])
def test_every_width_is_the_exact_fit_alone_or_in_a_batch(family, edit, decay):
    problem, split = problem_of(edit=edit)
    cells = [cell_of(width, weight_decay=decay) for width in reversed(WIDTHS)]
    X, new = split.train.X, split.test.X
    if family is not ORDERED:
        X, new = map(dd.RandomReLUFeatures(40, random_state=5).fit(X).transform, (X, new))
    for cell, together in zip(cells, family.train(cells, problem), strict=True):
        expected = ridge(N * decay)(X[:, : cell.width], split.train.y, new[:, : cell.width])
        left_out = left_out_loss(ridge(N * decay), X[:, : cell.width], split.train.y) if not decay else None
        (validated,) = family.train([cell], Problem(problem.loss, lambda _: replace(split, validation=split.test)))
        assert validated.metrics["validation_loss"][0] == pytest.approx(loss_of(expected, split.test.y), rel=1e-7)
        for outcome in (together, *family.train([cell], problem)):
            assert outcome.metrics["test_loss"][0] == pytest.approx(loss_of(expected, split.test.y), rel=1e-7)
            assert decay or outcome.metrics["validation_loss"][0] == pytest.approx(left_out, rel=1e-6)
        model = family.restore(cell, problem.shape(cell), {name: each[0] for name, each in together.state.items()})
        np.testing.assert_allclose(model.linearize(split.test.X).outputs, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("groups", [None, np.arange(N) % 6])
@pytest.mark.parametrize("width", [7, 22, 40])
def test_without_test_rows_scores_are_those_of_real_refits(width, groups):
    problem, split = problem_of(test=False, groups=groups)
    X, y = split.train.X[:, :width], split.train.y
    plain, tuned = ORDERED.train([cell_of(width, weight_decay=0.1), cell_of(width, tuned=True)], problem)
    assert plain.metrics["test_loss"][0] == pytest.approx(left_out_loss(ridge(N * 0.1), X, y, groups))

    def retuned(X, y, new, groups):
        return dd.OptimalRidge().fit(X, y, groups=groups).predict(new)

    estimator = dd.OptimalRidge().fit(X, y, groups=groups)
    assert tuned.weight_decay * N == pytest.approx(estimator.alpha_)
    assert tuned.metrics["validation_loss"][0] == pytest.approx(9 * estimator.loo_error_, rel=1e-4)
    assert tuned.metrics["test_loss"][0] == pytest.approx(left_out_loss(retuned, X, y, groups), rel=2e-3)
    assert tuned.metrics["test_loss"][0] > tuned.metrics["validation_loss"][0]


def test_among_many_rows_the_narrow_search_finds_the_same_penalties(monkeypatch):
    problem, _ = problem_of(test=False, n=420)
    cells = [cell_of(300, n=420, tuned=True)]
    (narrow,) = RandomFeaturesFamily().train(cells, problem)
    monkeypatch.setattr("doubledescent.remedies.ridge.nested_choice._FEW_ROWS", 1000)
    (whole,) = RandomFeaturesFamily().train(cells, problem)
    assert narrow.metrics["test_loss"] == pytest.approx(whole.metrics["test_loss"], rel=1e-3)


@pytest.mark.parametrize("offset", [0.0, 1e4])
def test_float32_scoring_is_used_only_where_it_is_accurate(offset, monkeypatch):
    monkeypatch.setattr("doubledescent.models.linear.family._COSTLY_FEATURE", 0)
    problem, _ = problem_of(edit=lambda X: X + offset)
    cells = [cell_of(60), cell_of(60, dtype="float64")]
    quick, exact = (each.metrics["test_loss"][0] for each in RandomFeaturesFamily().train(cells, problem))
    assert quick == pytest.approx(exact, rel=1e-6)
    assert (quick == exact) == bool(offset)


def test_default_sweep_shows_the_peak_of_a_small_table_and_removes_it():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(150, 70))
    y = X.sum(axis=1) / 70**0.5 + 0.5 * generator.normal(size=150)
    run = dd.sweep((X, y), model="linear", over="samples", fix=True, curvature=False)
    assert run.verdict.shape == "peak"
    assert abs(run.verdict.peaks[0] - 72) <= 2
    losses = run.table.groupby("remedy").test_loss.max()
    assert losses["weight-decay"] < losses["none"] / 5


def iterated(rates, decay, checkpoints):
    def predict(X, y, new, _=None):
        centred, coef, outputs = X - X.mean(0), np.zeros((X.shape[1], 2)), []
        for rate in rates:
            coef = coef - rate * (centred.T @ (centred @ coef - y) / len(y) + decay * coef)
            outputs.append((new - X.mean(0)) @ coef + y.mean(0))
        return np.array(outputs)[np.array(checkpoints) - 1]

    return predict


@pytest.mark.parametrize("width", [7, 40])
def test_checkpoints_are_those_of_iterating_with_the_schedule(width):
    problem, split = problem_of()
    cell = cell_of(width, checkpoints=(1, 3, 4, 9, 10), epochs=10, weight_decay=0.05)
    (outcome,) = ORDERED.train([cell], problem)
    rates = outcome.learning_rate * 0.75 ** (4 * np.arange(10) // 10)
    X, y = split.train.X[:, :width], split.train.y
    expected = iterated(rates, 0.05, cell.checkpoints)(X, y, split.test.X[:, :width])
    np.testing.assert_allclose(outcome.metrics["test_loss"], loss_of(expected, split.test.y))
    (alone,) = ORDERED.train([cell], problem_of(test=False)[0])
    assert alone.metrics["test_loss"][-1] == pytest.approx(left_out_loss(iterated(rates, 0.05, 10), X, y))


def test_default_descent_ends_at_the_exact_fit_and_aligned_steps_at_the_tuned_one():
    problem, _ = problem_of()
    training = ORDERED.settle(dd.Training(), cell_of(30, checkpoints=(1,)), problem)
    descent = cell_of(30, checkpoints=(1, training.epochs), epochs=training.epochs)
    cells = [descent, cell_of(30), replace(descent, tuned=True), cell_of(30, tuned=True)]
    losses = [outcome.metrics["test_loss"][-1] for outcome in ORDERED.train(cells, problem)]
    np.testing.assert_allclose(losses[::2], losses[1::2], rtol=1e-3)


def test_a_step_that_is_too_large_diverges():
    (outcome,) = ORDERED.train([cell_of(30, checkpoints=(1, 10**5), epochs=10**5, learning_rate=0.6)], problem_of()[0])
    assert outcome.status == "diverged"
    assert np.isnan(outcome.metrics["test_loss"]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("cell", "loss", "message"),
    [
        (cell_of(41), "mse", "only 40 features"),
        (cell_of((3, 4)), "mse", "one layer"),
        (cell_of(4), "ce", "least squares"),
        (cell_of(4, epochs=5), "mse", "solved exactly"),
        (cell_of(4, checkpoints=(1,), optimizer="adam"), "mse", "full-batch"),
    ],
)
def test_what_cannot_be_honoured_is_refused(cell, loss, message):
    with pytest.raises(dd.InputError, match=message):
        LinearFamily().settle(cell.training, cell, problem_of(loss=loss)[0])
