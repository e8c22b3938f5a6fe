"""Keeping thread pools out of each other's way.

NumPy, SciPy and torch each bring a pool as large as the machine, whose idle threads spin for a while after a call.
Work that hops between them in short steps then waits for cores, and can take ten times as long as on one thread.
"""

import math
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from doubledescent.analysis.backend import NUMPY
from doubledescent.analysis.linearization import Linearization

_SHORT_SIDE, _MIDDLING_SIDE = 1200, 3000  # of the matrix to decompose

_lock = threading.Lock()
_holders, _original_threads = Counter[str](), dict[str, int]()  # by the library's path


def one_blas_thread() -> AbstractContextManager[None]:
    """Also makes sums independent of the core count."""
    return _one_thread("")


def threads_for(linearization: Linearization, factorises: bool = False) -> AbstractContextManager[None]:
    """One BLAS thread for a short analysis. A middling one that mostly `factorises` leaves the cores to SciPy."""
    side, length = sorted((math.prod(linearization.shape), linearization.size))
    # Other backends sum over the long side in a pool of their own. Dense layers do so once for all outputs.
    summed = side**2 * length / linearization.shape[1] if linearization.backend is NUMPY else 0
    if max(side**3, summed) <= _SHORT_SIDE**3:
        return one_blas_thread()
    return _one_thread("numpy") if factorises and side <= _MIDDLING_SIDE and 2 * summed <= side**3 else nullcontext()


@contextmanager
def _one_thread(package: str) -> Iterator[None]:
    """For the BLAS that a package bundles, or for all. A setting is the process's, so the last to leave restores it."""
    import scipy.linalg  # noqa: F401  (only libraries that are already loaded can be limited)

    with _lock:
        pools = [pool for pool in _blas_pools(len(sys.modules)) if not package or _is_bundled(pool.filepath, package)]
        for pool in pools:
            if not _holders[pool.filepath]:
                _original_threads[pool.filepath] = pool.num_threads
                pool.set_num_threads(1)
            _holders[pool.filepath] += 1
    try:
        yield
    finally:
        with _lock:
            for pool in pools:
                _holders[pool.filepath] -= 1
                if not _holders[pool.filepath]:
                    pool.set_num_threads(_original_threads[pool.filepath])


def _is_bundled(path: str, package: str) -> bool:
    """
    >>> _is_bundled("site/numpy.libs/blas.so", "numpy"), _is_bundled("envs/numpy/lib/blas.so", "numpy")
    (True, False)
    """
    return Path(path).parent.match(f"{package}.libs") or Path(path).parent.match(f"{package}/.dylibs")


@lru_cache(maxsize=1)
def _blas_pools(modules_loaded: int) -> list[Any]:
    """Finding the libraries takes milliseconds, and only an import adds one."""
    return ThreadpoolController().select(user_api="blas").lib_controllers
