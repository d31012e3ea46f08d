"""The job `verify`: score forecasts on the cases that they share, against the first."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from xuncert import blocks
from xuncert.cube.dims import observed_of
from xuncert.cube.evaluation import HELD_OUT_IN_SPACE, IN_SAMPLE
from xuncert.errors import InputError
from xuncert.io.write import to_csv
from xuncert.jobs.evidence import scores_table
from xuncert.jobs.fit import open_for
from xuncert.jobs.outcome import Outcome
from xuncert.jobs.report import report_comparison
from xuncert.jobs.sources import loaded_if_small, summary_of
from xuncert.jobs.specs.base import Source
from xuncert.jobs.specs.verification import VerifyJob
from xuncert.jobs.summary import ONE_INIT, each_threshold, event_title, figure
from xuncert.jobs.workspace import Workspace
from xuncert.verification.comparison import comparison_plan
from xuncert.verification.jackknife import folds_of
from xuncert.verification.shared_cases import as_events, on_shared_cases

_OF_QUANTILES = ("coverage", "sharpness", "pinball", "crps", "skill_crps")
_OF_EVENTS = ("brier", "miscalibration", "roc_auc", "average_precision", "skill_brier")


def describe(job: VerifyJob) -> Outcome:
    return _inputs(job)[1]


def run(job: VerifyJob, work: Workspace) -> Outcome:
    models, outcome = _inputs(job)
    with work.progress("scores"):
        tables = _compared(job, {name: loaded_if_small(ds) for name, ds in models.items()}, work)
    for name, (pooled, by_step) in tables.items():
        every = scores_table(pooled.expand_dims(step=["all"]))
        table = pd.concat([scores_table(by_step).astype({"step": str}), every])
        work.stage(name, partial(to_csv, table, work.path(name)))
        _add_tables(outcome, pooled, job.below)
    outcome.facts["Cases"] = f"{int(pooled['n_cases'].max()):,} that all share"
    outcome.facts["Intervals"] = (
        f"{100 * job.confidence:g}% confidence, from leaving out {pooled.attrs['resampled']}"
    )
    if (pooled["evaluation"] == HELD_OUT_IN_SPACE).any():
        outcome.notes.append(ONE_INIT)
    report_comparison(job, work, outcome, models, tables)
    return outcome


def _inputs(job: VerifyJob) -> tuple[dict[str, xr.Dataset], Outcome]:
    """The forecasts by name, without the inits that their own calibration saw."""
    models, outcome = {}, Outcome()
    for name, source in zip(_names(job.forecast), job.forecast, strict=True):
        ds = open_for(source, job.threshold, job.below)
        outcome.facts[f"Forecast {name}"] = summary_of(source, ds)
        seen = np.ravel(ds.coords.get("evaluation", "")) == IN_SAMPLE
        if seen.all():
            outcome.notes.append(f"{name} is left out: it was calibrated on these very cases.")
        elif seen.any():
            outcome.notes.append(f"{seen.sum()} in-sample init(s) of {name} are left out.")
            models[name] = ds.isel(init=~seen)
        else:
            models[name] = ds
    if not models:
        raise InputError(
            "Every case is in-sample: its calibration was fitted on it, so its scores would "
            "flatter it. `xuncert calibrate` writes held-out scores to scores.csv."
        )
    if not any("observed" in ds or "event" in ds for ds in models.values()):
        raise InputError(
            "No forecast has observations to verify it with. Give them with --observed."
        )
    return models, outcome


def _names(sources: Sequence[Source]) -> list[str]:
    """Each file's stem; with its folder, and then a number, where that is not enough."""
    names = [source.example or source.path[0].stem for source in sources]
    names = [
        f"{source.path[0].parent.name}/{name}" if source.path and names.count(name) > 1 else name
        for name, source in zip(names, sources, strict=True)
    ]
    counts = Counter(names)
    return [f"{name} {k}" if counts[name] > 1 else name for k, name in enumerate(names, 1)]


def _compared(
    job: VerifyJob, models: Mapping[str, xr.Dataset], work: Workspace
) -> dict[str, list[xr.Dataset]]:
    """By file name, the pooled comparison and that by step. They all share one pass."""
    kinds = {"forecast" in ds for ds in models.values()}
    sets = {}
    if len(kinds) == 1 or not job.threshold:
        sets["scores.csv"] = on_shared_cases(as_events(models, None, False))
    if job.threshold and True in kinds:
        threshold = job.threshold if len(kinds) == 1 else job.threshold[0]
        name = "exceedance_scores.csv" if sets else "scores.csv"
        sets[name] = on_shared_cases(as_events(models, threshold, job.below))
    for name in sets:
        work.path(name)
    first = next(iter(sets["scores.csv"].values()))
    folds = blocks.run(folds_of(observed_of(first, "Verifying")))
    plans = [
        comparison_plan(shared, by, None if k else job.interval, None, job.confidence, folds)
        for k, shared in enumerate(sets.values())
        for by in (None, "step")
    ]
    results = blocks.run(blocks.together(*plans))
    return {name: results[2 * k : 2 * k + 2] for k, name in enumerate(sets)}


def _add_tables(outcome: Outcome, pooled: xr.Dataset, below: bool) -> None:
    if "coverage" in pooled:
        title = f"Scores; {100 * pooled.attrs['nominal_coverage']:.3g}% intervals"
        outcome.tables[title] = _rows(pooled, _OF_QUANTILES)
        return
    for scores in each_threshold(pooled):
        outcome.tables[event_title(scores, below)] = _rows(scores, _OF_EVENTS)


def _rows(scores: xr.Dataset, shown: Sequence[str]) -> list[list[str]]:
    """A row per score and a column per model, which keeps the intervals within a terminal."""

    def cell(model: int, name: str) -> str:
        value, low, high = (scores[name + end].values[model] for end in ("", "_low", "_high"))
        return figure(value) + (f" ({figure(low)} to {figure(high)})" if low < high else "")

    models = range(scores.sizes["model"])
    rows = [["", *scores["model"].values], ["evaluation", *scores["evaluation"].values]]
    rows += [
        [name, *(cell(k, name) for k in models)] for name in shown[: None if models[1:] else -1]
    ]
    return [list(map(str, row)) for row in rows]
