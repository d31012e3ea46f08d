"""Fit the coefficients for places with, or without, observations: shift, size, then shape.

Each stage is fitted to the out-of-fold results of those before it, so the intervals allow for the
errors of the fit itself. Values are in each step's unit, from `Scaling`, unless stated otherwise.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from xuncert.calibration.online.memory import FARTHEST, Errors
from xuncert.calibration.quantile.regression.design_matrix import Design
from xuncert.calibration.quantile.regression.forest import LEAST_CASES, Forest, fit_forest
from xuncert.calibration.quantile.regression.local_statistics import LARGEST_ERROR
from xuncert.calibration.quantile.regression.location_scale import (
    SIZE_FLOOR,
    LocationScale,
    Outcomes,
    errors_of,
    fit_location_scale,
)
from xuncert.calibration.quantile.regression.overall import Overall, weigh_overall
from xuncert.calibration.quantile.regression.quantile_regression import ShiftedCases, fit_shape
from xuncert.calibration.quantile.regression.scales import Scale
from xuncert.calibration.quantile.regression.terms import (
    CONSTANT,
    GAUGED,
    MODEL_WEIGHTS,
    PLACE,
    SPREAD,
    UNGAUGED,
    Term,
)
from xuncert.stats.losses import pinball_loss
from xuncert.typing import Array

_NOTABLE, _NO_WIDTH = 0.05, 100
"""For `choice`: the least effect to mention, and the widening of a forecast that had no width."""


class RegressionModel(NamedTuple):
    """The coefficients of the gauged or the ungauged model, and what they achieved.

    Attributes:
        shift, size: For each term in use, its coefficient per step (`a` and `b`).
        size_floor: Per step.
        forest: The second learner, if the history is long.
        level_offsets: `(step, 3, quantile)`: `c0`, `c1` and `c2`.
        stretch: Per step, `d`.
        blend: From `_weigh_models`.
        held_out: The training cases' quantiles, calibrated out of fold, in the data's units.
        errors: Of those quantiles.
        effects: For each group of terms, the root mean square of its shift per step, in sizes.
        width_ratio: Per step, the mean calibrated spread over the mean raw one.
        pinball_gain: Per step, the share of the pinball loss that was saved out of fold.
    """

    shift: dict[Term, Array]
    size: dict[Term, Array]
    size_floor: Array
    forest: Forest | None
    level_offsets: Array
    stretch: Array
    blend: Array
    held_out: Array
    errors: Errors
    effects: dict[str, Array]
    width_ratio: Array
    pinball_gain: Array

    def covariates(self) -> set[str]:
        """Those that applying the model needs."""
        terms = [*self.shift, *self.size, *(self.forest.terms if self.forest else ())]
        return set().union(*(term.covariates() for term in terms))

    def explain(self, step: int, scale: Scale) -> str:
        """Tell the user what is done at one step."""
        effects = {group: rms[step] for group, rms in self.effects.items() if rms[step] > _NOTABLE}
        done = []
        if effects:
            done.append(f"corrected for {', '.join(sorted(effects, key=lambda g: -effects[g]))}")
        if (ratio := self.width_ratio[step]) > _NO_WIDTH:
            done.append("given intervals from the past errors")
        elif abs(ratio - 1) > _NOTABLE:
            done.append(f"{'widened' if ratio > 1 else 'narrowed'} to {ratio:.0%} on average")
        if not done:
            return "Left nearly as it is, since the history shows no fault."
        on_scale = "" if scale.name == "plain" else f", on the {scale.name} scale"
        text = ", and ".join(done) + on_scale
        return f"{text[0].upper()}{text[1:]}."


def fit_regressions(design: Design, kind: int) -> tuple[Outcomes, LocationScale]:
    """Regress the shift and the size on the terms of one `kind`: `GAUGED` or `UNGAUGED`."""
    cases = design.cases
    error = (cases.observed - cases.centre) / design.scaling.unit[cases.step]
    side = design.summary.share_on_bound(cases.observed[:, None]).astype(int)
    outcomes = Outcomes(error.clip(-LARGEST_ERROR, LARGEST_ERROR), side)
    linear = {term: values for term, values in cases.forecast_terms.items() if term.group != PLACE}
    shift, size = (
        {t: v for t, v in (linear | local).items() if t.only in (None, kind)}
        for local in (cases.shift_terms, cases.size_terms)
    )
    return outcomes, fit_location_scale(design, outcomes, (shift, size))


def fit_model(design: Design, kind: int, levels: Array) -> RegressionModel:
    cases, unit, mean = design.cases, design.scaling.unit[design.cases.step], design.mean_by_run
    outcomes, linear = fit_regressions(design, kind)
    noise = float(linear.size.mean())
    shift_terms, effects = linear.shift_fit.coefficients(noise)
    size_terms, on_size = linear.size_fit.coefficients(noise)
    on_size.pop(SPREAD.group, None)  # the change of width is told on its own
    effects = {g: np.hypot(effects.get(g, 0), on_size.get(g, 0)) for g in effects | on_size}
    shift, size = linear.shift, linear.size

    # The first guess has an SD in proportion to the size, and the raw shape of a sound forecast.
    spread, z, bias = cases.spread / unit, ndtri(levels), linear.shift_fit.overall
    sd_per_size, overall = _weigh_overall(design, outcomes, linear)
    raw = (cases.forecast - cases.centre[:, None]) / unit[:, None]
    kept = np.minimum(1, sd_per_size * mean(size) / (mean(spread) + 1e-30))
    kept *= 1 - linear.shift_fit.faulty
    non_normal = raw - spread[:, None] * z
    guess = ShiftedCases(
        sd_per_size * size[:, None] * z + kept[cases.step, None] * non_normal,
        outcomes.error - shift,
        np.column_stack([np.ones(len(size)), size, spread]),
        np.column_stack(
            [(end - cases.centre) / unit - shift for end in design.summary.scale.ends()]
        ),
        non_normal,
    )
    offsets, stretch = fit_shape(design, guess, levels, linear.shift_fit.faulty * 0.5)
    offsets[:, :, 1] += sd_per_size * z
    offsets[:, :, 2] -= kept[:, None] * z
    offsets, stretch = overall.widening * offsets, overall.widening * (stretch + kept)
    shift_terms[CONSTANT] -= (1 - overall.trust) * bias[-1]

    shape = np.einsum("ikj,ik->ij", offsets[cases.fold, cases.step], guess.terms)
    shape += stretch[cases.fold, cases.step, None] * raw
    shift = shift - bias[-1] + overall.trust * bias[cases.fold]
    errors, forest = np.sort(shift[:, None] + shape), None
    if design.length >= 1 and len(size) >= LEAST_CASES and kind == GAUGED:
        terms = _forest_terms(design)
        columns = shift, size, cases.step, *(cases.forecast_terms[term] for term in terms)
        latent = linear.shift + outcomes.residuals(linear.shift, size)[0]
        if grown := fit_forest(design, terms, np.column_stack(columns), latent, errors, levels):
            forest, change = grown
            errors += change
            effects["curved effects"] = np.sqrt(mean((change**2).mean(1)))
    rescaled = cases.centre[:, None] + np.sort(errors) * unit[:, None]
    held_out = design.summary.scale.in_data_units(rescaled).astype(cases.centre.dtype)
    missed = errors_of(
        design.summary, rescaled, cases.centre, cases.observed, SIZE_FLOOR * noise * unit
    )
    effects[CONSTANT.group] = np.abs(mean(shift))
    return RegressionModel(
        shift=shift_terms,
        size=size_terms,
        size_floor=np.full(len(kept), SIZE_FLOOR * noise),
        forest=forest,
        level_offsets=offsets[-1],
        stretch=stretch[-1] - 1,
        blend=_weigh_models(design, shift_terms),
        held_out=held_out,
        errors=missed,
        effects={group: rms / mean(size) for group, rms in effects.items()},
        width_ratio=_measure_widening(design, held_out),
        pinball_gain=_measure_gain(design, held_out, levels),
    )


def _forest_terms(design: Design) -> tuple[Term, ...]:
    return tuple(
        term
        for term, values in design.cases.forecast_terms.items()
        if term.only != UNGAUGED and term.is_basic and np.ptp(values) > 1e-6
    )


def _weigh_overall(design: Design, outcomes: Outcomes, fit: LocationScale) -> tuple[float, Overall]:
    """The residuals' SD per predicted size, and how far to trust that and the overall bias."""
    size, bias = fit.size, float(fit.shift_fit.overall[-1])
    cases, (residuals, absolute) = design.cases, outcomes.residuals(fit.shift, size)
    sd_per_size = np.sqrt(np.mean(np.minimum(absolute / size, FARTHEST) ** 2)) + 1e-6
    residuals = np.clip(residuals / size, -FARTHEST, FARTHEST)
    sd = sd_per_size * size.mean()
    claimed = np.mean(cases.spread / design.scaling.unit[cases.step]) / sd
    return sd_per_size, weigh_overall(
        residuals, cases.init, cases.step, bias / sd, claimed, design.repeats, fit.shift_fit.faulty
    )


