"""LAPACK calls that work in place and release the GIL, so that a sweep's threads run side by side.

SciPy's Python wrappers hold the GIL and NumPy's copy the matrix, so these call SciPy's Cython interface by address.
A C-ordered lower triangle is Fortran's upper one.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from doubledescent.analysis.backend import NUMPY

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def eigenvalues(lower: np.ndarray) -> np.ndarray:
    """Ascending eigenvalues from the lower triangle, which is overwritten.

    >>> eigenvalues(np.array([[2.0, 0.0], [1.0, 2.0]]))
    array([1., 3.])
    """
    lower, size = np.ascontiguousarray(lower, dtype=np.float64), len(lower)
    values, work, info = np.empty(size), np.empty(66 * size + 1), np.zeros(1, np.intc)
    # From the other triangle the reduction shares its work better between threads, which more than pays for the copy.
    _call("dsyev", b"N", b"L", size, NUMPY.mirror(lower), max(size, 1), values, work, len(work), info)
    if info[0]:
        raise np.linalg.LinAlgError("The eigenvalues did not converge.")
    return values


def symmetric_product(lower: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """A·v from A's C-ordered lower triangle."""
    size, product = len(lower), np.zeros(len(lower))
    _call("dsymv", b"U", size, 1.0, lower, size, np.ascontiguousarray(vector), 1, 0.0, product, 1)
    return product


def add_gram(total: np.ndarray, rows: np.ndarray) -> None:
    """Add rows·rowsᵀ to the lower triangle of `total`, which may be a block of a larger C-ordered matrix."""
    (size, length), stride = rows.shape, max(total.strides[0] // total.itemsize, len(rows))
    _call("dsyrk", b"U", b"T", size, length, 1.0, np.ascontiguousarray(rows), length, 1.0, total, stride)


def cholesky(lower: np.ndarray) -> np.ndarray:
    """L with A = LLᵀ, written over A's C-ordered lower triangle. It raises LinAlgError unless A is definite."""
    info = np.zeros(1, np.intc)
    _call("dpotrf", b"U", len(lower), lower, len(lower), info)
    if info[0]:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return lower


def triangular_inverse(lower: np.ndarray) -> np.ndarray:
    """L⁻¹, written over the C-ordered lower triangular L. It raises LinAlgError if L is singular.

    >>> triangular_inverse(cholesky(np.array([[1.0, 0.0], [1.0, 5.0]])))
    array([[ 1. ,  0. ],
           [-0.5,  0.5]])
    """
    info = np.zeros(1, np.intc)
    _call("dtrtri", b"U", b"N", len(lower), lower, len(lower), info)
    if info[0]:
        raise np.linalg.LinAlgError("The matrix is singular.")
    return lower


def triangular_product(rows: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """rows·Lᵀ for a lower triangular L, written over the rows. Both are C-ordered."""
    _call("dtrmm", b"L", b"U", b"T", b"N", len(lower), len(rows), 1.0, lower, len(lower), rows, len(lower))
    return rows


class DefiniteFactor:
    """Solves with the `cholesky` factor, as `IndefiniteFactor` does with its own.

    >>> DefiniteFactor(np.array([[1.0, 0.0], [1.0, 2.0]])).solve(np.array([2.0, 3.0]))
    array([1., 1.])
    """

    singular = False

    def __init__(self, lower: np.ndarray) -> None:
        self.factor, self.positive = cholesky(lower), len(lower)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """A⁻¹v. LAPACK's own solver is made for many vectors, and takes several times as long on one."""
        size, solution = len(self.factor), np.array(vector, dtype=np.float64)
        for transposed in (b"T", b"N"):
            _call("dtrsv", b"U", transposed, b"N", size, self.factor, size, solution, 1)
        return solution


class IndefiniteFactor:
    """A = LDLᵀ with 1 × 1 and 2 × 2 pivots, written over A's C-ordered lower triangle.

    >>> factor = IndefiniteFactor(np.array([[0.0, 0.0], [2.0, 0.0]]))
    >>> factor.positive, factor.solve(np.array([2.0, 4.0]))
    (1, array([2., 1.]))
    """

    def __init__(self, lower: np.ndarray) -> None:
        size, info = len(lower), np.zeros(1, np.intc)
        self.factor, self.pivots, work = lower, np.zeros(size, np.intc), np.empty(64 * size)
        _call("dsytrf", b"U", size, lower, size, self.pivots, work, len(work), info)
        self.singular = bool(info[0])

    @property
    def positive(self) -> int:
        """The number of A's positive eigenvalues, by Sylvester's law of inertia. A 2 × 2 pivot has one of each sign."""
        single = self.pivots > 0
        return int((self.factor.diagonal()[single] > 0).sum() + (~single).sum() // 2)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """A⁻¹v."""
        size, solution = len(self.factor), np.array(vector, dtype=np.float64)
        _call("dsytrs", b"U", size, 1, self.factor, size, self.pivots, solution, size, np.zeros(1, np.intc))
        return solution


def _call(name: str, *arguments: bytes | int | float | np.ndarray) -> None:
    _routine(name, len(arguments))(*map(_pointer, arguments))


def _pointer(argument: bytes | int | float | np.ndarray) -> Any:
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data
    if isinstance(argument, bytes):
        return argument
    return ctypes.byref(ctypes.c_double(argument) if isinstance(argument, float) else ctypes.c_int(argument))


@cache
def _routine(name: str, arguments: int) -> Any:
    capsule = cython_lapack.__pyx_capi__.get(name) or cython_blas.__pyx_capi__[name]
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(_capsule_address(capsule, _capsule_name(capsule)))
