"""Accumulate the mean and spread of each sample's held-out residuals over the runs."""

from dataclasses import dataclass, field

import numpy as np

from xuncert.errors import LimitError
from xuncert.montecarlo.runs.fit import FittedRun
from xuncert.montecarlo.splits import Split
from xuncert.typing import Array

MAX_KEPT = 250_000_000
"""The most residuals that `keep_runs=True` may hold."""


@dataclass
class ResidualMoments:
    """Running moments of each sample's held-out residuals.

    Attributes:
        runs: The number of runs that held the sample out.
        first_run: The first of them, or -1.
        mean: The mean of its residuals, `(sample, output)`.
        squares: Their centred sum of squares.
        kept: With `keep_runs=True`, an array of all residuals per repeat.
        sensitivities: The model's sensitivity to each covariate, from the first runs.
        first_fits: The first runs' predictions of their own training samples.
    """

    runs: Array
    first_run: Array
    mean: Array
    squares: Array
    kept: list[Array] | None
    sensitivities: list[Array] = field(default_factory=list)
    first_fits: list[Array] = field(default_factory=list)

    @classmethod
    def empty(cls, shape: tuple[int, ...], keep: bool) -> "ResidualMoments":
        kept: list[Array] | None = [] if keep else None
        runs = np.zeros(shape[0], np.int32)
        return cls(runs, runs - 1, np.zeros(shape), np.zeros(shape), kept)

    def add(self, split: Split, residuals: Array, run: FittedRun) -> None:
        test = split.test
        self.first_run[test[self.runs[test] == 0]] = run.run
        self.runs[test] += 1
        gap = residuals - self.mean[test]
        self.mean[test] += gap / self.runs[test, None]
        self.squares[test] += gap * (residuals - self.mean[test])
        if run.sensitivity is not None:
            self.sensitivities.append(run.sensitivity)
        if run.in_sample is not None and run.run == len(self.first_fits):
            self.first_fits.append(run.in_sample)
        if self.kept is None:
            return
        if split.repeat == len(self.kept):
            if (len(self.kept) + 1) * self.mean.size > MAX_KEPT:
                raise LimitError(
                    f"keep_runs=True would hold over {MAX_KEPT:,} residuals. Leave it out, or "
                    "pass fewer repeats=."
                )
            self.kept.append(np.full(self.mean.shape, np.nan))
        self.kept[-1][test] = residuals
