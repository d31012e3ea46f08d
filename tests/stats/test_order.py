import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from xuncert.blocks import run
from xuncert.stats import order
from xuncert.stats.order import order_statistics


def both_signs(values):
    return np.stack([values, -values])


def select(values, k):
    plan = order_statistics(both_signs, values, columns=2, rank=lambda _, n: k, by=["step"])
    return run(plan)


@given(arrays(st.sampled_from(["f4", "f8"]), (2, 17)), st.integers(0, 18))
def test_any_floats_give_the_kth_of_a_sort(values, k):
    result = select(xr.DataArray(values, dims=("step", "x")), k)
    for step, row in enumerate(values):
        known = np.sort(row[~np.isnan(row)])
        expected = [known[k - 1], -known[-k]] if 1 <= k <= len(known) else [np.nan] * 2
        np.testing.assert_array_equal(result.value[step], expected)
        assert (result.total[step] == len(known)).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("chunks", [None, 30_000, 150_000])
def test_many_values_are_selected_exactly(dtype, chunks):
    rng = np.random.default_rng(0)
    n, k = 400_000, 123_457
    values = np.array(
        [rng.normal(size=n), 280 + rng.normal(size=n) * 1e-7, rng.poisson(1, n)], dtype
    )
    array = xr.DataArray(values, dims=("step", "x"))
    result = select(array.chunk(x=chunks) if chunks else array, k)
    ordered = np.sort(values)
    np.testing.assert_array_equal(result.value.T, [ordered[:, k - 1], -ordered[:, -k]])


@pytest.mark.parametrize("k", [1, 50_000, 100_000, 199_999])
def test_a_sample_that_misleads_costs_time_but_not_the_answer(monkeypatch, k):
    values = np.random.default_rng(0).normal(size=(1, 200_000)).astype("f4")
    monkeypatch.setattr(order, "_likely_ranges", lambda *_: [[-0.5, -0.4], [0.0, 0.0]])
    ordered = np.sort(values[0])
    result = select(xr.DataArray(values, dims=("step", "x")), k)
    np.testing.assert_array_equal(result.value, [[ordered[k - 1], -ordered[-k]]])


@pytest.mark.parametrize("chunks", [None, 50_000])
@pytest.mark.parametrize("k", [1, 20_000, 60_000, 100_000, 160_000])
def test_zeros_of_either_sign_infinities_and_gaps_among_many_values(chunks, k):
    pool = [-np.inf, -1e-45, -0.0, 0.0, 0.0, 1e-45, 2, np.inf, np.nan]
    values = np.random.default_rng(0).choice(pool, (1, 200_000)).astype("f4")
    array, ordered = xr.DataArray(values, dims=("step", "x")), np.sort(values[~np.isnan(values)])
    result = select(array.chunk(x=chunks) if chunks else array, k)
    np.testing.assert_array_equal(result.value, [[ordered[k - 1], -ordered[-k]]])


def test_values_in_memory_are_read_once_and_a_little():
    seen = []

    def counted(values):
        seen.append(len(values))
        return np.array([values])

    values = xr.DataArray(np.random.default_rng(0).normal(size=500_000), dims="x")
    result = run(order_statistics(counted, values, columns=1, rank=lambda _, n: n // 5))
    assert result.value == np.sort(values)[99_999]
    assert sum(seen) < 1.05 * len(values)
