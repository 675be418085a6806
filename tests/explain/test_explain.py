import json
from collections import Counter
from pathlib import Path

import pytest

from tests.support import ragci, read_jsonl, write, write_jsonl

TOPICS = ["alder", "birch", "cedar", "dogwood", "elm", "fir", "gum", "hazel", "ivy", "oak", "pine"]
DOCUMENTS = {
    name: f"The {name} nursery opened in {1900 + n}. Its keeper waters {name} seedlings at dawn."
    for n, name in enumerate(TOPICS)
}
# A question's first word says what the pipeline does with it, and its last names the document.
ADAPTER = """
import pathlib

class Scripted:
    def build_index(self, corpus, config):
        self.log("build")
        return {d.doc_id: d.text for d in corpus if d.doc_id != "cedar"}

    def retrieve(self, query, index, config):
        self.log(query)
        how, name = query.split()[0], query.split()[-1]
        chunks = [{"doc_id": "filler", "text": f"filler {n}"} for n in range(60)]
        if how == "The":
            how, name = "first", query.split()[1]
        if how == "crash":
            raise ConnectionError("the index is down")
        rank = {"third": 3, "ninth": 9, "paraphrase": 60, "misled": 60}.get(how, 1)
        if name in index:
            text = index[name][:10] if how == "cut" else index[name]
            chunks[rank - 1] = {"doc_id": name, "text": text}
        if how == "copy":
            chunks[0] = {"doc_id": "news", "text": f"A copy: {name} started in 1906."}
        return chunks[: config["top_k"]]

    def answer(self, query, trace, config):
        self.log(query)
        how, text = query.split()[0], trace.all_chunks[0].text
        return {"wrong": "In 1066.", "misled": "In 1066.", "shy": "I don't know."}.get(how, text)

    def log(self, line):
        with pathlib.Path("calls.txt").open("a") as file:
            print(line, file=file)
"""
HOWS = ["first", "ninth", "gone", "paraphrase", "cut", "crash", "copy", "third"]
HOWS += ["wrong", "shy", "misled"]
OF_RETRIEVAL = {
    "ninth": "ranked_low",
    "gone": "not_indexed",
    "paraphrase": "wording",
    "cut": "cut_by_boundary",
    "crash": "failed",
    "copy": "label_doubtful",
    "misled": "wording",
}


@pytest.fixture(autouse=True)
def project(empty_project):
    cases = [
        {
            "id": how,
            "question": f"{how} {name}",
            "required_passages": [{"doc_id": name, "text": DOCUMENTS[name].partition(" Its")[0]}],
            "reference_answer": str(1900 + n),
            "strata": {"half": "early" if n < 5 else "late"},
        }
        for n, (how, name) in enumerate(zip(HOWS, TOPICS, strict=False))
    ]
    write_jsonl("tests/golden.jsonl", cases)
    write_jsonl("corpus.jsonl", [{"doc_id": k, "text": v} for k, v in DOCUMENTS.items()])
    write("rag.py", ADAPTER)
    write(
        "ragci.yaml",
        """
        adapter: {file: rag.py, query: {top_k: 5}}
        corpus: {path: corpus.jsonl}
        gate: {max_missing: 0.5, probes: 0}
        runner: {retries: 0, answers: false}
        """,
    )


def explained(*overrides):
    done = ragci("explain", "format=json", *overrides)
    assert done.code == 0, done.text
    return done.json


def causes(explanation):
    return {id_: group["cause"] for group in explanation["causes"] for id_ in group["questions"]}


def calls():
    return Counter(Path("calls.txt").read_text("utf-8").splitlines())


def test_each_failing_question_gets_its_cause_from_one_index():
    explanation = explained("gate.probes=10")
    assert causes(explanation) == OF_RETRIEVAL
    assert calls()["build"] == 1
    assert calls().total() == 1 + len(HOWS) + explanation["extra_calls"]
    assert explanation["extra_calls"] <= 3 * len(OF_RETRIEVAL)
    gains = [group["gain"] for group in explanation["causes"]]
    assert gains == sorted(gains, reverse=True)
    assert gains[0] == pytest.approx(2 / 10)
    assert "cedar" in next(g["fix"] for g in explanation["causes"] if g["cause"] == "not_indexed")
    assert not any(group["setting"] for group in explanation["causes"])


@pytest.mark.parametrize("metric", ["mrr@10", "recall@all"])
def test_a_stated_gain_is_what_its_setting_gives(metric):
    def mean(setting):
        summary = ragci("run", "format=json", f"metrics.primary={metric}", setting).json
        return summary["metrics"][metric]["mean"]

    explanation = explained("adapter.query.top_k=1", f"metrics.primary={metric}")
    group = next(group for group in explanation["causes"] if group["cause"] == "ranked_low")
    assert sorted(group["questions"]) == ["ninth", "third"]
    assert group["setting"] in group["fix"]
    assert group["gain"] == pytest.approx(
        mean(group["setting"]) - mean("adapter.query.top_k=1"), abs=1e-5
    )


