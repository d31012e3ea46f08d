import weakref

import dask
import dask.array as da
import numpy as np
import xarray as xr

from xuncert import blocks
from xuncert.blocks import passes


def total(values):
    return values.sum(1, keepdims=True)


def test_results_that_share_a_pass_hold_only_a_few_chunks(monkeypatch):
    monkeypatch.setattr(passes, "_WORTHWHILE_BYTES", 0)
    alive, counts = weakref.WeakValueDictionary(), []

    def read(block_id=None):
        alive[block_id] = chunk = np.ones((1, 1000))
        counts.append(len(alive))
        return chunk

    data = da.map_blocks(read, chunks=((1,) * 10, (1000,) * 6), meta=np.empty((0, 0)))
    cube = xr.DataArray(data, dims=("init", "x"))
    reduction = blocks.Reduction(total, np.add, np.asarray, 1)
    folds = [cube.where(xr.Variable("init", np.arange(10) // 2 != k), 0) for k in range(5)]
    plans = [blocks.computed(blocks.reduce_cases(reduction, fold)) for fold in folds]
    with dask.config.set(scheduler="synchronous"):
        results = blocks.run(blocks.together(*plans))
    assert [result.item() for result in results] == [48_000] * 5
    assert len(counts) == 60
    assert max(counts) <= 4
