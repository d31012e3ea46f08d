from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import no_computing, normal_forecast

from xuncert.cube.kinds import KINDS
from xuncert.verification.jackknife import folds_in_time
from xuncert.verification.saved_scorecard import restore_scorecard, store_scorecard
from xuncert.verification.score_table import SCORES
from xuncert.verification.scorecard import compute_scorecard
from xuncert.verification.scoring import SCORING

NARROW, HONEST = (normal_forecast(inits=4, steps=2, width=width) for width in (0.5, 1))
FOLDS = folds_in_time(NARROW["init"].notnull())


def test_every_kind_is_scored_and_every_score_is_in_the_manual():
    assert set(SCORING) == set(KINDS)
    manual = (Path(__file__).parents[2] / "docs" / "scores.md").read_text("utf-8")
    assert [name for name in SCORES if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("of_events", [False, True])
def test_a_scorecard_is_restored_as_it_was_stored(of_events):
    models = {"a": NARROW.assign_coords(evaluation="transferred"), "b": HONEST, "c": NARROW}
    if of_events:
        models = {name: ds.uncert.events(9, below=True) for name, ds in models.items()}
    card = compute_scorecard(models, [9, 12], below=not of_events)
    restored = restore_scorecard(store_scorecard(card, xr.Dataset()))
    assert restored.below
    assert len(restored.sections()) == (1 if of_events else 3)
    assert restored.pooled["evaluation"].values.tolist() == ["transferred", "raw", "raw"]
    for before, after in zip(card[:7], restored[:7], strict=True):
        assert (before is None) == (after is None)
        if before is not None:
            xr.testing.assert_identical(before, after)


def test_without_comparison_it_is_lazy_and_pools_its_steps_by_their_cases():
    uneven = NARROW.assign(
        observed=NARROW["observed"].where((NARROW.step > 1) | (NARROW.x > 400_500))
    )
    with no_computing():
        card = compute_scorecard({"raw": uneven.chunk(init=2)}, 11, folds=FOLDS, compare=False)
        stored = store_scorecard(card, xr.Dataset())
    error = uneven["forecast"].sel(quantile=0.5) - uneven["observed"]
    np.testing.assert_allclose(restore_scorecard(stored).pooled["mae"], abs(error).mean())
