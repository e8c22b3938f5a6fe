"""Torch models that break other tools, each against dense float64 autograd."""

import copy
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import doubledescent as dd
from doubledescent.analysis import backend
from doubledescent.analysis.second_order import SecondOrder
from doubledescent.errors import TooLargeError
from doubledescent.models.torch import autograd_block
from doubledescent.models.torch import backend as torch_backend
from tests.dense_autograd import Dense, assert_close, assert_spectrum

ROWS = 7
Y = torch.arange(ROWS) % 3


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


class Custom(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def mlp(activation=nn.Tanh):
    return nn.Sequential(nn.Linear(3, 4), activation(), nn.Linear(4, 3))


def three(function):
    return Custom(function, a=nn.Linear(3, 3), b=nn.Linear(3, 3), c=nn.Linear(3, 3))


def normalised():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.5), nn.Linear(4, 3))
    model(torch.randn(9, 3))
    return model


def in_place_skip(self, x):
    hidden = self.a(x).relu_()
    out = self.b(hidden)
    out += hidden
    return self.c(functional.relu(out, inplace=True))


def tied():
    model = three(lambda self, x: self.c(self.b(self.a(x).tanh()).tanh()))
    model.b.weight = model.a.weight
    return model


def two_names():
    layer = nn.Linear(3, 3)
    return Custom(lambda self, x: self.again(self.once(x).tanh()), once=layer, again=layer)


def twice_behind_zeros():
    model = three(lambda self, x: self.c(self.b(self.a(self.a(x).tanh()))))
    nn.init.zeros_(model.c.weight)
    return model


def frozen():
    model = three(lambda self, x: self.c(self.b(self.a(x).tanh()).tanh()))
    model.a.weight.requires_grad_(False)
    model.b.bias.requires_grad_(False)
    return model


def recurrent(kind):
    return Custom(
        lambda self, x: self.head(self.rnn(x)[0][:, -1]), rnn=kind(3, 2, batch_first=True), head=nn.Linear(2, 3)
    )


def fused_attention(self, x):
    query, key, value = (layer(x)[:, None] for layer in (self.a, self.b, self.c))
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True)[:, 0].mean(1)


def transformer():
    layer = nn.TransformerEncoderLayer(4, 2, 3, batch_first=True)
    parts = {"embed": nn.Embedding(5, 4, padding_idx=0), "layer": layer, "head": nn.Linear(4, 3)}
    return Custom(lambda self, x: self.head(self.layer(self.embed(x)).mean(1)), **parts)


def convolutional():
    layers = nn.Conv2d(2, 2, 3, padding=1, stride=2), nn.Tanh(), nn.Conv2d(2, 2, 2, groups=2), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2, 3))


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, slope):
        return 3 * context.saved_tensors[0] ** 2 * slope


def branching(self, x):
    hidden = self.norm(self.a(x))
    return hidden if float(x.detach().abs().max()) < 99 else -hidden


