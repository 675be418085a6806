"""Plants one fault at a time in a pipeline, and checks what `ragci explain` makes of it.

    python -m tests.benchmarks.explain DATA [RETRIEVER ...]

DATA holds `chroma` and `xquad`. The retrievers are those of pipelines.py, by default bm25 and
static. A case is right if its planted cause gains the most questions against the sound pipeline.
Each gain that comes with a setting is then set beside a full run with that setting.
"""

import json
import random
import sys
import tempfile
import zlib
from collections import Counter
from contextlib import chdir
from functools import cache
from pathlib import Path

from ragci.adapters.builtin import Analyzer, extract_answer
from ragci.contract import Document
from tests.benchmarks.pipelines import DEFAULTS, Index
from tests.support import ragci, read_jsonl, write, write_jsonl

QUESTIONS = 240
PLANTED = [
    ("a fifth left out", "not_indexed", ["adapter.index.left_out=5"]),
    ("a tenth left out", "not_indexed", ["adapter.index.left_out=10"]),
    ("top_k=1", "ranked_low", ["adapter.query.top_k=1"]),
    ("top_k=2", "ranked_low", ["adapter.query.top_k=2"]),
    ("chunks of 60", "cut_by_boundary", ["adapter.index.chunk_size=60"]),
    ("chunks of 120", "cut_by_boundary", ["adapter.index.chunk_size=120"]),
    ("reads a third of the words", "wording ranked_low", ["adapter.query.reads=3"]),
    ("reads half of the words", "wording ranked_low", ["adapter.query.reads=2"]),
    ("a fifth of the labels moved", "label_doubtful", ["golden.path=moved5.jsonl"]),
    ("a tenth of the labels moved", "label_doubtful", ["golden.path=moved10.jsonl"]),
]
ANSWERS = "metrics.primary=answer_recall"
PLANTED_IN_ANSWERS = [
    ("wrong answers", "answer_wrong", ["adapter.query.answerer=wrong"]),
    ("declines", "declined", ["adapter.query.answerer=declines"]),
    PLANTED[0],
    PLANTED[2],
]
_INDEXES = {}


def _one_in(number, text):
    return number and zlib.crc32(text.encode()) % number == 0


@cache
def _analyzer():
    return Analyzer("en")


class Faulty:
    def build_index(self, corpus, config):
        documents, share = list(corpus), config["left_out"]
        key = documents[0].doc_id, config["retriever"], config["chunk_size"], share
        if key not in _INDEXES:
            kept = [d for at, d in enumerate(documents) if not share or at % share]
            if share > len(documents):
                # Too few documents to leave out a tenth, so one loses its second half.
                first = documents[0]
                kept.append(Document(first.doc_id, first.text[: len(first.text) // 2]))
            _INDEXES[key] = Index(kept, DEFAULTS | config)
        return _INDEXES[key]

    def retrieve(self, query, index, config):
        read = [word for word in query.split() if _one_in(config["reads"], word)]
        return index.search(" ".join(read) or query, config["top_k"])

    def answer(self, query, trace, config):
        if config["answerer"] != "sound" and _one_in(3, query):
            return "I don't know." if config["answerer"] == "declines" else "It was Tuesday."
        return extract_answer(query, trace.all_chunks, _analyzer())


def moved(cases, every):
    """Some questions get the passages of another question from the same document."""
    chance, changed = random.Random(0), []
    for at, case in enumerate(cases):
        home = case["required_passages"][0]["doc_id"]
        others = [c for c in cases if c["required_passages"][0]["doc_id"] == home and c != case]
        passages = chance.choice(others or [case])["required_passages"]
        changed.append(case if at % every else case | {"required_passages": passages})
    return changed


def sizes(explanation):
    return Counter({group["cause"]: len(group["questions"]) for group in explanation["causes"]})


def mean(*overrides):
    summary = ragci("run", "format=json", *overrides).json
    return summary["metrics"][summary["primary"]]["mean"]


def measure(name, planted, *common):
    """Yields whether each fault was named, and the error of each stated gain."""
    sound = sizes(ragci("explain", "format=json", *common).json)
    print(f"{name}: sound {dict(sound)}")
    for fault, causes, overrides in planted:
        explanation = ragci("explain", "format=json", *common, *overrides).json
        grown = sizes(explanation)
        grown.subtract(sound)
        is_right, errors = grown.most_common(1)[0][0] in causes.split(), []
        for group in explanation["causes"]:
            if group["setting"]:
                kept = [text for text in overrides if "top_k" not in text]
                real = mean(*common, *kept, group["setting"]) - mean(*common, *overrides)
                errors.append(100 * abs(real - group["gain"]))
        off = "".join(f", gain off by {error:.1f}" for error in errors)
        print(
            f"  {'ok   ' if is_right else 'WRONG'} {fault}: {grown.most_common(3)}{off}", flush=True
        )
        yield is_right, errors


def main(data, retrievers):
    sets = {
        "chroma": (data / "chroma/golden.jsonl", data / "chroma/corpora"),
        "xquad": (data / "xquad/en.golden.jsonl", data / "xquad/en.corpus.jsonl"),
    }
    outcomes = []
    for name, (golden, corpus) in sets.items():
        cases = random.Random(0).sample(read_jsonl(golden), QUESTIONS)
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write_jsonl("tests/golden.jsonl", cases)
            for every in (5, 10):
                write_jsonl(f"moved{every}.jsonl", moved(cases, every))
            write("rag.py", f"from {__name__} import Faulty")
            adapter = {
                "file": "rag.py",
                "index": {"retriever": "bm25", "chunk_size": 800, "left_out": 0},
                "query": {"top_k": 5, "reads": 1, "answerer": "sound"},
            }
            settings = {"adapter": adapter, "corpus": {"path": str(corpus)}}
            write("ragci.yaml", json.dumps(settings | {"runner": {"concurrency": 1}}))
            for retriever in retrievers:
                chosen = f"adapter.index.retriever={retriever}"
                outcomes += measure(f"{name}, {retriever}", PLANTED, chosen)
                if name == "xquad":
                    outcomes += measure("  with answers", PLANTED_IN_ANSWERS, chosen, ANSWERS)
                _INDEXES.clear()
    errors = [error for _, errors in outcomes for error in errors]
    print(f"The planted cause grew most in {sum(r for r, _ in outcomes)} of {len(outcomes)} cases.")
    print(f"Of {len(errors)} stated gains, the worst is off by {max(errors):.1f} points.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:] or ["bm25", "static"])