def _weigh_models(design: Design, shift: dict[Term, Array]) -> Array:
    """`(2, model, step)`: each model's weight, and the SD of the error that its absence adds.

    That SD is 0 for a model that the history lacked at times, since the size then allows for it.
    """
    terms, steps = design.cases.forecast_terms, len(design.runs)
    departures = [term for term in terms if term.group == MODEL_WEIGHTS]
    if not departures:
        return np.empty((2, 0, steps))
    count = len(departures)
    slopes = np.array([shift.get(term, np.zeros(steps)) for term in departures])
    weights = 1 / count + slopes - slopes.mean(0)
    usual = np.sqrt([design.mean_by_run(terms[term] ** 2) for term in departures])
    usual *= count / max(count - 1, 1)
    absences = [values for term, values in terms.items() if term.name.startswith("absence")]
    always = np.mean(absences, axis=1) < 0.02
    return np.array([weights, np.abs(weights) * usual * always[:, None]])


def _measure_widening(design: Design, calibrated: Array) -> Array:
    raw, weights = design.summary.scale.inverse(design.cases.forecast), design.summary.weights[1]
    before, after = (design.mean_by_run((q - q[:, :1]) @ weights) for q in (raw, calibrated))
    return np.asarray(after / (before + 1e-30))


def _measure_gain(design: Design, calibrated: Array, levels: Array) -> Array:
    cases, inverse = design.cases, design.summary.scale.inverse
    raw, new = (
        design.mean_by_run(pinball_loss(each, inverse(cases.observed), levels))
        for each in (inverse(cases.forecast), calibrated)
    )
    return np.asarray((raw - new) / np.where(raw > 0, raw, 1))
