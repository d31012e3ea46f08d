"""The default on generated hindcasts: `python benchmarks/skill_generated.py [--seeds N]`.

It fits on the first inits of each, and is scored on the next six.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from faults import FAULTS, faulty, later_losses

HISTORIES = [(20, 20, 25), (6, 20, 25), (20, 6, 9), (6, 6, 9), (2, 20, 25)]
REACHES = [0, 3]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(100, 100 + parser.parse_args().seeds)
    print("Cost to a calibrated forecast, mean (worst), by the reach of the errors' correlation\n")
    print(f"| inits | cells | {' | '.join(f'{reach} cells' for reach in REACHES)} |")
    print("| --- " * (2 + len(REACHES)) + "|")
    for inits, ny, nx in HISTORIES:
        entries = []
        for reach in REACHES:
            cases = (faulty(None, inits + 6, 3, ny, nx, reach, seed=seed) for seed in seeds)
            raw, calibrated, _ = np.transpose([later_losses(case, inits) for case in cases])
            cost = calibrated / raw - 1
            entries.append(f"{cost.mean():.1%} ({cost.max():.1%})")
        print(f"| {inits} | {ny * nx} | {' | '.join(entries)} |", flush=True)
    print("\nShare of an oracle's gain recovered, from 20 inits of 500 cells\n")
    print("| fault | recovered |\n| --- | --- |")
    for fault in FAULTS:
        bounds = (0, None) if fault == "rain" else None
        cases = (faulty(fault, 26, reach=2, seed=seed) for seed in seeds[:5])
        raw, calibrated, oracle = np.mean([later_losses(c, 20, bounds=bounds) for c in cases], 0)
        print(f"| {fault} | {(raw - calibrated) / (raw - oracle):.0%} |", flush=True)


if __name__ == "__main__":
    main()
