"""What a torch model costs to train, and from that how to train it. It counts and never times, so plans repeat."""

from dataclasses import dataclass
from math import prod

import numpy as np

PROBE_ROWS = 5
SLOTS = 5  # seeds that train together
_MOST_REPLAYED = 2**26  # numbers in a step. A replay keeps its memory to itself, so only small ones are worth it


def probe_rows(count: int) -> np.ndarray:
    """Which of so many rows a module is tried on."""
    return np.arange(PROBE_ROWS) % count


def evaluated_rows(row: tuple[int, ...], on_cpu: bool = True) -> int:
    """How many rows of this shape are scored at a time."""
    return min(max(2 ** (16 if on_cpu else 20) // prod(row), 64), 1024)


@dataclass(frozen=True)
class Profile:
    """A built model. Counts are for one row's forward pass, and times are rough, for one core."""

    fingerprint: str
    parameters: int
    unfactored: int  # parameters outside `Linear` layers, whose Jacobian has to be formed
    layers: int  # modules that own trainable parameters
    calls: float  # of modules, with a convolution counted as several
    multiplications: float
    activations: float
    plain: tuple[tuple[int, ...], str] | None = None  # the layer sizes and the activation, if it is a plain MLP
    stackable: bool = False  # `vmap` can run it
    foreign_randomness: bool = False  # it draws from Python's or NumPy's generator, which teams would share

    def overhead_seconds(self, on_cpu: bool) -> float:
        """What a step takes whatever its rows."""
        return 6e-5 * self.calls + 1e-9 * self.parameters * on_cpu

    @property
    def row_seconds(self) -> float:
        return 1.2e-10 * self.multiplications + 2e-9 * self.activations

    def arithmetic_seconds(self, batch_size: int, on_cpu: bool) -> float:
        """What a step takes beside its overhead."""
        seconds = batch_size * self.row_seconds
        return seconds if on_cpu else seconds / 500 + 1e-11 * self.parameters

    def seconds(self, route: str, on_cpu: bool, batch_size: int, steps: int, scores: int, scored_rows: int) -> float:
        """One seed's share of a training that is scored so many times."""
        shares = {"stacked": 0.3, "replayed": 0.7}
        overhead = self.overhead_seconds(on_cpu) * shares.get(route, 1.2)
        scoring = 1e-3 + self.arithmetic_seconds(scored_rows, on_cpu) / 2
        return steps * (overhead + self.arithmetic_seconds(batch_size, on_cpu)) + scores * scoring

    def route(self, batch_size: int, on_cpu: bool, may_stack: bool) -> str:
        """One of "compiled", "stacked", "replayed" and "alone". The middle two pay while a step is mostly overhead."""
        if self.plain and on_cpu and not self.foreign_randomness:
            return "compiled"
        share = self.arithmetic_seconds(batch_size, on_cpu) / self.overhead_seconds(on_cpu)
        numbers = batch_size * self.activations + self.parameters
        if self.foreign_randomness or share > 1 or numbers > _MOST_REPLAYED:
            return "alone"
        small = share < (0.35 if on_cpu else 0.05) and SLOTS * numbers <= _MOST_REPLAYED
        return "stacked" if may_stack and self.stackable and small else "replayed" if on_cpu else "alone"
