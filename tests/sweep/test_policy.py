from itertools import groupby

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ragci.sweep.halving import FEWEST_QUESTIONS, Policy, Race, margin_of, shuffled

GUARDED, CLASSIC = Policy("guarded", 32, 3, 0.01), Policy("classic", 32, 3, 0.01)


def search(scores, policy, budget=np.inf):
    race, points = Race(policy, np.arange(scores.shape[1]), budget), list(range(len(scores)))
    return race.run(lambda alive, stop: {at: scores[at, :stop] for at in alive}, points), race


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
    assert np.allclose([margin_of(row, np.arange(32)) for row in gaps], 2 * expected)


def test_a_cut_needs_evidence():
    scores = np.ones((9, 288))
    scores[:8, 32::4] = 0
    scores[8, :1] = 0
    assert search(scores, GUARDED)[0] == 8
    winner, race = search(scores, CLASSIC)
    assert winner != 8
    assert [(r.configurations, r.questions) for r in race.rungs()] == [(9, 32), (3, 96), (2, 288)]


@given(st.integers(2, 20), st.integers(5, 300), st.integers(0, 3000), st.booleans())
def test_a_budget_is_never_passed(points, questions, spare, guarded):
    scores = np.random.default_rng(spare).random((points, questions))
    budget = points * FEWEST_QUESTIONS + spare
    winner, race = search(scores, GUARDED if guarded else CLASSIC, budget)
    assert sum(rung.evaluations for rung in race.rungs()) <= budget
    assert winner in race.entrants[max(race.entrants)]
