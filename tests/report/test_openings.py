"""Every report opens with the decision, the size and the certainty, and then keeps to them."""

import re
from pathlib import Path

import pytest

from ragci.metrics.answers import ANSWER_METRICS
from ragci.metrics.catalog import AMOUNTS
from ragci.metrics.retrieval import MEASURES
from ragci.report.metric_words import WORDS, percent
from tests.gate import test_declines
from tests.hosts.repository import git
from tests.report.projects import ALL_REPORTS
from tests.support import numbered_cases, numbers, ragci, scripted_project, write, write_jsonl

MISSED = range(180, 200)
"""By the baseline, which so finds 90%."""


def missing(*more):
    return numbers("miss", [*MISSED, *more])


@pytest.fixture
def project():
    scripted_project(200, strata=lambda n: {"lang": "de" if n < 20 else "en"})
    assert ragci("baseline", missing()).code == 0


def report(name):
    return Path(".ragci", name).read_text("utf-8")


TRADE = numbers("miss", [*range(8), *range(188, 200)])
OPENINGS = {
    "a drop": (
        [missing(*range(50, 70))],
        1,
        "REGRESSION: Don't merge. The pipeline finds 80% of the passages it needs (recall@5), "
        "down from 90%. That is very unlikely to be chance (p < 0.001).",
    ),
    "a slice": (
        [TRADE, "gate.slices=[lang]"],
        1,
        "REGRESSION: Don't merge. On the 20 questions tagged lang=de, the pipeline finds 60% of "
        "the passages it needs (recall@5), down from 100%. That is unlikely to be chance "
        "(p = 0.016).",
    ),
    "the floor": (
        [missing(), "gate.floor=0.95"],
        1,
        "REGRESSION: Don't merge. The pipeline finds 90% of the passages it needs (recall@5). "
        "It must be at least 95% (gate.floor), whatever the baseline.",
    ),
    "a gain": (
        [],
        0,
        "IMPROVED: OK to merge. The pipeline finds 100% of the passages it needs (recall@5), up "
        "from 90%. That is very unlikely to be chance (p < 0.001).",
    ),
    "no change": (
        [missing()],
        0,
        "PASS: OK to merge. The pipeline finds 90% of the passages it needs (recall@5), as "
        "before. None of the 200 questions changed its score.",
    ),
    "a small real drop": (
        [missing(*range(50, 57)), "gate.min_effect=0.1"],
        0,
        "PASS: OK to merge. The pipeline finds 86.5% of the passages it needs (recall@5), down "
        "from 90%. That is very unlikely to be chance (p = 0.008), but it is under the 10 points",
    ),
    "doubt that blocks": (
        [missing(50, 51, 52), "gate.on_inconclusive=untrustworthy"],
        2,
        "INCONCLUSIVE: Don't merge until a drop is ruled out. The pipeline finds 88.5% of the "
        "passages it needs (recall@5), down from 90%. That may be chance, and a drop of up to "
        "3.5 points can't be ruled out.",
    ),
    "a crash": (
        [missing(), numbers("fail", [50])],
        2,
        "UNTRUSTWORTHY: Don't merge yet, as this result can't be relied on. The pipeline failed "
        "on 1 of 200 questions",
    ),
}


