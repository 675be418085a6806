"""The built-in adapter and anchoring on 10,000 and 100,000 generated documents, and anchoring the
Chroma set's 790 quotes from their text alone.

python -m tests.benchmarks.scale
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks.timing import medians
from tests.support import DATA, PROGRAM, read_jsonl, write_jsonl

QUESTIONS, WORDS_A_DOCUMENT = 500, 150


def project(folder, documents):
    rng, quotes = np.random.default_rng(0), []
    folder.mkdir()
    with (
        (folder / "corpus.jsonl").open("w", encoding="utf-8") as corpus,
        (folder / "golden.jsonl").open("w", encoding="utf-8") as golden,
    ):
        for n in range(documents):
            words = [f"w{rank % 200_000}" for rank in rng.zipf(1.2, WORDS_A_DOCUMENT)]
            print(json.dumps({"doc_id": f"d{n}", "text": " ".join(words)}), file=corpus)
            if n < QUESTIONS:
                passage = {"doc_id": f"d{n}", "text": " ".join(words[20:50])}
                case = {"id": n, "question": " ".join(words[25:35]), "required_passages": [passage]}
                print(json.dumps(case), file=golden)
                # One quote in ten has a typo, and so takes the approximate search.
                quote = passage["text"].replace("w", "v", int(n % 10 == 0))
                quotes.append(case | {"required_passages": [{"text": quote}]})
    write_jsonl(folder / "quotes.jsonl", quotes)
    return folder


def anchoring(corpus):
    command = [*PROGRAM, "golden", "anchor", "golden.source=quotes.jsonl", "golden.path=new.jsonl"]
    return [["rm", "-rf", "new.jsonl", ".ragci"], [*command, f"corpus.path={corpus}"]]


def main(work):
    folders = [project(work / str(n), n) for n in (10_000, 100_000)]
    running = [[*PROGRAM, "run", "corpus.path=corpus.jsonl"]]
    for name, commands in (("run", running), ("golden anchor", anchoring("corpus.jsonl"))):
        small, large = medians([(commands, folder) for folder in folders], 3)
        ratios = f"{large.seconds / small.seconds:.1f}, {large.megabytes / small.megabytes:.1f}"
        print(f"| `{name}` | {small} | {large} | {ratios} |", flush=True)
    cases = read_jsonl(DATA / "chroma/golden.jsonl")
    for case in cases:
        case["required_passages"] = [{"text": p["text"]} for p in case["required_passages"]]
    write_jsonl(work / "quotes.jsonl", cases)
    print("Chroma's quotes:", *medians([(anchoring(DATA / "chroma/corpora"), work)], 5))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
