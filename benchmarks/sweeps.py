"""Whole sweeps: with their spectra, on each axis, of a scikit-learn estimator, on a cluster, and reopened."""

import time
from dataclasses import replace
from functools import partial

from benchmarks.commands import scratch_folder
from benchmarks.job import Job
from benchmarks.training import PEERS, Grid, sweep

FIGURE_1A = Grid(widths=tuple(range(1, 152, 10)))


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def network(width):
    """A float64 MLP as a function of its parameters, and the grid's rows."""
    import torch

    from benchmarks.training_peers import build_mlp

    model, (X, y) = build_mlp(width).double(), FIGURE_1A.data()[0]
    parameters = {name: value.detach() for name, value in model.named_parameters()}
    return partial(torch.func.functional_call, model), parameters, torch.from_numpy(X), torch.from_numpy(y)


def gram_spectrum_seconds(width):
    """Per-row Jacobians by vmap, the Gram matrix of the smaller side, and eigvalsh."""
    import torch

    forward, parameters, X, _ = network(width)

    def spectrum(X=X):
        parts = torch.func.vmap(torch.func.jacrev(forward), in_dims=(None, 0))(parameters, X)
        jacobian = torch.cat([part.reshape(10 * len(X), -1) for part in parts.values()], dim=1)
        wide = jacobian if len(jacobian) < jacobian.shape[1] else jacobian.T
        return torch.linalg.eigvalsh(wide @ wide.T)

    spectrum(X[:2])
    return seconds_of(spectrum)


def dense_spectrum_seconds(width):
    """128 columns of the Hessian, and the eigenvalues of a matrix of at most 2,000 rows, each scaled up."""
    import torch

    forward, parameters, X, y = network(width)
    point, targets = torch.cat([part.ravel() for part in parameters.values()]), torch.nn.functional.one_hot(y, 10)

    def loss(flat):
        parts = flat.split([part.numel() for part in parameters.values()])
        shaped = {name: part.view_as(parameters[name]) for name, part in zip(parameters, parts, strict=True)}
        return (forward(shaped, X) - targets).square().sum() / (2 * len(X))

    columns = torch.func.vmap(lambda v: torch.func.jvp(torch.func.grad(loss), (point,), (v,))[1], chunk_size=32)
    size, part = len(point), min(len(point), 2000)
    directions, matrix = torch.eye(min(size, 128), size, dtype=point.dtype), torch.randn(part, part, dtype=point.dtype)
    columns(directions[:1])
    building = seconds_of(lambda: columns(directions)) * size / len(directions)
    return building + seconds_of(lambda: torch.linalg.eigvalsh(matrix)) * (size / part) ** 3


def training_then_spectra(trainer, spectrum_seconds):
    train = PEERS[trainer](FIGURE_1A)
    # Every third width stands for its neighbours.
    sampled = FIGURE_1A.widths[::3]
    models = FIGURE_1A.seeds * len(FIGURE_1A.widths)
    return lambda: float(train() + sum(map(spectrum_seconds, sampled)) * models / len(sampled))


ONE_WIDTH = Grid(widths=(48,), rows=800, seeds=4, epochs=1000)
SAMPLES = [50, 100, 200, 400, 800]


def along(axis, values=None):
    import doubledescent as dd

    grid = ONE_WIDTH
    train, test = grid.data()
    call = partial(dd.sweep, train, test=test, over=axis, width=grid.widths[0], loss=grid.loss, curvature=False)
    training = dd.Training(grid.epochs, grid.batch_size, grid.learning_rate)
    call(seeds=1, training=replace(training, epochs=1), progress=False).verdict  # noqa: B018
    return lambda: call(values=values, seeds=grid.seeds, training=training, progress=False).verdict


