"""Diagnostic plots: scores by step, reliability, the PIT histogram, ROC and precision-recall."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from xuncert import verification
from xuncert.cube.dims import By
from xuncert.cube.kinds import PROBABILITIES, QUANTILES
from xuncert.cube.model import as_forecast
from xuncert.errors import InputError, OptionError
from xuncert.messages import suggestion
from xuncert.plot.canvas import (
    BAND,
    GUIDE,
    axes_for,
    band_entry,
    draw_with_band,
    label_axes,
    line_styles,
    step_axis,
    values_with_band,
)
from xuncert.plot.labels import event_of, per_cent, score_label, step_label
from xuncert.plot.series import Forecasts, diagrams, forecasts_by_name, is_result, lines, require
from xuncert.products.thresholds import Threshold
from xuncert.typing import Array
from xuncert.verification.score_table import RPS, SCORES, kind_of_result, scores_for
from xuncert.verification.scorecard import with_threshold_relation
from xuncert.verification.scoring import SCORING, relation_of

_UNIT = (-0.015, 1.015)
_MAX_POINTS = 2000
_FEW_STEPS = 12
_MOST_HEADROOM = 3
"""An axis ends at so many times the highest loss, or a wide band would flatten the lines."""


def by_step(
    forecasts: Forecasts,
    score: str | None = None,
    threshold: Threshold | None = None,
    below: bool = False,
    interval: Sequence[float] | None = None,
    ax: Axes | None = None,
    reference: Any = None,
) -> Axes:
    """Plot a score against the step, with its confidence band.

    Args:
        forecasts: A forecast, a dict of several by name, or a result of `scores` or `compare`.
        score: Any that `compare` gives. By default `coverage`, or `brier` for probabilities.
        threshold: Score the probability of exceeding this, in place of the quantiles.
        below: The event is a value below the threshold.
        interval: The two quantile levels of the interval to score. By default 0.1 and 0.9.
        ax: The axes to draw on. By default, those of a new figure.
        reference: As for `compare`, such as `"climatology"` for the score `skill_crps`.

    Returns:
        The axes.

    Example:
        >>> xuncert.plot.by_step(xuncert.example("demo"), "crps").get_ylabel()
        'CRPS (mm)'
    """
    options = {"interval": interval, "threshold": threshold, "below": below, "reference": reference}
    is_rps = score in (RPS.name, f"skill_{RPS.name}")
    found = _score_lines(forecasts, "step", is_rps, **options)
    first = next(iter(found.values()))
    score = score or next(iter(scores_for(kind_of_result(first))))
    for line in found.values():
        _check_score(line, score)
        require(line, "step", "scores by step")
    ax, legend = axes_for(ax), []
    steps = step_axis(ax, [line["step"] for line in found.values()])
    for (name, line), at, look in zip(found.items(), steps, line_styles(), strict=False):
        legend.append((draw_with_band(ax, at, line, score, look), name))
    row = SCORES.get(score)  # a skill has none
    if score == "coverage":
        legend += _target(ax, first)
    elif row and row.guide:
        legend.append((ax.axhline(row.guide[0], **GUIDE), row.guide[1]))
    elif row and row.direction in ("loss", "lower") and row.limits[0] == 0:
        highest = max(np.nan_to_num(line[score].values).max() for line in found.values())
        ax.set_ylim(0, 1.03 * min(ax.get_ylim()[1], _MOST_HEADROOM * highest or np.inf))
    legend += band_entry(found) if f"{score}_low" in first else []
    x, y = step_label(first["step"]), score_label(first, score)
    return label_axes(ax, x, y, legend, event_of(found))


def reliability(
    forecasts: Forecasts, bins: int | Sequence[float] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot what was forecast against how often it happened. The diagonal is calibrated.

    For quantiles it shows the coverage of each central interval. For probabilities it shows the
    event rate, with the number of cases below.

    Args:
        forecasts: A forecast, a dict of several by name, or a result of `uncert.reliability`.
        bins: For probabilities: a number of even bins, or their edges. By default, the pools of
            isotonic regression (CORP).
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> xuncert.plot.reliability(xuncert.example("demo")).get_xlabel()
        'nominal coverage of the interval'
    """
    plan = partial(verification.reliability_plan, bins=bins)
    lines = diagrams(forecasts, plan, "bin", "nominal", "quantile")
    if len(kinds := {kind_of_result(line) for line in lines.values()}) > 1:
        raise InputError("Quantiles and probabilities cannot share a diagram. Draw them apart.")
    return _RELIABILITY[kinds.pop()](lines, ax)