@pytest.mark.parametrize(("overrides", "code", "opening"), OPENINGS.values(), ids=OPENINGS)
def test_a_gate_opens_with_its_decision_and_keeps_to_it(project, overrides, code, opening):
    done = ragci("gate", ALL_REPORTS, *overrides)
    title, page = done.out.splitlines()[0], report("report.html")
    assert done.code == code
    assert title.startswith(opening)
    assert title in report("junit.xml").replace("&lt;", "<")
    assert title in report("report.md").splitlines()[0].replace("`", "").replace("&lt;", "<")
    assert "recall@5 is the share of" in page
    assert sum(len(line) // 80 + 1 for line in done.out.splitlines() if "miss=" not in line) <= 24
    assert not re.search(r"stratum|(?<!gate\.)min_effect", done.out)
    if p_value := re.search(r"\(p (?:= |(<) )([\d.]+)\)", title):
        assert (
            f" {p_value[1] or ''}{p_value[2]} "
            in report("report.md").replace("&lt;", "<").partition("---")[2]
        )
    if code:
        assert not re.search(r"\b(pass|improved)$", done.out, re.MULTILINE)
        assert 'class="interval good"' not in page
    if code == 2:
        assert not re.search(
            r'<testcase classname="ragci.gate.metrics"[^>]*/>', report("junit.xml")
        )


def test_inconclusive_says_that_it_did_not_block_and_leaves_sizing_to_power(project):
    done = ragci("gate", missing(50, 51, 52), "report=json")
    assert done.out.startswith("INCONCLUSIVE: Not blocked")
    assert "`ragci power` says how many questions" in done.out
    assert "3 of 200 questions got worse" in done.out
    assert '"questions_needed": null' not in report("report.json")


def test_a_second_metric_that_blocks_is_the_one_in_the_title(project):
    write("rag.py", Path("rag.py").read_text("utf-8").replace("text of", "more text of"))
    title, *lines = ragci("gate", "gate.metrics=[context_chars]").out.splitlines()
    assert title.startswith("REGRESSION: Don't merge. The pipeline retrieves 72.5 characters a")
    assert "200 of 200 questions got worse on context_chars." in " ".join(lines)


def test_failures_on_new_questions_are_the_title(project):
    write_jsonl("tests/golden.jsonl", numbered_cases(230))
    done = ragci("gate", missing(), numbers("fail", range(200, 230)), "gate.count_failures=true")
    assert done.out.startswith("REGRESSION: Don't merge. The pipeline failed on 30 of 230")


def test_an_accepted_rise_in_declines_is_the_title():
    git("init", "-b", "main")
    test_declines.project()
    polite = "+metrics.custom.polite={_target_:qa.Polite}", "metrics.primary=polite"
    ragci("baseline", *polite)
    git("add", "--all")
    git("commit", "-m", "Start")
    git("checkout", "-b", "change")
    changed = *polite, "adapter.query.silent=8"
    accepted = ragci("accept", "reason=Safer", *changed)
    for done in (accepted, ragci("gate", "gate.baseline_ref=main", *changed)):
        assert "answers 20% of the answerable questions" in done.out.splitlines()[0]


def test_a_run_shows_few_metrics_unless_they_are_named(project):
    def shown(*overrides):
        return re.findall(r"^(\w+)(?:@5)? +[\d.,]+ +\[", ragci("run", *overrides).out, re.MULTILINE)

    assert shown() == ["recall", "latency_ms", "context_chars"]
    assert shown("metrics.names=[hit,map]") == ["recall", "hit", "map"]
    assert "hit@5" in ragci("run", "format=json").json["metrics"]
    assert "hit@5" not in ragci("gate").out


def test_every_built_in_metric_has_words():
    assert WORDS.keys() == {*MEASURES, *AMOUNTS, *ANSWER_METRICS}


@pytest.mark.parametrize(
    ("share", "text"), [(0.64, "64%"), (0.6444, "64.4%"), (1, "100%"), (0, "0%"), (0.0004, "0.04%")]
)
def test_a_percentage_has_the_digits_of_the_table(share, text):
    assert percent(share) == text


def test_a_run_with_answers_and_slices_fits_one_screen():
    labels = {"reference_answer": lambda _: "right", "must_contain": lambda _: ["right"]}
    scripted_project(40, strata=lambda n: {"team": f"t{n % 8}"}, **labels)
    answer = "\n    def answer(self, query, trace, config):\n        return query\n"
    write("rag.py", Path("rag.py").read_text("utf-8") + answer)
    done = ragci("run", numbers("miss", range(9)))
    assert "answer_recall" in done.out
    assert sum(len(line) // 80 + 1 for line in done.out.splitlines()) <= 24


def test_a_run_shows_its_slices_with_their_intervals_and_sizes(project):
    out = ragci("run", missing(*range(10))).out
    assert re.search(r"recall@5 on lang=de +0.500 +\[0.\d+, 0.\d+\] +20 ", out)


def test_a_gain_counts_the_questions_that_got_better_first(project):
    title, *others = ragci("gate", numbers("miss", [50])).out.splitlines()
    assert title.startswith("IMPROVED")
    assert any(
        line.startswith("20 of 200 questions got better, and 1 got worse") for line in others
    )


def test_the_gate_and_the_diff_list_the_same_questions_with_the_primarys_first():
    scripted_project(40, reference_answer=lambda _: "right")
    answer = """
    def answer(self, query, trace, config):
        return "wrong" if config["miss"] and int(query.split()[1]) < 10 else "right"
"""
    write("rag.py", Path("rag.py").read_text("utf-8") + answer)
    write("ragci.yaml", Path("ragci.yaml").read_text("utf-8") + "\nmetrics: {primary: recall@5}\n")
    ragci("baseline")
    worse = ragci("gate", numbers("miss", range(30, 40)), "format=json").json["worse"]
    assert [row["metric"] for row in worse] == ["recall@5"] * 10 + ["answer_recall"] * 10
    questions = ragci("diff", "format=json").json["questions"]
    assert [row["id"] for row in questions] == [row["id"] for row in worse]
