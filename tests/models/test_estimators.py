import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LassoCV, LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from doubledescent.data.source import load_source
from doubledescent.data.splits import Sampling, Splitter
from doubledescent.errors import InputError
from doubledescent.losses import named_loss
from doubledescent.models.estimators import EstimatorFamily
from doubledescent.models.family import Cell, Problem
from doubledescent.training import Training

_rng = np.random.default_rng(0)
X = _rng.normal(size=(120, 4))
REAL = 100 + 20 * (X[:, 0] + _rng.normal(size=120))
NAMES = np.array(["low", "mid", "top"])[np.digitize(REAL, [90, 110])]


def prepared(estimator, features, y, loss=None, samples=80, seed=0, scale=False, **parameters):
    family = EstimatorFamily(estimator)
    source = load_source((features[:80], y[:80]), test=(features[80:], y[80:]))
    splitter = Splitter(source, Sampling(scale=scale, encode=not family.takes_raw_columns))
    loss = named_loss(loss or family.default_loss(source.classes is not None))
    cell = Cell(None, samples, seed, 0, Training(), parameters=tuple(parameters.items()))
    problem = Problem(loss, lambda cell: splitter.split(cell.replicate, cell.samples))
    family.settle(cell.training, cell, problem)
    return family, cell, problem


def held_out_loss(*arguments, **options):
    family, cell, problem = prepared(*arguments, **options)
    (outcome,) = family.train([cell], problem)
    assert outcome.status == "ok" and not outcome.state
    return outcome.metrics["test_loss"][0]


def fitted(estimator, y, features=X):
    return clone(estimator).fit(features[:80], y[:80])


def half_squared(predicted, y):
    return 0.5 * ((predicted - y) ** 2).reshape(len(y), -1).sum(axis=1).mean()


@pytest.mark.parametrize("y", [REAL, np.column_stack([REAL, X[:, 1]])])
def test_a_regressor_is_scored_in_the_targets_units_and_is_left_alone(y):
    estimator = make_pipeline(StandardScaler(), Ridge())
    expected = half_squared(fitted(make_pipeline(StandardScaler(), Ridge(30)), y).predict(X[80:]), y[80:])
    assert held_out_loss(estimator, X, y, scale=True, ridge__alpha=30) == pytest.approx(expected)
    assert estimator[-1].alpha == 1 and not hasattr(estimator[-1], "coef_")


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(class_weight={"low": 3, "mid": 1, "top": 1}), DecisionTreeClassifier(random_state=0)],
)
def test_cross_entropy_is_log_loss_even_where_a_probability_is_zero(estimator):
    expected = log_loss(NAMES[80:], fitted(estimator, NAMES).predict_proba(X[80:]))
    assert held_out_loss(estimator, X, NAMES) == pytest.approx(expected)


def test_logistic_loss_on_two_classes():
    y = REAL > 100
    expected = log_loss(y[80:], fitted(LogisticRegression(), y).predict_proba(X[80:]))
    assert held_out_loss(LogisticRegression(), X, y, loss="bce") == pytest.approx(expected)


@pytest.mark.parametrize("y", [NAMES, REAL > 100])
def test_a_ridge_classifier_is_least_squares_on_one_hot_rows(y):
    one_hot = (y[:, None] == np.unique(y)).astype(float)
    expected = half_squared(fitted(Ridge(), one_hot).predict(X[80:]), one_hot[80:])
    assert held_out_loss(RidgeClassifier(), X, y) == pytest.approx(expected)


