from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse.linalg import eigsh
from torch.nn import functional

from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.factored import linear_linearization
from doubledescent.analysis.spectra import gauss_newton_spectrum, gram_spectrum, spectrum_cost, whitened
from doubledescent.analysis.spectrum import Spectrum
from doubledescent.errors import InputError
from doubledescent.losses import named_loss
from doubledescent.models.mlp.network import Network
from tests.dense_autograd import Dense, assert_close, assert_spectrum

ORACLES = {
    "mse": lambda f, y: 0.5 * ((f - functional.one_hot(y, 3)) ** 2).sum(1).mean(),
    "ce": functional.cross_entropy,
    "bce": lambda f, y: functional.binary_cross_entropy_with_logits(f[:, 0], y.double()),
}


def problem(name, width, activation="relu", rows=15):
    network = Network.initial((4, width, 1 if name == "bce" else 3), activation, seed=1)
    X, y = np.random.default_rng(0).normal(size=(rows, 4)), np.arange(rows) % (2 if name == "bce" else 3)
    dense = Dense(network.to_torch(), torch.tensor(X))
    return Curvature(network.linearize(X), named_loss(name), y), dense, lambda f: ORACLES[name](f, torch.tensor(y))


@pytest.mark.parametrize("width", [2, 5, 14])
@pytest.mark.parametrize("name", ORACLES)
def test_gauss_newton_spectrum_below_at_and_above_the_threshold(name, width):
    c, dense, loss = problem(name, width)
    spectrum, matrix = gauss_newton_spectrum(c.linearization, c.loss, c.y), dense.gauss_newton(loss)
    assert_spectrum(spectrum, matrix)
    assert spectrum.rank == np.linalg.matrix_rank(matrix, hermitian=True)
    assert spectrum.smallest_nonzero == pytest.approx(np.linalg.eigvalsh(matrix)[-spectrum.rank], rel=1e-4)


@pytest.mark.parametrize(("name", "width", "activation"), [("mse", 9, "relu"), ("ce", 3, "tanh")])
def test_every_kind_as_matrix_operator_and_spectrum(name, width, activation):
    c, dense, loss = problem(name, width, activation)
    flat = dense.jacobian.reshape(c.outputs.size, -1)
    own = torch.stack([ORACLES[name](dense.result[[i]], torch.tensor(c.y[[i]])) for i in range(15)])
    expected = {
        "gauss-newton": dense.gauss_newton(loss),
        "hessian": dense.hessian(loss),
        "functional": dense.hessian(loss) - dense.gauss_newton(loss),
        "jacobian-covariance": flat.T @ flat / 15,
        "gradient-covariance": dense.rows(own).T @ dense.rows(own) / 15,
    }
    for kind, matrix in expected.items():
        assert_close(c.matrix(kind), matrix)
        assert_close(c.operator(kind) @ np.eye(len(matrix)), matrix)
        assert_spectrum(c.spectrum(kind), matrix)
        spectrum = c.spectrum(kind, vectors=True)
        assert_close(spectrum.eigenvectors * spectrum.nonzero @ spectrum.eigenvectors.T, matrix)
    assert_close(eigsh(c.operator("hessian"), k=1, which="LA")[0], [c.spectrum("hessian").largest])
    decayed = replace(c, weight_decay=0.1)
    assert_close(decayed.gradient(), dense.rows(loss(dense.result))[0] + 0.1 * c.linearization.parameters)


def test_projection_removes_the_direction_in_which_one_hot_targets_are_constant():
    c, dense, loss = problem("mse", 14)
    centred = dense.gauss_newton(lambda f: loss(f - f.mean(1, keepdim=True)))
    assert_spectrum(c.spectrum(project=True), centred)
    assert_close(c.matrix(project=True), centred)
    assert (c.spectrum().rank, c.spectrum(project=True).rank) == (45, 30)


