"""Held-out skill of the default calibrator beside the usual ones, on six real cases.

    XUNCERT_TEST_DATA=FOLDER python benchmarks/skill.py [CASE...]

Each entry is the pinball loss as a ratio to the raw forecast's, then the 80% interval's coverage.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from skill_baselines import BASELINES, per_step
from skill_cases import BOUNDS, CASES, Calibrator, held_out, one_init, peeks

import xuncert  # noqa: F401

Protocol = Callable[[xr.Dataset, Calibrator], tuple[float, float]]
PROTOCOLS = {"Fitted on many inits": held_out, "Fitted on one init": one_init}


def default(history: xr.Dataset, new: xr.Dataset, bounds: object) -> xr.Dataset:
    return new.uncert.calibrate(history, bounds=bounds)


def figures(name: str, protocol: Protocol) -> list[tuple[float, float]]:
    case, bounds = CASES[name](), BOUNDS.get(name)
    ours = partial(default, bounds=bounds)
    if peeks(case, ours):
        raise SystemExit(f"{name}: an init's result depends on the inits beside it")
    methods = [lambda _, new: new, *(per_step(rule, bounds) for rule in BASELINES.values()), ours]
    return [protocol(case, method) for method in methods]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    names, columns = parser.parse_args().cases, ["case", "raw", *BASELINES, "xuncert"]
    for title, protocol in PROTOCOLS.items():
        rows = {name: figures(name, protocol) for name in names}
        rows["mean"] = np.mean(list(rows.values()), axis=0)
        print(f"\n{title}\n\n| {' | '.join(columns)} |\n" + "| --- " * len(columns) + "|")
        for name, row in rows.items():
            print(f"| {name} | {' | '.join(f'{loss:.3f} ({cover:.2f})' for loss, cover in row)} |")


if __name__ == "__main__":
    main()
