import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragci.contract import Chunk, Document, RetrievalTrace, Step
from ragci.engine.dataset import make_dataset
from ragci.engine.scoring import Scoring
from ragci.gate.causes import find_cause
from ragci.metrics.catalog import builtin_scorers
from ragci.metrics.retrieval import MEASURES
from ragci.model.case import Case, Passage
from ragci.model.trace import Trace
from ragci.report.questions import Cause
from tests.report.projects import (
    DOCUMENTS,
    dictate,
    elsewhere,
    stretch,
    write_corpus,
    write_project,
)
from tests.support import DATA, needs_data, ragci

PASSAGE, HOLDER = stretch("a", 200, 300), stretch("a", 150, 350)
SECOND = stretch("b", 200, 300)
NAMES = [*(f"{measure}@3" for measure in MEASURES), "coverage@300chars", "context_chars"]
SCORING = Scoring(NAMES[0], builtin_scorers(NAMES, 0.5), 0.5)
CORPUS = [Document(name, text) for name, text in DOCUMENTS.items()]


def judged(name, before, after, passages=(PASSAGE,)):
    """The cause, or None where the question got no worse."""
    dataset = make_dataset([Case("q", "?", tuple(Passage(**own) for own in passages))], CORPUS)
    traces = [
        Trace(RetrievalTrace([Step("?", [Chunk(**c) for c in own])])) for own in (before, after)
    ]
    seen = [dataset.observe(dataset.questions[0], trace) for trace in traces]
    old, new = SCORING.results(seen)
    metric = next(metric for metric in SCORING.metrics if metric.name == name)
    gain = (new.scores[name] - old.scores[name]) * (-1 if metric.lower_is_better else 1)
    return find_cause(metric, old, new, seen[1], 0.5) if gain < -1e-9 else None


@pytest.mark.parametrize(
    ("name", "after", "cause", "detail"),
    [
        (
            "recall@3",
            [*elsewhere(4), HOLDER],
            "ranked_low",
            "at rank 5, past the first 3 chunks",
        ),
        ("recall@3", [stretch("a", 140, 240)], "cut_by_boundary", "rank 1 holds only 40%"),
        ("recall@3", [stretch("c", 0, 9), stretch("a", 300, 400)], "wrong_part", "rank 2 is"),
        ("recall@3", elsewhere(3), "document_not_retrieved", "no chunk is from a"),
        ("recall@3", [], "document_not_retrieved", "nothing came back"),
        ("recall@3", [{"text": "no id"}], "passage_not_retrieved", "no doc_id"),
        ("mrr@3", [*elsewhere(2), HOLDER], "ranked_low", "from rank 1 to 3"),
        ("ndcg@3", [*elsewhere(1), HOLDER], "ranked_low", "from rank 1 to 2"),
        ("coverage@3", [stretch("a", 100, 280)], "cut_by_boundary", "only 80%"),
        ("iou@3", [stretch("a", 0, 900)], "diluted", "900 characters"),
        ("iou@3", [stretch("a", 50, 270)], "cut_by_boundary", "only 70%"),
        ("context_chars", [HOLDER, *elsewhere(1)], "cost_more", ""),
        ("coverage@300chars", [*elsewhere(3), HOLDER], "ranked_low", "first 300 characters"),
        # The other half is only just out of reach, but it is the cut that split them.
        (
            "recall@3",
            [stretch("a", 140, 240), *elsewhere(2), stretch("a", 240, 340)],
            "cut_by_boundary",
            "rank 1 holds only 40%",
        ),
        # With overlap a neighbour holds a sliver, while one chunk still holds it all.
        ("recall@3", [stretch("a", 110, 210), *elsewhere(2), HOLDER], "ranked_low", "rank 4"),
    ],
)
def test_a_planted_fault_gets_its_cause(name, after, cause, detail):
    finding = judged(name, [HOLDER], after)
    assert finding.cause == cause
    assert detail in finding.detail


def test_the_cause_is_the_same_without_offsets():
    cut = {"text": stretch("a", 140, 240)["text"]}
    assert judged("recall@3", [HOLDER], [cut]).cause == Cause.CUT_BY_BOUNDARY


def test_it_is_about_the_passage_that_was_lost_and_not_one_never_found():
    never = stretch("a", 600, 700)
    before, after = [stretch("a", 560, 630), SECOND], [stretch("a", 560, 630)]
    finding = judged("recall@3", before, after, (never, SECOND))
    assert (finding.cause, finding.target) == (Cause.DOCUMENT_NOT_RETRIEVED, 1)


def test_for_mrr_only_the_first_passage_matters():
    finding = judged("mrr@3", [HOLDER, SECOND], [*elsewhere(1), HOLDER], (PASSAGE, SECOND))
    assert (finding.cause, finding.target) == (Cause.RANKED_LOW, 0)