def pit(forecasts: Forecasts, bins: int | Sequence[float] = 10, ax: Axes | None = None) -> Axes:
    """Plot the histogram of the probability integral transform (PIT).

    It is flat for a calibrated forecast, a U for one that is too narrow, and sloping with a bias.

    Args:
        forecasts: Quantiles, a dict of several by name, or a result of `uncert.pit`.
        bins: A number of even bins, or their edges from 0 to 1.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> xuncert.plot.pit(xuncert.example("demo"), bins=20).get_ylabel()
        'density of outcomes'
    """
    lines = diagrams(forecasts, lambda ds: verification.pit_plan(ds, bins), "bin")
    ax, legend = axes_for(ax), []
    for name, line, look in _each(lines, "share", "pit()"):
        edges = np.append(line["bin_low"], line["bin_high"][-1])
        densities = np.array(values_with_band(line, "share")) / np.diff(edges)
        density, low, high = np.pad(densities, ((0, 0), (0, 1)), "edge")  # to end the last step
        legend.append((ax.step(edges, density, where="post", color=look["color"])[0], name))
        ax.fill_between(edges, low, high, step="post", color=look["color"], **BAND)
    legend += [(ax.axhline(1, **GUIDE), "ideal"), *band_entry(lines)]
    ax.set(xlim=(0, 1), ylim=(0, max(ax.get_ylim()[1], 1.5)))
    x, y = "forecast probability below the outcome (PIT)", "density of outcomes"
    return label_axes(ax, x, y, legend)


def roc(forecasts: Forecasts, ax: Axes | None = None) -> Axes:
    """Plot the ROC curve: the hit rate against the false alarm rate, for every cutoff.

    Args:
        forecasts: Probabilities, a dict of several by name, or a result of `uncert.roc`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> events = xuncert.example("demo").isel(step=[0]).uncert.events(25)
        >>> xuncert.plot.roc(events).get_ylabel()
        'hit rate'
    """
    lines = diagrams(forecasts, verification.roc_plan, "point")
    ax, legend = axes_for(ax), []
    for name, line, look in _each(lines, "hit_rate", "roc()"):
        (curve,) = ax.plot(*_thin_curve(line, "false_alarm_rate", "hit_rate"), color=look["color"])
        legend.append((curve, _with_score(name, "AUC", line["roc_auc"])))
    legend.append((_diagonal(ax), "a constant forecast"))
    return label_axes(ax, "false alarm rate", "hit rate", legend, event_of(lines))


def precision_recall(forecasts: Forecasts, ax: Axes | None = None) -> Axes:
    """Plot precision against recall, as steps whose area is the average precision (AP).

    Args:
        forecasts: Probabilities, a dict of several by name, or a result of
            `uncert.precision_recall`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> events = xuncert.example("demo").isel(step=[0]).uncert.events(25)
        >>> xuncert.plot.precision_recall(events).get_xlabel()
        'recall: share of events warned of'
    """
    lines = diagrams(forecasts, verification.precision_recall_plan, "point")
    ax, legend, rates = axes_for(ax), [], {}
    for name, line, look in _each(lines, "precision", "precision_recall()"):
        recall, precision = _thin_curve(line, "recall", "precision")
        steps = np.append(0, recall)[: 2 * len(recall)], np.append(precision[:1], precision)
        (curve,) = ax.step(*steps, where="pre", color=look["color"])
        legend.append((curve, _with_score(name, "AP", line["average_precision"])))
        if np.isfinite(rate := line["event_rate"].item()):
            rates[per_cent(rate)] = ax.axhline(rate, **GUIDE)
    if rates:
        legend.append((next(iter(rates.values())), f"base rate, {' and '.join(rates)}"))
    ax.set(xlim=_UNIT, ylim=_UNIT)
    x, y = "recall: share of events warned of", "precision: share of warnings that came true"
    return label_axes(ax, x, y, legend, event_of(lines))


