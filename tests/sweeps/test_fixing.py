import numpy as np
import pandas as pd
import pytest

import doubledescent as dd
from tests.sweep_cases import blobs, cell_files, quick_sweep, regression

OVERFITTING = {"label_noise": 0.3, "training": dd.Training(epochs=400, batch_size=30, learning_rate=0.3), "fix": True}
CHOICES = ["position", "remedy", "seed", "epochs", "weight_decay", "train_loss", "validation_loss"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"validation": blobs(seed=2)},
        {"over": "epochs", "width": 8, "values": [5, 50, 400]},
        {"over": "samples", "width": 8, "values": [30, 60]},
        {"model": "random-features", "values": [20, 60], "training": None},
    ],
    ids=["carved", "validation", "epochs", "samples", "ridge"],
)
def test_changing_the_test_labels_changes_no_choice(options):
    X, y = blobs(seed=1)
    first, second = (quick_sweep(blobs(), test=(X, labels), **OVERFITTING | options) for labels in (y, (y + 1) % 3))
    assert not np.array_equal(first.table.test_loss, second.table.test_loss)
    pd.testing.assert_frame_equal(first.table[CHOICES], second.table[CHOICES], check_exact=True)
    assert (first.advice.setting, first.advice.position) == (second.advice.setting, second.advice.position)
    assert np.array_equal(first.best_model().outputs(X), second.best_model().outputs(X))


def test_remedies_are_refitted_on_all_the_rows_and_lower_the_loss():
    run = quick_sweep(values=[8], **OVERFITTING)
    table = run.table.set_index(["remedy", "seed"])
    loss = run.table.groupby("remedy").test_loss.mean()
    assert loss["weight-decay"] < 0.7 * loss["none"] and loss["early-stopping"] < 0.7 * loss["none"]
    decay = table.weight_decay["weight-decay", 0]
    by_hand = dd.Training(epochs=400, batch_size=30, learning_rate=0.3, weight_decay=decay)
    alone = quick_sweep(values=[8], label_noise=0.3, training=by_hand)
    assert alone.table.test_loss.tolist() == table.test_loss["weight-decay"].tolist()
    stopped = table.loc["early-stopping", 0]
    assert run.history.query("seed == 0 and epoch == @stopped.epochs").test_loss.item() == stopped.test_loss
    assert str(run).startswith("Use ") and any("carved" in note for note in run.notes)


def test_adding_a_fix_trains_only_what_is_new(tmp_path, no_report):
    plain = quick_sweep(out=tmp_path)
    before = cell_files(tmp_path)
    fixed = quick_sweep(out=tmp_path, fix=True)
    assert before.items() < cell_files(tmp_path).items()
    pd.testing.assert_frame_equal(fixed.table.query("remedy == 'none'"), plain.table, check_exact=True)


def test_the_epochs_axis_tries_all_three_remedies():
    run = quick_sweep(over="epochs", width=8, values=None, **OVERFITTING)
    assert set(run.table.remedy) == {"none", "weight-decay", "early-stopping", "step-sizes"}
    stopped = run.table.query("remedy == 'early-stopping'")
    assert (stopped.epochs <= stopped.position).all()
    assert (np.diff(stopped.groupby("position").validation_loss.mean()) <= 0).all()


def test_it_says_so_when_no_remedy_helps():
    # Validating on the training rows leaves nothing for regularisation to gain.
    data = regression()
    run = quick_sweep(data, test=regression(seed=1), validation=data, fix=True, training=dd.Training(epochs=300))
    assert run.advice.remedy == "none" and str(run).startswith("No remedy helped")


def test_under_cross_validation_each_fold_chooses_without_its_test_rows():
    X, y = regression(80)
    options = {"values": [16], "seeds": 5, "fix": True, "training": dd.Training(epochs=200)}
    first = quick_sweep((X, y), **options)
    held_out = np.isin(X[:, 0], first.model(seed=0).rows("test")[0][:, 0])
    second = quick_sweep((X, np.where(held_out, y + 30, y)), **options)
    pd.testing.assert_frame_equal(*(run.table.query("seed == 0")[CHOICES] for run in (first, second)), check_exact=True)


def test_best_model_never_falls_back_on_test_rows(tmp_path, no_report):
    quick_sweep(out=tmp_path)
    with pytest.raises(dd.InputError, match="no validation losses"):
        dd.load(tmp_path).best_model()


@pytest.mark.parametrize("over", [{}, {"over": "epochs", "width": 8, "values": [1, 40]}])
def test_a_loaded_run_reads_its_file_again_to_choose_the_best_model(over, tmp_path, monkeypatch, no_report):
    X, y = blobs()
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    monkeypatch.chdir(tmp_path)
    table.to_csv("rows.csv", index=False)
    fresh = quick_sweep("rows.csv", target="y", drop=["x0"], out="run", **{"values": [1, 16]} | over).best_model()
    monkeypatch.chdir(tmp_path / "run")
    pd.testing.assert_series_equal(dd.load(".").best_model().row, fresh.row)
    table[1:].to_csv("../rows.csv", index=False)
    with pytest.raises(dd.InputError, match="has changed since the sweep"):
        dd.load(".").best_model()
    (tmp_path / "rows.csv").unlink()
    with pytest.raises(dd.InputError, match="cannot be read"):
        dd.load(".").best_model()


def test_a_table_with_nearly_as_many_columns_as_rows_shows_its_peak_and_the_cure():
    run = dd.sweep(regression(300, features=280), model="linear", fix=True, curvature=False, progress=False)
    assert run.verdict.peaks == [pytest.approx(280, abs=3)]
    assert run.advice.peak.after < run.advice.peak.before / 10 and run.advice.verdict.shape == "none"


def test_the_cure_of_a_peak_is_named_even_where_the_best_model_needs_none():
    run = dd.sweep(regression(1500, features=30), model="linear", over="samples", fix=True, progress=False)
    assert run.verdict.threshold == pytest.approx(31) and run.verdict.peaks == [pytest.approx(31, abs=3)]
    assert run.advice.remedy == "none" and "The tuned penalty removes the peak" in str(run)


def test_cross_validated_advice_says_that_each_fold_chose():
    assert "Each fold chose" in str(quick_sweep(blobs(), fix=True).advice)
    assert "Each fold chose" not in str(quick_sweep(fix=True).advice)
