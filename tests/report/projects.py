"""Projects whose retrieval a test dictates, chunk by chunk."""

import json

from tests.support import ragci, write, write_jsonl

ALL_REPORTS = "report=[markdown,junit,metrics,json,html]"
# No word occurs twice, so a stretch of a document is found in one place only.
DOCUMENTS = {name: " ".join(f"{name}{n:03}" for n in range(200)) for name in "abc"}
ADAPTER = """
import json, pathlib

class Dictated:
    def build_index(self, corpus, config):
        return json.loads(pathlib.Path("script.json").read_text(encoding="utf-8"))

    def retrieve(self, query, index, config):
        self.script = index
        if "error" in index[query]:
            raise ConnectionError(index[query]["error"])
        return index[query]["chunks"]

    def answer(self, query, trace, config):
        return self.script[query].get("answer", "right")
"""
HOSTILE = [
    "</script><script>window.hacked = 1</script><!--",
    '"><img src=x onerror="window.hacked = 1">',
    "a | b || c \\| d",
    "`one` ``two`` ```",
    "@all look, and #1 !2 ~bug %v1 :tada:",
    "/close",
    "first line\n/merge",
    "=HYPERLINK(1+1)",
    "bell\x07 escape\x1b[31m nul\x00 flip\u202eend",
    "ما هي عاصمة مصر (Egypt)؟",
    "[link](http://example.invalid) **bold** _it_ $x$ &amp; {{ 7*7 }}",
    "# heading ]]> [red]rich[/red] 😀",
]


def stretch(doc_id, start, end):
    text = DOCUMENTS[doc_id][start:end]
    return {"doc_id": doc_id, "char_start": start, "char_end": end, "text": text}


def elsewhere(count):
    return [stretch("c", 100 * n, 100 * n + 100) for n in range(count)]


def write_project(passages, documents=DOCUMENTS, **fields):
    """`passages` are by question."""
    cases = [
        {"id": f"q{n}", "question": question, "required_passages": own, "reference_answer": "right"}
        | {name: value(n) for name, value in fields.items()}
        for n, (question, own) in enumerate(passages.items())
    ]
    write_jsonl("tests/golden.jsonl", cases)
    write_corpus(documents)
    write("rag.py", ADAPTER)
    write("ragci.yaml", "adapter: {file: rag.py}\ncorpus: {path: corpus.jsonl}\n")


def write_corpus(documents):
    write_jsonl(
        "corpus.jsonl", [{"doc_id": name, "text": text} for name, text in documents.items()]
    )


def dictate(replies):
    """By question: a list of chunks, or a dict with `chunks` and `answer`, or `error`."""
    script = {q: own if isinstance(own, dict) else {"chunks": own} for q, own in replies.items()}
    write("script.json", json.dumps(script))


def hostile_gate(*overrides):
    """Every question gets worse, and each text is also its document, stratum and answer."""
    documents = {f"doc {text}": f"😀 Before. {text} After {n}." for n, text in enumerate(HOSTILE)}
    passages = {text: [{"doc_id": f"doc {text}", "text": text}] for text in HOSTILE}
    write_project(passages, documents, strata=lambda n: {"kind": HOSTILE[n]})
    chunks = [{"doc_id": name, "text": text} for name, text in documents.items()]
    dictate({text: [chunks[n]] for n, text in enumerate(HOSTILE)})
    assert ragci("baseline").code == 0
    replies = {text: {"chunks": [chunks[n - 1]], "answer": text} for n, text in enumerate(HOSTILE)}
    dictate(replies)
    return ragci("gate", "runner.answers=true", "gate.slices=[kind]", *overrides)
