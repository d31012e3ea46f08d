"""A second process, which loads the plotting libraries while a job starts, and draws its report.

Imports and matplotlib hold the GIL, so no thread can do that. The process writes no file. Should it
fail in any way, the job makes the call itself, and so meets any real error in the usual place.
"""

import contextlib
import gc
import importlib
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import TypeVar

T = TypeVar("T")
_LOADED = ("xuncert.jobs.report", "xuncert.plot", "dask.array")


class Standby:
    """Makes one call in another process. Until it is started, and once closed, it does nothing."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )

    def begin(self, call: Callable[[], T]) -> Callable[[], T]:
        """Set `call` going, which must pickle. Returns a function that waits for its result."""
        if self._process is None or self._process.stdin is None:
            return call
        with contextlib.suppress(OSError), self._process.stdin as requests:
            pickle.dump(call, requests, pickle.HIGHEST_PROTOCOL)
        return partial(self._result, call)

    def close(self) -> None:
        if self._process is not None:
            with contextlib.suppress(OSError), self._process as process:
                process.kill()
        self._process = None

    def _result(self, call: Callable[[], T]) -> T:
        assert self._process is not None
        assert self._process.stdout is not None
        result: T
        try:
            result, cautions = pickle.load(self._process.stdout)
        except Exception:  # it ended without an answer
            self.close()
        else:
            for caution in cautions:
                warnings.warn(caution, stacklevel=1)
            return result
        return call()


def _serve() -> None:
    """If the job is killed, the pipes close, and this ends."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    gc.disable()
    for name in _LOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    call = pickle.load(sys.stdin.buffer)
    with warnings.catch_warnings(record=True) as caught:
        result = call()
    pickle.dump((result, [each.message for each in caught]), answers)
    answers.flush()


if __name__ == "__main__":
    _serve()
