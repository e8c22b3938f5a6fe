"""Arrays from what users hold: lists, tensors, sparse matrices, torch Datasets and .npz files."""

import math
import random
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from doubledescent.data.limits import require_file, require_values
from doubledescent.errors import InputError

LARGEST = 1e150  # its square is still finite
_NPZ_NAMES = {"x": "X", "x_train": "X", "y": "y", "y_train": "y", "x_test": "X_test", "y_test": "y_test"}


def as_array(values: Any, what: str) -> np.ndarray:
    """A dense NumPy array, which may share memory with `values`."""
    if isinstance(getattr(values, "shape", None), tuple):
        require_values(math.prod(values.shape), 8 if hasattr(values, "toarray") else 1, what)
    if hasattr(values, "toarray"):
        return np.asarray(values.toarray())
    if hasattr(values, "detach"):
        tensor = values.detach().cpu().to_dense()
        return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()
    if np.ma.is_masked(values):
        return values.astype(float).filled(np.nan)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"The rows of {what} differ in shape. Pad or crop them to one shape.") from error


def feature_array(values: Any, what: str) -> np.ndarray:
    """An (n, ...) array of finite real numbers. A flat array is one feature."""
    array = as_array(values, what)
    if array.ndim == 0:
        raise InputError(f"{what} is a single {type(values).__name__}, but must hold one row per sample.")
    if array.dtype.kind in "OSU":
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{what} is not all numbers ({error}). Pass a DataFrame to have text encoded.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} has dtype {array.dtype}, but must hold real numbers.")
    array = array[:, None] if array.ndim == 1 else array
    require_finite(array, what, "Fill or remove it, or pass a DataFrame to have empty cells filled.")
    return array


def require_finite(array: np.ndarray, what: str, remedy: str) -> None:
    """Name the first NaN, infinity or number too large to square in an (n, ...) array."""
    if array.dtype.kind != "f" or not array.size or -LARGEST < float(array.min()) <= float(array.max()) < LARGEST:
        return
    flat = array.reshape(len(array), -1)
    row, column = divmod(int(np.argmin(np.abs(flat) < np.float64(LARGEST))), flat.shape[1])
    value = "NaN" if np.isnan(flat[row, column]) else flat[row, column]
    place = f"row {row}, column {column}" if flat.shape[1] > 1 else f"row {row}"
    raise InputError(f"{what} has {value} in {place} (counting from 0), but needs finite numbers. {remedy}")


@contextmanager
def seeded_global_generators(seed: int = 0) -> Iterator[None]:
    """Run others' code that draws from the global generators repeatably, and put the generators back."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
        yield


def is_dataset(data: Any) -> bool:
    """Whether it is a torch Dataset, or indexes like one."""
    if _streams(data):
        return True
    indexes = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    return indexes and not hasattr(data, "shape") and not isinstance(data, dict | tuple | str | bytes)


def _streams(data: Any) -> bool:
    return any(kind.__name__ == "IterableDataset" for kind in type(data).__mro__)


def read_dataset(dataset: Any) -> tuple[Any, Any]:
    """(X, y) from a Dataset of (input, target) pairs. Random transforms are drawn once."""
    if type(dataset).__name__ == "TensorDataset" and len(dataset.tensors) == 2:
        return dataset.tensors[0], dataset.tensors[1]
    streams = _streams(dataset)
    inputs, targets = [], []
    with seeded_global_generators():
        for row, item in enumerate(dataset if streams else (dataset[i] for i in range(len(dataset)))):
            if not isinstance(item, tuple | list) or len(item) != 2 or isinstance(item[0], dict):
                raise InputError(f"Item {row} of the Dataset is not a pair of arrays. It must give (input, target).")
            inputs.append(np.array(as_array(item[0], "the Dataset")))
            targets.append(np.array(as_array(item[1], "the Dataset")))
            if row % 1024 == 0:
                rows = row + 1024 if streams else len(dataset)
                require_values(rows * inputs[0].size, 2 * inputs[0].itemsize if row == 0 else 0, "The Dataset")
    return inputs, targets


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """The arrays X, y and, if present, X_test and y_test. Letter case and a _train suffix do not matter."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [Path(member.filename).stem for member in archive.infolist()]
            members = {
                _NPZ_NAMES[name.lower()]: member
                for name, member in zip(names, archive.infolist(), strict=True)
                if name.lower() in _NPZ_NAMES
            }
            repeated = len(members) < sum(name.lower() in _NPZ_NAMES for name in names)
            if repeated or set(members) not in ({"X", "y"}, {"X", "y", "X_test", "y_test"}):
                raise InputError(
                    f"{path.name} holds {', '.join(names) or 'nothing'}, but must hold one X and one y, "
                    "and may hold both X_test and y_test. Save it with np.savez(path, X=X, y=y)."
                )
            require_file(sum(member.file_size for member in members.values()), 2, path.name)
            return {
                name: np.lib.format.read_array(archive.open(member), allow_pickle=False)
                for name, member in members.items()
            }
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path.name} cannot be read ({error}). Save arrays of numbers or strings with np.savez(path, X=X, y=y)."
        ) from error
