"""Every `python` block in the README and the manual runs, page by page."""

import contextlib
import re
import shutil
from pathlib import Path

import matplotlib
import pytest
from commands import command

import xuncert

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    p for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if BLOCK.search(p.read_text("utf-8"))
]


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with contextlib.chdir(folder):
        command("run", "demo", "-o", "out")
        xuncert.example("demo").uncert.to_netcdf("hindcast.nc")
    return folder


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_examples_run(page, after_the_demo, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(shutil.copytree(after_the_demo, tmp_path / "page"))
    namespace = {}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), namespace)
    assert namespace.keys() > {"__builtins__"}
