"""Run one pass, reading its chunks in such an order that few are in memory at once.

When many results share a pass, dask works towards one of them at a time, and holds every chunk
that the others still need: the whole input. Here the order comes from a dry run of the graph
with one rule. Whatever is largest in memory says what to start next, namely a task that it is
waiting for. Both of dask's schedulers then run whatever is ready before they start anything new.
"""

import heapq
import math
from collections.abc import Hashable, Mapping, Sequence, Set
from functools import partial
from typing import Any

import numpy as np
from dask.base import annotate, compute, get_scheduler, unpack_collections
from dask.blockwise import optimize_blockwise
from dask.callbacks import Callback
from dask.core import flatten, reverse_dict, toposort
from dask.highlevelgraph import HighLevelGraph

_WORTHWHILE_BYTES = 2**27
"""A pass whose every array is smaller than this can be run in any order."""


def one_pass(request: Any) -> Any:
    """`request` with its dask collections computed, on threads or on a cluster."""
    collections, repack = unpack_collections(request)
    graph = HighLevelGraph.merge(*(each.__dask_graph__() for each in collections))
    # Left to itself, dask would fuse each read into each of its uses, and so read once for each.
    if max(_bytes(graph, "shape").values(), default=0) < _WORTHWHILE_BYTES:
        return compute(request, optimize_graph=False)[0]
    keys, sizes = [each.__dask_keys__() for each in collections], _bytes(graph, "chunksize")
    graph = optimize_blockwise(graph, list(flatten(keys))).cull(set(flatten(keys)))
    order = _dry_run(graph.get_all_dependencies(), sizes)
    priority = partial(_priority, {key: -rank for rank, key in enumerate(order)})
    # The threaded scheduler takes no priorities, but starts tasks from the end of this list.
    on_threads = Callback(start_state=lambda _, state: state["ready"].sort(key=priority))
    with annotate(priority=priority), on_threads:
        results = get_scheduler(collections=collections)(graph, keys)
    finishes = (each.__dask_postcompute__() for each in collections)
    return repack([f(result, *more) for result, (f, more) in zip(results, finishes, strict=True)])[
        0
    ]


def _priority(priorities: Mapping[Hashable, int], key: Hashable) -> int:
    return priorities.get(key, 1)


def _bytes(graph: HighLevelGraph, extent: str) -> dict[Hashable, float]:
    """By name, the size of each array in the graph (`"shape"`) or of its chunks (`"chunksize"`)."""
    facts = {name: layer.collection_annotations or {} for name, layer in graph.layers.items()}
    return {
        name: math.prod(known[extent]) * np.dtype(known["dtype"]).itemsize
        for name, known in facts.items()
        if extent in known
    }


def _dry_run(needs: Mapping[Any, Set[Any]], sizes: Mapping[Hashable, float]) -> Sequence[Hashable]:
    users = reverse_dict(needs)
    depth: dict[Hashable, int] = {}
    for key in toposort(dict.fromkeys(needs), dependencies=needs):
        depth[key] = max((depth[need] + 1 for need in needs[key]), default=0)
    # Popped from the end: the deepest input first, since a shallow one would only wait for it.
    to_start = {key: sorted(keys, key=lambda k: (depth[k], str(k))) for key, keys in needs.items()}
    waiting = {key: sorted(keys, key=str, reverse=True) for key, keys in users.items()}
    missing = {key: len(keys) for key, keys in needs.items()}
    done: dict[Hashable, None] = {}
    held = [(1.0, rank, key) for rank, key in enumerate(sorted(needs, key=str)) if not users[key]]
    for _, _, key in held:
        waiting[key] = [key]

    def unfinished(keys: list[Any]) -> Any:
        while keys and keys[-1] in done:
            keys.pop()
        return keys[-1] if keys else None

    def start(key: Any) -> None:
        ready = [key]
        while ready:
            done[key := ready.pop()] = None
            size = sizes.get(key[0], 0) if isinstance(key, tuple) else 0
            heapq.heappush(held, (-size, -len(done), key))
            for user in waiting[key]:
                missing[user] -= 1
                # A task fed only by a file's handle is a read: that is for the rule to start.
                if not missing[user] and (size or depth[user] > 1):
                    ready.append(user)

    while held:
        if (key := unfinished(waiting[held[0][2]])) is None:
            heapq.heappop(held)
            continue
        while (need := unfinished(to_start[key])) is not None:
            key = need
        start(key)
    return list(done)
