"""Fuse a dask graph into a few large tasks, and run them so that few chunks are in memory.

`grouping` chooses the task groups, this module turns each group into one task, and `ordering`
gives those tasks a memory-aware order. On two workers that halves the time of a large job.

Only this package uses dask's internals. If importing it or calling `prepare` fails,
`blocks.passes` runs the plain `dask.compute`.
"""

import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from dask._task_spec import DataNode, GraphNode, Task, TaskRef, convert_legacy_graph
from dask.base import annotate, get_scheduler, unpack_collections
from dask.callbacks import Callback
from dask.core import flatten, toposort
from dask.highlevelgraph import HighLevelGraph
from dask.local import get_sync
from dask.utils import ensure_dict, key_split

from xuncert.blocks.fusion.grouping import array_name, group_tasks
from xuncert.blocks.fusion.ordering import Dependencies, memory_aware_order

_SMALL_BYTES = 2**16
"""A constant of up to this size is copied into each group that uses it."""
_CALLER = -1
"""Stands for the caller where a group's number is expected."""
_Tasks = dict[Any, GraphNode]
_Bytes = Mapping[Hashable, float]


class _FusedGraph(NamedTuple):
    """A graph whose every task returns a dict of some values of the original graph, by key.

    Attributes:
        sizes: The bytes of each task's result, as far as they are known.
        results: The keys of the tasks that return the requested values.
    """

    tasks: _Tasks
    sizes: dict[Any, float]
    results: list[Any]


def prepare(request: Any, least_bytes: int) -> Callable[[], Any] | None:
    """Return a function that computes `request`, or None if its graph is better left as it is.

    Args:
        request: Dask collections, alone or in nested containers. None of their tasks runs here.
        least_bytes: A graph whose arrays are all smaller than this is not fused.
    """
    collections, repack = unpack_collections(request)
    graph = HighLevelGraph.merge(*(each.__dask_graph__() for each in collections))
    array_bytes, chunk_bytes = _layer_bytes(graph, "shape"), _layer_bytes(graph, "chunksize")
    if max(array_bytes.values(), default=0) < least_bytes or not (tasks := _fusable_tasks(graph)):
        return None
    _check_dask()
    keys = [each.__dask_keys__() for each in collections]
    finishes = [each.__dask_postcompute__() for each in collections]
    fused = _fuse(tasks, list(flatten(keys)), array_bytes, chunk_bytes)
    run = _schedule(fused, get_scheduler(collections=collections))

    def compute() -> Any:
        pairs = zip(_look_up(keys, run()), finishes, strict=True)
        return repack([finish(chunks, *more) for chunks, (finish, more) in pairs])[0]

    return compute


@cache
def _check_dask() -> None:
    """Run a tiny fused graph, so that a change in dask raises here and not within a user's pass."""
    tasks = convert_legacy_graph({"a": (abs, -2), "b": (pow, "a", 3), "c": (pow, "a", 2)})
    run = _schedule(_fuse(tasks, ["b", "c"], {}, {}), partial(get_sync, callbacks=[]))
    if run() != {"b": 8, "c": 4}:
        raise RuntimeError("a fused graph gave a wrong result")


def _layer_bytes(graph: HighLevelGraph, extent: str) -> _Bytes:
    """By name, the size of each array in the graph (`"shape"`) or of its chunks (`"chunksize"`)."""
    facts = {name: layer.collection_annotations or {} for name, layer in graph.layers.items()}
    return {
        name: math.prod(known[extent]) * np.dtype(known["dtype"]).itemsize
        for name, known in facts.items()
        if extent in known
    }


def _fusable_tasks(graph: HighLevelGraph) -> _Tasks | None:
    """Return None if a cluster must see each task: for annotations, futures or a shuffle."""
    if any(layer.annotations or "p2p" in str(name) for name, layer in graph.layers.items()):
        return None
    given = ensure_dict(graph)
    tasks: _Tasks = convert_legacy_graph(given)
    is_complete = all(key in tasks for task in tasks.values() for key in task.dependencies)
    return tasks if is_complete and len(tasks) == len(given) else None


def _fuse(
    tasks: _Tasks, wanted: Sequence[Any], array_bytes: _Bytes, chunk_bytes: _Bytes
) -> _FusedGraph:
    """Fuse the tasks that the `wanted` keys depend on. Only a group's outputs are kept and sent."""
    constants = {
        key
        for key, task in tasks.items()
        if isinstance(task, DataNode) and chunk_bytes.get(array_name(key), math.inf) <= _SMALL_BYTES
    }.difference(wanted)
    needs = _dependencies(tasks, wanted, constants)
    groups, value_bytes = group_tasks(needs, array_bytes), _value_bytes(needs, chunk_bytes)
    fused, tokens = _FusedGraph({}, {}, []), (uuid.uuid4().hex, uuid.uuid4().hex)
    inputs: dict[int, list[Any]] = defaultdict(list, {_CALLER: fused.results})

    def add(label: str, steps: _Tasks, outputs: set[Any], sources: list[Any]) -> Any:
        # A cluster queues reads until a worker is free, but only if no other task has their name.
        is_read = not any(fused.sizes[source] for source in sources)
        key = f"{label}-{tokens[is_read]}", len(fused.tasks)
        fused.tasks[key] = Task(key, _TaskGroup(key, steps, outputs), *map(TaskRef, sources))
        fused.sizes[key] = sum(value_bytes[each] for each in outputs)
        return key

    for number, by_user in enumerate(_outputs_by_user(needs, groups, wanted)):
        group, outputs = groups[number], set().union(*by_user.values())
        copied = {each for key in group for each in tasks[key].dependencies} & constants
        label = key_split(max(group, key=lambda key: array_bytes.get(array_name(key), 0)))
        whole = add(label, {key: tasks[key] for key in (*copied, *group)}, outputs, inputs[number])
        # A "part" task selects one user's outputs, so that no worker is sent more than it needs.
        for user, keys in by_user.items():
            inputs[user].append(whole if keys == outputs else add("part", {}, keys, [whole]))
    return fused


