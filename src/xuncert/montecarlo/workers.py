"""Where the runs are carried out: on the user's scheduler, on threads, or in processes.

Threads start at once and share memory, but many estimators hold Python's global lock and then use
one core in all. So a long job that leaves cores idle moves to processes, with equal results.
"""

import contextlib
import functools
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from dask.base import get_scheduler
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import ThreadpoolController

from xuncert.blocks import is_on_threads, thread_count

WORTH_PROCESSES = 4.0
"""The seconds that idle cores must be about to cost, to repay starting processes."""
MOST_IDLE = 0.3
"""Sending data to processes has its own cost, so this share of idle cores is put up with."""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_FALSE_ALARM = "`sklearn.utils.parallel.delayed` should be used with"


class Workers(contextlib.ExitStack):
    """The cores of one call, from its first run to its last."""

    def __init__(self) -> None:
        super().__init__()
        self._pool: Any = None
        self._arrivals: list[Future[int]] = []
        self._may_move = is_on_threads() and thread_count() > 1
        self.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        self.enter_context(guarded_warnings())

    @property
    def count(self) -> int:
        """The threads of the current cluster, or else of this machine."""
        client: Any = getattr(get_scheduler(), "__self__", None)
        return sum(client.nthreads().values()) if hasattr(client, "nthreads") else thread_count()

    @property
    def is_moving(self) -> bool:
        """Whether processes are starting. Work goes on meanwhile."""
        return not all(arrival.done() for arrival in self._arrivals)

    @property
    def scheduler(self) -> Any:
        """The processes, once the estimator has reached them; else None, for dask's current one."""
        failed = self.is_moving or any(arrival.exception() for arrival in self._arrivals)
        return None if failed else self._pool

    @contextlib.contextmanager
    def watching(self, remaining: float, cargo: Any) -> Iterator[None]:
        """Time some work, of which `remaining` times as much is to come, and perhaps move."""
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        idle = 1 - cpu / wall / thread_count()
        lost = idle * wall * remaining
        if self._may_move and remaining and idle > MOST_IDLE and lost > WORTH_PROCESSES:
            # Unlike multiprocessing, loky needs no `__main__` guard in the user's script.
            self._may_move, self._pool = False, ProcessPoolExecutor(self.count, env=_ONE_THREAD)
            self.callback(self._pool.shutdown, kill_workers=True)
            self._arrivals = [self._pool.submit(id, cargo) for _ in range(self.count)]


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
