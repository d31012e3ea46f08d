"""Time every feature beside its peers: `python benchmarks/run.py [--sizes N...] [MODULE...]`."""

import argparse
import functools
import importlib
import platform

from harness import Call, Comparison, seconds

from xuncert.blocks import thread_count

SIZES = {
    "quantiles": [3_000_000, 30_000_000],
    "calibrators": [12_000_000],
    "probabilities": [30_000_000],
    "writers": [10_000_000],
    "tables": [1_000_000],
    "pipeline": [10_000_000],
    "kriging": [1_000_000],
    "monte_carlo": [250_000],
}
"""Each module `speed_*.py`, and its usual sizes in cell-steps."""


@functools.lru_cache(maxsize=4)
def peer_seconds(call: Call) -> float:
    """A slow peer runs once, even if it serves in several comparisons."""
    return seconds(call, long=2)


def row(comparison: Comparison, size: int) -> str:
    ours = {interface: seconds(call) for interface, call in comparison.ours.items()}
    first = next(iter(ours.values()))
    peers = [f"{name} {peer_seconds(call) / first:.3g}x" for name, call in comparison.peers.items()]
    copies = "" if comparison.cube is None else f"{first / seconds(comparison.cube.copy, 0.5):.1f}"
    times = ", ".join(f"{interface} {1000 * time:,.0f}" for interface, time in ours.items())
    return f"| {comparison.operation} | {size:,} | {times} | {copies} | {', '.join(peers)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=list(SIZES), help=", ".join(SIZES))
    parser.add_argument("--sizes", nargs="+", type=lambda text: int(float(text)))
    arguments = parser.parse_args()
    print(f"{platform.machine()}, {thread_count()} threads, Python {platform.python_version()}\n")
    print("| operation | cell-steps | ms | copies | times as fast as |\n" + "| --- " * 5 + "|")
    for name in arguments.modules:
        for size in arguments.sizes or SIZES[name]:
            for comparison in importlib.import_module(f"speed_{name}").comparisons(size):
                print(row(comparison, size), flush=True)


if __name__ == "__main__":
    main()
