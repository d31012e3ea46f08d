"""The command `map`."""

from pathlib import Path
from typing import Annotated

import typer

from xuncert.cli.execution import execute
from xuncert.cli.options import CLUSTER, DryRun, Given, Group, Out, with_options
from xuncert.jobs.specs.mapping import MapJob, MapSettings, by_kind


@with_options(settings=Group(MapSettings), cluster=CLUSTER)
def map_(
    points: Annotated[Path, typer.Argument(help="A table of samples, or the target as a raster.")],
    covariates: Annotated[
        list[str] | None,
        typer.Argument(help="Rasters on one grid; or columns, for a result per point."),
    ] = None,
    *,
    out: Out = Path("out"),
    decimal: Annotated[str | None, typer.Option(help="The table's decimal mark: . or ,")] = None,
    dry_run: DryRun = False,
    settings: Given,
    cluster: Given,
) -> None:
    """Refit a regression many times, and map its error, quantiles and area of applicability."""
    files = {"points": {"path": points, "decimal": decimal}, **by_kind(covariates or [])}
    execute(MapJob.of(files | settings | {"cluster": cluster}), out, dry_run)
