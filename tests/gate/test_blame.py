from pathlib import Path

import numpy as np
import pytest

from ragci.explain.blame_search import Reverts, sample_size
from ragci.stats.rule import Paired, Rule
from tests.hosts.repository import git
from tests.support import numbered_cases, numbers, ragci, scripted_project, write, write_jsonl

QUESTIONS = 120
PIPELINE = """
def retrieve(query, index, config):
    n, (a, b, c) = int(query.split()[1]), (config.get(key, 0) for key in "abc")
    with open("calls", "a") as calls:
        calls.write(".")
    if {invalid}:
        raise ValueError("b needs a")
    return [{{"doc_id": "other" if {misses} else f"d{{n}}"}}]
"""
CHANGED = "adapter: {file: rag.py, query: {a: 1, b: 1, c: 1}}"


def project(misses, invalid="False", before="a: 0, b: 0, c: 0", more=""):
    """With a baseline, and three settings changed since."""
    write_jsonl("tests/golden.jsonl", numbered_cases(QUESTIONS, strata=lambda n: {"part": n // 20}))
    write("rag.py", PIPELINE.format(misses=misses, invalid=invalid))
    write("ragci.yaml", f"adapter: {{file: rag.py, query: {{{before}}}}}\n{more}")
    assert ragci("baseline").code == 0
    write("ragci.yaml", f"{CHANGED}\n{more}")


def blame(*words):
    write("calls", "")
    done = ragci("blame", "format=json", "runner.retries=0", *words)
    assert done.code == 0, done.text
    assert done.json["evaluations"] == Path("calls").stat().st_size
    return done.json


def effects(result):
    return {row["key"][-1]: row["effect"] for row in result["settings"]}


def test_it_names_the_culprit_and_leaves_the_gates_files_alone():
    project("(b and n < 30) or (c and n in (50, 51))")
    assert "ragci blame" in ragci("gate").text
    files = {path: path.read_bytes() for path in Path(".ragci").rglob("*") if path.is_file()}
    result = blame()
    assert result["settings"][0]["key"] == "adapter.query.b"
    assert effects(result) == pytest.approx({"b": -30 / 120, "c": -2 / 120, "a": 0})
    assert result["settings"][0]["ci_low"] < -0.25 < result["settings"][0]["ci_high"] < 0
    assert result["evaluations"] < 2 * QUESTIONS
    assert "adapter.query.b caused the drop" in ragci("blame").text
    assert files == {p: p.read_bytes() for p in Path(".ragci").rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("misses", "finding", "culprits"),
    [
        ("a and b and n < 30", "only_together", "ab"),
        ("(a or b) and n < 30", "revert_together", ""),
        ("(a and n < 30) or (b and n >= 100)", "settings", "ab"),
        ("(a and n < 20) or (b and n >= 100) or (not c and 40 <= n < 60)", "settings", "ab"),
        ("not a and n < 30", "no_drop", ""),
    ],
)
def test_how_the_settings_combine(misses, finding, culprits):
    project(misses)
    ragci("gate")
    result = blame()
    assert result["finding"] == finding
    assert "".join(sorted(key[-1] for key in result["culprits"])) == culprits
    assert result["evaluations"] < 2 * QUESTIONS


def test_a_setting_that_is_invalid_alone_is_reverted_with_the_one_that_needs_it():
    project("a and n < 30", invalid="b and not a")
    ragci("gate")
    first = blame()["settings"][0]
    assert first["key"] == "adapter.query.a"
    assert first["reverted_with"] == "adapter.query.b"
    assert first["effect"] == pytest.approx(-0.25)
    assert "b needs a" in first["problem"]


@pytest.mark.slow
def test_a_setting_that_makes_the_pipeline_fail_is_blamed():
    project("False", invalid="c and n < 40")
    ragci("gate")
    result = blame()
    assert result["culprits"] == ["adapter.query.c"]
    assert result["failed"] == 40


@pytest.mark.slow
def test_a_secret_is_not_reverted():
    project("b and n < 30", before="a: 0, b: 0, c: 0, api_key: hunter2hunter2")
    ragci("gate")
    result = blame()
    assert result["culprits"] == ["adapter.query.b"]
    assert result["settings"][-1]["effect"] is None
    assert "secret" in result["settings"][-1]["problem"]


@pytest.mark.parametrize("config", [CHANGED, CHANGED.replace("1", "0")])
@pytest.mark.slow
def test_a_drop_from_the_code_is_not_put_on_a_setting(config):
    project("False")
    write("rag.py", PIPELINE.format(misses="n < 30", invalid="False"))
    write("ragci.yaml", config)
    ragci("gate")
    result = blame()
    assert result["finding"] == "elsewhere"
    assert bool(result["evaluations"]) == (config == CHANGED)
    assert "file rag.py" in ragci("blame").text


@pytest.mark.slow
def test_it_explains_the_slice_that_blocked():
    project("(a and n < 12) or (not b and n >= 100)", more="gate: {slices: [part]}")
    assert ragci("gate").code == 1
    result = blame()
    assert result["comparison"]["slice"] == "part=0"
    assert effects(result)["a"] == pytest.approx(-0.6)


@pytest.mark.slow
def test_it_takes_the_gates_overrides_until_the_config_is_edited():
    project("c == 2 and n < 30")
    assert ragci("gate", "adapter.query.c=2").code == 1
    assert blame()["culprits"] == ["adapter.query.c"]
    write("ragci.yaml", CHANGED)
    result = blame()
    assert result["finding"] == "no_drop"
    assert result["evaluations"] > QUESTIONS


@pytest.mark.slow
def test_a_run_of_other_code_is_not_reused():
    project("False")
    ragci("gate")
    write("rag.py", PIPELINE.format(misses="a and n < 30", invalid="False"))
    assert blame()["culprits"] == ["adapter.query.a"]


@pytest.mark.slow
def test_a_dry_run_asks_nothing_and_gives_an_upper_limit():
    project("a and b and n < 30")
    ragci("gate")
    write("calls", "")
    planned = ragci("blame", "dry_run=true", "format=json").json["evaluations"]
    assert not Path("calls").stat().st_size
    assert blame()["evaluations"] <= planned < 2 * QUESTIONS


@pytest.mark.slow
def test_it_compares_with_the_merge_base_as_the_gate_did():
    project("b and n < 30")
    write(".gitignore", "calls\n.ragci\n")
    write("ragci.yaml", CHANGED.replace("1", "0"))
    Path(".ragci/baseline.json").unlink()
    git("init", "-b", "main")
    git("add", ".")
    git("commit", "-m", "Start")
    write("ragci.yaml", CHANGED)
    planned = ragci("blame", "gate.against=main", "dry_run=true", "format=json")
    assert len(planned.json["settings"]) == 3
    assert not Path(".ragci/against").exists()
    assert ragci("gate", "gate.against=main").code == 1
    assert blame()["culprits"] == ["adapter.query.b"]


@pytest.mark.slow
def test_its_own_run_counts_a_failed_trial_as_the_gate_does():
    every_other_call = "b and n < 60 and __import__('os').path.getsize('calls') % 2"
    project("False", every_other_call, more="runner: {repeats: 2, retries: 0, concurrency: 1}")
    assert blame()["comparison"]["candidate"] == pytest.approx(0.75)


def test_without_a_baseline_it_says_what_to_run():
    ragci("init")
    done = ragci("blame")
    assert done.code == 2
    assert "ragci baseline" in done.text


def test_it_finds_a_culprit_among_settings_that_reshuffle_more_than_it_breaks():
    found = covered = 0
    for seed in range(100):
        rng, count = np.random.default_rng(seed), 3 + seed % 3
        keys, latent = list("abcde"[:count]), rng.normal(0.7, 1, 470)
        moves = {key: rng.normal(0, 0.2, 470) for key in keys} | {"b": rng.normal(-0.35, 0.1, 470)}

        def scores(reverted, at=slice(None), latent=latent, moves=moves):
            return 1.0 * (latent + sum(moves[key] for key in moves if key not in reverted) > 0)[at]

        paired = Paired(scores(keys), scores([]))
        size = sample_size(470, count, 2)
        result = Reverts(paired, size, scores, Rule(0.05, 0.02, 200, seed)).blame(keys)
        (planted,) = [effect for effect in result.settings if effect.key == "b"]
        found += result.settings[0] is planted
        covered += planted.ci_low <= (paired.after - scores(["b"])).mean() <= planted.ci_high
    assert found >= 95
    assert covered >= 92


def test_it_explains_a_gate_that_blocked_on_declines():
    write_jsonl("tests/golden.jsonl", numbered_cases(30, must_not_contain=lambda _: ["refund"]))
    write("rag.py", "def answer(query, trace, config):\n    return 'Yes.' * (1 - config['b'])\n")
    write("ragci.yaml", "adapter: {file: rag.py, query: {a: 0, b: 0}}\nmetrics.primary: checks")
    ragci("baseline")
    assert ragci("gate", "adapter.query.b=1").code == 1
    assert ragci("blame", "format=json").json["culprits"] == ["adapter.query.b"]


APPLICATION = """
import pathlib, tomllib, ranking

HOME = {home}
SETTINGS = tomllib.loads((HOME / "settings.toml").read_text())

def retrieve(query, index, config):
    n = int(query.split()[1])
    is_lost = n < SETTINGS["skip"] or n >= ranking.LAST
    return [{{"doc_id": "other" if is_lost else f"d{{n}}"}}][: config["top_k"]]
"""


def application(home="pathlib.Path(__file__).parent"):
    """With a harmful edit to its settings, and an uncommitted, harmless one to a constant."""
    write_jsonl("tests/golden.jsonl", numbered_cases(30))
    write("ragci.yaml", "adapter: {file: rag.py}")
    write("rag.py", APPLICATION.format(home=home))
    write("settings.toml", "skip = 0")
    write("ranking.py", "LAST = 100")
    write(".gitignore", "__pycache__")
    git("init", "-b", "main")
    assert ragci("baseline").code == 0
    git("add", ".")
    git("commit", "-m", "Start")
    write("settings.toml", "skip = 12")
    git("commit", "-am", "Skip some")
    write("ranking.py", "from limits import LAST")
    write("limits.py", "LAST = 200")
    assert ragci("gate", "adapter.query.top_k=3").code == 1


@pytest.mark.slow
def test_it_reverts_a_file_of_the_application_and_leaves_the_working_tree_alone():
    application()
    files = {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}
    result = ragci("blame", "format=json").json
    assert result["culprits"] == ["file settings.toml"]
    first, *others = result["settings"]
    assert (first["before"], first["after"]) == ("skip = 0", "skip = 12")
    assert first["effect"] == pytest.approx(-0.4)
    assert {row["key"]: row["effect"] for row in others} == {
        "adapter.query.top_k": 0,
        "file ranking.py": 0,
    }
    assert files == {path: path.stat().st_mtime_ns for path in files}


@pytest.mark.slow
def test_a_file_that_is_read_by_an_absolute_path_is_not_cleared():
    application(home=f"pathlib.Path({str(Path.cwd())!r})")
    rows = {row["key"]: row for row in ragci("blame", "format=json").json["settings"]}
    assert rows["file settings.toml"]["effect"] is None


@pytest.mark.parametrize(
    ("rule", "metric"),
    [({"must_pass": True}, "recall@5"), ({"forbidden_documents": ["other"]}, "no_forbidden")],
)
def test_it_explains_a_rule_that_one_question_broke(rule, metric):
    project("b and n == 3")
    cases = numbered_cases(20)
    write_jsonl("tests/golden.jsonl", [*cases[:3], cases[3] | rule, *cases[4:]])
    assert ragci("baseline", "adapter.query.b=0", "adapter.query.c=0").code == 0
    result = blame()
    assert result["blocks"]
    assert result["comparison"]["metric"].startswith(metric)
    assert result["culprits"] == ["adapter.query.b"]


def test_a_setting_named_like_a_key_is_no_secret():
    project("config['sort_key'] == 'date' and n < 30", before="sort_key: score")
    write("ragci.yaml", "adapter: {file: rag.py, query: {sort_key: date}}")
    assert blame()["culprits"] == ["adapter.query.sort_key"]


def test_a_drop_is_explained_before_a_broken_rule():
    scripted_project(40, must_pass=lambda n: n == 3)
    ragci("baseline")
    changes = numbers("miss", range(20, 35)), numbers("fail", [3]), "runner.retries=0"
    assert ragci("blame", *changes, "format=json").json["culprits"] == ["adapter.query.miss"]
