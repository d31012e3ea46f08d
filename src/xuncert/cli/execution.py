"""Hand a job to the pipeline, and show what came of it."""

import contextlib
import gc
import importlib
import signal
import sys
from pathlib import Path

from xuncert.cli.display import show_outcome
from xuncert.jobs.specs.base import Job
from xuncert.jobs.standby import Standby


def execute(job: Job, out: Path, dry_run: bool) -> None:
    # A batch system ends a job with SIGTERM. Unwinding removes drafts and cancels workers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with contextlib.closing(Standby()) as standby:
        if "xuncert.jobs.runner" not in sys.modules:
            _start_up(job, None if dry_run else standby)
        from xuncert.cli.progress import showing
        from xuncert.jobs.runner import describe_job, run_job

        show_outcome(describe_job(job, out) if dry_run else run_job(job, out, showing, standby))


def _start_up(job: Job, standby: Standby | None) -> None:
    """Load the job's libraries, and then those of its report on a core that would be idle."""
    gc.disable()  # they make a million objects, and no garbage
    try:
        for name in ("xuncert.jobs.runner", f"xuncert.jobs.{job.module}", "dask.array"):
            importlib.import_module(name)
        from xuncert.jobs.cluster import is_distributed, threads_of
        from xuncert.jobs.report import warm_up

        gc.freeze()
        if standby and not is_distributed(job.cluster) and threads_of(job.cluster) > 1:
            standby.start(warm_up)
    finally:
        gc.enable()
