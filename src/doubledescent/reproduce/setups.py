"""The sweeps that several experiments share, with the published settings and our choices for those left open."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

import doubledescent as dd
from doubledescent.reproduce.lab import Lab

Setup = Callable[[Lab], "dd.Run"]

CLASSES = 10
# The paper's 0.5 goes with torch's MSELoss, which is 2/K times our squared loss.
SQUARED_RATE, CROSS_ENTROPY_RATE = 0.1, 0.5
NOISE_STD = 0.5
IN_ORDER = dd.LinearFamily(shuffle=False)  # "linear" would keep the columns in a random order


def squared_loss(lab: Lab, name: str, *, training: dict[str, Any] | None = None, **changes: Any) -> "dd.Run":
    """Figure 1a's sweep, with some of its options or training settings changed, and no spectra unless asked."""
    options = {
        "values": list(lab.size(range(1, 152, 10), quick=range(1, 57, 5))),
        "train_size": lab.size(200, quick=100),
        "training": replace(dd.Training(lab.size(5000, quick=2500), 50, SQUARED_RATE), **training or {}),
        "loss": "mse",
        "curvature": False,
    }
    return lab.sweep(name, "mnist1d", **options | changes)


def one_layer(lab: Lab) -> "dd.Run":
    """Figure 1a."""
    return squared_loss(lab, "one-layer", curvature=True)


def decayed(lab: Lab, weight_decay: float) -> "dd.Run":
    return squared_loss(lab, f"weight-decay-{weight_decay:g}", training={"weight_decay": weight_decay})


def two_hidden(lab: Lab, name: str, widths: list[tuple[int, int]], rows: int) -> "dd.Run":
    return squared_loss(lab, name, model=dd.MLP(depth=2), values=widths, train_size=rows, curvature=True)


def two_layers(lab: Lab, name: str = "two-layers", rows: int | None = None) -> "dd.Run":
    """Figure 1b."""
    step = lab.size(10, quick=6)
    widths = [(step * a, step * b) for a, b in product(range(1, 6), repeat=2) if abs(a - b) <= 2]
    return two_hidden(lab, name, widths, rows or lab.size(200, quick=100))


def uneven_layers(lab: Lab) -> "dd.Run":
    """Figure 8. With Figure 1's rows the threshold would come straight after the smallest of these networks."""
    step = lab.size(20, quick=10)
    widths = [(step * a, step * b) for a, b in product((1, 2), range(1, 8))]
    return two_hidden(lab, "uneven-layers", widths, lab.size(300, quick=120))


def images(lab: Lab, name: str, batch_size: int = 40) -> "dd.Run":
    """Figure 7."""
    return lab.sweep_images(
        f"{name}-batch-{batch_size}",
        name,
        downscale={"mnist": 7, "cifar10": 4}[name],
        train_size=40,
        values=[1, 3, 5, 7, 9, *range(11, lab.size(112, quick=42), 10)],
        loss="mse",
        training=dd.Training(lab.size(20_000, quick=5000), batch_size, SQUARED_RATE),
        curvature=True,
    )


def cross_entropy(lab: Lab, name: str = "cross-entropy", widths: Any = None, **training: Any) -> "dd.Run":
    """Figure 3, or some of its widths under other training settings."""
    full = [*range(2, 33, 2), *range(37, 53, 5), *range(62, 103, 10)]
    return lab.sweep(
        name,
        "mnist1d",
        values=widths or lab.size(full, quick=[1, 2, 3, 4, 5, 6, 8, 10, 14, 20, 32]),
        train_size=lab.size(500, quick=150),
        loss="ce",
        training=replace(cross_entropy_training(lab), **training),
        curvature=True,
    )


def cross_entropy_training(lab: Lab) -> "dd.Training":
    return dd.Training(lab.size(40_000, quick=4000), 100, CROSS_ENTROPY_RATE)


def regression_rows(rows: int, features: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """x ~ N(0, I) and y = xᵀβ + noise, where βⱼ falls as 1/j and ‖β‖ = 1."""
    rng, coef = np.random.default_rng(seed), 1 / np.arange(1, features + 1)
    X = rng.standard_normal((rows, features))
    return X, X @ coef / np.linalg.norm(coef) + NOISE_STD * rng.standard_normal(rows)


def regression_samples(lab: Lab) -> int:
    return lab.size(200, quick=40)


def regression(lab: Lab, name: str, X: np.ndarray, y: np.ndarray, widths: Any, model: Any = IN_ORDER) -> "dd.Run":
    """Least squares on the first features or on random ones, tested on the last 2.5n rows."""
    n = regression_samples(lab)
    own, test = slice(-5 * n // 2), slice(-5 * n // 2, None)
    options = {"model": model, "values": list(widths), "train_size": n, "scale": False, "curvature": True}
    return lab.sweep(name, (X[own], y[own]), test=(X[test], y[test]), **options)


def regression_widths(n: int, times: int = 3) -> range:
    """With the intercept, the number of parameters goes up in twentieths of n, and so meets n."""
    return range(n // 20 - 1, times * n, n // 20)


def least_squares(lab: Lab, redundant: int = 0) -> "dd.Run":
    """Figures 13 to 15. Each base feature is followed by `redundant` random combinations of the base ones so far."""
    n = regression_samples(lab)
    X, y = regression_rows(15 * n, 3 * n)
    if not redundant:
        return regression(lab, "least-squares", X, y, regression_widths(n))
    base = np.arange(2 * n * (redundant + 1)) // (redundant + 1)
    mixing = np.random.default_rng(1).standard_normal((3 * n, len(base))) * (np.arange(3 * n)[:, None] <= base)
    mixing[:, :: redundant + 1] = np.eye(3 * n, 2 * n)
    widths = [(redundant + 1) * width for width in regression_widths(n, times=2)]
    return regression(lab, f"redundant-{redundant}", X @ (mixing / np.linalg.norm(mixing, axis=0)), y, widths)


def samples_of(table: Any) -> int:
    """n, in a table whose models all have the same."""
    return int(table["samples"].iloc[0])
