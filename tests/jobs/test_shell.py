"""What shells and their locales do to a command."""

import os
import subprocess
import sys

import pytest
from commands import command
from synthetic import normal_forecast


@pytest.mark.parametrize("option", ["--history", "--observed"])
def test_a_glob_that_the_shell_expanded_is_not_taken_for_the_forecast(option):
    result = command("calibrate", "today.nc", option, "a.nc", "b.nc", ok=False)
    assert f"{option} 'runs/*.nc'" in result.err


def test_the_forecast_may_follow_the_options(tmp_path):
    normal_forecast().to_netcdf(path := tmp_path / "one.nc")
    assert "History" in command("calibrate", "--history", path, path, "--dry-run").out


def test_output_survives_an_ascii_locale(tmp_path):
    normal_forecast().to_netcdf(path := tmp_path / "été.nc")
    arguments = [sys.executable, "-m", "xuncert", "inspect", path]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"?t?.nc" in subprocess.run(arguments, env=env, capture_output=True, check=True).stdout
