"""The plan and a progress bar, on standard error."""

from collections.abc import Callable, Iterable
from typing import Any

from doubledescent.data.arrays import seeded_global_generators


class Progress:
    """One bar per stage. Bars move by estimated time, since a wide model takes far longer than a narrow one."""

    def __init__(self, show: bool) -> None:
        self.shown = show
        self._bars: Any = None
        self._stages: dict[str, tuple[int, dict[str, int], list[str]]] = {}

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bars is not None:
            self._bars.stop()

    def say(self, sentences: Iterable[str]) -> None:
        for sentence in sentences if self.shown else ():
            _console().print(sentence, soft_wrap=True)

    def start(self, stage: str, seconds: dict[str, float]) -> Callable[[str], None]:
        """Add work to a stage's bar. The function that it returns marks one key as done."""
        if not self.shown:
            return lambda key: None
        if self._bars is None:
            self._bars = _started_bars()
        if stage not in self._stages:
            self._stages[stage] = (self._bars.add_task(stage, count=""), {}, [])
        bar, costs, done = self._stages[stage]
        costs |= {key: 1 + int(1000 * each) for key, each in seconds.items()}  # whole, so that they add up exactly
        self._bars.update(bar, total=sum(costs.values()), count=f"{len(done)}/{len(costs)}")

        def advance(key: str) -> None:
            done.append(key)
            self._bars.update(bar, advance=costs[key], count=f"{len(done)}/{len(costs)}")

        return advance


def _console() -> Any:
    with seeded_global_generators():  # importing Rich draws from Python's global generator
        from rich.console import Console
    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def _started_bars() -> Any:
    console = _console()
    from rich import progress

    columns = (progress.BarColumn(), progress.TextColumn("{task.fields[count]}"), progress.TimeElapsedColumn())
    bars = progress.Progress("{task.description}", *columns, console=console, redirect_stdout=False)
    bars.start()
    return bars
