import json
from pathlib import Path

import pytest

from tests.support import (
    numbered_cases,
    numbers,
    ragci,
    read_jsonl,
    scripted_project,
    write,
    write_jsonl,
)

GOLDEN = "tests/golden.jsonl"


def recorded(count, *overrides, **fields):
    scripted_project(count, **fields)
    assert ragci("baseline", *overrides).code == 0


def test_a_real_drop_blocks_and_says_everything():
    recorded(100, numbers("miss", [99]))
    done = ragci("gate", numbers("miss", range(12)))
    assert done.code == 1
    for part in (
        "REGRESSION",
        "88%",
        "down from 99%",
        "12 of 100",
        "adapter.query.miss",
        "question 0",
    ):
        assert part in done.text


def test_one_of_six_is_inconclusive():
    recorded(6, numbers("miss", [0]))
    done = ragci("gate", numbers("miss", [0, 1]))
    assert done.code == 0
    for part in ("INCONCLUSIVE", "down from 83.3%", "up to 50 points", "`ragci power`"):
        assert part in done.text
    assert ragci("gate", numbers("miss", [0, 1]), "gate.on_inconclusive=untrustworthy").code == 2


def test_a_mistyped_baseline_path_gives_the_command_that_records_one():
    recorded(6)
    done = ragci("gate", "gate.baseline=basline.json")
    assert done.code == 2
    assert "ragci baseline gate.baseline=basline.json" in done.text


@pytest.mark.parametrize(("count", "failing", "code"), [(100, 8, 2), (10, 10, 2)])
def test_failures_never_pass_unseen(count, failing, code):
    recorded(count)
    done = ragci("gate", numbers("fail", range(failing)))
    assert done.code == code
    assert "ConnectionError: the index is down (rag.py:5)" in done.text
    assert all(f"q{n}" in done.text for n in range(failing))


def test_failures_can_be_counted_as_misses():
    recorded(100)
    done = ragci("gate", numbers("fail", range(8)), "gate.count_failures=true", "format=json")
    assert (done.code, done.json["comparisons"][0]["n"]) == (1, 100)


def test_a_drop_blocks_whatever_else_failed():
    recorded(100)
    assert ragci("gate", numbers("fail", range(20)), numbers("miss", range(50, 70))).code == 1


def test_a_failed_run_never_becomes_the_baseline():
    recorded(10)
    before = {path: path.read_bytes() for path in Path(".ragci").glob("baseline*")}
    done = ragci("baseline", numbers("fail", range(10)))
    assert (done.code, "Refused" in done.text) == (2, True)
    assert before == {path: path.read_bytes() for path in Path(".ragci").glob("baseline*")}


def test_added_questions_and_new_tags_leave_the_baseline_usable():
    recorded(50, strata=lambda n: {"tag": "old"})
    write_jsonl(GOLDEN, numbered_cases(55, strata=lambda n: {"tag": "new"})[::-1])
    assert ragci("gate", "format=json").json["added"] == 5
    assert ragci("gate", numbers("miss", range(10))).code == 1


@pytest.mark.parametrize("kind", ["removed", "edited"])
def test_dropping_the_questions_that_broke_does_not_pass(kind):
    recorded(100)
    cases = read_jsonl(GOLDEN)
    edited = [case | {"question": case["question"] + " now"} for case in cases[:10]]
    write_jsonl(GOLDEN, cases[10:] + (edited if kind == "edited" else []))
    done = ragci("gate", "format=json")
    assert (done.code, done.json["missing"][0]["kind"]) == (2, kind)


def test_a_stale_passage_is_missing():
    texts = {f"d{n}": f"text of d{n}" for n in range(10)}
    quotes = {"required_passages": lambda n: [{"doc_id": f"d{n}", "text": f"of d{n}"}]}
    write_jsonl("corpus.jsonl", [{"doc_id": d, "text": text} for d, text in texts.items()])
    recorded(10, "corpus.path=corpus.jsonl", **quotes)
    texts["d3"] = "rewritten"
    write_jsonl("corpus.jsonl", [{"doc_id": d, "text": text} for d, text in texts.items()])
    done = ragci("gate", "corpus.path=corpus.jsonl")
    assert done.code == 2
    assert "stale passage: the passage is no longer in d3 q3" in done.text


