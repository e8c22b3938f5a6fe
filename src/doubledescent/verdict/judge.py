"""From the bumps of a curve to a verdict: which of them are peaks, and what to say if none is."""

from dataclasses import replace
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from doubledescent.errors import InputError
from doubledescent.verdict.curve import as_losses, checked_losses, checked_positions
from doubledescent.verdict.evidence import Candidate, Evidence, Spot
from doubledescent.verdict.result import Peak, Point, Verdict, position_text
from doubledescent.verdict.rules import clean_arches, discounted, is_brief, matters, training_jumps

_MORE = "Add seeds, or points around it."


def find_peaks(
    positions: Any,
    losses: Any,
    *,
    threshold: float | None = None,
    axis: str = "position",
    metric: str = "test loss",
    train_losses: Any = None,
    higher_is_better: bool = False,
    in_time: bool | None = None,
) -> Verdict:
    """Judge whether a curve gets worse and then better again, by more than its noise explains.

    positions is (points,), in any order. losses is (points,) or (seeds, points); NaN or infinity marks a diverged or
    missing model, which is left out. `axis` and `metric` name things in the sentences and the plot.

    `in_time` says that each row follows one training, and is the default where `axis` names epochs or steps. Noise is
    then taken to be correlated, brief spikes are not peaks, and a bump that `train_losses` (the same metric on
    training rows) shares is put down to an unstable step size.

    >>> width = np.arange(1, 31)
    >>> verdict = find_peaks(width, 1 / width + np.exp(-((width - 12) ** 2) / 8), axis="width")
    >>> verdict.shape, verdict.peaks
    ('peak', [12])
    """
    positions = checked_positions(positions)
    order = np.argsort(positions)
    losses = checked_losses("losses", losses, len(order))[:, order]
    if train_losses is not None:
        train_losses = checked_losses("train_losses", train_losses, len(order))[:, order]
    if threshold is not None and not (isinstance(threshold, Real) and np.isfinite(threshold)):
        raise InputError(f"threshold is {threshold!r}, but must be a finite position or None.")
    if in_time is None:
        in_time = is_time(str(axis))

    verdict = Verdict(
        shape="unsure",
        positions=positions[order],
        losses=losses,
        threshold=threshold,
        axis=str(axis),
        metric=str(metric),
        higher_is_better=higher_is_better,
        warnings=_on_missing(positions[order], losses),
    )
    if np.isnan(losses).all():
        return replace(verdict, doubt="No value is finite. If training diverged, lower the learning rate.")
    return _Judge(verdict, in_time, train_losses if in_time else None).verdict()


