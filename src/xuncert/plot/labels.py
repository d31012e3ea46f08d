"""The text of titles, axis labels and legends."""

import textwrap
from collections.abc import Hashable, Mapping

import xarray as xr

from xuncert.cube.evaluation import IN_SAMPLE, evaluation_of
from xuncert.cube.grid import wrap_longitude
from xuncert.io.write.labels import captions, text_of, title_of, units_of
from xuncert.verification.score_table import SCORES


def wrap_text(text: object, width: int = 80) -> str:
    """Wrap text into at most four even lines, and keep matplotlib from reading it as math."""
    text = str(text)
    lines = textwrap.wrap(text, width, max_lines=4, placeholder="…")
    if len(lines) > 1:
        for narrower in range(len(text) // len(lines), width):
            even = textwrap.wrap(text, narrower, break_long_words=False)
            if len(even) == len(lines):
                lines = even if max(map(len, even)) <= width else lines
                break
    return "\n".join(lines).replace("$", r"\$")


def tick_text(number: float) -> str:
    """A number with a typographic minus sign."""
    return f"{number:.10g}".replace("-", "\N{MINUS SIGN}", 1 if number < 0 else 0)


def degrees(value: float, axis: str) -> str:
    """A longitude for `x`, and a latitude for `y`."""
    value = round(wrap_longitude(value) if axis == "x" else value, 5)
    side = "" if abs(value) in (0, 180) else ("WE" if axis == "x" else "SN")[int(value > 0)]
    return f"{abs(value):.8g}°{side}"


def per_cent(share: float) -> str:
    return f"{100 * share:.3g}%"


def with_units(text: str, array: xr.DataArray) -> str:
    """The text with the array's units once, at its end, and never split over two lines."""
    if not (units := units_of(array)):
        return text
    bare = text.replace(f" ({units})", "")
    unbroken = units.replace(" ", "\N{NO-BREAK SPACE}")
    return f"{bare} ({unbroken})"


def label_of(array: xr.DataArray) -> str:
    """The long name and units, with the threshold or the interval spelt out."""
    text = title_of(array.name or "value", array)
    if "threshold" in array.coords and not array["threshold"].ndim:
        text = text.replace("the threshold", threshold_text(array["threshold"]))
    if "nominal_coverage" in array.attrs:
        text = text.replace("the interval", f"the {per_cent(array.nominal_coverage)} interval")
    return with_units(text, array)


def score_label(scores: xr.Dataset, name: str) -> str:
    """The label of an axis that shows a score, with its interval and units."""
    score = SCORES.get(name)
    nominal = scores.get("coverage", scores).attrs.get("nominal_coverage")
    text = score.label if score else name.replace("_", " ")
    if score and nominal and "the interval" in score.long_name:
        text += f" of the {per_cent(nominal)} interval"
    return with_units(text, scores[name])


def forecast_label(name: str, obj: xr.Dataset) -> str:
    """A forecast's name, marked as in-sample if its calibration was fitted on these cases."""
    return (name or "forecast") + (f" ({IN_SAMPLE})" if evaluation_of(obj, ()) == IN_SAMPLE else "")


def event_of(lines: Mapping[str, xr.Dataset]) -> str:
    """The event that all the lines are for, in words. Empty if they have none in common."""
    own = [line.coords.get("threshold", line.coords.get("category")) for line in lines.values()]
    texts = {"" if each is None or each.ndim else caption(each, each.name) for each in own}
    return texts.pop() if len(texts) == 1 else ""


def step_label(step: xr.DataArray) -> str:
    what = "hours" if step.dtype.kind == "m" else units_of(step)
    what = what or str(step.attrs.get("long_name", ""))
    if what in ("", "step", "forecast step"):
        return "step"
    return f"step: {what}" if "(" in what else f"step ({what})"


def threshold_text(threshold: xr.DataArray) -> str:
    return f"{text_of(threshold.values[()])} {units_of(threshold)}".strip()


def caption(one: xr.DataArray | xr.Dataset, name: Hashable, dated: bool = True) -> str:
    """The scalar coordinate `name`, as in `step 2 (2025-01-01)`."""
    if name in ("model", "evaluation"):
        return str(one[name].item())
    text = captions(one[name])[0]
    if name == "threshold" and "relation" in one[name].attrs:
        return f"event {text}"
    if name == "step" and dated and "valid_time" in one.coords and not one["valid_time"].ndim:
        date = text_of(one["valid_time"].values[()])
        text = text if text.endswith(date) else f"{text} ({date})"
    is_untested = name == "step" and "tested" in one.coords and not one["tested"].any()
    return f"{text}, untested" if is_untested else text
