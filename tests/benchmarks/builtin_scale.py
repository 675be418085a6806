"""`ragci run` with the built-in adapter on 10,000 and 100,000 generated documents.

python -m tests.benchmarks.builtin_scale
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks.timing import medians

QUESTIONS, WORDS_A_DOCUMENT = 500, 150


def project(folder, documents):
    rng = np.random.default_rng(0)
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
    return [[sys.executable, "-m", "ragci", "run", "corpus.path=corpus.jsonl"]], folder


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        small, large = medians([project(Path(work, str(n)), n) for n in (10_000, 100_000)], 3)
    print(f"10,000 documents: {small}\n100,000 documents: {large}")
    print(
        f"{large.seconds / small.seconds:.1f} times the time, "
        f"{large.megabytes / small.megabytes:.1f} times the memory"
    )
