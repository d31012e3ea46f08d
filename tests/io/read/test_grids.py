"""NetCDF, Zarr, GeoTIFF and GRIB: one file, or many."""

import pickle

import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from synthetic import no_computing, normal_forecast

from xuncert import as_forecast, open_forecast
from xuncert.errors import GridMismatchError, InputError, LevelError, OutputError
from xuncert.io.read import input_files, lazy

LEVELS = (0.1, 0.5, 0.9)


def cube(**options):
    ds = normal_forecast(**{"ny": 4, "nx": 5, "levels": LEVELS, "dtype": "float32"} | options)
    return as_forecast(ds, crs=32633)


def assert_same(result, wanted):
    assert result.dims == wanted.dims
    np.testing.assert_array_equal(result, wanted)


def to_tif(array, path):
    array.drop_vars(
        [name for name in array.coords if not array[name].ndim and name != "spatial_ref"]
    ).rio.to_raster(path)


@pytest.mark.parametrize("name", ["cube.nc", "cube.zarr"])
@pytest.mark.parametrize("steps", [[1, 2, 3], pd.to_timedelta([6, 12, 18], "h")])
def test_what_is_written_opens_lazily_and_unchanged(tmp_path, monkeypatch, name, steps):
    ds = as_forecast(cube(inits=2).assign_coords(step=steps))
    ds["exceedance"] = ds.uncert.exceedance([9, 11])
    monkeypatch.chdir(tmp_path)
    getattr(ds.uncert, "to_netcdf" if name.endswith("nc") else "to_zarr")(name)
    with no_computing():
        result = open_forecast(name)
    assert result.forecast.data.npartitions == 1
    assert result.encoding["source"] == str(tmp_path / name) == result.forecast.encoding["source"]
    monkeypatch.chdir("/")
    xr.testing.assert_equal(pickle.loads(pickle.dumps(result)).compute(), as_forecast(ds))


def test_a_rewritten_file_is_not_taken_for_the_old_one(tmp_path):
    cube().to_netcdf(tmp_path / "a.nc")
    old = open_forecast(tmp_path / "a.nc").forecast.data.name
    cube(seed=1).to_netcdf(tmp_path / "a.nc")
    assert open_forecast(tmp_path / "a.nc").forecast.data.name != old


def test_no_input_is_overwritten(tmp_path):
    cube()[["forecast"]].to_netcdf(tmp_path / "f.nc")
    cube().observed.to_netcdf(tmp_path / "o.nc")
    ds = open_forecast(tmp_path / "f.nc", tmp_path / "o.nc").compute()
    for name in ("f.nc", "o.nc"):
        with pytest.raises(OutputError, match="input"):
            ds.uncert.to_netcdf(tmp_path / name)


def test_packed_values_and_nodata_are_decoded_whether_declared_or_not(tmp_path):
    ds = cube()
    ds.forecast[0, 0, 0] = np.nan
    ds.observed[0, 0, :2] = [-9999, -32768]
    packing = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32768}
    ds.to_netcdf(tmp_path / "packed.nc", encoding={"forecast": packing})
    result = open_forecast(tmp_path / "packed.nc")
    np.testing.assert_allclose(result.forecast, ds.forecast, atol=0.006)
    assert result.observed.isnull().sum() == 2
    assert "scale_factor" not in result.forecast.encoding


def test_a_variable_in_days_stays_a_number_and_months_since_are_dates(tmp_path):
    ds = cube(inits=2).assign_coords(
        init=("init", [0.5, 13.5], {"units": "months since 1960-01-01"})
    )
    ds.forecast.attrs["units"] = ds.observed.attrs["units"] = "days"
    ds.to_netcdf(tmp_path / "a.nc")
    result = open_forecast(tmp_path / "a.nc")
    assert_same(result.forecast, ds.forecast)
    assert result.init.dt.strftime("%Y-%m").values.tolist() == ["1960-01", "1961-02"]


