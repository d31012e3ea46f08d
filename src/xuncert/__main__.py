"""The program `xuncert`: the command line, and what may be done only to a process of its own."""

import atexit
import gc
import os
import sys


def run() -> None:
    from xuncert.cli import main

    try:
        main()
    except SystemExit as stop:
        if not stop.code:
            atexit.register(_leave)
        raise
    finally:
        gc.freeze()  # or Python would collect what is about to go anyway


def _leave() -> None:
    """Threads have ended. Clean up as usual, but skip freeing each object of every library."""
    atexit.unregister(_leave)
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(0)


if __name__ == "__main__":
    run()
