import json

import numpy as np
import pytest
import xarray as xr
from chances import chances_at_sites, probability_forecast
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from synthetic import no_computing, normal_forecast, real_data

import xuncert
from xuncert import CalibrationError, InputError, OptionError
from xuncert.calibration.probability.selection import select_method, tally

METHODS = ["auto", "isotonic", "platt", "beta", "logistic"]
every_method = pytest.mark.parametrize("method", METHODS)
HISTORY = probability_forecast(inits=6, slope=0.5, shift=0.4, decimals=3)
NEW = probability_forecast(seed=1, ny=40, nx=40).drop_vars("event")


def by_scikit_learn(method, p, y, w, new):
    if method == "isotonic":
        return IsotonicRegression(out_of_bounds="clip").fit(p, y, w).predict(new)

    def terms(p):
        safe = p.clip(1e-6, 1 - 1e-6)
        columns = {"platt": [logit(safe)], "beta": [np.log(safe), -np.log(1 - safe)]}
        return np.column_stack(columns.get(method, [p]))

    if method == "platt":
        y = np.where(y == 1, (w @ y + 1) / (w @ y + 2), 1 / (w @ (1 - y) + 2))
    model = LogisticRegression(
        C=1 if method == "logistic" else 1e15, solver="newton-cholesky", tol=1e-12
    )
    model.fit(terms(np.tile(p, 2)), np.repeat([1, 0], len(p)), np.append(w * y, w * (1 - y)))
    return model.predict_proba(terms(new))[:, 1]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("method", METHODS[1:])
def test_each_map_equals_that_of_scikit_learn(method, weighted):
    weights = xr.ones_like(HISTORY.event) * ((HISTORY.x - HISTORY.x[0].item()) / 700) ** weighted
    options = {"weights": weights} if weighted else {}
    result = NEW.uncert.calibrate(HISTORY, method=method, per=None, **options)
    arrays = (HISTORY.probability, HISTORY.event, weights, NEW.probability)
    expected = by_scikit_learn(method, *(a.values.ravel() for a in arrays))
    np.testing.assert_allclose(result.probability.values.ravel(), expected, atol=1e-9, rtol=0)


def test_isotonic_is_level_beyond_its_ends():
    history = chances_at_sites([0, 0.1, 0.2, 0.3, 0.4, 0.4], [0, 0, 1, 0, 1, 1])
    result = chances_at_sites([0.5, 0.25, np.nan]).uncert.calibrate(history, method="isotonic")
    np.testing.assert_array_equal(result.probability, [[1, 0.5, np.nan]])


@given(
    st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=12),
    st.sampled_from(METHODS),
)
def test_any_history_gives_probabilities(pairs, method):
    history = chances_at_sites(*zip(*pairs, strict=True))
    new = chances_at_sites(np.linspace(0, 1, 11)).uncert.calibrate(history, method=method)
    assert ((new.probability >= 0) & (new.probability <= 1)).all()
    if method in ("isotonic", "beta"):
        assert (new.probability.diff("site") >= -1e-15).all()


def test_auto_corrects_a_fault_and_says_why():
    fit = HISTORY.uncert.fit()
    assert fit.attrs["method"] in ("platt", "beta")
    assert "held-out log loss" in fit.attrs["reason"]
    truth = expit(0.5 * logit(NEW.probability) + 0.4)
    assert abs(NEW.uncert.calibrate(fit).probability - truth).mean() < 0.02


def test_auto_takes_isotonic_for_a_step_and_stays_short_of_certainty():
    ds = HISTORY.assign(event=1.0 * (HISTORY.probability > 0.3))
    ds["event"] = ds.event.where((ds.probability < 0.3) | (ds.probability > 0.8), HISTORY.event)
    fit = ds.uncert.fit(per=None)
    assert fit.attrs["method"] == "isotonic"
    assert NEW.uncert.calibrate(fit).probability.min() == 1 / (ds.event.size + 2)