def coverage_sharpness(
    forecasts: Forecasts,
    interval: Sequence[float] | None = None,
    by: By = "step",
    ax: Axes | None = None,
) -> Axes:
    """Plot coverage against the interval's width. The best is on the target line, furthest left.

    Args:
        forecasts: Quantiles, a dict of several by name, or a result of `scores` or `compare`.
        interval: The two quantile levels of the interval. By default 0.1 and 0.9.
        by: `"step"` draws a point per step, larger for later steps. None draws one per forecast.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> xuncert.plot.coverage_sharpness(xuncert.example("demo")).get_ylabel()
        'coverage of the 80% interval'
    """
    found = _score_lines(forecasts, by, interval=interval)
    ax, legend, most = axes_for(ax), [], 1
    for (name, line), look in zip(found.items(), line_styles(), strict=False):
        if "coverage" not in line:
            raise InputError("Coverage and sharpness need quantiles, and these are probabilities.")
        width = np.ravel(line["sharpness"])
        share, low, high = values_with_band(line, "coverage")
        most = max(most, len(width))
        if len(width) <= _FEW_STEPS:
            ax.vlines(width, low, high, color=look["color"], linewidth=1)
        sizes = np.linspace(75, 26, len(width))[::-1] * (1 if len(width) <= _FEW_STEPS else 0.5)
        ax.scatter(width, share, sizes, alpha=0.8, linewidths=0, zorder=3, **look)
        legend.append((Line2D([], [], linestyle="", **look), name))
    first = next(iter(found.values()))
    legend += _target(ax, first)
    ax.set_xlim(0, 1.08 * ax.get_xlim()[1])
    remarks = ["larger for later steps"] * (most > 1)
    if "coverage_low" in first and most <= _FEW_STEPS:
        remarks.append(f"bars: {per_cent(first.attrs['confidence'])} confidence")
    if remarks:
        ax.text(0.98, 0.02, "; ".join(remarks), ha="right", size="x-small", transform=ax.transAxes)
    return label_axes(ax, score_label(first, "sharpness"), score_label(first, "coverage"), legend)


def _score_lines(
    forecasts: Forecasts, by: By, is_of_all_categories: bool = False, **options: Any
) -> dict[str, xr.Dataset]:
    given = forecasts_by_name(forecasts)
    if not all(map(is_result, given.values())):
        relation = relation_of(as_forecast(next(iter(given.values()))))
        if options.get("threshold") is not None:
            relation = relation or ("<" if options["below"] else ">")
        given = {"": with_threshold_relation(verification.compare(given, by, **options), relation)}
    if is_of_all_categories:
        first = {"category": 0}
        given = {n: ds.isel(first, drop=True, missing_dims="ignore") for n, ds in given.items()}
    return lines(given, "step")


def _check_score(line: xr.Dataset, score: str) -> None:
    if score not in line:
        known = [name for name in line if not str(name).endswith(("_low", "_high"))]
        is_of_event = SCORING[kind_of_result(line)].is_of_event
        events = "" if is_of_event else " Scores of an event, such as brier, need threshold=."
        raise OptionError(f"There is no score {score!r} here. {suggestion(score, known)}{events}")


