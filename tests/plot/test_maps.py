import subprocess
import sys

import cartopy
import cartopy.crs as ccrs
import dask
import numpy as np
import pytest
import shapefile
import xarray as xr
from figures import collisions, colour_at, panels, words
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy.stats import norm
from synthetic import normal_forecast, real_data

import xuncert
from xuncert import blocks
from xuncert.cube.block_means import block_means

BLACK, WHITE = np.zeros(3), np.ones(3)


@pytest.fixture(scope="module")
def hindcast():
    return xuncert.as_forecast(normal_forecast(inits=4, width=0.5), crs="EPSG:32633")


def drawn(figure):
    """Each panel's values, with north up as the test data have it."""
    return np.array([ax.images[0].get_array().filled(np.nan)[::-1] for ax in panels(figure)])


def spot(x, y, at, names=("lon", "lat")):
    """Zeros, but for a 1 in the cell nearest to `at`."""
    values = np.zeros((len(y), len(x)))
    values[np.abs(y - at[1]).argmin(), np.abs((x - at[0] + 180) % 360 - 180).argmin()] = 1
    return xr.DataArray(values, {names[1]: y, names[0]: x}, names[::-1], "spot")


def test_exceedance_shows_each_step_of_the_latest_init_in_its_own_crs(hindcast):
    figure = hindcast.isel(init=[3, 0, 1]).uncert.plot.exceedance(11)
    latest = hindcast["forecast"].isel(init=3)
    mean = latest.sel(quantile=0.5)
    sd = (latest.sel(quantile=0.9) - mean) / norm.ppf(0.9)
    np.testing.assert_allclose(drawn(figure), norm.sf(11, mean, sd), atol=1e-6)
    assert [ax.get_title() for ax in panels(figure)] == ["step 1", "step 2", "step 3"]
    assert {ax.images[0].get_clim() for ax in panels(figure)} == {(0, 1)}
    assert panels(figure)[0].projection.to_epsg() == 32633
    for phrase in ("init 2003-01-01", "above 11 mm", "x (km)"):
        assert phrase in words(figure)


def test_median_width_residuals_and_scores_show_their_values(hindcast):
    plot, quantile = hindcast.uncert.plot, hindcast["forecast"].sel
    low, median, high = (quantile(quantile=level) for level in (0.1, 0.5, 0.9))
    observed = hindcast["observed"]
    both = plot.forecast(init="2001-01-01", step=[1, 3])
    np.testing.assert_allclose(drawn(both), [*median[1, ::2], *(high - low)[1, ::2]])
    assert "width of the 80% interval (mm)" in words(both)
    assert len({ax.images[0].get_clim() for ax in panels(both)}) == 2
    np.testing.assert_allclose(drawn(plot.residual_sd()), (observed - median).std("init", ddof=1))
    covered = (low <= observed) & (observed <= high)
    np.testing.assert_allclose(drawn(plot.score("coverage"))[0], covered.mean(["init", "step"]))
    bias = plot.score("bias", step=2)
    np.testing.assert_allclose(drawn(bias)[0], (median - observed).sel(step=2).mean("init"))
    assert sum(panels(bias)[0].images[0].get_clim()) == 0


def test_local_bias_is_mapped_about_zero(hindcast):
    biased = hindcast["forecast"] + 3 * (hindcast["x"] > 401_000)
    calibration = hindcast.assign(forecast=biased).uncert.fit("regression")
    figure = calibration.uncert.plot.local_bias(step=1)
    np.testing.assert_allclose(drawn(figure)[0], calibration["local_bias"].sel(step=1))
    low, high = panels(figure)[0].images[0].get_clim()
    assert -low == high > 1


def test_side_by_side_takes_the_latest_init_that_was_observed(hindcast):
    ds = hindcast.assign(observed=hindcast["observed"].where(hindcast["init"].dt.year < 2003))
    calibrated = ds.uncert.calibrate(ds, keep_original=True, method="scale")
    figure = calibrated.uncert.plot.side_by_side(10, step=2)
    titles = [ax.get_title() for ax in panels(figure)]
    assert titles == ["raw", "calibrated (in-sample)", "observed (0 or 1)"]
    raw, wider, event = drawn(figure)
    np.testing.assert_array_equal(event, ds["observed"][2, 1] > 10)
    np.testing.assert_array_equal(raw > 0.5, ds["forecast"].sel(quantile=0.5)[2, 1] > 10)
    assert np.abs(wider - 0.5).mean() < np.abs(raw - 0.5).mean()


@pytest.mark.parametrize(
    ("x", "at", "span"),
    [
        (np.arange(0.0, 360, 10), (-60, 20), 355),
        (np.r_[0:41:5, 340:360:5].astype(float), (-15, 20), 65),
        (np.arange(150.0, 221, 5), (-160, -10), 75),
        (np.arange(100.0, 401, 10), (20, -10), 310),
    ],
    ids=["global", "across Greenwich", "across the date line", "across both"],
)
def test_a_cell_is_drawn_where_it_lies_on_the_globe(x, at, span):
    array = spot(x, np.arange(40.0, -41, -10), at)
    ax, *_ = array.uncert.plot(cmap="Greys").axes
    np.testing.assert_allclose(colour_at(ax, *at, ccrs.PlateCarree()), BLACK)
    np.testing.assert_allclose(colour_at(ax, at[0] + 10, at[1], ccrs.PlateCarree()), WHITE)
    assert np.ptp(ax.get_xlim()) == pytest.approx(span)