def _dependencies(tasks: _Tasks, wanted: Sequence[Any], constants: set[Any]) -> Dependencies:
    """The inputs, constants aside, of each task that is needed, in topological order."""
    needs: dict[Any, frozenset[Any]] = {}
    pending = list(wanted)
    while pending:
        if (key := pending.pop()) not in needs:
            needs[key] = frozenset(tasks[key].dependencies - constants)
            pending += needs[key]
    return {key: needs[key] for key in toposort(needs, dependencies=needs)}


def _value_bytes(needs: Dependencies, chunk_bytes: _Bytes) -> _Bytes:
    """The size of each task's value. A value that is not a chunk is usually a view of an input."""
    sizes: dict[Any, float] = {}
    for key, inputs in needs.items():
        sizes[key] = chunk_bytes.get(array_name(key)) or max((sizes[k] for k in inputs), default=0)
    return sizes


def _outputs_by_user(
    needs: Dependencies, groups: list[list[Any]], wanted: Sequence[Any]
) -> list[dict[int, set[Any]]]:
    """For each group, the keys that each other group, or the caller, needs from it."""
    group_of = {key: number for number, group in enumerate(groups) for key in group}
    outputs: list[dict[int, set[Any]]] = [defaultdict(set) for _ in groups]
    for key, user in group_of.items():
        for need in needs[key]:
            if group_of[need] != user:
                outputs[group_of[need]][user].add(need)
    for key in wanted:
        outputs[group_of[key]][_CALLER].add(key)
    return outputs


@dataclass(frozen=True, eq=False, repr=False)
class _TaskGroup:
    """Runs its steps in turn, and drops each value after its last use."""

    key: Hashable
    steps: _Tasks
    outputs: set[Any]

    def __call__(self, *inputs: dict[Any, Any]) -> dict[Any, Any]:
        values = {key: value for each in inputs for key, value in each.items()}
        last_use = {need: key for key, task in self.steps.items() for need in task.dependencies}
        for key, task in self.steps.items():
            values[key] = task(values)
            for need in task.dependencies:
                if last_use[need] == key and need not in self.outputs:
                    del values[need]
        return {key: _copy_if_small_view(values[key]) for key in self.outputs}

    def __dask_tokenize__(self) -> Hashable:
        """Without this, a client hashes every step while the workers wait."""
        return self.key


def _copy_if_small_view(value: Any) -> Any:
    """A view keeps the whole of its base array in memory."""
    is_view = isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray)
    return value.copy("K") if is_view and value.base.nbytes > 2 * value.nbytes else value


def _schedule(graph: _FusedGraph, scheduler: Any) -> Callable[[], dict[Any, Any]]:
    """Order the tasks, and return a function that runs them and gives the requested values."""
    needs = {key: task.dependencies for key, task in graph.tasks.items()}
    ranks = {key: -rank for rank, key in enumerate(memory_aware_order(needs, graph.sizes))}
    priority = partial(_priority, ranks)
    # Once a file is open, all its reads become ready at once.
    handles = {key for key, size in graph.sizes.items() if not size and not needs[key]}

    def sort_ready_tasks(_: Any, state: Any) -> None:
        # The threaded scheduler takes no priorities, but starts tasks from the end of this list.
        with suppress(LookupError, AttributeError, TypeError):
            state["ready"].sort(key=priority)

    def sort_if_reads_are_ready(key: Any, result: Any, tasks: Any, state: Any, worker: Any) -> None:
        if key in handles:
            sort_ready_tasks(tasks, state)

    def run() -> dict[Any, Any]:
        in_order = Callback(start_state=sort_ready_tasks, posttask=sort_if_reads_are_ready)
        with annotate(priority=priority), in_order:
            outputs = scheduler(graph.tasks, graph.results)
        return {key: value for each in outputs for key, value in each.items()}

    return run


def _priority(ranks: Mapping[Hashable, int], key: Hashable) -> int:
    return ranks.get(key, 1)


def _look_up(keys: Any, values: Mapping[Any, Any]) -> Any:
    """Replace each key in nested lists by its value."""
    return [_look_up(each, values) for each in keys] if isinstance(keys, list) else values[keys]