@pytest.mark.parametrize(
    ("hours", "home", "cause"),
    [(36, "b", "label_doubtful"), (63, "b", "document_not_retrieved"), (36, "a", "wrong_part")],
)
def test_a_label_is_doubted_only_for_the_very_answer_from_another_document(hours, home, cause):
    fact = "Its backup battery lasts 36 hours without sunshine."
    other = f"Without sunshine, expect {hours} hours: so long lasts its backup battery."
    corpus = [Document("a", f"{fact} {other}"), Document("b", f"See also. {other}")]
    case = Case("q", "How long does the backup battery last?", (Passage("a", text=fact),), fact)
    dataset = make_dataset([case], corpus)
    chunks = Chunk(fact, "a"), Chunk(other, home)
    traces = [Trace(RetrievalTrace([Step("?", [chunk])])) for chunk in chunks]
    seen = [dataset.observe(dataset.questions[0], trace) for trace in traces]
    old, new = SCORING.results(seen)
    assert find_cause(SCORING.metrics[0], old, new, seen[1], 0.5).cause == cause


def test_a_whole_document_is_never_cut():
    whole = [{"doc_id": "a"}]
    assert judged("recall@3", [HOLDER], [*elsewhere(3), HOLDER], whole).cause == "ranked_low"
    assert judged("mrr@3", [HOLDER], [*elsewhere(1), HOLDER], whole).cause == "ranked_low"


chunks = st.lists(
    st.builds(
        lambda doc_id, start, size: stretch(doc_id, 20 * start, 20 * (start + size)),
        st.sampled_from("aabc"),
        st.integers(5, 16),
        st.integers(1, 10),
    ),
    max_size=6,
)


@given(chunks, chunks)
@pytest.mark.slow
def test_what_a_cause_claims_is_true_of_the_chunks(before, after):
    passages = (PASSAGE, SECOND)
    for name in ("recall@3", "ndcg@3", "coverage@3", "coverage@300chars"):
        if (finding := judged(name, before, after, passages)) is None:
            continue
        passage = passages[finding.target]
        own = [chunk for chunk in after if chunk["doc_id"] == passage["doc_id"]]
        shared = [min(300, c["char_end"]) - max(200, c["char_start"]) for c in own]
        claims = {
            Cause.DOCUMENT_NOT_RETRIEVED: not own,
            Cause.WRONG_PART: own and max(shared) <= 0,
            Cause.CUT_BY_BOUNDARY: own and 0 < max(shared) < 100,
            Cause.RANKED_LOW: own and max(shared) > 0,
        }
        assert claims[finding.cause]


def test_gate_and_diff_agree_on_every_planted_fault():
    faults = {
        "ranked_low": [*elsewhere(6), HOLDER],
        "cut_by_boundary": [stretch("a", 140, 240)],
        "wrong_part": [stretch("a", 500, 600)],
        "document_not_retrieved": elsewhere(2),
        "failed": {"error": "the index is down"},
    }
    passages = {cause: [PASSAGE] for cause in faults} | {"anchor_stale": [SECOND]}
    write_project(passages)
    dictate({question: [HOLDER, SECOND] for question in passages})
    ragci("baseline")
    dictate(faults | {"anchor_stale": [HOLDER]})
    write_corpus(DOCUMENTS | {"b": "Rewritten."})
    gate, diff = ragci("gate", "format=json").json, ragci("diff", "format=json").json
    assert {row["question"]: row["cause"] for row in diff["questions"]} == {c: c for c in passages}
    assert [row["cause"] for row in gate["worse"]] == [row["question"] for row in gate["worse"]]
    assert gate["causes"] == diff["causes"]
    assert len(gate["causes"]) == 6


def test_a_bad_answer_is_blamed_on_retrieval_only_where_a_passage_was_lost():
    write_project({"kept": [PASSAGE], "lost": [PASSAGE], "never": [SECOND]})
    dictate({"kept": [HOLDER], "lost": [HOLDER], "never": [HOLDER]})
    ragci("baseline", "metrics.primary=exact_match")
    after = {"kept": [HOLDER], "lost": elsewhere(1), "never": [HOLDER]}
    dictate({question: {"chunks": own, "answer": "wrong"} for question, own in after.items()})
    worse = ragci("gate", "metrics.primary=exact_match", "format=json").json["worse"]
    assert {row["question"]: row["cause"] for row in worse} == {
        "kept": "answer_wrong",
        "lost": "document_not_retrieved",
        "never": "answer_wrong",
    }


@needs_data
@pytest.mark.slow
def test_on_the_chroma_set_every_worse_question_has_a_cause():
    chroma = DATA / "chroma"
    data = f"corpus.path={chroma / 'corpora'}", f"golden.path={chroma / 'golden.jsonl'}"
    ragci("baseline", *data, "adapter.index.chunk_size=800")
    gate = ragci("gate", *data, "adapter.index.chunk_size=200", "format=json").json
    assert len(gate["worse"]) == gate["comparisons"][0]["worse"] > 100
    assert sum(cause["questions"] for cause in gate["causes"]) == len(gate["worse"])
    specific = {"ranked_low", "cut_by_boundary", "wrong_part", "document_not_retrieved"}
    assert {row["cause"] for row in gate["worse"]} <= specific


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ([HOLDER, stretch("a", 800, 900)], "rank 2 is another part of a"),
        ([HOLDER], "the chunks from a hold only other passages of the question"),
    ],
)
def test_a_cause_names_the_lost_passage_and_blames_no_chunk_that_is_a_hit(after, words):
    lost = stretch("a", 500, 600)
    finding = judged("recall@3", [HOLDER, lost], after, (PASSAGE, lost))
    assert finding.detail.startswith("for passage 2 of 2 (“a100 a101")
    assert finding.detail.endswith(words)
