"""`ragci.Project`: the commands from Python."""

import subprocess
import sys
from pathlib import Path

import pytest
from hydra import compose, initialize

import ragci as api
from tests.support import numbered_cases, numbers, ragci, scripted_project, write, write_jsonl

HELPED = """
from pathlib import Path
import helper

def retrieve(query):
    number = int(query.split()[1])
    prefix = Path("prefix.txt").read_text()
    return [{"doc_id": f"{prefix}{number}" if number >= helper.MISSES else "x", "text": "text"}]
"""


def helped_project(folder, misses):
    write_jsonl(f"{folder}/tests/golden.jsonl", numbered_cases(40))
    write(f"{folder}/ragci.yaml", "adapter: {file: rag.py}")
    write(f"{folder}/rag.py", HELPED)
    write(f"{folder}/prefix.txt", "d")
    write(f"{folder}/helper.py", f"MISSES = {misses}")
    return api.Project(folder)


def test_each_project_has_its_own_files_and_code_and_sees_edits():
    here, path = Path.cwd(), list(sys.path)
    one, other = helped_project("one", 10), helped_project("other", 20)
    assert one.baseline().metrics["recall@5"].mean == 0.75
    assert other.run().metrics["recall@5"].mean == 0.5
    assert one.gate("report=markdown")
    write("one/helper.py", "MISSES = 30")
    blocked = one.gate()
    assert not blocked
    assert blocked.exit_code == 1
    assert blocked.verdict == "regression"
    assert other.gate().exit_code == 2
    assert Path("one/.ragci/report.md").is_file()
    assert sorted(here.iterdir()) == [here / "one", here / "other"]
    assert Path.cwd() == here
    assert sys.path == path


def test_a_result_has_the_fields_of_the_json_output():
    scripted_project(40)
    ragci("baseline")
    result = api.Project(overrides=[numbers("fail", range(9))]).gate()
    printed = ragci("gate", numbers("fail", range(9)), "format=json")
    assert result.exit_code == printed.code == 2
    assert isinstance(result, api.GateResult)
    assert all(hasattr(result, field) for field in printed.json)
    assert repr(result) == result.text
    assert api.Project().plan("gate").dry_run
    assert result.missing[0].ids == printed.json["missing"][0]["ids"]
    with pytest.raises(api.InputError, match="min_effect"):
        api.Project().gate("gate.min_efect=1")


def test_it_works_inside_the_users_own_hydra():
    scripted_project(10)
    with initialize(version_base="1.3"):
        assert api.Project().run().failed == 0
        assert compose(overrides=["+a=1"]).a == 1


@pytest.mark.slow
def test_a_failed_assertion_prints_the_gates_text():
    helped_project("evals", 0).baseline()
    write("evals/helper.py", "MISSES = 20")
    write(
        "test_it.py",
        "import ragci\ndef test():\n assert ragci.Project('evals').gate().exit_code == 0",
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "test_it.py"], capture_output=True, text=True
    )
    for line in api.Project("evals").gate().text.splitlines()[:8]:
        assert line in done.stdout


def test_evaluate_checks_first_and_closes_what_it_built():
    closed = []

    class Retriever:
        def retrieve(self, query, index, config):
            return []

        def close(self):
            closed.append(self)

    golden = write_jsonl("golden.jsonl", numbered_cases(3, reference_answer=str))
    with pytest.raises(ValueError, match="token_f1 needs answers"):
        api.evaluate(Retriever, golden, metrics=["token_f1"])
    api.evaluate(Retriever, golden)
    api.evaluate(Retriever(), golden)
    assert len(closed) == 2
