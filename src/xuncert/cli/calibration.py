"""The commands `calibrate` and `fit`."""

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
from xuncert.errors import OptionError
from xuncert.jobs.specs.calibration import CalibrateJob, CalibrateSettings, FitJob, FitSettings

_HISTORY_HINTS = Group(HINTS.model, without=(*HINTS.without, "observed"), prefix="history_")


@with_options(
    settings=Group(CalibrateSettings), hints=HINTS, history_hints=_HISTORY_HINTS, cluster=CLUSTER
)
def calibrate(
    forecast: Annotated[list[Path], typer.Argument(help="The forecast: a file, files or a glob.")],
    *,
    out: Out = Path("out"),
    observed: Observed = None,
    history: Annotated[
        list[Path] | None, typer.Option(help="A past forecast to fit on. By default, FORECAST.")
    ] = None,
    history_observed: Annotated[
        list[Path] | None, typer.Option(help="The history's observations, if in other files.")
    ] = None,
    calibration: Annotated[Path | None, typer.Option(help="A fit saved by `xuncert fit`.")] = None,
    dry_run: DryRun = False,
    settings: Given,
    hints: Given,
    history_hints: Given,
    cluster: Given,
) -> None:
    """Calibrate a forecast, and write it with its risk maps and held-out scores.

    Each option on how to read the files applies to the history too.
    To give the history another value, write it as in --history-variable.
    """
    if not history and (history_observed or history_hints):
        raise OptionError("A --history-... option was given, but no --history. Add that file.")
    files = {
        "forecast": source(forecast, observed, hints),
        "history": history and source(history, history_observed, hints | history_hints),
        "calibration": calibration,
    }
    execute(CalibrateJob.of(files | settings | {"cluster": cluster}), out, dry_run)


@with_options(settings=Group(FitSettings), hints=HINTS, cluster=CLUSTER)
def fit(
    history: Annotated[
        list[Path], typer.Argument(help="A past forecast: a file, files or a glob.")
    ],
    *,
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")] = Path(
        "calibration.nc"
    ),
    observed: Observed = None,
    dry_run: DryRun = False,
    settings: Given,
    hints: Given,
    cluster: Given,
) -> None:
    """Fit a calibration once, for `xuncert calibrate --calibration` to apply every day."""
    files = {"history": source(history, observed, hints), "cluster": cluster}
    execute(FitJob.of(files | settings), out, dry_run)