VECTORS, SEQUENCES = (3,), (4, 3)
# name: (builder, the shape of a row, the number of parameters that stay factored)
MODELS = {
    "mlp": (mlp, VECTORS, 31),
    "nested mlp": (lambda: nn.Sequential(mlp()), VECTORS, 31),
    "plain relu": (lambda: mlp(nn.ReLU).extend([nn.ReLU(), nn.Linear(3, 3)]), VECTORS, 43),
    "deep relu": (lambda: nn.Sequential(mlp(nn.ReLU), nn.ReLU(), nn.Linear(3, 3, bias=False)), VECTORS, 40),
    "batch norm and dropout in training mode": (normalised, VECTORS, 31),
    "in-place relu and skip": (lambda: three(in_place_skip), VECTORS, 36),
    "in-place on the input": (lambda: nn.Sequential(nn.LeakyReLU(0.5, inplace=True), mlp()), VECTORS, 31),
    "branches": (lambda: three(lambda self, x: self.a(self.c(x).tanh() * self.b(x).sin())), VECTORS, 36),
    "layer called twice": (lambda: three(lambda self, x: self.b(self.a(self.a(x).tanh()))), VECTORS, 12),
    "weight also used bare": (lambda: three(lambda self, x: self.b(self.a(x).tanh() @ self.a.weight)), VECTORS, 12),
    "rows reversed inside": (lambda: three(lambda self, x: self.b(self.a(x.flip(0)).tanh().flip(0))), VECTORS, 12),
    "second call hidden by zeros": (twice_behind_zeros, VECTORS, 36),
    "tied weights": (tied, VECTORS, 12),
    "module under two names": (two_names, VECTORS, 0),
    "frozen": (frozen, VECTORS, 24),
    "unused": (lambda: three(lambda self, x: self.c(self.a(x).tanh())), VECTORS, 24),
    "convolutions": (convolutional, (2, 6, 6), 9),
    "layer norm": (lambda: nn.Sequential(mlp(), nn.LayerNorm(3)), VECTORS, 31),
    "linear on sequences": (lambda: three(lambda self, x: self.b(self.a(x).tanh().mean(1))), SEQUENCES, 12),
    "fused attention": (lambda: three(fused_attention), SEQUENCES, 0),
    "embedding and transformer": (transformer, None, 15),
    "gru": (lambda: recurrent(nn.GRU), SEQUENCES, 9),
    "lstm": (lambda: recurrent(nn.LSTM), SEQUENCES, 9),
    "custom function": (lambda: three(lambda self, x: self.a(x) * Cube.apply(self.b.bias)), VECTORS, 12),
    "python branch": (lambda: Custom(branching, a=nn.Linear(3, 3), norm=nn.LayerNorm(3)), VECTORS, 12),
    "bfloat16": (lambda: mlp().bfloat16(), VECTORS, 31),
}


def entropy(outputs):
    return functional.cross_entropy(outputs, Y)


def assert_matches(found, dense, loss=entropy):
    outer, flat = dense.gauss_newton(loss), dense.jacobian.reshape(dense.outputs.size, -1)
    hessian = dense.hessian(loss)
    assert_close(found.matrix(), outer)
    assert_spectrum(found.spectrum(), outer)
    assert_close(found.matrix("hessian"), hessian)
    assert_close(found.operator("hessian") @ np.arange(len(outer)), hessian @ np.arange(len(outer)))
    assert_close(found.kernel(), flat @ flat.T)


@pytest.mark.parametrize("name", MODELS)
def test_model_matches_dense_autograd_and_is_left_alone(name):
    build, shape, factored = MODELS[name]
    model = build()
    X = torch.randint(5, (ROWS, 4)) if shape is None else torch.randn(ROWS, *shape)
    dense, before, parameters, given = (
        Dense(model, X.clone()),
        copy.deepcopy(model),
        list(model.parameters()),
        X.clone(),
    )
    states = torch.get_rng_state(), random.getstate()

    found = dd.curvature(model, (X, Y))
    assert_matches(found, dense)
    assert_close(found.kernel(X[:2]), found.kernel()[:, :6])

    assert list(found.names) == dense.names
    assert sum(len(block.columns) for block in found.linearization.blocks if hasattr(block, "units")) == factored
    assert all(now is then and now.grad is None for now, then in zip(model.parameters(), parameters, strict=True))
    assert all(part.training for part in model.modules())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [each.requires_grad for each in parameters] == [each.requires_grad for each in before.parameters()]
    assert torch.equal(X, given)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert random.getstate() == states[1]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[1].register_forward_hook(lambda module, inputs, result: 2 * result),
        lambda model: setattr(model[1], "forward", torch.sin),
        lambda model: model[0].bias.requires_grad_(False),
        lambda model: model.append(nn.Tanh()),
        lambda model: model.extend([nn.ReLU(), nn.Linear(3, 3)]),
        lambda model: model.extend([nn.Tanh(), model[0], nn.Tanh(), model[2]]),
        lambda model: nn.utils.parametrizations.spectral_norm(model[0]),
    ],
)
def test_only_an_unaltered_mlp_goes_to_our_own_derivatives(change):
    model, X = mlp(), torch.randn(ROWS, 3)
    assert dd.curvature(model, (X, Y)).linearization.backend is backend.NUMPY
    change(model)
    assert dd.curvature(model, (X, Y)).linearization.backend is not backend.NUMPY


