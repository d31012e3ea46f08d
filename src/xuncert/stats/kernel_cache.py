"""Load cached kernels without first loading numba's compiler, which takes a fifth of a second.

A kernel needs only numba's runtime, as long as it uses none of the typed containers, strings,
random numbers or linear algebra that the compiler links in. There is no public way to ask for this,
so it is done only in the release of numba that it was checked against. Others load as usual.
"""

from typing import Any

import numba

_CHECKED = {(0, 68)}


def quickly_loaded(kernel: Any) -> Any:
    if numba.version_info.short in _CHECKED and hasattr(kernel, "_cache"):  # unless JIT is off
        from numba.core.runtime.nrt import rtsys

        cache = kernel._cache

        def load(signature: Any, context: Any) -> Any:
            rtsys.initialize(context)
            with cache._guard_against_spurious_io_errors():
                return cache._load_overload(signature, context)

        cache.load_overload = load
    return kernel
