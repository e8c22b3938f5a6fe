import random
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import replace

import numpy as np
import pytest

from doubledescent.errors import InputError
from doubledescent.models.family import Shape
from doubledescent.models.torch.cnn import CNN
from doubledescent.models.torch.family import TorchFamily
from doubledescent.training import Training
from tests.models.training_cases import (
    BASE,
    OPTIONS,
    assert_same,
    last_model,
    make_cell,
    make_problem,
    make_rows,
    plain_loop,
    train_one,
)

torch = pytest.importorskip("torch")
nn = torch.nn

CLASSES = make_problem(*make_rows("ce", (7, 3), 53), "ce")
SHORT = Training(epochs=6, batch_size=11)


def stack(width, *middle, outputs=3):
    return nn.Sequential(nn.Linear(7, width), *middle, nn.Linear(width, outputs))


class Branching(nn.Module):
    def forward(self, x):
        return x.sin() if x.sum() > 0 else x.tanh()


def noisy(width, outputs=3, dropout=0.3):
    return stack(width, nn.BatchNorm1d(width), nn.GELU(), nn.Dropout(dropout), outputs=outputs)


@pytest.mark.parametrize(
    ("loss", "options"), [*(("ce", each) for each in OPTIONS), ("mse", {}), ("one-hot", {}), ("bce", {})], ids=str
)
@pytest.mark.parametrize("route", ["compiled", "stacked", "replayed"])
def test_every_option_follows_the_plain_loop(route, loss, options):
    outputs = 1 if loss == "bce" else 3
    middle = {
        "compiled": lambda w: (nn.Tanh(), nn.Linear(w, w), nn.Tanh()),
        "stacked": lambda w: (nn.BatchNorm1d(w), nn.ELU()),
        "replayed": lambda w: (nn.LayerNorm(w), nn.ReLU(inplace=True), Branching()),
    }[route]
    family, (X, y) = TorchFamily(lambda w: stack(w, *middle(w), outputs=outputs)), make_rows(loss, (7, outputs), 53)
    # Adam turns the rounding noise on a bias before batch normalisation into steps, unless it is also decayed.
    cell, problem = make_cell(6, replace(BASE, **{"weight_decay": 0.01} | options), seed=2), make_problem(X, y, loss)
    assert route in family.identity(cell, problem)
    ours = last_model(family, cell, problem, train_one(family, cell, problem)).to_torch()
    expected = plain_loop(family.initial(cell, problem.shape(cell)).to_torch().train(), X, y, loss, cell.training, 2)
    torch.testing.assert_close(ours.state_dict(), expected.state_dict(), atol=1e-10, rtol=0)


@pytest.mark.parametrize(("loss", "outputs"), [("ce", 3), ("bce", 1), ("mse", 2)])
@pytest.mark.parametrize("dropout", [0, 0.3], ids=["stacked", "replayed"])
def test_seeds_together_equal_seeds_alone(dropout, loss, outputs):
    family, problem = (
        TorchFamily(lambda w: noisy(w, outputs, dropout)),
        make_problem(*make_rows(loss, (7, outputs), 53), loss),
    )
    cells = [make_cell(5, SHORT, seed, checkpoints=(2, 6)) for seed in range(5)]
    assert family.batches(cells) == [cells]
    together = list(family.train(cells, problem))
    assert len({outcome.metrics["test_loss"][-1] for outcome in together}) == 5
    for cell, outcome in zip(cells, together, strict=True):
        assert_same(outcome, train_one(family, cell, problem))
    unwatched = train_one(family, replace(cells[0], checkpoints=()), problem)
    np.testing.assert_equal(unwatched.state, together[0].state)


def test_a_helper_process_gives_the_same_outcome_or_hands_the_work_back(monkeypatch):
    from doubledescent.models import processes

    cell, travels, stays = (
        make_cell(5, SHORT),
        TorchFamily(lambda w: stack(w, nn.Dropout())),
        TorchFamily(lambda w: stack(w, nn.ELU())),
    )
    monkeypatch.setattr(nn.ELU, "forward", lambda self, x: x.sin())  # a helper's torch lacks this edit
    monkeypatch.setattr(processes, "_PATIENCE", 0)
    expected = [train_one(family, cell, CLASSES) for family in (travels, stays)]
    with ThreadPoolExecutor(1) as pool:
        with processes._training_here:
            assert_same(pool.submit(train_one, travels, cell, CLASSES).result(timeout=120), expected[0])
            returned = pool.submit(train_one, stays, cell, CLASSES)
            with pytest.raises(TimeoutError):
                returned.result(timeout=0.5)
        assert_same(returned.result(), expected[1])


def test_models_can_be_built_while_another_thread_trains():
    family, cell = TorchFamily(noisy), make_cell(5, replace(SHORT, epochs=60))
    expected, built = train_one(family, cell, CLASSES), 0
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(train_one, family, cell, CLASSES)
        while not wait([busy], timeout=0.01).done:
            built += family.parameter_count(cell, CLASSES.shape(cell)) > 0
    assert built
    assert_same(busy.result(), expected)


