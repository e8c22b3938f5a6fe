"""Means over windows of every width, and the search among them for a bump.

If a curve only falls and then rises, no window's mean exceeds both that of an earlier window and that of a later one.
So three windows whose error bars part in that way prove a bump, whatever the shape of the rest.
"""

from dataclasses import dataclass

import numpy as np

_SCORES = (0.05, 50.0)  # the search for a score stays within these


@dataclass(frozen=True)
class Bump:
    """Three windows, by index, and the number of standard errors by which each can move before the bump is gone."""

    before: int
    top: int
    after: int
    score: float


@dataclass(frozen=True)
class Windows:
    """Window i covers the points start[i] to stop[i] − 1. There are O(points) windows, in order of their stop."""

    start: np.ndarray
    stop: np.ndarray
    mean: np.ndarray
    error: np.ndarray

    @classmethod
    def over(cls, level: np.ndarray, error: np.ndarray, correlation: float) -> "Windows":
        """Windows on points with these standard errors, whose noise has this correlation from one to the next."""
        parts = []
        for width in _widths(len(level)):
            last = len(level) - width
            start = np.append(np.arange(0, last, max(1, width // 3)), last)
            variance = _means(error**2, start, width) * variance_of_mean(width, correlation)
            parts.append((start, start + width, _means(level, start, width), np.sqrt(variance)))
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.argsort(columns[1], kind="stable")
        return cls(*(column[order] for column in columns))

    def within(self, start: int, stop: int) -> "Windows":
        """Those that lie inside the points start to stop − 1."""
        first, last = np.searchsorted(self.stop, [start, stop], side="right")
        keep = first + np.flatnonzero(self.start[first:last] >= start)
        return Windows(self.start[keep], self.stop[keep], self.mean[keep], self.error[keep])

    def points(self, window: int) -> slice:
        return slice(int(self.start[window]), int(self.stop[window]))

    def highest(self, score: float) -> int:
        """The window that is surely highest: narrow where noise is small, and wide where it needs averaging."""
        return int(np.argmax(self.mean - score * self.error))

    def lowest(self, score: float) -> int:
        """The window that is surely lowest."""
        return int(np.argmin(self.mean + score * self.error))

    def rises(self, score: float) -> np.ndarray:
        """By how much each window surely exceeds some earlier one. Negative where it does not."""
        earlier = np.searchsorted(self.stop, self.start, side="right")
        return self.mean - score * self.error - _running_least(self.mean + score * self.error)[earlier]

    def best_bump(self, least: float = _SCORES[0]) -> Bump | None:
        """The bump with the highest score, if that is at least `least`."""
        # A window that is no top at one score is none at a higher one, and most curves have no top at all.
        upper = self.mean + least * self.error
        if not len(upper):
            return None
        from_start = np.full(self.stop[-1] + 1, np.inf)
        np.minimum.at(from_start, self.start, upper)
        after = np.minimum.accumulate(from_start[::-1])[::-1][self.stop]
        tops = np.flatnonzero((self.mean - least * self.error > after) & (self.rises(least) > 0))
        best = self._bisected(tops) if len(tops) else None
        return best if best and best.score >= least else None

    def _bisected(self, tops: np.ndarray) -> Bump | None:
        """The best bump that has one of these tops, by bisection on the score."""
        backwards = np.argsort(-self.start, kind="stable")
        earlier = np.searchsorted(self.stop, self.start[tops], side="right")
        later = np.searchsorted(-self.start[backwards], -self.stop[tops], side="right")

        def bump_at(score: float) -> Bump | None:
            upper = self.mean + score * self.error
            sides = np.maximum(_running_least(upper)[earlier], _running_least(upper[backwards])[later])
            gaps = self.mean[tops] - score * self.error[tops] - sides
            top = int(np.argmax(gaps))
            if gaps[top] <= 0:
                return None
            after = backwards[np.argmin(upper[backwards[: later[top]]])]
            return Bump(int(np.argmin(upper[: earlier[top]])), int(tops[top]), int(after), score)

        low, high = _SCORES
        best = bump_at(low)
        while best and high > 1.01 * low:
            middle = (low * high) ** 0.5
            if found := bump_at(middle):
                best, low = found, middle
            else:
                high = middle
        return best


def variance_of_mean(width: int, correlation: float) -> float:
    """Variance of the mean of `width` points of unit variance whose correlation at lag k is correlation^k.

    >>> variance_of_mean(4, 0.0), variance_of_mean(2, 0.5)
    (0.25, 0.75)
    """
    rho = correlation
    return ((1 + rho) / (1 - rho) - 2 * rho * (1 - rho**width) / (width * (1 - rho) ** 2)) / width


def _widths(points: int) -> list[int]:
    """1, 2, 3, 5, 8, 11, ..., up to a third of the curve."""
    return sorted({round(1.5**power) for power in range(60) if round(1.5**power) <= max(1, points / 3)})


def _means(values: np.ndarray, start: np.ndarray, width: int) -> np.ndarray:
    # Differences of a running sum would lose every digit after one value of 1e20.
    return np.lib.stride_tricks.sliding_window_view(values, width)[start].mean(axis=1)


def _running_least(values: np.ndarray) -> np.ndarray:
    """Entry k is the least of the first k values."""
    return np.concatenate([[np.inf], np.minimum.accumulate(values)])
