import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import doubledescent as dd
from benchmarks.studies.verdict import PEAK_BASES, SHAPES, SIGMA, verdicts, with_peak
from doubledescent.verdict.windows import Windows

pytestmark = pytest.mark.filterwarnings("error")
X = np.arange(1, 41)


def bump(centre, height=1.0, width=2.0):
    return height * np.exp(-((X - centre) ** 2) / (2 * width**2))


def noisy(curve, seeds=3, sigma=0.02):
    return curve + sigma * np.random.default_rng(0).normal(size=(seeds, len(curve)))


@pytest.mark.parametrize(
    ("noise", "seeds", "points", "axis"),
    [
        ("independent", 1, 20, "position"),
        ("seed offsets", 3, 20, "position"),
        ("5x in the middle", 5, 20, "position"),
        ("correlation 0.8", 1, 30, "epochs"),
        ("correlation 0.8", 1, 150, "position"),
    ],
)
def test_false_alarms_stay_under_five_percent(noise, seeds, points, axis):
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, points)
    assert np.mean([verdicts(shape(grid), noise, seeds, axis, 25, rng)["peak"] for shape in SHAPES.values()]) <= 0.05


@pytest.mark.parametrize("noise", ["correlation 0.8", "5x in the middle"])
def test_one_short_level_run_seldom_passes_its_odd_noise_for_a_peak(noise):
    assert verdicts(np.ones(20), noise, 1, "position", 100, np.random.default_rng(0))["peak"] <= 0.15


@pytest.mark.parametrize(("seeds", "height", "width"), [(1, 8, 0), (1, 8, 1.5), (5, 3, 1)])
def test_peaks_are_found(seeds, height, width):
    rng = np.random.default_rng(0)
    curves = [with_peak(SHAPES[name](np.linspace(0, 1, 20)), height * SIGMA, width) for name in PEAK_BASES]
    assert np.mean([verdicts(curve, "independent", seeds, "position", 30, rng)["peak"] for curve in curves]) >= 0.95


def test_the_bump_search_equals_trying_every_three_windows():
    rng = np.random.default_rng(0)
    for _ in range(20):
        windows = Windows.over(rng.normal(size=10), rng.uniform(0.1, 1, 10), 0.3)
        scores = (windows.mean[:, None] - windows.mean) / (windows.error[:, None] + windows.error)
        earlier = windows.stop <= windows.start[:, None]
        sides = [np.where(side, scores, -np.inf).max(axis=1) for side in (earlier, earlier.T)]
        assert windows.best_bump().score == pytest.approx(np.minimum(*sides).max(), rel=0.011)


@pytest.mark.parametrize("seeds", [0, 1, 3])
@pytest.mark.parametrize(
    ("curve", "shape", "peaks"),
    [
        (1 + 3 / X, "none", []),
        (np.ones(40), "none", []),
        (1 + ((X - 15) / 15) ** 2, "rising", []),
        (1 + 3 / X + bump(20), "peak", [20]),
        (1 + bump(4), "peak", [4]),
        (3 / X + bump(12) + bump(28, 2) - 5, "peak", [12, 28]),
    ],
)
def test_shapes_exact_and_noisy(curve, shape, peaks, seeds):
    verdict = dd.find_peaks(X, noisy(curve, seeds) if seeds else curve)
    assert (verdict.shape, verdict.peaks) == (shape, peaks)


def test_a_peak_comes_with_its_valleys_and_height():
    curve = np.interp(X, [1, 8, 20, 40], [3, 1, 2, 0.5])
    verdict = dd.find_peaks(X[::-1], curve[::-1], axis="width", threshold=21)
    (peak,) = verdict.details
    assert (peak.before.position, peak.position, peak.after.position, peak.height) == (8, 20, 40, 1)
    assert verdict.passed_first_minimum
    assert "peak at width 20" in str(verdict)
    assert json.loads(json.dumps(verdict.to_json()))["details"][0]["height"] == 1