def test_weight_norm_gets_the_second_derivative_that_torchs_fused_kernel_misses():
    fused, X = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3, bias=False)), torch.randn(ROWS, 3)
    lengths, directions = fused.parameters()
    plain = Custom(lambda self, x: x @ (self.g * functional.normalize(self.v)).T, g=lengths, v=directions)
    assert_matches(dd.curvature(fused, (X, Y)), Dense(plain, X))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_torchscript_module():
    model, X = mlp(), torch.randn(ROWS, 3)
    assert_matches(dd.curvature(torch.jit.script(model), (X, Y)), Dense(model, X))


def test_an_operation_without_a_second_derivative_has_only_first_order_results():
    class OnceOnly(Cube):
        backward = staticmethod(torch.autograd.function.once_differentiable(Cube.backward))

    model, X = three(lambda self, x: self.b(OnceOnly.apply(self.a(self.a(x))))), torch.randn(ROWS, 3)
    found, outer = dd.curvature(model, (X, Y)), Dense(model, X).gauss_newton(entropy)
    assert_close(found.operator() @ np.ones(36), outer.sum(axis=1))
    with pytest.raises(dd.InputError, match="no correct second derivative"):
        found.spectrum("hessian")


def overwriting(self, x):
    hidden = self.a(x).tanh_()
    hidden += self.b(hidden)
    return self.c(hidden)


@pytest.mark.parametrize(
    ("function", "twin"),
    [
        (overwriting, lambda self, x: self.c((hidden := self.a(x).tanh()) + self.b(hidden))),
        (lambda self, x: self.b(self.a(x.float()).tanh() + torch.zeros(3)), lambda self, x: self.b(self.a(x).tanh())),
        (lambda self, x: {"logits": self.a(x).sin()}, lambda self, x: self.a(x).sin()),
        (lambda self, x: SimpleNamespace(logits=self.a(x).sin()), lambda self, x: self.a(x).sin()),
    ],
)
def test_awkward_code_gives_what_its_plain_twin_gives(function, twin):
    model, X = three(function), torch.randn(ROWS, 3)
    with torch.inference_mode():
        found = dd.curvature(model, (X.clone(), Y))
        found.spectrum()
    model.function = twin
    assert_matches(found, Dense(model, X))


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3, track_running_stats=False)),
        lambda: three(lambda self, x: self.a(x - x.mean(0))),
        lambda: three(lambda self, x: functional.dropout(self.a(x), 0.5)),
    ],
)
def test_a_model_that_mixes_rows_is_refused(build):
    with pytest.raises(dd.InputError, match="other rows of its batch"):
        dd.curvature(build(), (torch.randn(ROWS, 3), Y))


@pytest.mark.parametrize("name", ["nested mlp", "deep relu", "branches", "frozen", "in-place relu and skip"])
def test_dense_layers_need_no_product_per_parameter_for_their_hessian(name, monkeypatch):
    monkeypatch.delattr(SecondOrder, "matrix")
    model, X = MODELS[name][0](), torch.randn(ROWS, 3)
    assert_close(dd.curvature(model, (X, Y)).matrix("hessian"), Dense(model, X).hessian(entropy))


