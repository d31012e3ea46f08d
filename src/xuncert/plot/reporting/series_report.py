"""The report of `xuncert forecast`: first what is forecast, then how far to trust it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from xuncert.cube.interpolation import median_of
from xuncert.cube.levels import interval_of, levels_of
from xuncert.cube.times import label_text, label_type, unit_of
from xuncert.io.write.labels import moment_of, text_of, units_of
from xuncert.plot.canvas import axes_for, label_axes, line_styles
from xuncert.plot.labels import per_cent, threshold_text, with_units
from xuncert.plot.reporting import pictures
from xuncert.plot.reporting.page import Page
from xuncert.plot.reporting.pictures import MAX_STEPS, MAX_THRESHOLDS, Picture
from xuncert.plot.reporting.verdict import Verdict, verdict_on_series
from xuncert.plot.selection import few_steps
from xuncert.products.labels import subject_of
from xuncert.typing import Array
from xuncert.verification.scorecard import Scorecard

_FAINT = 0.1
"""A place is worth a mention from this chance up."""


def series_page(card: Scorecard, maps: xr.Dataset, series: xr.DataArray, change: bool) -> Page:
    """`card` holds the scores of past forecasts, and `maps` the forecast from the last date."""
    shown = few_steps(maps, MAX_STEPS).isel(threshold=slice(MAX_THRESHOLDS), missing_dims="ignore")
    trust, steps = verdict_on_series(card), [shown.isel(step=k) for k in range(shown.sizes["step"])]
    (headline, *first), *later = (list(_outlook(one, change)) for one in steps)
    lines = [*map(" ".join, [first, *later]), *trust.sentences]
    verdict = Verdict(headline, list(filter(None, lines)), trust.tone)
    figures = [*pictures.of_forecast(shown), *_of_one_place(maps, series, change)]
    title = f"Forecast of {subject_of(maps['forecast'])}, from {_date(maps['init'])}"
    return Page(title, verdict, card, {"The forecast": figures}, leads_with_maps=True)


def untested_note(ds: xr.Dataset, fitted: Array) -> list[str]:
    """`fitted` marks the steps that are calibrated."""
    step, tested = ds["step"], ds["tested"].values
    notes = {
        "That forecast is calibrated and scored on a single stretch of the past.": fitted & ~tested,
        "Those forecasts are not calibrated, and their width is extrapolated from shorter "
        "leads.": ~fitted,
    }
    return [
        f"Untested: the series is too short to test {_lead(step, step.values[own])} ahead. {text}"
        for text, own in notes.items()
        if own.any()
    ]


def _outlook(one: xr.Dataset, change: bool) -> Iterator[str]:
    """One step in words: each threshold's risk, and then the range of the medians."""
    lead = f"{_lead(one['step'], one['step'].values)} ahead{'' if one['tested'] else ', untested'}"
    opening = f"{'By' if change else 'For'} {_date(one['valid_time'])} ({lead}), "
    noun = "site" if "site" in one.dims else "cell"
    for k in range(one.sizes.get("threshold", 0)):
        chances = one["exceedance"].isel(threshold=k)
        yield _sentence(opening, _risk(_event(chances, change), _known(chances), noun))
        opening = ""
    medians, units = _known(median_of(one["forecast"])), units_of(one["forecast"])
    low, middle, high = (f"{v:.4g}" for v in _rounded(np.quantile(medians, [0, 0.5, 1]), one))
    text = f"the best estimate{' of the change' * change} is {middle} {units}".strip()
    if len(medians) > 1:
        text += f" at a typical {noun}, and from {low} to {high} {units}".rstrip() + " across them"
    yield _sentence(opening, text)


def _event(chances: xr.DataArray, change: bool) -> str:
    is_below, threshold = chances.attrs["relation"] == "<", chances["threshold"]
    if change and threshold != 0 and (threshold < 0) == is_below:
        amount = threshold_text(threshold).removeprefix("-")
        return f"{'a fall' if is_below else 'an increase'} of more than {amount}"
    side = "below" if is_below else "above"
    return f"a {'change' if change else 'value'} {side} {threshold_text(threshold)}"


