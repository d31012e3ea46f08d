"""Which points are held out together."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from landscape import rasters, samples
from scipy.spatial.distance import cdist
from sklearn.model_selection import GroupKFold, KFold

import xuncert
from xuncert.montecarlo.error_prediction.nearest import Neighbours
from xuncert.montecarlo.point_table import table_sites
from xuncert.montecarlo.samples import from_columns
from xuncert.montecarlo.splits import SplitOptions, make_resampling

LAYERS = rasters()


def scattered(count, seed=0):
    values = np.random.default_rng(seed).uniform(0, 1000, (count, 4))
    return pd.DataFrame(values, columns=["x", "y", "a", "target"])


def splits(points, resample, repeats=None, folds=None, block_size=None, groups=None):
    found = from_columns(points, ["a"], "target", [], table_sites(points, None, None))
    options = SplitOptions(repeats, folds, block_size, groups, 0)
    return list(make_resampling(resample, options, found, lambda: None).splits())


@given(st.integers(10, 200))
def test_seven_hold_outs_test_every_point_twice(count):
    runs = splits(scattered(count), "holdout", 7)
    assert np.bincount(np.concatenate([run.test for run in runs]), minlength=count).min() >= 2
    for run in runs:
        assert sorted([*run.train, *run.test]) == list(range(count))
        assert 0.3 * count <= len(run.test) + 1e-9 < 0.3 * count + 1


def test_points_on_the_edges_of_blocks_are_each_tested_once():
    x, y = np.mgrid[:1001:100, :1001:100].reshape(2, -1)
    runs = splits(scattered(121).assign(x=x, y=y), "spatial", 3, 5, block_size=200)
    for repeat in range(3):
        tested = [run.test for run in runs if run.repeat == repeat]
        assert sorted(np.concatenate(tested)) == list(range(121))
        assert min(map(len, tested)) > 15
    assert list(runs[0].test) != list(runs[5].test)


@pytest.mark.parametrize("resample", ["kfold", "holdout", "bootstrap", "spatial"])
def test_duplicates_are_held_out_together(resample):
    for run in splits(pd.concat([scattered(30)] * 2), resample, 7):
        assert not set(run.train % 30) & set(run.test % 30)


@pytest.mark.parametrize("resample", ["auto", "bootstrap", GroupKFold(3)])
def test_groups_are_held_out_together(resample):
    points = scattered(60).assign(plot=[f"plot {i % 12}" for i in range(60)])
    for run in splits(points, resample, 3, groups="plot"):
        assert not set(run.train % 12) & set(run.test % 12)


def test_the_bootstrap_tests_what_it_did_not_draw():
    for run in splits(scattered(500), "bootstrap", 5):
        assert len(run.train) == 500
        assert set(run.test) == set(range(500)) - set(run.train)
        assert len(run.test) / 500 == pytest.approx(np.exp(-1), abs=0.05)


def test_given_splits_count_the_tables_rows():
    points = scattered(20)
    points.loc[0, "a"] = np.nan
    runs = splits(points, list(KFold(2).split(points)))
    assert [list(run.test) for run in runs] == [list(range(9)), list(range(9, 19))]


def test_blocks_on_degrees_are_in_metres_and_span_the_date_line():
    rng = np.random.default_rng(0)
    centres = np.repeat([179.0, 179.5, 180.0, 180.5, 181.0], 10)  # 28 km apart at 60°N
    lon = (centres + rng.normal(0, 1e-5, 50) + 180) % 360 - 180
    points = scattered(50).drop(columns=["x", "y"]).assign(lon=lon, lat=60.0)
    for run in splits(points, "spatial", 2, 5, block_size=15_000):
        assert len(set(centres[run.test])) == 1
    with pytest.raises(xuncert.OptionError, match=r"5 folds need 5 spatial blocks.* there are 3"):
        splits(points, "spatial", 2, 5, block_size=50_000)


def test_the_default_is_spatial_only_for_clustered_samples():
    layers = rasters(80, 80)
    near = (layers["x"] % 2000 < 400) & (layers["y"] % 2000 < 400)
    for where, expected in ((None, "kfold"), (near, "spatial")):
        points = samples(layers, 200, where=where)
        result = xuncert.monte_carlo("linear", points, layers, "clay", repeats=1)
        assert result.attrs["resample"] == expected


def test_samples_that_fill_a_mask_are_not_clustered():
    layers = rasters(80, 80)
    layers = layers.where(layers["x"] < 401_500)
    result = xuncert.monte_carlo("linear", samples(layers, 200), layers, "clay", repeats=1)
    assert result.attrs["resample"] == "kfold"


@given(st.integers(1, 300), st.integers(1, 5))
def test_neighbours_agree_with_all_pairs(count, axes):
    rng = np.random.default_rng(count)
    points, queries = 5e6 + rng.normal(size=(count, axes)), 5e6 + rng.normal(size=(40, axes))
    distances = cdist(queries, points)
    found = Neighbours.build(points)
    np.testing.assert_allclose(found.distance(queries), distances.min(1), atol=1e-5)
    capped = np.minimum((queries[:, None] - points) ** 2, 0.1).sum(2).min(1) ** 0.5
    np.testing.assert_allclose(
        Neighbours.build(points, np.full(axes, 0.1)).distance(queries), capped, atol=1e-5
    )
