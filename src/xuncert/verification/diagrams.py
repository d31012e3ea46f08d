"""Reliability diagrams and PIT histograms, as plans. The accessor documents their layouts.

Each first reads the outcomes to choose its folds. Given `folds`, it takes a single pass.
"""

from collections.abc import Sequence

import xarray as xr

from xuncert.blocks import Plan, computed
from xuncert.cube.dims import By
from xuncert.errors import OptionError
from xuncert.verification.cases import Cases, diagram_cases
from xuncert.verification.jackknife import Folds, folds_of
from xuncert.verification.probability_diagrams import corp, lazy_binned
from xuncert.verification.quantile_diagrams import lazy_coverage, lazy_pit


def reliability_plan(
    ds: xr.Dataset,
    bins: int | Sequence[float] | None = None,
    by: By = None,
    weights: xr.DataArray | None = None,
    confidence: float = 0.9,
    folds: Folds | None = None,
) -> Plan[xr.Dataset]:
    cases = diagram_cases(ds, by, weights, "reliability()")
    if bins is not None and not cases.are_probabilities:
        raise OptionError(
            "bins= is for a probability forecast, and this one has quantiles. Leave it out, or "
            "name the event first, as in ds.uncert.events(5.5)."
        )
    folds = folds or (yield from folds_of(cases.outcome, cases.kept))
    if not cases.are_probabilities:
        kind, diagram = "quantiles", (yield from computed(lazy_coverage(cases, folds, confidence)))
    elif bins is None:
        kind, diagram = "corp", (yield from corp(cases, folds, confidence))
    else:
        kind, diagram = "binned", (yield from computed(lazy_binned(cases, folds, bins, confidence)))
    return _described(diagram, kind, cases, folds, confidence)


def pit_plan(
    ds: xr.Dataset,
    bins: int | Sequence[float] = 10,
    by: By = None,
    weights: xr.DataArray | None = None,
    confidence: float = 0.9,
    folds: Folds | None = None,
) -> Plan[xr.Dataset]:
    cases = diagram_cases(ds, by, weights, "pit()")
    folds = folds or (yield from folds_of(cases.outcome, cases.kept))
    diagram = yield from computed(lazy_pit(cases, folds, bins, confidence))
    return _described(diagram, "pit", cases, folds, confidence)


def _described(
    diagram: xr.Dataset, kind: str, cases: Cases, folds: Folds, confidence: float
) -> xr.Dataset:
    return cases.labelled(diagram).assign_attrs(
        kind=kind, confidence=confidence, resampled=folds.description
    )
