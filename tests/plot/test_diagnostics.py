import numpy as np
import pandas as pd
import pytest
from figures import collisions, words
from matplotlib import pyplot
from scipy.stats import norm
from sklearn import metrics
from synthetic import normal_forecast

import xuncert
from xuncert import plot


@pytest.fixture(scope="module")
def models():
    return {"narrow": normal_forecast(inits=5, width=0.5), "honest": normal_forecast(inits=5)}


@pytest.fixture(scope="module")
def events(models):
    return models["narrow"].uncert.events(13)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def interval(ds, low=0.1):
    """Whether each outcome is within the interval, and its width."""
    lower, upper = (ds["forecast"].sel(quantile=p, method="nearest") for p in (low, 1 - low))
    return (lower <= ds["observed"]) & (ds["observed"] <= upper), upper - lower


def per_step(array):
    return array.mean(["init", "y", "x"]).values


def test_coverage_against_sharpness_has_a_point_per_step_and_the_target(models):
    ax = plot.coverage_sharpness(models)
    for points, ds in zip(ax.collections[1::2], models.values(), strict=True):
        covered, width = interval(ds)
        np.testing.assert_allclose(points.get_offsets(), np.c_[per_step(width), per_step(covered)])
    assert ax.lines[0].get_ydata() == [0.8, 0.8]
    assert legend(ax) == ["narrow", "honest", "target"]
    assert ax.get_xlabel() == "mean width of the 80% interval (mm)"


def test_a_score_by_step_lies_within_its_band(models):
    ax = models["narrow"].uncert.plot.by_step()
    coverage = per_step(interval(models["narrow"])[0])
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[[1, 2, 3], coverage])
    band = ax.collections[0].get_paths()[0]
    assert band.contains_point((2, coverage[1]))
    assert not band.contains_point((2, 0.8))
    assert legend(ax) == ["forecast", "target", "90% band"]


def test_the_brier_score_names_its_event(models, events):
    ax = plot.by_step(models, "brier", threshold=13, below=True)
    brier = per_step((events["probability"] - events["event"]) ** 2)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), brier)
    assert "event < 13 mm" in words(ax.figure)


def test_interval_reliability_is_the_coverage_of_each_central_interval(models):
    ax = models["narrow"].uncert.plot.reliability()
    expected = [(1 - 2 * p, interval(models["narrow"], p)[0].mean()) for p in (0.4, 0.3, 0.2, 0.1)]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected)


def test_without_a_central_interval_reliability_is_by_level():
    ds = normal_forecast(inits=3, levels=[0.5, 0.9])
    below = (ds["observed"] < ds["forecast"]).mean(["init", "step", "y", "x"])
    np.testing.assert_allclose(ds.uncert.plot.reliability().lines[0].get_ydata(), below)


def test_probability_reliability_shows_the_rate_and_the_count_of_each_bin(events):
    ax = events.uncert.plot.reliability(bins=4)
    table = events[["probability", "event"]].to_dataframe()
    bins = table.groupby(np.ceil(4 * table["probability"]).clip(1))
    np.testing.assert_allclose(ax.lines[0].get_xydata(), bins[["probability", "event"]].mean())
    np.testing.assert_array_equal(ax.child_axes[0].lines[0].get_ydata(), bins.size())


def test_the_pit_histogram_is_a_density_even_with_uneven_bins(models):
    ds, edges = models["narrow"], [0, 0.1, 0.5, 1]
    mean = ds["forecast"].sel(quantile=0.5)
    sd = (ds["forecast"].sel(quantile=0.9) - mean) / norm.ppf(0.9)
    density, _ = np.histogram(norm.cdf(ds["observed"], mean, sd), edges, density=True)
    np.testing.assert_allclose(ds.uncert.plot.pit(edges).lines[0].get_ydata()[:-1], density)


@pytest.mark.parametrize("inits", [1, 5], ids=["whole", "thinned"])
def test_the_areas_under_the_drawn_curves_are_scikit_learns_scores(events, inits):
    events = events.isel(init=slice(inits))
    cases = events["event"].values.ravel(), events["probability"].values.ravel()
    ax = events.uncert.plot.roc()
    area = metrics.roc_auc_score(*cases)
    assert metrics.auc(*ax.lines[0].get_data()) == pytest.approx(area, abs=1e-4)
    assert legend(ax)[0] == f"forecast: AUC {area:.3f}"
    curve, base = events.uncert.plot.precision_recall().lines
    recall, precision = curve.get_data()
    assert curve.get_drawstyle() == "steps-pre"
    expected = metrics.average_precision_score(*cases)
    assert np.diff(recall) @ precision[1:] == pytest.approx(expected, abs=1e-4)
    assert base.get_ydata()[0] == pytest.approx(cases[0].mean())


