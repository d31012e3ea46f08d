"""The program `xuncert`, which `python -m xuncert` also runs."""

import gc
import logging

from xuncert.cli import main
from xuncert.cli.display import console


class _Printer(logging.Handler):
    """Prints a message above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        console(stderr=True).print(record.getMessage())


def run() -> None:
    compiling = logging.getLogger("xuncert.stats.jit")
    compiling.setLevel(logging.INFO)
    compiling.addHandler(_Printer())
    try:
        main()
    finally:
        gc.freeze()  # spares the exit a search for garbage among the libraries' objects


if __name__ == "__main__":
    run()
