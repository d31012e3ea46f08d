import numpy as np
import pytest
import xarray as xr
from chances import chances_at_sites, probability_forecast
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression
from synthetic import no_computing, normal_forecast

from xuncert import InputError, OptionError
from xuncert.verification import lazy_scores

TIED = probability_forecast(inits=4, slope=0.6, decimals=2)
WEIGHTS = (TIED.x - TIED.x[0].item()) * (1 + TIED.step) / 777


def flat(ds, weights=None):
    w = xr.ones_like(ds.event) * (1 if weights is None else weights)
    return ds.event.values.ravel(), ds.probability.values.ravel(), w.values.ravel()


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("ds", [TIED, probability_forecast(inits=4)])
def test_scores_equal_those_of_scikit_learn(ds, weights):
    y, p, w = flat(ds, weights)
    brier, rate = metrics.brier_score_loss(y, p, sample_weight=w), np.average(y, weights=w)
    best = IsotonicRegression(out_of_bounds="clip").fit(p, y, sample_weight=w).predict(p)
    recalibrated = metrics.brier_score_loss(y, best, sample_weight=w)
    expected = {
        "brier": brier,
        "brier_skill": 1 - brier / (rate * (1 - rate)),
        "miscalibration": brier - recalibrated,
        "discrimination": rate * (1 - rate) - recalibrated,
        "uncertainty": rate * (1 - rate),
        "log_loss": metrics.log_loss(y, p, sample_weight=w),
        "roc_auc": metrics.roc_auc_score(y, p, sample_weight=w),
        "average_precision": metrics.average_precision_score(y, p, sample_weight=w),
        "event_rate": rate,
        "mean_probability": np.average(p, weights=w),
        "n_cases": np.count_nonzero(w),
    }
    for cube in (ds, ds.transpose("x", "step", "y", "init").chunk(init=3, x=4)):
        scores = cube.uncert.scores(by=None, weights=weights)
        assert {name: scores[name].item() for name in scores} == pytest.approx(expected, abs=1e-11)


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=30))
def test_the_corp_terms_add_up(pairs):
    s = chances_at_sites(*zip(*pairs, strict=True)).uncert.scores(by=None)
    assert min(s.miscalibration, s.discrimination) >= 0
    assert abs(s.miscalibration - s.discrimination + s.uncertainty - s.brier) < 1e-12


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_a_map_is_lazy_and_holds_each_cells_own_scores(weights):
    ds = TIED.copy(deep=True)
    ds.event[..., 0, 1] = ds.probability[0, 0, 3, 7] = np.nan
    with no_computing():
        maps = ds.chunk(init=1, x=4).uncert.scores(by=["y", "x"], weights=weights)
    cell = ds.isel(y=[3], x=[7]).uncert.scores(by=None, weights=weights)
    xr.testing.assert_allclose(maps.isel(y=3, x=7, drop=True), cell)
    assert maps.n_cases[0, 1] == 0
    assert maps.drop_vars("n_cases").isel(y=0, x=1).to_dataarray().isnull().all()


def test_a_step_with_no_cases_is_missing_and_can_share_a_pass():
    with no_computing():
        scores = lazy_scores(TIED.where(TIED.step != 2).chunk(step=1))
    assert scores.n_cases.values.tolist() == [720, 0, 720]
    assert scores.drop_vars("n_cases").sel(step=2).to_dataarray().isnull().all()


def test_small_cases_have_their_known_answers():
    assert chances_at_sites([1, 1, 1], [1, 1, 1]).uncert.scores().brier == 0
    assert chances_at_sites([0.4], [1]).uncert.scores().brier.item() == pytest.approx(0.36)
    assert chances_at_sites([0.4, 0.1], [0, 0]).uncert.scores().average_precision.isnull()
    for place in (0, 5000, 9999):
        ds = chances_at_sites(np.full(10_000, 0.3), np.arange(10_000) == place)
        assert ds.uncert.scores().average_precision.item() == pytest.approx(1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda ds: ds.uncert.scores(),
        lambda ds: ds.uncert.scores(by="site"),
        lambda ds: ds.uncert.reliability(bins=5),
        lambda ds: ds.uncert.roc(),
        lambda ds: ds.uncert.fit(),
    ],
)
@pytest.mark.parametrize(
    ("probability", "event", "words"),
    [(1.2, 1, "between 0 and 1.*1.2"), (-0.1, 1, "-0.1"), (45, 1, "per cent"), (0.5, 2, "0 or 1")],
)
def test_impossible_values_are_refused(call, probability, event, words):
    with pytest.raises(InputError, match=words):
        call(chances_at_sites([0.1, probability], [0, event]).chunk()).compute()


def test_a_missing_weight_is_refused_only_where_there_is_data():
    ds, weights = chances_at_sites([0.2, 0.5], [1, np.nan]), xr.DataArray([1, np.nan], dims="site")
    assert ds.uncert.scores(weights=weights).brier.item() == pytest.approx(0.64)
    with pytest.raises(InputError, match="weights="):
        ds.fillna(0).uncert.scores(weights=weights)
    with pytest.raises(OptionError, match="interval="):
        ds.uncert.scores(interval=(0.1, 0.9))


@pytest.mark.parametrize("verb", ["scores", "roc", "cost_loss"])
def test_two_thresholds_give_two_results_each_equal_to_its_own(verb):
    ds = normal_forecast()
    both = getattr(ds.uncert.events([9, 12]).uncert, verb)().sel(threshold=12)
    alone = getattr(ds.uncert.events(12).uncert, verb)()
    xr.testing.assert_allclose(both.head(alone.sizes), alone)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_curves_equal_those_of_scikit_learn(weights):
    y, p, w = (each[flat(TIED, weights)[2] > 0] for each in flat(TIED, weights))
    roc = TIED.chunk(x=4).uncert.roc(weights=weights)
    expected = metrics.roc_curve(y, p, sample_weight=w, drop_intermediate=False)
    np.testing.assert_allclose([roc.false_alarm_rate, roc.hit_rate, roc.cutoff], expected)
    curve = TIED.uncert.precision_recall(weights=weights)
    precision, recall, _ = metrics.precision_recall_curve(y, p, sample_weight=w)
    np.testing.assert_allclose([curve.precision, curve.recall], [precision[-2::-1], recall[-2::-1]])
    assert np.diff(curve.recall, prepend=0) @ curve.precision.values == pytest.approx(
        curve.average_precision.item()
    )


@pytest.mark.parametrize("ratio", [0.03, 0.2, 0.7])
def test_the_best_cutoff_is_the_cheapest_of_all(ratio):
    y, p, _ = flat(TIED)

    def value(cutoff):
        unaided, expense = min(ratio, y.mean()), np.where(p >= cutoff, ratio, y).mean()
        return (unaided - expense) / (unaided - ratio * y.mean())

    best = TIED.uncert.cost_loss(ratio)
    assert best.value.item() == pytest.approx(max(map(value, [*np.unique(p), np.inf])))
    assert best.value.item() == pytest.approx(value(best.cutoff.item()))
    assert best.face_value.item() == pytest.approx(value(ratio))


def test_a_call_on_the_wrong_kind_of_forecast_names_the_fix():
    with pytest.raises(InputError, match="events"):
        normal_forecast().uncert.roc()
    with pytest.raises(InputError, match="reliability"):
        TIED.uncert.pit()
    with pytest.raises(OptionError, match="ratio="):
        TIED.uncert.cost_loss(5)
    with pytest.raises(OptionError, match="scores"):
        TIED.uncert.reliability(by="x")
