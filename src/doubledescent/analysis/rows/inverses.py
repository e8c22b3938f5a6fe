"""Ways to invert M: by Cholesky on the parameter side or the sample side, or by eigenvectors where it is singular."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, lapack, pinvh, solve_triangular

from doubledescent.analysis.backend import CHUNK, NUMPY, spans
from doubledescent.analysis.lapack import cholesky
from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.rows.inverse import Inverse, System, second_order_moves
from doubledescent.analysis.spectra import checked, gram_spectrum
from doubledescent.analysis.spectrum import EPSILON, Spectrum
from doubledescent.errors import TooLargeError

MOST_OPERATIONS = 3e13  # about ten minutes of one core
_WORST_CONDITION = 1e13
_REMEDY = 'Use fewer rows, or dd.curvature(..., parameters="last-layer").'


def invert(system: System) -> Inverse:
    """Factorise on the cheaper side. M counts as singular where Cholesky would leave fewer than three digits."""
    by_parameters, by_samples = _costs(system)
    require_operations(system)
    with suppress(LinAlgError):
        if by_parameters <= by_samples:
            return ParameterSide(system)
        if system.ridge:
            return SampleSide(system)
    return OnRange(system, gram_spectrum(system.root, vectors=True))


def operations(system: System) -> float:
    """Roughly the arithmetic of inverting M and finding every row's leverage."""
    return min(_costs(system))


def require_operations(system: System) -> None:
    if (needed := operations(system)) > MOST_OPERATIONS:
        rows, size = len(system.linearization), system.linearization.size
        raise TooLargeError(
            f"Inverting the curvature of {size:,} parameters on {rows:,} rows takes {needed:.0e} operations, "
            f"and the limit is {MOST_OPERATIONS:.0e}. {_REMEDY}"
        )


def _costs(system: System) -> tuple[float, float]:
    linearization = system.linearization
    rows, size = float(len(linearization)), float(linearization.size)
    outputs = rows * system.factors.shape[1]
    factored = bool(linearization.dense_layers)
    units = sum(layer.units for layer in linearization.dense_layers) if factored else size
    return size**2 * (size + 2 * (rows if factored else outputs)), outputs**2 * (outputs + 3 * units + 2 * rows)


class Cholesky:
    """The factor of a positive definite matrix, from its lower triangle. The matrix is overwritten.

    Unless `floor`, a lower bound on its eigenvalues, proves it well conditioned, its diagonal is scaled to ones and its
    condition is estimated.
    """

    def __init__(self, matrix: np.ndarray, floor: float) -> None:
        diagonal = checked(matrix.diagonal())
        if not diagonal.min() > 0:
            raise LinAlgError
        self.scales, norm = np.ones((len(matrix), 1)), 0.0
        if floor * _WORST_CONDITION < diagonal.sum():
            self.scales = diagonal[:, None] ** -0.5
            NUMPY.mirror(matrix)
            matrix *= self.scales
            matrix *= self.scales.T
            norm = lapack.dlange("1", matrix.T)
        self.upper = cholesky(np.ascontiguousarray(matrix)).T
        if norm and lapack.dpocon(self.upper, norm)[0] * _WORST_CONDITION < 1:
            raise LinAlgError

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        solved = cho_solve((self.upper, False), self.scales * vectors, overwrite_b=True, check_finite=False)
        solved *= self.scales
        return solved

    def squared_norms(self, vectors: np.ndarray) -> np.ndarray:
        """vᵀA⁻¹v for each column v."""
        halves = solve_triangular(self.upper, self.scales * vectors, trans="T", overwrite_b=True, check_finite=False)
        return np.einsum("ij,ij->j", halves, halves)

    @cached_property
    def inverse(self) -> np.ndarray:
        inverse = NUMPY.mirror(lapack.dpotri(self.upper)[0].T)
        inverse *= self.scales
        inverse *= self.scales.T
        return inverse


