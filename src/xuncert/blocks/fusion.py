"""Turn each group of tasks into one task, so that only what leaves a group is kept and sent."""

import math
import uuid
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask._task_spec import DataNode, GraphNode, Task, TaskRef
from dask.core import toposort
from dask.utils import key_split

from xuncert.blocks.grouping import Needs, array_of, groups_of

_SMALL_BYTES = 2**16
"""A constant of up to this size is copied into each group that uses it."""
_RESULTS = -1
Steps = list[tuple[Any, GraphNode]]


class Sizes(NamedTuple):
    """By an array's name, its bytes and those of its largest chunk."""

    whole: Mapping[Hashable, float]
    chunk: Mapping[Hashable, float]


class Fused(NamedTuple):
    """A graph whose every task gives a dict: some values of the original graph, by their keys.

    Attributes:
        sizes: The bytes in each, as far as they are known.
        results: The tasks that hold the values asked for.
    """

    tasks: dict[Any, GraphNode]
    sizes: dict[Any, float]
    results: list[Any]


def fused(tasks: Mapping[Any, GraphNode], wanted: Sequence[Any], sizes: Sizes) -> Fused:
    """The part of `tasks` that `wanted` needs."""
    constants = {key for key in tasks if _is_constant(key, tasks[key], sizes)}.difference(wanted)
    needs = _needs(tasks, wanted, constants)
    groups, held = groups_of(needs, sizes.whole), _held(needs, sizes.chunk)
    parcels = _parcels(needs, groups, wanted)
    result, tokens = Fused({}, {}, []), (uuid.uuid4().hex, uuid.uuid4().hex)
    inputs: dict[int, list[Any]] = defaultdict(list, {_RESULTS: result.results})

    def add(label: str, steps: Steps, outputs: set[Any], sources: list[Any]) -> Any:
        # A cluster deals out reads as workers come free, if no other task shares their name.
        is_read = not any(result.sizes[source] for source in sources)
        key = f"{label}-{tokens[is_read]}", len(result.tasks)
        result.tasks[key] = Task(key, _Group(key, steps, outputs), *map(TaskRef, sources))
        result.sizes[key] = sum(held[each] for each in outputs)
        return key

    for number, group in enumerate(groups):
        copied = {each for key in group for each in tasks[key].dependencies} & constants
        steps = [(key, tasks[key]) for key in (*copied, *group)]
        outputs = set().union(*parcels[number].values())
        label = key_split(max(group, key=lambda key: sizes.whole.get(array_of(key), 0)))
        whole = add(label, steps, outputs, inputs[number])
        for user, keys in parcels[number].items():  # none is to keep, or be sent, another's values
            inputs[user].append(whole if keys == outputs else add("part", [], keys, [whole]))
    return result


def _is_constant(key: Any, task: GraphNode, sizes: Sizes) -> bool:
    return isinstance(task, DataNode) and sizes.chunk.get(array_of(key), math.inf) <= _SMALL_BYTES


def _needs(
    tasks: Mapping[Any, GraphNode], wanted: Sequence[Any], constants: set[Any]
) -> dict[Any, frozenset[Any]]:
    needs: dict[Any, frozenset[Any]] = {}
    pending = list(wanted)
    while pending:
        if (key := pending.pop()) not in needs:
            needs[key] = frozenset(tasks[key].dependencies - constants)
            pending += needs[key]
    return {key: needs[key] for key in toposort(needs, dependencies=needs)}


def _held(needs: Needs, chunks: Mapping[Hashable, float]) -> dict[Any, float]:
    """The bytes of each value. One that is no array's chunk is most often a view of its input."""
    held: dict[Any, float] = {}
    for key, inputs in needs.items():
        held[key] = chunks.get(array_of(key)) or max((held[each] for each in inputs), default=0)
    return held


def _parcels(
    needs: Needs, groups: list[list[Any]], wanted: Sequence[Any]
) -> list[dict[int, set[Any]]]:
    """For each group, the keys that each other group needs of it."""
    group_of = {key: number for number, group in enumerate(groups) for key in group}
    parcels: list[dict[int, set[Any]]] = [defaultdict(set) for _ in groups]
    for key, user in group_of.items():
        for need in needs[key]:
            if group_of[need] != user:
                parcels[group_of[need]][user].add(need)
    for key in wanted:
        parcels[group_of[key]][_RESULTS].add(key)
    return parcels


@dataclass(frozen=True, eq=False, repr=False)
class _Group:
    """Runs its steps in turn, and drops each value after its last use."""

    key: Hashable
    steps: Steps
    outputs: set[Any]

    def __call__(self, *inputs: dict[Any, Any]) -> dict[Any, Any]:
        values = {key: value for parcel in inputs for key, value in parcel.items()}
        last_use = {need: key for key, task in self.steps for need in task.dependencies}
        for key, task in self.steps:
            values[key] = task(values)
            for need in task.dependencies:
                if last_use[need] == key and need not in self.outputs:
                    del values[need]
        return {key: _detached(values[key]) for key in self.outputs}

    def __dask_tokenize__(self) -> Hashable:
        """Or a client would hash every step, while the workers wait."""
        return self.key


def _detached(value: Any) -> Any:
    """A view would keep all of its base in memory."""
    is_view = isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray)
    return value.copy("K") if is_view and value.base.nbytes > 2 * value.nbytes else value
