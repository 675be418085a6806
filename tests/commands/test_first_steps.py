import subprocess
from pathlib import Path

import pytest

from tests.support import ragci, write


def test_the_demo_measures_a_block_and_a_pass_and_leaves_nothing():
    done = ragci("demo", "format=json")
    full, six = (done.json[part]["comparisons"][0] for part in ("full", "six_questions"))
    assert (done.code, full["metric"], full["n"], full["verdict"]) == (
        0,
        "recall@3",
        144,
        "regression",
    )
    assert (six["n"], six["worse"], six["verdict"]) == (6, 1, "inconclusive")
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_the_demo_ignores_the_project_it_is_run_in():
    write("ragci.yaml", "gate: {min_effect: 0.9}")
    assert "Exit code 1" in ragci("demo").out


def test_init_baseline_gate():
    assert [ragci(word).code for word in ("init", "baseline", "gate")] == [0, 0, 0]
    assert ragci("gate", "adapter.index.chunk_size=20").code == 1
    subprocess.run(["git", "init", "-q"], check=True)
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard", ".ragci"])
    assert listed.split() == [b".ragci/.gitignore", b".ragci/baseline.json"]


def test_init_overwrites_nothing():
    mine = [
        write(name, "# mine\n") for name in ("ragci.yaml", "ragci_adapter.py", "tests/golden.jsonl")
    ]
    assert len(ragci("init", "format=json").json["kept"]) == 3
    assert {path.read_text(encoding="utf-8") for path in mine} == {"# mine\n"}