@pytest.mark.parametrize("inits", [None, 6])
def test_auto_leaves_a_good_forecast_alone(inits):
    fit = probability_forecast(inits).uncert.fit()
    assert fit.attrs["method"] == "raw"
    np.testing.assert_array_equal(NEW.uncert.calibrate(fit).probability, NEW.probability)


@every_method
def test_a_step_with_no_events_gets_the_pooled_fit(method):
    ds = HISTORY.assign(event=HISTORY.event.where(HISTORY.step > 1, 0))
    assert ds.uncert.fit(method, per="step").pooled.values.tolist() == [True, False, False]
    assert ds.uncert.fit(method).pooled.all()
    assert HISTORY.uncert.fit(method).pooled.all() == (method == "auto")  # its steps are alike


def test_steps_fitted_apart_equal_their_own_fits():
    both = NEW.uncert.calibrate(HISTORY, method="beta", per="step")
    alone = NEW.sel(step=[2]).uncert.calibrate(HISTORY.sel(step=[2]), method="beta")
    xr.testing.assert_allclose(both.sel(step=[2]), alone)


@every_method
def test_a_saved_fit_applies_lazily_whatever_the_chunks(method, tmp_path):
    odd = HISTORY.astype("float32").transpose("x", "step", "init", "y").chunk(init=4, x=8)
    odd.uncert.fit(method).uncert.to_netcdf(tmp_path / "fit.nc")
    saved, new = xr.load_dataset(tmp_path / "fit.nc"), NEW.astype("float32")
    with no_computing():
        result = new.chunk(y=15).uncert.calibrate(saved, keep_original=True)
    expected = new.uncert.calibrate(HISTORY.astype("float32"), method=method)
    xr.testing.assert_allclose(result.probability, expected.probability)
    assert result.probability.dtype == np.float32
    np.testing.assert_array_equal(result.probability_raw, new.probability)


def test_cross_validation_equals_fitting_on_the_other_inits():
    result = HISTORY.uncert.cross_validate(3, method="isotonic")
    others = HISTORY.drop_isel(init=[2, 3])
    alone = HISTORY.isel(init=[2, 3]).uncert.calibrate(others, method="isotonic")
    np.testing.assert_array_equal(result.probability[2:4], alone.probability)
    assert result.uncert.scores().evaluation == "held-out in time"


def test_results_say_what_the_fit_saw():
    one, other = probability_forecast(slope=0.5), probability_forecast(slope=0.5, seed=1)
    assert one.uncert.calibrate(one.uncert.fit("platt")).evaluation == "in-sample"
    assert other.uncert.calibrate(one.uncert.fit("platt")).evaluation == "transferred"
    assert one.uncert.cross_validate().evaluation == "held-out in space"


def test_several_thresholds_get_their_own_maps_and_stay_ordered():
    ds = normal_forecast(inits=4, width=0.5)
    both = ds.uncert.events([12, 8, 12.05]).uncert.calibrate(method="isotonic").probability
    assert (both.sortby("threshold").diff("threshold") <= 0).all()
    fit = ds.uncert.events([8, 12]).uncert.fit("platt")
    one = ds.uncert.events(12)
    expected = one.uncert.calibrate(one, method="platt")
    xr.testing.assert_allclose(one.uncert.calibrate(fit), expected)


def test_a_fit_for_another_event_or_kind_is_refused():
    ds = normal_forecast()
    fit = ds.uncert.events(11).uncert.fit("platt")
    for new, words in [
        (ds.uncert.events(12), "threshold"),
        (ds.uncert.events(11, below=True), "below="),
        (ds, "events"),
    ]:
        with pytest.raises(CalibrationError, match=words):
            new.uncert.calibrate(fit)
    for options in ({"method": "scale"}, {"thresholds": 3}, {"bounds": (0, 1)}):
        with pytest.raises(OptionError, match=next(iter(options))):
            HISTORY.uncert.fit(**options)
    with pytest.raises(InputError, match="between 0 and 1"):
        (100 * NEW).uncert.calibrate(HISTORY)


