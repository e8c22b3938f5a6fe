import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doubledescent.data.source import load_source
from doubledescent.data.splits import Sampling, Splitter
from doubledescent.errors import InputError


def rows(count, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 2)), np.arange(count) % classes if classes else rng.normal(5, 3, count)


def splitter(data, sampling=None, **options):
    return Splitter(load_source(data, **options), sampling or Sampling())


def test_subsets_of_sorted_rows_with_a_rare_class_are_stratified_and_nested():
    y = np.repeat([0, 1, 2, 3], [1800, 900, 299, 1])
    made = splitter((rows(3000)[0], y))
    previous = set()
    for samples in (4, 50, 333, made.available):
        train = made.split(1, samples).train
        counts = np.bincount(train.y)
        assert previous <= set(train.index) and len(counts) == 4 and counts.min() >= 1
        np.testing.assert_allclose(counts, np.bincount(y) * samples / 3000, atol=2.5)
        previous = set(train.index)


def test_replicates_share_held_out_rows_and_draw_their_own_training_rows():
    made = splitter(rows(20_000))
    first, second = made.split(0, 100), made.split(3, 100)
    assert (made.scheme, made.total, made.available, made.has_validation) == ("held-out", 20_000, 16_000, True)
    np.testing.assert_array_equal(first.test.index, second.test.index)
    np.testing.assert_array_equal(first.validation.index, second.validation.index)
    assert len(set(first.train.index) & set(second.train.index)) < 10
    assert set(splitter(rows(20_000), Sampling(seed=1)).split(0, 100).test.index) != set(first.test.index)


def test_a_split_depends_on_no_other_split_thread_or_process():
    made = splitter(rows(200), Sampling(label_noise=0.3))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda replicate: made.split(replicate % 8, 50), range(16)))
    alone = pickle.loads(pickle.dumps(splitter(rows(200), Sampling(label_noise=0.3)))).split(7, 50)
    np.testing.assert_array_equal(alone.train.X, together[15].train.X)
    np.testing.assert_array_equal(alone.train.y, together[15].train.y)


def test_a_small_table_is_cross_validated():
    made = splitter(rows(103))
    assert (made.scheme, made.available, made.train_size, made.has_validation) == ("cross-validated", 82, 82, False)
    tests = [made.split(replicate, 82).test for replicate in range(10)]
    for repeat in (tests[:5], tests[5:]):
        assert sorted(np.concatenate([test.index for test in repeat])) == list(range(103))
    assert all(np.ptp(np.bincount(test.y)) <= 1 for test in tests)
    assert set(tests[0].index) != set(tests[5].index)


def test_leave_one_out_uses_a_small_table_whole_unless_that_would_mislead():
    whole = splitter(rows(50), Sampling(leave_one_out=True))
    assert (whole.scheme, whole.available, whole.split(0, 50).test) == ("leave-one-out", 50, None)
    assert splitter(rows(50), Sampling(leave_one_out=True, label_noise=0.1)).scheme == "cross-validated"
    assert splitter(rows(50), Sampling(leave_one_out=True), time=np.arange(50)).scheme == "cross-validated"
    assert splitter(rows(50), Sampling(leave_one_out=True), test=rows(9)).scheme == "held-out"


def test_with_given_test_rows_all_the_others_are_trained_on_in_order():
    X, y = rows(100)
    made = splitter((X, y), Sampling(scale=False), test=rows(30, seed=1))
    split = made.split(2, made.train_size)
    np.testing.assert_array_equal(split.train.X, X)
    np.testing.assert_array_equal(split.test.X, rows(30, seed=1)[0])
    assert split.validation is None
    assert len(splitter((X, y), Sampling(train_size=60), test=rows(30)).split(0, 60).validation) == 15
    assert len(splitter((X, y), test=rows(30), validation=rows(12)).split(0, 100).validation) == 12


@pytest.mark.parametrize("classes", [3, 0])
def test_test_labels_change_nothing_else(classes):
    X, y = rows(40, classes, seed=1)
    first, second = (
        splitter(rows(100, classes), Sampling(train_size=50, label_noise=0.2), test=(X, labels)).split(1, 50)
        for labels in (y, np.zeros(40))
    )
    assert first.encoder.to_json() == second.encoder.to_json()
    for role in ("train", "validation"):
        np.testing.assert_array_equal(getattr(first, role).index, getattr(second, role).index)
        np.testing.assert_array_equal(getattr(first, role).y, getattr(second, role).y)


def test_a_large_train_size_shrinks_the_held_out_rows_until_it_is_refused():
    assert splitter("digits", Sampling(train_size=1200)).available == 1200
    assert not splitter("digits", Sampling(train_size=1600)).has_validation
    with pytest.raises(InputError, match="train_size is 1,797, but only 1,685"):
        splitter("digits", Sampling(train_size=1797))


