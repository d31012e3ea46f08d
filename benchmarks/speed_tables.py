"""From a CSV table to a cube, beside pandas' reading of that table alone."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Comparison, cube

import xuncert

MOST_ROWS = 1_000_000


def comparisons(cell_steps: int) -> Iterator[Comparison]:
    if cell_steps > MOST_ROWS:
        return
    table = cube(cell_steps).uncert.to_table()
    table = table.rename(columns={"step": "forecast_step", "x": "coord_x", "y": "coord_y"})
    table.insert(0, "sample_idx", np.arange(len(table)) % (len(table) // 3))
    table.insert(2, "coord_t", table["forecast_step"] + 2023)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "forecast.csv"
        table.to_csv(path, index=False)
        yield Comparison(
            "`open_forecast` of a long CSV table",
            {"numpy": partial(xuncert.open_forecast, path)},
            {"`pandas.read_csv` alone": partial(pd.read_csv, path)},
        )
