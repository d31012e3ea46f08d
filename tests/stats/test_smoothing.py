import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from xuncert.stats.smoothing import Neighbourhoods


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 9), st.integers(0, 99))
def test_sums_equal_a_tent_over_all_other_places(height, width, radius, seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(height, size=40), rng.integers(width, size=40)
    values = rng.normal(size=(2, 40))
    tents = [(1 - abs(a[:, None] - a) / (2 * radius + 1)).clip(0) for a in (rows, columns)]
    expected = values @ (tents[0] * tents[1] - np.eye(40))
    found = Neighbourhoods(rows, columns).sums(values, radius)
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_place_without_neighbours_gets_the_value_beyond():
    near = Neighbourhoods(np.array([0, 0, 50]), np.array([0, 1, 0]))
    (means,) = near.means(np.array([[1.0, 4.0, 9.0]]), np.full((1, 3), 3.0), [1], beyond=7.0)
    np.testing.assert_allclose(means, [[(2 * 4 + 7) / 3, (2 * 1 + 7) / 3, 7]])


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 9))
def test_a_full_grid_gives_the_same_sums_in_any_order(height, width, radius):
    rows, columns = np.indices((height, width)).reshape(2, -1)
    values = np.random.default_rng(0).normal(size=(2, height * width))
    found = Neighbourhoods(rows, columns).sums(values, radius)
    backwards = Neighbourhoods(rows[::-1], columns[::-1]).sums(values[:, ::-1], radius)
    np.testing.assert_allclose(found, backwards[:, ::-1], atol=1e-10)
