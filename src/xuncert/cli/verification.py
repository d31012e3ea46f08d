"""The command `verify`."""

from pathlib import Path
from typing import Annotated

import typer

from xuncert.cli.execution import execute
from xuncert.cli.options import (
    CLUSTER,
    HINTS,
    DryRun,
    Given,
    Group,
    Observed,
    Out,
    source,
    with_options,
)
from xuncert.jobs.specs.verification import VerifyJob, VerifySettings


@with_options(settings=Group(VerifySettings), hints=HINTS, cluster=CLUSTER)
def verify(
    forecast: Annotated[
        list[Path],
        typer.Argument(help="A file, or a quoted glob, per forecast. The first is the reference."),
    ],
    *,
    out: Out = Path("out"),
    observed: Observed = None,
    dry_run: DryRun = False,
    settings: Given,
    hints: Given,
    cluster: Given,
) -> None:
    """Score forecasts on the cases that they share, with confidence intervals."""
    files = {"forecast": [source(path, observed, hints) for path in forecast], "cluster": cluster}
    execute(VerifyJob.of(files | settings), out, dry_run)