@pytest.mark.parametrize(("rows", "intercept"), [(5, None), (40, np.zeros(3))])
def test_linear_models_use_the_kronecker_structure(rows, intercept):
    X = np.random.default_rng(0).normal(size=(rows, 8))
    found = linear_linearization(X, np.ones((3, 8)), intercept)
    flat = found.jacobian().reshape(3 * rows, -1)
    assert found.kronecker() is not None
    assert_spectrum(gauss_newton_spectrum(found, named_loss("mse"), X[:, :3]), flat.T @ flat / rows)


def test_singular_values_resolve_what_the_gram_matrix_cannot():
    left, right = (np.linalg.qr(np.random.default_rng(seed).normal(size=(n, 3)))[0] for seed, n in enumerate((9, 3)))
    c = Curvature(linear_linearization(3 * left * [1, 1e-3, 1e-10] @ right, np.ones(3)), named_loss("mse"), np.ones(9))
    assert c.spectrum().rank == 2
    np.testing.assert_allclose(c.spectrum(precise=True).eigenvalues, [1, 1e-6, 1e-20], rtol=1e-4)


def test_saturated_rows_and_dead_units_change_nothing():
    network = Network.initial((4, 9, 3), "relu", seed=0)
    network.parameters[:] *= 12
    network.layers[0][1][:3] = -1e3
    X = np.random.default_rng(0).normal(size=(40, 4))
    y = network.outputs(X).argmax(axis=1)
    matrix = Dense(network.to_torch(), torch.tensor(X)).gauss_newton(lambda f: ORACLES["ce"](f, torch.tensor(y)))
    assert_spectrum(gauss_newton_spectrum(network.linearize(X), named_loss("ce"), y), matrix)


@pytest.mark.parametrize(("rows", "width"), [(12, 9), (60, 5)])
def test_a_saturated_softmax_leaves_lambda_r_its_digits(rows, width):
    blurred = 0
    for seed in range(40):
        network, X = Network.initial((4, width, 3), "relu", seed), np.random.default_rng(seed).normal(size=(rows, 4))
        network.parameters[:] *= 12
        root = whitened(network.linearize(X), named_loss("ce"), np.zeros(rows, dtype=int))
        exact = np.linalg.svdvals(root.jacobian().reshape(2 * rows, -1)) ** 2 / rows
        spectrum = gram_spectrum(root)
        blurred += bool(spectrum.warnings)
        assert spectrum.rank == (exact > spectrum.tolerance).sum()
        assert spectrum.smallest_nonzero == pytest.approx(exact[spectrum.rank - 1], rel=1e-4, abs=0)
    assert blurred >= 10


def test_facts_of_a_known_spectrum():
    spectrum = Spectrum.of(np.array([-4.0, 1e-17, 0.5, 2.0]), size=5, resolution=1e-15, kind="hessian")
    assert spectrum.eigenvalues.tolist() == [2, 0.5, 0, 0, -4]
    assert (spectrum.rank, spectrum.smallest_nonzero, spectrum.largest, spectrum.most_negative) == (3, 0.5, 2, -4)
    assert (spectrum.spectral_norm, spectrum.nuclear_norm, spectrum.condition_number) == (4, 6.5, 8)
    assert (spectrum.inverse_trace, spectrum.inverse_trace_share(2)) == (2.25, 2.5 / 2.75)
    assert spectrum.effective_parameters(0.5) == 0.8 + 0.5
    assert not spectrum.warnings
    assert "No clear gap" in repr(Spectrum.of(np.array([1.0, 2e-15]), size=2, resolution=1e-15))
    assert "every eigenvalue is zero" in repr(Spectrum.of(np.zeros(2), size=2, resolution=1e-15))


def test_a_diverged_model_is_refused():
    network = Network((2, 2, 1), "tanh", np.full(9, np.nan))
    with pytest.raises(InputError, match="not finite"):
        gauss_newton_spectrum(network.linearize(np.ones((3, 2))), named_loss("mse"), np.ones((3, 1)))


def test_cost_follows_the_smaller_side():
    assert 8 * 5000**2 < spectrum_cost(10**6, 500, 10).bytes < 1e9
    assert spectrum_cost(5000, 10**4, 10, linear=True).seconds < spectrum_cost(5000, 10**4, 10).seconds / 20
