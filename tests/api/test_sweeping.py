import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_info

import doubledescent as dd
from tests.sweep_cases import blobs, quick_sweep, regression


def test_noisy_digits_peak_near_the_forecast():
    run = dd.sweep("digits", label_noise=0.2, values=[1, 2, 3, 4, 5, 6, 8, 16, 40], seeds=3, curvature=False)
    (peak,) = run.verdict.peaks
    assert run.verdict.shape == "peak" and 4 <= peak <= 6
    assert run.verdict.threshold == pytest.approx((300 - 10) / 75)


def test_the_table_does_not_depend_on_the_number_of_workers():
    one, three = (quick_sweep(workers=count, fix=True, curvature=True).table for count in (1, 3))
    pd.testing.assert_frame_equal(one, three, check_exact=True)


def test_global_state_is_left_alone():
    def state():
        legacy = np.random.get_state()[1].tobytes()  # noqa: NPY002
        return random.getstate(), legacy, [pool["num_threads"] for pool in threadpool_info()]

    quick_sweep(curvature=True)
    before = state()
    quick_sweep(curvature=True)
    assert state() == before


def test_the_table_matches_the_model_in_the_targets_own_units():
    train, (X, y) = regression(), regression(seed=1)
    run = quick_sweep(train, test=(X, y), curvature=True, training=dd.Training(epochs=40, weight_decay=0.01))
    model = run.model(width=4, seed=1)
    assert model.row.test_loss == pytest.approx(np.mean((model.predict(X) - y) ** 2) / 2, rel=1e-6)
    spectrum = dd.curvature(model, train).spectrum(project=True)
    assert model.row["rank"] == spectrum.rank
    assert model.row.lambda_r == pytest.approx(spectrum.smallest_nonzero, rel=1e-4)
    outputs = model.to_torch()(torch.from_numpy(model.encode(X))).detach()
    np.testing.assert_allclose(model.decode(outputs), model.predict(X), rtol=1e-12)


def test_a_converged_model_is_at_the_minimum_of_the_objective_that_its_curvature_states():
    training = dd.Training(epochs=4000, learning_rate=0.2, weight_decay=0.05, dtype="float64")
    options = {"model": dd.MLP(activation="tanh"), "values": [2], "seeds": 1, "training": training}
    curvature = dd.curvature(quick_sweep(regression(), test=regression(seed=1), **options).model(), None)
    assert np.linalg.norm(curvature.gradient()) < 1e-4 * np.linalg.norm(curvature.penalties)
    np.testing.assert_allclose(curvature.retrain(np.arange(60)), curvature.outputs, rtol=1e-12)


def test_diverged_models_are_marked_and_make_no_verdict():
    run = quick_sweep(loss="mse", values=[2, 4, 8, 16, 32], training=dd.Training(epochs=40, learning_rate=50.0))
    assert (run.table.status == "diverged").all() and run.table.test_loss.isna().all()
    assert run.verdict.shape == "unsure" and "diverged" in run.warnings[0]


def two_layers(width, activation=torch.nn.Tanh):
    if width == 3:
        raise ValueError("three is not allowed")
    return torch.nn.Sequential(torch.nn.Linear(6, width), activation(), torch.nn.Linear(width, 3))


def test_one_failing_cell_does_not_end_a_sweep():
    run = quick_sweep(model=two_layers, values=[2, 3, 4])
    assert run.table.groupby("width").status.first().tolist() == ["ok", "failed", "ok"]
    assert "three is not allowed" in run.warnings[0]


def test_a_torch_model_comes_back_only_from_the_function_that_was_swept(tmp_path, no_report):
    X = blobs()[0]
    outputs = quick_sweep(model=two_layers, out=tmp_path).model(4).outputs(X)
    assert np.array_equal(dd.load(tmp_path, model=two_layers).model(4).outputs(X), outputs)
    with pytest.raises(dd.InputError, match="holds no code"):
        dd.load(tmp_path).model(4)
    with pytest.raises(dd.InputError, match="not the model"):
        dd.load(tmp_path, model=lambda width: two_layers(width, torch.nn.ReLU)).model(4)


def test_an_estimator_is_fixed_through_its_named_penalty_and_refitted_after_loading(tmp_path, no_report):
    train, (X, y) = regression(80, features=30), regression(200, features=30, seed=1)
    options = {"over": "samples", "values": [10, 20, 31, 50, 80], "fix": True, "penalty": "alpha", "training": None}
    run = quick_sweep(train, test=(X, y), model=Ridge(alpha=1e-9), out=tmp_path, **options)
    at_peak = run.table.query("samples == 31").groupby("remedy").test_loss.mean()
    assert at_peak["weight-decay"] < at_peak["none"] / 4 and "alpha = " in str(run)
    best = dd.load(tmp_path, model=Ridge(alpha=1e-9)).best_model()
    assert best.row.test_loss == pytest.approx(np.mean((best.predict(X) - y) ** 2) / 2)
    with pytest.raises(dd.InputError, match="not the model"):
        dd.load(tmp_path, model=Ridge(alpha=100)).model(80)