@pytest.mark.parametrize(
    ("on_disk", "wanted"),
    [
        ({}, {"init": 5, "step": 1, "y": 191, "x": 1000}),
        ({"init": 1, "step": 1, "y": 256, "x": 256}, {"init": 5, "step": 1, "y": 256, "x": 1000}),
        ({"init": 1, "step": 4, "y": 100, "x": 1000}, {"init": 3, "step": 4, "y": 100, "x": 1000}),
        (
            {"init": 1, "step": 1, "y": 4000, "x": 1000},
            {"init": 1, "step": 1, "y": 2000, "x": 1000},
        ),
    ],
)
def test_chunks_follow_the_file(on_disk, wanted):
    sizes = {"init": 5, "step": 4, "quantile": 9, "y": 4000, "x": 1000}
    variable = xr.Variable(sizes, np.broadcast_to(np.float32(0), tuple(sizes.values())))
    variable.encoding["preferred_chunks"] = on_disk
    assert lazy.chunk_sizes(variable) == wanted | {"quantile": 9}


def test_a_large_file_is_cut_by_step_and_chunks_can_be_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "CHUNK_BYTES", 240)
    ds = cube(inits=2)
    ds.rename(step="lead").transpose("quantile", ...).to_netcdf(tmp_path / "a.nc")
    result = open_forecast(tmp_path / "a.nc")
    assert result.forecast.data.chunksize == (2, 1, 2, 5, 3)
    assert result.observed.chunks == result.forecast.chunks[:-1]
    assert_same(result.forecast, ds.forecast)
    assert open_forecast(tmp_path / "a.nc", chunks={"y": 3}).chunks["y"] == (3, 1)


@pytest.mark.parametrize("dim", ["init", "step", "quantile"])
@pytest.mark.parametrize("scalar", [False, True])
def test_a_file_per_label_is_ordered_by_its_content(tmp_path, dim, scalar):
    ds = as_forecast(cube(inits=3), step_unit="months")
    for i, name in enumerate("cab"):
        ds.isel({dim: i if scalar else [i]}).to_netcdf(tmp_path / f"{name}.nc")
    with no_computing():
        result = open_forecast(tmp_path / "*.nc")
    xr.testing.assert_equal(result.compute(), ds)


def test_a_file_per_init_with_dates_for_steps(tmp_path):
    ds = as_forecast(cube(inits=2).assign_coords(step=pd.to_timedelta([1, 2, 3], "D")))
    for i in range(2):
        run = ds.isel(init=i).swap_dims(step="valid_time").drop_vars("step")
        run.rename(valid_time="time", init="forecast_reference_time").to_netcdf(
            tmp_path / f"{i}.nc"
        )
    xr.testing.assert_equal(open_forecast(tmp_path).compute(), ds)


def test_a_file_per_init_is_dated_by_its_name_and_may_lack_steps(tmp_path):
    ds = cube(inits=2)
    ds.isel(init=0, drop=True).to_netcdf(tmp_path / "run_20000101.nc")
    ds.isel(init=1, step=[0, 1], drop=True).to_netcdf(tmp_path / "run_20010101.nc")
    ds.forecast[1, 2], ds.observed[1, 2] = np.nan, np.nan
    xr.testing.assert_equal(open_forecast(tmp_path / "run_*.nc").compute(), ds)


@pytest.mark.parametrize("inits", [2, 3])
def test_the_latest_run_of_an_archive_may_lack_observations(tmp_path, inits):
    ds = as_forecast(cube(inits=inits), step_unit="days")
    for i in range(inits):
        ds.isel(init=i).drop_vars(["observed"] * (i == inits - 1)).to_netcdf(tmp_path / f"{i}.nc")
    ds.observed[-1] = np.nan
    xr.testing.assert_equal(open_forecast(tmp_path).compute(), ds)


def test_runs_whose_dates_overlap_are_inits_if_their_names_are_dated(tmp_path):
    ds = cube(inits=2)
    for i, name in enumerate("ab"):
        run = ds.isel(init=i, drop=True).rename(step="time")
        run["time"] = pd.date_range(f"2024-01-0{i + 2}", periods=3)
        run.to_netcdf(tmp_path / f"run_2024010{i + 1}.nc")
        run.to_netcdf(tmp_path / f"{name}.nc")
    result = open_forecast(tmp_path / "run_*.nc")
    assert_same(result.forecast, ds.forecast)
    np.testing.assert_array_equal(result.step, pd.to_timedelta([1, 2, 3], "D"))
    with pytest.raises(InputError, match="2024-01-03, 2024-01-04 occurs more than once"):
        open_forecast(tmp_path / "?.nc")


