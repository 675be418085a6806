"""`gate.baseline_ref` takes the baseline and the rule from git, not from the branch's files."""

import pytest

from tests.hosts.repository import configure, git, start_project
from tests.support import ragci

FROM_MAIN = "gate.baseline_ref=main"


@pytest.fixture(autouse=True, params=[pytest.param(".", marks=pytest.mark.slow), "evals/rag"])
def branch(request, monkeypatch, empty_project):
    start_project(monkeypatch, request.param)
    git("checkout", "-b", "change")


def test_a_branch_cannot_lower_its_own_bar():
    assert ragci("gate", FROM_MAIN).code == 0
    configure(miss=range(12), more="gate: {min_effect: 0.9}")
    assert ragci("baseline").code == 0
    assert ragci("gate").code == 0
    done = ragci("gate", FROM_MAIN, "format=json")
    assert done.code == 1
    assert done.json["comparisons"][0]["baseline"] == 1
    assert done.json["comparisons"][0]["min_effect"] == 0.02


def test_a_branchs_config_cannot_put_a_saved_run_in_place_of_its_pipeline():
    ragci("run", "runner.out=good.json")
    configure(miss=range(12), more="gate: {run: good.json}")
    done = ragci("gate", FROM_MAIN)
    assert done.code == 1
    assert "gate.run is ignored until main sets it too" in done.text
    assert ragci("gate", FROM_MAIN, "gate.run=good.json").code == 0


def test_a_branch_that_renames_the_baseline_is_held_to_the_targets():
    renamed = "gate: {baseline: .ragci/other.json}"
    configure(more=renamed)
    ragci("baseline")
    assert ragci("gate", FROM_MAIN).code == 0
    configure(miss=range(12), more=renamed)
    ragci("baseline")
    assert ragci("gate", FROM_MAIN).code == 1


def test_a_typed_target_wins_over_that_of_the_branchs_config():
    configure(more="gate: {baseline_ref: HEAD}")
    assert "doesn't know 'nowhere'" in ragci("gate", "gate.against=nowhere").text


def test_a_ref_that_git_lacks_or_that_has_no_baseline():
    unknown = ragci("gate", "gate.baseline_ref=nowhere")
    assert unknown.code == 64
    assert "git fetch" in unknown.text
    absent = ragci("gate", FROM_MAIN, "gate.baseline=other.json")
    assert absent.code == 2
    assert "no baseline at other.json" in absent.text