class ParameterSide(Inverse):
    """Factorises the p × p matrix itself."""

    def __init__(self, system: System) -> None:
        super().__init__(system)
        linearization, free = system.linearization, np.flatnonzero(system.free)
        NUMPY.require(4.0 * linearization.size**2, f"Inverting {linearization.size:,} parameters' curvature", _REMEDY)
        self._single = linearization.outputs.shape[1] == 1
        matrix = _single_moment(system.root) if self._single else system.root.moment()
        matrix.flat[:: len(matrix) + 1] += system.ridges
        # Softmax cannot see a shift of all unpenalised intercepts. No gradient points that way, so any curvature does.
        values, vectors = np.linalg.eigh(checked(matrix[np.ix_(free, free)]))
        unseen = vectors[:, values <= 1e4 * EPSILON * values.max(initial=0)]
        matrix[np.ix_(free, free)] += values.max(initial=0) * unseen @ unseen.T
        self._factor = Cholesky(matrix, system.ridges.min())

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self._factor.solve(vectors)

    def forms(self, rows: Linearization) -> np.ndarray:
        if not self._single:
            return rows.quadratic_forms(self._factor.inverse)
        norms = [self._factor.squared_norms(_single_jacobian(part).T) for _, part in rows.chunks(rows.size)]
        return np.concatenate(norms)[:, None, None]


def _single_jacobian(rows: Linearization) -> np.ndarray:
    """(n, p) for one output."""
    if len(rows.blocks) == 1 and np.array_equal(rows.columns, np.arange(rows.size)):  # no columns need moving
        return rows.backend.numpy(rows.blocks[0].jacobian())[:, 0]
    return rows.jacobian()[:, 0]


def _single_moment(root: Linearization) -> np.ndarray:
    """With one output a Jacobian is no larger than its factors, and BLAS's symmetric product halves the work."""
    total = np.zeros((root.size, root.size))
    for _, part in root.chunks(root.size):
        jacobian = _single_jacobian(part)
        total += jacobian.T @ jacobian
    return total


