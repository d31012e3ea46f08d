"""Fit a map for each step of one event: apart or pooled, by a named method or by `auto`."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from xuncert.calibration.probability.choice import ENOUGH_EVENTS, Choice, choose, rarer_outcomes
from xuncert.calibration.probability.methods import CANDIDATES, METHODS
from xuncert.errors import TooFewCasesError
from xuncert.stats.jit import Array
from xuncert.stats.table import Table

Step = TypeVar("Step")


class Maps(NamedTuple):
    """The method and why, each step's parameters, and which steps have the pooled fit."""

    method: str
    reason: str
    parameters: list[Array]
    pooled: list[bool]


def fit_maps(
    steps: Sequence[Step],
    table: Callable[[Sequence[Step]], Table],
    tallies: Sequence[Array],
    method: str,
    per: str | None,
    candidates: Iterable[str] = CANDIDATES,
) -> Maps:
    """`table` gives that of any of the steps together. `auto` also needs a tally per step.

    A step that saw only one outcome says nothing of the other, and always gets the pooled fit.
    """
    tables = [table([step]) for step in steps] if per is not None and len(steps) > 1 else []
    rarer = [rarer_outcomes(each) for each in tables]
    apart = tables and (per == "step" or min(rarer) >= ENOUGH_EVENTS)
    pooled = [count == 0 for count in rarer] if apart else [True] * len(steps)
    if method == "auto":
        own = [tally for tally, shares in zip(tallies, pooled, strict=True) if not shares]
        choice = choose(own or [np.sum(tallies, axis=0)], candidates)
    else:
        choice = Choice(method, "it was asked for")

    def fit(cases: Table) -> Array:
        if method == "auto":
            return CANDIDATES[choice.method].fit(_counted(cases))
        return METHODS[method].fit(cases)

    shared = fit(_with_cases(table(steps))) if any(pooled) else np.empty(0)
    parameters = [shared if shares else fit(tables[k]) for k, shares in enumerate(pooled)]
    return Maps(*choice, parameters, pooled)


def _with_cases(table: Table) -> Table:
    if not table.n_cases:
        raise TooFewCasesError("No observed case has a weight above 0. Check weights=.")
    return table


def _counted(table: Table) -> Table:
    """With weights that average 1, as in the trials."""
    scale = table.n_cases / table.weight.sum()
    return table._replace(weight=table.weight * scale, events=table.events * scale)
