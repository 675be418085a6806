"""The corrected mean on LLMJudge's 33 judges, and the speed of concurrent calls.

python -m tests.benchmarks.judges [correction] [speed]
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ragci.stats.agreement import corrected_mean
from ragci.stats.resampling import share_interval
from tests.benchmarks.timing import cost_of, medians
from tests.judges.support import trec_grades
from tests.llm.server import APIS, KEY, ModelServer
from tests.support import DATA, PROGRAM, write, write_jsonl

LABELS, DRAWS = 150, 300
CALLS, SECONDS, CONCURRENCY = 200, 0.2, 16


def correction():
    people, rows = trec_grades(DATA / "llmjudge/llmjudge_test_qrel_idx.txt"), []
    rng = np.random.default_rng(0)
    for path in sorted((DATA / "llmjudge/scores").iterdir()):
        pairs = [(people[key], g) for key, g in trec_grades(path).items() if 0 <= g <= 3]
        human, judged = np.array(pairs).T / 3
        low, high = share_interval(judged)
        for _ in range(DRAWS):
            labelled, rest = np.split(rng.permutation(len(human)), [LABELS])
            both = corrected_mean(human[labelled], judged[labelled], judged[rest])
            alone = corrected_mean(human[labelled], judged[labelled], judged[:0])
            widths = [mean.ci_high - mean.ci_low for mean in (both, alone)]
            held = both.ci_low <= human.mean() <= both.ci_high
            rows.append([held, *widths, low <= human.mean() <= high])
    held, width, width_alone, raw = np.mean(rows, axis=0)
    print(f"The corrected interval holds the people's mean {held:.1%} of the time.")
    print(f"It is {width:.3f} wide; the labels alone give {width_alone:.3f}.")
    print(f"The judges' own intervals hold it for {raw * 33:.0f} of 33.")
    return held >= 0.92 and width < width_alone


def speed():
    met = True
    for api in APIS:
        with TemporaryDirectory() as folder, ModelServer() as server:
            os.environ[f"{api.upper()}_API_KEY"] = KEY
            cases = [{"id": n, "question": f"question {n}"} for n in range(CALLS)]
            write_jsonl(Path(folder, "tests/golden.jsonl"), cases)
            write_jsonl(Path(folder, "one.jsonl"), [{"id": "one", "question": "start-up"}])
            write(Path(folder, "qa.py"), "def answer(query):\n    return query")
            run = [*PROGRAM, "run", "adapter.file=qa.py", "judge=helpfulness"]
            run += [*server.overrides(api), f"runner.concurrency={CONCURRENCY}"]
            server.delay, ideal = SECONDS, CALLS * SECONDS / CONCURRENCY
            afresh, one = ["rm", "-rf", ".ragci"], [*run, "golden.path=one.jsonl"]
            start, whole = medians([([afresh, one], folder), ([afresh, run], folder)], 5)
            seconds = whole.seconds - (start.seconds - SECONDS)
            before = len(server.requests)
            cost_of([run], folder)
            again = len(server.requests) - before
        print(f"{api}: {seconds:.2f} s, {seconds / ideal:.2f} of the ideal; again, {again} calls.")
        met &= seconds <= 1.3 * ideal and not again
    return met


if __name__ == "__main__":
    results = [globals()[name]() for name in sys.argv[1:] or ("correction", "speed")]
    sys.exit(not all(results))
