"""Where the runs are carried out: on the user's scheduler, on threads, or in processes.

Threads start at once and share memory, but many estimators hold Python's global lock and then use
one core in all. So a long job that leaves cores idle moves to processes, with equal results.
"""

import contextlib
import functools
import time
import warnings
from collections.abc import Iterator
from typing import Any

from dask.base import get_scheduler
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import ThreadpoolController

from xuncert.blocks import thread_count

WORTH_PROCESSES = 10.0
"""Seconds of work that repay starting processes."""
_BUSY = 0.9
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_FALSE_ALARM = "`sklearn.utils.parallel.delayed` should be used with"


class Workers(contextlib.ExitStack):
    """`scheduler` is for dask's calls; None is the current one."""

    def __init__(self) -> None:
        super().__init__()
        self.scheduler: Any = None
        self._may_move = get_scheduler() is None and thread_count() > 1
        self.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        self.enter_context(guarded_warnings())

    @property
    def count(self) -> int:
        """The threads of the current cluster, or else of this machine."""
        client: Any = getattr(get_scheduler(), "__self__", None)
        return sum(client.nthreads().values()) if hasattr(client, "nthreads") else thread_count()

    @contextlib.contextmanager
    def watching(self, remaining: float, cargo: Any) -> Iterator[None]:
        """Time some work, of which `remaining` times as much is to come, and perhaps move."""
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        idle = cpu < _BUSY * wall * thread_count()
        if self._may_move and idle and wall * remaining > WORTH_PROCESSES:
            self._may_move = False
            self._move(cargo)

    def _move(self, cargo: Any) -> None:
        """Unless the estimator cannot get there. loky needs no `__main__` guard in a script."""
        pool = ProcessPoolExecutor(thread_count(), env=_ONE_THREAD)
        self.callback(pool.shutdown, kill_workers=True)
        if not any(
            sent.exception() for sent in [pool.submit(id, cargo) for _ in range(self.count)]
        ):
            self.scheduler = pool


@contextlib.contextmanager
def guarded_warnings() -> Iterator[None]:
    """scikit-learn on threads garbles the warning filters, and then warns of it.

    This restores them afterwards. Meanwhile it shows each warning once, rather than once a run.
    """
    seen, show = set(), warnings.showwarning

    def show_once(message: Any, category: Any, *where: Any, **more: Any) -> None:
        if str(message) not in seen and not str(message).startswith(_FALSE_ALARM):
            seen.add(str(message))
            show(message, category, *where, **more)

    with warnings.catch_warnings():
        warnings.showwarning = show_once
        yield


def beside_others() -> Any:
    """A context for an estimator that runs while others do: OpenMP gets one thread."""
    return _thread_pools().select(user_api="openmp").limit(limits=1)


@functools.cache
def _thread_pools() -> Any:
    return ThreadpoolController()
