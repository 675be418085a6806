"""A project of 14 pages with four questions each, and a pipeline whose replies the test writes."""

import json
import os
import re
import subprocess
from pathlib import Path
from random import Random

from tests.support import ragci, write, write_jsonl

RELEASED = os.environ.get("RELEASED_PYTHON")
QUESTIONS = range(56)
MISSED = range(4, 56, 5)
_RNG = Random(0)
SENTENCES = {
    f"p{page}.md": [
        " ".join("".join(_RNG.choices("abcdefghijklmnop", k=6)) for _ in range(12)) + ". "
        for _ in range(12)
    ]
    for page in range(20)
}


def page_of(n):
    return f"p{n // 4 % 14}.md"


def chunk(doc_id, at):
    text, start = SENTENCES[doc_id][at], len("".join(SENTENCES[doc_id][:at]))
    return {"doc_id": doc_id, "text": text, "char_start": start, "char_end": start + len(text)}


def right(n):
    return chunk(page_of(n), n % 4 + n // 56 * 4)


def case(n, labels):
    passage = right(n) if labels == "passages" else {"doc_id": page_of(n)}
    words = right(n)["text"].split()
    return {
        "id": f"q{n}",
        "question": " ".join(words[:5]),
        "required_passages": [passage],
        "reference_answer": " ".join(words[5:8]),
        "strata": {"part": f"part{n // 8}"},
    }


def reply(n, missed=MISSED):
    """The right chunk is first. For a missed question it is sixth, and so past the cut-off."""
    others = [chunk(f"p{14 + (n + rank) % 6}.md", n % 12) for rank in range(5)]
    chunks = [*others, right(n)] if n in missed else [right(n), *others]
    return {"id": f"q{n}", "chunks": chunks, "answer": case(n, "pages")["reference_answer"]}


def make(labels, adapter="{path: replies.jsonl}", corpus=True):
    for doc_id, sentences in SENTENCES.items():
        write(f"docs/{doc_id}", "".join(sentences))
    write_jsonl("tests/golden.jsonl", [case(n, labels) for n in QUESTIONS])
    write_jsonl("replies.jsonl", map(reply, QUESTIONS))
    config = f"adapter: {adapter}\nrunner: {{retries: 0}}\nstats: {{resamples: 1000}}\n"
    write("ragci.yaml", config + "corpus: {path: docs}\n" * corpus)


def record(version, *overrides, traces=True):
    """Version 1 comes from the release where there is one, and else by taking out what 2 added."""
    if version == 1 and RELEASED:
        command = [RELEASED, "-m", "ragci", "baseline", *overrides]
        subprocess.run(command, check=True, capture_output=True)
    else:
        assert ragci("baseline", *overrides).code == 0
        for name in ("baseline.json", "baseline.traces.json") if version == 1 else ():
            path = Path(".ragci", name)
            write(path, json.dumps(_as_version_1(json.loads(path.read_bytes()))))
    if not traces:
        Path(".ragci/baseline.traces.json").unlink()


def _as_version_1(stored):
    del stored["info"]["labels"]
    for metric in stored["info"]["metrics"]:
        metric["definition"] = re.sub(r"^\d+", "1", metric["definition"])
    golden = Path("tests/golden.jsonl").read_text(encoding="utf-8")
    matches = [seen.get("match", {}) for seen in stored.get("observations", ())]
    for row in [*stored.get("questions", ()), *stored.get("results", ()), *matches]:
        for name in ("digests", "sizes", "chunk_text", "chunk_chars", "places"):
            row.pop(name, None)
        if "char_start" not in golden and "documents" in row:
            row["group"] = f"~{row['documents'][0]}"
    return stored | {"version": 1}


def commit():
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-qb", "main"], ["add", "-A"], [*identity, "commit", "-qm", "Record"]):
        subprocess.run(["git", *words], check=True, capture_output=True)
