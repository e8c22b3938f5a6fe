"""Exact spectra of JᵀJ/n, from whichever of JᵀJ and JJᵀ is smaller. The two share their non-zero eigenvalues."""

from dataclasses import dataclass, replace

import numpy as np

from doubledescent.analysis.backend import NUMPY, Array, Backend
from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.spectrum import EPSILON, Spectrum, gram_resolution
from doubledescent.errors import InputError
from doubledescent.losses import Loss, dense_targets

TOO_LARGE = 'Use fewer rows, parameters="last-layer", or top eigenvalues from operator().'
TARGET_NOISE = 1e-6  # float32 rows of probabilities sum to one only this nearly
# Below this share of λ_max, a Gram matrix's rounding errors may leave an eigenvalue fewer than four digits. From the
# side given, the tolerance stands far enough above those errors.
BLURRED, SHARP_SIDE = 3e4 * EPSILON, 1000


@dataclass(frozen=True)
class Cost:
    """Peak memory in bytes, and a rough time on one core."""

    bytes: float
    seconds: float


def spectrum_cost(parameters: int, rows: int, outputs: int, linear: bool = False) -> Cost:
    """What `gauss_newton_spectrum` takes on dense layers. `linear` is for a linear model under squared loss.

    Under cross-entropy, or with one-hot targets projected, `outputs` is K − 1.
    """
    if linear:
        parameters, outputs = parameters // outputs, 1
    size = float(min(parameters, rows * outputs))
    units = parameters**0.5  # about the summed widths of the layers
    gram = size**2 * (rows if size == parameters else units) + 2.0 * rows * parameters
    return Cost(8 * (2 * size**2 + 3 * rows * outputs * units), 1e-3 + gram / 2e10 + size**3 / 1.4e10)


def gauss_newton_spectrum(linearization: Linearization, loss: Loss, y: np.ndarray, project: bool = False) -> Spectrum:
    """The spectrum of (1/n) Σ JᵢᵀΛᵢJᵢ. `project` keeps only the output directions in which the targets vary."""
    return gram_spectrum(whitened(linearization, loss, y, project))


def whitened(linearization: Linearization, loss: Loss, y: np.ndarray, project: bool = False) -> Linearization:
    """The linearization with the Jacobians Λᵢ^½Jᵢ, whose JᵀJ/n is the Gauss-Newton matrix."""
    rows, count = linearization.shape
    numbers = 4.0 * count**2 * (rows if loss.constant_hessian is None else 1)
    NUMPY.require(numbers, f"The loss's Hessians in {count:,} outputs", "Use fewer rows, or operator().")
    basis = output_basis(loss, y, count, project)
    if loss.constant_hessian is not None:
        return linearization.mix(np.sqrt(loss.constant_hessian) * basis)
    factors = loss.factors(linearization.outputs, y)
    return linearization.mix(factors @ (basis.T @ basis) if len(basis) < basis.shape[1] else factors)


def output_basis(loss: Loss, y: np.ndarray, outputs: int, project: bool) -> np.ndarray:
    """Orthonormal rows that span the output directions to keep."""
    return varying_directions(y, outputs) if project and not loss.softmax else np.eye(outputs)


def varying_directions(y: np.ndarray, outputs: int) -> np.ndarray:
    """Orthonormal rows that span the centred targets, or all directions if the targets are constant.

    >>> varying_directions(np.array([0, 1, 2, 1]), 3).shape
    (2, 3)
    """
    targets = dense_targets(y, outputs)
    _, spreads, directions = np.linalg.svd(targets - targets.mean(axis=0), full_matrices=False)
    varying = directions[spreads > TARGET_NOISE * spreads[0]]
    return varying if 0 < len(varying) < outputs else np.eye(outputs)


def gram_spectrum(linearization: Linearization, kind: str = "gauss-newton", vectors: bool = False) -> Spectrum:
    """The spectrum of JᵀJ/n, with the eigenvectors of the non-zero eigenvalues if `vectors`."""
    if vectors:
        return _with_vectors(linearization, kind)
    if (factors := linearization.kronecker()) is not None:
        values = np.outer(*(_gram_eigenvalues(factor, linearization.backend) for factor in factors)).ravel()
    else:
        values = linearization.backend.eigenvalues(smaller_gram(linearization))
    return _spectrum_of(values, linearization, kind)


def singular_spectrum(linearization: Linearization, kind: str = "gauss-newton") -> Spectrum:
    """The spectrum of JᵀJ/n from the singular values of J, which resolve the square of the usual tolerance."""
    backend, shape = linearization.backend, (linearization.outputs.size, linearization.size)
    factors = linearization.kronecker() or (linearization.jacobian().reshape(shape), np.eye(1))
    first, second = (backend.numpy(backend.xp.linalg.svdvals(backend.array(checked(each)))) for each in factors)
    values = np.outer(first, second).ravel() ** 2 / len(linearization)
    return Spectrum.of(values, linearization.size, resolution_of(linearization) ** 2, kind)