def test_one_seed_diverges_alone():
    def build(width):
        model = stack(width, nn.ELU(), outputs=1)
        model[0].weight.data *= 1000 if torch.initial_seed() == 1 else 1
        return model

    problem, family = make_problem(*make_rows("mse", (7, 1), 53), "mse"), TorchFamily(build)
    cells = [make_cell(5, replace(SHORT, learning_rate=0.05), seed) for seed in range(3)]
    outcomes = list(family.train(cells, problem))
    assert [outcome.status for outcome in outcomes] == ["ok", "diverged", "ok"]
    assert_same(outcomes[2], train_one(family, cells[2], problem))
    assert train_one(family, replace(cells[1], training=SHORT), problem).status == "ok"


def test_global_state_and_the_callers_module_are_left_alone():
    shared = noisy(4)
    before = {name: value.clone() for name, value in shared.state_dict().items()}

    def state():
        return torch.get_rng_state().numpy(), np.random.get_state(), random.getstate(), torch.get_num_threads()  # noqa: NPY002

    found = state()
    with torch.no_grad():
        assert train_one(TorchFamily(lambda width: shared), make_cell(4, SHORT), CLASSES).status == "ok"
    np.testing.assert_equal(state(), found)
    torch.testing.assert_close(shared.state_dict(), before, atol=0, rtol=0)


def clamped(limit):
    namespace = {"nn": nn, "__name__": "__main__"}
    exec(f"class Clamp(nn.Module):\n def forward(self, x): return x.clamp(max={limit})", namespace)
    return lambda width: stack(width, namespace["Clamp"]())


def hooked(width):
    model = stack(width, nn.ReLU())
    model[1].register_forward_hook(lambda module, inputs, result: 2 * result)
    return model


def frozen(width):
    model = stack(width, nn.ReLU())
    model[0].requires_grad_(False)
    return model


def test_identity_follows_every_edit_and_nothing_else():
    builds = [lambda w: stack(w, nn.ReLU()), lambda w: stack(w, nn.Tanh()), hooked, frozen, clamped(50), clamped(60)]
    found = [TorchFamily(build).identity(make_cell(4, SHORT), CLASSES) for build in [*builds, clamped(60)]]
    assert len(set(found)) == len(builds) and found[-1] == found[-2]


class Written(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.function = nn.Linear(7, 7), nn.Linear(7, 7), function

    def forward(self, x):
        return self.function(self, x)


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.relu()

    @staticmethod
    def backward(context, gradient):
        return gradient


def test_only_plain_mlps_go_to_the_compiled_trainer():
    from doubledescent.models.torch.recognition import plain_layout

    inputs = torch.ones(5, 7)
    assert plain_layout(nn.Sequential(nn.Flatten(), stack(4, nn.ReLU(inplace=True))), inputs) == ((7, 4, 3), "relu")
    assert plain_layout(Written(lambda m, x: m.b(torch.tanh(m.a(x.view(x.shape[0], -1))))), inputs) == (
        (7, 7, 7),
        "tanh",
    )
    tied, bare = nn.Linear(4, 4), nn.Linear(4, 4, bias=False)
    others = [hooked(4), frozen(4), stack(4), stack(4, nn.ReLU6()), stack(4, nn.ReLU()).append(nn.ReLU())]
    others += [stack(4, nn.ReLU(), nn.Linear(4, 4), nn.Tanh()), stack(4, nn.ReLU(), bare, nn.ReLU())]
    others += [stack(4, nn.ReLU(), tied, nn.ReLU(), tied, nn.ReLU())]
    others += map(
        Written,
        [
            lambda m, x: m.b(m.a(x).relu() + x),
            lambda m, x: m.a(m.b(x).relu()),
            lambda m, x: m.b(m.a(x).relu().detach()),
            lambda m, x: m.b(StraightThrough.apply(m.a(x))),
            lambda m, x: m.b(m.a(x).relu() if m.training else m.a(x).tanh()),
            lambda m, x: m.b(m.a(x).relu() if x.sum() > 0 else m.a(x)),
            lambda m, x: [m.a(x).relu(), m.b(x)][1],
            lambda m, x: setattr(m, "calls", getattr(m, "calls", 0) + 1) or m.b(m.a(x).relu()),
        ],
    )
    assert not any(plain_layout(module, inputs) for module in others)


@pytest.mark.parametrize(
    "build",
    [
        lambda w: nn.Sequential(nn.Embedding(5, w, sparse=True), nn.Flatten(), nn.Linear(7 * w, 3)),
        lambda w: nn.Sequential(nn.LazyLinear(w), nn.GELU(), nn.Linear(w, 3)),
        lambda w: nn.Sequential(
            nn.Embedding(5, w), nn.TransformerEncoderLayer(w, 2, w, batch_first=True), nn.Flatten(), nn.Linear(7 * w, 3)
        ),
    ],
    ids=["embedding", "lazy", "transformer"],
)
def test_whole_numbers_are_tokens_or_counts_as_the_model_needs(build):
    X = np.random.default_rng(0).integers(5, size=(53, 7), dtype=np.uint8)
    family, problem = TorchFamily(build), make_problem(X, X[:, 0].astype(int) % 3, "ce")
    cell = make_cell(4, replace(SHORT, epochs=12, momentum=0.5), checkpoints=(1, 12))
    outcome = train_one(family, cell, problem)
    assert outcome.metrics["train_loss"][1] < outcome.metrics["train_loss"][0]
    model = last_model(family, cell, problem, outcome)
    assert problem.loss.row_losses(model.outputs(X), X[:, 0] % 3).mean() == pytest.approx(
        outcome.metrics["train_loss"][1]
    )
    np.testing.assert_allclose(model.linearize(X[:3]).outputs, model.outputs(X[:3]), atol=1e-5)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (TorchFamily(lambda w: stack(w, outputs=5)), "last layer 3 outputs"),
        (TorchFamily(lambda w: nn.Linear(9, 3)), r"rows of shape \(7,\)"),
        (TorchFamily(lambda w: w), "must return a torch.nn.Module"),
        (TorchFamily(lambda w: nn.ReLU()), "no trainable"),
        (TorchFamily(stack, device="cuda:99"), "cuda:99"),
        (TorchFamily(stack, device="gpu"), "gpu"),
        (CNN(input_shape=(1, 3, 3)), "a row has 7"),
    ],
)
def test_mistakes_get_one_line_before_training(family, message):
    with pytest.raises(InputError, match=message) as caught:
        family.settle(SHORT, make_cell(4, SHORT), CLASSES)
    assert "\n" not in str(caught.value)