@pytest.mark.parametrize("name", ["nested mlp", "convolutions"])
def test_small_chunks_and_panels_change_nothing(name, monkeypatch):
    monkeypatch.setattr(torch_backend, "CHUNK", 100)
    monkeypatch.setattr(autograd_block, "PANEL", 4)
    model, X = MODELS[name][0](), torch.randn(ROWS, *MODELS[name][1])
    found = dd.curvature(model, (X, Y))
    assert_matches(found, Dense(model, X))
    assert_close(found.kernel(X[:4]), found.kernel()[:, :12])


def test_an_impossible_request_is_refused_before_any_pass_over_the_rows(monkeypatch):
    monkeypatch.setattr(backend, "free_memory", lambda: 12e9)
    seen = []
    model = nn.Sequential(nn.Linear(3, 8571), nn.ReLU(), nn.Linear(8571, 3))
    model.register_forward_hook(lambda _, inputs, outputs: seen.append(len(outputs)))
    found = dd.curvature(model, (torch.randn(40_000, 3), torch.arange(40_000) % 3))
    for request in (lambda: found.matrix("hessian"), lambda: found.spectrum("hessian"), found.spectrum, found.kernel):
        with pytest.raises(TooLargeError, match=r"needs [\d.]+ GB and 12.0 GB are free. Use"):
            request()
    assert max(seen) < 10


@pytest.mark.parametrize(
    ("parameters", "names"),
    [("last-layer", ["a.weight", "a.bias"]), (["b", "*.bias"], ["a.bias", "b.weight", "b.bias", "c.bias"])],
)
def test_parameter_subsets_are_blocks_of_the_whole(parameters, names):
    model, X = three(lambda self, x: self.a(self.b(self.c(x).tanh()).tanh())), torch.randn(ROWS, 3)
    whole, part = dd.curvature(model, (X, Y)), dd.curvature(model, (X, Y), parameters=parameters)
    columns = np.r_[tuple(whole.names[name] for name in names)]
    assert list(part.names) == names
    assert_close(part.matrix("hessian"), whole.matrix("hessian")[np.ix_(columns, columns)])


def test_later_changes_to_the_model_and_the_data_do_not_reach_the_result():
    model, X = mlp(), torch.randn(ROWS, 3)
    dense, found = Dense(model, X), dd.curvature(model, (X.numpy(), Y), initial=mlp())
    X.zero_()
    nn.init.zeros_(model[0].weight)
    assert_matches(found, dense)
    assert found.initial().shape == (ROWS, 3)
    assert_close(found.outputs_of(lambda inputs: inputs + 1), np.ones((ROWS, 3)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": (torch.zeros(ROWS, 5), Y)}, r"fails on rows of \(5,\)"),
        ({"data": (torch.zeros(ROWS, 3), Y[:5])}, "7 rows and y has 5"),
        ({"data": (torch.zeros(ROWS, 3), Y + 1)}, "y is 3 in row 2"),
        ({"data": (torch.zeros(ROWS, 3) / (Y != 2)[:, None], Y)}, "NaN or infinity in row 2"),
        ({"data": (torch.zeros(0, 3), Y[:0])}, "no rows"),
        ({"data": None}, "Pass the rows"),
        ({"model": mlp().requires_grad_(False)}, "no trainable"),
        ({"model": "mlp"}, "must be a torch module"),
        ({"loss": "hinge"}, "mse, ce, bce"),
        ({"loss": nn.CrossEntropyLoss}, "a torch loss or a function"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "one number"),
        ({"loss": nn.MSELoss()}, "fails on outputs"),
        ({"model": nn.Linear(3, 1), "loss": nn.CrossEntropyLoss()}, "BCEWithLogitsLoss"),
        ({"parameters": "head"}, "names no parameter"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"initial": nn.Linear(3, 3)}, "other parameters"),
        ({"groups": [1, 2]}, "one label for each"),
    ],
)
def test_bad_input_gets_one_clear_line(change, message):
    with pytest.raises(dd.InputError, match=message) as caught:
        dd.curvature(**{"model": mlp(), "data": (torch.zeros(ROWS, 3), Y)} | change)
    assert "\n" not in str(caught.value)
