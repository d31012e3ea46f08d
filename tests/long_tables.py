"""A generated table in GeoPrior's layout."""

import numpy as np
import pandas as pd


def long_table(seed=0):
    """3 steps of 5 x 6 cells, in the order of the cube."""
    rng = np.random.default_rng(seed)
    step, row, column = np.indices((3, 5, 6)).reshape(3, -1)
    median = rng.normal(2.5, 1, step.size).round(4)
    return pd.DataFrame(
        {
            "sample_idx": 6 * row + column,
            "forecast_step": step + 1,
            "coord_t": step + 2024,
            "coord_x": 1500.0 * column,
            "coord_y": 1600.5 * row,
            "subsidence_actual": rng.normal(median, 0.5).round(4),
            "subsidence_q10": (median - 0.25).round(4),
            "subsidence_q50": median,
            "subsidence_q90": (median + 0.25).round(4),
        }
    )
