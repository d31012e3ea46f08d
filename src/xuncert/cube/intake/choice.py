"""Choose which variables or columns hold the forecast, and which hold the observations."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xuncert.cube.hints import Hints
from xuncert.cube.intake.names import (
    MEDIAN,
    OBSERVED,
    find_name,
    levels_in,
    not_found_error,
    plain_name,
    split_intervals,
    split_level,
)
from xuncert.cube.kinds import KINDS, PROBABILITIES, QUANTILES, Kind
from xuncert.cube.limits import check_level_count
from xuncert.cube.tables import ROW
from xuncert.errors import InputError, LevelError
from xuncert.messages import shortlist
from xuncert.typing import Array

_PROBABILITY = re.compile(
    r"(^|_)(proba?|probability|probabilities)(_|$)|^exceedance(_|$)|^p_exceed"
)
_EVENT = re.compile(r"(^|_)event$")


class Field(NamedTuple):
    """A summary of a variable or column that is a candidate."""

    ndim: int
    """Its number of dims; 0 for one that holds no numbers."""
    spread: bool = False
    """Whether it has a dim of levels or members."""


Fields = Mapping[Hashable, Field]


class ForecastSource(NamedTuple):
    """The kind of a forecast, and the names of the variables or columns that hold it."""

    kind: Kind
    names: tuple[Hashable, ...]
    levels: Array | None = None
    """The level of each name, if there is a name per level."""
    stem: str = ""


def choose_forecast(fields: Fields, hints: Hints) -> ForecastSource:
    if hints.probability and (name := find_name(hints.probability, fields, "probability")):
        return ForecastSource(PROBABILITIES, (name,))
    if hints.probability and "probability" not in fields:
        raise not_found_error("probability", hints.probability, fields)
    if hints.variable and (choice := _from_variable_hint(hints.variable, fields, hints)):
        return choice
    if "forecast" in fields and fields["forecast"].spread and not hints.probability:
        return ForecastSource(QUANTILES, ("forecast",))
    if "probability" in fields:
        return ForecastSource(PROBABILITIES, ("probability",))
    if "forecast" in fields and (ROW in fields or not any(f.spread for f in fields.values())):
        return ForecastSource(QUANTILES, ("forecast",))
    return _guess_forecast(fields, hints)


def choose_observed(fields: Fields, choice: ForecastSource, hints: Hints) -> Hashable:
    """Find the observations that are stored beside the forecast. None if there are none."""
    others = [name for name, f in fields.items() if name not in choice.names and not f.spread]
    if hints.observed_variable:
        found = find_name(hints.observed_variable, others, "observed_variable")
        return found or ("observed" if "observed" in others else None)
    if "observed" in others:
        return "observed"
    stem = choice.stem or plain_name(choice.names[0])
    stems = {name: observed_stem(name) for name in others}
    for wanted in (stem, "", "y"):
        if found_names := [name for name in others if stems[name] == wanted]:
            return _require_one(found_names, "observations", "observed_variable")
    # `rain_actual` belongs to `q10`, which names no quantity. Beside `forecast` it is an extra.
    nameless = choice.kind is PROBABILITIES or stem in ("", "value", "pred", "y_pred")
    forecast = fields[choice.names[0]]
    case_dims = forecast.ndim - forecast.spread
    rest = [n for n in others if stems[n] not in (None, "n", "num") and fields[n].ndim >= case_dims]
    return rest[0] if nameless and len(rest) == 1 else None


def choose_event(fields: Fields, choice: ForecastSource, hints: Hints) -> Hashable:
    if choice.kind is not PROBABILITIES:
        return None
    if found := hints.event and find_name(hints.event, fields, "event"):
        return found
    if "event" in fields:
        return "event"
    events = [n for n in fields if _EVENT.search(plain_name(n)) and n not in choice.names]
    if hints.event or not events:
        return None
    if hints.threshold is not None and choose_observed(fields, choice, hints):
        return None
    return _require_one(events, "events", "event")


def choose_observed_values(fields: Fields, hints: Hints) -> Hashable:
    """Choose the variable of an input that holds only observations."""
    if hints.observed_variable:
        found = find_name(hints.observed_variable, fields, "observed_variable")
        if found is None and "observed" not in fields:
            raise not_found_error("observed_variable", hints.observed_variable, fields)
        return found or "observed"
    widest = _with_most_dims(fields)
    named = [plain_name(name) for name in (hints.event, hints.variable) if name]
    for likely in (
        [name for name in fields if name == "observed"],
        [name for name in widest if plain_name(name) in named],
        [name for name in widest if observed_stem(name) is not None or plain_name(name) == "event"],
        [name for name in widest if plain_name(name) in ("value", "oracle_value")],
    ):
        if len(likely) == 1:
            return likely[0]
    return _require_one(widest, "observations", "observed_variable")


def observed_stem(name: Hashable) -> str | None:
    """`rain` for `rain_actual` or `obs_rain`; None for a name that does not say "observed"."""
    words = plain_name(name).split("_")
    if words[-1] in OBSERVED:
        return "_".join(words[:-1])
    return "_".join(words[1:]) if words[0] in OBSERVED else None


def is_probability(name: Hashable) -> bool:
    return _PROBABILITY.search(plain_name(name)) is not None


def level_sets(names: Sequence[Hashable]) -> dict[str, dict[Hashable, str]]:
    """Group the names that hold a level by their stem, each with the text of its level."""
    sets: dict[str, dict[Hashable, str]] = {}
    intervals = split_intervals(names)
    for name in names:
        if split := intervals.get(name) or split_level(name):
            sets.setdefault(split[0], {})[name] = split[1]
    centres = {stem for stem, _ in intervals.values() if MEDIAN not in sets[stem].values()}
    for name in names:
        if plain_name(name) in centres:  # Nixtla's `M`, between `M-lo-80` and `M-hi-80`
            sets[plain_name(name)][name] = MEDIAN
    for stem, tokens in sets.items():
        if {"50", "0.5", "0.50", "500", "050"} & set(tokens.values()):
            sets[stem] = {name: token for name, token in tokens.items() if token != MEDIAN}
    return sets


def levels_of_names(names: Sequence[Hashable], tokens: Sequence[str] | None, hints: Hints) -> Array:
    """Return each name's level: from its token if the set is unambiguous, else from `levels=`."""
    check_level_count(len(names))
    if tokens is not None and (levels := levels_in(tokens)) is not None:
        return levels
    if hints.levels is None or len(hints.levels) != len(names):
        raise LevelError(
            f"The quantile levels of {shortlist(names)} cannot be told from their names. "
            f"Pass levels= with these {len(names)} levels, as in levels=[0.1, 0.5, 0.9]."
        )
    if tokens is None or MEDIAN in tokens:
        return np.array(hints.levels)
    return np.sort(hints.levels)[np.argsort(np.argsort([float(token) for token in tokens]))]


