from itertools import groupby

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ragci.sweep.halving import FEWEST_QUESTIONS, Classic, Guarded, halve, shuffled, standard_errors


def search(scores, policy, budget=None):
    points, groups = list(range(len(scores))), np.arange(scores.shape[1])
    return halve(lambda alive, stop: (alive, scores[alive, :stop]), points, groups, policy, budget)


def test_groups_stay_together_and_every_prefix_is_balanced():
    groups = np.arange(400) // 2
    strata = [{"kind": "rare" if n < 100 else "common"} for n in range(400)]
    order = shuffled(groups, strata, seed=1)
    assert sorted(order) == list(range(400)) and order != shuffled(groups, strata, seed=2)
    assert len(list(groupby(groups[order]))) == 200
    assert all(abs(sum(at < 100 for at in order[:n]) - n / 4) <= 2 for n in range(400))


def test_the_standard_error_has_a_floor():
    gaps = np.array([np.zeros(32), np.random.default_rng(0).normal(size=32)])
    expected = np.sqrt((gaps.var(axis=1, ddof=1) + 1 / 32) / 32)
    assert np.allclose(standard_errors(gaps, np.arange(32)), expected)


def test_a_cut_needs_evidence():
    scores = np.ones((9, 288))
    scores[:8, 32::4] = 0
    scores[8, :1] = 0
    assert search(scores, Guarded(32, 0.01)).winner == 8
    classic = search(scores, Classic(32, 3))
    assert classic.winner != 8
    assert [(r.configurations, r.questions) for r in classic.rungs] == [(9, 32), (3, 96), (2, 288)]


@given(st.integers(2, 20), st.integers(5, 300), st.integers(0, 3000), st.booleans())
def test_a_budget_is_never_passed(points, questions, spare, guarded):
    scores = np.random.default_rng(spare).random((points, questions))
    budget = points * FEWEST_QUESTIONS + spare
    found = search(scores, Guarded(32, 0.01) if guarded else Classic(32, 3), budget)
    assert sum(rung.evaluations for rung in found.rungs) <= budget
    assert found.winner in found.entrants[-1]