def test_an_estimators_parameter_may_be_none(tmp_path, no_report):
    quick_sweep(model=DecisionTreeClassifier(), over="max_depth", values=[1, 3, None], training=None, out=tmp_path)
    run = dd.load(tmp_path, model=DecisionTreeClassifier())
    assert run.table.position.tolist() == [1, 1, 3, 3, None, None]
    X, y = blobs()
    assert np.array_equal(run.model(max_depth=None).predict(X), y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "depth"}, "over is 'depth'"),
        ({"values": [0, 2]}, "at least 1"),
        ({"values": []}, "values must be a list"),
        ({"values": [2.5]}, "whole number"),
        ({"values": [10**10]}, "needs .* GB"),
        ({"seeds": 0}, "seeds is 0"),
        ({"seeds": 10**6}, "limit"),
        ({"loss": "hinge"}, "loss is 'hinge'"),
        ({"loss": "bce"}, "needs 2 classes"),
        ({"model": "forest"}, "model is 'forest'"),
        ({"model": "no.such.module:build"}, "Cannot load"),
        ({"model": torch.nn.Linear(6, 3)}, "function from width"),
        ({"model": Ridge(), "over": "width"}, "no width"),
        ({"model": Ridge(), "over": "samples", "fix": True}, "penalty="),
        ({"width": 3}, "other axes"),
        ({"over": "samples", "values": [10, 1000]}, "only 60 rows"),
        ({"over": "epochs", "values": [1000]}, "ends after 40"),
        ({"model": "linear", "device": "cuda"}, "device is .cuda."),
        ({"epochs": 3}, "dd.Training"),
    ],
)
def test_bad_options_get_one_line_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(dd.InputError, match=message) as caught:
        quick_sweep(out=tmp_path / "run", **options)
    assert "\n" not in str(caught.value) and not (tmp_path / "run").exists()


def test_the_first_sweep_of_a_process_leaves_the_global_generator_alone():
    script = (
        "import random, doubledescent as dd; before = random.getstate();"
        "dd.sweep('digits', model='linear', values=[2], seeds=1); assert random.getstate() == before"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("loss", ["ce", "mse"])
def test_a_model_that_builds_only_at_some_widths_gets_those(loss):
    def build(width):
        if width % 8:
            raise ValueError("Eight heads must divide the width.")
        return torch.nn.Sequential(torch.nn.Linear(6, width), torch.nn.Tanh(), torch.nn.Linear(width, 3))

    options = {"model": build, "loss": loss, "seeds": 1, "training": dd.Training(epochs=1)}
    run = quick_sweep(values=None, **options)
    assert set(run.table.status) == {"ok"} and run.table.width.min() == 8
    assert run.verdict.threshold == pytest.approx({"ce": 6, "mse": 12}[loss], rel=0.3)
    assert quick_sweep(over="epochs", values=[1], **options).table.width[0] % 8 == 0


@pytest.mark.parametrize(
    "options",
    [
        {"fix": "no"},
        {"out": 5},
        {"values": np.array(3)},
        {"values": [()]},
        {"model": DecisionTreeClassifier(), "over": "max_features", "values": [1, 1.0], "training": None},
    ],
)
def test_odd_options_are_refused(options):
    with pytest.raises(dd.InputError):
        quick_sweep(**options)


def test_advice_says_which_units_its_penalty_is_for():
    options = {"model": "linear", "over": "samples", "values": [30], "training": None, "fix": True}
    data = regression(30, features=28)
    assert "for standardised features." in str(quick_sweep(data, **options).advice)
    assert "standardised" not in str(quick_sweep(data, scale=False, **options).advice)


def test_the_forecast_neither_hides_a_faulty_model_nor_refuses_a_sound_one():
    options = {"values": [8], "seeds": 1, "training": dd.Training(epochs=1)}
    with pytest.raises(dd.InputError, match="last layer"):
        quick_sweep(
            regression(), model=lambda w: torch.nn.Sequential(torch.nn.Linear(6, w), torch.nn.Linear(w, 2)), **options
        )

    def only_at_eight(width):
        return torch.nn.Sequential(torch.nn.Linear(6, width), torch.nn.Tanh(), torch.nn.Linear(8, 1))

    assert quick_sweep(regression(), model=only_at_eight, **options).table.status[0] == "ok"
