"""`gate.early_stop` asks fewer questions, and ends as the full run would."""

import numpy as np
import pytest

from ragci.gate.early_stop import Bound, looks, outcome, wealth
from tests.support import numbers, ragci, scripted_project

EARLY = "gate.early_stop=true"


def gate(*arguments):
    done = ragci("gate", EARLY, *arguments, "format=json")
    return done.code, done.json


@pytest.fixture
def recorded():
    scripted_project(600, strata=lambda n: {"kind": n % 2})
    ragci("baseline", "metrics.names=[context_chars]")


def test_wealth_follows_the_bet_step_by_step():
    changes, total, expected = np.random.default_rng(0).choice([-1, 0, 0, 0, 0.5], 60), 200, 1.0
    for at, change in enumerate(changes):
        left = np.clip((-0.02 * total - changes[:at].sum()) / (total - at), -0.999, 0.999)
        bet = np.clip(-left * (at + 1) / ((changes[:at] ** 2).sum() + 0.01), 0, 0.9)
        expected *= 1 + bet * (change - left) / (1 + left)
    assert wealth(Bound(changes, total, 0.02, np.arange(60))) == pytest.approx(expected)


def test_a_drop_on_the_edge_is_seldom_passed():
    rng, changes, groups = np.random.default_rng(0), np.repeat([-1.0, 0], [10, 490]), np.arange(500)
    passed = 0
    for order in (rng.permutation(changes) for _ in range(400)):
        limits = (Bound(order[:end], 500, 0.02, groups[:end]) for end in looks(500, 25))
        passed += any(outcome([limit], 0.05) == "pass" for limit in limits)
    assert passed <= 8


def test_an_unchanged_pipeline_passes_early_and_its_run_is_no_baseline(recorded):
    code, result = gate("gate.metrics=[]", "gate.floor=0.5")
    assert code == 0
    assert result["verdict"] == "pass"
    assert result["asked"] < 300
    assert result["asked"] + result["unasked"] == 600
    assert result["missing"] == []
    assert f"stopped after {result['asked']} of 600" in ragci("report").text
    assert "removed" not in ragci("diff").text
    refused = ragci("baseline", "gate.run=.ragci/run.json")
    assert refused.code == 2
    assert "stopped early" in refused.text


def test_a_clear_drop_blocks_early(recorded):
    code, result = gate(numbers("miss", range(0, 600, 3)), "gate.slices=[kind]")
    assert code == 1
    assert result["asked"] < 120


@pytest.mark.parametrize(
    ("argument", "code", "why"),
    [
        (numbers("fail", range(0, 600, 12)), 2, "got no score"),
        ("gate.slices=[kind]", 0, "gate.slices"),
        ("gate.metrics=[context_chars]", 0, "no upper limit"),
        ("gate.floor=1.01", 1, "in doubt"),
    ],
    ids=["failures", "slices", "amounts", "floor"],
)
def test_where_it_cannot_be_sure_it_runs_to_the_end_and_says_why(recorded, argument, code, why):
    found, result = gate(argument)
    assert found == code
    assert result["asked"] == 600
    assert why in " ".join(result["notes"])


@pytest.mark.slow
def test_slow_decay_is_not_passed_early(recorded):
    assert ragci("baseline", numbers("miss", range(10))).code == 0
    assert gate(numbers("miss", range(14)))[0] == 1
