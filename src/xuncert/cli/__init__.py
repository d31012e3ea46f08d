"""The command line: names for users, with no logic and no state."""

import inspect
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import typer
from typer.core import TyperGroup

from xuncert.cli import commands
from xuncert.cli.display import show_error
from xuncert.cli.options import refuse_expanded_globs, refuse_loose_storage_options
from xuncert.credentials import without_credentials
from xuncert.errors import XuncertError

_COMMANDS = {
    "run": commands.run,
    "calibrate": commands.calibrate,
    "fit": commands.fit,
    "update": commands.update,
    "forecast": commands.forecast,
    "verify": commands.verify,
    "map": commands.map_,
    "inspect": commands.inspect,
}


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Typer quotes a word that it does not expect, which may be a URL with credentials."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(message := vars(error).get("message"), str):
                vars(error)["message"] = without_credentials(message)
            raise


def build_app(words: Sequence[str]) -> typer.Typer:
    """The application for these arguments.

    Only a command that they name gets its options, since those of a fit load every method.
    """
    app = typer.Typer(
        cls=_Commands,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name, command in _COMMANDS.items():
        function = command.for_typer() if name in words else lambda: None
        app.command(name, help=inspect.getdoc(command.function))(function)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"xuncert {version('xuncert')}")
        raise typer.Exit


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
        refuse_loose_storage_options(sys.argv[2:])
        build_app(sys.argv[1:])(prog_name="xuncert")
    except (XuncertError, OSError, MemoryError) as error:
        show_error(error)
        sys.exit(1)