def test_with_no_events_the_score_is_undefined(models):
    ax = models["narrow"].uncert.events(99).uncert.plot.precision_recall()
    assert legend(ax)[0] == "forecast: AP undefined"


def test_each_threshold_is_a_line(models):
    ax = models["honest"].uncert.events([9, 13]).uncert.plot.roc()
    assert [text.split(":")[0] for text in legend(ax)[:2]] == ["event > 9 mm", "event > 13 mm"]


def test_numbers_draw_as_their_forecast_does(models):
    ds = models["narrow"]
    for draw, numbers in (
        (plot.pit, ds.uncert.pit()),
        (plot.reliability, ds.uncert.reliability()),
        (plot.by_step, ds.uncert.scores()),
        (plot.by_step, xuncert.compare(models, by="step")),
    ):
        np.testing.assert_allclose(
            draw(numbers).lines[0].get_xydata(), draw(ds).lines[0].get_xydata()
        )


def test_a_kept_original_is_drawn_too_and_in_sample_is_flagged(models):
    ds = models["narrow"]
    calibrated = ds.uncert.calibrate(ds, keep_original=True, method="scale")
    for name in ("pit", "by_step"):
        assert legend(getattr(calibrated.uncert.plot, name)())[:2] == [
            "raw",
            "calibrated (in-sample)",
        ]


def test_a_fan_shows_the_nearest_cell(models):
    ds = models["honest"]
    ax = ds.uncert.plot.fan(400_230, 4_999_690, init="2001-01-01")
    cell = ds.isel(init=1, x=2, y=3)
    median, observed = ax.lines
    np.testing.assert_allclose(median.get_ydata(), cell["forecast"].sel(quantile=0.5))
    np.testing.assert_allclose(observed.get_ydata(), cell["observed"])
    assert ax.collections[0].get_paths()[0].get_extents().ymax == cell["forecast"].max()
    assert ax.get_ylabel().endswith("(mm)")


def test_a_fan_finds_a_site_across_the_date_line():
    table = pd.DataFrame(
        {"lon": [179.9, -170, 10], "lat": 0.0, "v_q10": [1, 2, 3], "v_q50": [4, 5, 6], "v_q90": 9}
    )
    ax = xuncert.as_forecast(table).uncert.plot.fan(-179.9, 0)
    assert set(ax.lines[0].get_ydata()) == {4}
    assert "179.9°E" in words(ax.figure)


@pytest.mark.parametrize(
    ("steps", "ticks"),
    [
        (pd.to_timedelta([6, 12, 18], "h"), "6 12 18 step (hours)"),
        (["spring", "$summer$", "autumn"], r"spring \$summer\$ autumn step"),
    ],
)
def test_steps_are_labelled_as_they_are_given(models, steps, ticks):
    assert ticks in words(models["honest"].assign_coords(step=steps).uncert.plot.by_step().figure)


@pytest.mark.parametrize(
    "name", ["coverage_sharpness", "by_step", "reliability", "pit", "roc", "precision_recall"]
)
def test_it_draws_on_given_axes_and_long_names_neither_vanish_nor_overlap(models, name):
    names = [
        "_hidden",
        r"$\frac$ of a model that has a very long name, as those of files often are",
    ]
    forecasts = [
        ds.uncert.events(12) if name[0] + name[-1] in ("rc", "pl") else ds for ds in models.values()
    ]
    _, ax = pyplot.subplots(layout="constrained", figsize=(4.6, 3.9))
    assert getattr(plot, name)(dict(zip(names, forecasts, strict=True)), ax=ax) is ax
    assert "_hidden" in words(ax.figure)
    assert not collisions(ax.figure)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ds: plot.by_step(ds, "brier"), xuncert.OptionError, "need threshold="),
        (lambda ds: plot.roc(ds), xuncert.InputError, "events"),
        (lambda ds: plot.pit(ds.uncert.fit("scale")), xuncert.InputError, "is a calibration"),
        (lambda ds: plot.pit({}), xuncert.InputError, "nothing to draw"),
        (lambda ds: plot.pit(ds.uncert.scores()), xuncert.InputError, "result of pit"),
        (lambda ds: plot.fan(ds), xuncert.OptionError, "Name the place"),
        (lambda ds: plot.fan(ds, 15.0, 45.0), xuncert.OptionError, "x=15 is off the grid"),
        (
            lambda ds: plot.reliability({"a": ds, "b": ds.uncert.events(9)}),
            xuncert.InputError,
            "apart",
        ),
        (lambda ds: plot.roc(ds.uncert.events(range(20))), xuncert.LimitError, "fewer"),
    ],
)
def test_a_mistake_is_told_with_its_fix(models, call, error, message):
    with pytest.raises(error, match=message):
        call(models["honest"])
