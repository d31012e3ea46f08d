"""The command line, from a file to rasters, beside a script that writes the same cube and maps."""

import compileall
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Comparison, cube

import xuncert

SCRIPT = Path(__file__).with_name("peer_pipeline.py")


def comparisons(cell_steps: int) -> Iterator[Comparison]:
    # As pip has done for the script's libraries. An editable install may have no bytecode.
    compileall.compile_dir(xuncert.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "hindcast.nc"), Path(folder, "out")
        cube(cell_steps, inits=10).to_netcdf(source)

        def run(*arguments: object) -> None:
            shutil.rmtree(out, ignore_errors=True)
            subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)

        command = ("-m", "xuncert", "calibrate", source, "--threshold", 22, "-o", out)
        yield Comparison(
            "`xuncert calibrate --method conformal`",
            {"command": lambda: run(*command, "--method", "conformal")},
            {"a script": lambda: run(SCRIPT, source, 22, out)},
        )
        yield Comparison("`xuncert calibrate`", {"command": lambda: run(*command)})
        yield Comparison(
            "`xuncert verify`",
            {
                "command": lambda: run(
                    "-m", "xuncert", "verify", source, "--threshold", 22, "-o", out
                )
            },
        )
