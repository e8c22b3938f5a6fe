from dataclasses import replace

import numpy as np
import pytest

from doubledescent.errors import InputError
from doubledescent.models.mlp.network import Network
from doubledescent.models.mlp.trainer import sharpness, train_network
from tests.models.training_cases import BASE, OPTIONS, make_rows, plain_loop

torch = pytest.importorskip("torch")


def train_in_torch(network, X, y, loss, training, seed):
    model = plain_loop(network.to_torch(), X, y, loss, training, seed)
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()


def largest_gap(sizes, activation, loss, rows, training):
    network, (X, y) = Network.initial(sizes, activation, seed=1), make_rows(loss, sizes, rows)
    ours = train_network(network, X, y, loss.replace("one-hot", "mse"), training, seed=3).parameters
    assert np.abs(ours - network.parameters).max() > 1e-4
    return np.abs(ours - train_in_torch(network, X, y, loss, training, seed=3)).max()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("loss", ["mse", "one-hot", "ce", "bce"])
def test_every_option_follows_torch_for_100_steps(loss, activation, options):
    sizes = (7, 13, 5, 1 if loss == "bce" else 3)
    assert largest_gap(sizes, activation, loss, 53, replace(BASE, **options)) < 1e-10


@pytest.mark.parametrize("case", range(30))
def test_any_shape_follows_torch(case):
    """Sizes on both sides of every tile, vector, row block and chunk."""
    generator = np.random.default_rng(case)
    sizes = np.exp(generator.uniform(0, 5.7, generator.integers(3, 6))).astype(int).tolist()
    rows = int(np.exp(generator.uniform(0, 6.8)))
    dtype, tolerance = [("float64", 1e-12), ("float32", 1e-5)][case % 2]
    training = replace(BASE, epochs=4, batch_size=-(-rows // (1 + case % 3)), learning_rate=0.02, dtype=dtype)
    loss = "ce" if sizes[-1] > 1 and case % 5 < 2 else "mse"
    assert largest_gap(sizes, "tanh" if case % 4 == 1 else "relu", loss, rows, training) < tolerance


@pytest.mark.parametrize("options", OPTIONS[:4], ids=str)
@pytest.mark.parametrize("sizes", [(7, 68, 64), (56, 2, 8, 64, 13), (40, 130, 128, 3)], ids=str)
def test_layers_near_a_multiple_of_64_follow_torch(sizes, options):
    """Their rows are spaced further apart, and their masks end on a word."""
    training = replace(BASE, epochs=4, batch_size=100, dtype="float32", **options)
    assert largest_gap(sizes, "relu", "mse", 200, training) < 1e-4


@pytest.mark.parametrize("options", OPTIONS[:4], ids=str)
def test_a_batch_of_several_chunks_follows_torch(options):
    training = replace(BASE, epochs=8, batch_size=601, **options)
    assert largest_gap((5, 9, 4), "relu", "ce", 601, training) < 1e-10


@pytest.mark.parametrize(("loss", "outputs"), [("ce", 4), ("bce", 1)])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_saturated_units_and_logits_follow_torch(activation, loss, outputs):
    network, (X, y) = Network.initial((6, 9, outputs), activation, 0), make_rows(loss, (6, outputs), 30)
    network, training = replace(network, parameters=300 * network.parameters), replace(BASE, learning_rate=1e-3)
    ours = train_network(network, X, y, loss, training).parameters
    np.testing.assert_allclose(ours, train_in_torch(network, X, y, loss, training, 0), atol=1e-10, rtol=0)


def test_subnormal_numbers_work_again_afterwards():
    train_network(Network.initial((3, 2, 1), "relu", 0), *make_rows("mse", (3, 1), 9), "mse", BASE)
    assert (np.array([1e-308]) / 100).view(np.int64)[0] > 0


def test_a_rate_that_diverges_is_an_error():
    network, (X, y) = Network.initial((3, 20, 1), "relu", 0), make_rows("mse", (3, 1), 30)
    with pytest.raises(InputError, match="blew up"):
        train_network(network, X, y, "mse", replace(BASE, learning_rate=50))


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_sharpness_is_near_the_top_eigenvalue_of_the_dense_matrix(activation):
    network, (X, _) = Network.initial((5, 30, 20, 2), activation, 0), make_rows("mse", (5, 2), 12)
    from doubledescent.models.torch.learner import sharpness as module_sharpness

    model, weights = network.to_torch(), np.linspace(0.02, 0.2, 12)
    blocks = torch.func.jacrev(lambda p: torch.func.functional_call(model, p, torch.tensor(X)))(
        dict(model.named_parameters())
    )
    rates = np.array([3.0, 0.5, 0.1])
    scaled = [rate**0.5 * block for rate, block in zip(rates.repeat(2), blocks.values(), strict=True)]
    jacobian = torch.cat([block.reshape(12, 2, -1) for block in scaled], dim=2).detach().numpy()
    exact = np.linalg.norm((np.sqrt(weights)[:, None, None] * jacobian).reshape(24, -1), 2) ** 2
    assert 0.8 * exact < sharpness(network, X, weights, rates) <= exact * (1 + 1e-12)
    assert module_sharpness(model, X, weights, 2, rates) == pytest.approx(
        sharpness(network, X, weights, rates), rel=0.05
    )
