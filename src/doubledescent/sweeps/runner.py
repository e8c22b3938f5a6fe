"""Gets cells and measurements: from the store if they are there, and otherwise from the workers."""

from collections.abc import Iterable, Sequence
from functools import partial

from doubledescent.models.family import Cell
from doubledescent.sweeps.cells import failure, train_batch, without_weights
from doubledescent.sweeps.experiment import Experiment
from doubledescent.sweeps.progress import Progress
from doubledescent.sweeps.store import Item, Store
from doubledescent.sweeps.workers import Task, Workers


class Runner:
    """Holds the numbers of every item that the sweep has seen. Weights stay in the store."""

    def __init__(self, experiment: Experiment, store: Store, workers: Workers, progress: Progress) -> None:
        self.experiment, self.store, self.workers, self.progress = experiment, store, workers, progress
        self._seen: dict[str, Item | None] = {}

    def find(self, key: str) -> Item | None:
        """The item's numbers, if it has been computed."""
        if key not in self._seen:
            item = self.store.read(key)
            self._seen[key] = item and without_weights(item)
        return self._seen[key]

    def result(self, cell: Cell) -> Item:
        """The numbers of a cell that `train` was given."""
        item = self.find(self.experiment.cell_key(cell))
        assert item is not None
        return item

    def untrained(self, cells: Iterable[Cell]) -> list[Cell]:
        """The distinct cells that are not in the store."""
        by_key = {self.experiment.cell_key(cell): cell for cell in cells}
        return [cell for key, cell in by_key.items() if self.find(key) is None]

    def train(self, cells: Iterable[Cell], stage: str) -> None:
        """Train the cells that are not in the store."""
        experiment, family = self.experiment, self.experiment.family
        seconds, tasks = dict[str, float](), []
        missing = self.untrained(cells)
        for batch in family.batches(missing) if missing else []:
            costs = {experiment.cell_key(cell): family.seconds(cell, experiment.outline) for cell in batch}
            memory = max(family.memory(cell, experiment.outline) for cell in batch)
            tasks.append(Task(partial(train_batch, keys=list(costs), cells=batch), sum(costs.values()), memory))
            seconds |= costs
        self.run(tasks, seconds, stage)

    def run(self, tasks: Sequence[Task], seconds: dict[str, float], stage: str) -> None:
        """Do the tasks, longest first so that no core waits at the end. `seconds` has the keys that they yield."""
        if not tasks:
            return
        advance = self.progress.start(stage, seconds)

        def keep(key: str, item: Item) -> None:
            if item.fields.get("status") != "failed":
                self.store.write(key, item)
            self._seen[key] = without_weights(item)
            advance(key)

        self.workers.run(sorted(tasks, key=lambda task: -task.seconds), keep)
        for key in seconds:
            if self._seen.get(key) is None:
                self._seen[key] = failure("its worker died, perhaps for lack of memory")