@pytest.mark.parametrize("seeds", [3, 5])
def test_ridgeless_peaks_are_found_although_their_mean_is_infinite(seeds):
    rng, samples = np.random.default_rng(0), [4, 8, 12, 16, 18, 20, 22, 25, 30, 40, 60]
    coef = np.ones(20) / 20**0.5

    def risks():
        features = rng.normal(size=(60, 20))
        y = features @ coef + 0.5 * rng.normal(size=60)
        return [0.25 + np.sum((np.linalg.lstsq(features[:n], y[:n])[0] - coef) ** 2) for n in samples]

    found = [dd.find_peaks(samples, [risks() for _ in range(seeds)]).peaks for _ in range(40)]
    assert np.mean([peaks in ([18], [20], [22]) for peaks in found]) >= 0.8


def test_the_pole_of_an_exact_ridgeless_curve_is_placed_exactly():
    samples = np.arange(1, 1001)
    assert dd.find_peaks(samples, 1 + 100 / (np.abs(samples - 500) + 0.01)).peaks == [500]


def test_diverged_models_and_one_wild_seed_make_no_peak():
    losses = noisy(1 + 3 / X, 4)
    losses[:, 10], losses[:3, 15], losses[0, 20], losses[1, 30] = np.inf, np.nan, 1e6, 1e200
    verdict = dd.find_peaks(X, losses)
    assert verdict.peaks == []
    assert "7 of 160" in verdict.warnings[0]


def test_a_missing_seed_does_not_turn_its_offset_into_a_peak():
    losses = noisy(np.ones(40), 3, 0.005) + np.array([[-0.3], [0], [0.3]])
    losses[0, 15:25] = np.nan
    assert dd.find_peaks(X, losses).shape == "none"


def test_one_high_point_of_one_run_is_a_peak_only_where_it_was_forecast():
    losses = noisy(1 + 3 / X, 1) + 5 * (X == 20)
    assert dd.find_peaks(X, losses).shape == "unsure"
    assert dd.find_peaks(X, losses, threshold=20.3).peaks == [20]


def test_a_real_but_negligible_wiggle_is_no_peak():
    assert dd.find_peaks(X, noisy(1 + np.exp(-X) + bump(20, 1e-3), sigma=1e-6)).shape == "none"


@pytest.mark.parametrize(
    ("losses", "shape"),
    [
        ([], "unsure"),
        ([1], "unsure"),
        ([np.nan] * 4, "unsure"),
        ([1, 5, 1], "unsure"),
        ([3, 2, 1], "none"),
        ([3, 2, 1, 2, 3], "rising"),
        ([2.2, 3.1, 4.2, 2.8, 1.2, 0.77], "peak"),
        ([[0.9, 1.4, 0.8], [0.95, 1.5, 0.85], [0.85, 1.42, 0.83]], "peak"),
    ],
)
def test_very_short_curves(losses, shape):
    assert dd.find_peaks(range(np.shape(losses)[-1]), losses).shape == shape


def test_a_value_logged_many_times_over_is_no_sign_of_low_noise():
    curves = np.repeat(noisy(np.ones(40), 20), 10, axis=1)
    assert sum(dd.find_peaks(range(400), curve, axis="step").shape == "peak" for curve in curves) <= 1


def test_an_early_peak_of_a_very_long_log_is_found_and_a_late_spike_is_not():
    steps = np.arange(1, 20_001)
    losses = noisy(np.interp(np.log(steps), np.log([1, 30, 150, 5000]), [2, 1, 1.4, 0.5]), 1)[0]
    losses[15_000:15_040] += np.linspace(2, 0, 40)
    assert dd.find_peaks(steps, losses, axis="step").peaks == [pytest.approx(150, rel=0.2)]


