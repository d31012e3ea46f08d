"""The run loop: carry out the runs in parallel through dask, and keep only their running sums.

Runs go in waves of a few per worker, so that each fitted model can be freed once it is mapped.
"""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask.config
import numpy as np
import xarray as xr
from dask.base import get_scheduler, persist
from dask.delayed import delayed
from joblib.externals.loky import ProcessPoolExecutor

from xuncert.blocks import is_on_threads, thread_count
from xuncert.montecarlo.noise import POSITION, features_at_perturbed_positions
from xuncert.montecarlo.runs.fit import FittedRun, RunConfig, SampleArrays, fit_run, thread_pools
from xuncert.montecarlo.runs.maps import DomainMapper, delayed_constant
from xuncert.montecarlo.runs.residuals import ResidualMoments
from xuncert.montecarlo.samples import Samples
from xuncert.montecarlo.splits import Resampling, Split
from xuncert.typing import Array

_MIN_WAVE = 16
_BATCH = 50
"""Runs per task for `gam` and `linear`, whose runs take less time than scheduling a task."""
_MAX_BATCHED_SAMPLES = 20_000
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_FALSE_ALARM = "`sklearn.utils.parallel.delayed` should be used with"
_LARGE_JOB = 50_000_000
"""The number of predicted cells from which processes repay the seconds that they take to start."""
_CELLS_PER_SAMPLE = 50
"""Fitting one sample takes about as long as predicting this many cells."""


@dataclass(frozen=True)
class RunLoop:
    """Carries out runs on one set of samples. `scheduler` is None for dask's current one."""

    samples: Samples
    arrays: SampleArrays
    mapper: DomainMapper
    scheduler: Any

    def validate(self, config: RunConfig, scheme: Resampling, residuals: ResidualMoments) -> None:
        """Add each run's held-out residuals to `residuals`, and map nothing."""
        for _ in self._waves(config, scheme, residuals):
            pass

    def map(
        self, config: RunConfig, resampling: Resampling, residuals: ResidualMoments | None = None
    ) -> xr.DataArray:
        """Compute the moments of the runs' maps, and add the held-out residuals to `residuals`."""
        waves = self._waves(config, resampling, residuals)
        if config.by_coefficients:
            coefficients = [run.estimator for _, summaries in waves for run in summaries]
            return self.mapper.from_coefficients(config, np.array(coefficients))
        moments = None
        for fitted, _ in waves:
            moments = self.mapper.add_runs(moments, config, fitted)
            moments = moments if self.mapper.lazy else moments.persist(scheduler=self.scheduler)
        assert moments is not None
        return moments

    def _waves(
        self, config: RunConfig, resampling: Resampling, residuals: ResidualMoments | None
    ) -> Iterator[tuple[Any, list[FittedRun]]]:
        """Yield each wave's runs twice: as delayed values, and summarised in this process."""
        is_quick = config.by_coefficients and len(self.samples) <= _MAX_BATCHED_SAMPLES
        batch = _BATCH if is_quick else 1
        runs = enumerate(resampling.splits())
        size = batch * max(_MIN_WAVE, 2 * _worker_count())
        while wave := list(itertools.islice(runs, size)):
            fitted = self._fit_wave(config, wave, batch)
            summaries = delayed(_summarise_runs)(fitted, config.by_coefficients).compute()
            if residuals is not None:
                for (_, split), run in zip(wave, summaries, strict=True):
                    errors = self.arrays.target[split.test] - run.predictions
                    residuals.add(split, errors, run)
            yield fitted, summaries

    def _fit_wave(self, config: RunConfig, wave: list[tuple[int, Split]], batch: int) -> Any:
        """Fit the runs. On a cluster, each batch's list of `FittedRun` stays on its worker."""
        moved: Any = [None] * len(wave)
        for noise in config.noises:
            if noise.applies_to == POSITION:
                numbers = [run for run, _ in wave]
                moved = features_at_perturbed_positions(noise, self.samples, config.seed, numbers)
        runs = [(*run, features) for run, features in zip(wave, moved, strict=True)]
        shared = delayed_constant(config), delayed_constant(self.arrays)
        batches = (delayed_constant(runs[i : i + batch]) for i in range(0, len(runs), batch))
        tasks = (delayed(_fit_runs)(*shared, own) for own in batches)
        return persist(*tasks, scheduler=self.scheduler)


