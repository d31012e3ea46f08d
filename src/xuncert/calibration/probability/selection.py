"""Decide which steps share a calibration curve, and which method `auto` fits it with.

`auto` keeps the raw probabilities unless a method clearly lowers the held-out log loss. The trials
run on tallies: the cases of each fold in a few hundred bins of the logit. So they cost the same
for any amount of data, and the fit without a fold needs only a sum.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtr, stdtrit

from xuncert.calibration.interface import FitOptions, ProbabilityMethod
from xuncert.calibration.methods import METHODS
from xuncert.calibration.probability import beta, isotonic, platt
from xuncert.cube.kinds import PROBABILITIES
from xuncert.errors import TooFewCasesError
from xuncert.stats.jit import kernel
from xuncert.stats.logistic import BETA_LAYOUT, CLIP, IDENTITY
from xuncert.stats.losses import gain_lower_bound, gain_standard_error
from xuncert.stats.table import Table
from xuncert.typing import Array
from xuncert.verification.jackknife import MAX_FOLDS


def _fit_identity(table: Table, options: FitOptions) -> Array:
    return np.array(IDENTITY)


def _apply_identity(parameters: Array, probability: Array) -> Array:
    return probability


RAW = "raw"
CANDIDATES = {
    RAW: ProbabilityMethod(_fit_identity, _apply_identity, FitOptions, BETA_LAYOUT),
    "platt": platt.METHOD,
    "beta": beta.METHOD,
    "isotonic": replace(isotonic.METHOD, fit=isotonic.fit_cautiously),
}
"""What `auto` chooses from, the simplest first."""

_DEFAULTS = FitOptions()

ENOUGH_EVENTS = 50
"""Cases of the rarer outcome that a step needs to be fitted apart, or to try isotonic."""
_ENOUGH_FOR_ISOTONIC = 1000
_MOST_STEPS_TRIED = 24
"""Of more steps, an even sample decides whether to fit them apart, and by which method."""
_SURE = 0.95
"""A gain is clear if it is this sure to be above 0, by Student's t over the folds."""
_PER_OCTAVE_BITS, _OCTAVES = 3, 20
_BINS = 2 * _OCTAVES << _PER_OCTAVE_BITS
_WEIGHT, _EVENTS, _PROBABILITY, _COUNT = range(4)


class Selection(NamedTuple):
    """The method and why, its summed log loss on each fold, and the share of it to apply."""

    method: str
    reason: str
    losses: Array
    trust: float = 1.0

    def beats(self, other: "Selection") -> bool:
        return bool(_is_clear(other.losses, self.losses)) if len(self.losses) > 1 else False


def tally(probability: Array, event: Array, weights: Array, folds: Array) -> Array:
    """`(fold, bin, 4)`: the sums of the weights, of the events and probabilities, and the count."""
    state = np.zeros((MAX_FOLDS, _BINS, 4))
    _tally(probability, event, weights, folds, state)
    return state


def rarer_outcomes(table: Table) -> float:
    """How many cases had the rarer outcome."""
    rate = table.events.sum() / table.weight.sum() if table.n_cases else 0
    return float(round(table.n_cases * min(rate, 1 - rate), 6))


def table_of(tallies: Array | Sequence[Array]) -> Table:
    """The table of tallies that are summed over all their leading axes. Weights average 1."""
    total = np.reshape(tallies, (-1, _BINS, 4)).sum(axis=0)
    weight, events, probability, count = total[total[:, _WEIGHT] > 0].T
    scale = count.sum() / weight.sum() if len(weight) else 1
    value = probability / weight
    return Table(value, value, weight * scale, events * scale, int(count.sum()))


def select_method(
    groups: Sequence[Array], names: Iterable[str] = CANDIDATES, in_part: bool = False
) -> Selection:
    """Select one method for all the groups. Each group is a tally, and gets its own fit.

    With `in_part`, a method whose gain is not clear is trusted as far as that gain is likely.
    """
    folds = np.flatnonzero(np.sum(groups, axis=0)[:, :, _COUNT].sum(axis=1)).tolist()
    if len(folds) < 2:
        return Selection(RAW, "there are no two folds to compare methods on", np.empty(0))
    tables = [table_of(group) for group in groups]
    is_large = all(
        t.n_cases > _ENOUGH_FOR_ISOTONIC and rarer_outcomes(t) >= ENOUGH_EVENTS for t in tables
    )
    tried = [name for name in names if name != RAW and (is_large or name != "isotonic")]
    methods = [CANDIDATES[name] for name in (RAW, *tried)]
    losses = np.sum(
        [[_held_out_losses(group, k, methods) for k in folds] for group in groups], axis=0
    ).T
    clear = _is_clear(losses[0], losses[1:])
    means = losses.sum(axis=1) / sum(group[..., _WEIGHT].sum() for group in groups)
    listing = ", ".join(f"{n} {mean:.4g}" for n, mean in zip((RAW, *tried), means, strict=True))
    margin = f"a clear margin over {len(folds)} folds (held-out log loss: {listing})"
    if clear.any():
        best = int(np.where(clear, means[1:], np.inf).argmin())
        reason = f"it did best of those that beat raw by {margin}"
        return Selection(tried[best], reason, losses[best + 1])
    best = int(means[1:].argmin())
    if in_part and (trust := _trust_in(losses[0] - losses[best + 1])) > 0:
        reason = f"it beat raw, but not by {margin}, so it is applied by {trust:.0%}"
        return Selection(tried[best], reason, losses[best + 1], trust)
    return Selection(RAW, f"no method beat it by {margin}", losses[0])


