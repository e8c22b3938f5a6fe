"""Runs a sweep's tasks on this machine's cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Protocol

from doubledescent.analysis.threads import one_blas_thread
from doubledescent.resources import free_memory
from doubledescent.sweeps.experiment import Experiment
from doubledescent.sweeps.store import Item

Keep = Callable[[str, Item], None]


@dataclass(frozen=True)
class Task:
    """`work(experiment)` yields a key and an item for each thing that it finishes."""

    work: Callable[[Experiment], Iterator[tuple[str, Item]]]
    seconds: float
    memory: float


class Workers(Protocol):
    count: int

    def run(self, tasks: Sequence[Task], keep: Keep) -> None:
        """Do every task, and pass each item to `keep` as soon as it is finished."""


class LocalWorkers:
    """A thread per core. Kernels release the interpreter lock, and each has one BLAS thread."""

    def __init__(self, experiment: Experiment, count: int) -> None:
        self.experiment = experiment
        self.count = count if experiment.family.threaded else 1

    def run(self, tasks: Sequence[Task], keep: Keep) -> None:
        if not self.experiment.family.threaded:
            for task in tasks:
                self._do(task, keep)
            return
        fitting = int(free_memory() / max(1.0, *(task.memory for task in tasks)))
        with one_blas_thread(), ThreadPoolExecutor(max(1, min(self.count, fitting))) as pool:
            try:
                for future in as_completed([pool.submit(self._do, task, keep) for task in tasks]):
                    future.result()
            except BaseException:
                self.experiment.problem.cancelled.set()
                pool.shutdown(cancel_futures=True)
                raise

    def _do(self, task: Task, keep: Keep) -> None:
        for key, item in task.work(self.experiment):
            keep(key, item)
            if self.experiment.problem.cancelled.is_set():
                raise CancelledError
