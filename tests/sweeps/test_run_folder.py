import errno
import json

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import doubledescent as dd
from tests.sweep_cases import QUICK, blobs, cell_files, quick_sweep

pytestmark = pytest.mark.usefixtures("no_report")


def test_a_wider_grid_and_more_seeds_train_only_new_cells(tmp_path):
    quick_sweep(out=tmp_path)
    before = cell_files(tmp_path)
    wider = quick_sweep(out=tmp_path, values=[2, 4, 8], seeds=3)
    after = cell_files(tmp_path)
    assert len(before) == 4 and len(after) == 9 and before.items() <= after.items()
    pd.testing.assert_frame_equal(wider.table, quick_sweep(values=[2, 4, 8], seeds=3).table, check_exact=True)
    assert not (tmp_path / "earlier").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"label_noise": 0.3},
        {"seed": 1},
        {"loss": "mse"},
        {"scale": False},
        {"model": dd.MLP(activation="tanh")},
        {"training": dd.Training(epochs=41, batch_size=20)},
        {"test": blobs(seed=2)},
    ],
)
def test_other_settings_neither_reuse_nor_overwrite(tmp_path, change):
    first = quick_sweep(out=tmp_path)
    before = cell_files(tmp_path)
    second = quick_sweep(out=tmp_path, **change)
    assert before.items() <= cell_files(tmp_path).items()
    pd.testing.assert_frame_equal(second.table, quick_sweep(**change).table, check_exact=True)
    assert not np.array_equal(first.table.test_loss, second.table.test_loss)
    (archived,) = (tmp_path / "earlier").iterdir()
    X = blobs()[0]
    assert np.array_equal(dd.load(archived).model(4).outputs(X), first.model(4).outputs(X))


def test_load_gives_the_same_run(tmp_path):
    run = quick_sweep(out=tmp_path, fix=True, curvature=True)
    loaded, X = dd.load(tmp_path), blobs(seed=3)[0]
    pd.testing.assert_frame_equal(loaded.table, run.table, check_exact=True)
    assert str(loaded) == str(run)
    assert np.array_equal(loaded.best_model().outputs(X), run.best_model().outputs(X))
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert manifest["format_version"] == 1 and manifest["versions"]["numpy"] == np.__version__


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "swapped"])
def test_a_damaged_cell_is_named_and_trained_again(tmp_path, damage):
    table = quick_sweep(out=tmp_path).table
    file, other, *_ = sorted((tmp_path / "cells").iterdir())
    content = bytearray(file.read_bytes())
    content[content.index(b"state/parameters") + 200] ^= 1
    file.write_bytes({"empty": b"", "cut": content[:900], "flipped": content, "swapped": other.read_bytes()}[damage])
    assert dd.load(tmp_path).table.equals(table)
    again = quick_sweep(out=tmp_path)
    assert again.table.equals(table)
    assert [warning for warning in again.warnings if file.name in warning]


def test_a_full_disk_keeps_finished_cells_and_the_earlier_run(tmp_path, monkeypatch):
    first = quick_sweep(out=tmp_path)
    before = cell_files(tmp_path)

    def full(file, **_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(dd.InputError, match="No space left"):
        patch.setattr(np, "savez", full)
        quick_sweep(out=tmp_path, values=[2, 4, 8])
    assert cell_files(tmp_path) == before and len(list((tmp_path / "cells").iterdir())) == len(before)
    assert dd.load(tmp_path).table.equals(first.table)


def test_a_second_sweep_on_the_folder_is_refused(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(dd.InputError, match="Another sweep"):
        quick_sweep(out=tmp_path)


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(dd.InputError, match="no sweep wrote"):
        quick_sweep(out=tmp_path)
    with pytest.raises(dd.InputError, match="Cannot use"):
        quick_sweep(out=tmp_path / "results.csv")
    assert (tmp_path / "results.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "not a run folder"),
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format_version": 1, "rows": 3}', "damaged"),
        ('{"format_version": 2}', "Upgrade"),
        ('{"format_version": 1, "setting": {"command": "go on"}}', "has not finished.*go on"),
    ],
)
def test_load_says_why_a_folder_does_not_open(tmp_path, content, message):
    if content:
        (tmp_path / "run.json").write_text(content)
    with pytest.raises(dd.InputError, match=message):
        dd.load(tmp_path)


def test_no_file_is_a_pickle(tmp_path):
    quick_sweep(out=tmp_path, training=QUICK, curvature=True)
    for file in (tmp_path / "cells").iterdir():
        with np.load(file, allow_pickle=False) as arrays:
            assert all(arrays[name].dtype != object for name in arrays.files)


@pytest.mark.parametrize(("part", "key"), [("rows", "test_loss"), ("rows", "cell"), ("setting", "axis")])
def test_a_manifest_that_lacks_a_part_is_called_damaged(part, key, tmp_path, no_report):
    quick_sweep(out=tmp_path)
    manifest = json.loads((tmp_path / "run.json").read_text())
    del manifest[part][key]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(dd.InputError, match="is damaged"):
        dd.load(tmp_path)


def test_a_manifest_that_another_tool_wrote_again_opens_or_is_called_damaged(tmp_path, no_report):
    first, file = quick_sweep(out=tmp_path, train_size=30), tmp_path / "run.json"
    text = file.read_text()
    file.write_text(json.dumps(json.loads(text, parse_int=float)))
    assert np.array_equal(dd.load(tmp_path).best_model().outputs(np.eye(6)), first.best_model().outputs(np.eye(6)))
    file.write_text(text.replace('"ok"', '"OK"', 1))
    with pytest.raises(dd.InputError, match="is damaged"):
        dd.load(tmp_path)
