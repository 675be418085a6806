"""The CPU time of a gate on 10,000 questions, here and in another installation, taken in turns.

python -m tests.benchmarks.releases PATH_OF_THE_OTHER_RAGCI
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import PROGRAM, write, write_jsonl

ADAPTER = """
import json

DOCUMENTS = [json.loads(line) for line in open("corpus.jsonl")]
BY_START = {document["text"][:20]: n for n, document in enumerate(DOCUMENTS)}

def retrieve(query):
    first = int(query.split()[1]) if query.startswith("question") else BY_START.get(query[:20], 0)
    return [DOCUMENTS[(first + rank) % len(DOCUMENTS)] for rank in range(10)]
"""


def project(folder, questions, has_corpus):
    draw, documents, cases = random.Random(0), [], []
    for n in range(questions):
        words = [f"w{draw.randrange(20_000)}" for _ in range(100)]
        documents.append({"doc_id": f"d{n}", "text": " ".join(words)})
        passage = {"doc_id": f"d{n}", "text": " ".join(words[20:50])}
        cases.append({"id": n, "question": f"question {n}", "required_passages": [passage]})
    write_jsonl(folder / "corpus.jsonl", documents)
    write_jsonl(folder / "tests/golden.jsonl", cases)
    write(folder / "rag.py", ADAPTER)
    corpus = {"corpus": {"path": "corpus.jsonl"}} if has_corpus else {}
    write(folder / "ragci.yaml", json.dumps({"adapter": {"file": "rag.py"}} | corpus))


def cpu_seconds(command, folder):
    before = os.times()
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def main(work, other):
    sides = {"this": PROGRAM, "other": [other]}
    for questions, has_corpus in ((20, False), (10_000, False), (10_000, True)):
        for name, program in sides.items():
            shutil.rmtree(work / name, ignore_errors=True)
            project(work / name, questions, has_corpus)
            cpu_seconds([*program, "baseline"], work / name)
        turns = [
            [cpu_seconds([*program, "gate"], work / name) for name, program in sides.items()]
            for _ in range(7)
        ]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        setting = f"{questions:,} questions, {'a' if has_corpus else 'no'} corpus"
        print(f"{setting}: {ours:.2f} s here, {theirs:.2f} s there", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1])