def resolution_of(linearization: Linearization) -> float:
    """The tolerance of the linearization's Gram matrices, over λ_max."""
    return gram_resolution(linearization.outputs.size, linearization.size)


def smaller_gram(linearization: Linearization) -> Array:
    """The lower triangle of the smaller of JJᵀ and JᵀJ, less the rows that are zero to rounding error."""
    backend, rows, columns = linearization.backend, linearization.outputs.size, len(linearization.columns)
    require_gram(linearization, rows)
    if columns <= rows <= 1.5 * columns + 500 and linearization.dense_layers:
        # Saturated rows can make the sample side the smaller after all.
        rows = len(_significant(np.einsum("ikk->ik", linearization.quadratic_forms()).ravel()))
    gram = linearization.lower_kernel() if rows < columns else linearization.lower_moment()
    keep = _significant(backend.numpy(gram.diagonal()))
    return gram if len(keep) > 0.98 * len(gram) else gram[keep[:, None], keep]


def require_gram(linearization: Linearization, rows: int) -> None:
    """Refuse a spectrum if the smaller Gram matrix of a Jacobian with that many rows does not fit."""
    what = f"The spectrum of a {rows:,} × {linearization.size:,} Jacobian"
    linearization.backend.require(2.0 * min(rows, linearization.size) ** 2, what, TOO_LARGE)


def checked(values: np.ndarray) -> np.ndarray:
    """The values, if all are finite."""
    if not np.isfinite(values).all():
        raise InputError("The model's outputs or derivatives are not finite. Has its training diverged?")
    return values


def _significant(diagonal: np.ndarray) -> np.ndarray:
    """Indices to keep of a Gram matrix. The others' trace, which bounds an eigenvalue's change, is lost in rounding."""
    order = np.argsort(checked(diagonal))
    return np.sort(order[np.cumsum(diagonal[order]) > 0.01 * EPSILON * diagonal.max(initial=0)])


def _gram_eigenvalues(matrix: np.ndarray, backend: Backend = NUMPY) -> np.ndarray:
    backend.require(2.0 * min(matrix.shape) ** 2, f"The spectrum of {matrix.shape[1]:,} features", TOO_LARGE)
    wide = backend.array(checked(matrix if len(matrix) < matrix.shape[1] else matrix.T))
    return backend.eigenvalues(wide @ wide.T)


def _spectrum_of(values: np.ndarray, linearization: Linearization, kind: str) -> Spectrum:
    """From a Gram matrix's eigenvalues. Those around λ_r are measured again if rounding has blurred them."""
    values, resolution = np.sort(values), resolution_of(linearization)
    largest = values.max(initial=0)
    smallest = values[values > resolution * largest].min(initial=np.inf)
    if smallest < BLURRED * largest and min(linearization.outputs.size, linearization.size) < SHARP_SIDE:
        first, stop = np.searchsorted(values, [resolution * largest / 8, 4 * smallest])
        values[first:stop] = _ritz_values(linearization, first - len(values), stop - len(values))
    return Spectrum.of(values / len(linearization), linearization.size, resolution, kind)


def _ritz_values(linearization: Linearization, first: int, stop: int) -> np.ndarray:
    """Some ascending eigenvalues of JᵀJ, by negative indices, from J itself on the Gram matrix's eigenvectors.

    The vectors' errors enter only squared.
    """
    from scipy.linalg import eigh

    by_rows = linearization.outputs.size < linearization.size
    gram = linearization.kernel() if by_rows else linearization.moment()
    vectors = eigh(gram, subset_by_index=(len(gram) + first, len(gram) + stop - 1))[1]
    images = linearization.vjp(vectors.reshape(*linearization.shape, -1)) if by_rows else linearization.jvp(vectors)
    return np.linalg.svdvals(images.reshape(-1, stop - first))[::-1] ** 2


def _with_vectors(linearization: Linearization, kind: str) -> Spectrum:
    backend, rows, size = linearization.backend, linearization.outputs.size, linearization.size
    backend.require(5.0 * min(rows, size) * size, f"A full set of eigenvectors of {size:,} parameters", TOO_LARGE)
    gram = linearization.kernel() if rows < size else linearization.moment()
    values, vectors = backend.eigenpairs(backend.array(checked(gram)))
    spectrum = _spectrum_of(values, linearization, kind)
    vectors = vectors[:, ::-1][:, : spectrum.rank].copy()
    if rows < size and spectrum.rank:
        vectors = linearization.vjp(vectors.reshape(*linearization.outputs.shape, -1))
        vectors /= np.sqrt(np.einsum("ij,ij->j", vectors, vectors))
    return replace(spectrum, eigenvectors=vectors.reshape(size, spectrum.rank))