def test_a_classifier_without_probabilities_is_scored_by_its_error_rate():
    expected = (fitted(LinearSVC(), NAMES).predict(X[80:]) != NAMES[80:]).mean()
    assert held_out_loss(LinearSVC(), X, NAMES) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("estimator", "loss"), [(LogisticRegression(), "ce"), (LinearSVC(), "ce"), (RidgeClassifier(), "mse")]
)
def test_a_subset_that_lacks_a_class_keeps_the_others_in_place(estimator, loss):
    for seed in range(3):
        y = np.roll(["low", "mid", "top"], seed)[np.unique(NAMES, return_inverse=True)[1]]
        family, cell, problem = prepared(estimator, X, y, loss, samples=2)
        model = family.refit(cell, problem)
        assert np.isfinite(model.outputs(X)).all() and model.outputs(X).shape == (120, 3)
        np.testing.assert_array_equal(problem.split(cell).encoder.decode(model.outputs(X)), model.estimator.predict(X))


@pytest.mark.parametrize(
    "estimator", [PoissonRegressor(), TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1)]
)
def test_estimators_that_need_positive_targets_get_them(estimator):
    counts = np.random.default_rng(1).poisson(np.exp(X[:, 0])) * 0.3
    scaled = fitted(StandardScaler(), counts).transform(X)
    expected = half_squared(fitted(estimator, counts, scaled).predict(scaled[80:]), counts[80:])
    assert held_out_loss(estimator, X, counts, scale=True) == pytest.approx(expected)


def test_a_pipeline_that_picks_columns_gets_the_raw_table():
    table = pd.DataFrame(
        {"x": X[:, 0], "kind": NAMES, "remark": [f"it was {name} on day {k}" for k, name in enumerate(NAMES)]}
    )
    columns = make_column_transformer(
        (OneHotEncoder(), ["kind"]), (TfidfVectorizer(), "remark"), ("passthrough", ["x"])
    )
    pipeline = make_pipeline(columns, Ridge())
    expected = half_squared(fitted(pipeline, REAL, table).predict(table[80:]), REAL[80:])
    assert held_out_loss(pipeline, table, REAL, scale=True) == pytest.approx(expected)


class Noisy(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.level_ = np.random.normal(size=2000).sum()  # noqa: NPY002
        X[:] = 0
        return self

    def predict(self, X):
        return self.level_ + X[:, 0]


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(RandomForestRegressor(3)),
        LassoCV(cv=KFold(2, shuffle=True), alphas=np.logspace(-2, 1, 30)),
        Noisy(),
    ],
)
def test_randomness_comes_from_the_cells_seed_alone(estimator):
    before = np.random.get_state()[1:3]  # noqa: NPY002
    with ThreadPoolExecutor(3) as pool:
        losses = list(pool.map(lambda seed: held_out_loss(estimator, X, REAL, seed=seed), [0, 0, 1, 2]))
    assert losses[0] == losses[1] and len(set(losses)) > 1
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002
    family, cell, problem = prepared(estimator, X, REAL)
    assert half_squared(family.refit(cell, problem).outputs(X[80:])[:, 0], REAL[80:]) == pytest.approx(losses[0])


def test_predictions_that_are_not_finite_are_a_divergence():
    exploding = TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=lambda y: y * np.nan, check_inverse=False)
    family, cell, problem = prepared(exploding, X, REAL)
    assert next(family.train([cell], problem)).status == "diverged"


@pytest.mark.parametrize(
    ("estimator", "y", "options", "message"),
    [
        (make_pipeline(Ridge()), REAL, {"alpha": 1}, "Did you mean 'ridge__alpha'"),
        (Ridge(), NAMES, {}, "is a regressor"),
        (make_pipeline(LogisticRegression()), REAL, {}, "is a classifier"),
        (StandardScaler(), REAL, {}, "no predict method"),
    ],
)
def test_what_cannot_work_is_refused_before_training(estimator, y, options, message):
    with pytest.raises(InputError, match=message):
        prepared(estimator, X, y, **options)


