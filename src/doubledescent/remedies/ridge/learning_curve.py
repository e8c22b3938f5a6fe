"""Ridge's risk at any number of rows, from one data set.

Ridge on m rows at penalty λ acts as the population's own ridge at a larger penalty κ(m, λ), whose loss L(κ) the
randomness of the rows then multiplies by a gain. Fewer rows and a larger penalty both raise κ, so the penalties of one
data set show L, and the covariance's spectrum, at the κ of other sizes.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from doubledescent.analysis.ridge.factors import Factors
from doubledescent.analysis.ridge.leave_out import leave_out
from doubledescent.analysis.ties import distinct_rows
from doubledescent.remedies.ridge.choice import log_determinant, penalised_squares, penalty_grid, safe_log
from doubledescent.theory.arguments import times
from doubledescent.theory.equivalent import Population

# A measured loss is trusted if it rests on this many degrees of freedom, or on a quarter of the rows.
_TRUSTED_FREEDOM = 100


@dataclass(frozen=True, eq=False)
class LearningCurve:
    """Risks are mean squared errors summed over the targets, for a model with an intercept."""

    population: Population
    kappas: np.ndarray  # (L,) ascending
    losses: np.ndarray  # (L,) L(κ)
    tails: np.ndarray  # (L,) how much more the rows' randomness costs than it would with Gaussian rows
    freedom: np.ndarray  # (L,) the degrees of freedom that each loss rests on
    modelled: np.ndarray  # (3, M) the first M losses, which no penalty shows: their mean, 10% and 90% quantiles

    @classmethod
    def of(cls, factors: Factors, groups: np.ndarray | None = None) -> "LearningCurve":
        """Fit it to a dense design with an intercept, no weights and at least one varying column."""
        n, penalties = len(factors.left), penalty_grid(factors, below=1e-4, above=1e4)
        shares = factors.residual_shares(penalties)
        unfitted = shares.sum(axis=1) + factors.spare_rows
        kappas = penalties / unfitted
        population = _fit_population(factors, kappas, n - 1 - unfitted)

        # Residuals that hang on the few smallest singular values say little, as those of n ≈ d do.
        freedom = (np.sum(shares**2, axis=1) + factors.spare_rows) ** 2 / (
            np.sum(shares**4, axis=1) + factors.spare_rows
        )
        first = int(np.argmax(freedom >= min(_TRUSTED_FREEDOM, n / 4)))
        squares = factors.squared_residuals(penalties).sum(axis=1)
        kappas, rows = kappas[first:], np.full(len(kappas) - first, n - 1.0)
        gains = _gain(population, rows, kappas)
        losses = np.maximum((n * squares / unfitted**2)[first:] / gains, 1e-300)
        left_out = leave_out(factors, groups).errors(penalties[first:]).sum(axis=1)
        tails = np.maximum((left_out / losses - 1) / (gains - 1), 0.5)

        lower = np.geomspace(min(kappas[0], population.variances.min()) * 1e-4, kappas[0], 80)
        modelled = losses[0] * _modelled_ratios(factors, population, penalties, lower)
        kappas, losses = np.append(lower, kappas[1:]), np.append(modelled[0], losses[1:])
        tails, freedom = (np.pad(each, (len(lower) - 1, 0), mode="edge") for each in (tails, freedom[first:]))
        return cls(population, kappas, losses, tails, freedom, modelled)

    @property
    def measured_from(self) -> float:
        """The κ below which the loss is modelled."""
        return float(self.kappas[self.modelled.shape[1] - 1])

    @property
    def rank(self) -> int:
        """The covariance's. With an intercept, least squares interpolates one row more."""
        return round(self.population.counts.sum())

    def risk(self, samples: np.ndarray, penalty: float) -> np.ndarray:
        """The risk at each number of rows. With no penalty its mean is infinite within a row of the threshold."""
        rows = samples - 1.0
        risks = self._risk(rows, self.population.kappa(rows, np.full(rows.shape, penalty)))
        return np.where((penalty == 0) & (np.abs(rows - self.rank) <= 1), np.inf, risks)

    def tuned(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each number of rows: the lowest risk of any penalty, that penalty, and its κ."""
        rows = samples - 1.0
        fine = np.geomspace(self.kappas[0], self.kappas[-1], 4 * len(self.kappas))
        kappas = np.maximum(fine, self.population.kappa(rows, np.zeros(rows.shape))[:, None])
        risks = np.array([self._risk(np.full(len(fine), count), row) for count, row in zip(rows, kappas, strict=True)])
        best = kappas[np.arange(len(rows)), risks.argmin(axis=1)]
        return risks.min(axis=1), best * np.maximum(rows - self.population.fitted(best), 0), best

    def tuned_range(self, samples: np.ndarray) -> np.ndarray:
        """(2, sizes) a rough 80% interval: the chance in the measured loss, and the doubt in the modelled one."""
        risks, _, kappas = self.tuned(samples)
        chance = 1.28 * np.sqrt(2 / np.interp(kappas, self.kappas, self.freedom))
        others = (replace(self, losses=np.append(each, self.losses[len(each) :])) for each in self.modelled[1:])
        doubts = np.log([other.tuned(samples)[0] / risks for other in others])
        return risks * np.exp([[-1], [1]] * np.hypot(chance, doubts))

    def _risk(self, rows: np.ndarray, kappas: np.ndarray) -> np.ndarray:
        where, known = np.log(np.maximum(kappas, self.kappas[0])), np.log(self.kappas)
        losses, tails = (np.exp(np.interp(where, known, np.log(values))) for values in (self.losses, self.tails))
        return times(losses, 1 + tails * (_gain(self.population, rows, kappas) - 1))


def _gain(population: Population, rows: np.ndarray, kappas: np.ndarray) -> np.ndarray:
    """Centring uses up one row, and the error of the intercept adds 1/n."""
    return population.gain(rows, kappas) * (1 + 1 / (rows + 1))


def _fit_population(factors: Factors, kappas: np.ndarray, fitted: np.ndarray) -> Population:
    """The spectrum whose effective parameters at each κ are those seen. The sample's own is far more spread out.

    Where the rows interpolate, the rank is out of sight and is taken to be the number of columns that vary.
    """
    rank, rows = len(factors.eigenvalues), len(factors.left)
    if rank + 1 >= distinct_rows(factors.design.X):
        varies = np.zeros(factors.design.X.shape[1], dtype=bool)
        for _, columns, block in factors.design.blocks():
            varies[columns] |= block.any(axis=0)
        rank = int(varies.sum())
    lowest = factors.eigenvalues.min() / max(rows, rank) / (100 if rank > len(factors.eigenvalues) else 1)
    highest = 2 * factors.eigenvalues.max() / rows
    variances = np.geomspace(lowest, highest, round(10 * np.log10(highest / lowest)) + 2)
    errors = 0.02 * np.minimum(fitted, 1) + 1e-3 * fitted
    # The last rows hold the total, and among spectra that fit equally well prefer an even one to a few spikes.
    system = [variances / (variances + kappas[:, None]) / errors[:, None], np.full((1, len(variances)), 1e3 / rank)]
    targets = np.concatenate([fitted / errors, [1e3], np.zeros(len(variances))])
    counts = nnls(np.vstack([*system, np.eye(len(variances)) / rank]), targets, maxiter=100 * len(variances))[0]
    return Population(variances[counts > 0], counts[counts > 0] * rank / counts.sum())


def _modelled_ratios(factors: Factors, population: Population, penalties: np.ndarray, kappas: np.ndarray) -> np.ndarray:
    """(3, M) L(κ) over L at the last κ, if coefficients are Gaussian with the variance σ²/λ.

    They are its mean and its 10% and 90% quantiles over the posterior of λ, with a uniform prior on the share of the
    targets' variance that is noise.
    """
    signal = population.variances * population.counts
    penalties = np.geomspace(penalties[0], penalties[-1], 8 * len(penalties))
    noise_shares = penalties / (penalties + signal.sum())
    evidence = (len(factors.left) - 1) * safe_log(penalised_squares(factors, penalties).sum(axis=1))
    evidence += log_determinant(factors, penalties)
    posterior = np.exp((evidence.min() - evidence) / 2) * noise_shares * (1 - noise_shares)
    losses = penalties[:, None] + population.unfitted(kappas, signal)
    ratios, posterior = losses / losses[:, -1:], posterior / posterior.sum()
    below = np.cumsum(posterior)
    return np.vstack([posterior @ ratios, ratios[np.searchsorted(below, [0.1, 0.9])]])
