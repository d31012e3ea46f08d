"""The job `verify`: score forecasts on the cases that they share, against the first."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr

from xuncert.cube.intake.steps import with_decoded_steps
from xuncert.cube.kinds import has_outcomes, kind_of
from xuncert.errors import InputError
from xuncert.io.write import to_csv, to_netcdf
from xuncert.jobs.dry_run import estimate_costs
from xuncert.jobs.result import JobResult
from xuncert.jobs.sources import load_if_small, open_for, summary_of
from xuncert.jobs.specs.base import Source
from xuncert.jobs.specs.forecasts import VerifyJob
from xuncert.jobs.summary import add_score_tables, rows_by_score, scores_table, write_report
from xuncert.jobs.workspace import Workspace
from xuncert.plot.reporting import comparison_page
from xuncert.verification.saved_scorecard import restore_scorecard, store_scorecard
from xuncert.verification.scorecard import compute_scorecard, drop_in_sample


def describe(job: VerifyJob) -> JobResult:
    models, outcome = _inputs(job)
    outcome.facts |= estimate_costs(
        job, next(iter(models.values())), ["1 to score"], ["scores.csv"]
    )
    return outcome


def run(job: VerifyJob, work: Workspace) -> JobResult:
    models, outcome = _inputs(job)
    paths = [work.path("scores.csv"), work.path("exceedance_scores.csv")]
    (saved,) = work.stage("scores", partial(_save_scorecard, job, models, work.private))
    stored = xr.load_dataset(saved, engine="netcdf4", decode_timedelta=False)
    card = restore_scorecard(with_decoded_steps(stored))
    for path, part in zip(paths, card.by_kind(), strict=False):
        assert part.scores is not None
        pooled = scores_table(part.pooled.expand_dims(step=["all"]))
        table = pd.concat([scores_table(part.scores).astype({"step": str}), pooled])
        work.stage(path.name, partial(to_csv, table, path))
    add_score_tables(outcome, card, rows_by_score)
    outcome.facts["Cases"] = f"{int(card.by_kind()[-1].pooled['n_cases'].max()):,} that all share"
    outcome.facts["Intervals"] = (
        f"{100 * job.confidence:g}% confidence, from leaving out {card.pooled.attrs['resampled']}"
    )
    write_report(job, work, outcome, lambda: comparison_page(card))
    return outcome


def _save_scorecard(job: VerifyJob, models: dict[str, xr.Dataset], folder: Path) -> list[Path]:
    """The scorecard is saved, so that an interrupted job can resume without scoring again."""
    is_mixed = len({kind_of(ds) for ds in models.values()}) > 1
    threshold = job.threshold[0] if is_mixed and job.threshold else job.threshold or None
    loaded = {name: load_if_small(ds) for name, ds in models.items()}
    card = compute_scorecard(loaded, threshold, job.below, job.interval, job.confidence)
    return to_netcdf(store_scorecard(card, xr.Dataset()), folder / "scorecard.nc")


def _inputs(job: VerifyJob) -> tuple[dict[str, xr.Dataset], JobResult]:
    """The forecasts by name, without the inits that their calibration was fitted on."""
    models, outcome = {}, JobResult()
    for name, source in zip(_names(job.forecast), job.forecast, strict=True):
        models[name] = open_for(source, job.threshold, job.below)
        outcome.facts[f"Forecast {name}"] = summary_of(source, models[name])
    models, outcome.notes = drop_in_sample(models)
    if not models:
        raise InputError(
            "Every case is in-sample: its calibration was fitted on it, so its scores would "
            "flatter it. `xuncert calibrate` writes held-out scores to scores.csv."
        )
    if not any(map(has_outcomes, models.values())):
        raise InputError(
            "No forecast has observations to verify it with. Give them with --observed."
        )
    return models, outcome


def _names(sources: Sequence[Source]) -> list[str]:
    """Each file's stem. Where stems are equal, add the folder, and if need be a number."""
    names = [source.example or source.path[0].stem for source in sources]
    names = [
        f"{source.path[0].parent.name}/{name}" if source.path and names.count(name) > 1 else name
        for name, source in zip(names, sources, strict=True)
    ]
    counts = Counter(names)
    return [f"{name} {k}" if counts[name] > 1 else name for k, name in enumerate(names, 1)]
