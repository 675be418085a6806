"""`ragci accept` moves the bar for what was measured, on the target that it was made against."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from ragci import Project
from tests.hosts.repository import QUESTIONS, configure, git, start_project
from tests.support import ROOT, numbered_cases, ragci, write, write_jsonl

BASELINE, ACCEPTANCE = Path(".ragci/baseline.json"), Path(".ragci/baseline.acceptance.json")
DROP = range(12)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(folder := tmp_path_factory.mktemp("repository"))
        start_project(monkeypatch, "evals/rag")
        git("checkout", "-b", "change")
    return folder / "work"


@pytest.fixture(autouse=True)
def branch(monkeypatch, empty_project, repository):
    shutil.copytree(repository, "work")
    monkeypatch.chdir("work/evals/rag")


def gate(*overrides):
    return ragci("gate", "gate.baseline_ref=main", *overrides)


def verdict(*overrides):
    return gate("format=json", *overrides).json["verdict"]


def commit():
    git("add", "--all", ":/")
    git("commit", "--allow-empty", "-m", "Change")


def accept(reason="Cheaper"):
    done = ragci("accept", f"reason={reason}")
    assert done.code == 0, done.text
    commit()
    return done


def merge(name="change"):
    git("checkout", "main")
    git("merge", "--squash", name)
    git("commit", "-m", "Squash")


def reword(count):
    cases = numbered_cases(QUESTIONS)
    for case in cases[:count]:
        case["question"] += " again"
    write_jsonl("tests/golden.jsonl", cases)


def test_a_trade_off_is_red_until_it_is_accepted_and_a_further_drop_is_red_again():
    configure(miss=DROP)
    red = gate()
    assert red.code == 1
    assert 'ragci accept reason="..."' in red.text
    accept("Halves the cost")
    git("clean", "-fdxq")
    done = gate()
    assert done.code == 0
    title, reason = done.out.splitlines()[:2]
    assert title.startswith("ACCEPTED: OK to merge as intended. The pipeline finds 70% of the")
    assert reason == "Reason: Halves the cost"
    assert "Given up: recall@5 -0.300" in done.text
    assert "context_chars" in done.text
    assert ragci("gate", "format=json").json["verdict"] == "pass"
    configure(miss=range(22))
    further = gate()
    assert further.code == 1
    assert "beyond what was accepted" in further.text


def test_once_merged_it_excuses_nothing():
    configure(miss=DROP)
    accept()
    merge()
    git("checkout", "-b", "next")
    quiet = gate()
    assert quiet.text.startswith("PASS")
    assert "accept" not in quiet.text
    configure(miss=range(22))
    assert ragci("baseline").code == 0
    assert gate().code == 1


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.slow
def test_it_binds_to_the_target_after_other_recordings_on_the_branch(committed):
    configure(miss=range(8))
    ragci("baseline")
    if committed:
        commit()
    ragci("accept", "reason=First try")
    if committed:
        commit()
    configure(miss=DROP)
    assert "70% of the passages it needs (recall@5), down from 100%" in accept().text
    assert verdict() == "accepted"


def test_it_survives_a_rebase_and_other_line_endings():
    configure(miss=DROP)
    accept()
    git("checkout", "main")
    write("README.md", "Words.")
    commit()
    git("rebase", "main", "change")
    laid_out = json.dumps(json.loads(BASELINE.read_bytes()), indent=2)
    BASELINE.write_bytes(b"\xef\xbb\xbf" + laid_out.replace("\n", "\r\n").encode())
    assert verdict() == "accepted"


def accept_while_another_branch_merges():
    configure(miss=DROP)
    accept()
    git("checkout", "-b", "other", "main")
    reword(10)
    accept("Typos")
    merge("other")
    git("checkout", "change")


@pytest.mark.slow
def test_the_second_of_two_accepting_branches_must_accept_again():
    accept_while_another_branch_merges()
    behind = gate()
    assert behind.code == 1
    assert "accept again" in behind.text
    assert ragci("accept", "reason=Again", "gate.baseline_ref=main").code == 2
    git("rebase", "--strategy-option=theirs", "main")
    rebased = gate()
    assert rebased.code != 0
    assert "accept again" in rebased.text
    write(BASELINE, "<<<<<<< HEAD\n")
    accept()
    assert verdict() == "accepted"


def test_accepting_settles_the_conflict_of_an_unfinished_merge():
    accept_while_another_branch_merges()
    git("merge", "--no-commit", "--strategy-option=ours", "main")
    write(BASELINE, "<<<<<<< HEAD\n")
    accept()
    assert verdict() == "accepted"


def test_it_covers_only_the_baseline_that_it_recorded():
    configure(miss=DROP)
    accept()
    configure(miss=range(22))
    assert "Run `ragci accept` again" in ragci("baseline").text
    done = gate()
    assert done.code == 1
    assert "not the baseline that was accepted" in done.text
    git("checkout", "--", ":/")
    write(BASELINE, BASELINE.read_text("utf-8").replace('"scores":[1.0', '"scores":[0.0', 1))
    assert verdict() == "regression"


def test_new_thresholds_are_shown_and_excuse_no_further_drop():
    configure(miss=DROP, more="gate: {min_effect: 0.9}")
    accept()
    assert "gate.min_effect 0.02 0.9" in gate().text
    configure(miss=range(22), more="gate: {min_effect: 0.9}")
    assert verdict() == "regression"


def test_edited_and_removed_questions_are_listed_with_their_scores():
    reword(10)
    yellow = gate()
    assert yellow.code == 2
    assert "ragci accept" in yellow.text
    edited = {"id": "q0", "question": "question 0 again", "required_passages": [{"doc_id": "d1"}]}
    write_jsonl("tests/golden.jsonl", [edited, *numbered_cases(QUESTIONS)[1:-1]])
    accept("Typos")
    listed = gate("format=json").json["baseline_change"]["questions"]
    assert [(q["id"], q["fate"], q["before"], q["after"]) for q in listed] == [
        ("q0", "edited", 1, 0),
        ("q39", "removed", 1, None),
    ]
    reword(20)
    assert verdict() == "untrustworthy"


def test_another_primary_metric():
    configure(more="metrics: {primary: ndcg@3}")
    accept()
    done = gate("format=json")
    assert done.json["verdict"] == "accepted"
    assert done.json["comparisons"][0]["metric"] == "ndcg@3"
    assert done.json["baseline_change"]["settings"][0]["key"] == "metrics.primary"


@pytest.mark.parametrize("recorded", [False, True])
def test_the_target_can_forbid_it(recorded):
    configure(miss=DROP)
    accept()
    git("checkout", "main")
    configure(more="gate: {allow_accept: false}")
    if recorded:
        ragci("baseline")
        configure()
    commit()
    git("checkout", "change")
    done = gate("gate.allow_accept=true")
    assert done.code == 1
    assert "Accepting is forbidden" in done.text
    assert "ragci accept" not in done.text
    assert ragci("accept", "reason=Please", "gate.baseline_ref=main").code == 64
    assert "won't honour" in ragci("accept", "reason=Please").text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"fail": range(10)}, "the index is down"),
        ({"fail": range(10), "more": "gate: {max_missing: 1}"}, "10 of 40"),
        ({"miss": range(QUESTIONS)}, "scores 0 on recall@5"),
        ({"miss": DROP, "more": "gate: {floor: 0.9}"}, "gate.floor"),
    ],
)
def test_a_broken_run_is_refused(settings, words):
    configure(**settings)
    before = BASELINE.read_bytes()
    done = ragci("accept", "reason=Please")
    assert done.code == 2
    assert words in done.text
    assert BASELINE.read_bytes() == before
    assert not ACCEPTANCE.exists()


def test_the_gate_offers_no_acceptance_of_failures():
    configure(fail=range(10))
    assert "accept" not in gate("gate.count_failures=true").text


def test_the_reason_is_needed_and_stays_text():
    assert ragci("accept", "reason= ").code == 64
    reason = """${oc.env:HOME}, \\${x} = [1, 'two' "3" 404 é\\"""
    assert Project().accept(reason).reason == reason
    assert json.loads(ACCEPTANCE.read_bytes())["reason"] == reason


def test_committing_the_folder_takes_the_acceptance_and_no_run():
    Path(".gitignore").unlink()
    write(".ragci/.gitignore", "*\n!.gitignore\n!baseline.json\n")
    ragci("accept", "reason=Two gates", "gate.baseline=.ragci/de/other.json")
    ragci("accept", "reason=Two gates")
    git("add", ".ragci")
    tracked = subprocess.check_output(["git", "ls-files"], cwd=".ragci", text=True).split()
    assert tracked == [
        *(".gitignore", "baseline.acceptance.json", "baseline.json"),
        *("de/other.acceptance.json", "de/other.json"),
    ]


def test_a_small_drop_that_is_recorded_with_no_acceptance_is_yellow():
    configure(miss=range(2))
    ragci("baseline")
    done = gate("gate.warn_code=3")
    assert done.code == 3
    assert "lowers the baseline" in done.text


@pytest.mark.slow
def test_a_branch_that_is_behind_gets_its_own_scores_and_the_tips_thresholds():
    git("checkout", "main")
    configure(miss=DROP)
    ragci("baseline")
    commit()
    git("checkout", "-B", "change")
    git("checkout", "main")
    configure(more="gate: {min_effect: 0.3}")
    assert "ragci baseline" in ragci("gate").text
    ragci("baseline")
    commit()
    git("checkout", "change")
    done = gate("format=json")
    assert done.json["verdict"] == "pass"
    assert done.json["baseline_change"] is None
    assert done.json["comparisons"][0]["baseline"] == 0.7
    assert done.json["comparisons"][0]["min_effect"] == 0.3
    git("checkout", "main")
    configure(more="metrics: {primary: ndcg@3, threshold: 0.9}")
    accept()
    git("checkout", "change")
    assert verdict() == "pass"


def test_a_branch_cannot_leave_the_baseline_for_a_run_of_the_merge_base():
    reword(10)
    configure(more="gate: {against: HEAD}")
    done = gate()
    assert done.code == 2
    assert "gate.against is ignored" in done.text


@pytest.mark.slow
def test_with_no_merge_base_the_tip_stands_in(monkeypatch, tmp_path):
    configure(miss=DROP)
    accept()
    git("clone", "--depth=1", "--no-single-branch", f"file://{tmp_path}/work", tmp_path / "ci")
    monkeypatch.chdir(tmp_path / "ci/evals/rag")
    done = ragci("gate", "gate.baseline_ref=origin/main")
    assert done.text.startswith("ACCEPTED")
    assert "no merge base" in done.text


def test_a_stored_acceptance_still_applies():
    git("checkout", "main")
    samples = ROOT / "tests/formats/v1/acceptance"
    shutil.copy(samples / "target.json", BASELINE)
    commit()
    git("checkout", "-B", "change")
    for path in (BASELINE, ACCEPTANCE):
        shutil.copy(samples / path.name, path)
    configure(miss=DROP)
    assert verdict() == "accepted"
