"""`xuncert inspect`."""

import re

import numpy as np
from commands import command
from long_tables import long_table
from synthetic import normal_forecast


def facts(text):
    return dict(re.findall(r"^(\S.*?)  +(.*)$", text, re.MULTILINE))


def test_it_shows_how_a_file_was_understood_and_what_it_lacks(tmp_path):
    ds = normal_forecast(inits=2, steps=1, ny=2, nx=5, levels=(0.1, 0.5, 0.9))[["forecast"]]
    ds.forecast[0, 0, 0, :4, 1] = np.nan
    ds.forecast[1, 0, 1, :2] = [3, 2, 1]
    ds.to_netcdf(tmp_path / "a.nc")
    out = command("inspect", tmp_path / "a.nc").out
    assert facts(out).items() >= {
        ("Dims", "init 2, step 1, y 2, x 5, quantile 3"),
        ("Levels", "0.1, 0.5, 0.9"),
        ("x", "100 from 400000 to 400400 (5 cells)"),
        ("Units", "mm"),
        ("Missing", "20.0% of cases"),
        ("Crossed", "12.5% of complete cases"),
    }
    assert all(option in out for option in ("--observed", "--crs", "--step-unit"))
    out = command("inspect", tmp_path / "a.nc", "--crs", "32633", "--step-unit", "days").out
    assert facts(out)["CRS"].startswith("EPSG:32633")
    assert facts(out)["Valid times"] == "2000-01-02, 2001-01-02"
    assert "--crs" not in out


def test_it_lists_what_a_file_holds_when_that_is_ambiguous(tmp_path):
    ds = normal_forecast()
    ds.rename(forecast="rain").assign(snow=ds.forecast).to_netcdf(tmp_path / "a.nc")
    result = command("inspect", tmp_path / "a.nc", ok=False)
    assert re.search(r"snow +step, y, x, quantile +mm", result.out)
    assert "variable=" in result.err


def test_it_reads_probabilities_in_a_table(tmp_path):
    long_table().assign(**{"[b]chance": 0.5}).to_csv(tmp_path / "a.csv", index=False)
    out = command(
        "inspect", tmp_path / "a.csv", "--probability", "[b]chance", "--threshold", "2"
    ).out
    assert facts(out)["Forecast"] == "probabilities of [b]chance"
    assert facts(out)["Observed"].startswith("100.0%")


def test_a_missing_file_is_one_line(tmp_path):
    result = command("inspect", tmp_path / "a.nc", ok=False)
    assert result.err == f"InputError: {tmp_path / 'a.nc'} does not exist.\n"
