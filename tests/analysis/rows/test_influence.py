import pickle

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import doubledescent as dd
from doubledescent.errors import InputError
from tests.row_cases import classification, dense_parts, dense_system, network_curvature, regression


def logistic(C):
    return LogisticRegression(C=C, solver="newton-cholesky", tol=1e-13)


@pytest.mark.parametrize(("classes", "features"), [(2, 4), (3, 4), (3, 60)])
def test_influence_is_the_derivative_in_a_rows_weight(classes, features):
    X, y = classification(50, features, classes)
    train, test = (X[:40], y[:40]), (X[40:], y[40:])
    found = dd.influence(dd.curvature(logistic(1.0).fit(*train), train), test)
    assert found.scores.shape == (10, 40) and found.damping == 0 and not found.warnings
    for row in (0, 7, 39):
        fits = [logistic(1.0).fit(*train, sample_weight=1 + step * (np.arange(40) == row)) for step in (-1e-4, 1e-4)]
        losses = [-fit.predict_log_proba(test[0])[np.arange(10), test[1]] for fit in fits]
        np.testing.assert_allclose(found.scores[:, row], (losses[0] - losses[1]) / 2e-4, atol=1e-6)
        change = (fits[0].coef_ - fits[1].coef_).ravel() / 2e-4
        np.testing.assert_allclose(found.parameters[row, : len(change)], change, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_influence_averages_to_zero_with_no_penalty(classes):
    X, y = classification(200, 3, classes)
    found = dd.influence(dd.curvature(logistic(np.inf).fit(X, y), (X, y)), (X[:5], y[:5]))
    assert np.abs(found.scores.mean(axis=1)).max() < 1e-8 * np.abs(found.scores).max()
    assert np.abs(found.parameters.mean(axis=0)).max() < 1e-8 * np.abs(found.parameters).max()


@pytest.mark.parametrize("loss", ["mse", "ce"])
@pytest.mark.parametrize(("rows", "width"), [(60, 2), (9, 12)])
@pytest.mark.parametrize("kind", ["gauss-newton", "hessian"])
def test_networks_match_a_dense_solve(loss, rows, width, kind):
    curvature, test = network_curvature(rows, width, loss, 0.01)
    found = dd.influence(curvature, test, kind=kind)
    own, others = (np.einsum("ikp,ik->ip", *dense_parts(curvature, data)[:2]) for data in (None, test))
    system = dense_system(curvature, kind=kind) + rows * found.damping * np.eye(own.shape[1])
    changes = np.linalg.solve(system, own.T).T
    assert np.linalg.eigvalsh(system).min() > 0 and (found.damping > 0) == (kind == "hessian")
    np.testing.assert_allclose(found.scores, others @ changes.T, atol=1e-9)
    np.testing.assert_allclose(found.self_influence, (own * changes).sum(axis=1), atol=1e-9)
    np.testing.assert_allclose(found.covariance, rows * np.cov(changes.T, ddof=0), atol=1e-9)
    np.testing.assert_allclose(dd.influence(curvature, test, add=True, kind=kind).scores, -found.scores, atol=1e-12)


@pytest.mark.parametrize(("model", "features"), [(Ridge(2.0), 5), (Ridge(2.0), 30), (LinearRegression(), 30)])
def test_second_order_is_exact_for_least_squares(model, features):
    X, y = regression(30, features)
    train, new, test = np.arange(20), np.arange(20, 24), np.arange(24, 30)

    def losses(rows):
        return (model.fit(X[rows], y[rows]).predict(X[test]).ravel() - y[test, 0]) ** 2 / 2

    before, curvature = losses(train), dd.curvature(model, (X[train], y[train]))
    removed = dd.influence(curvature, (X[test], y[test]), order=2)
    np.testing.assert_allclose(removed.scores.T, [losses(np.delete(train, row)) - before for row in train], atol=1e-9)
    np.testing.assert_allclose(removed.self_influence, dd.leave_one_out(curvature).increase, atol=1e-9)
    added = dd.influence(curvature, (X[test], y[test]), add=(X[new], y[new]), order=2)
    if isinstance(model, Ridge):
        np.testing.assert_allclose(added.scores.T, [losses(np.append(train, row)) - before for row in new], atol=1e-9)
    else:
        assert "left out" in added.warnings[0] and "order=2" in dd.influence(curvature).warnings[0]


def test_a_network_with_no_penalty_is_damped_and_says_so():
    curvature, test = network_curvature(9, 12, "mse", 0.0)
    found = dd.influence(curvature, test)
    assert found.damping > 0 and f"Damping {found.damping:.3g}" in str(found) and "Not at a minimum" in str(found)


def test_a_pickle_keeps_the_numbers_and_leaves_the_model_behind():
    X, y = classification(20, 3, 2)
    found = dd.influence(dd.curvature(logistic(1.0).fit(X, y), (X, y)))
    parameters, loaded = found.parameters, pickle.loads(pickle.dumps(found))
    assert repr(loaded) == repr(found) and np.array_equal(loaded.parameters, parameters)
    np.testing.assert_allclose(loaded.self_influence, found.scores.diagonal())
    with pytest.raises(InputError, match=r"Read \.covariance before"):
        _ = loaded.covariance
    assert found.covariance.shape == (4, 4)
