"""What an experiment works with: sweeps and measurements that are kept, so that runs resume and share their models."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

import doubledescent as dd
from doubledescent.analysis.threads import one_blas_thread
from doubledescent.data.source import load_source
from doubledescent.errors import InputError, StorageError, check_choice
from doubledescent.files import atomic_path
from doubledescent.resources import usable_cores
from doubledescent.sweeps.experiment import digest
from doubledescent.sweeps.progress import Progress

T = TypeVar("T")
IMAGE_SHAPES = {"mnist": (28, 28), "cifar10": (32, 32, 3)}
_NAMING_COLUMNS = ["position", "width", "samples", "seed", "parameters", "train_loss", "test_loss"]


class MissingDataError(InputError):
    """Images that were not given and could not be downloaded. Only the experiments that need them are left out."""


class Lab:
    """`images` maps "mnist" and "cifar10" to files. A quick lab keeps to a folder of its own, inside `out`."""

    def __init__(
        self, out: str | Path, *, quick: bool = False, images: Mapping[str, str] | None = None, progress: bool = True
    ) -> None:
        self.quick, self.progress = quick, progress
        self.folder = Path(out).expanduser() / ("quick" if quick else "")
        self.seeds = self.size(5, quick=3)
        self._images = {name: _checked_images(name, file) for name, file in (images or {}).items()}
        self._missing: dict[str, str] = {}
        self._runs: dict[str, dd.Run] = {}

    def size(self, full: T, *, quick: T) -> T:
        """The published size, or the reduced one."""
        return quick if self.quick else full

    def sweep(self, name: str, data: Any, **options: Any) -> "dd.Run":
        """`dd.sweep` into the folder of this name, which must always get the same data."""
        key = repr((name, options))
        if key not in self._runs:
            out = self.folder / "sweeps" / name
            self._runs[key] = dd.sweep(data, out=out, seeds=self.seeds, progress=self.progress, **options)
        return self._runs[key]

    def sweep_images(self, folder: str, name: str, **options: Any) -> "dd.Run":
        """A sweep of the file that was given for these images, or else of their download."""
        if name not in self._missing:
            try:
                return self.sweep(folder, self._images.get(name, name), **options)
            except InputError as error:
                if name in self._images or isinstance(error, StorageError):
                    raise
                self._missing[name] = f"Give the images with --data {name}=FILE. {error}"
        raise MissingDataError(self._missing[name])

    def cached(self, compute: Callable[..., Any], *arguments: Any) -> Any:
        """`compute(*arguments)`, computed once. The arguments' repr must identify them, and the result must be JSON."""
        return self._kept(compute, arguments, lambda: compute(*arguments))

    def measure(self, run: "dd.Run", compute: Callable[[Any], dict[str, Any]], where: str = "seed >= 0") -> Any:
        """The table's sound, unfixed models that match the query `where`, with `compute(model)` as more columns."""
        table = run.table.query("status == 'ok' and remedy == 'none'").query(where).reset_index(drop=True)
        rows = {str(index): row for index, row in table.sort_values("parameters", ascending=False).iterrows()}
        with Progress(self.progress) as bars, one_blas_thread(), ThreadPoolExecutor(usable_cores()) as pool:
            advance = bars.start(compute.__name__.replace("_", " ").capitalize(), dict.fromkeys(rows, 1.0))

            def measured(key: str) -> dict[str, Any]:
                row = rows[key]
                # The exact losses tell a model from any other, even one whose settings are the same.
                name = [str(row[column]) for column in _NAMING_COLUMNS]
                found = self._kept(compute, name, lambda: compute(run.model(row["position"], seed=row["seed"])))
                advance(key)
                return found

            found = pd.DataFrame(list(pool.map(measured, rows)), index=list(map(int, rows)))
        return table.join(found)

    def _kept(self, function: Callable[..., Any], name: Any, compute: Callable[[], Any]) -> Any:
        key = digest([dd.__version__, inspect.getsource(function), repr(name)])
        file = self.folder / "measurements" / function.__name__ / f"{key}.json"
        with suppress(OSError, ValueError):  # what is absent or damaged is computed again
            return json.loads(file.read_bytes())
        text = json.dumps(compute(), default=lambda array: array.tolist())
        with atomic_path(file) as temporary:
            temporary.write_text(text, encoding="utf-8")
        return json.loads(text)


def _checked_images(name: str, file: str) -> str:
    """Refuse a wrong file now, and not after the experiments that come before its own."""
    wanted = IMAGE_SHAPES[check_choice("The NAME of --data", name, IMAGE_SHAPES)]
    path = Path(file).expanduser()
    if path.suffix.lower() != ".npz" or not path.is_file():
        raise InputError(f"--data gives {file!r} for {name}, which is no .npz file. Save the images as X and y in one.")
    source = load_source(path)
    if math.prod(found := source.features.shape[1:]) != math.prod(wanted):
        raise InputError(f"The images in {path.name} have shape {found}, but those of {name} have {wanted}.")
    if source.classes is None or len(source.classes) != 10:
        raise InputError(f"The labels y in {path.name} are not the 10 classes of {name}.")
    return str(path)
