"""Analysis on a GPU against float64 on the CPU. Without a CUDA device, some of it runs on a stand-in."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import doubledescent as dd
from doubledescent.errors import TooLargeError
from doubledescent.models.torch.backend import TorchBackend
from tests.api.test_curvature_models import MODELS, ROWS, Y, assert_matches, mlp
from tests.dense_autograd import Dense, assert_close
from tests.models.torch.pretend_gpu import GPU, gpu, needs_cuda, only_on_cuda, pretend_gpu

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def model_and_rows(name, rows=ROWS):
    build, shape, _ = MODELS[name]
    return build(), torch.randint(5, (rows, 4)) if shape is None else torch.randn(rows, *shape)


@pytest.mark.parametrize(
    "mistake",
    [lambda x: x + torch.ones(2), lambda x: x @ np.ones(2), lambda x: (2 * x).numpy(), lambda x: torch.ones(2)[x > 0]],
)
def test_the_stand_in_refuses_what_cuda_does(mistake):
    with pretend_gpu(), pytest.raises(pytest.fail.Exception):
        mistake(torch.ones(2).to(GPU))


@pytest.mark.parametrize("name", only_on_cuda(MODELS, "mlp"))
def test_a_model_on_the_gpu_matches_dense_autograd_and_is_left_alone(name):
    model, X = model_and_rows(name)
    dense = Dense(model, X.clone())
    with gpu():
        moved, state = copy.deepcopy(model).to(GPU), torch.cuda.get_rng_state(GPU)
        found = dd.curvature(moved, (X, Y))
        assert found.linearization.backend.device == GPU
        assert_matches(found, dense)
        assert torch.equal(torch.cuda.get_rng_state(GPU), state) and torch.backends.cudnn.enabled
        assert all(each.device == GPU and each.grad is None for each in moved.parameters()) and moved.training
        torch.testing.assert_close(moved.cpu().state_dict(), model.state_dict(), rtol=0, atol=0)


def analyses(model, X, device, data_device):
    model, y = copy.deepcopy(model).to(device), torch.arange(len(X)) % 3
    rows, test = (X.to(data_device), y.to(data_device)), (X[:5].to(data_device), y[1:6].to(data_device))
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0])).to(device)
    found, squared = dd.curvature(model, rows, loss, 0.1, initial=model), dd.curvature(model, rows, "mse", 0.1)
    risk = dd.population_risk(squared, test)
    return {
        **{kind: found.spectrum(kind).eigenvalues for kind in ("gauss-newton", "functional")},
        "projected": squared.spectrum(project=True).eigenvalues,
        "precise": found.spectrum(precise=True).eigenvalues,
        "vectors": found.spectrum("hessian", vectors=True).eigenvalues,
        "product": found.operator("hessian") @ found.gradient(),
        "kernel": found.kernel(test[0]),
        "influence": dd.influence(found, test, damping=0.1).scores,
        "formula": dd.leave_one_out(found, method="formula", damping=0.1).losses,
        "left out": dd.leave_one_out(squared).losses,
        "risk": np.array([risk.test_loss, risk.one_sample_loss, risk.trace_term]),
        "rates": np.array(dd.layer_step_sizes(model, rows, "ce").rates),
        "diagnosis": dd.diagnose(model, rows, test, loss="mse", weight_decay=0.1).spectrum.eigenvalues,
    }


NORMALISED = "batch norm and dropout in training mode"
ANALYSED = ["mlp", NORMALISED, "convolutions", "fused attention", "embedding and transformer", "gru", "lstm"]


@pytest.mark.parametrize(("rows", "data_device"), [(7, GPU), pytest.param(60, CPU, marks=needs_cuda)], ids=str)
@pytest.mark.parametrize("name", only_on_cuda([*ANALYSED, "bfloat16"], NORMALISED))
def test_every_analysis_gives_what_the_cpu_gives(name, rows, data_device):
    model, X = model_and_rows(name, rows)
    with gpu():
        found = analyses(model, X, GPU, data_device)
    for key, expected in analyses(model, X, CPU, CPU).items():
        np.testing.assert_allclose(found[key], expected, rtol=0, atol=1e-7 * np.abs(expected).max(), err_msg=key)


@pytest.mark.parametrize(("device", "data_device"), [(GPU, CPU), (GPU, GPU), (CPU, GPU)], ids=str)
def test_a_shuffling_loader_on_either_device(device, data_device):
    model, X = model_and_rows("mlp")
    expected = dd.curvature(model, (X, Y)).kernel()
    with gpu():
        loader = DataLoader(TensorDataset(X.to(data_device), Y.to(data_device)), 3, shuffle=True, drop_last=True)
        assert_close(dd.curvature(model.to(device), loader).kernel(), expected)


@needs_cuda
@pytest.mark.parametrize("rows", [150, 1500], ids=["sample side", "parameter side"])
def test_a_network_of_many_chunks_under_autocast_and_tf32(rows, monkeypatch):
    layers = nn.Conv1d(1, 8, 5), nn.Tanh(), nn.Flatten(), nn.Linear(96, 24), nn.GELU(), nn.Linear(24, 10)
    model, data = nn.Sequential(*layers), (torch.randn(rows, 1, 16), torch.arange(rows) % 10)
    expected = dd.curvature(model, data).spectrum()
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    with torch.autocast("cuda"):
        found = dd.curvature(model.to(GPU), data).spectrum()
    assert_close(found.eigenvalues, expected.eigenvalues)
    assert found.rank == expected.rank and torch.backends.cuda.matmul.allow_tf32


def test_early_stopping_restores_the_weights_where_they_are():
    with gpu():
        model, stopper = mlp().to(GPU), dd.EarlyStopping(horizon=5)
        for check in range(1, 99):
            nn.init.constant_(model[0].bias, check)
            if stopper.step((model[0].bias.mean() - 4).abs() + 1, model):
                break
        assert model[0].bias.device == GPU and model[0].bias.tolist() == [4] * 4 and check < 98


def test_a_request_beyond_the_gpus_memory_is_refused():
    with gpu():
        model = nn.Sequential(nn.Linear(3, 50_000), nn.ReLU(), nn.Linear(50_000, 3)).to(GPU)
        with pytest.raises(TooLargeError, match="are free"):
            dd.curvature(model, (torch.randn(ROWS, 3), Y)).matrix("hessian")


def test_a_matrix_too_large_for_the_gpus_solver_is_solved_in_main_memory(monkeypatch):
    monkeypatch.delattr(torch.linalg, "eigvalsh")
    with pretend_gpu(free_bytes=100):
        backend = TorchBackend(GPU)
        np.testing.assert_allclose(backend.eigenvalues(backend.array(np.array([[2.0, 0], [1, 2]]))), [1, 3])


def test_the_callers_choice_of_cudnn_precision_is_no_obstacle():
    cudnn, (model, X) = torch.backends.cudnn, model_and_rows("convolutions")
    before, cudnn.conv.fp32_precision = cudnn.conv.fp32_precision, "ieee"
    try:
        with gpu():
            assert dd.curvature(model.to(GPU), (X, Y), "ce").spectrum().rank
        assert cudnn.enabled and cudnn.conv.fp32_precision == "ieee"
    finally:
        cudnn.conv.fp32_precision = before
