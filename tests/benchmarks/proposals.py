"""How often `golden.propose` finds a passage that was hidden from it, with no document named.

A proposal is right if it overlaps one of the question's passages or documents. Beside it stands a
plain match: the three sentences with the most weight of the answer's and the question's words, by
rarity. The last column is for a corpus from which the right passages were cut out.

    python -m tests.benchmarks.proposals
"""

import math
from collections import Counter, defaultdict
from contextlib import chdir
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from ragci.contract import Document
from ragci.engine.dataset import make_dataset
from ragci.golden.evidence import Claim, EvidenceIndex, short_sentences
from ragci.io.corpus import FolderCorpus, RowCorpus, file_names
from ragci.model.case import Place
from ragci.model.golden_file import read_golden
from ragci.text.tokens import words
from tests.support import DATA, ragci


def exported(name, source):
    folder = DATA / "exports" / name
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "golden.jsonl")
        where = f"golden.source={folder / source}", f"golden.path={path}", f"corpus.path={folder}"
        with chdir(scratch):
            ragci("golden", "import", *where)
        return read_golden(path), list(FolderCorpus(folder, file_names(folder), lambda _: None))


def stored(folder, prefix=""):
    cases = read_golden(DATA / folder / f"{prefix}golden.jsonl")
    return cases, list(RowCorpus(DATA / folder / f"{prefix}corpus.jsonl"))


def plain_match(corpus):
    places, holders = [], defaultdict(list)
    for document in corpus:
        spans = list(short_sentences(document.text))
        for at, (start, _) in enumerate(spans):
            end = spans[at : at + 3][-1][1]
            for word in set(words(document.text[start:end])):
                holders[word].append(len(places))
            places.append(Place(document.doc_id, start, end))

    def find(claim):
        scores = Counter({0: 0.0})
        for word in sorted(set(words(" ".join(claim))) & holders.keys()):
            weight = math.log(len(places) / len(holders[word]))
            scores.update(dict.fromkeys(holders[word], weight))
        return places[scores.most_common(1)[0][0]]

    return find


def overlaps(one, others):
    return any(o.doc_id == one.doc_id and o.start < one.end and one.start < o.end for o in others)


def without(corpus, places):
    for document in corpus:
        text = document.text
        for start, end in ((p.start, p.end) for p in places if p.doc_id == document.doc_id):
            text = text[:start] + " " * (end - start) + text[end:]
        yield Document(document.doc_id, text)


def measure(cases, corpus):
    truth = [
        (Claim(q.case.question, q.case.reference_answer), places)
        for q in make_dataset(cases, corpus).questions
        if q.case.reference_answer and (places := [p for t in q.targets for p in t.places])
    ]
    claims, plain = [claim for claim, _ in truth], plain_match(corpus)
    index = EvidenceIndex(corpus, claims)
    best = [(e, places) for claim, places in truth for e in index.find(claim, None, 1) if e.fits]
    right = sum(overlaps(evidence.place, places) for evidence, places in best)
    some = truth[::4]
    index = EvidenceIndex(without(corpus, [p for _, places in some for p in places]), claims)
    silent = sum(not any(e.fits for e in index.find(claim, None, 1)) for claim, _ in some)
    return (
        len(truth),
        f"{sum(overlaps(plain(claim), places) for claim, places in truth) / len(truth):.0%}",
        f"{right / len(truth):.0%}",
        f"{(len(best) - right) / len(truth):.0%}",
        f"{1 - len(best) / len(truth):.0%}",
        round(median(e.place.end - e.place.start for e, _ in best)),
        f"{silent / len(some):.0%}",
    )


SETS = {
    "ragas, Korean": lambda: exported("ragas_tesla", "ragas_testset.csv"),
    "ragas, English": lambda: exported("ragas_tesla", "ragas_testset_en.csv"),
    "DeepEval": lambda: exported("deepeval_pg", "goldens.json"),
    "LlamaIndex": lambda: exported("llamaindex_llama", "rag_dataset.json"),
    "MTRAG": lambda: stored("mtrag"),
    "XQuAD, English": lambda: stored("xquad", "en."),
    "XQuAD, Chinese": lambda: stored("xquad", "zh."),
}

if __name__ == "__main__":
    print("Set | Questions | Plain match | Right | Wrong | None | Characters | None, if cut out")
    for name, load in SETS.items():
        print(name, *measure(*load()), sep=" | ", flush=True)
