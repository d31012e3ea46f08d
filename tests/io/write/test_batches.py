"""A vector file is the same whether it is written in one batch of rows or in many."""

import ast
import csv
import json
import tracemalloc

import numpy as np
import pandas as pd
import pyogrio
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import xuncert
from xuncert.blocks import pieces
from xuncert.io.write import rows, to_csv


def sites(count, steps=3):
    values = np.random.default_rng(0).normal(size=(steps, count, 3)).astype("f4")
    place = {name: ("site", np.linspace(10, 20, count)) for name in "xy"}
    labels = {"step": pd.to_timedelta(np.arange(steps) * 12, "h"), "quantile": [0.1, 0.5, 0.9]}
    ds = xr.Dataset({"forecast": (("step", "site", "quantile"), np.sort(values))}, place | labels)
    return xuncert.as_forecast(ds.assign_coords(init=np.datetime64("2030-01-01")), crs=4326)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(rows, "BATCH_VALUES", 30)
    monkeypatch.setattr(pieces, "PIECE_VALUES", 10)


def test_batches_join_up(tmp_path, small_batches):
    ds = sites(11)
    lazy, values = ds.drop_vars("site", errors="ignore").chunk(site=4), ds["forecast"].values
    table = pd.read_csv(*lazy.uncert.to_csv(tmp_path / "a.csv"))
    assert table["site"].tolist() == [*range(11)] * 3
    assert table["valid_time"][[0, 11]].tolist() == ["2030-01-01 00:00:00", "2030-01-01 12:00:00"]
    np.testing.assert_array_equal(table["forecast_q90"].astype("f4"), values[..., 2].ravel())
    points = json.loads(lazy.uncert.to_geojson(tmp_path / "a.geojson")[0].read_text())["features"]
    assert [each["geometry"]["coordinates"][0] for each in points] == [*range(10, 21)] * 3
    layer = pyogrio.read_dataframe(*lazy.uncert.to_geopackage(tmp_path / "a.gpkg"), layer="a")
    assert layer.geometry.x.tolist() == [*range(10, 21)]
    np.testing.assert_array_equal(layer["forecast_step12h_q50"], values[1, :, 1])


def test_a_label_in_the_last_batch_marks_the_whole_table(tmp_path, small_batches):
    ds = sites(11).assign_coords(evaluation=("step", ["raw", "raw", "transferred"]))
    table = pd.read_csv(*to_csv(ds, tmp_path / "a.csv"))
    assert table["forecast_tails"].tolist() == ["normal"] * 33


@settings(derandomize=True, deadline=None, max_examples=40)
@given(arrays(st.sampled_from(["f4", "f8", ">f8", "i2", "u8", "?"]), st.integers(1, 5)))
def test_every_number_reads_back_exactly(tmp_path_factory, values):
    ds = xr.Dataset({"value": ("row", values)})
    (path,) = to_csv(ds, tmp_path_factory.mktemp("numbers") / "a.csv")
    # Python's own parsers are exact, whereas that of pandas may be off in the last digit.
    parse = float if values.dtype.kind == "f" else ast.literal_eval
    with path.open(newline="") as file:
        read = [parse(row["value"] or "nan") for row in csv.DictReader(file)]
    np.testing.assert_array_equal(np.array(read, values.dtype), values, strict=True)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.text(' ,"\r\né'), min_size=1, max_size=4))
def test_every_text_reads_back_exactly(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("texts") / "a.csv"
    to_csv(pd.DataFrame({'a,"b"': texts}), path)
    with path.open(encoding="utf-8", newline="") as file:
        read = [field.removeprefix("'") for (field,) in csv.reader(file)]
    assert read == ['a,"b"', *texts]


@pytest.mark.parametrize("write", ["to_csv", "to_geojson"])
def test_the_text_is_never_whole_in_memory(tmp_path, monkeypatch, write):
    monkeypatch.setattr(rows, "BATCH_VALUES", 2_000)
    monkeypatch.setattr(pieces, "PIECE_VALUES", 4_000)
    save = getattr(sites(2_000, 10).uncert, write)
    save(tmp_path / "first")  # imports what it needs
    tracemalloc.start()
    (path,) = save(tmp_path / "second")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2
