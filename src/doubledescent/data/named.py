"""The data sets that are known by name."""

import importlib.util
import math
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from http.client import HTTPException
from importlib.metadata import version
from pathlib import Path

import numpy as np

from doubledescent.data.arrays import read_npz, seeded_global_generators
from doubledescent.data.limits import require_values
from doubledescent.errors import InputError, check_count, one_line
from doubledescent.files import atomic_path
from doubledescent.resources import cache_folder, require_memory

Pair = tuple[np.ndarray, np.ndarray]

TRAIN_SIZES = {"digits": 300, "mnist1d": 500, "mnist": 1000, "fashion-mnist": 1000, "cifar10": 1000}
_PUBLISHED_TEST_ROWS = 10_000  # the last rows of each OpenML set
_KEPT_TEST_ROWS = 2_000  # every checkpoint of every model is scored on them


@dataclass(frozen=True)
class _OpenMLSet:
    data_id: int
    shape: tuple[int, ...]  # of one row as stored: colour planes come first


_OPENML = {
    "mnist": _OpenMLSet(554, (28, 28)),
    "fashion-mnist": _OpenMLSet(40996, (28, 28)),
    "cifar10": _OpenMLSet(40927, (3, 32, 32)),
}


def load_named(name: str) -> tuple[Pair, Pair | None]:
    """A named set's (X, y), and its own test rows if it has any."""
    if name == "digits":
        return digits(), None
    return mnist1d() if name == "mnist1d" else _openml_images(name)


def digits() -> Pair:
    """The 1,797 digits of 8 × 8 pixels that scikit-learn ships (Alpaydin and Kaynak), as (n, 64)."""
    # Reading the file spares the second that importing scikit-learn takes.
    package = importlib.util.find_spec("sklearn")
    assert package is not None and package.origin is not None
    table = np.loadtxt(Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz", delimiter=",")
    return table[:, :-1], table[:, -1].astype(np.int64)


def mnist1d(train_rows: int = 4000, test_rows: int = 1000) -> tuple[Pair, Pair]:
    """MNIST-1D (Greydanus and Kobak) as (X, y), (X_test, y_test). The default sizes give the published set."""
    train_rows, test_rows = check_count("train_rows", train_rows), check_count("test_rows", test_rows)
    rows = train_rows + test_rows
    require_values(rows * 40, 32, "MNIST-1D")
    X, y = _cached_mnist1d(rows + -rows % 10, cache_folder())  # the generator makes equally many of each class
    return (X[:train_rows].copy(), y[:train_rows].copy()), (X[train_rows:rows].copy(), y[train_rows:rows].copy())


@lru_cache(maxsize=2)
def _cached_mnist1d(rows: int, folder: Path) -> Pair:
    path = folder / f"mnist1d-{version('mnist1d')}-{rows}.npz"
    with suppress(InputError):  # a missing or damaged cache is made again
        stored = read_npz(path)
        return stored["X"], stored["y"]
    X, y = _generate_mnist1d(rows)
    # An unwritable cache costs only time.
    with suppress(OSError), atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, X=X, y=y)
    return X, y


def _generate_mnist1d(rows: int) -> Pair:
    with seeded_global_generators():
        from mnist1d.data import get_dataset_args, make_dataset

        settings = get_dataset_args()
        settings.num_samples = rows
        made = make_dataset(settings)
    return np.concatenate([made["x"], made["x_test"]]), np.concatenate([made["y"], made["y_test"]])


def _openml_images(name: str) -> tuple[Pair, Pair]:
    from sklearn.datasets import fetch_openml

    known = _OPENML[name]
    # scikit-learn parses up to 70,000 rows into 64-bit columns, and copies them once.
    require_memory(
        70_000 * 16 * math.prod(known.shape), f"Loading {name}", "Pass an .npz file with some of its images."
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A network error occurred")
            X, y = fetch_openml(data_id=known.data_id, return_X_y=True, as_frame=False, parser="pandas", n_retries=1)
    except (OSError, ValueError, EOFError, HTTPException) as error:
        raise InputError(
            f"{name} could not be downloaded from OpenML ({one_line(error)}). Without a network, save "
            f"the images with np.savez('{name}.npz', X=images, y=labels) and pass that file in place of the name."
        ) from error
    images, labels = X.astype(np.uint8).reshape(-1, *known.shape), y.astype(np.int64)
    if images.ndim == 4:
        images = np.moveaxis(images, 1, -1)
    test = slice(-_PUBLISHED_TEST_ROWS, _KEPT_TEST_ROWS - _PUBLISHED_TEST_ROWS)
    return (images[: test.start], labels[: test.start]), (images[test], labels[test])
