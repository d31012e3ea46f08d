"""The processes that draw a command's report."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from commands import command, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="there are none elsewhere")
JOB = ("calibrate", "hindcast.nc", "--method", "scale", "--threshold", 11, "--threads", 2)
SCRIPT = """
import os, signal, threading, warnings
from xuncert.jobs.standby import Standby, in_halves

job = os.getpid()
def where(item=None): return item, os.getpid()
def shared(): return in_halves(where, "abcde")
def dying(): return "redone" if os.getpid() == job else os.kill(os.getpid(), signal.SIGKILL)
def failing(): raise KeyError("the real cause")
def warning(): warnings.warn("take care")
def result(call):
    (standby := Standby()).start(int)
    try:
        return standby.begin(call)()
    finally:
        standby.close()
"""


def run(statements):
    """In a process of its own, which has one thread."""
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT + statements], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_two_copies_share_the_items_and_keep_their_order():
    run(
        "items, processes = zip(*result(shared))\n"
        "assert items == tuple('abcde') and len(set(processes) - {job}) == 2"
    )


def test_the_job_makes_the_call_itself_if_the_copy_dies_or_fails():
    printed = run(
        "print(result(dying), result(lambda: 'unsent'))\n"
        "try: result(failing)\n"
        "except KeyError as error: print(error)\n"
        "result(warning)"
    )
    assert printed.stdout == "redone unsent\n'the real cause'\n"
    assert printed.stderr.count("UserWarning: take care") == 1


def test_a_process_with_other_threads_is_not_forked():
    run(
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "assert {process for _, process in result(shared)} == {job}"
    )


def test_the_report_is_the_same_but_the_command_draws_none_of_it(hindcast):
    tell = "import atexit, sys; atexit.register(lambda: print('xuncert.plot' in sys.modules))"
    out, _ = start(*JOB, before=tell).communicate()
    assert out.endswith("False\n")
    command(*JOB, "-o", "alone")
    assert Path("out/report.html").read_bytes() == Path("alone/report.html").read_bytes()


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_no_process_outlives_a_command_that_is_stopped(hindcast, how):
    wait_at_the_scores = (
        "import signal, sys, time\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "sys.addaudithook(lambda event, args: event == 'os.rename' and 'scores.csv' in str(args[1])"
        " and time.sleep(60))"
    )
    process = start(*JOB, before=wait_at_the_scores)
    assert any(line.startswith("scores: started") for line in process.stderr)
    assert psutil.Process(process.pid).children()
    os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else process.kill()
    _, err = process.communicate(timeout=50)  # returns when every holder of the pipes has ended
    assert process.returncode != 0
    assert "Traceback" not in err
    assert not Path("out/report.html").exists()