def _from_variable_hint(variable: str, fields: Fields, hints: Hints) -> ForecastSource | None:
    sets = level_sets([name for name in fields if not fields[name].spread])
    whole = any(plain_name(name) == plain_name(variable) and fields[name].spread for name in fields)
    if plain_name(variable) in sets and not whole:
        return _from_level_set(plain_name(variable), sets[plain_name(variable)], hints)
    if "," in variable and variable not in fields:
        names = [find_name(part.strip(), fields, "variable") for part in variable.split(",")]
        if None not in names:
            tokens = [split[1] for name in names if (split := split_level(name))]
            known = tokens if len(tokens) == len(names) else None
            return ForecastSource(QUANTILES, tuple(names), levels_of_names(names, known, hints))
    elif (name := find_name(variable, fields, "variable")) is not None:
        return _from_one_name(name, fields)
    if any(kind.variable in fields for kind in KINDS):
        return None
    raise not_found_error("variable", variable, dict.fromkeys([*sets, *fields]))


def _guess_forecast(fields: Fields, hints: Hints) -> ForecastSource:
    spread = _with_most_dims({name: field for name, field in fields.items() if field.spread})
    spread = [name for name in spread if observed_stem(name) is None] or spread
    if len(spread) > 1 and all(name in spread for name in fields if fields[name].ndim):
        spread = [name for name in spread if plain_name(name) in ("forecast", "value")] or spread
    if spread:
        return _from_one_name(_require_one(spread, "the forecast", "variable"), fields)
    sets = {stem: tokens for stem, tokens in level_sets(list(fields)).items() if len(tokens) > 1}
    if sets:
        stem = str(_require_one(list(sets), "the forecast", "variable"))
        return _from_level_set(stem, sets[stem], hints)
    widest = _with_most_dims(fields)
    if probabilities := [name for name in widest if is_probability(name)]:
        name = _require_one(probabilities, "the probability", "probability")
        return ForecastSource(PROBABILITIES, (name,))
    stated = plain_name(hints.observed_variable)
    rest = [n for n in widest if observed_stem(n) is None and plain_name(n) != stated] or widest
    if len(rest) > 1:
        raise InputError(
            f"None of {shortlist(rest)} has quantile levels or members. Pass variable= to choose "
            "one; variable='lower,median,upper' and levels= if there is one per level; or "
            "probability= if one is a probability."
        )
    return _from_one_name(_require_one(rest, "the forecast", "variable"), fields)


def _from_one_name(name: Hashable, fields: Fields) -> ForecastSource:
    if is_probability(name) and not fields[name].spread:
        return ForecastSource(PROBABILITIES, (name,))
    return ForecastSource(QUANTILES, (name,))


def _from_level_set(stem: str, tokens: dict[Hashable, str], hints: Hints) -> ForecastSource:
    levels = levels_of_names(list(tokens), list(tokens.values()), hints)
    return ForecastSource(QUANTILES, tuple(tokens), levels, stem)


def _with_most_dims(fields: Fields) -> list[Hashable]:
    ndim = max((field.ndim for field in fields.values()), default=0)
    return [name for name, field in fields.items() if field.ndim == ndim and ndim]


def _require_one(names: Sequence[Hashable], what: str, option: str) -> Hashable:
    if not names:
        raise InputError(f"There is no variable or column of numbers that could be {what}.")
    if len(names) > 1:
        raise InputError(
            f"Several variables could be {what}: {shortlist(names)}. Pass {option}= to choose "
            f"one, as in {option}={str(names[0])!r}."
        )
    return names[0]
