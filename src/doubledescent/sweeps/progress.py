"""The plan and a progress bar, on standard error."""

from collections.abc import Callable, Iterable
from typing import Any

from doubledescent.data.arrays import seeded_global_generators

with seeded_global_generators():  # importing Rich draws from Python's global generator
    from rich import progress
    from rich.console import Console


class Progress:
    """One bar per stage. Bars move by estimated time, since a wide model takes far longer than a narrow one."""

    def __init__(self, show: bool) -> None:
        self.shown = show
        self._console = Console(stderr=True, quiet=not show, markup=False, highlight=False, emoji=False)
        columns = (progress.BarColumn(), progress.TextColumn("{task.fields[count]}"), progress.TimeElapsedColumn())
        self._bars = progress.Progress(
            "{task.description}", *columns, console=self._console, disable=not show, redirect_stdout=False
        )
        self._stages: dict[str, tuple[progress.TaskID, dict[str, float], list[str]]] = {}

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: Any) -> None:
        if self._stages:
            self._bars.stop()

    def say(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            self._console.print(sentence, soft_wrap=True)

    def start(self, stage: str, seconds: dict[str, float]) -> Callable[[str], None]:
        """Add work to a stage's bar. The function that it returns marks one key as done."""
        self._bars.start()
        if stage not in self._stages:
            self._stages[stage] = (self._bars.add_task(stage, count=""), {}, [])
        bar, costs, done = self._stages[stage]
        costs |= seconds
        self._bars.update(bar, total=sum(costs.values()), count=f"{len(done)}/{len(costs)}")

        def advance(key: str) -> None:
            done.append(key)
            self._bars.update(bar, advance=costs[key], count=f"{len(done)}/{len(costs)}")
            if len(done) == len(costs):
                self._bars.update(bar, completed=sum(costs.values()))  # exactly the total, which stops the clock

        return advance