class _Judge:
    """Works on the points that have a value, turned so that lower is better."""

    def __init__(self, blank: Verdict, in_time: bool | None, train_losses: np.ndarray | None) -> None:
        kept = np.isfinite(blank.losses).any(axis=0)
        scores = blank.losses[np.isfinite(blank.losses).any(axis=1)][:, kept]
        self.blank, self.in_time, self.positions = blank, in_time, blank.positions[kept]
        self.sign = -1 if blank.higher_is_better else 1
        losses, self.origin = scores, 0.0
        if blank.higher_is_better:
            losses, self.origin = as_losses(scores)
        self.train_losses = train_losses
        self.train = None if train_losses is None else self.sign * train_losses[:, kept]
        forecast = None if blank.threshold is None else int(np.argmin(np.abs(self.positions - blank.threshold)))
        self.evidence = Evidence(self.positions, losses, in_time, trusted=forecast)

    def verdict(self) -> Verdict:
        evidence = self.evidence
        best = evidence.best()
        verdict = replace(self.blank, best=self._point(best))
        if evidence.points < 3:
            return replace(verdict, doubt=f"A peak needs three points, and the curve has {evidence.points}.")

        bumps = self._mattering(evidence.candidates(evidence.windows))
        if self.blank.threshold is None:  # a forecast is evidence of its own
            bumps = [discounted(evidence, bump) for bump in bumps]
        if not any(bump.strength >= 1 for bump in bumps):
            bumps = clean_arches(evidence) or bumps
        unstable = [bump for bump in bumps if self._unstable(bump)]
        lasting = [bump for bump in bumps if bump not in unstable and not (self.in_time and is_brief(evidence, bump))]
        peaks = [bump for bump in lasting if bump.strength >= 1]
        spikes = [] if peaks else self._mattering(evidence.candidates(evidence.raw_windows))
        spikes = [bump for bump in spikes if bump.strength >= 1]
        unstable = unstable or [bump for bump in spikes if self._unstable(bump)]
        verdict = replace(verdict, unstable=tuple(self._point(bump.top).position for bump in unstable))

        if peaks:
            return self._with_peaks(verdict, peaks)
        if unstable:
            return replace(verdict, doubt="Training was not stable, which can both fake a peak and hide one.")
        if self.in_time and evidence.seeded and self._most_runs_peak():
            if shared := self._mattering([self._tallest_bump()]):
                return self._with_peaks(verdict, shared)
            return replace(verdict, doubt="Most runs have a peak, but at times so different that their mean has none.")
        if doubt := self._doubt(lasting, [] if self.in_time else spikes):
            return replace(verdict, doubt=doubt)
        if spikes:
            note = f"The spike at {self._text(spikes[0].top)} is too brief to be double descent."
            verdict = replace(verdict, warnings=(*verdict.warnings, note))
        end = self._final_rise(0)
        if end is None:
            return replace(verdict, shape="none")
        bottom = self._point(evidence.lowest(0, evidence.points))
        return replace(
            verdict, shape="rising", best=verdict.best if best.index < end.index else bottom, last=self._point(end)
        )

    def _mattering(self, bumps: list[Candidate]) -> list[Candidate]:
        mean = self.evidence.mean
        return [bump for bump in bumps if matters(bump.top.value, max(bump.before.value, bump.after.value), mean)]

    def _most_runs_peak(self) -> bool:
        """Smooth runs whose bumps differ in height spread widely, though no run leaves any doubt of its own."""
        losses, train = self.blank.losses, self.train_losses
        runs = np.flatnonzero(np.isfinite(losses).any(axis=1))
        peaks = 0
        for run in runs:
            own_train = train if train is None or len(train) != len(losses) else train[[run]]
            peaks += _Judge(replace(self.blank, losses=losses[[run]]), True, own_train).verdict().shape == "peak"
        return 2 * peaks > len(runs)

    def _tallest_bump(self) -> Candidate:
        """Where the mean stands highest above both of its sides, which may be by nothing."""
        evidence, mean = self.evidence, self.evidence.mean
        floor = np.maximum(np.minimum.accumulate(mean), np.minimum.accumulate(mean[::-1])[::-1])
        top = int(np.argmax(mean - floor))
        before, after = int(np.argmin(mean[: top + 1])), top + int(np.argmin(mean[top:]))
        return Candidate(evidence.spot(before), evidence.spot(top), evidence.spot(after), strength=1.0)

    def _unstable(self, bump: Candidate) -> bool:
        return self.train is not None and training_jumps(self.evidence, bump, self.positions, self.train)

    def _with_peaks(self, verdict: Verdict, bumps: list[Candidate]) -> Verdict:
        edges = [-1, *(bump.top.index for bump in bumps), self.evidence.points]
        valleys = [self.evidence.lowest(left + 1, right) for left, right in pairwise(edges)]
        details = []
        for bump, (before, after) in zip(bumps, pairwise(valleys), strict=True):
            top, confidence = self._point(bump.top), self.evidence.confidence(bump.strength)
            details.append(Peak(top.position, top.value, self._point(before), self._point(after), confidence))
        warnings = verdict.warnings
        if not self.evidence.seeded and not self.in_time and min(peak.confidence for peak in details) < 0.999:
            warnings += (
                "With one run, noise is judged from the curve's roughness. More seeds would confirm the peak.",
            )
        if end := self._final_rise(bumps[-1].top.index + 1):
            warnings += (f"After {self._text(valleys[-1])} the curve gets worse again, up to {self._text(end)}.",)
        passed = valleys[-1].value < valleys[0].value
        return replace(verdict, shape="peak", details=tuple(details), passed_first_minimum=passed, warnings=warnings)

    def _doubt(self, weak: list[Candidate], spikes: list[Candidate]) -> str:
        """Why "no peak" would claim too much, or nothing."""
        if spikes:
            return f"One value stands out, at {self._text(spikes[0].top)}, but one model can be a fluke. {_MORE}"
        if weak:
            strongest = max(weak, key=lambda bump: bump.strength)
            return f"There is a bump at {self._text(strongest.top)}, but noise could have made it. {_MORE}"
        mean, bump = self.evidence.mean, self._tallest_bump()
        top, floor = bump.top.value, max(bump.before.value, bump.after.value)
        few = not self.evidence.seeded and len(mean) < 12
        large = 0 < 2 * floor < top and len(mean) < 40 and top - floor > 0.2 * np.ptp(mean)
        if (few or large) and matters(top, floor, mean):
            where = self._text(bump.top)
            return f"There is a bump at {where}, but too few models to tell it from noise. {_MORE}"
        return ""

    def _final_rise(self, start: int) -> Spot | None:
        """The curve's top after its lowest point from `start` on, if that is clearly higher."""
        evidence = self.evidence
        bottom = evidence.lowest(start, evidence.points)
        if bottom.index + 1 == evidence.points:
            return None
        end = evidence.highest(bottom.index + 1, evidence.points)
        part = evidence.windows.within(start, evidence.points)
        # A short curve that falls and rises without a single wiggle needs no estimate of noise.
        steady = evidence.points < 12 and not evidence.seeded and (np.diff(evidence.mean[bottom.index :]) >= 0).all()
        late = part.stop > evidence.points - max(1, evidence.points // 10)
        clear = steady or (part.rises(1.2 * evidence.cut_off)[late] > 0).any()
        return end if clear and matters(end.value, bottom.value, evidence.mean) else None

    def _point(self, spot: Spot) -> Point:
        position = float(self.positions[spot.index])
        return Point(int(position) if position.is_integer() else position, self.origin + self.sign * spot.value)

    def _text(self, spot: Spot) -> str:
        return self.blank.place(self.positions[spot.index])


def is_time(axis: str) -> bool | None:
    """Whether the axis is one of training time, as far as its name tells."""
    if "seen" not in axis.lower() and any(
        word in axis.lower() for word in ("width", "samples", "param", "size", "depth", "feature")
    ):
        return False
    return True if any(word in axis.lower() for word in ("epoch", "step", "iter")) else None


def _on_missing(positions: np.ndarray, losses: np.ndarray) -> tuple[str, ...]:
    missing = np.isnan(losses)
    if not missing.any() or missing.all():
        return ()
    text = f"{missing.sum():,} of {missing.size:,} values are diverged or missing, and were left out."
    empty = positions[missing.all(axis=0)]
    if len(empty):
        listed = ", ".join(position_text(position) for position in empty[:5]) + (" and more" if len(empty) > 5 else "")
        text += f" None is left at {listed}, so a peak there would go unseen."
    return (text,)
