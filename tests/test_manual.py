"""Every `python` block in the README and the manual runs, and the API page lists every call."""

import contextlib
import re
import shutil
from pathlib import Path

import matplotlib
import pytest
from commands import command

import xuncert
from xuncert.accessor import UncertAccessor

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILES_TO_TRY = ROOT / "docs/install.md"
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if page != FILES_TO_TRY and BLOCK.search(page.read_text("utf-8"))
]


def run_blocks(page):
    namespace = {}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), namespace)
    return namespace


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with contextlib.chdir(folder):
        command("run", "demo", "-o", "out")
        run_blocks(FILES_TO_TRY)
    return folder


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_examples_run(page, after_the_demo, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(shutil.copytree(after_the_demo, tmp_path / "page"))
    assert run_blocks(page).keys() > {"__builtins__"}


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("Functions", [name for name in xuncert.__all__ if name.islower() and name != "plot"]),
        ("The accessor", [name for name in vars(UncertAccessor) if not name.startswith("_")]),
        ("Plots", xuncert.plot.__all__),
        ("Errors", [name for name in xuncert.__all__ if not name.islower()]),
    ],
)
def test_the_api_page_lists_the_public_names_and_no_others(heading, names):
    page = (ROOT / "docs/api.md").read_text("utf-8")
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)", first_cells)) == set(names)
