"""The gate as a whole, with default settings: realistic breaks must be red, and sound changes not.

    python -m tests.benchmarks.breaks [RETRIEVER ...]

The corpus is English XQuAD as a folder of 48 files. Each retriever of `pipelines.py` is gated on 36
and on 300 of its questions, drawn anew for each. A simulated model answers with the retrieved
sentence that holds the reference answer, if there is one among the first five chunks.
"""

import contextlib
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from functools import lru_cache
from pathlib import Path
from random import Random

from msgspec.structs import replace

from ragci.contract import Answer, Chunk, Document
from ragci.text.tokens import sentences
from tests.benchmarks.pipelines import DEFAULTS, Index, cleaned
from tests.support import DATA, ragci, read_jsonl, write, write_jsonl

RETRIEVERS = ("bm25", "static", "hybrid", "reranked")
BETTER = {"static": "hybrid", "hybrid": "reranked", "bm25": "reranked", "reranked": "bm25"}
DOCUMENTS = read_jsonl(DATA / "xquad/en.corpus.jsonl")
CASES = read_jsonl(DATA / "xquad/en.golden.jsonl")
PATHS = {row["doc_id"]: f"part{n % 4}/{row['doc_id']}.txt" for n, row in enumerate(DOCUMENTS)}
REFERENCES = {case["question"]: case["reference_answer"] for case in CASES}
ONE = list(PATHS.values())[17]


class Change:
    """`settings` go to the index. Each function rewrites a stage of the pipeline, or the files."""

    def __init__(self, files=None, load=None, query=None, chunks=None, answer=None, **settings):
        self.files, self.load, self.query, self.chunks = files, load, query, chunks
        self.answer, self.settings = answer, settings


@lru_cache(maxsize=4)
def index_of(documents, settings):
    return Index([Document(*document) for document in documents], dict(settings))


class Pipeline:
    change, retriever = Change(), "bm25"

    def build_index(self, corpus, config):
        documents = [(document.doc_id, document.text) for document in corpus]
        documents = self.change.load(documents) if self.change.load else documents
        settings = DEFAULTS | {"retriever": self.retriever, "cost": 1} | self.change.settings
        if settings["retriever"] == "another":
            settings["retriever"] = BETTER[self.retriever]
        self.top_k, self.cost = settings.pop("top_k"), settings.pop("cost")
        return index_of(tuple(documents), tuple(settings.items()))

    def retrieve(self, query, index, config):
        chunks = index.search(self.change.query(query) if self.change.query else query, self.top_k)
        chunks = self.change.chunks(chunks) if self.change.chunks else chunks
        return {"chunks": chunks, "cost_usd": 0.001 * self.cost}

    def answer(self, query, trace, config):
        reference = REFERENCES[query]
        read = [s for chunk in trace.all_chunks[:5] for s in sentences(chunk.text)]
        knows = any(cleaned(reference) in cleaned(sentence) for sentence in read)
        text = f"The answer is {reference}." if knows else "It seems to be something else."
        return self.change.answer(text) if self.change.answer else text


def each(change):
    return lambda chunks: [change(chunk) for chunk in chunks]


def texts(rewrite):
    return each(lambda chunk: Chunk(rewrite(chunk.text), chunk.doc_id))


def fail(error, share=1.0):
    rng = Random(0)

    def failing(value):
        if rng.random() < share:
            raise error
        return value

    return failing


def delete(paths):
    return lambda: [Path("docs", path).unlink() for path in paths]


def append(text):
    def edit():
        for path in list(PATHS.values())[::6]:
            with Path("docs", path).open("a", encoding="utf-8") as file:
                file.write(text)

    return edit


def swap_near_ranks(chunks):
    at = Random(chunks[0].text).randrange(1, 9) if chunks else 0
    return [*chunks[:at], *chunks[at : at + 2][::-1], *chunks[at + 2 :]]


def without(is_lost):
    return lambda documents: [(name, text) for name, text in documents if not is_lost(name)]


