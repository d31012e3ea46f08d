"""Order the tasks of a graph so that few chunks are in memory at once.

When many results share a pass, dask works towards one result at a time, and keeps every chunk
that the other results still need: the whole input. The order here comes from a simulated run.
Each step takes a value that is in memory, and works towards a task that uses it. Both of dask's
schedulers then run the tasks that are ready before they start a new read.

Large values take turns. If the largest always went first, a stage that needs its neighbours on the
map would run ahead over the whole grid, and leave behind it all that the next stage has yet to use.
Once no large value can be used soon, the largest of the others goes first.
"""

import heapq
from collections import deque
from collections.abc import Hashable, Mapping, Set
from typing import Any

from dask.core import reverse_dict, toposort

Dependencies = Mapping[Any, Set[Any]]
"""The keys of each task's inputs, by the task's key."""
_LARGE_BYTES = 2**17
_SOON = 24
"""A task that still lacks more inputs than this, as one that joins the whole map, must wait."""


def depths(needs: Dependencies) -> dict[Any, int]:
    """The length of the longest chain of dependencies of each task."""
    depth: dict[Any, int] = {}
    for key in toposort(needs, dependencies=needs):
        depth[key] = max((depth[need] + 1 for need in needs[key]), default=0)
    return depth


def memory_aware_order(needs: Dependencies, sizes: Mapping[Any, float]) -> list[Hashable]:
    """Return the keys in the order to run them in. `sizes` holds the bytes of each result."""
    users, depth = reverse_dict(needs), depths(needs)
    # Popped from the end: the deepest input first, since a shallow one would wait in memory.
    to_start = {key: sorted(keys, key=lambda k: (depth[k], str(k))) for key, keys in needs.items()}
    waiting = {key: sorted(keys, key=str, reverse=True) for key, keys in users.items()}
    missing = {key: len(keys) for key, keys in needs.items()}
    done: dict[Hashable, None] = {}
    # A heap of results, the largest first. The final tasks come last, and wait for themselves.
    heap = [(1.0, rank, key) for rank, key in enumerate(sorted(needs, key=str)) if not users[key]]
    for _, _, key in heap:
        waiting[key] = [key]

    turns: deque[Any] = deque()

    def next_unfinished(keys: list[Any]) -> Any:
        while keys and keys[-1] in done:
            keys.pop()
        return keys[-1] if keys else None

    def start(key: Any) -> None:
        ready = [key]
        while ready:
            done[key := ready.pop()] = None
            size = sizes[key]
            heapq.heappush(heap, (-size, -len(done), key))
            if size > _LARGE_BYTES:
                turns.append(key)
            for user in waiting[key]:
                missing[user] -= 1
                # A task that needs only a file handle is a read, which must wait for its turn.
                if not missing[user] and (size or depth[user] > 1):
                    ready.append(user)

    while heap:
        if turns:
            key = next_unfinished(waiting[value := turns.popleft()])
            if key is None or missing[key] > _SOON:
                continue
            turns.append(value)
        elif (key := next_unfinished(waiting[heap[0][2]])) is None:
            heapq.heappop(heap)
            continue
        while (need := next_unfinished(to_start[key])) is not None:
            key = need
        start(key)
    return list(done)
