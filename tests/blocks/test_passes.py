import itertools
import subprocess
import sys
import weakref
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st

from xuncert import blocks
from xuncert.blocks import fusion, passes
from xuncert.blocks.fusion.ordering import memory_aware_order


@pytest.fixture(autouse=True, scope="module")
def every_pass_is_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "_WORTHWHILE_BYTES", 0)
        yield


def total(values):
    return values.sum(1, keepdims=True)


def test_results_that_share_a_pass_hold_only_a_few_chunks():
    alive, counts = weakref.WeakValueDictionary(), []

    def read(block_id=None):
        alive[block_id] = chunk = np.ones((1, 1000))
        counts.append(len(alive))
        return chunk

    data = da.map_blocks(read, chunks=((1,) * 10, (1000,) * 6), meta=np.empty((0, 0)))
    cube = xr.DataArray(data, dims=("init", "x"))
    reduction = blocks.Reduction(total, np.add, np.asarray, 1)
    folds = [cube.where(xr.Variable("init", np.arange(10) // 2 != k), 0) for k in range(5)]
    plans = [blocks.compute(blocks.reduce_cases(reduction, fold)) for fold in folds]
    with dask.config.set(scheduler="synchronous"):
        results = blocks.run(blocks.together(*plans))
    assert [result.item() for result in results] == [48_000] * 5
    assert len(counts) == 60
    assert max(counts) <= 4


def test_reads_of_an_open_file_start_in_the_planned_order(monkeypatch):
    planned, started = [], []

    def backwards(needs, sizes):
        planned.extend(sorted(needs, key=lambda key: -key[1]))
        return planned

    def read(file, block_id=None):
        return np.ones(1000)

    monkeypatch.setattr(fusion, "memory_aware_order", backwards)
    file = dask.delayed(object)()
    data = da.map_blocks(read, file, chunks=((1000,) * 30,), meta=np.empty(0))
    with (
        dask.config.set(scheduler="synchronous"),
        Callback(pretask=lambda k, *_: started.append(k)),
    ):
        passes.one_pass(data)
    reads = [key for key in planned if key[0].startswith("read") and key in started]
    assert len(reads) >= 30
    assert [key for key in started if key in reads] == reads


def most_bytes_held(strips, inits=20):
    """In a cross-validation's graph: local fields, and then neighbour terms, each with a halo."""
    needs, sizes = {}, {}

    def add(key, megabytes, *inputs):
        needs[key], sizes[key] = {each for each in inputs if each in needs}, megabytes * 2**20

    for row in range(strips):
        add(("sums", row), 40)
    for row in range(strips):
        add(("fields", row), 30, *(("sums", row + k) for k in (-1, 0, 1)))
    for init, row in itertools.product(range(inits), range(strips)):
        add(("anomaly", init, row), 3, ("fields", row))
    for init, row in itertools.product(range(inits), range(strips)):
        around = (("anomaly", init, row + k) for k in (-1, 0, 1))
        add(("read", init, row), 8)
        add(("written", init, row), 0, ("read", init, row), ("fields", row), *around)
    users, held, most = Counter(itertools.chain(*needs.values())), 0, 0
    for key in memory_aware_order(needs, sizes):
        most = max(most, held := held + sizes[key])
        users.subtract(needs[key])
        held -= sum(sizes[each] for each in needs[key] if not users[each])
    return most


def test_stages_that_need_their_neighbours_hold_no_more_on_a_taller_map():
    assert most_bytes_held(80) <= 1.2 * most_bytes_held(20)


def run_and_measure_tasks(request):
    """The values, and for each task that the scheduler saw, the bytes that it gave."""
    sizes = []

    def note(key, result, *_):
        sizes.append(dask.sizeof.sizeof(result))

    with Callback(posttask=note):
        return passes.one_pass(request), sizes


def test_all_that_uses_a_chunk_is_one_task_and_no_chunk_leaves_it():
    first, second = (da.full((64, 50_000), k, chunks=(1, -1), dtype=float) for k in (2, 3))
    wide = first[..., None] * np.ones(4)
    sums = [(wide * k + second[..., None]).sum() for k in range(10)]
    found, sizes = run_and_measure_tasks([*sums, second.max()])
    assert found == [(2 * k + 3) * 64 * 200_000 for k in range(10)] + [3]
    assert 16 <= len(sizes) <= 4 * 64
    assert max(sizes) < 50_000


def test_a_chunk_that_is_split_is_still_worked_on_side_by_side():
    pieces = da.ones((64, 1000), chunks=-1).rechunk((1, -1))
    found, sizes = run_and_measure_tasks(np.sqrt(pieces + 3))
    np.testing.assert_array_equal(found, np.full((64, 1000), 2))
    assert len(sizes) >= 64


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b.mean(0),
    lambda a, b: a * b.max(1, keepdims=True) / 9,
    lambda a, b: np.cumsum(a, 0) / 9,
    lambda a, b: np.roll(a, 1, 1) + b[::-1],
    lambda a, b: a.T,
    lambda a, b: (a[..., None] * np.arange(9)).mean(-1) + b,
    lambda a, b: np.concatenate([a[:5], b[5:]]),
]
picks = st.integers(0, 99)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(2, 12), st.integers(2, 12)), min_size=1, max_size=3),
    st.lists(st.tuples(st.sampled_from(STEPS), picks, picks), max_size=7),
)
def test_any_graph_gives_what_numpy_does(chunkings, steps):
    eager = list(np.random.default_rng(0).random((len(chunkings), 12, 12)))
    lazy = [da.from_array(a, chunks) + 0 for a, chunks in zip(eager, chunkings, strict=True)]
    for step, i, j in steps:
        for arrays in (eager, lazy):
            arrays.append(step(arrays[i % len(arrays)], arrays[j % len(arrays)]))
    found = passes.one_pass([lazy[-1], *(each.sum() for each in lazy)])
    np.testing.assert_allclose(found[0], eager[-1], atol=1e-9)
    np.testing.assert_allclose(found[1:], [each.sum() for each in eager], atol=1e-9)


