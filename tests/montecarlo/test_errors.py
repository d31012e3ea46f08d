"""The error map, the quantiles and the area of applicability, on cells whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from landscape import at, rasters, samples, table, truth
from scipy.ndimage import gaussian_filter
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from synthetic import real_data

import xuncert

LAYERS = rasters(60, 60)
NOISE = np.random.default_rng(7).normal(size=(60, 60))


def mapped(clay, count=500, estimator="linear", layers=LAYERS, where=None, seed=0, **options):
    points = samples(layers, count, clay, seed, where)
    options = {"categorical": "soil", "repeats": 2} | options
    return xuncert.monte_carlo(estimator, points, layers, "clay", **options)


def covered(result, clay):
    low, high = (result["forecast"].isel(quantile=i, drop=True) for i in (0, -1))
    return (low <= clay) & (clay <= high)


def test_error_sd_is_the_true_error_where_prediction_sd_is_not():
    clay = truth(LAYERS) + 2 * NOISE
    result = mapped(clay)
    assert result["error_sd"].median() == pytest.approx(2, rel=0.1)
    assert result["prediction_sd"].mean() < 0.2
    assert covered(result, clay).mean() == pytest.approx(0.8, abs=0.04)
    assert result["coverage"] == pytest.approx(0.8, abs=0.03)


def test_errors_without_a_pattern_mostly_get_a_constant_model():
    clay = truth(LAYERS) + NOISE
    models = [mapped(clay, 150, seed=seed).attrs["error_model"] for seed in range(8)]
    assert models.count("constant") >= 6


def test_error_sd_follows_errors_that_grow_with_a_covariate():
    sd = 0.3 + 2 * LAYERS["wet"]
    clay = truth(LAYERS) + sd * NOISE
    result = mapped(clay, 1000)
    assert abs(np.log(result["error_sd"] / sd)).mean() < 0.15
    for part in (sd < 0.8, sd > 1.8):
        assert covered(result, clay).where(part).mean() == pytest.approx(0.8, abs=0.06)


def test_nearby_residuals_sharpen_the_quantiles_and_keep_them_honest():
    field = gaussian_filter(NOISE, 4)
    clay = truth(LAYERS) + 2 * field / field.std() + 0.3 * NOISE
    result = mapped(clay)
    median = result["forecast"].sel(quantile=0.5)
    error = result["prediction_mean"] - clay
    assert abs(median - clay).mean() < 0.5 * abs(error).mean()
    assert covered(result, clay).mean() == pytest.approx(0.8, abs=0.05)
    assert (result["error_sd"] ** 2).mean() == pytest.approx(float((error**2).mean()), rel=0.2)


def test_quantiles_stay_honest_beyond_the_samples():
    clay = truth(LAYERS) + 0.5 * NOISE
    tree = DecisionTreeRegressor(min_samples_leaf=5)
    result = mapped(clay, 400, tree, where=LAYERS["height"] < 4)
    beyond = LAYERS["height"] > 7
    assert not result["applicable"].where(beyond, 0).any()
    assert result["applicable"].where(LAYERS["height"] < 4).mean() > 0.9
    error = (result["prediction_mean"] - clay).where(beyond)
    assert result["error_sd"].where(beyond).mean() > 0.6 * abs(error).mean() > 2


def test_a_class_that_no_sample_has_is_not_applicable():
    result = mapped(truth(LAYERS) + NOISE, where=LAYERS["soil"] != 5, estimator="gam")
    unseen = LAYERS["soil"] == 5
    assert not result["applicable"].where(unseen, 0).any()
    assert result["error_sd"].where(unseen).min() > 1.2 * result["error_sd"].where(~unseen).median()


def test_dissimilarity_is_the_nearest_distance_over_the_mean_distance():
    layers = LAYERS[["height"]]
    points = samples(LAYERS, 60)
    result = xuncert.monte_carlo("linear", points, layers, "clay", repeats=1)
    known = at(layers, points)["height"].values
    nearest = np.abs(layers["height"].values[..., None] - known).min(-1)
    mean = np.abs(known[:, None] - known).sum() / (60 * 59)
    np.testing.assert_allclose(result["dissimilarity"], nearest / mean, rtol=0.02, atol=1e-6)
    inside = result["dissimilarity"] <= result["dissimilarity"].attrs["threshold"]
    np.testing.assert_array_equal(result["applicable"], inside)


@pytest.mark.parametrize(
    "options", [{"bounds": (0, 100)}, {"bounds": (0, 100), "transform": "logit"}]
)
def test_quantiles_keep_within_bounds_and_in_order(options):
    clay = (12 * (truth(LAYERS) - 23) + 20 * NOISE).clip(0, 100)
    result = mapped(clay, 200, levels=[0.0001, 0.1, 0.5, 0.9, 0.9999], **options)
    assert 0 <= result["forecast"].min() < 1
    assert 99 < result["forecast"].max() <= 100
    assert (result["forecast"].diff("quantile") >= 0).all()
    assert result.uncert.exceedance(100).max() == 0


def test_arithmetic_on_bounded_quantiles_ends_in_an_error():
    result = mapped(truth(LAYERS) + NOISE, 100, bounds=(0, 100))
    with pytest.raises(xuncert.InputError, match="changed"):
        (result + 5).uncert.exceedance(30)
    chance = result.uncert.exceedance(30)
    np.testing.assert_array_equal(
        result.isel(y=3, drop=True).uncert.exceedance(30), chance.isel(y=3)
    )
    assert result["site_forecast"].uncert.exceedance(100).max() == 0


def test_unbounded_quantiles_may_be_shifted():
    result = mapped(truth(LAYERS) + NOISE, 100)
    shifted = (result + 5).uncert.exceedance(35)
    np.testing.assert_allclose(shifted, result.uncert.exceedance(30), atol=1e-5)


def test_a_log_model_gives_quantiles_in_the_targets_units():
    clay = np.exp(LAYERS["height"] / 3 + 0.5 * NOISE)
    result = mapped(clay, transform="log")
    assert result["error_sd"].median() == pytest.approx(0.5, rel=0.1)
    assert "log clay" in result["error_sd"].long_name
    ratio = result["forecast"].sel(quantile=0.9) / np.exp(LAYERS["height"] / 3)
    assert ratio.median() == pytest.approx(np.exp(0.5 * 1.2816), rel=0.1)


def test_a_model_that_memorises_is_not_believed():
    points = table(LAYERS, samples(LAYERS, 300, truth(LAYERS) + NOISE))
    twice = pd.concat([points, points], ignore_index=True)
    nearest = KNeighborsRegressor(1)
    result = xuncert.monte_carlo(nearest, twice, list(LAYERS), "clay", repeats=1)
    assert result["rmse"] > 1
    own = result.uncert.scores(by=None)
    assert (own["rmse"], own["evaluation"]) == (result["rmse"], "held-out in space")


@pytest.mark.parametrize("estimator", ["linear", "gam"])
def test_a_constant_target_has_no_error(estimator):
    result = mapped(0 * LAYERS["wet"] + 3, 40, estimator)
    np.testing.assert_allclose(result["forecast"].where(result["applicable"] == 1, 3), 3)


def test_meuse_zinc_is_covered_at_points_that_were_not_used():
    folder = real_data("points/meuse")
    points, layers = pd.read_csv(folder / "meuse.csv"), xuncert.open_covariates(folder)
    options = {"transform": "log", "categorical": ["ffreq", "soil"], "repeats": 2}
    hits = []
    for train, test in KFold(5, shuffle=True, random_state=0).split(points):
        result = xuncert.monte_carlo("gam", points.iloc[train], layers, "zinc", **options)
        assert result["forecast"].min() > 0
        hits += [*covered(at(result, points.iloc[test]), points["zinc"].to_numpy()[test]).values]
    assert 0.74 < np.mean(hits) < 0.87


def test_ebergotzen_points_off_the_rasters_are_counted():
    folder = real_data("points/ebergotzen")
    result = xuncert.monte_carlo(
        "linear", folder / "eberg.csv", folder / "*.tif", "SNDMHT_A", repeats=1
    )
    assert result.attrs["n_points"] == 2776
    assert result.attrs["left_out"] == "892 off the rasters, 2 without a target value"


@pytest.mark.parametrize(
    ("count", "shift", "options", "is_bounded"),
    [
        (60, 0, {"units": "mg/kg"}, True),
        (200, 0, {}, True),
        (60, 0, {}, False),
        (200, -0.5, {"units": "mg/kg"}, False),
        (200, 0, {"units": "mg/kg", "bounds": (None, None)}, False),
    ],
)
def test_a_target_that_cannot_be_negative_is_bounded_at_zero(count, shift, options, is_bounded):
    trend = truth(LAYERS)
    skewed = np.exp((trend - trend.mean()) / trend.std() + 0.3 * NOISE) + shift
    result = mapped(skewed, count, repeats=1, **options)
    assert (result["forecast"].min() >= 0) == is_bounded
    assert (result["estimate"].min() >= 0) == is_bounded