@pytest.mark.parametrize("variable", ["rain", "q{}"])
def test_a_netcdf_file_per_level(tmp_path, variable):
    ds = cube()
    for level in (10, 50, 90):
        layer = ds.forecast.sel(quantile=level / 100, drop=True).rename(variable.format(level))
        layer.to_netcdf(tmp_path / f"rain_q{level}.nc")
    ds.observed.to_netcdf(tmp_path / "truth.nc")
    xr.testing.assert_equal(open_forecast(tmp_path).compute(), ds)


def test_a_file_per_member(tmp_path):
    ds = cube()
    for i in range(3):
        ds.forecast.isel(quantile=i, drop=True).to_netcdf(tmp_path / f"rain_member{i}.nc")
    assert_same(open_forecast(tmp_path, levels=[0.25, 0.5, 0.75]).forecast, ds.forecast)


def test_files_on_other_grids_or_levels_are_not_joined(tmp_path):
    ds = cube(inits=2)
    ds.isel(init=0).to_netcdf(tmp_path / "a.nc")
    ds.isel(init=1).assign_coords(x=ds.x + 50).to_netcdf(tmp_path / "b.nc")
    ds.isel(init=1, quantile=[0, 2]).to_netcdf(tmp_path / "c.nc")
    with pytest.raises(GridMismatchError, match="offset of 50"):
        open_forecast(tmp_path / "[ab].nc")
    with pytest.raises(InputError, match="same quantile levels"):
        open_forecast(tmp_path / "[ac].nc")


def test_observations_in_a_file_per_year(tmp_path):
    ds = cube(inits=2)
    ds[["forecast"]].to_netcdf(tmp_path / "forecast.nc")
    for year in (2000, 2001):
        months = ds.observed.sel(init=f"{year}-01-01", drop=True).rename(step="time")
        months["time"] = pd.date_range(f"{year}-02", periods=3, freq="MS")
        months.rename("precip").to_netcdf(tmp_path / f"obs_{year}.nc")
    with no_computing():
        result = open_forecast(tmp_path / "forecast.nc", tmp_path / "obs_*.nc", step_unit="months")
    assert_same(result.observed, ds.observed)


@pytest.mark.parametrize(
    ("pattern", "steps"),
    [("sub_{year}_{name}", [2021, 2022, 2023]), ("{name}-step{step}", [1, 2, 3])],
)
def test_a_geotiff_per_level_and_step(tmp_path, pattern, steps):
    ds = cube()
    for step in (1, 2, 3):
        layers = {f"q{100 * p:.0f}": ds.forecast.sel(quantile=p) for p in LEVELS}
        for name, layer in (layers | ({"actual": ds.observed} if step < 3 else {})).items():
            path = tmp_path / f"{pattern.format(year=2020 + step, step=step, name=name)}.tif"
            to_tif(layer.sel(step=step), path)
    with no_computing():
        result = open_forecast(tmp_path)
    assert_same(result.forecast, ds.forecast)
    assert_same(result.observed, ds.observed.where(ds.step < 3))
    assert result.step.values.tolist() == steps
    assert (result.rio.crs.to_epsg(), result.forecast.units) == (32633, "mm")
    np.testing.assert_array_equal(result.x, ds.x)


@pytest.mark.parametrize("described", [False, True])
def test_a_geotiff_per_step_with_a_band_per_level(tmp_path, described):
    ds = cube()
    for step in (1, 2, 3):
        bands = ds.forecast.sel(step=step).transpose("quantile", ...)
        names = {"long_name": ("q10", "q50", "q90")} if described else {}
        to_tif(bands.assign_attrs(names), tmp_path / f"rain_lead{step}.tif")
        to_tif(ds.observed.sel(step=step), tmp_path / f"gauges_lead{step}.tif")
    if not described:
        with pytest.raises(LevelError, match=r"band.*levels="):
            open_forecast(tmp_path / "rain*")
    result = open_forecast(tmp_path / "rain*", tmp_path / "gauges*", levels=LEVELS)
    assert_same(result.forecast, ds.forecast)
    assert_same(result.observed, ds.observed)


def test_a_geotiff_per_level_with_a_band_per_step(tmp_path):
    ds = cube()
    for level in (10, 50, 90):
        to_tif(ds.forecast.sel(quantile=level / 100), tmp_path / f"p{level}.tif")
    to_tif(ds.observed, tmp_path / "gauges.tif")
    with pytest.raises(InputError, match="dims='step=band'"):
        open_forecast(tmp_path / "p*")
    result = open_forecast(tmp_path / "p*", tmp_path / "gauges.tif", dims="step=band")
    assert_same(result.forecast, ds.forecast)
    assert_same(result.observed, ds.observed)


