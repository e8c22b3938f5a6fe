"""The curvature of one model's mean loss on its training rows: H = H_o + H_f, as matrices, spectra and operators."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.second_order import matrix_of
from doubledescent.analysis.spectra import (
    TOO_LARGE,
    checked,
    gram_spectrum,
    output_basis,
    require_gram,
    resolution_of,
    singular_spectrum,
    whitened,
)
from doubledescent.analysis.spectrum import TITLES, Spectrum, gram_resolution
from doubledescent.analysis.threads import threads_for
from doubledescent.errors import InputError, check_choice
from doubledescent.losses import Loss
from doubledescent.results import Result

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


@dataclass(frozen=True, eq=False, repr=False)
class Curvature(Result):
    """A model's mean loss around its parameters. Weight decay is recorded here, but added to no matrix.

    A matrix's `kind` is one of:

    - "gauss-newton": H_o = (1/n) Σ JᵢᵀΛᵢJᵢ
    - "functional": H_f = (1/n) Σᵢ Σₖ gᵢₖ∇²fₖ(xᵢ)
    - "hessian": H_o + H_f
    - "jacobian-covariance": (1/n) Σ JᵢᵀJᵢ, not centred
    - "gradient-covariance": (1/n) Σ ∇ℓᵢ∇ℓᵢᵀ, not centred
    """

    linearization: Linearization
    loss: Loss
    y: np.ndarray  # as the loss takes it
    weight_decay: float = 0.0
    _: KW_ONLY
    unpenalised: np.ndarray | None = None  # (p,) mask of the parameters that weight decay spares
    groups: np.ndarray | None = None  # (n,)
    index: np.ndarray | None = None  # (n,): where each row stands in the data that it came from
    initial: Callable[[], Linearization] | None = None  # the model before training, on the same rows
    # From other data in any form that the user may give, to the model on those rows and their encoded targets.
    on_rows: Callable[[Any], tuple[Linearization, np.ndarray]] | None = None
    on_inputs: Callable[[Any], Linearization] | None = None  # the same for inputs with no targets
    # From row indices, to the (n, K) outputs on all n rows of a model that was trained on those alone.
    retrain: Callable[[np.ndarray], np.ndarray] | None = None
    outputs_of: Callable[[Any], np.ndarray] | None = None  # (n, K) outputs of another model of the user's kind
    summed_learning_rate: float | None = None  # over all steps of training, on the mean loss
    _spectra: dict[tuple[Any, ...], Spectrum] = field(default_factory=dict, init=False)

    @property
    def outputs(self) -> np.ndarray:
        """(n, K) raw outputs."""
        return self.linearization.outputs

    @property
    def names(self) -> dict[str, slice]:
        """Where each parameter tensor stands in the rows of a matrix."""
        return self.linearization.names

    @property
    def mean_loss(self) -> float:
        """The loss on these rows, without weight decay."""
        return self.loss.mean(self.outputs, self.y)

    @property
    def penalties(self) -> np.ndarray:
        """(p,): each parameter's weight decay."""
        penalties = np.full(self.linearization.size, float(self.weight_decay))
        return penalties if self.unpenalised is None else np.where(self.unpenalised, 0.0, penalties)

    def gradient(self) -> np.ndarray:
        """(p,): the gradient of the mean loss with its weight decay, which is zero at a minimum."""
        return self.linearization.vjp(self._mean_gradients()) + self.penalties * self.linearization.parameters

    def spectrum(
        self, kind: str = "gauss-newton", *, project: bool = False, vectors: bool = False, precise: bool = False
    ) -> Spectrum:
        """All eigenvalues of a matrix, exactly, in float64.

        project: keep only the output directions in which the targets vary, which drops the one-hot dead direction.
        vectors: also give the eigenvectors of the non-zero eigenvalues.
        precise: use the singular values of the whole Jacobian, which resolve far smaller eigenvalues.
        """
        key = (check_choice("kind", kind, TITLES), project, precise)
        if vectors or key not in self._spectra:
            with threads_for(self.linearization, factorises=not vectors):
                found = self._spectrum(*key, vectors=vectors)
            self._spectra.setdefault(key, replace(found, eigenvectors=None))
            if vectors:
                return found
        return self._spectra[key]

    def matrix(self, kind: str = "gauss-newton", *, project: bool = False) -> np.ndarray:
        """The dense (p, p) matrix, with parameters in the model's own order."""
        linearization = self.linearization
        linearization.require_square(3 if kind == "hessian" else 2, f"The {TITLES[check_choice('kind', kind, TITLES)]}")
        if kind == "hessian":
            matrix = self.matrix("gauss-newton", project=project)
            matrix += self.matrix("functional", project=project)
        elif kind == "functional":
            second, weights = linearization.second_order, self._mean_gradients(project)
            matrix = second.matrix(weights, linearization.size) if second else np.zeros((linearization.size,) * 2)
        elif (root := self._root(kind, project)) is not None:
            matrix = root.moment()
            matrix /= len(root)
        else:
            matrix = matrix_of(self._product(kind, project), linearization.size, self.outputs.size + linearization.size)
        return matrix

    def operator(self, kind: str = "gauss-newton", *, project: bool = False) -> "LinearOperator":
        """The matrix as a SciPy operator, which never forms it. `scipy.sparse.linalg.eigsh` takes it."""
        from scipy.sparse.linalg import LinearOperator

        size, product = self.linearization.size, self._product(check_choice("kind", kind, TITLES), project)

        def apply(vectors: np.ndarray) -> np.ndarray:
            return product(np.asarray(vectors, dtype=np.float64).reshape(size, -1))

        return LinearOperator((size, size), matvec=apply, rmatvec=apply, matmat=apply, rmatmat=apply, dtype=np.float64)

    def kernel(self, other: Any = None) -> np.ndarray:
        """The empirical tangent kernel JJᵀ, (nK, nK) and sample-major, or (nK, n′K) against other inputs."""
        if other is None:
            return self.linearization.kernel()
        if self.on_inputs is None:
            raise InputError("This curvature cannot read other inputs. Make it with dd.curvature(model, data).")
        return self.linearization.kernel(self.on_inputs(other))

    def sentences(self) -> list[str]:
        rows, count = self.linearization.shape
        outputs = "one output" if count == 1 else f"{count:,} outputs"
        return [
            f"Curvature of {self.linearization.size:,} parameters on {rows:,} rows with {outputs} each.",
            f"Loss ({self.loss.name}) {self.mean_loss:.4g}, weight decay {self.weight_decay:.4g}.",
        ]

    def _projector(self, project: bool) -> np.ndarray:
        basis = output_basis(self.loss, self.y, self.outputs.shape[1], project)
        return basis.T @ basis

    def _mean_gradients(self, project: bool = False) -> np.ndarray:
        gradients = self.loss.gradients(self.outputs, self.y) / len(self.outputs)
        return gradients @ self._projector(project) if project else gradients

    def _root(self, kind: str, project: bool) -> Linearization | None:
        """The linearization whose JᵀJ/n is the matrix, if there is one."""
        if kind == "jacobian-covariance":
            return self.linearization.mix(self._projector(project)) if project else self.linearization
        if kind == "gradient-covariance":
            self.loss.require_rows("The gradient covariance")
            return self.linearization.mix(len(self.outputs) * self._mean_gradients(project)[:, None, :])
        is_gauss_newton = kind == "gauss-newton" or (kind == "hessian" and self.linearization.second_order is None)
        if is_gauss_newton and self.loss.has_factors(self.outputs, self.y):
            return whitened(self.linearization, self.loss, self.y, project)
        return None

    def _product(self, kind: str, project: bool) -> Callable[[np.ndarray], np.ndarray]:
        linearization, second = self.linearization, self.linearization.second_order
        if kind.endswith("covariance") and (root := self._root(kind, project)) is not None:
            return lambda vectors: root.vjp(root.jvp(vectors)) / len(root)
        if kind == "functional":
            weights = self._mean_gradients(project)
            return lambda vectors: second.product(weights, vectors) if second else np.zeros_like(vectors)
        if kind == "hessian":
            outer, functional = self._product("gauss-newton", project), self._product("functional", project)
            return lambda vectors: outer(vectors) + functional(vectors)
        weigh = self._output_product(project)
        return lambda vectors: linearization.vjp(weigh(linearization.jvp(vectors)))

    def _output_product(self, project: bool) -> Callable[[np.ndarray], np.ndarray]:
        """The mean loss's Hessian in all the outputs, applied to (n, K, m)."""
        keep = self._projector(project).__matmul__ if project else np.asarray
        return lambda moves: keep(self.loss.hessian_product(self.outputs, self.y, keep(moves))) / len(moves)

    def _spectrum(self, kind: str, project: bool, precise: bool, vectors: bool) -> Spectrum:
        linearization, (rows, count) = self.linearization, self.linearization.shape
        # Refuse before any pass over the rows. A linear model may need far less.
        if linearization.second_order is not None and kind in ("hessian", "functional"):
            linearization.require_square(5 if vectors else 3, f"The {TITLES[kind]}")
        elif linearization.second_order is not None:
            require_gram(linearization, rows * (1 if kind == "gradient-covariance" else max(count - 1, 1)))
        root = self._root(kind, project)
        if precise and (root is None or vectors):
            raise InputError("precise=True gives only eigenvalues of a positive semidefinite matrix. Leave it out.")
        if root is not None:
            return singular_spectrum(root, kind) if precise else gram_spectrum(root, kind, vectors)
        if kind == "functional" and linearization.second_order is None and not vectors:
            return Spectrum.of(np.zeros(0), linearization.size, 0.0, kind)
        if kind == "gauss-newton" and self.outputs.size < linearization.size and not vectors:
            return self._sample_side_spectrum(project)
        backend, size = linearization.backend, linearization.size
        linearization.require_square(5 if vectors else 3, f"The {TITLES[kind]}")
        matrix = backend.array(checked(self.matrix(kind, project=project)))
        values, basis = backend.eigenpairs(matrix) if vectors else (backend.eigenvalues(matrix), None)
        spectrum = Spectrum.of(values, size, gram_resolution(size, max(size, self.outputs.size)), kind)
        if basis is None:
            return spectrum
        return replace(spectrum, eigenvectors=basis[:, np.flatnonzero(np.abs(values) > spectrum.tolerance)[::-1]])

    def _sample_side_spectrum(self, project: bool) -> Spectrum:
        """For a loss whose Λ has no square root: with JJᵀ = LLᵀ, JᵀΛJ has the non-zero eigenvalues of LᵀΛL."""
        linearization, backend, size = self.linearization, self.linearization.backend, self.outputs.size
        backend.require(6.0 * size**2, f"The spectrum of {size:,} outputs", TOO_LARGE)
        values, basis = backend.eigenpairs(backend.array(checked(linearization.kernel())))
        basis *= np.sqrt(np.maximum(values, 0))
        weighed = self._output_product(project)(basis.reshape(*self.outputs.shape, size)).reshape(size, size)
        values = backend.eigenvalues(backend.array(basis).T @ backend.array(weighed))
        return Spectrum.of(values, linearization.size, resolution_of(linearization))