def _risk(event: str, chances: Array, noun: str) -> str:
    most = "under 1%" if chances.max() < 0.01 else f"{min(chances.max(), 0.99):.0%}"
    if len(chances) == 1:
        return f"the chance of {event} is {most}"
    likely, possible = (int((chances >= least).sum()) for least in (0.5, _FAINT))
    places, faint = f"{len(chances):,} {noun}s", f"has a chance of {_FAINT:.0%} or more in"
    if not possible:
        return f"{event} is unlikely in all {places}: the highest chance is {most}"
    if not likely:
        return f"{event} {faint} {possible:,} of {places}; the highest chance is {most}"
    return f"{event} is more likely than not in {likely:,} of {places}, and {faint} {possible:,}"


def _sentence(opening: str, text: str) -> str:
    return f"{opening}{text}." if opening else f"{text[0].upper()}{text[1:]}."


def _known(array: xr.DataArray) -> Array:
    values = np.ravel(array.values)
    return np.asarray(values[np.isfinite(values)])


def _rounded(values: Array, one: xr.Dataset) -> Array:
    """To the digits that the forecast's width supports."""
    width = np.median(_known(one["forecast"][..., -1] - one["forecast"][..., 0]))
    return np.asarray(values.round(1 - int(np.floor(np.log10(width or 1)))) + 0.0)


def _lead(step: xr.DataArray, values: Array) -> str:
    unit, texts = unit_of(step.variable) or "samples", [label_text(v) for v in np.ravel(values)]
    listed = " or ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))
    return f"{listed} {unit[:-1] if texts == ['1'] else unit}"


def _date(label: xr.DataArray) -> str:
    return text_of(label.values[()])


def _of_one_place(maps: xr.Dataset, series: xr.DataArray, change: bool) -> Iterator[Picture]:
    """The place that is most at risk; without a threshold, the one that moves farthest."""
    last = maps.isel(step=-1, threshold=0, missing_dims="ignore")
    rank = abs(median_of(last["forecast"]) - (0 if change else last["persistence"]))
    which = "is forecast to change most"
    if "exceedance" in last:
        sign = -1 if last["exceedance"].attrs["relation"] == "<" else 1
        keys = sign * median_of(last["forecast"]), last["exceedance"]  # the median breaks ties
        order = np.lexsort([np.ravel(key.fillna(-np.inf)) for key in keys])
        rank, which = rank.copy(data=np.argsort(order).reshape(rank.shape)), "is most at risk"
    where = np.unravel_index(np.nanargmax(rank.values), rank.shape)
    place = dict(zip(map(str, rank.dims), where, strict=True))
    yield Picture(
        partial(_draw_series, maps.isel(place), series.isel(place), change),
        "The series and its forecast" + f", at the place that {which}" * (rank.size > 1) + ".",
    )


def _draw_series(one: xr.Dataset, past: xr.DataArray, change: bool) -> Axes:
    ax, colour = axes_for(None, 7.5), next(line_styles())["color"]
    past, forecast = past.compute(), one["forecast"].compute()
    start = _known(past)[-1] if change else 0
    chosen, later = interval_of(levels_of(forecast)), _axis(one["valid_time"])
    low, high = (start + forecast.isel(quantile=k).values for k in chosen[:2])
    middle = start + median_of(forecast).values
    line = ax.plot(_axis(past["time"]), past, ".-", color="0.35", linewidth=0.5, markersize=2.5)
    legend = [(line[0], "observed")]
    for is_tested, face in ((True, colour), (False, "white")):
        if (own := one["tested"].values == is_tested).any():
            reach = np.abs([middle - low, high - middle])[:, own]
            bars = ax.errorbar(later[own], middle[own], reach, fmt="o", color=colour, mfc=face)
            words = f"forecast, {per_cent(chosen.nominal)} interval" if is_tested else "untested"
            legend.append((bars, words))  # type: ignore[arg-type]
    if "threshold" in one.coords:
        level = start + float(one["threshold"][0])
        legend.append(
            (ax.axhline(level, color="#d55e00", linestyle="--", linewidth=1), "threshold")
        )
    place = [f"{n} {text_of(past[n].values[()])}" for n in ("site", "x", "y") if n in past.coords]
    return label_axes(ax, "", with_units(subject_of(past), past), legend, ", ".join(place))


def _axis(labels: xr.DataArray) -> Array:
    if label_type(labels.values) != "dates" or labels.dtype.kind == "M":
        return labels.values
    return np.array([moment_of(label) for label in labels.values])
