"""Run the command line as a user does."""

import contextlib
import io
import signal
import subprocess
import sys
from typing import NamedTuple
from unittest import mock

from xuncert.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str


def command(*arguments, ok=True):
    """In this process, which saves the imports. An exception here would be a traceback there."""
    out, err = io.StringIO(), io.StringIO()
    handler = signal.getsignal(signal.SIGTERM)
    with (
        mock.patch.object(sys, "argv", ["xuncert", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            result = Result(stop.code or 0, out.getvalue(), err.getvalue())
        finally:
            signal.signal(signal.SIGTERM, handler)
    assert (result.code == 0) == ok, result.err
    return result


def start(*arguments, before=""):
    """In a process group of its own, after the Python statements `before`."""
    code = f"{before}\nfrom xuncert.__main__ import run\nrun()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
