import socket

import cartopy
import matplotlib
import pytest
from matplotlib import pyplot

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """No coastlines are at hand, and any use of the network or of `show` fails the test."""
    for key in ("pre_existing_data_dir", "data_dir"):
        monkeypatch.setitem(cartopy.config, key, tmp_path / "cartopy")
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect"), (pyplot, "show")):
        monkeypatch.setattr(
            owner, name, lambda *_, name=name, **__: pytest.fail(f"{name} was used")
        )
    yield
    pyplot.close("all")
