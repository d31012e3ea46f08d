"""Cached kernels are loaded without numba's compiler."""

import subprocess
import sys

import numba
import pytest
from synthetic import normal_forecast

import xuncert
from xuncert.stats.kernel_cache import _CHECKED

LOAD_ALL = """
import importlib, pkgutil, sys, numba, xuncert
loaded = 0
for found in pkgutil.walk_packages(xuncert.__path__, "xuncert."):
    for kernel in vars(importlib.import_module(found.name)).values():
        if isinstance(kernel, numba.core.dispatcher.Dispatcher) and kernel.stats.cache_path:
            for signature, *_ in kernel._cache._cache_file._load_index():
                loaded += kernel._cache.load_overload(signature, kernel.targetctx) is not None
print(loaded, "numba.np.polynomial" in sys.modules)
"""


def test_every_kernel_that_is_cached_links_without_the_compiler():
    if numba.version_info.short not in _CHECKED:
        pytest.skip("this release of numba loads kernels in its own way")
    xuncert.as_forecast(normal_forecast()).uncert.scores()
    done = subprocess.run([sys.executable, "-c", LOAD_ALL], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loaded, has_compiler = done.stdout.split()
    assert int(loaded) > 0
    assert has_compiler == "False"
