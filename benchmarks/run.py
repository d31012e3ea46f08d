"""Time every feature beside its peers: `python benchmarks/run.py [--sizes N...] [MODULE...]`."""

import argparse
import functools
import importlib
import platform
from pathlib import Path

from harness import Comparison, seconds

from xuncert.blocks import thread_count

SIZES = [10_000, 1_000_000, 30_000_000]
TARGETS_FROM = 1_000_000
"""Below this size, ratios are shown but not judged: fixed costs dominate both sides."""


peer_seconds = functools.lru_cache(maxsize=4)(seconds)
"""A peer that serves in several comparisons is timed once."""


def row(comparison: Comparison, size: int) -> str:
    ours = {interface: seconds(call) for interface, call in comparison.ours.items()}
    first = next(iter(ours.values()))
    peers = []
    for name, peer in comparison.peers.items():
        ratio = peer_seconds(peer.call) / first
        missed = size >= TARGETS_FROM and ratio < peer.target
        peers.append(f"{name} {ratio:.3g}x" + (f" (**target {peer.target:g}x**)" if missed else ""))
    copies = "" if comparison.cube is None else f"{first / seconds(comparison.cube.copy, 0.5):.1f}"
    times = ", ".join(f"{interface} {1000 * time:,.0f}" for interface, time in ours.items())
    return f"| {comparison.operation} | {size:,} | {times} | {copies} | {', '.join(peers)} |"


def main() -> None:
    modules = sorted(
        p.stem.removeprefix("speed_") for p in Path(__file__).parent.glob("speed_*.py")
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=modules, help=", ".join(modules))
    parser.add_argument("--sizes", nargs="+", type=lambda text: int(float(text)), default=SIZES)
    arguments = parser.parse_args()
    print(f"{platform.machine()}, {thread_count()} threads, Python {platform.python_version()}\n")
    print("| operation | cell-steps | ms | copies | times as fast as |\n" + "| --- " * 5 + "|")
    for name in arguments.modules:
        for size in arguments.sizes:
            for comparison in importlib.import_module(f"speed_{name}").comparisons(size):
                print(row(comparison, size), flush=True)


if __name__ == "__main__":
    main()