USER_CODE = """
import numpy as np
from sklearn import ensemble
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from doubledescent.models.estimators import EstimatorFamily
from doubledescent.models.family import Cell
SETTINGS = {"power": 2}
def helper(X):
    return np.tanh(X) if "a" in {"a", "b", "c"} else X
def bend(X):
    return helper(X) ** SETTINGS["power"]
class Shift(TransformerMixin, BaseEstimator):
    weights = np.zeros(5000)
    def fit(self, X, y, sample_weight=None):
        return super().__init__() or self
    def transform(self, X):
        return X + 1
scaled = lambda factor: lambda X: X * factor
pipeline = make_pipeline(FunctionTransformer(bend), Shift(), FunctionTransformer(scaled(3)), Ridge(alpha=4))
identity = EstimatorFamily(pipeline).identity(Cell(None, 9, 0, 0, None), None)
"""


def identity_of(code):
    names = {"__name__": "__main__"}
    exec(code, names)
    return names["identity"]


def test_identity_follows_every_edit_of_the_users_code():
    edits = [
        ('"power": 2', '"power": 3'),
        ("np.tanh", "np.sin"),
        ("X + 1", "X + 2"),
        ("np.zeros(5000)", "np.eye(1, 5000, 2500)[0]"),
        ("scaled(3)", "scaled(5)"),
        ("alpha=4", "alpha=4.5"),
    ]
    identities = [identity_of(USER_CODE.replace(*edit)) for edit in edits]
    assert len({identity_of(USER_CODE), *identities}) == len(edits) + 1
    frozen = [EstimatorFamily(FrozenEstimator(fitted(Ridge(), y)))._digest for y in (REAL, REAL, -REAL)]
    assert frozen[0] == frozen[1] != frozen[2]


def test_identity_is_the_same_in_another_process_and_after_a_comment():
    code = "# a remark\n" + USER_CODE + "print(identity)"
    other = subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        check=True,
        env=os.environ | {"PYTHONHASHSEED": "7"},
    )
    assert other.stdout.strip() == identity_of(USER_CODE)


def test_a_helper_process_fits_the_same_estimator(monkeypatch):
    from doubledescent.models import processes

    features = np.random.default_rng(0).standard_normal((100, 4))
    family, cell, problem = prepared(RandomForestRegressor(5), features, features[:, 0] ** 2)
    (expected,) = family.train([cell], problem)
    monkeypatch.setattr(processes, "_PATIENCE", 0)
    with ThreadPoolExecutor(1) as pool, processes._training_here:  # so that it cannot be fitted in this process
        (found,) = pool.submit(list, family.train([cell], problem)).result(timeout=60)
    np.testing.assert_equal(found.metrics, expected.metrics)


@pytest.mark.parametrize(
    ("estimator", "name", "y"),
    [
        (ensemble.RandomForestClassifier(class_weight="balanced"), "n_estimators", NAMES),
        (make_pipeline(StandardScaler(), ensemble.ExtraTreesRegressor()), "extratreesregressor__n_estimators", REAL),
        (ensemble.BaggingRegressor(max_features=0.5), "n_estimators", REAL),
        (ensemble.AdaBoostClassifier(), "n_estimators", NAMES),
        (ensemble.AdaBoostRegressor(), "n_estimators", REAL),
        (ensemble.GradientBoostingClassifier(subsample=0.5), "n_estimators", NAMES),
        (ensemble.GradientBoostingRegressor(learning_rate=1, n_iter_no_change=1), "n_estimators", REAL),
        (ensemble.HistGradientBoostingRegressor(max_features=0.5), "max_iter", REAL),
    ],
)
def test_one_fit_of_an_ensemble_gives_every_size_as_its_own_fit_does(estimator, name, y):
    family, cell, problem = prepared(estimator, X, y)
    cells = [replace(cell, parameters=((name, size),)) for size in (3, 6, 1)]
    assert family.batches([*cells, replace(cells[0], seed=1)]) == [cells, [replace(cells[0], seed=1)]]
    together = [outcome.metrics["test_loss"][0] for outcome in family.train(cells, problem)]
    assert together == [held_out_loss(estimator, X, y, **{name: size}) for size in (3, 6, 1)]
    assert len(set(together)) > 1