def test_an_answer_that_is_wrong_with_its_passage_too_is_not_blamed_on_retrieval():
    explanation = explained("metrics.primary=answer_recall")
    found = causes(explanation)
    assert (found["wrong"], found["misled"], found["shy"]) == (*["answer_wrong"] * 2, "declined")
    assert (found["ninth"], found["gone"]) == ("ranked_low", "not_indexed")
    assert "copy" not in found
    gone = next(row for row in explanation["failing"] if row["id"] == "gone")
    assert "right only when given the labelled passage" in gone["detail"]
    assert explanation["extra_calls"] <= 3 * len(found)


def test_answers_are_explained_beside_a_retrieval_metric():
    assert "runner.answers=true" in explained()["notes"][0]
    expected = {"wrong": "answer_wrong", "third": "answer_wrong", "shy": "declined"}
    assert causes(explained("runner.answers=null")) == OF_RETRIEVAL | expected


def test_without_labelled_passages_a_wrong_answer_is_not_pinned_on_the_answerer():
    cases = read_jsonl("tests/golden.jsonl")
    write_jsonl("tests/golden.jsonl", [case | {"required_passages": []} for case in cases])
    explanation = explained()
    assert causes(explanation)["gone"] == "answer_wrong"
    assert "whether retrieval is the cause" in explanation["notes"][0]


def test_a_pipeline_that_ignores_top_k_leaves_ranking_untold():
    write("rag.py", ADAPTER.replace('config["top_k"]', "5"))
    write("ragci.yaml", Path("ragci.yaml").read_text("utf-8").replace(", query: {top_k: 5}", ""))
    explanation = explained()
    assert causes(explanation) == OF_RETRIEVAL | {"ninth": "wording"}
    untold = {row["id"] for row in explanation["failing"] if "ranked too low" in row["untold"]}
    assert untold == {"ninth", "paraphrase", "misled"}


def test_recorded_results_are_never_called_not_indexed():
    filler = [{"doc_id": "filler", "text": f"filler {n}"} for n in range(8)]
    replies = [{"id": how, "chunks": filler} for how in HOWS]
    replies[1]["chunks"] = [*filler, {"doc_id": "birch", "text": DOCUMENTS["birch"]}]
    write_jsonl("results.jsonl", replies)
    write("ragci.yaml", "corpus: {path: corpus.jsonl}")
    explanation = explained("adapter=replay", "adapter.path=results.jsonl", "adapter.query.top_k=5")
    assert Counter(causes(explanation).values()) == {"document_not_retrieved": 10, "ranked_low": 1}
    assert "can't tell whether the passage is indexed" in explanation["notes"][0]


def test_an_experiment_that_fails_proves_nothing():
    write("rag.py", ADAPTER.replace('how, name = "first"', 'how, name = "crash"'))
    gone = next(row for row in explained()["failing"] if row["id"] == "gone")
    assert gone["cause"] == "document_not_retrieved"
    assert "the index is down" in gone["untold"]


def test_a_lost_document_is_not_indexed_and_a_lost_passage_is_the_labels_fault():
    documents = [row for row in read_jsonl("corpus.jsonl") if row["doc_id"] != "alder"]
    write_jsonl("corpus.jsonl", [documents[0] | {"text": "Rewritten."}, *documents[1:]])
    found = causes(explained())
    assert (found["first"], found["ninth"]) == ("not_indexed", "label_doubtful")


def test_a_question_that_gets_an_alternative_does_not_fail():
    cases = read_jsonl("tests/golden.jsonl")
    copy = {"doc_id": "news", "text": "A copy: gum started in 1906."}
    cases[HOWS.index("copy")]["required_passages"][0]["alternatives"] = [copy]
    write_jsonl("tests/golden.jsonl", cases)
    write_jsonl("corpus.jsonl", [*read_jsonl("corpus.jsonl"), copy])
    assert causes(explained("report=html")).keys() == OF_RETRIEVAL.keys() - {"copy"}


def test_a_dry_run_asks_nothing_and_a_saved_run_is_not_asked_again():
    planned = explained("dry_run=true", "gate.probes=10")
    assert (planned["extra_calls_at_most"], planned["probes"]) == (3 * len(HOWS), 0)
    assert not Path("calls.txt").exists()
    ragci("run")
    saved = "gate.run=.ragci/run.json"
    assert explained(saved, "dry_run=true")["extra_calls_at_most"] == 3 * len(OF_RETRIEVAL)
    assert causes(explained(saved)) == OF_RETRIEVAL
    assert calls()["first alder"] == 1


def test_a_run_ends_with_the_causes_that_need_no_call():
    done = ragci("run")
    assert calls().total() == 1 + len(HOWS)
    assert "7 of 11 questions fail. 4 of the 7 didn't get the document;" in done.text
    assert "ragci explain" in done.out.splitlines()[-1]


def test_questions_with_no_labels_are_refused_before_any_call():
    write("tests/golden.jsonl", json.dumps({"id": "q", "question": "first alder"}))
    done = ragci("explain")
    assert done.code == 64
    assert not Path("calls.txt").exists()