@pytest.mark.parametrize("target", ["maps", "one.tif"])
def test_written_rasters_open_again(tmp_path, target):
    ds = cube()
    ds.forecast.uncert.to_geotiff(tmp_path / target)
    result = open_forecast(tmp_path / target)
    assert_same(result.forecast, ds.forecast)
    assert result["quantile"].values.tolist() == list(LEVELS)


def test_files_without_levels_get_them_in_the_order_of_their_values(tmp_path):
    ds = cube(steps=1)
    for i, name in enumerate(["low", "mid", "high"]):
        to_tif(ds.forecast[0, ..., i], tmp_path / f"{name}.tif")
    with pytest.raises(LevelError, match=r"high, low, mid.*levels="):
        open_forecast(tmp_path)
    assert_same(open_forecast(tmp_path, levels=LEVELS).forecast, ds.forecast)


def write_grib(path, **keys):
    """Add 3 members at 0 and 6 hours, whose value is 270 + member + 10 * step."""
    eccodes = pytest.importorskip("eccodes")
    with path.open("ab") as file:
        for number, step in np.ndindex(3, 2):
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            ensemble = {"productDefinitionTemplateNumber": 1, "number": number, "step": 6 * step}
            eccodes.codes_set_key_vals(message, ensemble | keys)
            size = eccodes.codes_get_size(message, "values")
            eccodes.codes_set_values(message, np.full(size, 270.0 + number + 10 * step))
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)


def test_a_grib_ensemble(tmp_path):
    write_grib(tmp_path / "ensemble.grib2")
    ds = pickle.loads(pickle.dumps(open_forecast(tmp_path / "ensemble.grib2", levels=[0.25, 0.75])))
    np.testing.assert_array_equal(ds.forecast[:, 0, 0], [[270, 272], [280, 282]])
    assert ds.valid_time[1] - ds.init == np.timedelta64(6, "h")
    assert [path.name for path in tmp_path.iterdir()] == ["ensemble.grib2"]


def test_grib_fields_that_form_no_cube_are_chosen_by_variable(tmp_path):
    for name in ("2t", "10u"):
        write_grib(tmp_path / "mixed.grib2", shortName=name)
    with pytest.raises(InputError, match=r"t2m.*variable="):
        open_forecast(tmp_path / "mixed.grib2")
    assert open_forecast(tmp_path / "mixed.grib2", variable="u10").heightAboveGround == 10


def test_a_folder_gives_its_packed_tables_too_but_none_twice(tmp_path):
    for name in ("a.csv", "a.csv.gz", "b.csv.gz", "c.nc.gz"):
        (tmp_path / name).touch()
    assert [path.name for path in input_files(tmp_path)] == ["a.csv", "b.csv.gz"]
    (tmp_path / "a.csv").rename(tmp_path / "d.nc")
    assert [path.name for path in input_files(tmp_path)] == ["d.nc"]


def test_globs_and_folders_are_sorted_by_number_and_lists_are_not(tmp_path):
    for name in ("a10.nc", "a2.nc", "a2.nc.aux.xml", "notes.md"):
        (tmp_path / name).touch()
    first, second = tmp_path / "a2.nc", tmp_path / "a10.nc"
    assert input_files(tmp_path) == input_files(tmp_path / "a*") == [first, second]
    assert input_files([second, str(first)]) == [second, first]


@pytest.mark.parametrize("name", ["a.nc", "a.tif", "a.grib", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize("content", [None, b"", b"<html>404 Not Found</html>"])
def test_a_missing_empty_or_foreign_file_is_named_in_one_line(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name) as caught:
        open_forecast(tmp_path / name)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC", "GeoTIFF"])
def test_a_truncated_file_is_named(tmp_path, form):
    forecast, path = cube(ny=40, nx=50).forecast, tmp_path / "cut"
    if form == "GeoTIFF":
        forecast[0].transpose("quantile", ...).drop_attrs(deep=False).rio.to_raster(
            path, driver="GTiff"
        )
    else:
        forecast.to_netcdf(path, format=form)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut"):
        open_forecast(path, levels=LEVELS).compute()


@pytest.mark.parametrize("path", [None, 3, xr.Dataset({"rain": 1.0})])
def test_what_is_no_path_is_told_so(path):
    with pytest.raises(InputError, match="as_forecast"):
        open_forecast(path)