def jax_on(samples):
    """The middle size stands for the others, since a step costs the same at each."""
    middle = samples[len(samples) // 2]
    train = PEERS[JAX](replace(ONE_WIDTH, rows=middle))
    return lambda: train() * sum(samples) / middle


JAX = "JAX compiled beforehand"
SIZES = [50, 100, 200, 400, 800, 1400]


def digits_and(name):
    from sklearn import ensemble, svm
    from sklearn.datasets import load_digits

    return svm.SVC() if name == "SVC" else getattr(ensemble, name)(), *load_digits(return_X_y=True)


def on_cluster(contender, *sweep):
    """With a worker process per core on this machine, which are stopped before the interpreter begins to exit."""
    from distributed import Client

    with Client(threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        call = contender(*sweep, client)
        return min(seconds_of(call), seconds_of(call))


def our_curve(name, over, values, client=None):
    import doubledescent as dd

    estimator, X, y = digits_and(name)
    call = partial(dd.sweep, (X, y), scheduler=client, scale=False, progress=False)
    call(model=digits_and("RandomForestClassifier")[0], values=SIZES[:3]).verdict  # noqa: B018 (starts the processes)
    return lambda: call(model=estimator, over=over, values=values).verdict


def their_curve(name, over, values):
    from sklearn.model_selection import learning_curve, validation_curve

    estimator, X, y = digits_and(name)
    options = {"scoring": "accuracy" if name == "SVC" else "neg_log_loss", "n_jobs": -1}
    learning_curve(estimator, X, y, train_sizes=[100], **options)  # likewise
    if over == "samples":
        return partial(learning_curve, estimator, X, y, train_sizes=values, shuffle=True, **options)
    return partial(validation_curve, estimator, X, y, param_name=over, param_range=values, **options)


def their_tasks(name, over, values, client):
    """A task per fit, which is several times as fast as validation_curve on joblib's Dask back end."""
    from sklearn.base import clone
    from sklearn.model_selection import StratifiedKFold, cross_validate

    estimator, X, y = digits_and(name)
    fit = partial(cross_validate, scoring="neg_log_loss", return_train_score=True)
    rows = client.scatter([X, y], broadcast=True)

    def call(values=values):
        models = [clone(estimator).set_params(**{over: value}) for value in values]
        folds = list(StratifiedKFold().split(X, y))
        client.gather([client.submit(fit, model, *rows, cv=[fold], pure=False) for model in models for fold in folds])

    call(values[:1])
    return call


def estimator_job(name, description, *sweep):
    peers = {f"{'learning' if 'samples' in sweep else 'validation'}_curve on all cores": partial(their_curve, *sweep)}
    return Job(name, f"{description}, on digits, 5 folds", partial(our_curve, *sweep), peers)


def cluster_job(name, description, *sweep):
    peers = {"a Dask task per fit": lambda: partial(on_cluster, their_tasks, *sweep)}
    return Job(name, f"{description}, on digits, 5 folds", lambda: partial(on_cluster, our_curve, *sweep), peers)


def finished(action):
    import doubledescent as dd

    folder = scratch_folder()
    call = partial(dd.sweep, "digits", values=range(1, 41), training=dd.Training(30), curvature=False, progress=False)
    call(out=folder)
    return partial(call, out=folder) if action == "resume" else lambda: dd.load(folder).verdict


def judging(ours, seeds, points):
    import numpy as np
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import find_peaks

    import doubledescent as dd

    positions = np.arange(1, points + 1)
    losses = np.interp(positions / points, [0, 0.1, 0.3, 1], [2, 0.8, 1.1, 0.6])
    losses = losses + 0.05 * np.random.default_rng(0).normal(size=(seeds, points))
    if ours:
        return partial(dd.find_peaks, positions, losses)
    width = 1 + points // 50
    return lambda: find_peaks(uniform_filter1d(losses.mean(axis=0), width), distance=width, prominence=0.05)


def judging_job(name, description, *size):
    peers = {"scipy.signal.find_peaks, with no test against noise": partial(judging, False, *size)}
    return Job(name, description, partial(judging, True, *size), peers, repeats=5)


JOBS = [
    Job(
        "figure-1a",
        "The models of `train-grid`, and the rank, λ_r and λ_max of all 80",
        partial(sweep, FIGURE_1A, curvature=True),
        {
            "JAX and torch.func": partial(training_then_spectra, JAX, gram_spectrum_seconds),
            "torch loop and dense Hessians": partial(training_then_spectra, "plain torch loop", dense_spectrum_seconds),
        },
    ),
    Job(
        "samples-axis",
        "MNIST-1D, width 48, 5 sizes from 50 to 800 rows, 4 seeds, 1,000 epochs",
        partial(along, "samples", SAMPLES),
        {JAX: partial(jax_on, SAMPLES)},
        repeats=2,
    ),
    Job(
        "epochs-axis",
        "MNIST-1D, width 48, 800 rows, 4 seeds, 1,000 epochs, scored at log-spaced epochs",
        partial(along, "epochs"),
        {JAX: partial(jax_on, [ONE_WIDTH.rows])},
        repeats=2,
    ),
    estimator_job("estimator-sweep", "A random forest at 6 sample sizes", "RandomForestClassifier", "samples", SIZES),
    estimator_job(
        "estimator-trees",
        "A random forest at 8 numbers of trees, up to 100",
        *("RandomForestClassifier", "n_estimators", [1, 5, 10, 20, 40, 60, 80, 100]),
    ),
    estimator_job("estimator-parameter", "An SVC at 5 values of C", "SVC", "C", [0.1, 0.3, 1, 3, 10]),
    cluster_job(
        "estimator-cluster",
        "Extra trees at 4 depths, on a local Dask cluster",
        *("ExtraTreesClassifier", "max_depth", [2, 4, 8, 16]),
    ),
    Job("run-load", "`dd.load` and the verdict of a run of 200 models", partial(finished, "load"), {}, repeats=3),
    Job("run-resume", "Sweeping into that run again, with its report", partial(finished, "resume"), {}),
    judging_job("find-peaks-small", "`dd.find_peaks` on 5 seeds of 20 points", 5, 20),
    judging_job("find-peaks-large", "`dd.find_peaks` on one run of 100,000 points", 1, 100_000),
]
