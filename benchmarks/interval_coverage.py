"""How often the 90% intervals of `compare` hold the truth, on fields whose cells err together."""

import numpy as np
import xarray as xr
from harness import LEVELS
from scipy.ndimage import gaussian_filter
from scipy.special import ndtri

import xuncert

TRIALS, SIDE = 800, 16
SCORES = {
    "quantiles": ["coverage", "crps", "skill_crps"],
    "events": ["brier", "skill_brier", "roc_auc"],
}


def models(inits: int, cells: float) -> dict[str, xr.Dataset]:
    """A poor and a perfect forecast, with a trial for each step."""
    rng = np.random.default_rng(1)
    fields = gaussian_filter(
        rng.standard_normal((2, inits, TRIALS, SIDE, SIDE), np.float32),
        cells,
        mode="wrap",
        axes=(-2, -1),
    )
    signal, noise = fields / fields.std()
    dims = ("init", "step", "y", "x", "quantile")
    coords = {dim: np.arange(size) for dim, size in zip(dims, signal.shape, strict=False)}
    return {
        name: xr.Dataset(
            {
                "forecast": (dims, signal[..., None] + np.float32(bias + width * ndtri(LEVELS))),
                "observed": (dims[:-1], signal + noise),
            },
            coords | {"quantile": LEVELS},
        )
        for name, bias, width in (("poor", 0.5, 0.6), ("perfect", 0, 1))
    }


def coverages(pair: dict[str, xr.Dataset], threshold: float | None, names: list[str]) -> list:
    """The truth is the score over all trials."""
    each, truth = (xuncert.compare(pair, by, threshold=threshold) for by in ("step", None))
    return [
        float(((each[f"{n}_low"] <= truth[n]) & (truth[n] <= each[f"{n}_high"]))[1].mean())
        for n in names
    ]


def main() -> None:
    names = [f"`{name}`" for each in SCORES.values() for name in each]
    print(f"| smoothing, in cells | inits | {' | '.join(names)} |\n{'| --- ' * (len(names) + 2)}|")
    for cells, threshold in ((2, 1.0), (5, 1.8)):
        for inits in (6, 20):
            pair = models(inits, cells)
            shares = coverages(pair, None, SCORES["quantiles"])
            shares += coverages(pair, threshold, SCORES["events"])
            print(f"| {cells} | {inits} | {' | '.join(f'{share:.2f}' for share in shares)} |")


if __name__ == "__main__":
    main()
