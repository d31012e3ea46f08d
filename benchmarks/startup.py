"""How long the package, its help and its demo take to start: `python benchmarks/startup.py`."""

import compileall
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from functools import partial

from harness import seconds

import xuncert


def python(*arguments: str, **environment: str) -> None:
    command = [sys.executable, *arguments]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)


def main() -> None:
    for folder in (sysconfig.get_path("purelib"), *xuncert.__path__):
        compileall.compile_dir(folder, quiet=2)  # pip does this as it installs, but uv does not
    base = seconds(partial(python, "-c", "import xarray"), 5)
    print(f"import xarray: {base:.2f} s")
    starts = {"import xuncert": ("-c", "import xuncert"), "xuncert --help": ("-m", "xuncert", "-h")}
    for name, arguments in starts.items():
        print(f"{name}: {seconds(partial(python, *arguments), 5) - base:+.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        for use in ("first", "second"):
            start = time.perf_counter()
            python("-m", "xuncert", "run", "demo", "-o", f"{folder}/{use}", NUMBA_CACHE_DIR=folder)
            print(f"the demo, {use} use: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
