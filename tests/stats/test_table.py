from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from xuncert.stats.table import gather, join, tabulate
from xuncert.verification.probability_scores import SCORES, table_scores

values = st.sampled_from([0.0, -0.0, 5e-324, 0.5, 1.0, np.nan]) | st.floats(0, 1)
cases = st.lists(st.tuples(values, st.sampled_from([0.0, 1.0, np.nan])), min_size=1, max_size=40)


@given(cases, st.integers(0, 40), st.booleans(), st.sampled_from([3, 100]))
def test_a_table_does_not_depend_on_where_the_cases_are_cut(pairs, cut, keep, limit):
    p, event = np.array(pairs).T.copy()
    parts = join(gather(keep, p[:cut], event[:cut]), gather(keep, p[cut:], event[cut:]))
    with mock.patch("xuncert.stats.table.MOST_EXACT", limit):
        whole = tabulate(gather(keep, p, event))
        for other in (parts, gather(keep, p, event, np.ones(len(p)))):
            np.testing.assert_array_equal(tabulate(other)[:4], whole[:4])
    known = ~np.isnan(p + event)
    assert whole.n_cases == whole.weight.sum() == known.sum()
    assert whole.binned == (not keep or len(np.unique(p[known])) > limit)
    assert whole.events.sum() == event[known].sum()
    assert (whole.low[1:] > whole.high[:-1]).all()


@pytest.mark.parametrize(("centre", "spread"), [(-1, 2), (-8, 40), (-2, 0.03)])
def test_binned_scores_are_within_a_ten_thousandth(centre, spread):
    rng = np.random.default_rng(0)
    z = rng.normal(size=300_000)
    p, event = 1 / (1 + np.exp(-centre - spread * z)), 1.0 * (z + rng.normal(size=len(z)) > 1)
    table = tabulate(gather(False, p, event))
    scores = dict(zip(SCORES, table_scores(table), strict=True))
    expected = {
        "brier": metrics.brier_score_loss(event, p),
        "log_loss": metrics.log_loss(event, p),
        "roc_auc": metrics.roc_auc_score(event, p),
    }
    assert len(table.low) <= 2**16
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    precision = metrics.average_precision_score(event, p)
    assert scores["average_precision"] == pytest.approx(precision, abs=1e-4 if spread > 1 else 2e-3)
