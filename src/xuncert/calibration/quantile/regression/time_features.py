"""The functions of time that a correction may follow, and the times that a history speaks for."""

import warnings
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.cube.dims import init_count
from xuncert.cube.times import label_type
from xuncert.errors import XuncertWarning
from xuncert.typing import Array

TIME_FEATURES = {
    "trend": "drift",
    "annual_cos": "season",
    "annual_sin": "season",
    "daily_cos": "time of day",
    "daily_sin": "time of day",
}
"""Each time feature, and the group of its terms."""
_LEAST_INITS = 6
_MOST_DAYS_APART = 4
"""Inits further apart than this differ in their hour only by accident, as mid-month dates do."""
_MOST_CONCENTRATION = 0.8
"""A harmonic needs inits all round its cycle: the mean resultant length must be below this."""
_FORTNIGHT = 14 / 365


class TimeFeatures(NamedTuple):
    """A trend, and annual and daily harmonics.

    Attributes:
        names: Those of `TIME_FEATURES` that are in use.
        coordinate: The coordinate that gives the time.
        label_type: Whether its labels are `"dates"` or `"numbers"`.
        start, end: The first and the last time of the history. Dates are given in years.
        reach: For how many lengths of the history the trend goes on, before it levels off.
        season_start, season_length: The part of the year that holds the history's dates, in years.
    """

    names: tuple[str, ...] = ()
    coordinate: str = "init"
    label_type: str = "dates"
    start: float = 0.0
    end: float = 1.0
    reach: float = 1 / 3
    season_start: float = 0.0
    season_length: float = 1.0

    @property
    def interacting(self) -> tuple[str, ...]:
        """Those that the slope, the size and the forest may follow, and not only the bias.

        From one year alone, they would take that year's flood for a season that always floods.
        """
        is_repeated = self.end - self.start > 1.5
        return tuple(n for n in self.names if is_repeated or TIME_FEATURES[n] != "season")

    def compute(self, ds: xr.Dataset) -> Array:
        """Compute `(feature, init, step)`. The trend runs from -0.5 to 0.5 over the history."""
        shape = init_count(ds), ds.sizes["step"]
        if not self.names:
            return np.empty((0, *shape))
        if _find_label_type(ds, self.coordinate) == self.label_type:
            years, days = _years_and_days(ds, self.coordinate)
        else:
            warnings.warn(
                f"This calibration's bias follows time, but the forecast has no {self.coordinate} "
                f"({self.label_type}), so it gets the bias at the end of the history, averaged "
                f"over the year. Give it its date, as with assign_coords({self.coordinate}=...).",
                XuncertWarning,
                stacklevel=2,
            )
            years, days = np.full((2, *shape), np.nan)
        elapsed = np.nan_to_num((years - self.start) / (self.end - self.start), nan=1)
        values = {"trend": elapsed.clip(-self.reach, 1 + self.reach) - 0.5}
        for cycle, angle in (("annual", 2 * np.pi * years), ("daily", 2 * np.pi * days)):
            values |= {f"{cycle}_cos": np.cos(angle), f"{cycle}_sin": np.sin(angle)}
        return np.nan_to_num([values[name] for name in self.names])

    def familiarity(self, ds: xr.Dataset) -> Array:
        """Per `(init, step)`: 1 at a time of year like the history's, falling to 0 at another.

        A history speaks for its own part of the year, for as long again on either side, and for a
        fortnight more. It fades out over a second fortnight.
        """
        if self.label_type != "dates" or _find_label_type(ds, self.coordinate) != "dates":
            return np.ones((init_count(ds), ds.sizes["step"]))
        years = _years_and_days(ds, self.coordinate)[0]
        from_middle = np.abs((years - self.season_start - self.season_length / 2 + 0.5) % 1 - 0.5)
        beyond = (from_middle - 1.5 * self.season_length) / _FORTNIGHT
        return np.asarray(np.nan_to_num(2 - beyond, nan=1).clip(0, 1))


def choose_time_features(ds: xr.Dataset, known: Array, is_bounded: bool) -> TimeFeatures:
    """Choose the features that can be estimated from the `known` `(init, step)` of a history."""
    candidates = ("init", "dates"), ("valid_time", "dates"), ("init", "numbers")
    found = [(name, labels) for name, labels in candidates if _find_label_type(ds, name) == labels]
    if not found:
        return TimeFeatures()
    coordinate, labels = found[0]
    years, days = (times[known.any(1)] for times in _years_and_days(ds, coordinate))
    features = TimeFeatures((), coordinate, labels)
    if labels == "dates":
        phases = np.sort(years[np.isfinite(years)] % 1)
        gaps = np.diff(phases, prepend=phases[-1] - 1)
        features = features._replace(
            season_start=phases[gaps.argmax()], season_length=1 - gaps.max()
        )
    span = np.ptp(years[:, 0])
    if len(years) < _LEAST_INITS or not span > 0:
        return features
    # Within a few months, a drift cannot be told from the season, which will turn back. Ice, snow
    # and rivers have the strongest seasons, and a bound hides how far beyond it they go.
    spans_year = span > 0.75
    names = [] if is_bounded and labels == "dates" and not spans_year else ["trend"]
    days_apart = 365 * np.median(np.diff(np.sort(years[:, 0])))
    resolves_days = 365 * span > 1 and days_apart < _MOST_DAYS_APART
    for cycle, phase, is_resolved in (
        ("annual", years, spans_year),
        ("daily", days, resolves_days),
    ):
        concentration = abs(np.exp(2j * np.pi * phase[:, 0]).mean())
        if labels == "dates" and is_resolved and concentration < _MOST_CONCENTRATION:
            names += [f"{cycle}_cos", f"{cycle}_sin"]
    start, end = float(np.nanmin(years)), float(np.nanmax(years))
    return features._replace(names=tuple(names), start=start, end=end)


def _find_label_type(ds: xr.Dataset, name: str) -> str | None:
    usable = name in ds.coords and set(ds[name].dims) <= {"init", "step"}
    return label_type(ds[name].values) if usable else None


def _years_and_days(ds: xr.Dataset, name: str) -> tuple[Array, Array]:
    """Convert a coordinate to decimal years, and to the fraction of the day, as `(init, step)`."""
    sizes = {"init": init_count(ds), "step": ds.sizes["step"]}
    labels = ds[name].variable.to_base_variable().set_dims(sizes).values
    if label_type(labels) == "numbers":
        return labels.astype(np.float64), np.zeros(labels.shape)
    when = xr.DataArray(labels).dt
    days = (when.hour.values + when.minute.values / 60) / 24
    year = 360 if when.calendar == "360_day" else 365.25
    return when.year.values + (when.dayofyear.values - 1 + days) / year, days
