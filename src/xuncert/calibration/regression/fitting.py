"""The fit, from a history to a calibration."""

import numpy as np

from xuncert.blocks import Plan, computed
from xuncert.calibration.history import History
from xuncert.calibration.method import Fitted, HeldOut
from xuncert.calibration.options import FitOptions
from xuncert.calibration.regression.design import design_of
from xuncert.calibration.regression.fields import local_fields
from xuncert.calibration.regression.patch import patch_of
from xuncert.calibration.regression.saved import saved
from xuncert.calibration.regression.stages import learn
from xuncert.calibration.regression.terms import BLIND, OWN
from xuncert.cube.bounds import Bounds
from xuncert.cube.levels import levels_of
from xuncert.errors import TooFewCasesError

MOST_IN_MEMORY = 250_000
"""Fields of more cell-steps than this stay lazy, if the history is."""


def fit(history: History, options: FitOptions, bounds: Bounds) -> Plan[Fitted]:
    ds = history.source
    patch = yield from patch_of(history)
    if not np.isfinite(patch.observed).any():
        raise TooFewCasesError("No case has both a forecast and an observation to fit on.")
    design, raster = design_of(history, patch), patch.places.raster
    everywhere = patch.places.located.all() and np.isfinite(patch.observed).any(0).all()
    wanted = [BLIND] if history.observed_inits == 1 else [OWN] if everywhere else [OWN, BLIND]
    models = [learn(design, model, levels_of(ds), bounds) for model in wanted]
    fields = local_fields(history, design, models, raster)
    parameters = saved(ds, design, models, fields, raster, bounds)
    cases = design.cases
    held_out = [
        HeldOut(
            *(each[cases.step == step] for each in (models[0].held_out, cases.observed, cases.fold))
        )
        for step in range(ds.sizes["step"])
    ]
    del patch, design, models, cases
    if parameters["local_bias"].size <= MOST_IN_MEMORY:
        parameters = yield from computed(parameters)
    return Fitted(parameters, held_out)
