import numpy as np
import pytest
import xarray as xr
from sklearn import metrics
from synthetic import DECILES, at_sites, normal_forecast

import xuncert
from xuncert import InputError, LevelError, OptionError


def interval_score(low, high, y, alpha):
    return high - low + 2 / alpha * (np.maximum(low - y, 0) + np.maximum(y - high, 0))


@pytest.mark.parametrize("weighted", [False, True])
def test_pooled_scores_equal_their_definitions(weighted):
    ds = normal_forecast(width=0.7, bias=0.3)
    weights = ds.x - ds.x[0].item() if weighted else None
    w = weights.broadcast_like(ds.observed).values.ravel() if weighted else np.ones(540)
    q, y = ds.forecast.values.reshape(-1, 9), ds.observed.values.ravel()
    pairs = sum(
        p * interval_score(q[:, j], q[:, 8 - j], y, 2 * p) for j, p in enumerate(DECILES[:4])
    )
    expected = {
        "coverage": np.average((q[:, 0] <= y) & (y <= q[:, 8]), weights=w),
        "sharpness": np.average(q[:, 8] - q[:, 0], weights=w),
        "pinball": np.mean(
            [
                metrics.mean_pinball_loss(y, q[:, j], alpha=p, sample_weight=w)
                for j, p in enumerate(DECILES)
            ]
        ),
        "interval_score": np.average(interval_score(q[:, 0], q[:, 8], y, 0.2), weights=w),
        "wis": np.average((np.abs(y - q[:, 4]) / 2 + pairs) / 4.5, weights=w),
        "mae": metrics.mean_absolute_error(y, q[:, 4], sample_weight=w),
        "rmse": metrics.root_mean_squared_error(y, q[:, 4], sample_weight=w),
        "r2": metrics.r2_score(y, q[:, 4], sample_weight=w),
        "bias": np.average(q[:, 4] - y, weights=w),
        "n_cases": np.count_nonzero(w),
    }
    for cube in (ds, ds.chunk(step=1, x=4, quantile=3)):
        scores = cube.uncert.scores(by=None, weights=weights)
        assert {name: scores[name].item() for name in expected} == pytest.approx(
            expected, rel=1e-10
        )


def test_a_map_holds_each_cells_own_scores():
    ds = normal_forecast(inits=4)
    cell = ds.isel(y=[3], x=[7]).uncert.scores(by=None)
    xr.testing.assert_allclose(ds.uncert.scores(by=["y", "x"]).isel(y=3, x=7, drop=True), cell)


def test_forecast_and_observation_are_masked_together():
    scores = at_sites([[0, 1, 2], [0, 5, 10]], [1, np.nan]).uncert.scores(by=None)
    assert (scores.sharpness, scores.n_cases) == (2, 1)


def test_coverage_includes_its_end_points():
    ds = at_sites([[0, 1, 2], [0, 1, 2], [0, 0, 0]], [0, 2, 0])
    assert ds.uncert.scores(by=None).coverage == 1


def test_a_step_with_no_data_is_nan_and_leaves_the_others_alone():
    ds = normal_forecast()
    scores = ds.assign(observed=ds.observed.where(ds.step != 2)).chunk(step=1).uncert.scores()
    assert scores.n_cases.values.tolist() == [180, 0, 180]
    assert scores.drop_vars("n_cases").sel(step=2).to_dataarray().isnull().all()
    xr.testing.assert_allclose(scores.sel(step=[1, 3]), ds.uncert.scores().sel(step=[1, 3]))


def test_a_missing_weight_matters_only_where_there_is_data():
    ds = at_sites([[0, 1, 2]] * 2, [1, np.nan])
    assert ds.uncert.scores(weights=xr.DataArray([1, np.nan], dims="site")).n_cases == 1
    for bad in ([np.nan, 1], [-1, 1]):
        with pytest.raises(InputError, match="weights"):
            ds.uncert.scores(weights=xr.DataArray(bad, dims="site"))


def test_the_default_interval_is_the_central_pair_nearest_to_80_percent():
    scores = normal_forecast(levels=[0.01, 0.05, 0.3, 0.7, 0.95, 0.99]).uncert.scores()
    assert scores.attrs == {"interval": [0.05, 0.95], "nominal_coverage": 0.9}


def test_an_interval_or_a_dim_that_the_forecast_lacks_is_refused():
    ds = normal_forecast(levels=[0.1, 0.5, 0.9])
    with pytest.raises(LevelError, match=r"\[0.1, 0.5, 0.9\]"):
        ds.uncert.scores(interval=(0.05, 0.95))
    with pytest.raises(OptionError, match="init"):
        ds.uncert.scores(by="init")


def test_pooled_scores_carry_the_weakest_label():
    labels = ["transferred", "in-sample", "held-out in time"]
    ds = normal_forecast(inits=3).assign_coords(evaluation=("init", labels))
    assert ds.uncert.scores().evaluation == "in-sample"
    assert ds.uncert.scores(by="init").evaluation.values.tolist() == labels
    assert normal_forecast().uncert.scores().evaluation == "raw"


def test_forecasts_of_different_dates_are_not_compared():
    ds = normal_forecast(inits=2)
    with pytest.raises(InputError, match="same dates"):
        xuncert.compare({"a": ds.isel(init=0), "b": ds.isel(init=1).drop_vars("observed")})
