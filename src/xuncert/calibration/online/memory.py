"""Running sums of a calibration's errors, with weights that halve every few inits.

A weight depends only on its outcome's valid time. So outcomes may be added in any order, and the
sums' size never grows. All values are on the regression's fitting scale.
"""

from typing import NamedTuple

import numpy as np

from xuncert.calibration.online.clock import SLACK
from xuncert.stats.jit import kernel
from xuncert.typing import Array

HALF_LIVES = np.array([0.3, 3, 12, 60])
"""In inits: the last error, and the errors of the last days, weeks and months."""
SUMS = ("weight", "error", "standardised", "squared", "correction")
WEIGHT, ERROR, STANDARDISED, SQUARED, CORRECTION = range(len(SUMS))
SLOTS = 64
"""For this many inits of each step, the memory knows which places' outcomes it has taken in."""
FARTHEST = 4.0
"""A standardised error counts as no larger than this."""


class Errors(NamedTuple):
    """How some cases turned out, before any adjustment for recent errors. NaN where unknown.

    Attributes:
        error: The outcome minus the calibrated centre. An outcome on a bound, such as a dry day,
            stands for any value beyond the bound, and gets the mean of those.
        sd: The calibrated spread.
        correction: The calibrated centre minus the raw one.
        hidden: The variance of the standardised error that a bound hides; 0 off the bounds.
            Without it, the forecasts of dry places would seem far too wide.
    """

    error: Array
    sd: Array
    correction: Array
    hidden: Array

    def moments(self) -> tuple[Array, Array]:
        """The expected values of the standardised error and of its square."""
        z = np.clip(self.error / self.sd, -FARTHEST, FARTHEST)
        return z, z * z + self.hidden

    def terms(self) -> Array:
        """What each case adds to the `SUMS`, along a new first axis."""
        z, squared = self.moments()
        error = np.clip(self.error, -5 * FARTHEST * self.sd, 5 * FARTHEST * self.sd)
        terms = np.stack([np.ones_like(z), error, z, squared, self.correction], dtype=np.float32)
        return np.where(np.isfinite(z), terms, 0)


class Memory:
    """The sums, and a record of the outcomes in them, so that none counts twice.

    Attributes:
        sums: `(half-life, sum, step, place)`. An outcome at the time `latest` has the weight 1.
        latest: The latest valid time among the outcomes.
        inits: `(step, slot)`: the latest inits that outcomes have come for.
        seen: `(step, byte, place)`: a bit per slot, set where that init's outcome is in the sums.
        closed: Per step, the init up to which outcomes are no longer taken in: they are in the
            history, or too old to be told from those that were seen.
    """

    def __init__(self, steps: int, places: int, spacing: float, closed: Array) -> None:
        self.spacing, self.latest, self.closed = spacing, -np.inf, np.array(closed, np.float64)
        self.sums: Array = np.zeros((len(HALF_LIVES), len(SUMS), steps, places), np.float32)
        self.inits: Array = np.full((steps, SLOTS), -np.inf)
        self.seen: Array = np.zeros((steps, SLOTS // 8, places), np.uint8)

    def take_in(self, issued: float, valid: float, step: int, terms: Array) -> int:
        """Add those of one map's outcomes that are new, and return how many they are."""
        if issued <= self.closed[step] + SLACK or not terms[WEIGHT].any():
            return 0
        inits = self.inits[step]
        slot = int(np.abs(inits - issued).argmin())
        if abs(inits[slot] - issued) > SLACK:
            if issued < inits[slot := int(inits.argmin())]:
                return 0
            self.closed[step], inits[slot] = max(self.closed[step], inits[slot]), issued
            self.seen[step, slot // 8] &= ~np.uint8(1 << slot % 8)
        seen, bit = self.seen[step, slot // 8], np.uint8(1 << slot % 8)
        is_new = (terms[WEIGHT] > 0) & (seen & bit == 0)
        seen |= is_new * bit
        if is_new.any():
            self.add(valid, step, terms if is_new.all() else terms * is_new)
        return int(np.count_nonzero(is_new))

    def add(self, valid: float, step: int, terms: Array) -> None:
        """Add one map's `Errors.terms`."""
        if valid > self.latest > -np.inf:
            self.sums *= self._weights(valid - self.latest)[:, None, None, None]
        self.latest = max(self.latest, valid)
        _add_weighted(
            np.ascontiguousarray(terms), self._weights(self.latest - valid), step, self.sums
        )

    def _weights(self, age: float) -> Array:
        return np.asarray(np.exp2(-np.minimum(age / (self.spacing * HALF_LIVES), 200)), np.float32)


@kernel
def _add_weighted(terms: Array, weights: Array, step: int, sums: Array) -> None:
    for h in range(len(weights)):
        for k in range(len(terms)):
            total, values = sums[h, k, step], terms[k]
            for i in range(len(values)):
                total[i] += weights[h] * values[i]


def outcomes_due(issued: Array, known: Array) -> list[tuple[int, list[tuple[int, int]]]]:
    """Each init in time order, with the `(init, step)` that became known since the init before.

    `known` is when each case's outcome was known. No init gets an outcome of its own.
    """
    order = np.argsort(issued, kind="stable")
    since = np.maximum(np.nan_to_num(known, nan=np.inf) - SLACK, issued[:, None] + SLACK)
    turn = np.searchsorted(issued[order], since)
    due: list[list[tuple[int, int]]] = [[] for _ in range(len(order) + 1)]
    for init in order:
        for step, when in enumerate(turn[init]):
            due[when].append((int(init), step))
    return list(zip(map(int, order), due[:-1], strict=True))
