"""Tables as people and spreadsheets save them."""

from pathlib import Path

import pandas as pd


def read_table(path: str | Path, *, decimal: str | None = None) -> pd.DataFrame:
    """A CSV or Parquet file."""
    return pd.read_parquet(path) if Path(path).suffix == ".parquet" else pd.read_csv(path)
