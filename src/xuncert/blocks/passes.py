"""Run one pass: a few large tasks, in such an order that few chunks are in memory at once."""

import ctypes
import math
import platform
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.base import annotate, compute, get_scheduler, unpack_collections
from dask.callbacks import Callback
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.utils import ensure_dict

from xuncert.blocks.fusion import Fused, Sizes, fused
from xuncert.blocks.ordering import frugal_order

_WORTHWHILE_BYTES = 2**27
"""A pass whose every array is smaller than this can be run as it is."""


def one_pass(request: Any) -> Any:
    """`request` with its dask collections computed, on threads or on a cluster."""
    collections, repack = unpack_collections(request)
    graph = HighLevelGraph.merge(*(each.__dask_graph__() for each in collections))
    sizes = Sizes(_bytes(graph, "shape"), _bytes(graph, "chunksize"))
    tasks = _plain_tasks(graph) if max(sizes.whole.values(), default=0) >= _WORTHWHILE_BYTES else {}
    if not tasks:
        # Left to itself, dask would fuse a read into each of its uses, and so repeat it.
        return compute(request, optimize_graph=False)[0]
    keys = [each.__dask_keys__() for each in collections]
    work = fused(tasks, list(flatten(keys)), sizes)
    del tasks
    values = _values(work, get_scheduler(collections=collections))
    _release_freed_memory()
    finishes = (each.__dask_postcompute__() for each in collections)
    pairs = zip(_nested(keys, values), finishes, strict=True)
    return repack([finish(result, *more) for result, (finish, more) in pairs])[0]


def _plain_tasks(graph: HighLevelGraph) -> dict[Any, Any]:
    """None, if a cluster must see them one by one: for annotations, futures or a shuffle."""
    if any(layer.annotations or "p2p" in str(name) for name, layer in graph.layers.items()):
        return {}
    given = ensure_dict(graph)
    tasks = convert_legacy_graph(given)
    is_closed = all(need in tasks for task in tasks.values() for need in task.dependencies)
    return tasks if is_closed and len(tasks) == len(given) else {}


def _values(work: Fused, scheduler: Any) -> dict[Any, Any]:
    order = frugal_order({key: task.dependencies for key, task in work.tasks.items()}, work.sizes)
    priority = partial(_priority, {key: -rank for rank, key in enumerate(order)})
    # The threaded scheduler takes no priorities, but starts tasks from the end of this list.
    on_threads = Callback(start_state=lambda _, state: state["ready"].sort(key=priority))
    with annotate(priority=priority), on_threads:
        parcels = scheduler(work.tasks, work.results)
    return {key: value for parcel in parcels for key, value in parcel.items()}


def _release_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so the next stage would add to it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _priority(priorities: Mapping[Hashable, int], key: Hashable) -> int:
    return priorities.get(key, 1)


def _nested(keys: Any, values: Mapping[Any, Any]) -> Any:
    return [_nested(each, values) for each in keys] if isinstance(keys, list) else values[keys]


def _bytes(graph: HighLevelGraph, extent: str) -> dict[Hashable, float]:
    """By name, the size of each array in the graph (`"shape"`) or of its chunks (`"chunksize"`)."""
    facts = {name: layer.collection_annotations or {} for name, layer in graph.layers.items()}
    return {
        name: math.prod(known[extent]) * np.dtype(known["dtype"]).itemsize
        for name, known in facts.items()
        if extent in known
    }