def test_an_unstable_step_is_told_from_double_descent():
    """Real descent on a fast and a slow feature. A spell of too large a step throws the fast one off."""
    variances, fitted = np.array([1, 0.01]), np.array([1.0, 6.0])

    def judge(steps, truth):
        path = fitted * (1 - np.cumprod(1 - steps[:, None] * variances, axis=0))
        train, test = (((path - target) ** 2 * variances).sum(axis=1) for target in (fitted, truth))
        return dd.find_peaks(np.arange(0, len(steps), 2), test[::2] + 0.1, axis="epochs", train_losses=train[::2])

    assert judge(np.full(400, 0.1), truth=[0.6, 6]).shape == "peak"
    unstable = judge(np.r_[np.full(3, 0.5), np.full(20, 2.12), np.full(100, 1.9)], truth=fitted)
    assert (unstable.peaks, len(unstable.unstable)) == ([], 1)
    assert "halve the learning rate" in str(unstable)


def test_noise_in_the_training_loss_is_not_instability():
    rng, epochs = np.random.default_rng(0), np.arange(1, 201)
    test = np.interp(epochs, [1, 20, 70, 200], [2, 1, 1.3, 0.6])
    for _ in range(20):
        train = 0.3 + np.exp(-epochs / 10) + 0.1 * rng.normal(size=200)
        assert dd.find_peaks(epochs, test + 0.01 * rng.normal(size=200), axis="epochs", train_losses=train).peaks


VALUES = st.floats(-1e3, 1e3) | st.sampled_from([0, 1, np.nan, np.inf, 1e300, 1e-300])


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(arrays(float, st.tuples(st.integers(1, 3), st.integers(1, 60)), elements=VALUES), st.booleans(), st.booleans())
def test_any_numbers_get_a_verdict(losses, in_time, score):
    positions = np.arange(losses.shape[1]) ** 2
    verdict = dd.find_peaks(positions, losses, in_time=in_time, higher_is_better=score, train_losses=losses[:, ::-1])
    assert bool(verdict.peaks) == (verdict.shape == "peak")
    assert set(verdict.peaks) <= set(positions[1:-1])
    json.dumps(verdict.to_json(), allow_nan=False)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(*[st.lists(st.floats(0, 1e3), min_size=1, max_size=40)] * 2)
def test_a_curve_that_falls_and_then_rises_never_has_a_peak(falling, rising):
    losses = sorted(falling, reverse=True) + sorted(rising)
    assert dd.find_peaks(range(len(losses)), losses).peaks == []


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_of_loss_changes_nothing(seeds, unit):
    losses = noisy(1 + 3 / X + bump(20), seeds)
    assert dd.find_peaks(X, unit * losses).peaks == dd.find_peaks(X, losses).peaks == [20]


@pytest.mark.parametrize(
    ("positions", "losses", "message"),
    [
        ([1, 2, 3], [1, 2], r"must be \(3,\) or \(seeds, 3\)"),
        ([1, 2, 2], [1, 2, 3], "appears 2 times"),
        ([1, np.nan], [1, 2], r"positions\[1\] is nan"),
        (["a", "b"], [1, 2], "only numbers"),
        ([1, 2], [[1, 2], [1]], "equal length"),
    ],
)
def test_bad_input_gets_one_message(positions, losses, message):
    with pytest.raises(dd.InputError, match=message):
        dd.find_peaks(positions, losses)


def test_the_best_point_of_a_short_curve_is_its_lowest_mean():
    losses = np.array([[3.0, 0.1, 0.7, 0.8], [3.5, 1.9, 0.8, 0.9]])
    best = dd.find_peaks([1, 2, 3, 4], losses).best
    assert (best.position, best.value) == (3, 0.75)


def test_smooth_runs_whose_bumps_differ_in_height_still_have_a_peak():
    epochs = np.unique(np.geomspace(1, 1e5, 48).round())
    time, heights = np.log10(epochs), np.array([[0.4], [0.3], [0.16], [0.15], [0.2]])
    runs = 0.7 + 0.5 * np.exp(-2 * time) + heights * (np.exp(-((time - 3.3) ** 2) / 0.4) - (time / 5) ** 4)
    verdict = dd.find_peaks(
        epochs, runs + np.outer([0.25, 0.15, 0, -0.1, 0], 1 / (1 + (epochs / 8000) ** 2)), axis="epochs"
    )
    assert verdict.shape == "peak" and 1000 < verdict.peaks[0] < 4000
