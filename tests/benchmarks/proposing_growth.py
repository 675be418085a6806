"""CPU time of `golden anchor golden.propose=true`, with ten times the questions or documents.

python -m tests.benchmarks.proposing_growth [QUESTIONS] [another ragci program to compare]
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support import PROGRAM, write_jsonl

SENTENCES, WORDS = 8, 14


def write_project(folder, questions, documents, named):
    ranks = np.random.default_rng(0).zipf(1.2, (documents, SENTENCES, WORDS)) % 200_000
    texts = [[" ".join(f"w{rank}" for rank in row) for row in rows] for rows in ranks.tolist()]
    rows = ({"doc_id": f"d{n}", "text": ". ".join(text)} for n, text in enumerate(texts))
    write_jsonl(folder / "corpus.jsonl", rows)
    cases = []
    for n in range(questions):
        words = texts[n % documents][n // documents % SENTENCES].split()
        case = {"id": f"q{n}", "question": " ".join([*words[:6], f"q{n}"])}
        case["reference_answer"] = " ".join(words[6:])
        cases.append(
            case | {"required_passages": [{"doc_id": f"d{n % documents}"}] if named else []}
        )
    write_jsonl(folder / "golden.jsonl", cases)


def cpu_seconds(program, *size):
    keys = ["golden.propose=true", "golden.path=golden.jsonl", "corpus.path=corpus.jsonl"]
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), *size)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [*program, "golden", "anchor", *keys]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(size=10_000, *others):
    size = int(size)
    print("| Questions | Documents | Each names its document | CPU seconds |")
    for named in (True, False):
        for questions, documents in ((size, size), (size, 10 * size), (10 * size, 10 * size)):
            programs = [PROGRAM, *([other] for other in others)]
            times = [f"{cpu_seconds(p, questions, documents, named):.1f}" for p in programs]
            print(f"| {questions:,} | {documents:,} | {named} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
