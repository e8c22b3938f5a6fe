"""Tuned ridge, forecasts, the risk formulas and least-squares sweeps, beside scikit-learn and plain simulation."""

import contextlib
import io
import os
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.job import Job

SHAPES = [(2000, 2000, 1), (1000, 10_000, 10), (20_000, 512, 10), (100_000, 100, 1), (200, 50, 1)]
PENALTIES = np.logspace(-3, 6, 100)
FIGURE_SIZES, FIGURE_PENALTIES = np.arange(10, 1001, 10), 125.0 * 2.0 ** np.array([-10, -8, -6, -4, -2, 0, 1, 2])
WIDTHS = [50, 100, 200, 350, 500, 650, 800, 900, 1000, 1100, 1250, 1500, 2000, 3000, 4000, 5000]


def regression(rows, features, targets):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((rows, features))
    y = X @ generator.standard_normal((features, targets)) / features**0.5
    return X, (y + 0.5 * generator.standard_normal(y.shape)).squeeze()


def optimal_ridge(shape):
    import doubledescent as dd

    return partial(dd.OptimalRidge().fit, *regression(*shape))


def ridge_cv(shape):
    from sklearn.linear_model import RidgeCV

    return partial(RidgeCV(PENALTIES).fit, *regression(*shape))


def classifier(shape, peer=False):
    from sklearn.linear_model import RidgeClassifierCV

    import doubledescent as dd

    X, scores = regression(*shape)
    return partial((RidgeClassifierCV(PENALTIES) if peer else dd.OptimalRidgeClassifier()).fit, X, scores.argmax(1))


def ridge_path(shape):
    import doubledescent as dd

    return partial(dd.ridge_path, *regression(*shape), PENALTIES)


def forecast(shape):
    import doubledescent as dd

    return partial(dd.forecast, regression(*shape), sample_sizes(shape))


def sample_sizes(shape):
    return np.linspace(0.05 * shape[0], 0.8 * shape[0], 16).astype(int).tolist()


def samples_sweep(shape):
    import doubledescent as dd

    X, y = regression(*shape)
    rows = max(sample_sizes(shape))
    options = {"model": "linear", "over": "samples", "seeds": 2, "curvature": False, "progress": False}
    sweep = partial(dd.sweep, (X[:rows], y[:rows]), test=(X[rows:], y[rows:]), **options)
    sweep(values=[5, 6])  # for the imports
    return partial(sweep, values=sample_sizes(shape))


def learning_curves(shape, penalties):
    """Two draws of each size, in two processes unless the data is small. `penalties` are scored by leave-one-out."""
    from sklearn.linear_model import Ridge, RidgeCV
    from sklearn.model_selection import ShuffleSplit, learning_curve

    (X, y), splits = regression(*shape), ShuffleSplit(2, test_size=0.2, random_state=0)
    model = Ridge(1e-8) if penalties is None else RidgeCV(penalties)
    curve = partial(learning_curve, model, X, y, cv=splits, n_jobs=2 if X.size > 1e5 else None)
    curve(train_sizes=[5, 6, 7, 8])  # starts its worker processes
    return partial(curve, train_sizes=sample_sizes(shape))


def shape_jobs(name, what, ours, peers, shapes):
    return [
        Job(
            f"{name}-{shape[0]}x{shape[1]}",
            "{}: {:,} rows, {:,} features, {} {}".format(what, *shape, "outputs" if shape[2] > 1 else "output"),
            partial(ours, shape),
            {peer: partial(contender, shape) for peer, contender in peers.items()},
            repeats=10 if shape[0] < 1000 else 2 if shape[0] <= 2000 and name == "ridge" else 1,
        )
        for shape in shapes
    ]


def risk_figure():
    from doubledescent.theory import isotropic_risk

    return partial(isotropic_risk, FIGURE_SIZES[:, None], 500, FIGURE_PENALTIES)