def _is_clear(before: Array, after: Array) -> Array:
    """Whether the losses along the last axis fall by more than chance would make them."""
    standard_errors = max(2, stdtrit(before.shape[-1] - 1, _SURE))
    return np.asarray(gain_lower_bound(before - after, standard_errors) > 1e-9 * before.sum())


def _trust_in(gains: Array) -> float:
    """From 0, if the gain is as likely below 0 as above, slowly at first, to 1 if it is clear."""
    chance = stdtr(len(gains) - 1, gains.sum() / (gain_standard_error(gains) + 1e-30))
    return float(np.clip((chance - 0.5) / (_SURE - 0.5), 0, 1) ** 2)


def _held_out_losses(
    tallies: Array, fold: int, methods: Sequence[ProbabilityMethod[FitOptions]]
) -> Array:
    """Each method's summed log loss on one fold, when it is fitted on the others."""
    others = table_of(np.delete(tallies, fold, axis=0))
    weight, events, probability, _ = tallies[fold][tallies[fold, :, _WEIGHT] > 0].T
    if not others.n_cases or not len(weight):
        return np.zeros(len(methods))
    mapped = np.array([m.apply(m.fit(others, _DEFAULTS), probability / weight) for m in methods])
    mapped = mapped.clip(CLIP, 1 - CLIP)
    return np.asarray(-np.log(mapped) @ events - np.log(1 - mapped) @ (weight - events))


@kernel
def _tally(probability: Array, event: Array, weights: Array, folds: Array, state: Array) -> None:
    for i in range(len(probability)):
        p, weight = np.float64(probability[i]), weights[i]
        if not np.isnan(p + event[i]) and weight > 0:
            bits = int(np.float64(abs(p / (1 - p))).view(np.int64)) >> (52 - _PER_OCTAVE_BITS)
            k = min(max(bits - ((1023 - _OCTAVES) << _PER_OCTAVE_BITS), 0), _BINS - 1)
            state[folds[i], k, _WEIGHT] += weight
            state[folds[i], k, _EVENTS] += weight * event[i]
            state[folds[i], k, _PROBABILITY] += weight * p
            state[folds[i], k, _COUNT] += 1


Step = TypeVar("Step")


class Maps(NamedTuple):
    """As `Selection`, with each step's parameters, and which steps have the pooled fit."""

    method: str
    reason: str
    parameters: list[Array]
    pooled: list[bool]
    trust: float


def fit_maps(
    steps: Sequence[Step],
    table: Callable[[Sequence[Step]], Table],
    tallies: Sequence[Array],
    method: str,
    options: FitOptions,
    select: Callable[[Sequence[Array]], Selection] = select_method,
) -> Maps:
    """Fit each step's curve. `table` makes one table of some `steps`; `auto` also needs `tallies`.

    A step with only events, or with none, always gets the fit on all steps pooled.
    """
    per = options.per
    tables = [table([step]) for step in steps] if per is not None and len(steps) > 1 else []
    rarer = [rarer_outcomes(each) for each in tables]
    apart = tables and (per == "step" or min(rarer) >= ENOUGH_EVENTS)
    pooled = [count == 0 for count in rarer] if apart else [True] * len(steps)
    name, reason, trust = method, "it was asked for", 1.0
    if method == "auto":
        (name, reason, _, trust), pooled = _select_method_and_pooling(tallies, pooled, per, select)

    def fit(cases: Table) -> Array:
        if method == "auto":
            return CANDIDATES[name].fit(_normalise_weights(cases), options)
        return np.asarray(METHODS[PROBABILITIES][name].fit(cases, options))

    shared = fit(_require_cases(table(steps))) if any(pooled) else np.empty(0)
    parameters = [shared if shares else fit(tables[k]) for k, shares in enumerate(pooled)]
    return Maps(name, reason, parameters, pooled, trust)


def _select_method_and_pooling(
    tallies: Sequence[Array],
    pooled: list[bool],
    per: str | None,
    select: Callable[[Sequence[Array]], Selection],
) -> tuple[Selection, list[bool]]:
    """Unless `per` says otherwise, steps are fitted apart only if that is clearly better too."""
    own = [tally for tally, shares in zip(tallies, pooled, strict=True) if not shares]
    own = own[:: 1 + len(own) // _MOST_STEPS_TRIED]
    if own and per == "step":
        return select(own), pooled
    together = select([np.sum(tallies, axis=0)])
    if own and (apart := select(own)).method != RAW:
        is_all = len(own) == len(tallies)
        if apart.beats(together if is_all else select([np.sum(own, axis=0)])):
            return apart, pooled
    return together, [True] * len(pooled)


def _require_cases(table: Table) -> Table:
    if not table.n_cases:
        raise TooFewCasesError("No observed case has a weight above 0. Check weights=.")
    return table


def _normalise_weights(table: Table) -> Table:
    """The table with weights that average 1, as in the cross-validation."""
    scale = table.n_cases / table.weight.sum()
    return table._replace(weight=table.weight * scale, events=table.events * scale)