def test_label_noise_has_its_share_spares_test_rows_and_ignores_the_sample_size():
    X, y = rows(12_000, classes=10)
    made = splitter((X, y), Sampling(label_noise=0.2))
    small, large = made.split(0, 500), made.split(0, 8000)
    np.testing.assert_array_equal(large.test.y, y[large.test.index])
    for noisy in (large.train, large.validation):
        assert (noisy.y != y[noisy.index]).mean() == pytest.approx(0.18, abs=0.01)
    wrong = large.train.y != y[large.train.index]
    np.testing.assert_allclose(np.bincount(y[large.train.index][wrong]) / 800, 0.18, atol=0.05)
    np.testing.assert_allclose(np.bincount(large.train.y[wrong]) / 800, 0.18, atol=0.05)
    np.testing.assert_array_equal(small.train.y, large.train.y[np.searchsorted(large.train.index, small.train.index)])
    assert (made.split(1, 500).validation.y != small.validation.y).any()


def test_noise_on_real_targets_is_relative_to_their_deviation():
    X, y = rows(6000, classes=0)
    made = splitter((X, y), Sampling(label_noise=0.5, scale=False))
    small, large = made.split(0, 20).train, made.split(0, 3000)
    assert (large.train.y[:, 0] - y[large.train.index]).std() == pytest.approx(1.5, rel=0.05)
    np.testing.assert_array_equal(large.test.y[:, 0], y[large.test.index])
    np.testing.assert_array_equal(small.y, large.train.y[np.searchsorted(large.train.index, small.index)])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    count=st.sampled_from([150, 700, 2600]),
    subjects=st.sampled_from([None, 8, 40]),
    moments=st.sampled_from([None, 12, 10_000]),
    sequential=st.booleans(),
    replicate=st.integers(0, 12),
    carve=st.booleans(),
)
def test_no_split_leaks(count, subjects, moments, sequential, replicate, carve):
    rng = np.random.default_rng(replicate)
    groups = subjects and (subjects * rng.random(count) ** 1.5).astype(int)
    times = moments and rng.integers(0, moments, count) + (moments * groups if sequential and subjects else 0)
    made = splitter(rows(count), groups=groups, time=times)
    split = made.split(replicate, made.available, carve=carve)
    assert made.available > 0.15 * count
    if not (carve and subjects and moments):  # with both, carving gives up the rows that would fit neither side
        assert len(split.train) + carve * len(split.validation or ()) == made.available
    sides = [side.index for side in (split.train, split.validation, split.test) if side is not None]
    for place, earlier in enumerate(sides):
        for later in sides[place + 1 :]:
            assert len(later) and not set(earlier) & set(later)
            assert groups is None or not set(groups[earlier]) & set(groups[later])
            assert times is None or times[earlier].max() < times[later].min()


def test_carving_takes_a_fifth_of_the_same_noisy_rows():
    made = splitter(rows(125), Sampling(label_noise=0.5))
    whole, carved = made.split(0, 100), made.split(0, 100, carve=True)
    index = np.concatenate([carved.train.index, carved.validation.index])
    assert len(carved.validation) == 20
    np.testing.assert_array_equal(np.sort(index), whole.train.index)
    np.testing.assert_array_equal(np.concatenate([carved.train.y, carved.validation.y])[index.argsort()], whole.train.y)


def test_times_written_day_first_are_ordered_as_dates():
    days = pd.date_range("2023-12-01", periods=100)
    table = pd.DataFrame({"x": rows(100)[0][:, 0], "y": rows(100)[1], "Day": days.strftime("%d/%m/%Y")})
    split = splitter(table, target="y", time="day").split(4, 60)
    assert list(split.test.index) == list(range(92, 100)) and split.train.X.shape == (60, 1)


def test_given_test_rows_that_share_groups_are_reported():
    table = pd.DataFrame({"x": rows(40)[0][:, 0], "y": rows(40)[1], "site": np.arange(40) // 4})
    assert "2 rows of the test table share a group" in repr(
        load_source(table[:30], test=table[30:], target="y", groups="site")
    )


@pytest.mark.parametrize(
    ("sampling", "options", "message"),
    [
        ({"label_noise": 20}, {}, "0.2 means 20%"),
        ({"label_noise": -1}, {}, "at least 0"),
        ({"train_size": 0.5}, {}, "whole number"),
        ({"scale": "no"}, {}, "True or False"),
        ({}, {"groups": np.zeros(50)}, "one group"),
        ({}, {"time": np.zeros(50)}, "one time"),
        ({}, {"groups": ["a", None] * 25}, "row 1"),
        ({}, {"time": ["early", "late"] * 25}, "is not a time"),
    ],
)
def test_bad_sampling_is_refused(sampling, options, message):
    with pytest.raises(InputError, match=message):
        splitter(rows(50), Sampling(**sampling), **options)


@pytest.mark.parametrize("leave_one_out", [False, True])
def test_an_outline_has_the_sizes_and_shapes_of_its_split(leave_one_out):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"a": generator.normal(size=60), "b": generator.choice(list("pqrstuv"), 60)})
    splitter = Splitter(load_source((table, generator.normal(size=(60, 2)))), Sampling(leave_one_out=leave_one_out))

    def shapes(split):
        return [rows and (rows.X.shape, rows.y.shape) for rows in (split.train, split.validation, split.test)]

    for which in [(0, 40, False), (1, 5, False), (7, 33, True)]:
        assert shapes(splitter.outline(splitter.split(0, 6), *which)) == shapes(splitter.split(*which))
