"""The command `run`."""

from pathlib import Path
from typing import Annotated

import typer

from xuncert.cli.display import show_error, show_heading
from xuncert.cli.execution import execute
from xuncert.cli.options import CLUSTER, DryRun, Given, Out, with_options
from xuncert.errors import OptionError, RunError


@with_options(cluster=CLUSTER)
def run(
    job: Annotated[str | None, typer.Argument(help="A job's name. Built in: demo, sst.")] = None,
    *,
    out: Out = Path("out"),
    catalog: Annotated[
        Path | None,
        typer.Option(help="The catalog. By default ./data_catalog.yaml, or the built-in."),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Run every job, each into a folder of its own.")
    ] = False,
    format: Annotated[str | None, typer.Option(help="netcdf or zarr, over the job's own.")] = None,
    dry_run: DryRun = False,
    cluster: Given,
) -> None:
    """Run a job from a data catalog."""
    from xuncert.jobs.catalog import find_catalog

    found = find_catalog(catalog, job)
    if every == bool(job):
        raise OptionError(f"Name one job ({', '.join(found.names)}), or pass --all.")
    if job:
        return execute(found.job(job, cluster, format), out, dry_run)
    failed = []
    for name in found.names:
        show_heading(name)
        try:
            execute(found.job(name, cluster, format), found.folder_of(name, out), dry_run)
        except Exception as error:  # whatever the cause, the other jobs still run
            show_error(error)
            failed.append(name)
    if failed:
        raise RunError(f"{len(failed)} of {len(found.names)} jobs failed: {', '.join(failed)}.")
    return None
