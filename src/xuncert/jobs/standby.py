"""A copy of the command's process, which loads matplotlib while the job runs, and draws its report.

That work holds the GIL, so threads cannot share it, and a new interpreter would spend on imports
all that it saves. So this forks, where that is safe: on Linux, while there is just one thread.
A copy writes no file. If there is none, or it fails in any way, the job makes the call itself, and
so meets any real error in the usual place.
"""

import contextlib
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, BinaryIO, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Standby:
    """Makes one call in a copy of this process. Before `start` and after `close`, there is none."""

    def __init__(self) -> None:
        self._copy: _Copy | None = None

    def start(self, prepare: Callable[[], None]) -> None:
        """Make the copy, which calls `prepare` and waits."""
        self._copy = _copy(partial(_requested, prepare))

    def begin(self, call: Callable[[], T]) -> Callable[[], T]:
        """Send `call` to the copy. Returns a function that waits for its result."""
        if self._copy is None:
            return call
        with contextlib.suppress(Exception), self._copy.requests as requests:
            pickle.dump(call, requests, pickle.HIGHEST_PROTOCOL)
        return partial(self._copy.result, call)

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
        self._copy = None


def in_halves(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item. Within a standby process, a further copy takes every other one."""

    def half(first: int, *_: object) -> list[R]:
        return [function(item) for item in items[first::2]]

    if not _Copy.is_within or (other := _copy(partial(half, 1))) is None:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    with contextlib.closing(other):
        results[::2], results[1::2] = half(0), other.result(partial(half, 1))
    return results


def _requested(prepare: Callable[[], None], requests: BinaryIO) -> Any:
    prepare()
    return pickle.load(requests)()


def _copy(work: Callable[[BinaryIO], Any]) -> "_Copy | None":
    if sys.platform == "linux" and threading.active_count() == 1:
        with contextlib.suppress(OSError):  # no memory for it, or too many processes
            return _Copy(work)
    return None


class _Copy:
    """A forked process that answers with `work(requests)`. If its maker is killed, it soon ends."""

    is_within = False

    def __init__(self, work: Callable[[BinaryIO], Any]) -> None:
        (given, self.requests), (self._answers, answer) = _pipe(), _pipe()
        with given, answer:
            self._id = os.fork()
            if not self._id:
                try:
                    self._serve(work, given, answer)
                finally:
                    os._exit(0)  # never back into the job, even on Ctrl-C

    def result(self, instead: Callable[[], T]) -> T:
        result: T
        with contextlib.suppress(Exception):  # it ended without an answer
            result, cautions = pickle.load(self._answers)
            for caution in cautions:
                warnings.warn(caution, stacklevel=1)
            return result
        return instead()

    def close(self) -> None:
        self.requests.close()
        self._answers.close()
        with contextlib.suppress(OSError):  # it is gone already, if the caller ignores SIGCHLD
            os.kill(self._id, signal.SIGKILL)
            os.waitpid(self._id, 0)

    def _serve(self, work: Callable[[BinaryIO], Any], given: BinaryIO, answer: BinaryIO) -> None:
        _Copy.is_within = True
        self.requests.close()
        self._answers.close()
        with warnings.catch_warnings(record=True) as caught:
            result = work(given)
        pickle.dump((result, [each.message for each in caught]), answer)
        answer.flush()


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    out, into = os.pipe()
    return os.fdopen(out, "rb"), os.fdopen(into, "wb")
