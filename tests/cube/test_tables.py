"""Long and wide tables, in and out."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from long_tables import long_table
from synthetic import normal_forecast

from xuncert import as_forecast
from xuncert.errors import InputError, LimitError, OptionError

QUANTILES = ["subsidence_q10", "subsidence_q50", "subsidence_q90"]


def wide_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"longitude": rng.uniform(113, 114, 40), "latitude": rng.uniform(22, 23, 40)}
    )
    table["subsidence_2022"] = rng.normal(size=40)
    for year in (2022, 2023):
        for level in (0.1, 0.5, 0.9):
            table[f"subsidence_{year}_q{level}"] = year % 2 + level + rng.uniform(0, 0.1, 40)
    return table


@given(st.integers(0, 100), st.floats(0.6, 1))
def test_every_row_lands_in_its_cell_and_comes_back(seed, share):
    table = long_table().sample(frac=share, random_state=seed).reset_index(drop=True)
    ds = as_forecast(table)
    assert ds.forecast.dims == ("step", "y", "x", "quantile")
    assert ds.observed.count() == len(table)
    where = {
        d: xr.DataArray(table[c])
        for d, c in [("step", "forecast_step"), ("y", "coord_y"), ("x", "coord_x")]
    }
    np.testing.assert_array_equal(ds.forecast.sel(where), table[QUANTILES])
    np.testing.assert_array_equal(ds.valid_time, [2024, 2025, 2026])
    pd.testing.assert_frame_equal(ds.uncert.to_table(), table)


def test_a_missing_column_of_cells_is_a_hole_in_an_even_grid():
    table = long_table()
    ds = as_forecast(table[table.coord_x != 3000])
    np.testing.assert_allclose(ds.x, 1500 * np.arange(6))
    assert ds.forecast.sel(x=3000).isnull().all()


def test_longitudes_across_their_seam_are_not_filled_in():
    table = long_table()
    ds = as_forecast(table.assign(coord_x=(table.coord_x / 1500 - 2) % 360))
    assert ds.x.values.tolist() == [0, 1, 2, 3, 358, 359]


def test_coordinates_that_differ_in_their_last_digit_are_one():
    table = long_table()
    table.loc[::2, "coord_x"] *= 1 + 1e-15
    assert as_forecast(table).sizes["x"] == 6


def test_scattered_points_are_sites_even_if_rounded():
    ds = as_forecast(wide_table().round({"longitude": 3, "latitude": 3}))
    assert dict(ds.forecast.sizes) == {"step": 2, "site": 40, "quantile": 3}
    assert as_forecast(long_table(), layout="sites").sizes["site"] == 30


@pytest.mark.parametrize("dropped", [["coord_x", "coord_y"], ["coord_x", "coord_y", "sample_idx"]])
def test_a_table_without_coordinates_is_sites(dropped):
    table = long_table().drop(columns=dropped)
    ds = as_forecast(table)
    np.testing.assert_array_equal(ds.observed, table.subsidence_actual.values.reshape(3, 30))
    pd.testing.assert_frame_equal(ds.uncert.to_table(), table)


def test_a_wide_table_has_its_steps_in_its_names():
    table = wide_table()
    ds = as_forecast(table)
    assert ds.step.values.tolist() == [2022, 2023]
    np.testing.assert_array_equal(
        ds.forecast.sel(step=2023, quantile=0.9), table["subsidence_2023_q0.9"]
    )
    np.testing.assert_array_equal(ds.observed, [table.subsidence_2022, np.full(40, np.nan)])
    pd.testing.assert_frame_equal(ds.uncert.to_table(), table)
    pd.testing.assert_frame_equal(
        as_forecast(table, steps="2022=2023,2023=2024").uncert.to_table(), table
    )


def test_a_column_that_may_be_the_mean_is_not_taken_for_the_observations():
    table = long_table().rename(columns={"subsidence_actual": "subsidence"})
    assert "observed" not in as_forecast(table)
    assert as_forecast(table, observed_variable="subsidence").observed.count() == len(table)


def test_numbers_in_names_are_not_always_steps():
    table = pd.DataFrame(
        dict.fromkeys(["pm_10_q10", "pm_10_q90", "pm_25_q10", "pm_25_q90"], (1, 2))
    )
    with pytest.raises(InputError, match=r"pm_10, pm_25.*variable="):
        as_forecast(table)
    assert as_forecast(table, variable="pm_25").sizes["step"] == 1
    steps = table.rename(columns=lambda name: name.replace("pm_", "pm_h"))
    assert as_forecast(steps).step.values.tolist() == [10, 25]


@pytest.mark.parametrize("key", ["quantile", "member"])
def test_a_row_per_level_or_member(key):
    ids = ["forecast_step", "coord_x", "coord_y", "subsidence_actual"]
    table = long_table().melt(ids, QUANTILES, key)
    table[key] = table[key].str[-2:].astype(int) / 100
    levels = [0.1, 0.5, 0.9] if key == "quantile" else [0.25, 0.5, 0.75]
    ds, wanted = as_forecast(table, levels=levels), as_forecast(long_table())
    np.testing.assert_allclose(ds.forecast, wanted.forecast)
    np.testing.assert_array_equal(ds.observed, wanted.observed)


def test_times_tell_the_rows_of_one_cell_and_step_apart():
    first, second = long_table(), long_table(seed=1)
    table = pd.concat([second.assign(coord_t=second.coord_t + 1), first], ignore_index=True)
    ds = as_forecast(table)
    assert "init" not in ds.coords
    np.testing.assert_array_equal(ds.valid_time, [[2024, 2025, 2026], [2025, 2026, 2027]])
    np.testing.assert_array_equal(ds.observed[1].values.ravel(), second.subsidence_actual)
    pd.testing.assert_frame_equal(ds.uncert.to_table(), table)


def test_steps_that_cover_the_same_times_belong_to_different_inits():
    table = pd.concat([long_table().assign(coord_t=year) for year in (2024, 2025)])
    nan = np.nan
    wanted = [[nan, nan, 2024], [nan, 2024, 2025], [2024, 2025, nan], [2025, nan, nan]]
    np.testing.assert_array_equal(as_forecast(table).valid_time, wanted)


def test_repeated_rows_are_named():
    table = long_table()
    with pytest.raises(InputError, match=r"row 8 and row 91.*forecast_step=1.*coord_x=1500"):
        as_forecast(pd.concat([table, table[7:8]], ignore_index=True))
    models = pd.concat([table.assign(model="a"), long_table(seed=1).assign(model="b")])
    with pytest.raises(InputError, match="select='model=a'"):
        as_forecast(models)
    xr.testing.assert_equal(
        as_forecast(models, select="model=a").forecast, as_forecast(table).forecast
    )


def test_nodata_and_infinities_are_missing():
    table = long_table()
    table.loc[:3, "subsidence_actual"] = [-9999, -32768, np.inf, -1]
    assert as_forecast(table).observed.count() == 87
    assert as_forecast(table, nodata=-1).observed.count() == 86


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("subsidence_q50", "<0.1", r"'subsidence_q50'.*row 5 has '<0.1'"),
        ("coord_x", None, "row 5 has no 'coord_x'"),
        ("forecast_step", None, "row 5 has no 'forecast_step'"),
    ],
)
def test_a_bad_cell_is_named(column, value, message):
    table = long_table().astype({column: object})
    table.loc[4, column] = value
    with pytest.raises(InputError, match=message):
        as_forecast(table)


def test_dates_that_could_be_either_way_round_ask_for_their_format():
    table = long_table()
    doubtful = table.assign(coord_t=table.forecast_step.map("01/0{}/2024".format))
    with pytest.raises(OptionError, match="date_format='%d/%m/%Y'"):
        as_forecast(doubtful)
    assert as_forecast(doubtful, date_format="%d/%m/%Y").valid_time.dt.month.values.tolist() == [
        1,
        2,
        3,
    ]
    for pattern in ("15.0{}.2024", "2024-0{}-15", "0{}/15/2024", "20240{}15"):
        dates = table.forecast_step.map(pattern.format)
        ds = as_forecast(table.assign(coord_t=dates.astype(int) if dates[0].isdigit() else dates))
        assert ds.valid_time.dt.month.values.tolist() == [1, 2, 3]


def test_a_probability_column_and_continuous_observations():
    table = long_table().drop(columns=QUANTILES).assign(chance=0.3)
    ds = as_forecast(table, probability="chance", threshold=2.5)
    np.testing.assert_array_equal(ds.event.values.ravel(), table.subsidence_actual > 2.5)
    assert (ds.probability == 0.3).all()
    table["exceed_event"] = (table.subsidence_actual > 2.5).astype(int)
    ds = as_forecast(table, probability="chance")
    pd.testing.assert_frame_equal(ds.uncert.to_table(), table)


def test_units_are_read_from_the_header_or_a_column():
    table = long_table().rename(columns={"subsidence_actual": "subsidence_actual (cm)"})
    ds = as_forecast(table.assign(subsidence_unit="mm"))
    assert ds.forecast.units == "mm"
    np.testing.assert_allclose(ds.observed.values.ravel(), 10 * table["subsidence_actual (cm)"])


def test_a_calibrated_table_keeps_its_columns_ids_and_order(tmp_path):
    table = long_table().sample(80, random_state=0).reset_index(drop=True)
    table["../x"], table["=1+1"] = "<b>", table.index % 2 == 0
    table.loc[3, "../x"] = None
    ds = as_forecast(table).uncert.calibrate(method="scale", keep_original=True)
    ds.uncert.to_netcdf(tmp_path / "saved.nc")
    for result in (
        ds.uncert.to_table(),
        as_forecast(xr.load_dataset(tmp_path / "saved.nc")).uncert.to_table(),
    ):
        changed = ["subsidence_q10", "subsidence_q90"]
        pd.testing.assert_frame_equal(
            result[table.columns].drop(columns=changed), table.drop(columns=changed)
        )
        assert list(result)[: table.shape[1]] == list(table)
        assert not np.allclose(result.subsidence_q90, table.subsidence_q90)
        np.testing.assert_array_equal(result.forecast_raw_q90, table.subsidence_q90)


def test_other_levels_and_fewer_steps_keep_the_tables_form():
    table = long_table()
    result = as_forecast(table).sel(step=[2]).uncert.at_levels([0.025, 0.5]).uncert.to_table()
    assert list(result)[-2:] == ["subsidence_q50", "subsidence_q2.5"]
    np.testing.assert_array_equal(result.subsidence_q50, table.subsidence_q50[30:60])


def test_any_result_is_a_long_table_that_opens_again():
    ds = as_forecast(long_table()[5:])[["forecast", "observed"]]
    table = ds.uncert.to_table()
    assert len(table) == 85
    xr.testing.assert_equal(as_forecast(table)[["forecast", "observed"]], ds)
    assert list(ds.observed.mean(["y", "x"]).uncert.to_table()) == [
        "step",
        "valid_time",
        "observed",
    ]


def test_two_tables_on_one_grid_can_be_compared():
    first, second = as_forecast(long_table()), as_forecast(long_table(seed=1)[::-1])
    assert xr.Dataset({"a": first.forecast, "b": second.forecast}).b.notnull().all()


def test_tables_past_the_limits_are_refused():
    with pytest.raises(LimitError, match="columns"):
        as_forecast(pd.DataFrame(np.zeros((1, 20_001))))
    x, y = np.random.default_rng(0).random((2, 20_000))
    scattered = pd.DataFrame({"x": x, "y": y, "q10": 0.0, "q90": 1.0})
    with pytest.raises(LimitError, match=r"20,000 y x 20,000 x.*layout='sites'"):
        as_forecast(scattered, layout="grid")
    with pytest.raises(LimitError, match="20,000 step"):
        as_forecast(scattered.assign(step=range(20_000)))


def test_a_calibrated_table_keeps_its_evaluation():
    ds = normal_forecast(inits=3, width=0.5)
    table = ds.uncert.calibrate(ds.isel(init=[0, 1]), method="scale").uncert.to_table()
    assert "lower_tail" not in table
    again = as_forecast(table)
    assert again["evaluation"].values.tolist() == ["in-sample", "in-sample", "transferred"]
    pd.testing.assert_frame_equal(again.uncert.to_table(), table)
    assert "evaluation" not in as_forecast(table.assign(evaluation="good")).coords