class SampleSide(Inverse):
    """Factorises P = (WWᵀ + nw·I)⁻¹, of side nR, and uses nw·M⁻¹ = I − WᵀPW + YΓYᵀ.

    The last term frees the unpenalised coordinates E: with U = WE, Y = E − WᵀPU and Γ = (UᵀPU)⁺.
    """

    def __init__(self, system: System) -> None:
        super().__init__(system)
        root, free = system.root, np.flatnonzero(system.free)
        NUMPY.require(3.0 * root.outputs.size**2, f"Inverting the kernel of {root.outputs.size:,} outputs", _REMEDY)
        kernel = root.backend.numpy(root.lower_kernel())
        if system.ridge * _WORST_CONDITION < 100 * kernel.diagonal().max():
            raise LinAlgError  # dividing by so small a ridge would leave only rounding error
        kernel.flat[:: len(kernel) + 1] += system.ridge
        self._factor = Cholesky(kernel, system.ridge)
        self._freed = np.zeros((root.size, len(free)))
        self._freed[free, np.arange(len(free))] = 1
        self._coupling, self._reach = np.zeros((0, 0)), np.zeros((len(kernel), 0))
        if len(free):
            seen = root.jvp(self._freed).reshape(len(kernel), -1)
            self._reach = self._factor.solve(seen)
            self._coupling = pinvh(seen.T @ self._reach, rtol=1e4 * EPSILON)
            self._freed -= root.vjp(self._reach.reshape(*root.outputs.shape, -1))

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        root = self.system.root
        duals = self._factor.solve(root.jvp(vectors).reshape(root.outputs.size, -1))
        solved = vectors - root.vjp(duals.reshape(*root.outputs.shape, -1))
        if self._coupling.size:
            solved += self._freed @ (self._coupling @ (self._freed.T @ vectors))
        return solved / self.system.ridge

    def products(self, many: Linearization, few: Linearization) -> np.ndarray:
        root, products = self.system.root, many.kernel(few)
        for columns, part in few.chunks(root.outputs.size // 4):
            duals = self._factor.solve(part.kernel(root).T)
            for rows, others in many.chunks(root.outputs.size):
                products[rows, columns] -= others.kernel(root) @ duals
        if self._coupling.size:
            products += many.jvp(self._freed)[:, 0] @ self._coupling @ few.jvp(self._freed)[:, 0].T
        products /= self.system.ridge
        return products

    def leverage(self) -> np.ndarray:
        unexplained = self._factor.inverse.diagonal() - ((self._reach @ self._coupling) * self._reach).sum(axis=1)
        return (1 - self.system.ridge * unexplained).clip(0).reshape(self.system.root.outputs.shape).sum(axis=1)

    def _numbers_per_group(self, size: int) -> float:
        return size * self.system.factors.shape[2] * self.system.root.outputs.size / 2

    def _moves(self, rows: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        root, ridge, inverse = self.system.root, self.system.ridge, self._factor.inverse
        part, count, inner = self.system.linearization.take(rows.ravel()), len(rows), root.outputs.shape[1]
        places = (rows[:, :, None] * inner + np.arange(inner)).reshape(count, -1)
        stacked = gradients.reshape(count, -1, 1)
        kernel = part.kernel(root).reshape(count, -1, len(inverse))
        freed = (part.jvp(self._freed) if self._coupling.size else np.zeros(0)).reshape(*kernel.shape[:2], -1)
        reach = self._reach[places]
        crossed = kernel @ inverse[places].mT + freed @ self._coupling @ reach.mT
        unexplained = ridge * (inverse[places[:, :, None], places[:, None, :]] - reach @ self._coupling @ reach.mT)
        explained = kernel @ ((stacked.mT @ kernel)[:, 0] @ inverse)[:, :, None]
        first = _own_kernels(part, count) @ stacked - explained + freed @ (self._coupling @ (freed.mT @ stacked))
        return first / ridge + second_order_moves(crossed, unexplained, stacked)


def _own_kernels(rows: Linearization, groups: int) -> np.ndarray:
    """JJᵀ within each of some consecutive groups of equal size."""
    if len(rows) == groups:
        return rows.quadratic_forms()
    return np.stack([rows.take(each).kernel() for each in np.arange(len(rows)).reshape(groups, -1)])


class OnRange(Inverse):
    """M = V·diag(values)·Vᵀ on the range of H and the unpenalised coordinates. What lies outside is dropped.

    `spectrum` is that of H, with its eigenvectors, and may be the full Hessian's.
    """

    def __init__(self, system: System, spectrum: Spectrum) -> None:
        super().__init__(system)
        assert spectrum.eigenvectors is not None
        rows, self.is_gauss_newton = len(system.linearization), spectrum.kind == "gauss-newton"
        self.basis, self.values = spectrum.eigenvectors, rows * spectrum.nonzero + system.ridge
        if system.ridge and system.free.any():
            self._spare_free(rows * spectrum.tolerance)

    def _spare_free(self, tolerance: float) -> None:
        free, ridge = np.flatnonzero(self.system.free), self.system.ridge
        beyond = -self.basis @ self.basis[free].T
        beyond[free, np.arange(len(free))] += 1
        directions, lengths, _ = np.linalg.svd(beyond, full_matrices=False)
        basis = np.hstack([self.basis, directions[:, lengths > 1e-6]])
        penalised = np.append(self.values, np.full(basis.shape[1] - len(self.values), ridge))
        values, rotation = np.linalg.eigh(np.diag(penalised) - ridge * basis[free].T @ basis[free])
        seen = np.abs(values) > max(tolerance, 1e4 * EPSILON * ridge)
        self.basis, self.values = basis @ rotation[:, seen], values[seen]

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self.basis @ (self.basis.T @ vectors / self.values[:, None])

    def coordinates(self, rows: Linearization) -> Iterator[tuple[slice, np.ndarray]]:
        """Some columns of V at a time, and the (n′, K, m) product JV with them."""
        for span in spans(len(self.values), np.clip(CHUNK / rows.outputs.size, 32, 128)):
            yield span, rows.jvp(self.basis[:, span])

    def forms(self, rows: Linearization) -> np.ndarray:
        forms = np.zeros((*rows.shape, rows.shape[1]))
        for span, part in self.coordinates(rows):
            forms += (part / self.values[span]) @ part.mT
        return forms
