import numpy as np
import pytest
import xarray as xr
from climates import climate_forecast
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import DECILES, no_computing, normal_forecast, real_data

import xuncert
from xuncert import InputError, OptionError
from xuncert.plot.canvas import without_pyplot
from xuncert.verification import baselines
from xuncert.verification.references import reference_for
from xuncert.verification.saved_scorecard import restore_scorecard, store_scorecard
from xuncert.verification.scorecard import compute_scorecard

CLIMATE = climate_forecast(30, per_year=4)
SHORT = climate_forecast(6, per_year=12, knows=0.5, ny=3, nx=4)


def skills(scores):
    names = [n for n in scores if n.startswith("skill_") and not n.endswith(("_low", "_high"))]
    return np.array([scores[name].item() for name in names])


def test_a_forecast_of_the_climate_has_no_skill_though_the_pooled_scores_praise_it():
    scores = CLIMATE.uncert.scores(None, reference="climatology")
    assert len(skills(scores)) == 6
    assert np.abs(skills(scores)).max() < 0.05
    events = CLIMATE.uncert.events(15).uncert.scores(None, reference="climatology")
    assert events.brier_skill > 0.7
    assert abs(events.skill_brier) < 0.05


def test_each_cells_climatology_has_no_skill_on_the_map_of_seas5():
    ds = xuncert.open_forecast(real_data("hindcasts/seas5_tas.nc")).load()
    others = [np.delete(ds.observed.values, year, 0) for year in range(ds.sizes["init"])]
    usual = np.moveaxis([np.quantile(o, DECILES, 0, method="weibull") for o in others], 1, -1)
    ds["forecast"] = ds.forecast.copy(data=usual)
    assert np.abs(skills(ds.uncert.scores(None, reference="climatology"))).max() < 0.05
    assert (
        abs(ds.uncert.events(283).uncert.scores(None, reference="climatology").skill_brier) < 0.05
    )


def test_skill_is_what_theory_gives_for_the_share_of_variance_that_is_known():
    scores = climate_forecast(60, knows=0.64).uncert.scores(None, reference="climatology")
    assert scores.skill_crps == pytest.approx(1 - 0.6, abs=0.02)
    assert scores.skill_crps_low < scores.skill_crps < scores.skill_crps_high


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(0, 71), st.booleans(), st.booleans())
@pytest.mark.parametrize("name", ["climatology", "persistence"])
def test_a_reference_never_sees_the_outcome_that_it_is_scored_on(name, init, as_event, unlabelled):
    ds = SHORT.drop_vars(["init", "valid_time"]) if unlabelled and name[0] == "c" else SHORT
    same_time = SHORT.valid_time.variable == SHORT.valid_time.values[init, 1]
    changed = ds.assign(observed=ds.observed.where(~same_time, 30 - ds.observed))
    pair = [each.uncert.events(15) if as_event else each for each in (ds, changed)]
    before, after = (reference_for(each, name)[next(iter(each))].values for each in pair)
    np.testing.assert_array_equal(before[init, 1], after[init, 1])
    assert not np.array_equal(before, after, equal_nan=True)


