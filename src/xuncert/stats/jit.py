"""How every kernel is compiled.

Kernels release the GIL, so that threads run them side by side, and are cached on disk. Never put
one in a dask graph: a pickled kernel loses its cache, and each worker compiles it again. Put a
module-level function that calls it there instead.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a loop over many cases."""
    return cast(F, numba.njit(function, nogil=True, cache=True, error_model="numpy"))


def inline(function: F) -> F:
    """Compile a few lines that kernels call for every case, into those kernels."""
    return cast(F, numba.njit(function, forceinline=True, error_model="numpy"))
