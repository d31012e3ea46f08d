import numpy as np
import pytest
import xarray as xr
from chances import smooth_noise
from scipy.stats import norm, sem, skew, t
from synthetic import DECILES, normal_forecast

import xuncert
from xuncert import InputError, LevelError

GOOD, POOR = normal_forecast(inits=6), normal_forecast(inits=6, width=0.5, bias=0.5)


@pytest.mark.parametrize("threshold", [None, 11, [9, 11]])
@pytest.mark.parametrize("chunks", [None, {"init": 4, "x": 8}])
def test_models_are_scored_on_the_cases_that_all_share(threshold, chunks):
    patchy = GOOD.where(GOOD.x > GOOD.x[2]).isel(init=slice(1, None), y=slice(None, None, -1))
    models = {"poor": POOR.chunk(chunks) if chunks else POOR, "good": patchy.drop_vars("observed")}
    result = xuncert.compare(models, by="step", threshold=threshold)
    for name, ds in {"poor": POOR, "good": GOOD}.items():
        ds = ds.isel(init=slice(1, None), x=slice(3, None))
        own = (ds if threshold is None else ds.uncert.events(threshold)).uncert.scores()
        xr.testing.assert_allclose(result[list(own)].sel(model=name).drop_vars("model"), own)
    loss = "crps" if threshold is None else "brier"
    np.testing.assert_allclose(result[f"skill_{loss}"], 1 - result[loss] / result[loss][0])
    low, skill, high = (result[f"skill_{loss}{end}"][1] for end in ("_low", "", "_high"))
    assert ((low < skill) & (skill < high)).all()


def test_the_interval_of_a_mean_is_students_over_the_inits_widened_for_their_skew():
    errors = (POOR.forecast.sel(quantile=0.5) - POOR.observed).mean(["step", "y", "x"]).values
    result = xuncert.compare({"poor": POOR}, confidence=0.8)
    shift = skew(errors) * (1 + 2 * t.ppf(0.9, 5) ** 2) / (6 * 6**0.5) * sem(errors)
    expected = t.interval(0.8, 5, errors.mean(), sem(errors)) + np.sort([0, shift])
    np.testing.assert_allclose([result.bias_low[0], result.bias_high[0]], expected)


def test_one_init_gets_intervals_that_say_what_they_describe():
    result = xuncert.compare({"poor": POOR.isel(init=0), "good": GOOD.isel(init=0)})
    assert "this init only" in result.attrs["resampled"]
    assert (result.crps_low < result.crps).all()


def test_other_units_are_converted():
    metres = GOOD.assign({name: (GOOD[name] / 1000).assign_attrs(units="m") for name in GOOD})
    np.testing.assert_allclose(xuncert.compare({"mm": GOOD, "m": metres}).skill_crps, 0, atol=1e-9)


@pytest.mark.parametrize("inits", [6, 20])
def test_intervals_cover_the_truth_on_correlated_fields(inits):
    rng, trials = np.random.default_rng(inits), 800
    base = normal_forecast(inits, steps=trials, ny=10, nx=10).forecast  # a step is a trial
    signal, noise = (smooth_noise(rng, base.shape[:-1], 2) for _ in range(2))
    observed = base[..., 0].copy(data=signal + noise).variable
    models = {
        name: base.copy(data=signal[..., None] + bias + width * norm.ppf(DECILES))
        .to_dataset()
        .assign(observed=observed)
        for name, bias, width in (("poor", 0.5, 0.6), ("good", 0, 1))
    }
    hits = []
    for threshold, names in (
        (None, ["crps", "coverage", "rmse", "skill_crps"]),
        (1, ["brier", "roc_auc", "log_loss", "skill_brier"]),
    ):
        each = xuncert.compare(models, by="step", threshold=threshold)
        for name in names:
            truth = each[name].mean("step")
            hits.append(
                ((each[f"{name}_low"] <= truth) & (truth <= each[f"{name}_high"]))[1].mean()
            )
    assert min(hits) >= 0.85


def test_forecasts_that_cannot_be_compared_are_refused():
    for other, error, words in [
        (GOOD.isel(quantile=[0, 4, 8]), LevelError, "at_levels"),
        (GOOD.uncert.events(11), InputError, "threshold="),
        (GOOD.assign(observed=GOOD.observed + 1), InputError, "different observations"),
        (GOOD.where(GOOD.step > 9), InputError, "share no case"),
    ]:
        with pytest.raises(error, match=words):
            xuncert.compare({"first": POOR, "other": other})
    with pytest.raises(InputError, match="same threshold"):
        xuncert.compare({"a": POOR.uncert.events(10), "b": GOOD.uncert.events(11)})


def test_each_init_keeps_its_own_label():
    forward = POOR.uncert.cross_validate("forward", method="scale")
    labels = xuncert.compare({"raw": POOR, "forward": forward}, by="init").evaluation
    assert labels[:, :2].values.tolist() == [["raw", "raw"], ["raw", "held-out in time"]]
