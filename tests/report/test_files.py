import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from ragci.report.files import REPORT
from ragci.report.outcome import LAST
from ragci.text.wording import printable
from tests.report.projects import (
    ALL_REPORTS,
    DOCUMENTS,
    HOSTILE,
    dictate,
    elsewhere,
    hostile_gate,
    stretch,
    write_corpus,
    write_project,
)
from tests.support import ROOT, numbers, ragci, scripted_project, write

FILES = ("report.md", "junit.xml", "metrics.txt", "report.json", "report.html")
BROKEN = numbers("miss", range(10))
SAMPLE = re.compile(r'ragci_\w+(\{\w+="[^"\s\\]*"(,\w+="[^"\s\\]*")*\})? -?[\d.e+-]+')


def report(name):
    return Path(".ragci", name).read_text(encoding="utf-8")


def junit_outcomes():
    cases = ElementTree.parse(".ragci/junit.xml").iter("testcase")
    return {case.get("name"): case[0].tag if len(case) else "passed" for case in cases}


@pytest.fixture
def project():
    scripted_project(40)
    ragci("baseline")


def test_every_report_says_the_same(project):
    done = ragci("gate", BROKEN, ALL_REPORTS)
    title, tally = done.out.splitlines()[:2]
    assert done.code == 1
    assert title == (
        "REGRESSION: Don't merge. The pipeline finds 75% of the passages it needs (recall@5), "
        "down from 100%. That is very unlikely to be chance (p < 0.001)."
    )
    assert tally == "10 of 40 questions got worse. All 10 didn't get the document."
    for name in ("report.md", "junit.xml", "report.html"):
        text = report(name).replace("`", "").replace("&#39;", "'").replace("&lt;", "<")
        assert title in text
        assert tally in text
    assert 'ragci_mean{metric="recall@5"} 0.75\n' in report("metrics.txt")
    assert "ragci_regression 1\n" in report("metrics.txt")
    body = json.loads(report("report.json"))
    assert (body["title"], body["command"], body["status"]) == (title, "gate", "regression")
    for value, name in ((body, "report"), (body["result"], "output/gate")):
        jsonschema.validate(value, json.loads((ROOT / f"schemas/{name}.schema.json").read_bytes()))


def test_without_its_traces_the_baselines_chunks_are_read_from_the_corpus():
    write_project({"Where?": [stretch("a", 200, 300)]})
    dictate({"Where?": [stretch("a", 150, 350), stretch("b", 500, 550)]})
    ragci("baseline", "gate.probes=0")
    Path(".ragci/baseline.traces.json").unlink()
    write_corpus(DOCUMENTS | {"b": "Rewritten. " * 100})
    dictate({"Where?": elsewhere(2)})
    ragci("gate", "gate.probes=0")
    ragci("report", "report=html")
    page = report("report.html")
    assert stretch("a", 150, 350)["text"] in page
    assert "Rewritten" not in page


def test_of_many_slices_the_page_draws_those_that_lost_most():
    # Twelve large slices lose more questions, and a small one loses all of its own.
    scripted_project(242, strata=lambda n: {"team": f"t{n // 20}"})
    ragci("baseline")
    misses = numbers("miss", [n for n in range(242) if n % 20 < 3])
    ragci("gate", misses, "gate.slices=[team]", "report=html")
    page = report("report.html")
    assert re.findall(r'data-filter="team=(\w+)', page)[0] == "t12"
    drawn = re.findall(r'class="caption"><bdi>([^<]+)', page)
    assert drawn[:2] == ["recall@5", "recall@5 on team=t12"]
    assert len(drawn) == 6


def test_a_junit_case_fails_only_where_the_gate_does(project):
    assert ragci("gate", numbers("miss", [3]), "report=junit").code == 0
    assert junit_outcomes() == {"result": "passed", "recall@5": "passed"}
    assert ragci("gate", numbers("fail", range(9)), "report=junit").code == 2
    assert junit_outcomes()["result"] == "error"
    assert ragci("gate", BROKEN, "report=junit").code == 1
    failed = junit_outcomes()
    assert set(failed.values()) == {"failure"}
    assert len(failed) == 12
    assert "question q3: question 3" in failed


def test_report_writes_the_same_files_again_without_the_pipeline(project):
    ragci("gate", BROKEN, ALL_REPORTS)
    first = {name: report(name) for name in FILES}
    for name in ("rag.py", *(f".ragci/{name}" for name in FILES)):
        Path(name).unlink()
    ragci("diff")
    assert ragci("report", ALL_REPORTS).code == 0
    assert {name: report(name) for name in FILES} == first


def test_report_needs_a_result():
    done = ragci("report")
    assert done.code == 64
    assert "ragci gate" in done.text