def test_a_daily_climatology_is_of_the_same_hour_and_season_in_other_years():
    init = xr.date_range("2000", "2003-12-31", freq="12h")
    observed = 100.0 * init.hour + 10 * (init.month > 6) + (init.year == 2001)
    ds = normal_forecast(len(init) // 20, 1, 1, 1).isel(init=[0] * len(init))
    ds = ds.assign_coords(init=init).assign(
        observed=(("init", "step", "y", "x"), observed.values[:, None, None, None])
    )
    usual = reference_for(ds, "climatology").forecast
    np.testing.assert_array_equal(usual.sel(init="2001-09-15T12").squeeze(), 1210)


def test_persistence_is_the_last_known_value():
    series = SHORT.observed.sel(step=1, drop=True)
    ds = SHORT.assign(observed=SHORT.observed.where(SHORT.step == 1, series.shift(init=-1)))
    last = series.shift(init=1)  # its valid time is this init
    scores = xuncert.compare({"own": ds}, "step", reference="persistence")
    expected = abs(ds.observed - last).mean(["init", "y", "x"])
    np.testing.assert_allclose(scores.mae.sel(model="persistence"), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_map_has_the_skill_and_the_interval_of_each_cell_alone(weighted):
    poor = SHORT.assign(forecast=SHORT.forecast + 0.7)
    weights = SHORT.step * 1.0 if weighted else None
    maps = SHORT.uncert.scores(["y", "x"], weights=weights, reference=poor)
    cell = {"y": [1], "x": [2]}
    table = xuncert.compare({"poor": poor.isel(cell), "own": SHORT.isel(cell)}, weights=weights)
    for name in maps.keys() - {"significant"}:
        np.testing.assert_allclose(maps[name].isel(cell).item(), table[name][1], rtol=1e-6)


def test_only_places_with_skill_are_marked_and_maps_stay_lazy():
    ds = climate_forecast(30, knows=np.where(np.arange(10) < 4, 0.8, 0.0))
    with no_computing():
        maps = ds.chunk(init=15, x=5).uncert.scores(["y", "x"], reference="climatology")
    maps = maps.compute()
    xr.testing.assert_allclose(maps, ds.uncert.scores(["y", "x"], reference="climatology"))
    assert maps.significant[:, :4].all()
    assert not maps.significant[:, 4:].any()


def test_a_place_where_the_event_never_happens_has_no_skill_to_map():
    events = CLIMATE.uncert.events(30)
    maps = events.uncert.scores(["y", "x"], reference="climatology")
    np.testing.assert_array_equal(maps.skill_brier.isnull(), maps.event_rate == 0)


def test_a_scorecard_keeps_its_skill_and_maps_and_samples_a_large_cube(monkeypatch):
    ds = climate_forecast(12, knows=0.5, ny=20, nx=30)
    expected = ds.uncert.scores(None, reference="climatology")
    card = restore_scorecard(store_scorecard(compute_scorecard({"a": ds}), xr.Dataset()))
    for end in ("", "_low", "_high"):
        np.testing.assert_allclose(card.skill[f"climatology{end}"], expected[f"skill_crps{end}"])
    assert (card.maps.n_observations == 24).all()
    monkeypatch.setattr(baselines, "MOST_CASES", 24 * 150)
    sampled = compute_scorecard({"a": ds})
    assert sampled.skill.attrs["one_in"] == 4
    assert sampled.skill.climatology.item() == pytest.approx(expected.skill_crps.item(), abs=0.02)
    stations = ds.assign(observed=ds.observed.where((ds.y == ds.y[1]) & (ds.x > ds.x[22])))
    assert compute_scorecard({"a": stations}).maps.sizes["site"] == 7


def test_the_interval_of_a_rare_events_brier_score_stays_near_it():
    ds = normal_forecast(6, 1).uncert.events(17)
    ds["probability"], ds["event"] = ds.probability * 0 + 1e-4, ds.event * 0
    ds["event"][2, 0, 0, 0] = 1
    result = xuncert.compare({"a": ds, "b": ds.assign(probability=ds.probability * 100)})
    assert (result.brier_low >= 0).all()
    assert (result.brier_high < 30 * result.brier).all()  # on the log scale alone, far past 1
    by_step = xuncert.compare({"a": ds}, "step")
    with without_pyplot():
        assert xuncert.plot.by_step(by_step).get_ylim()[1] < 4 * by_step.brier.max()


def test_a_reference_that_cannot_be_made_is_refused():
    for ds, name, error, words in [
        (SHORT.isel(init=slice(30)), "climatology", InputError, "more years"),
        (SHORT.isel(init=0), "climatology", InputError, "one init"),
        (normal_forecast(8), "persistence", InputError, "step_unit="),
        (SHORT, "climate", OptionError, "Did you mean 'climatology'"),
    ]:
        with pytest.raises(error, match=words):
            ds.uncert.scores(reference=name)
