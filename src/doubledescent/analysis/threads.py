"""Keeping thread pools out of each other's way.

NumPy, SciPy and torch each bring a pool as large as the machine, whose idle threads spin for a while after a call.
Work that hops between them in short steps then waits for cores, and can take ten times as long as on one thread.
"""

import math
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

from doubledescent.analysis.backend import NUMPY
from doubledescent.analysis.linearization import Linearization

_SHORT_SIDE = 1400  # of the matrix to decompose

_lock = threading.Lock()
_limits: list[Any] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Also makes sums independent of the core count. The setting is the process's, so the last to leave restores it."""
    import scipy.linalg  # noqa: F401  (only libraries that are already loaded can be limited)

    with _lock:
        _limits.append(_limits[0] if _limits else _pools(len(sys.modules)).limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()


def threads_for(linearization: Linearization) -> AbstractContextManager[None]:
    """One BLAS thread for an analysis that is too short to gain from more."""
    side, length = sorted((math.prod(linearization.shape), linearization.size))
    # Other backends sum over the long side in a pool of their own.
    short = side <= _SHORT_SIDE and (linearization.backend is not NUMPY or side**2 * length <= _SHORT_SIDE**3)
    return one_blas_thread() if short else nullcontext()


@lru_cache(maxsize=1)
def _pools(modules_loaded: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, and only an import adds one."""
    return ThreadpoolController()