@pytest.mark.parametrize("fault", ["golden.path=nothing.jsonl", "gate.alhpa=0.1"])
def test_a_gate_that_ends_in_an_error_leaves_no_green_report(project, fault):
    ragci("gate", ALL_REPORTS)
    assert ragci("gate", ALL_REPORTS, fault).code == 64
    assert junit_outcomes() == {"result": "error"}
    assert not any("PASS" in report(name) for name in FILES)
    assert ragci("report").out.startswith("ERROR")


def test_a_report_that_cannot_be_written_does_not_hide_a_regression(project):
    write("taken/file", "")
    done = ragci("gate", BROKEN, "report=[markdown,junit]", "report.markdown.path=taken")
    assert done.code == 1
    assert "taken" in done.err
    assert junit_outcomes()["result"] == "failure"


def test_the_flags_name_the_files(project):
    ragci("gate", "--markdown", "out/a.md", "--report", "out/a.html")
    assert {path.name for path in Path("out").iterdir()} == {"a.md", "a.html"}


def test_a_run_has_every_report(project):
    assert ragci("run", numbers("fail", [1]), ALL_REPORTS).code == 0
    assert "ragci_unscored 1\n" in report("metrics.txt")
    assert "the index is down" in report("report.md")
    assert "question 39" in report("report.html")


def test_users_text_stays_text():
    done = hostile_gate(ALL_REPORTS)
    assert done.code == 1
    outputs = [done.out, ragci("diff").out, *map(report, FILES[:3])]
    assert not any(re.search("[\x00\x07\x1b\u202e]", text) for text in outputs)
    assert "[red]rich[/red]" in outputs[1]
    names = list(junit_outcomes())
    for n, text in enumerate(HOSTILE):
        assert f"question q{n}: {printable(' '.join(text.split()))}" in names
    lines = report("metrics.txt").splitlines()
    assert all(line.startswith("# ") or SAMPLE.fullmatch(line) for line in lines)
    worse = json.loads(report("report.json"))["result"]["worse"]
    assert sorted(row["question"] for row in worse) == sorted(HOSTILE)
    assert "<img" not in report("report.html")
    assert report("report.html").count("</script>") == 4


def test_files_of_the_first_version_still_open():
    samples = ROOT / "tests/formats/v1"
    assert REPORT.read(samples / "report.json").result["causes"][0]["questions"] == 6
    Path(".ragci").mkdir()
    shutil.copy(samples / "last.json", ".ragci")
    assert LAST.read(samples / "last.json").view.status == "regression"
    assert "6 of 6 didn't get the document" in ragci("report", ALL_REPORTS).text


@pytest.mark.parametrize("words", ["power", "golden check", "judge log", "golden anchor"])
def test_any_command_replaces_the_page_when_asked_and_keeps_the_last_result(words):
    scripted_project(10)
    ragci("baseline", "report=html")
    ragci(*words.split(), "report=html")
    assert f"ragci {words} ·" in Path(".ragci/report.html").read_text(encoding="utf-8")
    assert "`ragci baseline`" in ragci("report").text


def test_the_reports_of_the_project_file_are_left_to_the_main_commands():
    scripted_project(10)
    with Path("ragci.yaml").open("a", encoding="utf-8") as file:
        file.write("\nreport: {markdown: {path: gate.md}}\n")
    ragci("baseline")
    before = Path("gate.md").read_bytes()
    ragci("power", "report=html")
    assert Path("gate.md").read_bytes() == before


def test_a_result_of_the_second_version_keeps_its_questions():
    Path(".ragci").mkdir()
    shutil.copy(ROOT / "tests/formats/v2/last.json", ".ragci")
    assert ragci("report", ALL_REPORTS).code == 0
    assert "rank 1 -&gt; -; document not retrieved" in report("junit.xml")
    assert "question 7" in report("report.html")


def test_a_broken_rule_has_its_own_junit_case(project):
    ragci("gate", "gate.limits.context_chars=1", "report=junit")
    outcomes = junit_outcomes()
    assert outcomes["limit:context_chars"] == "failure"
    assert outcomes["recall@5"] == "passed"


def test_markdown_folds_the_questions_after_the_first_ten(project):
    ragci("gate", numbers("miss", range(30)), "report=markdown")
    shown, folded = report("report.md").split("<details><summary>20 more</summary>")
    assert shown.count("| question ") == 1 + 10
    assert folded.count("| question ") == 1 + 20


def test_a_command_with_no_figures_of_its_own_gives_those_of_its_result(project):
    ragci("blame", BROKEN, "report=metrics")
    assert 'ragci_blame{key="comparison.candidate"} 0.75\n' in report("metrics.txt")
