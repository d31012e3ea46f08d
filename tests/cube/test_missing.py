"""Missing values are missing by every route, and real values are never taken for them."""

import tempfile
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import xuncert
from xuncert import as_forecast, open_covariates, open_forecast
from xuncert.cube.intake.raster_stack import as_rasters
from xuncert.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
GRID = {"y": 100.0 * np.arange(5)[::-1], "x": 100.0 * np.arange(8)}
TRUTH = np.arange(40.0).reshape(5, 8) / 4 + 1
ROW = np.arange(40).reshape(5, 8) < 8


def forecast(median=TRUTH, **attrs):
    values = (("step", "y", "x", "quantile"), (median[..., None] + [-1, 0, 1])[None], attrs)
    return xr.Dataset({"forecast": values}, {"step": [1], **GRID, "quantile": [0.1, 0.5, 0.9]})


def field(values, name="value", **attrs):
    return xr.DataArray(values, GRID, name=name, attrs=attrs)


def write(path, stored, **attrs):
    """Write the numbers and the attributes exactly as they are given."""
    with netCDF4.Dataset(path, "w") as file:
        dims = {**GRID, "quantile": [0.1, 0.5, 0.9]} if stored.ndim > 2 else GRID
        for dim, labels in dims.items():
            file.createDimension(dim, len(labels))
            file.createVariable(dim, "f8", dim)[:] = labels
        fill = attrs.pop("_FillValue", None)
        variable = file.createVariable("value", stored.dtype, tuple(dims), fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = stored
    return path


def write_raster(path, bands, **properties):
    corner = rasterio.Affine(100, 0, -50, 0, -100, 450)
    with rasterio.open(path, "w", "GTiff", 8, 5, len(bands), None, corner, bands.dtype) as file:
        file.write(bands)
        for key, value in properties.items():
            file.write_mask(value) if key == "mask" else setattr(file, key, value)
    return path


ROUTES = {
    "file": lambda path: path,
    "decoded": xr.load_dataset,
    "lazy": lambda path: xr.load_dataset(path).chunk(),
    "raw": lambda path: xr.load_dataset(path, mask_and_scale=False),
}


def observed(source, **hints):
    if isinstance(source, Path):
        forecast().to_netcdf(source.with_name("forecast.nc"))
        return open_forecast(source.with_name("forecast.nc"), source, **hints).observed.values[0]
    return as_forecast(forecast(), source, **hints).observed.values[0]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("dtype", "scale", "fill", "attrs"),
    [
        ("i2", 0.25, -9999, {}),
        ("i2", 0.25, -32767, {}),
        ("u1", 0.25, 255, {}),
        ("u1", 0.25, 250, {"valid_range": np.uint8([0, 200])}),
        ("i2", 0.25, 500, {"valid_range": np.float32([0, 100])}),
        ("i2", 0.25, -1, {"valid_min": np.int16(0)}),
        ("i2", 0.25, 0, {"nodata": 0}),
        ("f4", 1, 412.7, {"valid_max": 400.0}),
        ("f4", 1, -7.7, {"missing_value": np.float64(-7.7)}),
        ("f4", 1, -7, {"missing_value": "-7"}),
        ("f4", 1, -3.4e38, {}),
        ("f8", 1, 1e20, {}),
        ("f4", 1, -999, {}),
        ("f4", 1, -9.99e8, {}),
    ],
)
def test_a_mark_is_missing_by_every_route(tmp_path, route, dtype, scale, fill, attrs):
    packing = {"scale_factor": np.float32(scale)} if scale != 1 else {}
    stored = np.where(ROW, fill, TRUTH / scale).astype(dtype)
    source = ROUTES[route](write(tmp_path / "o.nc", stored, **attrs, **packing))
    np.testing.assert_array_equal(observed(source), np.where(ROW, np.nan, TRUTH))


