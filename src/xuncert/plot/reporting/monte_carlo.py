"""The report on a result of `monte_carlo`: its page and its verdict."""

import numpy as np
import xarray as xr

from xuncert.montecarlo.findings import is_finding
from xuncert.plot.labels import per_cent
from xuncert.plot.reporting import monte_carlo_pictures as drawn
from xuncert.plot.reporting.page import Page
from xuncert.plot.reporting.pictures import of_forecast
from xuncert.plot.reporting.verdict import Verdict, amount_text, judge_coverage
from xuncert.verification.monte_carlo_samples import held_out_samples
from xuncert.verification.scorecard import Scorecard, join_results

_LEAST_SKILL = 0.03
"""A loss must be this share below that of knowing only the samples' values, to count as skill."""
_MANY_LEFT_OUT, _MUCH_NOT_APPLICABLE = 0.1, 0.2


def monte_carlo_page(result: xr.Dataset, zones: xr.Dataset | None = None) -> Page:
    """The scores and samples of `result` are all held out. `zones` are its totals, if any."""
    scores = result[[n for n, score in result.items() if not score.ndim]].reset_coords(drop=True)
    card = Scorecard(join_results({str(result.attrs.get("estimator", "model")): scores.compute()}))
    samples = held_out_samples(result)
    sections = {
        "Maps": drawn.of_maps(result),
        "Totals over the zones": () if zones is None else of_forecast(zones),
        "How well were held-out samples predicted?": drawn.of_samples(result, samples),
        "What the map rests on": drawn.of_findings(result),
    }
    facts = {
        name.removeprefix("n_").replace("_", " ").capitalize(): str(value)
        for name, value in result.attrs.items()
        if name not in ("Conventions", "history", "title") and not is_finding(name)
    }
    title = str(result.attrs.get("title", "Monte-Carlo maps"))
    return Page(title, verdict_on_map(result), card, sections, facts=facts, has_one_climate=True)


def verdict_on_map(result: xr.Dataset) -> Verdict:
    """Honest intervals are not enough: a map with no skill has them too."""
    verdict = _of_classes(result) if "probability" in result else _of_amounts(result)
    basis = (
        f"This is from {int(result['n_cases']):,} samples, each predicted by runs that did not "
        "see it. A hold-out in space is no evidence about another date, or about places "
        "outside the area of applicability."
    )
    found = cautions(result)
    if not has_skill(result):
        return Verdict(found[0], [*found[1:], verdict.headline, *verdict.sentences, basis], "poor")
    tone = "neutral" if found and verdict.tone == "good" else verdict.tone
    return Verdict(verdict.headline, [*found, *verdict.sentences, basis], tone)


def has_skill(result: xr.Dataset) -> bool:
    """A result that version 0.1 saved has only R². A constant target has no skill to show."""
    name = next(name for name in ("skill_log_loss", "skill_pinball", "r2") if name in result)
    return not float(result[name]) < _LEAST_SKILL


def cautions(result: xr.Dataset) -> list[str]:
    """What a user must know before using the map, in plain words. No skill comes first."""
    found, attrs = [], result.attrs
    if not has_skill(result):
        found.append(
            "The map has no skill: it predicts held-out samples hardly better than one "
            "distribution for all places does. Try other covariates, or more samples."
        )
    left_out = int(attrs.get("n_left_out", 0))
    if left_out > _MANY_LEFT_OUT * (total := left_out + int(attrs.get("n_points", 0))):
        found.append(
            f"{left_out:,} of {total:,} points ({left_out / total:.0%}) were left out: "
            f"{attrs['left_out']}. The map says nothing of them."
        )
    if (outside := 1 - float(result["applicable"].mean())) > _MUCH_NOT_APPLICABLE:
        found.append(
            f"{outside:.0%} of the {'map' if 'y' in result.dims else 'points'} lies outside the "
            "area of applicability, where no sample has such covariates. The scores do not hold "
            "there."
        )
    if attrs.get("covariance_of_bias"):
        found.append(
            "The samples may favour high or low values. The map is corrected for that, "
            "which no held-out sample can test."
        )
    return found


def _of_amounts(result: xr.Dataset) -> Verdict:
    coverage, nominal = float(result["coverage"]), result["coverage"].attrs["nominal_coverage"]
    chance = 2 * np.sqrt(nominal * (1 - nominal) / int(result["n_cases"]))
    judgement, tone = judge_coverage(coverage, nominal, chance)
    errors = (
        f"The median prediction was off by {amount_text(result['mae'])} on average, and the "
        f"intervals were {amount_text(result['sharpness'])} wide."
    )
    if (explained := float(result["r2"])) > 0:
        errors += f" It explains {explained:.0%} of the samples' variance."
    held = f"The {per_cent(nominal)} intervals held {coverage:.0%} of the held-out samples"
    return Verdict(f"{held}{judgement}.", [errors], tone)


def _of_classes(result: xr.Dataset) -> Verdict:
    counts = result["confusion"].sum("category").values
    skill = float(result["skill_log_loss"])
    return Verdict(
        f"The most likely class was right for {float(result['accuracy']):.0%} of the held-out "
        f"samples; the commonest class alone would be for {counts.max() / counts.sum():.0%}.",
        [
            f"The log loss is {abs(skill):.0%} {'lower' if skill > 0 else 'higher'} than that of "
            "giving every place the classes' shares.",
            "The probabilities follow the classes' shares among the samples. If those were chosen "
            "by class, such as half with a landslide, the probabilities only rank the places.",
        ],
        "good",
    )
