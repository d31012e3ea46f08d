"""Start, or connect to, the place where a job's dask graphs run."""

import contextlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from threadpoolctl import threadpool_limits

from xuncert.credentials import public_url
from xuncert.errors import OptionError, RunError
from xuncert.jobs.specs.base import Cluster

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
_SETTINGS = {
    # Tasks follow their inputs to one worker. Let an idle worker take some sooner than in 1 s.
    "distributed.scheduler.work-stealing-interval": "200ms",
    "distributed.worker.profile.enabled": False,
    # Each process would wake 50 times a second to time itself, on cores that the workers need.
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.system-monitor.gil.enabled": False,
    # By default a worker hands each freed array back to the system, which slows the kernels.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


def is_distributed(cluster: Cluster) -> bool:
    return bool(cluster.workers or cluster.memory_limit or cluster.scheduler or cluster.queue)


def threads_of(cluster: Cluster) -> int:
    """The number of threads in one process."""
    return cluster.threads or (1 if is_distributed(cluster) else int(CPU_COUNT))


def describe(cluster: Cluster) -> str:
    if cluster.scheduler:
        return f"the scheduler at {public_url(cluster.scheduler)}"
    if not is_distributed(cluster):
        return f"{threads_of(cluster)} threads"
    limit = f" of {cluster.memory_limit}" if cluster.memory_limit else ""
    return f"{cluster.workers or 1} {cluster.queue or 'local'} worker(s){limit}"


@contextlib.contextmanager
def running_on(cluster: Cluster) -> Iterator[None]:
    """Within the block, dask computes there. With nothing asked for, dask's default stands."""
    if not is_distributed(cluster):
        settings = {"num_workers": cluster.threads} if cluster.threads else {}
        with dask.config.set(settings), threadpool_limits(cluster.threads):
            yield
        return
    from distributed import KilledWorker

    with contextlib.ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        client = _connect(cluster, stack)
        try:
            client.wait_for_workers(1, timeout=cluster.wait)
        except TimeoutError:
            raise RunError(
                f"No worker came within {cluster.wait:g} s on {describe(cluster)}. Check that "
                "workers can start, or raise `wait` in the catalog's cluster section."
            ) from None
        try:
            yield
        except KilledWorker as error:
            raise RunError(
                f"Workers kept dying on the task {error.task}, most likely out of memory. "
                "Raise --memory-limit, or lower --threads."
            ) from None


def _connect(cluster: Cluster, stack: contextlib.ExitStack) -> Any:
    from distributed import Client

    if cluster.scheduler:
        try:
            return stack.enter_context(Client(cluster.scheduler, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise RunError(
                f"No dask scheduler answers at {cluster.scheduler}: {error}. Give its address as "
                "it prints it, such as tcp://10.0.0.1:8786."
            ) from None
    try:
        parse_bytes(cluster.memory_limit or "1")
    except ValueError:
        raise OptionError(f"memory_limit is a size such as 4GB: {cluster.memory_limit!r}") from None
    started = stack.enter_context(_batch(cluster) if cluster.queue else _local(cluster))
    return stack.enter_context(Client(started))


def _local(cluster: Cluster) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=cluster.workers or 1,
        threads_per_worker=threads_of(cluster),
        memory_limit=cluster.memory_limit or "auto",
        host=_LOOPBACK,
        # Status pages are served even with no dashboard, and on every interface unless told.
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


def _security(setting: bool | dict[str, str] | None) -> Any:
    """Dask's settings for TLS: keys that are made for this run, or the user's own files."""
    from distributed import Security

    if not setting:
        return None
    if setting is True:
        try:
            return Security.temporary()
        except ImportError:
            raise RunError("`security: true` needs a package: pip install cryptography") from None
    if missing := [file for file in setting.values() if not Path(file).is_file()]:
        raise OptionError(f"security names a file that is not there: {missing[0]}")
    return Security(require_encryption=True, **setting)


def _batch(cluster: Cluster) -> Any:
    """One batch job per worker."""
    try:
        from dask_jobqueue import pbs, slurm
    except ImportError:
        raise RunError(
            "A batch queue needs the extra `cluster`. Install it with: pip install dask-jobqueue"
        ) from None
    kind: Any = slurm.SLURMCluster if cluster.queue == "slurm" else pbs.PBSCluster
    if not shutil.which(submit := kind.job_cls.submit_command):
        raise RunError(f"`{submit}` is not on the PATH. Run this job on the cluster's login node.")
    defaults = {
        "n_workers": cluster.workers or 1,
        "cores": threads_of(cluster),
        "processes": 1,
        "memory": cluster.memory_limit,
    }
    options: dict[str, Any] = defaults | cluster.queue_options
    private = {"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    options["security"] = _security(options.get("security"))
    try:
        options["scheduler_options"] = private | (options.get("scheduler_options") or {})
        if cluster.queue_options.get("security") is True:  # where the workers find their key
            options.setdefault("shared_temp_directory", str(Path.cwd()))
        return kind(**options)
    except (TypeError, ValueError, RuntimeError) as error:
        raise RunError(f"The {cluster.queue} workers could not be submitted: {error}") from None
