import pytest

from ragci.stats.power import Scatter
from tests.benchmarks.power import rates
from tests.support import numbers, ragci, scripted_project


@pytest.mark.parametrize(
    ("sizes", "questions", "drop"), [([1], 100, 0.08), ([5], 100, 0.12), ([1], 30, 0.2)]
)
def test_the_prediction_is_the_gates_own_rate(sizes, questions, drop):
    predicted, simulated = rates(sizes, Scatter(0.1, 0.3), questions, drop, 300)
    assert 0.3 < simulated < 0.8 and predicted == pytest.approx(simulated, abs=0.05)


def test_the_needed_questions_catch_the_drop_and_no_number_catches_min_effect():
    needed = ragci("power", "power.questions=50", "format=json").json["questions_needed"]
    result = ragci("power", f"power.questions={needed}", "format=json").json
    assert result["detection_rate"] == pytest.approx(0.8, abs=0.03)
    assert result["smallest_drop"] == pytest.approx(0.05, abs=0.003)
    done = ragci("power", "power.questions=4", "power.drop=0.02")
    assert "can't block any drop" in done.out and "No number of questions" in done.out


@pytest.mark.slow
def test_scatter_is_measured_from_the_users_runs():
    scripted_project(100, group=lambda n: f"g{n // 5}")
    assert ragci("power", "format=json").json["source"] == "assumed"
    ragci("baseline", numbers("miss", range(10)))
    ragci("run", numbers("miss", range(10, 25)))
    result = ragci("power", "format=json").json
    assert (result["source"], result["groups"]) == ("runs", 20)
    assert result["scatter"] == pytest.approx({"churn": 0.2, "correlation": 1, "step": 1})