@pytest.fixture
def lesson():
    path = real_data("lessons/exceedance.csv")
    ds = xuncert.open_forecast(path, probability="prob_exceed_raw", event="exceed_event")
    return ds.load(), json.loads(path.with_name("expected.json").read_text())["exceedance"]


@pytest.mark.parametrize(
    ("name", "slack"), [("raw", 1e-12), ("isotonic", 1e-12), ("logistic", 1e-4)]
)
def test_the_lessons_figures_are_reproduced(lesson, name, slack):
    ds, expected = lesson
    ds = ds if name == "raw" else ds.uncert.calibrate(method=name)
    scores, figures = ds.uncert.scores(), expected[name]
    assert ds.uncert.scores(by=None).brier.item() == pytest.approx(figures["brier"], abs=slack)
    np.testing.assert_allclose(scores.brier, figures["brier_by_step"], atol=slack)
    means = figures["mean_probability_by_step"]
    np.testing.assert_allclose(scores.mean_probability, means, atol=slack)
    np.testing.assert_allclose(scores.event_rate, expected["event_rate_by_step"])


def test_the_lessons_isotonic_diagram_is_perfect_only_in_sample(lesson):
    ds, expected = lesson
    diagram = ds.uncert.calibrate(method="isotonic").uncert.reliability(bins=8).dropna("bin")
    found = [diagram.bin, diagram.mean_probability, diagram.event_rate, diagram.n_cases]
    np.testing.assert_allclose(found, list(expected["isotonic_reliability_8_bins"].values()))
    p, y = ds.probability.values.ravel(), ds.event.values.ravel()
    left_out = [
        chances_at_sites(p[[k]])
        .uncert.calibrate(chances_at_sites(np.delete(p, k), np.delete(y, k)), method="isotonic")
        .probability.item()
        for k in range(len(p))
    ]
    brier = np.mean((left_out - y) ** 2)
    assert brier == pytest.approx(expected["isotonic"]["brier_leave_one_out"])
    assert brier > expected["raw"]["brier"]


def test_auto_fits_steps_apart_where_their_faults_differ():
    worse = probability_forecast(inits=6, slope=0.5, shift=-1.5, decimals=3)
    assert not HISTORY.where(HISTORY.step < 3, worse).uncert.fit().pooled.any()


def test_rounded_probabilities_of_another_date_are_not_taken_for_the_history():
    one, other = (probability_forecast(decimals=1, seed=seed) for seed in (0, 1))
    fit = one.uncert.fit("platt")
    assert one.isel(x=slice(None, 5, -1)).uncert.calibrate(fit).evaluation == "in-sample"
    assert other.uncert.calibrate(fit).evaluation == "transferred"


def test_a_gain_that_is_likely_but_not_clear_is_applied_in_part():
    """The chance is twice too high in four folds of six, and right in the others."""
    rng, folds = np.random.default_rng(0), np.repeat(np.arange(6, dtype=np.int8), 4000)
    chance = rng.uniform(0.1, 0.5, len(folds))
    event = rng.random(len(folds)) < chance * np.where(folds % 3, 0.5, 1)
    tallies = [tally(chance, event.astype(float), np.ones(len(folds)), folds)]
    assert select_method(tallies, ["platt"]).method == "raw"
    chosen = select_method(tallies, ["platt"], in_part=True)
    assert chosen.method == "platt"
    assert 0.1 < chosen.trust < 0.95


def test_a_probability_made_by_hand_is_named_for_its_threshold():
    values = normal_forecast(4, 1)["observed"].assign_attrs(long_name="rain", units="mm")
    chance = (0 * values + 0.5).assign_attrs(values.attrs).to_dataset(name="probability")
    ds = xuncert.as_forecast(chance, values, threshold=2)
    assert ds["probability"].attrs.items() >= {"long_name": "P(value > 2)", "units": "1"}.items()
