"""Run any kind of job: on its cluster, into its folder, resuming where it can."""

import contextlib
import importlib
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.config
import dask.threaded

from xuncert.errors import XuncertWarning
from xuncert.io.read import input_files
from xuncert.io.urls import locate
from xuncert.io.write.targets import absolute_path
from xuncert.jobs import cluster
from xuncert.jobs.result import JobResult
from xuncert.jobs.specs.base import Job
from xuncert.jobs.workspace import Progress, Workspace, lock_workspace


def run_job(job: Job, out: str | Path, progress: Progress = contextlib.nullcontext) -> JobResult:
    """Do the job. `out` is a folder, or a NetCDF file for a job that writes only one."""
    out = local_output(out)
    inputs = [file for path in job.paths() for file in input_files(path)]
    module = importlib.import_module(f"xuncert.jobs.{job.module}")
    place = (
        contextlib.nullcontext(Workspace(out.parent, inputs, progress, only=out.name))
        if job.writes_one_file and not out.is_dir() and out.suffix
        else lock_workspace(out, inputs, progress, job.module, job.settings())
    )
    with (
        _warnings_as_notes() as notes,
        place as work,
        _default_to_threads(),
        cluster.running_on(job.cluster),
    ):
        work.zarr_folder = getattr(job, "zarr_out", None)
        result: JobResult = module.run(job, work)
    result.notes += [*notes, *work.notes]
    result.files = work.files
    return result


def describe_job(job: Job, out: str | Path) -> JobResult:
    """What the job would read, do and write. No values are read, and nothing is started."""
    out = local_output(out)
    result: JobResult = importlib.import_module(f"xuncert.jobs.{job.module}").describe(job)
    places = filter(None, [out, getattr(job, "zarr_out", None)])
    result.facts |= {
        "Runs on": cluster.describe(job.cluster),
        "Writes to": " and ".join(map(str, places)),
    }
    return result


def local_output(out: str | Path) -> Path:
    """The path that `-o` names. A URL is refused."""
    absolute_path(out)
    return Path(locate(out))


def _default_to_threads() -> contextlib.AbstractContextManager[Any]:
    """Name the scheduler, or dask would import all of `distributed` to look for a client."""
    is_open = "distributed" not in sys.modules and not dask.config.get("scheduler", None)
    return dask.config.set({"scheduler": dask.threaded.get} if is_open else {})


@contextlib.contextmanager
def _warnings_as_notes() -> Iterator[dict[str, None]]:
    """Collect the package's own warnings, each once. Any other is shown as usual."""
    notes: dict[str, None] = {}
    with warnings.catch_warnings(action="always", category=XuncertWarning):
        usual = warnings.showwarning

        def show(message: Any, category: type[Warning], *place: Any) -> None:
            if category is XuncertWarning:
                notes[str(message)] = None
            else:
                usual(message, category, *place)

        warnings.showwarning = show  # type: ignore[assignment]
        yield notes
