"""What makes a real bump something other than a peak, and what makes one a peak where noise cannot be measured."""

from dataclasses import replace

import numpy as np

from doubledescent.verdict.evidence import Candidate, Evidence
from doubledescent.verdict.noise import LONG, turns

_LARGE = 1.5  # times its valleys, which noise seldom reaches
_WITHOUT_DESCENT = 1.6  # times the usual cut-off


def matters(top: float, valley: float, curve: np.ndarray) -> bool:
    """Whether a rise is more than negligible: 1% of the valley's level, or 0.2% of it and 2% of the curve's range."""
    rise, level = top - valley, abs(valley)
    if rise <= 1e-9 * np.median(np.abs(curve)):
        return False
    return bool(rise > 0.01 * level or (rise > 0.002 * level and rise > 0.02 * np.ptp(curve)))


def discounted(evidence: Evidence, bump: Candidate) -> Candidate:
    """The bump of one short run, with less strength if it is small and no first descent of like size leads to it.

    Such a run cannot show that its noise is correlated or uneven, and where it is level either makes bumps like that.
    """
    valley = max(bump.before.value, bump.after.value)
    descent = evidence.mean[: bump.before.index + 1].max() - bump.before.value
    plain = descent > 0.75 * (bump.top.value - valley) or bump.top.value >= _LARGE * valley > 0
    if plain or evidence.seeded or evidence.points >= LONG or evidence.correlation:
        return bump
    return replace(bump, strength=bump.strength / _WITHOUT_DESCENT)


def clean_arches(evidence: Evidence) -> list[Candidate]:
    """The peaks of a single run that never turns back within two steps, where they are 1.5 times their valleys.

    On a coarse grid a curve's own bends look like noise. But noise seldom keeps its direction, and is seldom so large.
    """
    mean = evidence.mean
    edges = [0, *turns(mean).tolist(), len(mean) - 1]
    if evidence.seeded or len(mean) >= 25 or mean.min() <= 0 or (np.diff(mean) == 0).any():
        return []
    arches = []
    for before, top, after in zip(edges, edges[1:], edges[2:], strict=False):
        if mean[top] > mean[before]:
            if min(top - before, after - top) < 2 or mean[top] < _LARGE * max(mean[before], mean[after]):
                return []
            arches.append(Candidate(evidence.spot(before), evidence.spot(top), evidence.spot(after), strength=1.0))
    return arches


def is_brief(evidence: Evidence, bump: Candidate) -> bool:
    """Whether a bump in training time is a passing spike. A true peak at step t lasts for about t steps."""
    crest = _crest(evidence, bump)
    return crest.stop - crest.start < 0.05 * bump.top.index


def training_jumps(evidence: Evidence, bump: Candidate, positions: np.ndarray, train: np.ndarray) -> bool:
    """Whether the training loss is clearly up across the bump, by at least a fifth as much as the test loss.

    Too large a step swings the weights along a sharp direction, which costs as much on training rows as on others.
    """
    known = np.isfinite(train).any(axis=0)
    if known.sum() < 3:
        return False
    filled = np.interp(positions, positions[known], np.nanmean(train[:, known], axis=0))
    crest = _crest(evidence, bump)
    # Each point against the best so far, both as short means, so that the noise of mini-batches is not a jump.
    width = max(1, min(crest.stop - crest.start, crest.start) // 4)
    sums = np.cumsum(np.append(0, filled[: crest.stop]))
    smooth = (sums[width:] - sums[:-width]) / width
    excess = np.median((smooth - np.minimum.accumulate(smooth))[crest.start - width + 1 :])
    steps = np.abs(np.diff(filled[max(0, 2 * crest.start - crest.stop - 10) : crest.start + 1], 2))
    noise = np.median(steps) / np.sqrt(width) if len(steps) > 3 and len(filled) >= 40 else 0.0
    return bool(excess > max(0.2 * (np.median(evidence.mean[crest]) - bump.before.value), 3 * noise))


def _crest(evidence: Evidence, bump: Candidate) -> slice:
    """The stretch around the top in which the curve is, on balance, above half the bump's height."""
    half = (bump.top.value + max(bump.before.value, bump.after.value)) / 2
    above = np.sign(evidence.mean - half)
    top = bump.top.index
    left = int(np.argmax(np.cumsum(above[bump.before.index + 1 : top + 1][::-1])))
    right = int(np.argmax(np.cumsum(above[top : bump.after.index])))
    return slice(top - left, top + right + 1)