def test_no_rain_at_the_lowest_packed_integer_is_no_fill(tmp_path):
    stored = np.where(ROW, 32767, -32767).astype("i2")
    path = write(tmp_path / "o.nc", stored, scale_factor=0.001, add_offset=32.767)
    np.testing.assert_allclose(observed(path), np.where(ROW, 65.534, 0), atol=1e-9)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_certain_event_at_the_highest_packed_integer_is_no_fill(tmp_path, dtype):
    top = np.iinfo(dtype).max
    path = write(tmp_path / "o.nc", (ROW * top).astype(dtype), scale_factor=1 / top)
    np.testing.assert_allclose(observed(path), ROW)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("valid", [[0, 400], [200, 330]])
def test_a_range_that_arithmetic_has_outdated_drops_no_frost(tmp_path, valid, saved):
    celsius = field(TRUTH - 5.1, valid_range=valid)
    celsius.to_netcdf(tmp_path / "o.nc")
    np.testing.assert_array_equal(observed(tmp_path / "o.nc" if saved else celsius), celsius)


def test_a_range_is_applied_before_the_units_change():
    metres = field(np.where(ROW, 7, TRUTH / 1000), units="m", valid_range=[0, 1])
    result = as_forecast(as_forecast(forecast(units="mm"), metres))
    np.testing.assert_allclose(result.observed[0], np.where(ROW, np.nan, TRUTH))


@pytest.mark.parametrize(
    "values",
    [
        np.where(ROW, -999, TRUTH * -150),
        np.where(ROW, TRUTH, 0),
        np.where(ROW, TRUTH * 3000, 9999),
        np.where(TRUTH == 1, 999, TRUTH),
    ],
)
def test_real_values_that_look_like_fills_are_kept(tmp_path, values):
    np.testing.assert_array_equal(observed(write(tmp_path / "o.nc", values)), values)
    np.testing.assert_array_equal(observed(field(values)), values)


@pytest.mark.parametrize("route", ["file", "decoded"])
@pytest.mark.parametrize("code", [9999, 999.9, -99])
def test_a_doubtful_fill_is_refused_with_two_ways_out(tmp_path, route, code):
    values = np.where(ROW, code, TRUTH).astype("f4")
    source = ROUTES[route](write(tmp_path / "o.nc", values))
    with pytest.raises(InputError, match=f"nodata={code}.*nodata=-9999"):
        observed(source)
    np.testing.assert_array_equal(np.isnan(observed(source, nodata=code)), ROW)
    np.testing.assert_array_equal(observed(source, nodata=-9999), values)


def test_a_ceiling_stays_real_in_later_calls():
    fog = np.where(ROW, 200.0, 9999)
    assert as_forecast(as_forecast(forecast(), field(fog), nodata=-9999)).observed.count() == 40
    named = field(fog, standard_name="visibility_in_air")
    assert as_forecast(as_forecast(forecast(), named)).observed.count() == 40


def test_a_forecast_in_the_data_model_is_unchanged_unless_a_sample_shows_a_fill():
    ds = as_forecast(forecast(), field(TRUTH))
    lazy = ds.chunk()
    assert as_forecast(ds) is ds
    assert as_forecast(lazy) is lazy
    assert as_forecast(ds.assign(observed=ds.observed.where(~ROW, -999))).observed.count() == 32


def test_masked_arrays_and_masks_of_rasters(tmp_path):
    wanted = np.where(ROW, np.nan, TRUTH)
    np.testing.assert_array_equal(observed(np.ma.array(TRUTH, mask=ROW)), wanted)
    path = write_raster(tmp_path / "o.tif", TRUTH[None], mask=~ROW)
    np.testing.assert_array_equal(observed(path), wanted)


@pytest.mark.parametrize("in_memory", [False, True])
def test_each_band_of_covariates_has_its_fill_scale_and_units(tmp_path, in_memory):
    stored = np.where(ROW, -9999, [TRUTH * 4, TRUTH * 8]).astype("i2")
    properties = {"scales": (0.25, 0.125), "units": ("m", "K"), "descriptions": ("dem", "heat")}
    path = write_raster(tmp_path / "c.tif", stored, **properties)
    with pytest.warns(UserWarning, match="Scales differ"):
        layers = as_rasters(rioxarray.open_rasterio(path)) if in_memory else open_covariates(path)
    for name, units in (("dem", "m"), ("heat", "K")):
        np.testing.assert_array_equal(layers[name], np.where(ROW, np.nan, TRUTH))
        assert layers[name].units == units


