"""An order for a pass's tasks in which few chunks are in memory at once.

When many results share a pass, dask works towards one of them at a time, and holds every chunk
that the others still need: the whole input. Here the order comes from a dry run of the graph
with one rule. Whatever is largest in memory says what to start next, namely a task that it is
waiting for. Both of dask's schedulers then run whatever is ready before they start anything new.
"""

import heapq
from collections.abc import Hashable, Mapping, Set
from typing import Any

from dask.core import reverse_dict, toposort


def depths(needs: Mapping[Any, Set[Any]]) -> dict[Any, int]:
    """The longest chain of tasks before each, in an order in which they can run."""
    depth: dict[Any, int] = {}
    for key in toposort(needs, dependencies=needs):
        depth[key] = max((depth[need] + 1 for need in needs[key]), default=0)
    return depth


def frugal_order(needs: Mapping[Any, Set[Any]], sizes: Mapping[Any, float]) -> list[Hashable]:
    """The tasks, given the inputs of each and the bytes of its value."""
    users, depth = reverse_dict(needs), depths(needs)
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
            size = sizes[key]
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
