"""The verdict that opens a report: what the scores mean, in plain words."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from xuncert.cube.evaluation import HELD_OUT_IN_SPACE, HELD_OUT_IN_TIME, TRANSFERRED, weakest
from xuncert.cube.kinds import PROBABILITIES, QUANTILES
from xuncert.io.write.labels import units_of
from xuncert.plot.labels import per_cent, threshold_text
from xuncert.plot.reporting.pictures import MAX_THRESHOLDS
from xuncert.verification.references import ALLOWANCE, CLIMATOLOGY, PERSISTENCE
from xuncert.verification.score_table import Score, verdict_losses
from xuncert.verification.scorecard import Scorecard
from xuncert.verification.scoring import SCORING

Tone = Literal["good", "poor", "neutral"]
_COVERAGE_TOLERANCE = 0.03
"""Coverage this near to its target counts as on target."""
_LEAST_GAIN = 0.01
"""A loss must change by this share to count as changed."""
_USUAL = "that of each place's usual outcomes at that time of year"
_HOLD_OUT_SENTENCES = {
    HELD_OUT_IN_TIME: (
        "This is from held-out dates: each was calibrated by a fit that did not see it."
    ),
    HELD_OUT_IN_SPACE: (
        "This is from held-out blocks on the map, all of one init. A hold-out in space is no "
        "evidence about another date, whose errors will differ."
    ),
    TRANSFERRED: "This is from cases that the calibration was not fitted on.",
}


class Verdict(NamedTuple):
    """A headline, the sentences below it, and the tone that sets their colour."""

    headline: str
    sentences: Sequence[str] = ()
    tone: Tone = "neutral"


def verdict_on(card: Scorecard) -> Verdict:
    """The verdict on the first section of a scorecard, followed by those on the others."""
    sections = card.sections(MAX_THRESHOLDS)
    lead, *others = (_VERDICTS[each.kind](each.pooled) for each in sections)
    if SCORING[card.kind].is_of_event and lead.tone == "poor":  # "did not help" comes first
        lead = Verdict(lead.sentences[0], [lead.headline], "poor")
    skill, *skills = map(skill_against_climatology, sections)
    if skill.tone == "poor":
        lead = lead._replace(headline=f"{lead.headline} {skill.headline}", tone="poor")
        skill = skill._replace(headline="")
    if "category" in card.pooled.dims:  # one skill, the RPS's, is for all the categories
        skills = [Verdict("")] * len(others)
    sentences = [_text(skill), " ".join(lead.sentences)]
    sentences += [_text(*pair) for pair in zip(others, skills, strict=True)]
    sentences.append(_HOLD_OUT_SENTENCES.get(weakest(card.pooled["evaluation"].values), ""))
    return lead._replace(sentences=list(filter(None, sentences)))


def skill_against_climatology(section: Scorecard) -> Verdict:
    """Its tone is that of the best model; of a calibration, that of the calibrated forecast."""
    if (skill := section.skill) is None:
        return Verdict("")
    if _is_calibration(skill):
        skill = skill.isel(model=[-1])
    if skill[CLIMATOLOGY].isnull().all():
        return Verdict(
            "The history has too few years, or too little variation, to tell whether this beats "
            "climatology."
        )
    names, allowance = _model_names(skill), float(skill[ALLOWANCE][0])
    best = int(np.nanargmax(skill[CLIMATOLOGY].values))
    value, low = (float(skill[CLIMATOLOGY + end][best]) for end in ("", "_low"))
    is_alone = len(names) == 1
    tone: Tone = "good" if low > allowance else "poor"
    if tone == "good":
        headline = f"{'The forecast' if is_alone else names[best]} beats climatology."
    elif value > max(allowance, _LEAST_GAIN):
        headline = "Skill against climatology is not proven."
    else:
        headline = f"{'The forecast has no' if is_alone else 'None has'} skill against climatology."
    sentences = [
        f"{'Its' if is_alone else f'For {name}, the'} {skill.attrs['loss']} is "
        f"{_against(skill, CLIMATOLOGY, k)} than {'that of climatology' if k else _USUAL}."
        for k, name in enumerate(names)
        if np.isfinite(skill[CLIMATOLOGY].values[k])
    ]
    if tone != "good" and value > _LEAST_GAIN and allowance > _LEAST_GAIN:
        sentences.append(f"With so few years, up to {allowance:.0%} is noise in the climatology.")
    if (share := skill.attrs["one_in"]) > 1:
        sentences.append(f"This is from one in {share:,} places.")
    return Verdict(headline, sentences, tone)


def skill_text(section: Scorecard) -> str:
    """`skill_against_climatology` as plain text."""
    return _text(skill_against_climatology(section))


def verdict_on_series(card: Scorecard) -> Verdict:
    """How the past forecasts of a series did, in sentences for a reader who is no forecaster."""
    section = card.sections()[0]
    scores, skill = section.pooled.isel(model=-1), section.skill
    coverage, nominal = float(scores["coverage"]), scores["coverage"].attrs["nominal_coverage"]
    judgement, tone = judge_coverage(coverage, nominal)
    sentences = [
        f"The same method was run from past dates. Where the outcome is known, its "
        f"{per_cent(nominal)} intervals held {coverage:.0%} of what followed{judgement}, and its "
        f"best estimate was off by {amount_text(scores['mae'])} on average."
    ]
    if skill is not None and PERSISTENCE in skill and skill[PERSISTENCE][-1].notnull():
        sentences.append(
            f"Its error (the CRPS) was {_against(skill, PERSISTENCE, -1)} than that of assuming "
            "no further change."
        )
    caveat = "The forecast continues each place's own past. It cannot foresee a new cause."
    return Verdict("", [" ".join(sentences), skill_text(section), caveat], tone)


def _against(skill: xr.Dataset, reference: str, model: int) -> str:
    """As in `12% lower (a skill of 0.12, likely 0.05 to 0.18)`."""
    value, low, high = (skill[reference + end].values[model] for end in ("", "_low", "_high"))
    ends = f", likely {low:z.2f} to {high:z.2f}" if high - low > 0.01 else ""
    change = f"{abs(value):.0%} {'lower' if value > 0 else 'higher'}"
    return f"{change if round(value, 2) else 'no lower'} (a skill of {value:z.2f}{ends})"


def _text(*verdicts: Verdict) -> str:
    return " ".join(text for v in verdicts for text in (v.headline, *v.sentences) if text)


def _of_intervals(scores: xr.Dataset) -> Verdict:
    coverage, names = scores["coverage"].values, _model_names(scores)
    nominal, loss = scores["coverage"].attrs["nominal_coverage"], verdict_losses(scores)[0]
    opening = f"The {per_cent(nominal)} intervals held {coverage[0]:.0%} of outcomes"
    widths = [amount_text(width) for width in scores["sharpness"]]
    judgement, tone = judge_coverage(coverage[-1], nominal)
    if len(names) == 1:
        return Verdict(f"{opening}{judgement}.", [f"They were {widths[0]} wide on average."], tone)
    if not _is_calibration(scores):
        rest = ", ".join(map("{:.0%} for {}".format, coverage[1:], names[1:]))
        return Verdict(f"{opening} for {names[0]}, {rest}.", [_best(scores, loss)])
    effect = _effect(scores, loss)
    now = f"{coverage[1]:.0%}{_band(scores, 'coverage', 1)}"
    if scores["sharpness"][0] > 0:
        change = f"{opening}, and now hold {now}."
        sentences = [f"The intervals' mean width went from {widths[0]} to {widths[1]}."]
    else:
        change = f"The forecast had no intervals. Its new {per_cent(nominal)} ones hold {now}."
        sentences = [f"The intervals are {widths[1]} wide on average."]
    sentences += ["They still miss too often."] * bool(coverage[1] < nominal - _COVERAGE_TOLERANCE)
    if _gains(scores, loss)[1] < _LEAST_GAIN:
        return Verdict(f"Calibration did not help: it {effect}.", [change, *sentences], "poor")
    return Verdict(
        change, [*sentences, f"Calibration {effect}."], tone if tone == "good" else "neutral"
    )


def _of_event(scores: xr.Dataset) -> Verdict:
    rate, given = float(scores["event_rate"][0]), scores["mean_probability"].values
    event = "The event"
    if "threshold" in scores.coords:
        side = "under" if scores["threshold"].attrs.get("relation") == "<" else "over"
        event = f"A value {side} {threshold_text(scores['threshold'])}"
    if "category" in scores.coords:
        event = f"The category “{scores['category'].item()}”"
    if rate in (0, 1):
        how_often = "always" if rate else "never"
        return Verdict(f"{event} {how_often} occurred, so its probabilities cannot be judged.")
    opening = f"{event} occurred in {per_cent(rate)} of cases"
    if _is_calibration(scores):
        effects = {loss: _effect(scores, loss) for loss in verdict_losses(scores)}
        gains = [_gains(scores, loss)[1] for loss in effects]
        helped = max(gains) >= _LEAST_GAIN and min(gains) > -_LEAST_GAIN
        start = "Calibration" if helped else "Calibration did not help on the whole: it"
        before, after = map(per_cent, given)
        return Verdict(
            f"{opening}; its mean probability was {before}, and is now {after}.",
            [f"{start} {', and '.join(effects.values())}."],
            "good" if helped else "poor",
        )
    if len(given) > 1:
        return Verdict(f"{opening}.", [_best(scores, verdict_losses(scores)[0])])
    return Verdict(f"{opening}, and was given {per_cent(given[0])} on average.")


_VERDICTS = {QUANTILES: _of_intervals, PROBABILITIES: _of_event}


def _is_calibration(scores: xr.Dataset) -> bool:
    return list(scores["model"].values) == ["raw", "calibrated"]


def judge_coverage(coverage: float, nominal: float, chance: float = 0) -> tuple[str, Tone]:
    """Words to follow the coverage. `chance` is how far it may stray in a small sample."""
    if abs(coverage - nominal) <= max(_COVERAGE_TOLERANCE, chance):
        return ", about as they should", "good"
    if coverage < nominal:
        return ", which is too few", "poor"
    return ", more than their share", "neutral"


def _effect(scores: xr.Dataset, loss: Score) -> str:
    """What calibration did to the loss."""
    if abs(gain := _gains(scores, loss)[1]) < _LEAST_GAIN:
        return f"changed the {loss.phrase} by under {per_cent(_LEAST_GAIN)}"
    verb = "lowered" if gain > 0 else "raised"
    return f"{verb} the {loss.phrase} by {abs(gain):.0%}{_doubt(scores, loss, 1)}"


def _best(scores: xr.Dataset, loss: Score) -> str:
    gains, names = _gains(scores, loss), _model_names(scores)
    if gains[best := int(np.nanargmax(gains))] < _LEAST_GAIN:
        return f"None improves on the {loss.phrase} of {names[0]} by {per_cent(_LEAST_GAIN)}."
    return (
        f"{names[best]} has the lowest {loss.phrase}: {gains[best]:.0%} below that of "
        f"{names[0]}{_doubt(scores, loss, best)}."
    )


def _model_names(scores: xr.Dataset) -> list[str]:
    return [f"“{name}”" for name in scores["model"].values]


def _gains(scores: xr.Dataset, loss: Score) -> list[float]:
    """For each model, the share by which its loss is below that of the first model."""
    first, *_ = losses = scores[loss.name].values.tolist()
    return [1 - each / first if first else -float(each > 0) for each in losses]


def _doubt(scores: xr.Dataset, loss: Score, model: int) -> str:
    """A caveat, if the confidence interval of the model's skill includes 0."""
    if f"skill_{loss.name}_low" not in scores:
        return ""
    low, high = (scores[f"skill_{loss.name}_{end}"].values[model] for end in ("low", "high"))
    return " (which may be chance)" if low < 0 < high else ""


def _band(scores: xr.Dataset, name: str, model: int) -> str:
    """The confidence band in words, if it is wide enough to matter."""
    if f"{name}_low" not in scores:
        return ""
    low, high = (scores[f"{name}_{end}"].values[model] for end in ("low", "high"))
    return f" (likely {low:.0%} to {high:.0%})" if high - low > 2 * _COVERAGE_TOLERANCE else ""


def amount_text(score: xr.DataArray) -> str:
    digits = np.format_float_positional(float(score), 3, False, False)
    return f"{digits.rstrip('.')} {units_of(score)}".strip()
