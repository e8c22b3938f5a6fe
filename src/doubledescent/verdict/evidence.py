"""One curve with its noise: where its bumps are, and how likely noise is to have made them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from doubledescent.verdict.noise import LONG, Estimate
from doubledescent.verdict.run_noise import FEWEST_POINTS, estimate_from_run
from doubledescent.verdict.seed_noise import estimate_from_seeds
from doubledescent.verdict.windows import Windows

FALSE_ALARMS = 0.03  # the share of flat noisy curves whose best bump reaches the cut-off
DOUBTFUL = 0.8  # from this share of the cut-off on, a bump is worth a mention
_MOST_BUMPS = 20


@dataclass(frozen=True)
class Spot:
    """A point by its index, and the curve's value there."""

    index: int
    value: float


@dataclass(frozen=True)
class Candidate:
    """A bump. Its strength is its score as a share of the cut-off, so from 1 on it is significant."""

    before: Spot
    top: Spot
    after: Spot
    strength: float


class Evidence:
    """positions is (points,) and increasing. losses is (seeds, points), with a finite value at each point."""

    def __init__(
        self, positions: np.ndarray, losses: np.ndarray, in_time: bool | None, trusted: int | None = None
    ) -> None:
        """`trusted` is a point that may be a peak on its own, since a forecast has named it in advance."""
        self.mean = np.nanmean(losses, axis=0)
        self.points = len(self.mean)
        counts = np.isfinite(losses).sum(axis=0)
        replicated = np.nanmax(losses, axis=0) > np.nanmin(losses, axis=0)
        # Copies of one run are one run, and so are seeds that seldom share a position.
        self.seeded = bool(replicated.any() and np.mean(counts > 1) >= 0.5)
        # Squares of losses such as 1e200 or 1e-200 would leave the range of floats.
        unit = np.median(np.abs(self.mean)) or np.abs(self.mean).max() or 1.0
        with np.errstate(over="ignore"):
            scaled = np.clip(losses / unit, -1e50, 1e50)
        if self.seeded:
            estimate = estimate_from_seeds(scaled)
        elif self.points >= FEWEST_POINTS:
            estimate = estimate_from_run(positions, np.nanmean(scaled, axis=0), in_time)
        else:
            estimate = Estimate(np.nanmean(scaled, axis=0), np.full(self.points, 1e60), 0.0)
        self.level = estimate.level
        self._measured = self.level if estimate.measured is None else estimate.measured
        self._error = np.maximum(estimate.error, 1e-7 * (np.abs(self.level) + np.median(np.abs(self.level))) + 1e-60)
        self.correlation = estimate.correlation
        self.cut_off = cut_off(self.points * (1 - estimate.correlation) ** 0.75)

        alone = (counts == 1) | (not self.seeded)
        steady = np.where(alone, without_spikes(self.level), self.level)
        if trusted is not None:
            steady[trusted] = self._measured[trusted]
        self.windows = self._windows(steady)

    @cached_property
    def raw_windows(self) -> Windows:
        """Windows in which a single high point counts."""
        return self._windows(self._measured)

    def candidates(self, windows: Windows) -> list[Candidate]:
        """Every bump that is at least doubtful, in order of position. Each splits the curve for the next search."""
        found: list[Candidate] = []
        spans = [(0, self.points)]
        while spans and len(found) < _MOST_BUMPS:
            start, stop = spans.pop(0)
            part = windows.within(start, stop)
            if bump := part.best_bump(least=DOUBTFUL * self.cut_off):
                top = self.highest(int(part.stop[bump.before]), int(part.start[bump.after]), windows)
                sides = self.lowest(start, top.index), self.lowest(top.index + 1, stop)
                found.append(Candidate(sides[0], top, sides[1], bump.score / self.cut_off))
                spans += [(start, top.index), (top.index + 1, stop)]
        return sorted(found, key=lambda candidate: candidate.top.index)

    def confidence(self, strength: float) -> float:
        """One minus the chance of so strong a bump in noise. The tail is fitted to simulations, and not to be trusted
        beyond 0.999."""
        return min(0.999, 1 - FALSE_ALARMS * float(np.exp(-0.7 * self.cut_off**2 * (strength**2 - 1))))

    def best(self) -> Spot:
        """The lowest mean, as a table of a short curve shows it. A long curve's is smoothed."""
        return self.spot(int(np.argmin(self.mean))) if self.points < LONG else self.lowest(0, self.points)

    def lowest(self, start: int, stop: int) -> Spot:
        """The bottom of the curve among the points start to stop − 1."""
        if self.points < LONG:
            return self.spot(start + int(np.argmin(self.level[start:stop])))
        part = self.windows.within(start, stop)
        return self._summary(part.points(part.lowest(self.cut_off)), -1, start, stop)

    def highest(self, start: int, stop: int, windows: Windows | None = None) -> Spot:
        """The top of the curve among the points start to stop − 1."""
        if self.points < LONG:
            index = start + int(np.argmax(self.level[start:stop]))
            return self._summary(slice(index, index + 1), 1, start, stop)
        part = (windows or self.windows).within(start, stop)
        return self._summary(part.points(part.highest(self.cut_off)), 1, start, stop)

    def spot(self, index: int) -> Spot:
        return Spot(index, float(self.mean[index]))

    def _summary(self, points: slice, sign: int, start: int, stop: int) -> Spot:
        """The middle of a wide window. A narrow one gives way to the extreme nearby, which may have been pulled in."""
        if points.stop - points.start > 3:
            return Spot((points.start + points.stop) // 2, float(np.median(self.mean[points])))
        reach = 1 if self.seeded else 3
        first = max(start, points.start - reach)
        return self.spot(first + int(np.argmax(sign * self.mean[first : min(stop, points.stop + reach)])))

    def _windows(self, level: np.ndarray) -> Windows:
        return Windows.over(level, self._error, self.correlation)


def cut_off(points: float) -> float:
    """The score that noise on so many points seldom reaches. benchmarks/studies/verdict.py checks the constants."""
    return float(np.sqrt(max(1.0, 2.5 * np.log(points / 2.6))))


def without_spikes(level: np.ndarray) -> np.ndarray:
    """Lower each point that stands above both neighbours to the higher of them. A curve without bumps is unchanged.

    >>> without_spikes(np.array([3, 9, 2, 1, 4]))
    array([3, 3, 2, 1, 4])
    """
    lowered = level.copy()
    lowered[1:-1] = np.minimum(level[1:-1], np.maximum(level[:-2], level[2:]))
    return lowered
