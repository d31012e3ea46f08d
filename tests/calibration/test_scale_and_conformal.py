import json
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from synthetic import at_sites, normal_forecast, real_data

import xuncert
from xuncert import CalibrationError, OptionError, TooFewCasesError


def needing(factors):
    return at_sites([[-1, 0, 1]] * len(factors), factors)


@pytest.mark.parametrize(("count", "coverage", "factor"), [(6, 0.8, 6), (19, 0.9, 18), (9, 0.7, 7)])
def test_the_factor_is_the_conformal_order_statistic(count, coverage, factor):
    fit = needing(range(1, count + 1)).uncert.fit("scale", coverage=coverage)
    assert fit.factor.item() == factor


def test_too_few_cases_are_refused_with_the_number_needed():
    with pytest.raises(TooFewCasesError, match="6 cases, but 9 cases are needed"):
        needing(range(1, 7)).uncert.fit("scale", coverage=0.9)
    with pytest.raises(TooFewCasesError, match="6 cases, but 9 cases are needed"):
        needing(range(1, 7)).uncert.fit("conformal")


@given(
    seed=st.integers(0, 10_000),
    dtypes=st.sampled_from([("f4", "f4"), ("f8", "f8"), ("f4", "f8")]),
    offset=st.sampled_from([-10, 270]),
)
def test_the_case_that_sets_a_fit_is_covered_despite_rounding(seed, dtypes, offset):
    ds = (
        normal_forecast(steps=20, ny=1, nx=19, levels=[0.1, 0.4, 0.9], width=0.3, seed=seed)
        + offset
    )
    ds = ds.assign(forecast=ds.forecast.astype(dtypes[0]), observed=ds.observed.astype(dtypes[1]))
    assert (ds.uncert.calibrate(method="scale").uncert.scores().coverage >= 16 / 19).all()
    shifted = ds.uncert.calibrate(method="conformal").forecast
    assert ((ds.observed < shifted[..., 0]).sum("x") <= 1).all()
    assert ((ds.observed > shifted[..., -1]).sum("x") <= 1).all()


@pytest.mark.parametrize("width", [0.02, 0.5, 3])
def test_scale_finds_the_true_factor_with_no_cap(width):
    fit = normal_forecast(ny=100, nx=100, width=width).uncert.fit("scale")
    np.testing.assert_allclose(fit.factor, 1 / width, rtol=0.03)


def test_tolerance_leaves_alone_the_steps_that_are_close_enough():
    ds = normal_forecast(steps=2, ny=50, nx=50)
    ds["forecast"][1] = normal_forecast(steps=2, ny=50, nx=50, width=0.5).forecast[1]
    result = ds.uncert.calibrate(method="scale", tolerance=0.03)
    np.testing.assert_array_equal(result.forecast[0], ds.forecast[0])
    assert result.uncert.scores().coverage[1] == pytest.approx(0.8, abs=0.001)


def test_intervals_of_no_width_name_a_method_that_can_widen_them():
    ds = at_sites([[0, 0, 0]] * 20, np.arange(20))
    with pytest.raises(CalibrationError, match="conformal"):
        ds.uncert.fit("scale")
    assert ds.uncert.calibrate(method="conformal").forecast[0, 0].values.tolist() == [1, 10, 18]


def test_conformal_offsets_are_outward_order_statistics():
    ds = normal_forecast(steps=1, levels=[0.1, 0.5, 0.75], bias=1)
    errors = np.sort((ds.observed - ds.forecast).values.reshape(180, 3), axis=0)
    expected = [errors[18 - 1, 0], errors[91 - 1, 1], errors[136 - 1, 2]]
    np.testing.assert_allclose(ds.uncert.fit("conformal").offset[0], expected, rtol=1e-13)


def test_an_option_of_another_method_is_refused():
    with pytest.raises(OptionError, match='method="scale"'):
        normal_forecast().uncert.fit("conformal", coverage=0.9)
    with pytest.raises(OptionError, match="Did you mean 'coverage'"):
        normal_forecast().uncert.fit("scale", coverge=0.9)
    with pytest.raises(OptionError, match="Did you mean 'scale'"):
        normal_forecast().uncert.fit("scaled")


def test_scale_needs_little_memory_beyond_its_output():
    ds = normal_forecast(ny=1000, nx=1000, dtype="float32")
    ds.isel(x=slice(300)).uncert.calibrate(method="scale")
    tracemalloc.start()
    ds.uncert.calibrate(method="scale")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * ds.forecast.nbytes


def test_geopriors_lesson_is_reproduced():
    expected = json.loads(real_data("lessons/expected.json").read_text())["quantiles"]
    models = {
        name: xuncert.open_forecast(real_data(f"lessons/quantiles_{name}.csv"))
        for name in ("overconfident", "balanced", "conservative")
    }
    fit = models["overconfident"].uncert.fit("scale")
    np.testing.assert_allclose(fit.factor, expected["scale_factors"], atol=1e-6)
    models["overconfident_scaled"] = models["overconfident"].uncert.calibrate(fit)
    for name, ds in models.items():
        for figure, value in expected[name].items():
            score = figure.removesuffix("_by_step")
            found = ds.uncert.scores(by=None if score == figure else "step")[score]
            rough = name.endswith("scaled") and score == "sharpness"
            xr.testing.assert_allclose(found, found.copy(data=value), 0, 1e-5 if rough else 1e-12)
