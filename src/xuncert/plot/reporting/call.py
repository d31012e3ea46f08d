"""`xuncert.report`: the page for forecasts, or for Monte-Carlo maps, that are open in Python."""

import os
from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from xuncert.cube.model import as_forecast
from xuncert.io.write.targets import refuse_inputs, write_text
from xuncert.plot.labels import with_units
from xuncert.plot.reporting import pictures
from xuncert.plot.reporting.findings import findings_in
from xuncert.plot.reporting.page import Page
from xuncert.plot.reporting.runs import page_of_runs
from xuncert.plot.reporting.verdict import Verdict, verdict_on
from xuncert.plot.selection import few_steps, needed
from xuncert.plot.series import Forecasts, named
from xuncert.products import exceedance
from xuncert.products.labels import subject_of
from xuncert.verification.review import not_in_sample, reviews

Thresholds = float | Sequence[float] | None


def report(
    forecasts: Forecasts,
    path: str | os.PathLike[str] = "report.html",
    threshold: Thresholds = None,
    below: bool = False,
    interval: Sequence[float] | None = None,
    title: str | None = None,
) -> Path:
    """Write one self-contained HTML page, and return its path. In-sample cases are not scored.

    Args:
        forecasts: A forecast; a dict of several, of which the first is the reference and the last
            is mapped; one that was calibrated with `keep_original=True`; or Monte-Carlo maps.
        path: Where to.
        threshold: Also judge and map the probability of passing this, or each of these.
        below: The event is a value below the threshold.
        interval: As for `scores`.
        title: Of the page.
    """
    given, path = named(forecasts), Path(path)
    last = list(given.values())[-1]
    if is_monte_carlo := isinstance(last, xr.Dataset) and "error_sd" in last:
        given = {"": last}
    else:
        given = {name or "forecast": as_forecast(each) for name, each in given.items()}
    for each in given.values():
        refuse_inputs([path], each)
    if is_monte_carlo:
        if threshold is not None:
            last = last.assign(exceedance=exceedance(last[["forecast"]], threshold, below))
        page = page_of_runs(last)
    else:
        page = _page_of_forecasts(given, threshold, below, interval)
    page.title = title or page.title
    return write_text(page.html(), path)[0]


def _page_of_forecasts(
    given: dict[str, xr.Dataset],
    threshold: Thresholds,
    below: bool,
    interval: Sequence[float] | None,
) -> Page:
    scored, notes = not_in_sample(given)
    outcomes = [ds[name] for ds in scored.values() for name in ("observed", "event") if name in ds]
    can_judge = any(outcome.notnull().any() for outcome in outcomes)
    findings = findings_in(reviews(scored, threshold, below, interval)) if can_judge else []
    if findings:
        verdict = verdict_on([each.pooled for each in findings])
    else:
        verdict = Verdict("There are no held-out observations, so this forecast cannot be judged.")
    if len(scored) < len(given) and findings:
        verdict = Verdict(
            "There is no evidence here that calibration helped.",
            [f"For {' and '.join(scored)} alone: " + verdict.headline, *verdict.sentences],
        )
    name, shown = list(given.items())[-1]
    shown = needed(few_steps(shown, 3), {})
    if threshold is not None and "forecast" in shown:
        shown = shown.assign(exceedance=exceedance(shown, threshold, below))
    facts = {label: _description(ds) for label, ds in given.items()}
    if findings:
        attrs = findings[0].pooled.attrs
        facts["Bands"] = (
            f"{attrs['confidence']:.0%} confidence, from leaving out {attrs['resampled']}"
        )
    maps = {f"Maps: {name}" if len(given) > 1 else "Maps": pictures.of_forecast(shown)}
    title = str(shown.attrs.get("title", "Forecast report"))
    return Page(title, verdict, findings, maps, facts=facts, notes=notes)


def _description(ds: xr.Dataset) -> str:
    main = ds["forecast" if "forecast" in ds else "probability"]
    text = f"{with_units(subject_of(main), main)}: " + ", ".join(
        f"{d} {n:,}" for d, n in main.sizes.items()
    )
    method = main.attrs.get("calibration_method")
    return f"{text}; calibrated by {method}" if method else text