def test_a_model_that_fails_at_one_width_fails_only_there():
    family, cell = TorchFamily(lambda w: stack(w, nn.GroupNorm(2, w))), make_cell(3, SHORT)
    assert family.settle(SHORT, cell, CLASSES) == SHORT and family.seconds(cell, CLASSES) > 0
    with pytest.raises(InputError, match="divisible"):
        train_one(family, cell, CLASSES)


def test_training_can_be_cancelled():
    problem = replace(CLASSES, cancelled=threading.Event())
    threading.Timer(0.2, problem.cancelled.set).start()
    with pytest.raises(CancelledError):
        train_one(TorchFamily(noisy), make_cell(5, Training(epochs=10**9)), problem)


@pytest.mark.parametrize("row", [(12,), (2, 12), (12, 2), (6, 7), (3, 6, 7), (6, 7, 3)])
def test_the_cnn_learns_signals_and_images(row):
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, *row)) + y.reshape(-1, *[1] * len(row))
    outcome = train_one(CNN(depth=2), make_cell(6, Training(epochs=50)), make_problem(X, y, "ce"))
    assert outcome.metrics["train_error"][-1] <= 0.1


def test_the_cnn_reads_channels_first_or_last_alike():
    X, cell = np.random.default_rng(0).normal(size=(5, 3, 6, 7)), make_cell(4, SHORT)
    keywords = CNN(input_shape=(3, 6, 7)).describe()
    assert keywords.pop("name") == "cnn"
    cases = [(CNN(), X), (CNN(), X.transpose(0, 2, 3, 1)), (CNN(**keywords), X.reshape(5, -1))]
    first, *others = (family.initial(cell, Shape(rows.shape[1:], 2)).outputs(rows) for family, rows in cases)
    np.testing.assert_allclose(others, [first, first], atol=1e-6)


@pytest.mark.parametrize(("kernel_size", "length"), [(3, 12), (4, 7), (5, 1), (1, 4)])
def test_the_fast_convolution_is_a_convolution(kernel_size, length):
    from doubledescent.models.torch.layers import SignalConvolution

    layer, x = SignalConvolution(2, 5, kernel_size, length).double(), torch.linspace(-2, 3, 6 * length).double()
    torch.testing.assert_close(layer(x.view(3, 2, -1)), nn.Conv1d.forward(layer, x.view(3, 2, -1)))


class HiddenScale(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.rand(())

    def forward(self, x):
        return self.scale * x


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += self.training
        return x * (1 + (self.calls > 5))


class Skipping(nn.Module):
    def forward(self, x):
        return x if self.training and random.random() < 0.5 else x.tanh()


@pytest.mark.parametrize("layer", [HiddenScale, Counting, Skipping])
def test_state_outside_the_tensors_stays_with_its_seed(layer):
    family, cells = TorchFamily(lambda w: stack(w, layer())), [make_cell(4, SHORT, seed) for seed in range(2)]
    assert "stacked" not in family.identity(cells[1], CLASSES)
    assert_same(list(family.train(cells, CLASSES))[1], train_one(family, cells[1], CLASSES))