def test_a_curvilinear_grid_across_the_seam_leaves_no_streak():
    j, i = np.mgrid[:20, :36]
    lon, lat = (10.0 * i + j + 180) % 360 - 180, 4.0 * j - 40
    array = xr.DataArray(
        1.0 * (np.abs(lon) > 160), {"lon": (("j", "i"), lon), "lat": (("j", "i"), lat)}, ("j", "i")
    )
    ax, *_ = array.uncert.plot(cmap="Greys").axes
    np.testing.assert_allclose([colour_at(ax, x, 0) for x in (-172, 0, 172)], [BLACK, WHITE, BLACK])


def test_it_draws_on_the_users_axes_in_any_projection():
    array = spot(np.arange(-20.0, 41, 5), np.arange(30.0, 61, 5), (10, 45))
    for projection in (None, ccrs.Orthographic(0, 50)):
        figure, ax = pyplot.subplots(subplot_kw={"projection": projection})
        assert array.uncert.plot(ax=ax, cmap="Greys") is figure
        np.testing.assert_allclose(colour_at(ax, 10, 45, projection and ccrs.PlateCarree()), BLACK)


def test_sites_are_points_and_need_no_crs():
    coords = {"x": ("site", [1.0, 5, 9]), "y": ("site", [2.0, 7, 3])}
    figure = xr.DataArray([3.0, 1, 2], coords, "site", "depth", {"units": "m"}).uncert.plot()
    (points,) = panels(figure)[0].collections
    assert points.get_offsets().tolist() == [[1, 2], [5, 7], [9, 3]]
    assert points.get_array().tolist() == [3, 1, 2]
    assert "depth (m)" in words(figure)
    assert "no CRS" in words(figure)


def test_hotspots_are_outlined_and_numbered_by_size():
    chances = np.zeros((1, 8, 10))
    chances[0, 1:3, 1:4], chances[0, 6, 8] = 0.9, 0.6
    coords = {"step": [1], "y": np.arange(8.0), "x": np.arange(10.0)}
    ds = xr.Dataset({"probability": (("step", "y", "x"), chances)}, coords)
    (ax,) = panels(ds.uncert.plot.hotspots())
    edges = np.array(ax.collections[0].get_segments())
    assert len(edges) == 2 * (2 + 3) + 4
    assert edges.min(axis=(0, 1)).tolist() == [0.5, 0.5]
    assert {text.get_text(): text.xy for text in ax.texts} == {
        "1": pytest.approx((2, 1.5)),
        "2": (8, 6),
    }


def test_monte_carlo_maps_hatch_what_is_not_applicable_and_show_the_samples():
    applicable = np.ones((6, 8))
    applicable[4:, 5:] = 0
    maps = dict.fromkeys(
        ("prediction_mean", "error_sd", "prediction_sd"), (("y", "x"), applicable + 1)
    )
    coords = {
        "y": np.arange(6.0),
        "x": np.arange(8.0),
        "site_x": ("site", [1, 2]),
        "site_y": ("site", [3, 0]),
    }
    figure = xr.Dataset(
        maps | {"applicable": (("y", "x"), applicable)}, coords
    ).uncert.plot.monte_carlo()
    for ax in panels(figure):
        (hatched,) = (patch.get_path() for patch in ax.patches if patch.get_hatch())
        assert hatched.get_extents().extents.tolist() == [4.5, 3.5, 7.5, 5.5]
        assert ax.lines[0].get_xydata().tolist() == [[1, 3], [2, 0]]
    assert not collisions(figure)


def test_coastlines_are_drawn_from_files_that_are_at_hand():
    array = spot(np.arange(-40.0, 41, 5), np.arange(0.0, 61, 5), (0, 50))
    assert not array.uncert.plot().axes[0].collections
    folder = cartopy.config["data_dir"] / "shapefiles/natural_earth/physical"
    folder.mkdir(parents=True)
    with shapefile.Writer(str(folder / "ne_110m_coastline")) as file:
        file.field("name")
        file.line([[(20, y) for y in range(-80, 80)]])
        file.record("shore")
    for wanted in (True, False):
        ax, *_ = array.uncert.plot(cmap="Greys", coastlines=wanted).axes
        near = [colour_at(ax, 20 + shift, 30) for shift in np.linspace(-0.5, 0.5, 7)]
        assert (np.min(near) < 0.9) == wanted