def test_an_error_in_a_chunk_comes_out_as_it_was_raised():
    def refuse(chunk):
        raise KeyError("no such thing")

    with pytest.raises(KeyError, match="no such thing"):
        passes.one_pass(da.ones(9, chunks=1).map_blocks(refuse, dtype=float).sum())


AFTER_A_CHANGE_IN_DASK = """
import builtins, sys, types, dask._task_spec, dask.array as da
from xuncert.blocks import passes

assert "xuncert.blocks.fusion" not in sys.modules
spec, real_import = types.ModuleType("changed"), builtins.__import__
vars(spec).update(vars(dask._task_spec))
{change}

def changed_for_xuncert(name, *args, **kwargs):
    if name == "dask._task_spec" and sys._getframe(1).f_globals["__name__"].startswith("xuncert"):
        return spec
    return real_import(name, *args, **kwargs)

builtins.__import__ = changed_for_xuncert
passes._WORTHWHILE_BYTES = 0
print(*(passes.one_pass(da.arange(n, chunks=2).sum()) for n in (10, 5)))
"""
CHANGES = {
    "none": "",
    "a name": "del spec.DataNode",
    "an argument": "spec.Task = lambda key: None",
    "how a task runs": "spec.TaskRef = lambda key: None",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_inside_dask_costs_one_warning_and_no_results(change):
    script = AFTER_A_CHANGE_IN_DASK.format(change=CHANGES[change])
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["45", "10"], done.stderr
    assert done.stderr.count("cannot fuse") == (change != "none")


def test_a_pass_that_fails_is_not_run_again_without_fusion(caplog):
    calls = []

    def refuse(chunk):
        calls.append(chunk)
        raise AttributeError("the user's own")

    with pytest.raises(AttributeError, match="the user's own"):
        passes.one_pass(da.ones(9).map_blocks(refuse, meta=np.empty(0)))
    assert len(calls) == 1
    assert not caplog.records
