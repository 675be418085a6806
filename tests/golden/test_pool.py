"""`golden pool`, and the gate's use of it. A question has two right documents and a wrong one."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.gate.handbook import commit
from tests.golden.support import GOLDEN, assert_anchored, cases, fresh_clone, golden, passages
from tests.golden.test_decisions import apply, page, saved
from tests.support import ROOT, ragci, read_jsonl, write, write_jsonl

COUNT = 12
RATINGS = Path("tests/golden.ratings.jsonl")
BY_MODEL = "golden.propose=model"
TEXTS = {
    "old": "Welcome aboard ferry {n}. The fare on line {n} is {n}00 pence for adults.",
    "new": "Prices were revised for route {n}. Adults pay {n}00 pence on line {n} today.",
    "wrong": "Line {n} has a café and a sun deck. Dogs on route {n} must stay on a lead.",
}
PIPELINE = """
from pathlib import Path
from ragci import Chunk

class Pipeline:
    def retrieve(self, query, index, config):
        n = int(query.split()[-1])
        name = f"{config['low'] if n < config['split'] else config['high']}{n}.md"
        text = Path("docs", name).read_text(encoding="utf-8")
        size = config["size"]
        return [Chunk(text[at : at + size], name) for at in range(0, len(text), size)]
"""


@pytest.fixture(autouse=True)
def project(empty_project):
    for n in range(COUNT):
        for kind, text in TEXTS.items():
            write(f"docs/{kind}{n}.md", text.format(n=n))
    write("rag.py", PIPELINE)
    configure()
    write_golden()


def configure(**query):
    query = {"low": "old", "high": "old", "split": 0, "size": 500} | query
    adapter = {"file": "rag.py", "query": query}
    config = {"corpus": {"path": "docs"}, "adapter": adapter, "gate": {"probes": 0}}
    write("ragci.yaml", json.dumps(config))


def write_golden(labelled=True, **fields):
    rows = [{"id": f"q{n}", "question": f"What is the fare on line {n}"} for n in range(COUNT)]
    for n, row in enumerate(rows):
        quote = TEXTS["old"].format(n=n).partition(". ")[2]
        row |= {"required_passages": [{"doc_id": f"old{n}.md", "text": quote}]} if labelled else {}
        row |= {name: value.format(n=n) for name, value in fields.items()}
    write_jsonl(GOLDEN, rows)


@pytest.fixture
def model(server):
    def reply(request):
        found = re.search(r"[^.]*pence[^.]*\.", " ".join(request.quoted("chunk")))
        return {"quote": found[0].strip() if found else ""}

    server.reply = reply
    return server.overrides("openai")


def returning(kind, *more):
    return f"adapter.query.high={kind}", *more


def test_a_better_pipeline_is_blocked_until_its_results_are_rated(server, model):
    ragci("baseline")
    blocked = ragci("gate", *returning("new"))
    assert blocked.code == 1
    assert f"{COUNT} of the {COUNT} questions with worse retrieval" in blocked.text
    assert "ragci golden pool" in blocked.text
    assert golden("pool", BY_MODEL, "golden.accept_all=true", *model)["accepted"] == COUNT
    assert len(server.requests) == COUNT
    for passage in passages():
        (alternative,) = passage["alternatives"]
        text = Path("docs", alternative["doc_id"]).read_text(encoding="utf-8")
        assert text[alternative["char_start"] : alternative["char_end"]] == alternative["text"]
        assert "model-labelled" in alternative["labelled_by"]
    fresh_clone()
    assert ragci("gate", *returning("new")).code == 0
    assert ragci("gate", *returning("wrong")).code == 1


def test_a_pipeline_that_cleans_its_text_is_rated_on_the_documents_own(server, model):
    write("rag.py", PIPELINE.replace("text[at : at + size], name", "text.lower().replace('.', '')"))
    ragci("run", *returning("new"))
    assert golden("pool", BY_MODEL, "golden.accept_all=true", *model)["accepted"] == COUNT
    assert passages()[0]["alternatives"][0]["text"] == "Adults pay 000 pence on line 0 today."


def test_nothing_is_rated_twice_in_another_clone_by_another_chunker_or_after_an_edit(server, model):
    ragci("run", *returning("wrong"))
    golden("pool", BY_MODEL, *model)
    assert len(read_jsonl(RATINGS)) == len(server.requests) == COUNT
    fresh_clone()
    write("docs/wrong0.md", "Hi!\n" + TEXTS["wrong"].format(n=0).replace(" ", "\n"))
    ragci("run", *returning("wrong", "adapter.query.size=40"))
    assert golden("pool", BY_MODEL, *model)["missed"] == 0
    assert len(server.requests) == COUNT


def test_the_rater_cannot_tell_the_sides_apart(server, model):
    write_golden(labelled=False)
    prompts = []
    for before, after in (("new", "wrong"), ("wrong", "new")):
        ragci("baseline", *returning(before))
        fresh_clone()
        ragci("run", *returning(after))
        golden("pool", BY_MODEL, *model)
        prompts.append(sorted(request.text for request in server.requests))
        server.requests.clear()
        RATINGS.unlink()
    assert prompts[0] == prompts[1]
    assert len(prompts[0]) == 2 * COUNT


def test_the_gate_pools_both_sides_and_leaves_git_alone(server, model):
    write_golden(labelled=False)
    ragci("baseline")
    fresh_clone()
    before, pooling = GOLDEN.read_bytes(), ("gate", "gate.pool=true", *model)
    assert ragci(*pooling, *returning("new")).code == 0
    assert ragci(*pooling, *returning("wrong")).code == 1
    assert len(server.requests) == 3 * COUNT
    assert ragci(*pooling, *returning("new")).code == 0
    assert len(server.requests) == 3 * COUNT
    assert GOLDEN.read_bytes() == before
    assert not RATINGS.exists()
    assert golden("review", "golden.accept_all=true")["accepted"] == COUNT
    assert len(read_jsonl(RATINGS)) == 3 * COUNT
    assert_anchored()


@pytest.mark.parametrize(
    "target", ["baseline_ref", pytest.param("against", marks=pytest.mark.slow)]
)
def test_a_branch_gains_nothing_by_labelling_only_its_own_results(target):
    configure(split=COUNT // 2, low="new")
    ragci("baseline")
    commit()
    configure(split=COUNT // 2, low="wrong", high="wrong")
    rows = cases()
    for n, row in enumerate(rows[: COUNT // 2]):
        row["required_passages"][0]["alternatives"] = [{"doc_id": f"wrong{n}.md"}]
    write_jsonl(GOLDEN, rows)
    done = ragci("gate", f"gate.{target}=main", "format=json")
    assert done.code == 1
    kinds = {finding["kind"] for finding in done.json["findings"]}
    assert {"one_sided_labels", "new_labels"} <= kinds
    assert "questions_edited" not in kinds


def test_a_quote_that_is_not_in_the_document_is_no_rating(server, model):
    server.reply = lambda request: {"quote": "The fare is nothing at all."}
    ragci("run", *returning("new"))
    done = ragci("golden", "pool", BY_MODEL, "golden.accept_all=true", "format=json", *model)
    assert done.code == 2
    assert done.json["to_review"] == COUNT
    assert not RATINGS.exists()
    assert "alternatives" not in GOLDEN.read_text(encoding="utf-8")


@pytest.mark.parametrize(("named", "alternatives"), [(0, [0, 0]), (2, [0, 1])])
def test_of_several_passages_only_the_named_one_gains(server, model, named, alternatives):
    row = cases()[0]
    row["required_passages"].insert(0, {"doc_id": "wrong1.md"})
    write_jsonl(GOLDEN, [row])
    server.reply = lambda request: {"quote": "Adults pay 000 pence", "passage": named}
    ragci("run", *returning("new"))
    golden("pool", BY_MODEL, "golden.accept_all=true", *model)
    assert [len(passage.get("alternatives", ())) for passage in passages()] == alternatives


def test_with_no_model_results_that_hold_the_answer_are_proposed():
    write_golden(reference_answer="{n}00 Pence")
    ragci("run", "adapter.query.split=2", "adapter.query.low=new", *returning("wrong"))
    result = golden("pool", "golden.accept_all=true")
    assert [label["quote"][:10] for label in result["labels"]] == ["Adults pay"] * 2
    assert (result["accepted"], result["to_review"]) == (2, COUNT - 2)


def test_a_persons_ratings_stand_and_calibrate_the_rater(server, model):
    ragci("run", "adapter.query.split=1", "adapter.query.low=new", *returning("wrong"))
    golden("pool")
    form = page()
    (passage,) = cases()[0]["required_passages"]
    passage["alternatives"] = [{"doc_id": "new0.md", "text": "Adults pay 000 pence"}]
    apply(saved(form, "Ana", "accepted", 0, required_passages=[passage]))
    apply(saved(form, "Ana", "rejected", 1))
    assert [(row["by"], "quote" in row) for row in read_jsonl(RATINGS)] == [
        ("Ana", True),
        ("Ana", False),
    ]
    assert len(cases()) == COUNT
    assert golden("pool", BY_MODEL, *model)["missed"] == COUNT - 2
    fresh_clone()
    done = ragci("judge", "calibrate", "judge=rater", "format=json", *model)
    assert done.json["agreement"]["n"] == 2


def test_a_rejected_label_is_not_proposed_again(server, model):
    ragci("run", *returning("new"))
    assert golden("pool", BY_MODEL, *model)["to_review"] == COUNT
    apply(saved(page(), "Ana", "rejected"))
    assert golden("pool", BY_MODEL, "golden.accept_all=true", *model)["accepted"] == COUNT - 1
    assert len(server.requests) == COUNT


def test_stored_ratings_open():
    shutil.copy(ROOT / "tests/formats/v1/ratings.jsonl", RATINGS)
    ragci("run", *returning("wrong"))
    assert golden("pool", "dry_run=true")["missed"] == COUNT - 1
