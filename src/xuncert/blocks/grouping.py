"""Which tasks of a graph to run as one, so that a chunk is used up where it is read.

Each task gets a *home*. A read starts one, and a task joins that of its input from the largest
array. Tasks that gather several chunks of that array share a home with all that gather the same
ones. A home then moves into the first of those that it feeds. Any grouping without a cycle
gives the right result: these rules only decide how well it runs.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Set
from typing import Any, NamedTuple

from dask.core import reverse_dict

from xuncert.blocks.ordering import depths

Needs = Mapping[Any, Set[Any]]
"""Each task's inputs, the tasks being in an order in which they can run."""

_GROUPS_LEFT, _INPUTS = 16, range(3, 25)
"""A group takes on as many inputs as leaves that many groups to run side by side."""


class _Home(NamedTuple):
    """The bytes and the name of the array that started it, and which of that array's it is."""

    size: float
    array: Hashable
    which: Hashable


def array_of(key: Hashable) -> Hashable:
    name: Hashable = key[0] if isinstance(key, tuple) else key
    return name


def groups_of(needs: Needs, sizes: Mapping[Hashable, float]) -> list[list[Any]]:
    """The groups and their tasks, in an order to run them in. `sizes` are arrays' bytes."""
    homes = _homes(needs, sizes)
    tangled = _on_cycles(_between(needs, homes))
    homes |= {key: _Home(0, key, key) for key, home in homes.items() if home in tangled}
    members: dict[_Home, list[Any]] = {}
    for key, home in homes.items():
        members.setdefault(home, []).append(key)
    return _absorbed(members, _between(needs, homes))


def _homes(needs: Needs, sizes: Mapping[Hashable, float]) -> dict[Any, _Home]:
    chunks, largest = Counter(map(array_of, needs)), max(sizes.values(), default=0)
    homes: dict[Any, _Home] = {}
    gathering: dict[frozenset[_Home], _Home] = {}
    for key, inputs in needs.items():
        array = array_of(key)
        home = _Home(sizes.get(array, 0), array, key)
        if isinstance(key, tuple) and len(leads := _leading(inputs, homes)) > 1:
            home = gathering.setdefault(leads, home)
        elif isinstance(key, tuple) and leads:
            (lead,) = leads
            is_split = home.size > largest / 8 and chunks[array] > 4 * chunks[lead.array]
            if home.size <= 2 * lead.size and not is_split:
                home = lead
        homes[key] = home
    return homes


def _leading(inputs: Set[Any], homes: Mapping[Any, _Home]) -> frozenset[_Home]:
    """The homes of the inputs that come from the largest array."""
    chunks = [key for key in inputs if isinstance(key, tuple)]
    if len(chunks) < 2:
        return frozenset(homes[key] for key in chunks)
    first = max(chunks, key=lambda key: (homes[key].size, str(homes[key].array), key[0]))
    like_it = (k for k in chunks if k[0] == first[0] or homes[k].array == homes[first].array)
    return frozenset(homes[key] for key in like_it)


def _between(needs: Needs, homes: Mapping[Any, _Home]) -> dict[_Home, set[_Home]]:
    found: dict[_Home, set[_Home]] = {home: set() for home in homes.values()}
    for key, inputs in needs.items():
        found[homes[key]].update(homes[each] for each in inputs)
    return {home: others - {home} for home, others in found.items()}


def _on_cycles(needs: Mapping[_Home, Set[_Home]]) -> set[_Home]:
    """As in `x - x.mean()`, where a chunk's home would wait for itself."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    number = {home: k for k, home in enumerate(needs)}
    edges = [(number[home], number[other]) for home in needs for other in (home, *needs[home])]
    links = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))))
    labels = connected_components(links, connection="strong")[1].tolist()
    counts = Counter(labels)
    return {home for home, label in zip(needs, labels, strict=True) if counts[label] > 1}


def _absorbed(members: dict[_Home, list[Any]], needs: dict[_Home, set[_Home]]) -> list[list[Any]]:
    """Each home takes in those that feed it alone, and smaller ones that feed it first.

    It does not if it would then need too many inputs.
    """
    depth, users = depths(needs), reverse_dict(needs)
    turn = {home: (depth[home], -home.size) for home in needs}
    reads = sum(not any(other.size for other in others) for others in needs.values())
    most = min(max(reads // _GROUPS_LEFT, _INPUTS[0]), _INPUTS[-1])
    feeders: dict[_Home, list[_Home]] = defaultdict(list)
    inputs: dict[_Home, int] = {}
    order = sorted(needs, key=turn.__getitem__)
    for home in order:
        given = sum(other.size > 0 for other in needs[home])
        inputs[home] = max(given, 1) + sum(inputs[other] - 1 for other in feeders[home])
        for other in feeders[home] if inputs[home] <= most else ():
            members[home][:0] = members.pop(other)
            users[home] |= users[other] - {home}
        first = heapq.nsmallest(2, users[home], key=turn.__getitem__)
        is_companion = first[1:] and turn[first[0]] < turn[first[1]] and first[0].size > home.size
        if len(first) == 1 or is_companion:
            feeders[first[0]].append(home)
    return [members[home] for home in order if home in members]
