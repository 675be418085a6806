"""Projects SciFact's scores from 20 samples of a tenth of its corpus. Exits 1 on a missed target.

python -m tests.benchmarks.extrapolation
"""

import sys
from contextlib import chdir
from tempfile import TemporaryDirectory

import numpy as np

from tests.support import DATA, ragci, write

SAMPLES, DOCUMENTS = 20, 5183
WITHOUT_SCORES = """
from ragci.adapters.builtin import Builtin

class Unscored(Builtin):
    def retrieve(self, query, index, config):
        return [c.model_copy(update={"score": None}) for c in index.search(query, config["top_k"])]
"""
WHOLE = "{chunk_size: null, overlap: 0, language: en, k1: 1.2, b: 0.75}"


def row(name, metric):
    truth = ragci("run", "--metric", metric, "format=json").json["metrics"][metric]["mean"]
    sweep = "sweep", "corpus.sample=0.1", "--extrapolate-to", DOCUMENTS, "format=json"
    results = [ragci(*sweep, "--metric", metric, f"seed={n}").json for n in range(SAMPLES)]
    made = [r["extrapolation"] for r in results if "estimate" in r["extrapolation"]]
    if not made:
        print(f"| {name} | {metric} | {truth:.3f} | 0 | | | | |")
        return 0, 1, 1, 0
    raw = np.mean([abs(p["measured"][-1]["estimate"] - truth) for p in made])
    error = np.mean([abs(p["estimate"] - truth) for p in made])
    widest = max((p["high"] - p["low"]) / 2 for p in made)
    held = sum(p["low"] <= truth <= p["high"] for p in made)
    figures = f"{len(made)} | {raw:.3f} | {error:.3f} | ±{widest:.3f} | {held}"
    print(f"| {name} | {metric} | {truth:.3f} | {figures} |", flush=True)
    return len(made), error, widest, held / len(made)


def main():
    ragci("golden", "import", f"golden.source={DATA / 'scifact'}", "corpus.path=corpus.jsonl")
    print("| Method | Metric | Full corpus | Made | Uncorrected | Error | Widest | Held |")
    write("ragci.yaml", f"corpus.path: corpus.jsonl\nadapter: {{index: {WHOLE}}}")
    (made, error, widest, held), first = row("scores", "recall@5"), row("scores", "recall@1")
    write("rag.py", WITHOUT_SCORES)
    write("ragci.yaml", f"corpus.path: corpus.jsonl\nadapter: {{file: rag.py, index: {WHOLE}}}")
    row("pool sizes", "recall@5")
    return (
        min(made, first[0]) >= 15
        and error <= 0.03
        and widest <= 0.08
        and min(held, first[3]) >= 0.9
    )


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        met = main()
    sys.exit(not met)
