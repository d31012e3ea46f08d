"""Fit a map for each step of one event: apart or pooled, by a named method or by `auto`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from xuncert.calibration.probability.choice import ENOUGH_EVENTS, Choice, choose, rarer_outcomes
from xuncert.calibration.probability.methods import CANDIDATES, METHODS
from xuncert.stats.jit import Array
from xuncert.stats.table import MOST_EXACT, Table, merge


class Maps(NamedTuple):
    """The method and why, each step's parameters, and which steps have the pooled fit."""

    method: str
    reason: str
    parameters: list[Array]
    pooled: list[bool]


def fit_maps(
    tables: Sequence[Table],
    tallies: Sequence[Array],
    method: str,
    per: str | None,
    candidates: Iterable[str] = CANDIDATES,
) -> Maps:
    """From a table per step; `auto` also needs a tally per step.

    A step that saw only one outcome says nothing of the other, and always gets the pooled fit.
    """
    rarer = np.array([rarer_outcomes(table) for table in tables])
    apart = per == "step" or (per == "auto" and rarer.min() >= ENOUGH_EVENTS)
    pooled = [bool(not apart or count == 0) for count in rarer]
    if method == "auto":
        own = [tally for tally, shares in zip(tallies, pooled, strict=True) if not shares]
        choice = choose(own or [np.sum(tallies, axis=0)], candidates)
        fit, tables = CANDIDATES[choice.method].fit, [_counted(table) for table in tables]
    else:
        choice, fit = Choice(method, "it was asked for"), METHODS[method].fit
    shared = fit(merge(MOST_EXACT, *tables)) if any(pooled) else np.empty(0)
    parameters = [shared if shares else fit(t) for t, shares in zip(tables, pooled, strict=True)]
    return Maps(*choice, parameters, pooled)


def _counted(table: Table) -> Table:
    """With weights that average 1, as in the trials."""
    scale = table.n_cases / table.weight.sum() if table.n_cases else 1
    return table._replace(weight=table.weight * scale, events=table.events * scale)