def test_covariates_take_nodata(tmp_path):
    path = write_raster(tmp_path / "dem.tif", np.where(ROW, 0, TRUTH)[None])
    np.testing.assert_array_equal(open_covariates(path, nodata=0)["dem"].isnull(), ROW)


def test_points_with_a_fill_in_the_target_or_a_covariate_are_left_out():
    points = pd.DataFrame({"dem": TRUTH.ravel(), "zinc": 3 * TRUTH.ravel() + np.arange(40) % 3})
    points.loc[0, "zinc"], points.loc[1, "dem"], points.loc[2, "zinc"] = -9999, -3.4e38, -999
    result = xuncert.monte_carlo("linear", points, ["dem"], target="zinc", repeats=1)
    assert result.attrs["n_points"] == 37


def test_a_fill_in_the_exposure_counts_as_nothing():
    people = field(np.where(ROW, -200, 2), _FillValue=-200)
    assert forecast().uncert.hotspots(-5, exposure=people)["exposure"].sum() == 64


@st.composite
def stored_forms(draw, values, missing):
    """The values, which are in mm, as a file might store them, and the attributes."""
    units, factor = draw(st.sampled_from([("mm", 1), ("m", 0.001), ("kg m-2", 1), ("g cm-2", 0.1)]))
    dtype = np.dtype(draw(st.sampled_from(["u1", "i2", "u2", "i4", "f4", "f8"])))
    attrs, stored = {"units": units}, values * factor
    if dtype.kind != "f" or draw(st.booleans()):
        offset = draw(st.sampled_from([0, -2]))
        attrs |= {"scale_factor": factor / 4, "add_offset": float(offset * factor)}
        stored = (values - offset) * 4
    declared = ["_FillValue", "missing_value", "nodata", "valid_max", "valid_range"]
    way = draw(st.sampled_from([*declared, "unwritten", "undeclared"]))
    fill = netCDF4.default_fillvals[dtype.str[1:]] if way == "unwritten" else 250
    if way == "undeclared":
        fills = {"u1": [255], "u2": [65535, 9999], "i2": [-9999, -999, -32768], "i4": [-99999]}
        fill = draw(st.sampled_from(fills.get(dtype.str[1:], [-999, 9999, 1e20, np.nan, np.inf])))
    elif way in declared:
        attrs[way] = np.array({"valid_max": 200, "valid_range": [0, 200]}.get(way, 250), dtype)
    return np.where(missing, fill, stored).astype(dtype), attrs


@settings(max_examples=60)
@given(st.data(), st.sampled_from(list(ROUTES)), st.integers(0, 1000))
def test_any_storage_gives_no_error_on_exactly_the_valid_cases(data, route, seed):
    unknown, unobserved = np.random.default_rng(seed).random((2, 5, 8)) < 0.2
    quantiles = data.draw(stored_forms(TRUTH[..., None] + [-1, 0, 1], unknown[..., None]))
    truth = data.draw(stored_forms(TRUTH, unobserved))
    with tempfile.TemporaryDirectory() as folder:
        sources = [
            ROUTES[route](write(Path(folder, name), stored, **attrs))
            for name, (stored, attrs) in (("f.nc", quantiles), ("o.nc", truth))
        ]
        try:
            ds = (open_forecast if route == "file" else as_forecast)(*sources, units="mm").load()
        except InputError as error:
            refusal = str(error)
        else:
            refusal = None
        if refusal:
            assert "nodata=9999" in refusal
            return
    errors = (ds.forecast.sel(quantile=0.5) - ds.observed)[0]
    np.testing.assert_allclose(errors, np.where(unknown | unobserved, np.nan, 0), atol=1e-4)
