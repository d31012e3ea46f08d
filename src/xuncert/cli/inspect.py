"""The command `inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from xuncert.cli.display import show_outcome
from xuncert.cli.options import HINTS, Given, Group, Observed, source, with_options
from xuncert.errors import XuncertError
from xuncert.jobs.specs.base import Source


@with_options(hints=Group(HINTS.model, HINTS.heading))
def inspect(
    file: Annotated[list[Path], typer.Argument(help="A forecast: a file, files or a glob.")],
    *,
    observed: Observed = None,
    hints: Given,
) -> None:
    """Show how a file is understood, and the option that supplies whatever it lacks."""
    from xuncert.jobs.inspection import contents, understanding

    data = Source.of(source(file, observed, hints))
    try:
        show_outcome(understanding(data))
    except XuncertError:
        show_outcome(contents(data))
        raise