def test_a_slice_can_block_while_the_whole_passes():
    recorded(
        400, numbers("miss", range(100, 110)), strata=lambda n: {"lang": "ar" if n < 40 else "en"}
    )
    assert ragci("gate", numbers("miss", range(10))).code == 0
    done = ragci(
        "gate",
        numbers("miss", range(10)),
        "gate.slices=[lang]",
        "gate.metrics=[mrr]",
        "format=json",
    )
    comparisons = {(c["metric"], c["slice"]): c for c in done.json["comparisons"]}
    assert done.code == 1
    assert next(iter(comparisons)) == ("recall@5", None)
    assert comparisons["recall@5", "lang=ar"]["p_value"] == pytest.approx(2 * 5 / 2**10)
    typo = ragci("gate", "gate.slices=[lang=fr]")
    assert (typo.code, "Did you mean lang=" in typo.text) == (64, True)


def test_groups_are_resampled_whole():
    recorded(100, group=lambda n: f"g{n // 10}")
    done = ragci("gate", numbers("miss", range(10)), "format=json")
    assert (done.code, done.json["comparisons"][0]["groups"]) == (0, 10)


def test_overlapping_passages_group_and_documents_only_on_request():
    def passages(n):
        return [
            {
                "doc_id": f"d{n // 4}",
                "char_start": n // 2 * 100 + n % 2,
                "char_end": n // 2 * 100 + 50,
                "text": f"t{n}",
            }
        ]

    scripted_project(40, required_passages=passages)
    source = Path("rag.py").read_text(encoding="utf-8")
    write(
        "rag.py",
        source.replace('f"d{number}"', 'f"d{number // 4}"').replace(
            'f"text of {d}"', 'f"t{number}"'
        ),
    )
    assert ragci("baseline").code == 0
    for cluster, groups in (("group", 20), ("document", 10)):
        done = ragci("gate", f"stats.cluster={cluster}", "format=json")
        assert done.json["comparisons"][0]["groups"] == groups


def test_too_few_groups_are_untrustworthy_but_a_floor_still_blocks():
    recorded(4)
    assert ragci("gate").code == 2
    assert ragci("gate", numbers("miss", [0]), "gate.floor=0.9").code == 1


@pytest.mark.parametrize("change", ["metrics.threshold=0.9", "metrics.primary=recall@2"])
def test_another_definition_is_refused_and_the_command_shown_mends_it(change):
    recorded(10)
    refused = ragci("gate", change, "format=json")
    assert refused.code == 2
    assert ragci(*refused.json["next_steps"][0].split()[1:], change).code == 0
    assert ragci("gate", change).code == 0


def test_latency_blocks_only_within_one_job(monkeypatch):
    monkeypatch.setenv("CI_JOB_ID", "1")
    recorded(12)
    source = Path("rag.py").read_text(encoding="utf-8")
    write("rag.py", source.replace("number = int", "__import__('time').sleep(0.1); number = int"))
    assert ragci("gate", "gate.metrics=[latency_ms]").code == 1
    monkeypatch.setenv("CI_JOB_ID", "2")
    done = ragci("gate", "gate.metrics=[latency_ms]", "gate.max_growth=null")
    assert (done.code, "another job" in done.text) == (0, True)


def test_the_baseline_has_one_stable_line_a_question():
    recorded(30)
    first = Path(".ragci/baseline.json").read_text(encoding="utf-8")
    write_jsonl(GOLDEN, read_jsonl(GOLDEN)[::-1])
    ragci("baseline")
    second = Path(".ragci/baseline.json").read_text(encoding="utf-8")
    rows = [
        [line for line in text.splitlines() if line.startswith('{"id"')] for text in (first, second)
    ]
    assert rows[0] == rows[1]
    assert len(rows[0]) == len(json.loads(first)["questions"]) == 30
    assert "text of" not in first
