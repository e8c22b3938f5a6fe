"""Runs a sweep's tasks on a Dask cluster. Only this process writes the run folder, so no shared disk is needed."""

import pickle
import sys
import threading
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from doubledescent.analysis.threads import one_blas_thread
from doubledescent.errors import InputError, import_extra
from doubledescent.sweeps.experiment import Experiment
from doubledescent.sweeps.store import Item
from doubledescent.sweeps.workers import Keep, Task

_CONNECT_SECONDS = 10
_unthreaded = threading.Lock()


class ClusterWorkers:
    """Sends the experiment to each worker once, and then only cells."""

    def __init__(self, experiment: Experiment, client: Any) -> None:
        self.experiment, self.client = experiment, client
        self.count = sum(client.nthreads().values())
        self._shared: Any = None

    def run(self, tasks: Sequence[Task], keep: Keep) -> None:
        from distributed import KilledWorker, as_completed

        shared = self._share()
        futures = {
            self.client.submit(_do, shared, payload, pure=False, priority=task.seconds)
            for task, payload in zip(tasks, _serialised(*tasks), strict=True)
        }
        try:
            for future in as_completed(list(futures), loop=self.client.loop):
                try:
                    finished = future.result()
                except KilledWorker:
                    continue  # a task that kills one worker after another is left unfinished, and shows as failed
                except Exception as error:
                    raise InputError(
                        f"The cluster could not run a cell ({type(error).__name__}: {error}). Finished cells are kept. "
                        "Check that the scheduler is up and that each worker has the same packages, then run again."
                    ) from error
                # While we hold a result it fills its worker's memory, and is computed again if that worker is lost.
                futures.remove(future)
                future.release()
                for key, item in finished:
                    keep(key, item)
        finally:
            self.client.cancel(list(futures))

    def _share(self) -> Any:
        if self._shared is None:
            # As a task and not by `scatter`, the scheduler can make it again if every worker is replaced.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                key = f"experiment-{uuid.uuid4().hex}"
                self._shared = self.client.submit(pickle.loads, *_serialised(self.experiment), key=key)
        return self._shared


@contextmanager
def cluster_workers(experiment: Experiment, scheduler: Any) -> Iterator[ClusterWorkers]:
    """Workers behind an address, a cluster object or a client. A caller's client stays open."""
    distributed = import_extra("distributed", "cluster", "Running on a cluster")
    with ExitStack() as stack:
        if not isinstance(scheduler, distributed.Client):
            try:
                client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, TypeError) as error:
                raise InputError(f"No Dask scheduler answers at {scheduler}. Start one with: dask scheduler") from error
            scheduler = stack.enter_context(client)
        yield ClusterWorkers(experiment, scheduler)


def _serialised(*values: Any) -> list[bytes]:
    import cloudpickle

    # Workers may share no disk with us, so code from the user's own folders travels by value.
    local = [
        module
        for name, module in list(sys.modules.items())
        if _is_local(name, module) and name not in cloudpickle.list_registry_pickle_by_value()
    ]
    for module in local:
        cloudpickle.register_pickle_by_value(module)
    try:
        return list(map(cloudpickle.dumps, values))
    finally:
        for module in local:
            cloudpickle.unregister_pickle_by_value(module)


def _is_local(name: str, module: Any) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str) or module.__name__ != name or name.partition(".")[0] in ("doubledescent", "__main__"):
        return False
    installed = file.startswith((sys.prefix, sys.base_prefix)) or "-packages" in file
    return not installed and file.startswith(str(Path.cwd()))


def _do(experiment: Experiment, task: bytes) -> list[tuple[str, Item]]:
    with one_blas_thread(), nullcontext() if experiment.family.threaded else _unthreaded:
        return list(pickle.loads(task).work(experiment))
