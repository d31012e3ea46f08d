"""The kernel cache, tested in new processes on a package that holds little else."""

import os
import shutil
import subprocess
import sys

import pytest

from xuncert.stats import cache, jit

MODULES = {
    "__init__.py": "",
    "stats/__init__.py": "",
    "constants.py": "OFFSET = 1\n",
    "small.py": """
from xuncert.stats.jit import inline

@inline
def scale(x):
    return 2 * x
""",
    "tiny.py": """
from xuncert.constants import OFFSET
from xuncert.small import scale
from xuncert.stats.jit import kernel

@kernel
def line(x):
    return scale(x) + OFFSET
""",
}
CALL = """
{before}
from xuncert.tiny import line
print(line({x}), "loaded" if line.stats.cache_hits else "compiled")
"""


class Package:
    def __init__(self, root):
        self.root, self.source = root, root / "xuncert"
        (self.source / "stats").mkdir(parents=True)
        for name, text in MODULES.items():
            (self.source / name).write_text(text)
        for module in (cache, jit):
            shutil.copy(module.__file__, self.source / "stats")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        self.env |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(root / "home"))

    def start(self, before="", x=10):
        command = [sys.executable, "-B", "-c", CALL.format(before=before, x=x)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=self.root, env=self.env, text=True, **pipes)

    def call(self, before="", x=10):
        """All that a new process prints, warnings included."""
        return self.start(before, x).communicate()[0].strip()

    def edit(self, name, old, new):
        """Neither the file's size nor its time changes."""
        path = self.source / name
        was = path.stat()
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))

    def cache_files(self):
        return sorted(self.root.rglob("xuncert-*"))


@pytest.fixture
def package(tmp_path):
    return Package(tmp_path)


def test_an_edit_to_any_file_takes_effect_and_old_versions_are_removed(package):
    assert [package.call(), package.call()] == ["21 compiled", "21 loaded"]
    package.edit("small.py", "2 * x", "3 * x")
    assert package.call() == "31 compiled"
    package.edit("constants.py", "1", "5")
    assert [package.call(), package.call()] == ["35 compiled", "35 loaded"]
    assert len(package.cache_files()) == 1


def test_a_process_that_runs_during_an_edit_neither_loads_nor_leaves_the_wrong_code(package):
    def edit_after_start(name, old, new):
        return (
            f"import pathlib, xuncert.stats.jit as jit; jit.kernel(lambda: 0);"
            f"p = pathlib.Path('xuncert/{name}');"
            f"p.write_text(p.read_text().replace({old!r}, {new!r}))"
        )

    assert package.call(edit_after_start("constants.py", "1", "5")) == "25 compiled"
    package.edit("constants.py", "5", "1")
    assert package.call() == "21 compiled"
    assert package.call(edit_after_start("tiny.py", "+", "-")) == "19 compiled"


def test_a_damaged_file_is_replaced(package):
    package.call(x=10.0)
    (other,) = package.cache_files()
    package.call()
    (path,) = set(package.cache_files()) - {other}
    good = path.read_bytes()
    flipped = bytearray(good)
    flipped[len(good) // 4] ^= 1
    for content in (b"", good[:-9], b"garbage" * 99, flipped, other.read_bytes()):
        path.write_bytes(content)
        assert package.call() == "21 compiled"
    assert package.call() == "21 loaded"


def test_a_file_that_can_be_neither_read_nor_replaced_is_passed_over(package):
    package.call()
    (path,) = package.cache_files()
    path.unlink()
    path.mkdir()  # permissions would not stop root
    assert package.call() == "21 compiled"
    assert package.cache_files() == [path]


def test_a_full_disk_leaves_no_file(package):
    pytest.importorskip("resource")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))"
    assert package.call(limit) == "21 compiled"
    assert not package.cache_files()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows finds the home folder in another way")
def test_without_a_writable_package_the_home_folder_serves_or_else_none(package):
    (package.source / "__pycache__").touch()  # a file in the way stops root too
    assert [package.call(), package.call()] == ["21 compiled", "21 loaded"]
    shutil.rmtree(package.root / "home")
    (package.root / "home").touch()
    assert package.call() == "21 compiled"


def test_numba_cache_dir_is_used_and_the_users_own_functions_are_cached_as_usual(package):
    folder = package.root / "chosen"
    package.env["NUMBA_CACHE_DIR"] = str(folder)
    (package.root / "own.py").write_text("import numba\nf = numba.njit(cache=True)(lambda: 0)")
    own = "import xuncert.tiny, own; own.f(); print(len(own.f.stats.cache_hits), end=' ')"
    assert package.call(own) == "0 21 compiled"
    package.edit("constants.py", "1", "5")
    assert package.call(own) == "1 25 compiled"
    assert [folder in path.parents for path in package.cache_files()] == [True]
    assert len(list(folder.rglob("own.*.nbi"))) == 1


def test_processes_that_start_at_once_keep_each_others_signatures(package):
    values = [10, 10.0, 10j] * 2
    started = [package.start(x=x) for x in values]
    results = [process.communicate()[0].split()[0] for process in started]
    assert results == [str(2 * x + 1) for x in values]
    assert [package.call(x=x) for x in values[:3]] == [f"{r} loaded" for r in results[:3]]
    assert len(package.cache_files()) == 3


@pytest.mark.parametrize(
    "change",
    ["del caching.CompileResultCacheImpl", "caching.CompileResultCacheImpl.rebuild = lambda _: 0"],
)
def test_a_change_inside_numba_costs_only_the_cache(package, change):
    package.call()
    assert package.call(f"from numba.core import caching; {change}") == "21 compiled"


def test_compiling_is_logged_once_and_loading_is_not(tmp_path):
    package = Package(tmp_path)
    show = "import logging; logging.basicConfig(level=logging.INFO)"
    assert package.call(show).count("Compiling") == 1
    assert package.call(show) == "21 loaded"