NEW_DOCUMENT = (
    "Glaciers carve valleys as they creep downhill over thousands of years. Moraines mark where "
    "their ice once ended, and meltwater lakes fill the hollows that are left behind."
)
BREAKS = {
    "one document isn't indexed": Change(load=without(ONE.__eq__)),
    "a folder isn't indexed": Change(load=without(lambda name: name.startswith("part2"))),
    "the index is half built": Change(load=lambda documents: documents[:24]),
    "a parser gives nothing for some": Change(
        load=lambda ds: [(n, "x" if at % 12 == 5 else t) for at, (n, t) in enumerate(ds)]
    ),
    "documents are cut to 1,000 characters": Change(load=lambda ds: [(n, t[:1000]) for n, t in ds]),
    "half the corpus is deleted": Change(files=delete(list(PATHS.values())[::2])),
    "a filter drops everything": Change(chunks=lambda chunks: []),
    "a filter drops a folder": Change(chunks=lambda cs: [c for c in cs if "part1" not in c.doc_id]),
    "ranks are reversed": Change(chunks=lambda chunks: chunks[::-1]),
    "the best result is dropped": Change(chunks=lambda chunks: chunks[1:]),
    "every query is the same": Change(query=lambda query: "what is the history of the city"),
    "queries are cut to two words": Change(query=lambda query: " ".join(query.split()[:2])),
    "chunks are 30 characters": Change(chunk_size=30),
    "chunks are cut to 60 characters": Change(chunks=texts(lambda text: text[:60])),
    "the text is empty": Change(chunks=each(lambda chunk: replace(chunk, text=""))),
    "the text is an error page": Change(chunks=texts(lambda text: "403 Forbidden")),
    "the corpus is one chunk": Change(
        chunks=lambda chunks: [Chunk(" ".join(row["text"] for row in DOCUMENTS))]
    ),
    "a call costs 100 times as much": Change(cost=100),
    "every call fails": Change(query=fail(ConnectionError("refused"))),
    "queries with a digit fail": Change(
        query=lambda query: str(1 / (not any(map(str.isdigit, query)))) and query
    ),
    "answer() raises": Change(answer=fail(RuntimeError("no key"))),
    "every answer declines": Change(answer=lambda text: "I don't know."),
    "every answer is empty": Change(answer=lambda text: ""),
    "every answer is denied": Change(answer=lambda text: text.replace(" is ", " is not ", 1)),
}
SOUND = {
    "nothing": Change(),
    "chunks of 700": Change(chunk_size=700),
    "chunks of 900": Change(chunk_size=900),
    "chunks of 1,200": Change(chunk_size=1200),
    "an overlap of 100": Change(overlap=100),
    "top_k 5": Change(top_k=5),
    "top_k 20": Change(top_k=20),
    "a retriever that is no worse": Change(retriever="another"),
    "text is cleaned before indexing": Change(clean=True),
    "chunks are in lower case": Change(chunks=texts(str.lower)),
    "chunks have a heading": Change(chunks=texts(lambda text: f"# Encyclopedia\n\n{text}")),
    "words are highlighted": Change(chunks=texts(lambda t: t.replace(" the ", " <b>the</b> "))),
    "chunks have no ids": Change(chunks=each(lambda chunk: Chunk(chunk.text))),
    "ids are absolute paths": Change(chunks=each(lambda c: replace(c, doc_id=f"/srv/{c.doc_id}"))),
    "approximate search swaps ranks": Change(chunks=swap_near_ranks),
    "queries are in lower case": Change(query=str.lower),
    "2% of calls fail": Change(query=fail(TimeoutError("busy"), 0.02)),
    "a call costs twice as much": Change(cost=2),
    "a document is added": Change(files=lambda: write("docs/glaciers.txt", NEW_DOCUMENT)),
    "a document is copied": Change(files=lambda: shutil.copy(Path("docs", ONE), "docs/copy.txt")),
    "documents get a footer": Change(files=append("\n\nLast reviewed in the spring.")),
    "a folder is renamed": Change(files=lambda: Path("docs/part3").rename("docs/archive")),
    "answers think aloud": Change(answer=lambda text: f"<think>Maybe not.</think>{text}"),
    "answers cite sources": Change(answer=lambda text: Answer(f"{text} [doc1] 【4:0†source】")),
}


def write_corpus():
    shutil.rmtree("docs", ignore_errors=True)
    for row in DOCUMENTS:
        path = Path("docs", PATHS[row["doc_id"]])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(row["text"], encoding="utf-8")


def start(retriever, questions):
    write_corpus()
    cases = Random(f"{retriever}{questions}").sample(CASES, questions)
    for_files = [
        case | {"required_passages": [p | {"doc_id": PATHS[p["doc_id"]]} for p in passages]}
        for case in cases
        for passages in [case["required_passages"]]
    ]
    write_jsonl("tests/golden.jsonl", for_files)
    write(
        "rag.py", "from tests.benchmarks import breaks\n\nclass Rag(breaks.Pipeline):\n    pass\n"
    )
    write("ragci.yaml", "adapter: {file: rag.py}\ncorpus: {path: docs}\n")
    Pipeline.retriever, Pipeline.change = retriever, Change()
    assert (done := ragci("baseline")).code == 0, done.text


def gate(change):
    write_corpus()
    if change.files:
        change.files()
    Pipeline.change = change
    done = ragci("gate", "format=json", "gate.warn_code=3")
    findings = json.loads(done.out).get("findings", []) if done.out else []
    return done.code, findings[0]["message"] if findings else done.err


def main(*retrievers):
    codes, started = Counter(), time.process_time()
    for retriever in retrievers or RETRIEVERS:
        for questions in (36, 300):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                start(retriever, questions)
                for kind, changes in (("breaks", BREAKS), ("sound", SOUND)):
                    for name, change in changes.items():
                        code, message = gate(change)
                        colour = {0: "green", 3: "yellow"}.get(code, "red")
                        codes[kind, questions, colour] += 1
                        if (colour == "red") != (kind == "breaks") or code > 3:
                            print(f"{retriever}, {questions}, {name}: {code} {message}", flush=True)
    red = {}
    for kind in ("breaks", "sound"):
        for questions in (36, 300):
            counts = {c: codes[kind, questions, c] for c in ("red", "yellow", "green")}
            red[kind, questions] = counts["red"] / sum(counts.values())
            print(f"{kind}, {questions} questions: {counts}, {red[kind, questions]:.1%} red")
    print(f"{time.process_time() - started:.0f} CPU seconds")
    return all(
        share >= 0.95 if kind == "breaks" else share <= 0.05 for (kind, _), share in red.items()
    )


if __name__ == "__main__":
    # The adapter imports this module by its name, and must get the same classes.
    from tests.benchmarks import breaks

    sys.exit(not breaks.main(*sys.argv[1:]))
