import numpy as np
import pytest
import xarray as xr
from chances import chances_at_sites, probability_forecast, smooth_noise
from scipy.stats import norm
from sklearn.isotonic import IsotonicRegression
from synthetic import DECILES, at_sites, normal_forecast

from xuncert import LimitError, OptionError

CHANCES = probability_forecast(inits=5, slope=0.5, decimals=2)
NARROW = normal_forecast(inits=5, width=0.6, bias=0.2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bins_are_closed_on_the_right_and_the_first_holds_zero(dtype):
    ds = chances_at_sites([0, 0.1, 0.3, 0.31, 0.7, 1], [0, 1, 1, 0, 1, 1]).astype(dtype)
    diagram = ds.uncert.reliability(bins=10)
    assert diagram.n_cases.values.tolist() == [2, 0, 1, 1, 0, 0, 1, 0, 0, 1]
    np.testing.assert_allclose(diagram.event_rate[:3], [0.5, np.nan, 1])
    assert diagram.mean_probability[0].item() == pytest.approx(0.05)
    assert ds.uncert.reliability(bins=[0, 0.05, 0.9, 1]).n_cases.values.tolist() == [1, 4, 1]


def test_corp_is_the_isotonic_fit():
    p, y = CHANCES.probability.values.ravel(), CHANCES.event.values.ravel()
    fitted = IsotonicRegression().fit_transform(p, y).round(12)
    rates, counts = np.unique(fitted, return_counts=True)
    diagram = CHANCES.uncert.reliability()
    np.testing.assert_allclose(diagram.event_rate, rates, atol=1e-11)
    np.testing.assert_array_equal(diagram.n_cases, counts)
    np.testing.assert_allclose(diagram.mean_probability, [p[fitted == r].mean() for r in rates])
    assert (diagram.event_rate_low <= diagram.event_rate + 1e-12).all()
    assert (diagram.event_rate_high > diagram.event_rate_low).all()


def test_quantile_reliability_counts_each_interval_and_level():
    weights = 1 + NARROW.step
    diagram, q, y = NARROW.uncert.reliability(weights=weights), NARROW.forecast, NARROW.observed
    np.testing.assert_allclose(diagram.share_below, (y < q).weighted(weights).mean(y.dims))
    np.testing.assert_allclose(diagram.nominal, [0.2, 0.4, 0.6, 0.8])
    inside = (q[..., 2] <= y) & (y <= q[..., 6])
    assert diagram.coverage[1].item() == pytest.approx(inside.weighted(weights).mean().item())


def test_the_pit_of_a_normal_forecast_is_that_of_its_cdf():
    q = NARROW.forecast.values
    pit = norm.cdf(NARROW.observed, q[..., 4], (q[..., 8] - q[..., 4]) / norm.ppf(0.9))
    expected = np.histogram(pit, 25, (0, 1))[0] / pit.size
    np.testing.assert_allclose(NARROW.uncert.pit(25).share, expected)


def test_an_outcome_on_a_point_mass_is_spread_over_it():
    dry = at_sites([[0, 0, 0]], [0])
    np.testing.assert_allclose(dry.uncert.pit().share, 0.1)
    np.testing.assert_allclose(dry.uncert.reliability().share_below, [0.1, 0.5, 0.9])
    assert dry.uncert.reliability().coverage == 1
    np.testing.assert_allclose(at_sites([[0, 0, 3]], [0]).uncert.pit(4).share, [0.5, 0.5, 0, 0])


@pytest.mark.parametrize(
    ("ds", "call"),
    [
        (CHANCES, lambda a: a.reliability(by="step")),
        (CHANCES, lambda a: a.reliability(bins=5, by="init")),
        (NARROW, lambda a: a.reliability(by="step")),
        (NARROW.isel(init=0), lambda a: a.pit()),
    ],
)
def test_chunks_and_dim_order_do_not_change_a_diagram(ds, call):
    ds = ds.where(ds.step != 2)
    odd = ds.transpose(*reversed(list(ds.dims))).chunk(x=8, step=1)
    xr.testing.assert_allclose(call(odd.uncert), call(ds.uncert))


def test_bands_allow_for_cells_that_err_together():
    rng, ds = np.random.default_rng(0), normal_forecast(inits=8, steps=1, ny=24, nx=24)
    ds["forecast"] = ds.forecast * 0 + norm.ppf(DECILES)
    hits = []
    for _ in range(40):
        ds["observed"] = ds.observed.copy(data=smooth_noise(rng, ds.observed.shape, 3))
        d = ds.uncert.reliability()
        hits.append((d.share_below_low <= DECILES) & (d.share_below_high >= DECILES))
    assert 0.83 < np.mean(hits) < 0.98


def test_bins_that_make_no_sense_are_refused():
    for bins in (0, 2.5, [0.2, 1], [0, 0.6, 0.5, 1], "many"):
        with pytest.raises(OptionError, match="bins="):
            CHANCES.uncert.reliability(bins=bins)
    with pytest.raises(LimitError):
        NARROW.uncert.pit(10**9)
    with pytest.raises(OptionError, match="events"):
        NARROW.uncert.reliability(bins=5)
