"""The command line: names for users, with no logic and no state."""

import gc
import io
import sys
from importlib.metadata import version

import typer

from xuncert.cli import calibration, catalog, inspect, mapping, verification
from xuncert.cli.display import show_error
from xuncert.cli.options import refuse_expanded_globs
from xuncert.errors import XuncertError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(catalog.run)
app.command()(calibration.calibrate)
app.command()(calibration.fit)
app.command()(verification.verify)
app.command("map")(mapping.map_)
app.command()(inspect.inspect)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"xuncert {version('xuncert')}")
        raise typer.Exit


@app.callback()
def _options(
    show_version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Calibrate, verify and map the uncertainty of gridded forecasts.

    To see it work: xuncert run demo -o out
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a batch node's locale may lack ° or é
    try:
        refuse_expanded_globs(sys.argv[2:])
        app(prog_name="xuncert")
    except (XuncertError, OSError, MemoryError) as error:
        show_error(error)
        sys.exit(1)
    finally:
        gc.freeze()  # or Python takes a third of a second to collect what is about to go anyway
