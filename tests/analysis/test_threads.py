import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from doubledescent.analysis.factored import linear_linearization
from doubledescent.analysis.threads import one_blas_thread, threads_for


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_threads():
    with one_blas_thread():  # loads every library
        pass
    with threadpool_limits(2, user_api="blas"):
        yield


def test_the_last_to_leave_restores_the_setting_in_any_order(two_threads):
    first, second = one_blas_thread(), one_blas_thread()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert blas_threads() == {1}
    second.__exit__(None, None, None)
    assert blas_threads() == {2}


@pytest.mark.parametrize(("rows", "threads"), [(100, 1), (30_000, 2)])
def test_only_short_jobs_give_up_their_threads(two_threads, rows, threads):
    with threads_for(linear_linearization(np.zeros((rows, 100)), np.zeros((10, 100)))):
        assert blas_threads() == {threads}