def test_a_large_grid_is_shown_as_block_means():
    values = np.random.default_rng(0).random((1200, 1800), np.float32)
    array = xr.DataArray(values, {"y": -np.arange(1200), "x": np.arange(1800)}, name="noise")
    for each in (array, array.chunk(y=333, x=700), array.T):
        figure = each.uncert.plot()
        np.testing.assert_allclose(
            drawn(figure)[0], values.reshape(600, 2, 600, 3).mean((1, 3)), 1e-5
        )
    assert "means of 2 by 3 cells" in words(figure)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 4), st.integers(0, 8))
def test_block_means_ignore_gaps_chunks_and_the_order_of_the_cells(rows, columns, size, roll):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((2, 9, 9)) < 0.3, np.nan, rng.random((2, 9, 9)))
    array = xr.DataArray(values, dims=("step", "y", "x"))
    labels = np.arange(9) // size
    shuffled = array[:, ::-1].roll(x=roll).chunk(y=rows, x=columns).variable
    found = blocks.run(block_means(shuffled, labels[::-1], np.roll(labels, roll)))
    np.testing.assert_allclose(found, array.coarsen(y=size, x=size, boundary="pad").mean())


def test_of_many_steps_only_the_six_that_are_shown_are_read():
    ds, read = normal_forecast(inits=2, steps=90, ny=3, nx=4), []

    def reader(block, block_id):
        read.append(block_id[:2])
        return block

    data = ds["forecast"].chunk(init=1, step=1).data
    lazy = ds.assign(forecast=ds["forecast"].copy(data=data.map_blocks(reader, meta=data._meta)))
    with dask.config.set(scheduler="synchronous"):
        figure = lazy.uncert.plot.forecast()
    assert [ax.get_title() for ax in panels(figure)][:6:5] == ["step 1", "step 90"]
    assert len(read) == 6
    assert {init for init, _ in read} == {1}


def test_one_outlier_does_not_set_the_scale_and_is_marked():
    values = np.random.default_rng(0).random((30, 30))
    values[0, 0] = 1e6
    ax, bar = xr.DataArray(values, dims=("y", "x")).uncert.plot().axes
    assert ax.images[0].get_clim()[1] == pytest.approx(1, abs=0.02)
    assert len(bar.patches) == 1  # the arrow


@pytest.mark.parametrize(
    ("ny", "nx", "steps"), [(12, 15, 1), (40, 6, 3), (2, 90, 2), (10, 25, 20), (9, 9, 4)]
)
def test_no_text_overlaps_whatever_the_shape(ny, nx, steps):
    ds = normal_forecast(inits=2, steps=steps, ny=ny, nx=nx)
    ds["forecast"].attrs["long_name"] = "monthly mean of the daily accumulated precipitation"
    assert not collisions(ds.uncert.plot.forecast())
    assert not collisions(xuncert.as_forecast(ds, crs="EPSG:32633").uncert.plot.hotspots(14))


@pytest.mark.parametrize("name", ["seas5_tas", "cfs_pr_daily", "mogreps_t2m"])
def test_no_text_overlaps_on_real_hindcasts(name):
    ds = xuncert.open_forecast(real_data(f"hindcasts/{name}.nc"))
    assert not collisions(ds.uncert.plot.forecast())


def test_dollars_are_printed_and_not_read_as_mathematics():
    attrs = {"long_name": r"cost in $ \frac and $", "units": "$/m$"}
    figure = xr.DataArray(np.eye(3), dims=("y", "x"), attrs=attrs).uncert.plot()
    assert r"cost in \$ \frac and \$ (\$/m\$)" in words(figure)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda plot: plot.exceedance(), xuncert.OptionError, "Name the threshold"),
        (lambda plot: plot.median(step=9), xuncert.OptionError, "no step 9. Choose from 1, 2, 3"),
        (lambda plot: plot.median(colour="red"), xuncert.OptionError, "colour= is neither"),
        (lambda plot: plot.median(ax=pyplot.gca()), xuncert.OptionError, "takes 3 panels"),
        (lambda plot: plot.score("crsp"), xuncert.OptionError, "Did you mean 'crps'"),
        (lambda plot: plot.local_bias(), xuncert.InputError, "method='regression'"),
        (lambda plot: plot.exceedance(range(30)), xuncert.LimitError, "Select fewer"),
        (lambda plot: plot.exceedence, AttributeError, "Choose from .*exceedance"),
    ],
)
def test_a_mistake_is_told_with_its_fix(hindcast, call, error, message):
    with pytest.raises(error, match=message):
        call(hindcast.uncert.plot)


def test_what_has_no_place_cannot_be_mapped(hindcast):
    with pytest.raises(xuncert.InputError, match=r"by=\['y', 'x'\]"):
        hindcast.uncert.scores().uncert.plot("crps")


def test_matplotlib_loads_only_when_a_plot_is_asked_for():
    code = (
        "import sys, xarray, xuncert; xarray.Dataset().uncert.plot; "
        "assert 'matplotlib' not in sys.modules; xuncert.plot.roc; "
        "assert 'matplotlib' in sys.modules and 'matplotlib.pyplot' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_forecast_is_no_monte_carlo_result():
    with pytest.raises(xuncert.InputError, match=r"plot\.forecast"):
        normal_forecast().uncert.plot.monte_carlo()