def sampled_risk_figure():
    """The fastest simulation that we know: eigenvalues of a bidiagonal chi matrix, drawn until each point is within
    0.5% (two standard errors). Every tenth size is timed.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    generator = np.random.default_rng(0)

    def risk(n):
        size, larger = min(n, 500), max(n, 500)
        main, side = (
            generator.chisquare(top - np.arange(count)) for top, count in ((larger, size), (size - 1, size - 1))
        )
        squares = eigvalsh_tridiagonal(main + np.append(0, side), np.sqrt(main[:-1] * side), lapack_driver="sterf")
        terms = (FIGURE_PENALTIES**2 / 500 + 0.25 * squares[:, None]) / (squares[:, None] + FIGURE_PENALTIES) ** 2
        return 0.25 + (500 - size) / 500 + terms.sum(axis=0)

    def call():
        start = time.perf_counter()
        for n in FIGURE_SIZES[4::10]:
            risks = [risk(n) for _ in range(5)]
            while (2 * np.std(risks, axis=0, ddof=1) / np.mean(risks, axis=0)).max() > 0.005 * len(risks) ** 0.5:
                risks.append(risk(n))
        return 10 * (time.perf_counter() - start)

    return call


def images():
    """Fashion-MNIST if $DOUBLEDESCENT_IMAGES has it, and otherwise noisy class patterns of the same shape."""
    folder = os.environ.get("DOUBLEDESCENT_IMAGES")
    if folder:
        with np.load(Path(folder) / "fashion-mnist-5k.npz") as file:
            return file["X"].reshape(5000, -1) / 255, file["y"]
    generator = np.random.default_rng(0)
    y = generator.integers(10, size=5000)
    return (generator.random((10, 784))[y] + generator.random((5000, 784))) / 2, y


def feature_sweep(fix):
    import doubledescent as dd

    X, y = images()
    options = {"model": "random-features", "seeds": 2, "scale": False, "curvature": False, "fix": fix}
    sweep = partial(dd.sweep, (X[:1000], y[:1000]), test=(X[1000:], y[1000:]), **options)

    def call(widths=WIDTHS):
        with contextlib.redirect_stderr(io.StringIO()):
            return sweep(values=widths)

    call([1, 2])  # for the imports
    return call


def validation_curves(fix, jobs):
    """The same features, rows and grid. Ridge with a tiny penalty is scikit-learn's fastest way to least squares."""
    from sklearn.linear_model import RidgeClassifier, RidgeClassifierCV
    from sklearn.model_selection import validation_curve
    from sklearn.pipeline import Pipeline

    import doubledescent as dd

    X, y = images()
    splits = [(np.arange(1000), np.arange(1000, 5000))] * 2

    def call(widths=WIDTHS):
        for ridge in [RidgeClassifier(1e-8), RidgeClassifierCV(np.logspace(-2, 5, 15))][: 1 + fix]:
            model = Pipeline([("features", dd.RandomReLUFeatures()), ("ridge", ridge)])
            validation_curve(
                model, X, y, param_name="features__n_components", param_range=widths, cv=splits, n_jobs=jobs
            )

    call([1, 2])  # starts its worker processes
    return call


JOBS = [
    *shape_jobs("ridge", "Tuned ridge", optimal_ridge, {"RidgeCV, 100 penalties": ridge_cv}, SHAPES),
    *shape_jobs(
        "ridge-classifier",
        "Tuned ridge classifier",
        classifier,
        {"RidgeClassifierCV, 100 penalties": partial(classifier, peer=True)},
        [(150, 40, 3), (2000, 500, 10)],
    ),
    *shape_jobs(
        "ridge-path",
        "Leave-one-out at 100 penalties",
        ridge_path,
        {"RidgeCV": ridge_cv},
        [(120, 90, 1), (2000, 600, 3)],
    ),
    *shape_jobs(
        "forecast",
        "Tuned risk at 16 sample sizes",
        forecast,
        {"learning_curve of RidgeCV": partial(learning_curves, penalties=np.logspace(-2, 5, 15))},
        [(250, 60, 1), (1500, 400, 1)],
    ),
    *shape_jobs(
        "samples-sweep",
        "Least squares with its leave-one-out loss at 16 sample sizes, 2 seeds",
        samples_sweep,
        {
            "learning_curve of Ridge, with no leave-one-out": partial(learning_curves, penalties=None),
            "learning_curve of RidgeCV": partial(learning_curves, penalties=[1e-8]),
        },
        [(250, 60, 1), (6000, 900, 1)],
    ),
    Job(
        "ridge-theory",
        "Risk at d = 500: 100 sample sizes by 8 penalties",
        risk_figure,
        {"sampled spectra, to 0.5%": sampled_risk_figure},
    ),
    *(
        Job(
            "ridge-sweep" + "-fix" * fix,
            f"Random features of 784 pixels: {len(WIDTHS)} widths, 2 seeds, 1,000 training and 4,000 test rows"
            + ", also tuned" * fix,
            partial(feature_sweep, fix),
            {"validation_curve, 2 processes": partial(validation_curves, fix, 2)}
            | ({} if fix else {"validation_curve": partial(validation_curves, fix, None)}),
        )
        for fix in (False, True)
    ),
]
