import json
import subprocess
from pathlib import Path

from tests.support import numbers, ragci, scripted_project, write

PIPELINE = ["adapter.file=rag.py", "adapter.query.fail=[]", "metrics.primary=mrr@3"]


def commit():
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "change"]):
        subprocess.run([*git, *command], check=True)


def without_a_project_file():
    scripted_project(20)
    Path("ragci.yaml").unlink()
    assert ragci("baseline", *PIPELINE, numbers("miss", [])).code == 0
    assert ragci("run", *PIPELINE, numbers("miss", range(8))).code == 0


def test_with_no_pipeline_the_latest_run_is_judged_on_its_own_primary():
    without_a_project_file()
    done = ragci("gate", "format=json")
    assert (done.code, done.json["comparisons"][0]["metric"]) == (1, "mrr@3")
    assert " old" in done.err


def test_the_latest_run_must_be_from_this_commit():
    commit()
    without_a_project_file()
    commit()
    done = ragci("gate")
    assert (done.code, "another commit" in done.text) == (2, True)
    assert ragci("gate", "gate.run=.ragci/run.json").code == 1


def test_a_saved_run_needs_no_adapter_and_can_get_new_metrics():
    scripted_project(20)
    ragci("run", numbers("miss", range(5)), "runner.out=saved.json")
    write("rag.py", "raise SystemExit('must not be imported')")
    done = ragci("run", "gate.run=saved.json", "metrics.primary=precision@2", "format=json")
    assert done.json["metrics"]["precision@2"]["mean"] == 0.375
    assert ragci("baseline", "gate.run=saved.json").code == 0
    assert ragci("gate", "gate.run=saved.json").code == 0


def test_the_record_holds_what_is_needed_to_repeat_it():
    commit()
    scripted_project(3)
    ragci("run", "seed=7")
    record = json.loads(Path(".ragci/run.json").read_bytes())
    info = record["info"]
    assert (info["config"]["seed"], len(info["commit"])) == (7, 40)
    assert {"golden", "adapter.file"} <= info["fingerprints"].keys()
    assert "ragci" in info["versions"]
    assert (
        record["observations"][2]["trace"]["retrieval"]["steps"][0]["chunks"][0]["doc_id"] == "d2"
    )
