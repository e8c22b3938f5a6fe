"""Training on a GPU against the CPU. Without a CUDA device, some of it runs on a stand-in."""

import json
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import doubledescent as dd
from doubledescent.cli.main import main
from doubledescent.errors import TooLargeError
from doubledescent.models.torch.family import TorchFamily
from tests.models.torch.pretend_gpu import GPU, gpu, needs_cuda, only_on_cuda
from tests.models.torch.replay_cases import AWKWARD, REPLAYABLE
from tests.models.training_cases import BASE, OPTIONS, assert_same, make_cell, make_problem, make_rows, train_one
from tests.sweep_cases import blobs, cell_files, quick_sweep

X, Y = blobs(rows=12)
SHORT = dd.Training(epochs=12, batch_size=14)
CLASSES = make_problem(*make_rows("ce", (6, 3), 30), "ce")
MODELS = {"mlp": "mlp", "cnn": dd.CNN(depth=1), "cnn on images": dd.CNN(2, input_shape=(1, 2, 3))} | REPLAYABLE
STEADY = [name for name in MODELS if "dropout" not in name]


@pytest.mark.parametrize("case", only_on_cuda(range(len(OPTIONS) + 2), 4))
def test_the_mlp_follows_the_compiled_trainer(case):
    loss, options = [*(("ce", each) for each in OPTIONS), ("mse", {}), ("bce", {})][case]
    problem = make_problem(*make_rows(loss, (7, 1 if loss == "bce" else 3), 53), loss)
    mlp, cell = dd.MLP(2, "tanh"), make_cell(6, replace(BASE, **options), 2, checkpoints=(3, 20), snapshots=True)
    with gpu():
        found = train_one(mlp.on("cuda"), cell, problem)
    expected = train_one(mlp, cell, problem)
    np.testing.assert_allclose(found.state["parameters"], expected.state["parameters"], rtol=0, atol=1e-6)
    np.testing.assert_allclose(found.metrics["test_loss"], expected.metrics["test_loss"], rtol=1e-6)


@pytest.mark.parametrize("name", only_on_cuda(STEADY, "mlp", "cnn"))
def test_a_sweep_gives_what_the_cpu_gives_and_resumes_and_loads(name, tmp_path, no_report):
    training = replace(SHORT, dtype="float64", learning_rate=0.05)
    options = {"model": MODELS[name], "values": [3], "training": training, "curvature": True}
    with gpu():
        run = quick_sweep(device="cuda", out=tmp_path, **options)
        outputs, files = run.model(3).outputs(X), cell_files(tmp_path)
        pd.testing.assert_frame_equal(quick_sweep(device="cuda", out=tmp_path, **options).table, run.table)
    assert cell_files(tmp_path) == files
    expected = quick_sweep(**options)
    for column in ("test_loss", "lambda_max", "parameters"):
        np.testing.assert_allclose(run.table[column], expected.table[column], rtol=1e-4, equal_nan=False)
    np.testing.assert_allclose(outputs, expected.model(3).outputs(X), atol=1e-4)
    loaded = dd.load(tmp_path, model=REPLAYABLE.get(name)).model(3)
    np.testing.assert_allclose(loaded.outputs(X), outputs, atol=1e-9)
    np.testing.assert_array_equal(loaded.predict(X), outputs.argmax(axis=1))


@pytest.mark.parametrize("name", only_on_cuda([*REPLAYABLE, "recurrent dropout", "skipped layer"], "dropout"))
def test_models_trained_together_equal_models_alone(name):
    family = TorchFamily((REPLAYABLE | AWKWARD)[name], "cuda")
    training = dd.Training(epochs=12, batch_size=7, optimizer="adam")
    cells = [make_cell(width, training, seed, checkpoints=(2, 12)) for width in (2, 4) for seed in range(2)]
    with gpu():
        together = list(family.train(cells, CLASSES))
        assert_same(together[1], train_one(family, cells[1], CLASSES))
        unwatched = train_one(family, replace(cells[3], checkpoints=()), CLASSES)
    np.testing.assert_equal(unwatched.state, together[3].state)


@needs_cuda
@pytest.mark.parametrize("name", ["mlp", "cnn on images", "dropout", "transformer with dropout", "lstm"])
def test_a_fixed_sweep_repeats_and_leaves_global_state_alone(name, monkeypatch, no_report):
    def state():
        backends = torch.backends
        flags = backends.cudnn.benchmark, backends.cudnn.deterministic, backends.cuda.matmul.allow_tf32
        generators = torch.cuda.get_rng_state().numpy(), torch.get_rng_state().numpy(), random.getstate()
        return flags, generators

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before = state()
    first, second = (quick_sweep(model=MODELS[name], training=SHORT, fix=True, device="cuda") for _ in range(2))
    np.testing.assert_equal(state(), before)
    pd.testing.assert_frame_equal(first.table, second.table, check_exact=True)
    assert set(first.table["status"]) == {"ok"} and first.table["remedy"].nunique() > 2
    assert (first.best_model().predict(X) == Y).mean() > 0.5
    assert not torch.equal(*(torch.rand(9, device=GPU) for _ in range(2)))


@needs_cuda
def test_a_blow_up_costs_only_its_own_seed_and_our_rate_backs_off():
    def build(width):
        model = nn.Sequential(nn.Linear(6, width), nn.ELU(), nn.Linear(width, 1))
        model[0].weight.data *= 1000 if torch.initial_seed() == 1 else 1
        return model

    problem, family = make_problem(*make_rows("mse", (6, 1), 60), "mse"), TorchFamily(build, "cuda")
    cells = [make_cell(5, replace(SHORT, learning_rate=0.05), seed) for seed in range(3)]
    outcomes = list(family.train(cells, problem))
    assert [outcome.status for outcome in outcomes] == ["ok", "diverged", "ok"]
    assert_same(outcomes[2], train_one(family, cells[2], problem))
    assert train_one(family, replace(cells[1], training=SHORT), problem).status == "ok"


@needs_cuda
def test_the_command(tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*("sweep", "digits", "--device", "cuda", "--values", "2,8", "--json", "--out"), str(tmp_path)])
    assert "shape" in json.loads(capsys.readouterr().out) and (tmp_path / "report.html").exists()
    assert dd.load(tmp_path).model(width=8).row["test_error"] < 0.2


def test_a_model_function_may_return_its_module_on_the_gpu():
    build, cell = REPLAYABLE["dropout"], make_cell(4, replace(SHORT, epochs=2))
    with gpu():
        moved = train_one(TorchFamily(lambda width: build(width).cuda(), "cuda"), cell, CLASSES)
        assert_same(moved, train_one(TorchFamily(build, "cuda"), cell, CLASSES))


def test_training_beyond_the_gpus_memory_is_refused_at_once():
    with gpu(), pytest.raises(TooLargeError, match="width 200000 on cuda needs"):
        quick_sweep(model=dd.MLP(depth=2), values=[200_000], device="cuda")