def _target(ax: Axes, line: xr.Dataset) -> list[tuple[Any, str]]:
    ax.set_ylim(0, 1.02)
    nominal = line["coverage"].attrs.get("nominal_coverage")
    return [(ax.axhline(nominal, **GUIDE), "target")] if nominal else []


def _of_intervals(lines: dict[str, xr.Dataset], ax: Axes | None) -> Axes:
    """Forecasts with no central interval show the share below each level."""
    paired = all(line.sizes.get("nominal") for line in lines.values())
    dim, share = ("nominal", "coverage") if paired else ("quantile", "share_below")
    ax, legend = axes_for(ax), []
    for name, line, look in _each(lines, dim, "reliability()"):
        legend.append((draw_with_band(ax, line[dim].values, line, share, look), name))
    legend += [(_diagonal(ax), "ideal"), *band_entry(lines)]
    x = "nominal coverage of the interval" if paired else "quantile level"
    return label_axes(ax, x, f"share of outcomes {'within' if paired else 'below'} it", legend)


def _of_probabilities(lines: dict[str, xr.Dataset], ax: Axes | None) -> Axes:
    """The counts are an inset, so that the whole diagram fits into one of the user's axes."""
    ax, legend = axes_for(ax, height=4.6), []
    counts = ax.inset_axes((0, 0, 1, 0.2), yscale="log", sharex=ax)
    for name, line, look in _each(lines, "mean_probability", "reliability()"):
        line = line.isel(bin=line["n_cases"].values > 0)
        mean = line["mean_probability"].values
        legend.append((draw_with_band(ax, mean, line, "event_rate", look), name))
        counts.plot(mean, line["n_cases"], linewidth=0.6, markersize=2.5, **look)
    legend += [(_diagonal(ax), "ideal"), *band_entry(lines)]
    ax.set(ylim=(-0.35, _UNIT[1]), yticks=np.linspace(0, 1, 6))
    ax.spines["left"].set_bounds(0, 1)
    most = max(int(line["n_cases"].values.max(initial=1)) for line in lines.values())
    top = int(np.ceil(np.log10(most + 1)))
    counts.set(ylim=(0.6, 2 * 10**top), facecolor="0.95", yticks=[1, 10**top])
    counts.yaxis.set_major_formatter(EngFormatter(sep=""))
    counts.minorticks_off()
    counts.set_ylabel("cases")
    counts.tick_params(bottom=False, labelbottom=False)
    counts.spines[["top", "right"]].set_visible(False)
    label_axes(ax, "forecast probability", "share of cases with the event", legend, event_of(lines))
    ax.yaxis.label.set_y(0.62)
    return ax


_RELIABILITY = {QUANTILES: _of_intervals, PROBABILITIES: _of_probabilities}


def _each(
    lines: dict[str, xr.Dataset], variable: str, source: str
) -> Iterator[tuple[str, xr.Dataset, dict[str, Any]]]:
    for (name, line), look in zip(lines.items(), line_styles(), strict=False):
        require(line, variable, f"the result of {source}")
        yield name, line, look


def _diagonal(ax: Axes) -> Any:
    ax.set(xlim=_UNIT, ylim=_UNIT)
    return ax.plot([0, 1], [0, 1], **GUIDE)[0]


def _thin_curve(line: xr.Dataset, x: str, y: str) -> Array:
    """The points of a curve, without those that are too close together to be seen."""
    points = np.array([line[x].values, line[y].values])
    points = points[:, np.isfinite(points).all(axis=0)]
    if points.shape[1] <= _MAX_POINTS:
        return points
    travelled = np.abs(np.diff(points, prepend=points[:, :1])).sum(axis=0).cumsum()
    kept = np.diff(np.floor(travelled * _MAX_POINTS), prepend=-1) > 0
    kept[:-1] |= kept[1:]
    kept[-1] = True
    return points[:, kept]


def _with_score(name: str, title: str, score: xr.DataArray) -> str:
    return f"{name}: {title} " + (f"{score.item():.3f}" if score.notnull() else "undefined")
