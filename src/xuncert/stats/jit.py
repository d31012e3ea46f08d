"""Decorators that compile functions with numba.

Kernels release the GIL, so that threads run them in parallel, and are cached on disk. Never put
a kernel in a dask graph: a pickled kernel loses its cache, and each worker compiles it again.
Put a module-level function that calls the kernel in the graph instead.
"""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from xuncert.stats.cache import enable_cache

F = TypeVar("F", bound=Callable[..., Any])


class _CompilingNotice(event.Listener):
    """Logs, once in a process, that a kernel is not in the cache. The commands print this."""

    has_told = False

    def on_start(self, started: event.Event) -> None:
        if not self.has_told and started.data["dispatcher"].__module__.startswith("xuncert."):
            self.has_told = True
            logging.getLogger(__name__).info(
                "Compiling code for this computer, which can take half a minute. "
                "It is kept, so later runs are quicker."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilingNotice())


def kernel(function: F, **options: Any) -> F:
    """Compile a loop over many cases. The options go to `numba.njit`."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    enable_cache(dispatcher)
    return cast(F, dispatcher)


def summing_kernel(function: F) -> F:
    """Compile a loop of long sums, which vectorise only if they may be added in any order."""
    return kernel(function, fastmath={"reassoc", "contract"})


def inline(function: F) -> F:
    """Compile a small function into each kernel that calls it."""
    # Unless fastmath is given, numba takes it from whichever kernel calls the function first.
    return cast(F, numba.njit(function, error_model="numpy", forceinline=True, fastmath=False))


@inline
def add_int32(count: Any, flag: Any) -> Any:
    """Add a flag to a 32-bit count. numba would widen the sum to 64 bits, which is slower."""
    return np.int32(count + np.int32(flag))
