import itertools

import pytest
from servers import s3_server, web_server
from synthetic import normal_forecast

import xuncert

_NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def _s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(_s3):
    """The server, with a new `bucket`."""
    _s3.refuses, _s3.bucket = lambda method, path: False, f"s3://bucket{next(_NUMBERS)}"
    _s3.fs.mkdir(_s3.bucket)
    return _s3


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder that `web` serves. The working folder is another, and empty."""
    for name in ("served", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "served"


@pytest.fixture
def web(served):
    with web_server(served) as server:
        yield server


@pytest.fixture
def ds():
    raw = normal_forecast(inits=5, steps=1, width=0.5, bias=0.5, dtype="float32")
    return xuncert.as_forecast(raw, crs="EPSG:32633")
