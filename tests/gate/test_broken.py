"""What is plainly broken needs no p-value, and is red with default settings."""

from pathlib import Path

import pytest

from tests.gate import handbook
from tests.support import numbered_cases, numbers, ragci, scripted_project, write, write_jsonl

ANSWERING = """
class Answers:
    def retrieve(self, query, index, config):
        return [{"doc_id": "d" + query.split()[1], "text": "The sky is blue."}]

    def answer(self, query, trace, config):
        if config["say"] == "raise":
            raise RuntimeError("no key")
        return config["say"]
"""


def gate(*overrides):
    """The exit code under the CI templates, and the kinds of the findings that aren't notes."""
    done = ragci("gate", "format=json", "gate.warn_code=3", *overrides)
    return done.code, [f["kind"] for f in done.json["findings"] if f["severity"] != "note"]


def recorded(count, *overrides, **fields):
    scripted_project(count, **fields)
    assert ragci("baseline", *overrides).code == 0


def test_green_yellow_and_red():
    recorded(40, numbers("miss", range(10)))
    assert gate(numbers("miss", range(10))) == (0, [])
    assert gate(numbers("miss", range(11))) == (3, ["inconclusive"])
    assert gate() == (3, ["unrecorded_gain"])
    assert gate(numbers("miss", range(20))) == (1, ["drop"])
    assert ragci("gate").code == 0


def test_one_question_that_fails_on_every_try_is_never_a_pass():
    recorded(200)
    assert gate(numbers("fail", [7])) == (2, ["failed"])
    assert gate(numbers("fail", [7]), "gate.count_failures=true") == (1, ["failed"])
    assert ragci("accept", "reason=Known", numbers("fail", [7])).code == 0
    assert gate(numbers("fail", [7])) == (3, ["still_failing"])


@pytest.mark.parametrize(
    ("count", "groups", "lost", "code"),
    [(12, 12, 4, 1), (12, 12, 2, 3), (120, 6, 60, 1), (100, 10, 10, 3)],
)
def test_a_large_drop_needs_no_proof(count, groups, lost, code):
    recorded(count, group=lambda n: f"g{n * groups // count}")
    assert gate(numbers("miss", range(lost)))[0] == code


def test_gating_more_never_weakens_the_primary():
    recorded(36, strata=lambda n: {"topic": f"t{n % 4}", "half": f"h{n % 2}"})
    more = "gate.metrics=[mrr,ndcg,hit,precision,map]", "gate.slices=[topic,half]"
    alone, among = (
        ragci("gate", "format=json", numbers("miss", range(5)), *extra).json for extra in ((), more)
    )
    assert alone["comparisons"][0] == among["comparisons"][0]
    assert among["verdict"] == "regression"


def answering(**fields):
    scripted_project(10, **fields)
    write("rag.py", ANSWERING)
    write("ragci.yaml", "adapter: {file: rag.py, query: {say: It is blue}}\n")
    assert ragci("baseline").code == 0


@pytest.mark.parametrize(
    "labels",
    [{"reference_answer": lambda n: "blue"}, {"must_contain": lambda n: ["blue"]}],
    ids=["references", "checks"],
)
def test_answers_are_gated_by_default(labels):
    answering(**labels)
    assert gate() == (0, [])
    assert gate("adapter.query.say=It is red") == (1, ["drop"])
    assert gate("adapter.query.say=raise") == (2, ["failed"])
    assert "all_declined" in gate("adapter.query.say=I do not know.")[1]
    assert gate("runner.answers=false") == (2, ["answers_lost"])


def test_a_branchs_baseline_cannot_leave_the_answers_out():
    answering(reference_answer=lambda n: "blue")
    handbook.commit()
    ragci("baseline", "runner.answers=false")
    assert gate("gate.baseline_ref=main") == (2, ["stale_baseline"])


def test_with_no_labels_for_answers_none_is_asked_for_and_the_report_says_so():
    answering()
    done = ragci("gate", "adapter.query.say=raise")
    assert done.code == 0
    assert "Not tested: answers" in done.text


def test_a_service_that_only_retrieves_needs_no_answers():
    handbook.make("pages")
    replies = [{"id": r["id"], "chunks": r["chunks"]} for r in map(handbook.reply, range(56))]
    write_jsonl("replies.jsonl", replies)
    assert ragci("baseline").code == 0
    assert gate() == (0, [])


def test_a_lost_adapter_block_is_not_the_builtin_pipelines_test():
    handbook.make("pages")
    handbook.record(2)
    write("ragci.yaml", "corpus: {path: docs}\n")
    assert gate() == (2, ["adapter_lost"])


def test_a_baseline_of_zeros_is_refused_and_one_that_exists_is_red():
    recorded(10)
    assert ragci("baseline", numbers("miss", range(10))).code == 2
    stored = Path(".ragci/baseline.json").read_text("utf-8")
    write(".ragci/baseline.json", stored.replace('"scores":[1.0', '"scores":[0.0'))
    code, kinds = gate(numbers("miss", range(10)))
    assert code == 2
    assert kinds[0] == "zero_baseline"


def test_scraps_of_the_right_documents():
    handbook.make("pages")
    handbook.record(2)
    replies = list(map(handbook.reply, handbook.QUESTIONS))
    for reply in replies:
        reply["chunks"] = [{"doc_id": c["doc_id"], "text": c["text"][:20]} for c in reply["chunks"]]
    write_jsonl("replies.jsonl", replies)
    assert gate()[1][0] == "thin_chunks"


def test_half_the_corpus_is_deleted_though_no_question_needs_it():
    write_jsonl("corpus.jsonl", [{"doc_id": f"d{n}", "text": f"text of d{n}"} for n in range(20)])
    options = "corpus.path=corpus.jsonl", "gate.probes=0"
    recorded(10, *options)
    write_jsonl("corpus.jsonl", [{"doc_id": f"d{n}", "text": f"text of d{n}"} for n in range(10)])
    assert gate(*options) == (2, ["corpus_shrank"])


def test_recording_an_unchanged_pipeline_changes_nothing():
    recorded(10)
    before = Path(".ragci/baseline.json").read_bytes()
    write_jsonl("tests/golden.jsonl", numbered_cases(10)[::-1])
    assert ragci("baseline", "format=json", "runner.concurrency=2").code == 0
    assert Path(".ragci/baseline.json").read_bytes() == before
    assert ragci("diff", "diff.after=.ragci/baseline.json").code == 0
    ragci("baseline", "gate.min_effect=0.1")
    assert Path(".ragci/baseline.json").read_bytes() != before


def test_failures_do_not_make_a_good_baseline_look_poor():
    scripted_project(40)
    misses = numbers("miss", range(30, 38))
    assert ragci("baseline", misses).code == 0
    failing = numbers("fail", range(30))
    decision = ragci("gate", "format=json", "runner.retries=0", misses, failing).json
    kinds = [finding["kind"] for finding in decision["findings"]]
    assert "failed" in kinds
    assert "little_to_lose" not in kinds