@contextlib.contextmanager
def start_workers(
    n_jobs: int | None, config: RunConfig, arrays: SampleArrays, resampling: Resampling, cells: int
) -> Iterator[Any]:
    """Choose where the runs are carried out, and yield that dask scheduler; None for the current.

    The user's own scheduler or cluster always wins. Threads start at once and share memory, but
    most estimators hold Python's global lock for much of the time. So processes are used if
    `n_jobs` asks for several, or by default if the job is large. `gam` and `linear` need none.

    Args:
        cells: The number of cells that each run predicts on these workers.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(thread_pools().limit(limits=1, user_api="blas"))
        stack.enter_context(show_warnings_once())
        if not is_on_threads():
            yield None
            return
        if n_jobs is not None:
            count = n_jobs if n_jobs > 0 else max(thread_count() + 1 + n_jobs, 1)
            stack.enter_context(dask.config.set(num_workers=count))
        fit_cost = _CELLS_PER_SAMPLE * int(arrays.trainable.sum()) * config.model.ensemble_size
        is_large = resampling.runs * (cells + fit_cost) >= _LARGE_JOB
        if thread_count() == 1:
            yield "synchronous"
        elif not config.model.is_linear and (n_jobs or is_large):
            yield _start_processes(stack, config, arrays, next(resampling.splits()))
        else:
            yield None


def _start_processes(
    stack: contextlib.ExitStack, config: RunConfig, arrays: SampleArrays, split: Split
) -> Any:
    """Start a pool that `stack` closes. Return None unless a trial run works in each process.

    The trial fails if the estimator cannot be pickled before or after its fit, or cannot be
    imported there. A fault of the estimator itself is raised again by the first run on threads.
    """
    try:
        # Unlike multiprocessing, loky pickles lambdas and needs no `__main__` guard.
        pool = ProcessPoolExecutor(thread_count(), env=_ONE_THREAD)
        stack.callback(pool.shutdown, kill_workers=True)
        trial = fit_run, config, arrays, 0, split, None
        trials = [pool.submit(*trial) for _ in range(thread_count())]
        return pool if all(future.exception() is None for future in trials) else None
    except Exception:  # for example, a daemon process may not start others
        return None


@contextlib.contextmanager
def show_warnings_once() -> Iterator[None]:
    """Show each warning once, not once a run, and restore the warning filters afterwards.

    On threads, scikit-learn corrupts the filters and then gives a false warning, which is hidden.
    """
    seen, show = set(), warnings.showwarning

    def show_once(message: Any, category: Any, *where: Any, **more: Any) -> None:
        if str(message) not in seen and not str(message).startswith(_FALSE_ALARM):
            seen.add(str(message))
            show(message, category, *where, **more)

    with warnings.catch_warnings():
        warnings.showwarning = show_once
        yield


def _worker_count() -> int:
    """The number of threads of the current cluster, or else of this machine."""
    client: Any = getattr(get_scheduler(), "__self__", None)
    return sum(client.nthreads().values()) if hasattr(client, "nthreads") else thread_count()


def _fit_runs(config: RunConfig, arrays: SampleArrays, runs: Sequence[Any]) -> list[FittedRun]:
    return [fit_run(config, arrays, *run) for run in runs]


def _summarise_runs(batches: Sequence[list[FittedRun]], with_coefficients: bool) -> list[FittedRun]:
    """Replace each run's estimator, which may be large, by its coefficients or by None."""

    def summary(model: Any) -> Array | None:
        return np.append(model.intercept_, model.coef_) if with_coefficients else None

    return [run._replace(estimator=summary(run.estimator)) for batch in batches for run in batch]
