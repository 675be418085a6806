import random

import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from ragci.contract import Chunk
from ragci.metrics.retrieval import MEASURES
from ragci.model.case import Passage
from tests.metrics.scoring import TEXT, chunk, result_of

spans = st.tuples(st.integers(0, 200), st.integers(1, 80)).map(lambda s: (s[0], s[0] + s[1]))


def scores(passages, chunks, *names, **options):
    passages = [Passage("d", s[0], s[1], TEXT[s[0] : s[1]], *s[2:]) for s in passages]
    result = result_of(passages, [chunk(*span) for span in chunks], names, **options)
    return [result.scores[name] for name in names]


@pytest.mark.parametrize("documents", [None, {"d": TEXT}])
@pytest.mark.parametrize(
    ("passages", "chunks", "expected"),
    [
        ([(10, 20)], [(0, 20), (10, 30)], {"ndcg@5": 1, "precision@2": 0.5, "iou@2": 0.25}),
        ([(0, 10), (20, 30)], [(0, 40)], {"ndcg@5": 1, "map@5": 1, "ndcg@1": 1, "map@1": 0.5}),
        ([(0, 90)], [(0, 30), (30, 60), (60, 90)], {"recall@3": 1, "mrr@3": 0.5, "recall@1": 0}),
        ([(0, 100)], [(0, 50)], {"recall@5": 1, "coverage@5": 0.5}),
        ([(0, 100)], [(0, 49)], {"recall@5": 0, "hit@5": 0, "precision@1": 1}),
        ([(0, 10)], [(0, 10)], {"precision@10": 0.1}),
        ([(0, 10)], [], {"recall@5": 0, "iou@5": 0, "mrr@5": 0}),
        ([(0, 10), (50, 60)], [(0, 10)], {"recall@5": 0.5, "all_passages_recall@5": 0, "hit@5": 1}),
        ([(0, 10)], [(50, 60), (50, 60), (0, 10)], {"mrr@2": 0.5}),
        ([(0, 20), (10, 30)], [(0, 20)], {"coverage@1": 2 / 3}),
        ([(0, 10), (50, 60, 0)], [(0, 10)], {"recall@5": 1}),
        ([(100, 200)], [(0, 50), (80, 200)], {"coverage@100chars": 0.3, "recall@100chars": 0}),
        ([(100, 200)], [(0, 50), (80, 200)], {"coverage@120chars": 0.5, "recall@120chars": 1}),
    ],
)
def test_worked_examples(passages, chunks, expected, documents):
    found = scores(passages, chunks, *expected, documents=documents)
    assert found == pytest.approx(list(expected.values()))


def test_the_threshold_sets_how_much_must_be_covered():
    assert scores([(0, 100)], [(0, 60)], "recall@1", threshold=0.9) == [0]


@given(st.lists(spans, min_size=1, max_size=4), st.lists(spans, max_size=8, unique=True))
def test_character_metrics_equal_set_arithmetic_and_all_stay_in_range(passages, chunks):
    relevant = {at for span in passages for at in range(*span)}
    covered = relevant & {at for span in chunks[:5] for at in range(*span)}
    retrieved = sum(end - start for start, end in chunks[:5])
    assert scores(passages, chunks, "coverage@5", "iou@5") == pytest.approx(
        [len(covered) / len(relevant), len(covered) / (len(relevant) + retrieved - len(covered))]
    )
    in_order = [at for span in chunks for at in range(*span)]
    assert scores(passages, chunks, "coverage@90chars") == pytest.approx(
        [len(relevant & set(in_order[:90])) / len(relevant)]
    )
    assert all(0 <= s <= 1 + 1e-12 for s in scores(passages, chunks, *(f"{m}@5" for m in MEASURES)))


def test_whole_document_metrics_equal_trec_evals():
    rng = random.Random(0)
    names = {"recall": "recall", "precision": "P", "ndcg": "ndcg_cut", "map": "map_cut"}
    for _ in range(300):
        documents = [f"d{n}" for n in range(30)]
        grades = {d: rng.randint(0, 3) for d in rng.sample(documents, rng.randint(0, 12))}
        grades[rng.choice(documents)] = rng.randint(1, 3)
        ranking, k = rng.sample(documents, rng.randint(1, 25)), rng.choice([1, 3, 5, 10, 20])
        measures = {f"{name}.{k}" for name in names.values()} | {"recip_rank"}
        run = {doc_id: float(100 - rank) for rank, doc_id in enumerate(ranking)}
        theirs = pytrec_eval.RelevanceEvaluator({"q": grades}, measures).evaluate({"q": run})["q"]
        expected = {f"{ours}@{k}": theirs[f"{name}_{k}"] for ours, name in names.items()}
        expected["mrr@100"] = theirs["recip_rank"]
        passages = [Passage(doc_id, grade=grade) for doc_id, grade in grades.items()]
        result = result_of(passages, [Chunk(doc_id=d) for d in ranking], list(expected))
        assert result.scores == pytest.approx(expected, abs=1e-9)


def passage(start, end, *alternatives, doc_id="d"):
    return Passage(doc_id, start, end, TEXT[start:end], alternatives=alternatives)


EVERY = [*(f"{measure}@5" for measure in MEASURES), "coverage@60chars"]


@pytest.mark.parametrize("documents", [None, {"d": TEXT}])
def test_an_alternative_scores_as_if_it_were_the_label(documents):
    first, second, other = passage(0, 40), passage(100, 190), passage(300, 330)
    either = passage(0, 40, second)
    for chunks, found in (([chunk(500, 520), chunk(90, 170)], second), ([chunk(0, 50)], first)):
        expected = result_of([found, other], chunks, EVERY[:-1], documents)
        result = result_of([either, other], chunks, EVERY[:-1], documents)
        assert result.scores == pytest.approx(expected.scores)
        assert result.ranks == expected.ranks


def test_parts_of_two_alternatives_do_not_add_up_and_both_count_once():
    either = passage(0, 100, passage(200, 300))
    parts = result_of([either], [chunk(0, 30), chunk(260, 300)], EVERY, {"d": TEXT}).scores
    assert (parts["recall@5"], parts["coverage@5"]) == (0, 0.4)
    both = result_of([either], [chunk(0, 100), chunk(200, 300)], EVERY, {"d": TEXT}).scores
    assert (both["recall@5"], both["ndcg@5"], both["precision@5"]) == (1, 1, 0.2)


def test_a_passage_is_stale_only_with_all_its_alternatives():
    either = Passage("gone", text="nowhere to be found", alternatives=(Passage("d"),))
    assert result_of([either], [chunk(0, 9)], EVERY, {"d": TEXT}).scores["recall@5"] == 1


@pytest.mark.parametrize("documents", [None, {"d": TEXT[:500], "e": TEXT[500:]}])
@pytest.mark.parametrize("twice", [Passage("d"), passage(0, 40), Passage("d", text=TEXT[:8])])
def test_a_label_that_is_there_twice_counts_once(twice, documents):
    once = result_of([twice, Passage("e")], [chunk(0, 50)], EVERY, documents)
    assert (
        result_of([twice, Passage("e"), twice], [chunk(0, 50)], EVERY, documents).scores
        == once.scores
    )
