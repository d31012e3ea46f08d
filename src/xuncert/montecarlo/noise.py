"""Add simulated measurement error to the target, the covariates or the points' positions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xuncert.errors import OptionError
from xuncert.montecarlo.geometry import shift_sites
from xuncert.montecarlo.raster_cells import read_at_sites
from xuncert.montecarlo.samples import Samples
from xuncert.montecarlo.seeds import derive_key, normals_by_id
from xuncert.montecarlo.variables import Transform, as_numbers
from xuncert.typing import Array

NoiseOption: TypeAlias = float | str | Mapping[str, float | str] | None
TARGET, POSITION = -1, -2
"""The values of `Noise.applies_to` that are not the index of a covariate."""


class Noise(NamedTuple):
    """Independent normal errors on one variable.

    Attributes:
        applies_to: The index of a covariate, or `TARGET` or `POSITION`.
        sd: One number for a covariate. For the target (on the model's scale) and the positions, it
            may be one per sample.
        relative: Whether a covariate's `sd` is a fraction of its value.
    """

    name: str
    applies_to: int
    sd: Array
    relative: bool = False

    def draw(self, ids: Array, seed: int, run: int, axis: str = "") -> Array:
        return self.sd * normals_by_id(ids, derive_key(seed, "noise", self.name, axis, run))


def parse_noise(noise: NoiseOption, samples: Samples, transform: Transform) -> tuple[Noise, ...]:
    """Check `noise=`. An SD without a name is the target's."""
    if noise is None:
        return ()
    given = noise if isinstance(noise, Mapping) else {"target": noise}
    noises = tuple(_parse_one(name, sd, samples, transform) for name, sd in given.items())
    if len({one.applies_to for one in noises}) < len(noises):
        raise OptionError(f"noise= names one thing twice in {list(given)}. Give each once.")
    return noises


def perturb_features(
    noises: Sequence[Noise], features: Array, cells: Array, seed: int, run: int
) -> Array:
    """Add a run's noise to the covariates. A sample gets the same error as its cell on the map."""
    on_layers = [noise for noise in noises if noise.applies_to >= 0]
    result = features.copy(order="K") if on_layers else features
    for noise in on_layers:
        size = features[:, noise.applies_to] if noise.relative else 1
        result[:, noise.applies_to] += size * noise.draw(cells, seed, run)
    return result


def features_at_perturbed_positions(
    noise: Noise, samples: Samples, seed: int, runs: Sequence[int]
) -> Array:
    """Move the points by each run's noise, and read the rasters there: `(run, sample, layer)`.

    A point that lands off the rasters, or on a gap, stays where it was.
    """
    assert samples.rasters is not None
    sites = samples.sites.isel(site=np.tile(np.arange(len(samples)), len(runs)))
    east, north = (
        np.concatenate([noise.draw(samples.rows, seed, run, axis) for run in runs]) for axis in "xy"
    )
    values = read_at_sites(samples.rasters, shift_sites(sites, east, north))[0]
    values = values.reshape(len(runs), *samples.features.shape)
    return np.where(np.isfinite(values).all(axis=2, keepdims=True), values, samples.features)


def _parse_one(name: str, given: float | str, samples: Samples, transform: Transform) -> Noise:
    numeric = {one.name: j for j, one in enumerate(samples.layers) if not one.categorical}
    if name in numeric:
        sd, relative = _parse_sd(name, given, None)
        return Noise(name, numeric[name], sd, relative)
    if name in ("target", samples.target):
        if samples.classes is not None:
            raise OptionError(f"noise= cannot be put on {samples.target!r}, which holds classes.")
        sd, relative = _parse_sd(name, given, samples)
        sd = sd * (np.abs(samples.observed) if relative else 1)
        return Noise(samples.target, TARGET, transform.to_model_sd(samples.observed, sd))
    movable = samples.rasters is not None and samples.table is not None
    if name in ("position", "positions") and movable:
        sd, relative = _parse_sd(name, given, samples)
        if relative:
            raise OptionError(f"noise= takes a distance for the positions, but got {given!r}.")
        return Noise("position", POSITION, sd)
    raise OptionError(
        f"noise= names {name!r}, but can be put only on the target, on numeric covariates and on "
        "the positions of points on rasters: "
        f"{[samples.target, *numeric, *['position'] * movable]}."
    )


def _parse_sd(name: str, given: float | str, samples: Samples | None) -> tuple[Array, bool]:
    """Read a number, a percentage or (with `samples`) a column name as `(sd, is relative)`."""
    relative = isinstance(given, str) and given.strip().endswith("%")
    try:
        sd = np.array(float(str(given).strip()[:-1]) / 100 if relative else float(given))
    except (TypeError, ValueError):
        sd = np.array(np.nan)
        if samples is not None and isinstance(given, str):
            sd = as_numbers(samples.column_values(given, "noise="), given).values
    if not (np.isfinite(sd) & (sd >= 0)).all():
        column = ", or a column with an SD for every point" if samples else ""
        raise OptionError(
            f"noise= takes an SD of zero or more for {name!r}, or a percentage such as '5%'"
            f"{column}, but got {given!r}."
        )
    return sd, relative
